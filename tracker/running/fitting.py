"""Fitting a planned run: the job that turns simulations into summaries, and the observed data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.experiment.assumptions import Assumptions, RestrictedModel
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.experiment.truths import prior_identity
from covertrack.tracker.inference.derived import Derived
from covertrack.tracker.inference.engines import Engine
from covertrack.tracker.inference.problem import Baseline, DataSets, Fitter, GaussianLikelihood, Mapper, Means, in_turn
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.records.ranges import SLOW_BLOCK
from covertrack.tracker.records.simulations import Simulations
from covertrack.tracker.running.hints import Hints
from covertrack.tracker.running.reach import Reach
from covertrack.tracker.running.tasks import Lost
from covertrack.tracker.running.workers import Workers

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class FitJob:
    """Fits simulations on any worker.

    Attributes
    ----------
    true_derived
        The measured derived parameters, from every true value, even of what the fit holds fixed.
    shared
        The fitter that serves every simulation. Without it, each gets its own.
    block
        Simulations are fitted together in aligned blocks of this size, or else one by one.
    """

    engine: Engine
    assumptions: Assumptions
    true_derived: Derived
    reach: Reach | None
    shared: Fitter | None = None
    block: int | None = None

    @property
    def in_threads(self) -> bool:
        return self.shared is not None and self.shared.releases_gil

    @property
    def is_quick(self) -> bool:
        """Whether a fit takes about as long as storing its simulation."""
        return (self.block or 0) > SLOW_BLOCK

    def __call__(self, simulations: Simulations) -> Fits:
        derived_truths = self._derived_truths(simulations.truths)
        data_sets = replace(self.assumptions.data_sets(simulations), derived_truths=derived_truths)
        fits = self._blank(len(simulations))
        for number, reason in simulations.failures.items():
            fits.fail(number - simulations.first, reason)
        usable = np.flatnonzero(~fits.failed)
        if self.block and self.shared and not fits.failures:
            fits = self.shared.fit(data_sets).restricted_to(fits.regions)
        else:
            for rows in [usable] if self.block and len(usable) else usable[:, None]:
                fits.put(rows, self._fit(data_sets.take(rows), simulations.first + int(rows[0])))
        if self.reach:
            self.reach.fail_beyond(fits)
        return replace(fits, derived_truth=derived_truths)

    def _derived_truths(self, truths: Floats) -> Floats:
        derived, names = self.true_derived, self.assumptions.complete.parameters
        if not derived.rules or (truths == truths[0]).all():
            return derived.at(names, truths[:1]).repeat(len(truths), axis=0)
        # A function's last digits may depend on how many points it is given.
        return np.vstack([derived.at(names, each) for each in ([truths] if self.block else truths[:, None])])

    def _fit(self, data_sets: DataSets, first: int) -> Fits:
        try:
            fitter = self.shared or self.engine.assuming(self.assumptions.likelihood_of(first)).fitter(data_sets)
            return fitter.fit(data_sets).restricted_to(self.engine.problem.measures.regions)
        except FitError as error:
            return self.failed(len(data_sets), str(error))

    def _blank(self, n: int) -> Fits:
        return self.engine.problem.measures.blank(n)

    def failed(self, n: int, reason: str) -> Fits:
        return replace(self._blank(n), failures=dict.fromkeys(range(n), reason))


def fit_job(
    planned: PlannedRun,
    pilot: Callable[[], Simulations],
    assumptions: Assumptions | None = None,
    mapper: Mapper = in_turn,
) -> FitJob:
    """Prepare the engine on the first few simulations, so that no later one can change how the rest are fitted."""
    assumptions = assumptions or planned.assumptions
    engine = planned.engine.assuming(assumptions.likelihood)
    each_alone = FitJob(
        engine, assumptions, planned.true_derived.only(planned.measures.derived.rules), Reach.of(planned)
    )
    # A likelihood that may hang is only ever called in a worker that can be stopped.
    if assumptions.variation is not None or may_hang(planned):
        return each_alone
    if not engine.uses_pilots:
        return replace(each_alone, shared=engine.fitter(None))
    simulations = pilot()
    usable = np.flatnonzero([number not in simulations.failures for number in simulations.numbers])
    if not len(usable):
        return each_alone
    try:
        means = Means(_baseline(planned, assumptions), mapper)
        shared = engine.fitter(assumptions.data_sets(simulations).take(usable), means)
    except FitError:
        return each_alone
    block = engine.block(simulations.data.shape[1])
    return replace(each_alone, shared=shared, block=block if shared.releases_gil else block and SLOW_BLOCK)


def _baseline(planned: PlannedRun, assumptions: Assumptions) -> Baseline | None:
    setup, scenario = planned.setup, planned.scenario
    if (
        not isinstance(assumptions.likelihood, GaussianLikelihood)
        or setup.covariance is None
        or scenario.model_changes("theory")
    ):
        return None
    likelihood = GaussianLikelihood(RestrictedModel(setup.model, assumptions.complete, slice(None)), setup.covariance)
    identity = setup.contents.identity(prior_identity(setup, scenario, scenario.fixed), planned.measured)
    return Baseline(likelihood, assumptions.kept, identity, setup.shelf)


def _timeout(planned: PlannedRun) -> float | None:
    simulations = planned.setup.experiment.simulations
    return simulations.timeout if simulations else None


def may_hang(planned: PlannedRun) -> bool:
    return planned.setup.experiment.likelihood is not None and _timeout(planned) is not None


def _safely(planned: PlannedRun, fit: Callable[[Any], Outcome], data: DataSets | Simulations) -> Outcome:
    """The user's code may crash or hang on the observed data as on any others."""
    if not (planned.setup.experiment.pipeline or may_hang(planned)):
        return fit(data)
    with Workers(1) as workers:
        batches = workers.map(fit, [(0, data)], in_threads=False, timeout=_timeout(planned))
        ((_, outcome),) = chain.from_iterable(batches)
    if isinstance(outcome, Lost):
        raise FitError(outcome.reason)
    return outcome


def _fit_observed(engine: Engine, hints: Hints, data: DataSets) -> Posterior:
    return engine.fit_observed(data, hints.points(data))


def fit_observed(planned: PlannedRun) -> Posterior:
    """The posterior of the observed data, with the derived parameters among its samples."""
    return observed_fit(planned)()


def observed_fit(planned: PlannedRun, aside: Workers | None = None) -> Callable[[], Posterior]:
    """A function that gives that posterior. With workers ``aside``, the fit begins there at once."""
    assumptions = planned.assumptions
    assert planned.observed is not None
    data = assumptions.observed_data_set(planned.observed)
    engine = planned.engine.assuming(assumptions.observed_likelihood)
    fit = partial(_fit_observed, engine, Hints.of(planned))
    outcome = aside.started(fit, data) if aside else partial(_safely, planned, fit, data)
    return lambda: _with_all_derived(planned, outcome())


def _with_all_derived(planned: PlannedRun, posterior: Posterior) -> Posterior:
    if reach := Reach.of(planned):
        reach.require_within(posterior.samples)
    done = set(posterior.samples.derived) & set(planned.measured)
    others = planned.derived.only(name for name in planned.derived.rules if name not in done)
    return replace(posterior, samples=others.added_to(posterior.samples))


def fit_observed_at_truth(planned: PlannedRun) -> Fits:
    """The observed data as one more simulation, so that the credibility of the truth is measured in the same way."""
    assert planned.source is not None and planned.observed is not None
    fit = planned.assumptions
    as_observed = replace(fit, likelihood=fit.observed_likelihood, redrawn_sigma=None, variation=None)
    data = Simulations(0, planned.observed[None], planned.source.truths.at(range(1)))
    fits = _safely(planned, fit_job(planned, lambda: data, as_observed), data)
    if fits.failures:
        raise FitError(f"The observed data could not be fitted: {fits.failures[0]}")
    return fits
