"""The engine for up to four free parameters."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.lattice.derived import DerivedMarginals
from covertrack.tracker.inference.lattice.modes import find_modes, unfound
from covertrack.tracker.inference.lattice.observed import marginal_densities, samples_of, weighted_points
from covertrack.tracker.inference.lattice.observed_derived import observe_derived
from covertrack.tracker.inference.lattice.shared import SharedLattice, Survey
from covertrack.tracker.inference.lattice.single import fit_alone, prepare_alone
from covertrack.tracker.inference.lattice.target import Space, Target
from covertrack.tracker.inference.likelihoods import bind
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.problem import DataSets, GaussianLikelihood, Likelihood
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.records.posterior import Posterior

_SharedFitter = Callable[[DataSets], tuple[Fits, Booleans]]


class LatticeEngine:
    """Fits simulations that are distributed as the pilots are. Thread-safe and picklable.

    A simulation's summary depends only on the pilots, on its own row, and on that row's place in its block.

    Attributes
    ----------
    is_shared
        Whether one lattice serves most simulations.
    releases_gil
        Whether ``fit`` spends nearly all its time in compiled code, so that threads can share it.
    """

    def __init__(self, prior: Prior, likelihood: Likelihood, measures: Measures, pilot: DataSets) -> None:
        self._space, self._likelihood, self._measures = Space(prior), likelihood, measures
        self._survey = Survey.of(self._space, likelihood, pilot) if prior.parameters else None
        self._first = self._fitter(self._survey.shared) if self._survey else None
        self.is_shared = self._survey is not None
        self.releases_gil = self.is_shared and isinstance(likelihood, GaussianLikelihood)

    def fit(self, data_sets: DataSets) -> Fits:
        if not self._space.dimensions:
            return _evidence_only(self._likelihood, data_sets)
        if self._first is None or not len(data_sets):
            fits, good = self._measures.blank(len(data_sets)), np.zeros(len(data_sets), dtype=bool)
        else:
            fits, good = self._first(data_sets)
        rows = np.flatnonzero(~good)
        if len(rows) and self._wider is not None:
            again, good = self._wider(data_sets.take(rows))
            fits.put(rows, again)
            rows = rows[~good]
        for row in rows.tolist():
            try:
                fits.put(np.array([row]), self._fit_alone(data_sets.take(slice(row, row + 1))))
            except FitError as error:
                fits.fail(row, str(error))
        return fits

    def _fit_alone(self, data_set: DataSets) -> Fits:
        target = Target(self._space, self._likelihood, data_set)
        lattice, free = fit_alone(target, np.empty((0, self._space.dimensions)))
        if not self._measures.derived.rules:
            return free.restricted_to(self._measures.regions)
        marginals = DerivedMarginals(lattice, target, self._measures)
        return marginals.complete(free, prepare_alone(target, lattice), data_set, np.ones(1, dtype=bool))

    def _fitter(self, shared: SharedLattice) -> _SharedFitter:
        return partial(shared.fit, marginals=shared.marginals(self._measures))

    @cached_property
    def _wider(self) -> _SharedFitter | None:
        # With more dimensions it would cost more than the few fits it saves.
        cheap = self._space.dimensions <= 2 and isinstance(self._likelihood, GaussianLikelihood)
        wider = self._survey.wider() if self._survey is not None and cheap else None
        return self._fitter(wider) if wider else None


def fit_observed(
    prior: Prior, likelihood: Likelihood, measures: Measures, data_sets_of_one: DataSets, hints: Floats | None = None
) -> Posterior:
    """The whole posterior of one data set. ``hints`` are points worth starting the search from.

    Raises
    ------
    FitError
        If it cannot be computed to the engine's accuracy.
    """
    observed, space = replace(data_sets_of_one, truths=None, references=None, derived_truths=None), Space(prior)
    if not prior.parameters:
        fits = _evidence_only(likelihood, observed)
        if fits.failures:
            raise FitError(fits.failures[0])
        samples = samples_of((), np.empty((1, 0)), np.ones(1), fits.log_evidence, np.zeros(1), prior.bounds, fits)
        return Posterior(fits, {}, samples)
    target = Target(space, likelihood, observed)
    starts = space.coordinates(np.reshape([] if hints is None else hints, (-1, space.dimensions)))
    lattice, free = fit_alone(target, np.vstack([unfound(target, starts), _at_zero(space)]))
    densities = marginal_densities(target, lattice, free)
    samples = weighted_points(target, lattice, free, densities)
    fits, derived = observe_derived(target, lattice, free, measures)
    fits.tail[:] = fits.cdf[:] = np.nan
    densities |= derived
    return Posterior(fits, {region: densities[region] for region in measures.regions if len(region) <= 2}, samples)


def best_fit(prior: Prior, likelihood: Likelihood, data_set: DataSets) -> Floats:
    space = Space(prior)
    modes = find_modes(Target(space, likelihood, data_set), 0, np.empty((0, space.dimensions)))
    return space.parameters(modes.points[0])


def _at_zero(space: Space) -> Floats:
    """A start where every parameter that can be zero is so. A spike too narrow for a scan tends to lie there."""
    low, high = space.prior.bounds.T
    allowed = (low <= 0) & (high >= 0)
    # A model may be singular on the very edge.
    zero = np.clip(0, low + 1e-7 * space.widths, high - 1e-7 * space.widths)
    return np.where(allowed, zero, space.from_unit_cube(np.full((1, len(low)), 0.5)))[: int(allowed.any())]


def _evidence_only(likelihood: Likelihood, data_sets: DataSets) -> Fits:
    fits = Fits.blank((), (), len(data_sets))
    for row in range(len(data_sets)):
        log_likelihood = bind(likelihood, data_sets, row)
        fits.log_evidence[row] = log_likelihood(np.empty((1, 0)))[0]
        fits.chi2[row], fits.log_evidence_error[row] = -2 * fits.log_evidence[row], 0
        fits.log_normalisation[row] = log_likelihood.log_normalisation
        if fits.log_evidence[row] == -np.inf:
            fits.fail(row, "The likelihood is zero or not finite at the fixed parameters. Check their values.")
    return fits
