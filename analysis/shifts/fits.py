"""Noiseless data, and their fits. No fit is made twice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from covertrack.analysis.stats.shifts import Shift
from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.digests import digest
from covertrack.tracker.experiment.noiseless import at_one_truth, noiseless_data
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.experiment.scenarios import Scenario
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.experiment.spread import fair_sample
from covertrack.tracker.experiment.truths import prior_identity
from covertrack.tracker.inference.derivatives import correlation_of, weighted_moments
from covertrack.tracker.inference.problem import GaussianLikelihood
from covertrack.tracker.records.fits import Region
from covertrack.tracker.running.fitting import fit_observed

_KEPT_SAMPLES = 4000


@dataclass(frozen=True)
class Noiseless:
    """A scenario's data without noise. ``n_averaged`` noisy simulations stand for them, where the user makes those."""

    scenario: Scenario
    data: Floats
    truth: dict[str, float]
    n_averaged: int = 0

    @classmethod
    def of(cls, setup: Setup, scenario: Scenario, at: Mapping[str, float]) -> Self:
        planned = PlannedRun(at_one_truth(setup, scenario, at), scenario.model_copy(update={"observed": None}))
        planned.check()
        assert planned.source is not None
        columns = dict(zip(setup.parameters, planned.source.truths.at(range(1)).T, strict=True))
        truth = {name: each.item() for name, each in (columns | planned.true_derived(columns)).items()}
        data, n_averaged = noiseless_data(planned.source, planned.count)
        return cls(scenario, data, truth, n_averaged)

    def differs_from(self, other: Self) -> bool:
        return not np.allclose(self.data, other.data, rtol=1e-13, atol=0)

    def with_cut_of(self, other: Scenario) -> Self:
        return replace(self, scenario=self.scenario.model_copy(update={"keep": other.keep, "drop": other.drop}))


@dataclass(frozen=True)
class Fit:
    """One posterior. ``mean`` and ``peak`` also hold what was fixed, and ``covariance`` is of the ``measured``."""

    measured: tuple[str, ...]
    regions: tuple[Region, ...]
    mean: dict[str, float]
    peak: dict[str, float]
    covariance: Floats
    chi2: float | None = None
    samples: Mapping[str, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, planned: PlannedRun) -> Self:
        constant = {name: each.item() for name, each in planned.derived({}).items()} | planned.scenario.fixed
        if not (measured := planned.measured):
            return cls((), (), constant, constant, np.empty((0, 0)))
        posterior = fit_observed(planned)
        summary, samples = posterior.summary, posterior.samples
        mean, peak, sd = (
            dict(zip(summary.parameters, each[0].tolist(), strict=True))
            for each in (summary.mean, summary.best, summary.sd)
        )
        # The engine's own moments are finer than those of its thinned samples.
        sds, values = [sd[name] for name in measured], np.column_stack([samples.columns[name] for name in measured])
        covariance = correlation_of(weighted_moments(values, samples.weights)[1]) * np.outer(sds, sds)
        regions = tuple(sorted((each for each in planned.measures.regions if len(each) <= 2), key=len))
        chi2 = summary.chi2.item() if isinstance(planned.assumptions.likelihood, GaussianLikelihood) else None
        rows = fair_sample(samples.weights, _KEPT_SAMPLES)
        few = {name: column[rows] for name, column in samples.columns.items()}
        return cls(measured, regions, constant | mean, constant | peak, covariance, chi2, few)

    @cached_property
    def sd(self) -> dict[str, float]:
        return dict(zip(self.measured, np.sqrt(np.diagonal(self.covariance)).tolist(), strict=True))

    @property
    def loss(self) -> float:
        """The mean ln sd."""
        return float(np.log(list(self.sd.values())).mean())

    @cached_property
    def places(self) -> list[tuple[int, ...]]:
        return [tuple(map(self.measured.index, region)) for region in self.regions]

    def shift(self, to: Mapping[str, float], start: Mapping[str, float]) -> Shift:
        """In this fit's sigmas. NaN where either lacks a parameter."""
        change = [to.get(name, np.nan) - start.get(name, np.nan) for name in self.measured]
        return Shift(np.array(change), self.covariance, self.places)


class Fitter:
    """Fits noiseless data as `run` fits the observed data, and sets them beside those of the ``first`` scenario."""

    def __init__(self, setup: Setup, first: Noiseless, params: Sequence[str] | None) -> None:
        self.setup, self.first = setup, first
        self._measure = tuple(params) if params else setup.experiment.measure
        self._fits: dict[str, Fit] = {}

    def planned(self, case: Noiseless) -> PlannedRun:
        setup = self.setup.changed(measure=self._measure, simulations=None)
        setup.observed = case.data
        # The search for peaks starts from the truth.
        truth = {name: case.truth[name] for name in setup.parameters}
        return PlannedRun(setup, case.scenario.model_copy(update={"observed": None, "truth": truth}))

    def kept(self, case: Noiseless) -> Integers:
        return np.arange(len(case.data))[self.planned(case).assumptions.kept]

    def fit(self, case: Noiseless) -> Fit:
        if (key := digest(self.assumed(case), case.data[self.kept(case)])) not in self._fits:
            self._fits[key] = Fit.of(self.planned(case))
        return self._fits[key]

    def assumed(self, case: Noiseless) -> str:
        """Equal for scenarios that would fit the same data alike."""
        scenario, likelihood = case.scenario, self.planned(case).assumptions.observed_likelihood
        gaussian = likelihood if isinstance(likelihood, GaussianLikelihood) else None
        return self.setup.contents.identity(
            prior_identity(self.setup, scenario, scenario.fixed),
            scenario.model_changes("theory"),
            self.kept(case),
            gaussian and [gaussian.covariance, gaussian.n_mocks, gaussian.form],
        )

    def reference(self, case: Noiseless) -> Noiseless:
        """A cut changes the projection effect, which is no fault of a systematic. So both sides have the cut."""
        return self.first.with_cut_of(case.scenario) if case.differs_from(self.first) else self.first

    def bias(self, case: Noiseless, scale: float = 1.0) -> Shift:
        """What the tolerance judges: the shift of the mean, less any of the truth. ``scale`` is the systematic's."""
        first, reference = self.first, self.fit(self.reference(case))
        fit = self.fit(case if scale == 1 else replace(case, data=first.data + scale * (case.data - first.data)))
        expected = {
            name: mean + scale * (case.truth[name] - first.truth[name]) for name, mean in reference.mean.items()
        }
        return fit.shift(fit.mean, expected)
