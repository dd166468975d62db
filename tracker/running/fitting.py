"""Choosing an engine for a run, and the job that turns simulations into summaries."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Protocol

import numpy as np

from covertrack.tracker.errors import FitError
from covertrack.tracker.experiment.assumptions import Assumptions
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.inference.problem import CustomLikelihood, DataSets, Likelihood
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.records.runs import RunPlan
from covertrack.tracker.records.simulations import Simulations
from covertrack.tracker.running.tasks import Lost, quick_block
from covertrack.tracker.running.workers import Workers

# Simulations to a task where a fit takes milliseconds.
_SLOW_BLOCK = 64


class Engine(Protocol):
    @property
    def releases_gil(self) -> bool: ...

    def fit(self, data_sets: DataSets) -> Fits: ...


def _engine(plan: RunPlan, assumptions: Assumptions, likelihood: Likelihood | None, pilot: DataSets) -> Engine:
    assert likelihood is not None
    if plan.source == "sampler":
        from covertrack.tracker.inference.monte_carlo import SamplerEngine

        return SamplerEngine(assumptions.prior, likelihood, _measured(plan))
    from covertrack.tracker.inference.lattice.engine import LatticeEngine

    return LatticeEngine(assumptions.prior, likelihood, pilot)


def _measured(plan: RunPlan) -> tuple[str, ...]:
    return tuple(region[0] for region in plan.regions if len(region) == 1)


@dataclass(frozen=True)
class FitJob:
    """Fits simulations on any worker.

    Attributes
    ----------
    engine
        The one that serves every simulation. Without it, each gets its own.
    block
        Simulations are fitted together in aligned blocks of this size, or else one by one.
    """

    plan: RunPlan
    assumptions: Assumptions
    engine: Engine | None
    block: int | None
    in_threads: bool

    @property
    def is_quick(self) -> bool:
        """Whether a fit takes about as long as storing its simulation."""
        return (self.block or 0) > _SLOW_BLOCK

    def __call__(self, simulations: Simulations) -> Fits:
        data_sets = self.assumptions.data_sets(simulations)
        fits = self._blank(len(simulations))
        for number, reason in simulations.failures.items():
            fits.fail(number - simulations.first, reason)
        usable = np.flatnonzero(~fits.failed)
        if self.block and self.engine and not fits.failures:
            return self.engine.fit(data_sets).restricted_to(self.plan.regions)
        for rows in [usable] if self.block and len(usable) else usable[:, None]:
            fits.put(rows, self._fit(data_sets.take(rows), simulations.first + int(rows[0])))
        return fits

    def _fit(self, data_sets: DataSets, first: int) -> Fits:
        try:
            likelihood = self.assumptions.likelihood_of(first)
            engine = self.engine or _engine(self.plan, self.assumptions, likelihood, data_sets)
            return engine.fit(data_sets).restricted_to(self.plan.regions)
        except FitError as error:
            return self.failed(len(data_sets), str(error))

    def _blank(self, n: int) -> Fits:
        return Fits.blank(self.plan.parameters, self.plan.regions, n)

    def failed(self, n: int, reason: str) -> Fits:
        return replace(self._blank(n), failures=dict.fromkeys(range(n), reason))


def fit_job(planned: PlannedRun, pilot: Callable[[], Simulations]) -> FitJob:
    """Prepare the engine on the first few simulations, so that no later one can change how the rest are fitted."""
    plan, assumptions, experiment = planned.plan, planned.assumptions, planned.setup.experiment
    if experiment.pipeline is not None:
        engine: Engine = experiment.pipeline.engine(plan.parameters, planned.measured, assumptions.prior.widths)
        return FitJob(plan, assumptions, engine, None, engine.releases_gil)
    one_engine_each = FitJob(plan, assumptions, None, None, in_threads=False)
    is_custom = isinstance(assumptions.likelihood, CustomLikelihood)
    # A likelihood that may hang is only ever called in a worker that can be stopped.
    may_hang = is_custom and experiment.simulations is not None and experiment.simulations.timeout is not None
    if assumptions.redshifts is not None or may_hang or plan.source == "sampler":
        return one_engine_each
    simulations = pilot()
    usable = np.flatnonzero([number not in simulations.failures for number in simulations.numbers])
    if not len(usable):
        return one_engine_each
    try:
        engine = _engine(plan, assumptions, assumptions.likelihood, assumptions.data_sets(simulations).take(usable))
    except FitError:
        return one_engine_each
    if is_custom:
        return FitJob(plan, assumptions, engine, None, in_threads=False)
    is_quick = engine.releases_gil and len(plan.parameters) <= 2
    return FitJob(
        plan,
        assumptions,
        engine,
        quick_block(simulations.data.shape[1]) if is_quick else _SLOW_BLOCK,
        engine.releases_gil,
    )


def fit_observed(planned: PlannedRun) -> Posterior:
    """The posterior of the observed data, with the derived parameters among its samples."""
    assumptions, experiment = planned.assumptions, planned.setup.experiment
    assert planned.setup.observed is not None
    data, fit = assumptions.observed_data_set(planned.setup.observed), _observed_fitter(planned)
    timeout = experiment.simulations.timeout if experiment.simulations else None
    if not (experiment.pipeline or (experiment.likelihood and timeout)):
        return _with_derived(fit(data), planned)
    # The user's code may crash or hang on these data as on any others.
    with Workers(1) as workers:
        ((_, outcome),) = chain.from_iterable(workers.map(fit, [(0, data)], in_threads=False, timeout=timeout))
    if isinstance(outcome, Lost):
        raise FitError(outcome.reason)
    return _with_derived(outcome, planned)


def _observed_fitter(planned: PlannedRun) -> Callable[[DataSets], Posterior]:
    prior, likelihood = planned.assumptions.prior, planned.assumptions.observed_likelihood
    if likelihood is None:
        assert planned.setup.experiment.pipeline is not None
        return planned.setup.experiment.pipeline.engine(prior.parameters, planned.measured, prior.widths).fit_observed
    if planned.plan.source == "sampler":
        from covertrack.tracker.inference.monte_carlo import SamplerEngine

        return SamplerEngine(prior, likelihood, planned.measured).fit_observed
    from covertrack.tracker.inference.lattice import engine

    return partial(engine.fit_observed, prior, likelihood)


def _with_derived(posterior: Posterior, planned: PlannedRun) -> Posterior:
    samples = posterior.samples
    values = planned.scenario.fixed | dict(zip(samples.names, samples.values.T, strict=True))
    derived = {
        name: np.broadcast_to(expression(values), len(samples.values))
        for name, expression in planned.setup.derived.items()
        # A pipeline need not return its nuisance parameters.
        if name not in samples.names and values.keys() >= set(expression.names)
    }
    extended = replace(
        samples,
        names=(*samples.names, *derived),
        values=np.column_stack([samples.values, *derived.values()]),
        derived=(*samples.derived, *derived),
    )
    return replace(posterior, samples=extended)
