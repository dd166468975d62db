"""One scenario's Gaussian fit, as these analyses need it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row
from covertrack.analysis.runs.prediction import complete_point
from covertrack.analysis.stats.best_fits import Chi2Surface
from covertrack.analysis.stats.outlines import credible_outline
from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.loading import ExperimentLike
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.inference.problem import GaussianLikelihood
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.records.runs import Run
from covertrack.tracker.running.editions import plan_in
from covertrack.tracker.running.emulating import ready_run, ready_runs
from covertrack.tracker.running.fitting import fit_observed
from covertrack.tracker.store.opening import StoreLike, open_store
from covertrack.tracker.store.runs import run_of_plan

# The paper's figures draw these.
DRAWN_LEVELS = (0.68, 0.9)


@dataclass(frozen=True)
class Study:
    planned: PlannedRun

    def __post_init__(self) -> None:
        if not isinstance(self.planned.assumptions.observed_likelihood, GaussianLikelihood):
            raise InputError("This needs a [model] and a covariance, not your own likelihood or pipeline.")
        if not self.parameters:
            raise InputError(f"{self.name} has no free parameter. Choose another scenario.")

    @classmethod
    def unbiased(cls, experiment: ExperimentLike, scenario: str | None) -> Self:
        """A scenario, by default the first, to which a B is still to be applied."""
        study = cls(ready_run(experiment, scenario))
        for key in study.planned.scenario.changes("bias", "estimated"):
            raise InputError(f"{study.name} sets '{key}'. Choose a scenario without it, with --scenario.")
        return study

    @classmethod
    def approximate(cls, experiment: ExperimentLike, scenario: str | None) -> Self:
        """A scenario, by default the first such, that assumes another covariance than the true one."""
        for study in map(cls, ready_runs(experiment, () if scenario is None else (scenario,), progress=True)):
            if not np.array_equal(study.likelihood.whitener, study.true_whitener):
                return study
        raise InputError(
            f"{'Every scenario' if scenario is None else repr(scenario)} assumes the true covariance. "
            "Add a scenario with another, such as bias.sigma = 0.25 or diagonal = true."
        )

    @property
    def name(self) -> str:
        return f"{self.planned.setup.experiment.name}/{self.planned.scenario.name}"

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.planned.assumptions.prior.parameters

    @property
    def region(self) -> Region:
        """What figures show: the first two parameters that are measured."""
        return self.planned.measured[:2]

    @property
    def likelihood(self) -> GaussianLikelihood:
        likelihood = self.planned.assumptions.observed_likelihood
        assert isinstance(likelihood, GaussianLikelihood)
        return likelihood

    @cached_property
    def kept(self) -> Integers:
        """The positions of the fitted points in the whole data vector."""
        return np.arange(self.planned.setup.n_data or 0)[self.planned.assumptions.kept]

    @cached_property
    def true_whitener(self) -> Floats:
        if (covariance := self.planned.setup.covariance) is None:
            raise InputError("This compares with the true covariance. Add one under [data].")
        return GaussianLikelihood(self.likelihood.model, covariance[np.ix_(self.kept, self.kept)]).whitener

    def surface_of(self, data: Floats) -> Chi2Surface:
        return Chi2Surface(
            self.likelihood.model.predict, self.planned.assumptions.prior, data, self.likelihood.whitener
        )

    @cached_property
    def surface(self) -> Chi2Surface:
        """That of the observed data, with the covariance that the scenario assumes."""
        if (observed := self.planned.observed) is None:
            raise InputError("This needs observed data. Give data.observed in the experiment file.")
        return self.surface_of(observed[self.kept])

    def point(self, at: Mapping[str, float]) -> Floats:
        """The free parameters: as given, or else at their truths."""
        for name in at.keys() & self.planned.scenario.fixed.keys():
            raise InputError(f"{self.name} fixes {name}, so give no value for it.")
        whole = complete_point(self.planned.setup, {**at, **self.planned.scenario.fixed})
        point = np.array([[whole[name] for name in self.parameters]])
        if not (
            self.planned.assumptions.prior.allows(point)[0] and np.isfinite(self.likelihood.model.predict(point)).all()
        ):
            raise InputError("The point is outside the prior, or the model is unphysical there. Choose another.")
        return np.asarray(point[0])

    def named(self, point: Floats) -> dict[str, float]:
        """The free parameters and the derived ones."""
        free = dict(zip(self.parameters, point[:, None], strict=True))
        return {name: value.item() for name, value in (free | self.planned.derived(free)).items()}

    def data_points(self) -> list[Row]:
        """The number of each fitted point, counted from 1, and what the model calls it."""
        labels = self.planned.setup.built.labels if self.planned.setup.built else ()
        return [{"point": place + 1} | ({"label": labels[place]} if labels else {}) for place in self.kept.tolist()]

    def posterior(self, **changes: Any) -> Posterior:
        """Of the observed data, with some of the scenario's keys changed."""
        return fit_observed(PlannedRun(self.planned.setup, self.planned.scenario.model_copy(update=changes)))

    def run_in(self, store: StoreLike) -> Run | None:
        return run_of_plan(opened := open_store(store, create=True), plan_in(opened, self.planned))

    def recorded(self, answer: Result, store: StoreLike) -> Result:
        """Store an answer with what it rests on, and beside the scenario's run if that has been made."""
        opened = open_store(store, create=True)
        plan = plan_in(opened, self.planned)
        run = run_of_plan(opened, plan)
        return replace(
            answer,
            inputs={"scenario": self.name, "identity": plan.identity} | answer.inputs,
            drawing={"region": self.region, "labels": plan.labels} | answer.drawing,
            run_ids=answer.run_ids or ((run.id,) if run else ()),
        ).saved(store)


def outlines(density: Density, levels: Sequence[float] = DRAWN_LEVELS) -> list[list[Floats]]:
    """The parts of each level's region, for a figure."""
    return [list(credible_outline(density, level).parts) for level in levels]
