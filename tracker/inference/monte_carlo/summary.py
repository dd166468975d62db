"""The summary of one mock's posterior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.monte_carlo.draws import Draws
from covertrack.tracker.inference.monte_carlo.marginals.tails import marginal_tails, tails_of_truths
from covertrack.tracker.inference.monte_carlo.target import Target
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.problem import DataSets
from covertrack.tracker.inference.samples.marginal import share_below
from covertrack.tracker.inference.samples.probits import tail_by_probits
from covertrack.tracker.inference.samples.summary import summarise
from covertrack.tracker.inference.scipy_prior import Scipy
from covertrack.tracker.records.fits import Fits, Region
from covertrack.tracker.records.posterior import Samples

_TYPICAL_TRUTHS = 64


@dataclass(frozen=True)
class Question:
    """What is asked of one posterior. ``height`` is the ln posterior at the truth of ``data_set``."""

    target: Target
    measures: Measures
    data_set: DataSets
    height: float

    @property
    def prior(self) -> Prior:
        return self.target.prior

    @cached_property
    def _truth(self) -> Floats:
        return np.asarray(self.data_set.all_truths[0])

    @cached_property
    def _marginals(self) -> tuple[Floats, list[tuple[int, ...]]]:
        """Each parameter's limits, and the columns of each region of one or two."""
        names = self.measures.parameters
        unbounded = np.full((len(names) - len(self.measures.free), 2), [-np.inf, np.inf])
        regions = [tuple(map(names.index, region)) for region in self.measures.regions if len(region) <= 2]
        return np.vstack([self.prior.bounds, unbounded]), regions

    def squared_gaps(self, first: Draws, second: Draws, rng: np.random.Generator) -> Floats:
        """In each marginal, how far two samples differ on the credibility of typical truths; or NaN."""
        truths = self._values(first)[:, rng.choice(len(first.theta), _TYPICAL_TRUTHS, p=first.weights)]
        tails = [
            tails_of_truths(self._values(each), each.weights, truths, *self._marginals) for each in (first, second)
        ]
        return np.asarray(np.mean((tails[0] - tails[1]) ** 2, axis=1))

    def skewness(self, draws: Draws) -> float:
        """The largest of any measured parameter."""
        values = self._values(draws)[[self.measures.parameters.index(name) for name in self.measures.measured]]
        offsets = values - (values @ draws.weights)[:, None]
        return float(np.abs(offsets**3 @ draws.weights / (offsets**2 @ draws.weights) ** 1.5).max(initial=0))

    def answer(self, found: Draws | Samples, rng: np.random.Generator) -> Fits:
        """One row, with no best fit."""
        if isinstance(found, Draws):
            fits, theta = self._of_draws(found, rng), found.theta
        else:
            fits, theta = (
                self._of_samples(self.measures.derived.added_to(found), self.measures.regions, rng),
                found.values,
            )
        fits.tarp[0] = np.nan
        if (references := self.data_set.references) is not None:
            offsets = (np.vstack([self._truth[: theta.shape[1]], theta]) - references[0]) / self.prior.widths
            distances = np.vecdot(offsets, offsets)
            fits.tarp[0] = share_below(distances[1:], found.weights, distances[0], rng)
        return fits

    def _of_samples(self, samples: Samples, regions: Sequence[Region], rng: np.random.Generator) -> Fits:
        """By the estimator of users' chains, which is slower but takes any shape."""
        measures = self.measures
        fits = summarise(samples, measures.parameters, self._truth, rng, self.height, regions=regions)
        return replace(
            fits, derived=tuple(measures.derived.rules), derived_truth=self._truth[None, len(measures.free) :]
        )

    def _of_draws(self, draws: Draws, rng: np.random.Generator) -> Fits:
        measures, weights = self.measures, draws.weights
        fits, values = measures.blank(1), self._values(draws)
        fits.mean[0] = values @ weights
        offsets = values - fits.mean[0, :, None]
        fits.sd[0] = np.sqrt(np.square(offsets, out=offsets) @ weights)
        fits.cdf[0] = np.less(values, self._truth[:, None], out=offsets, casting="unsafe") @ weights
        if first := int(fits.joint is not None):
            fits.tail[0, 0] = share_below(draws.log_posterior, weights, self.height, rng)
        bounds, regions = self._marginals
        regions = regions[first if len(measures.free) <= 2 else 0 :]
        fits.tail[0, first:] = marginal_tails(values, weights, self._truth, bounds, regions)
        priors = [*self.prior.distributions, *[None] * len(fits.derived)]
        for column, rows in enumerate(map(list, regions), first):
            if any(isinstance(priors[row], Scipy) for row in rows):
                own = values[rows], weights, self._truth[rows], bounds[rows], [priors[row] for row in rows]
                fits.tail[0, column] = tail_by_probits(*own, rng)
        if len(hard := np.flatnonzero(np.isnan(fits.tail[0]))):
            samples = replace(draws.samples(self.prior), names=fits.parameters, values=values.T, derived=fits.derived)
            fits.tail[0, hard] = self._of_samples(samples, [measures.regions[each] for each in hard], rng).tail[0]
        fits.log_evidence[0], fits.log_evidence_error[0] = draws.log_evidence, draws.log_evidence_error
        fits.effective_samples[0], fits.resolution[0] = draws.effective, 1 / draws.effective
        return fits

    def _values(self, draws: Draws) -> Floats:
        """A row for each parameter, free or derived."""
        derived = self.measures.derive(draws.theta) if draws.derived is None else draws.derived
        for name, column in zip(self.measures.derived.rules, derived.T, strict=True):
            if not np.isfinite(column).all():
                raise FitError(f"{name} is not a finite number in some of the posterior. Add a constraint")
        values = np.empty((len(self.measures.parameters), len(derived)))
        return np.concatenate([draws.theta.T, derived.T], out=values)
