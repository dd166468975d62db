"""Training an experiment's emulators: for its model, and for the inputs that make some scenarios' data."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import digest
from covertrack.tracker.emulation.design import Need
from covertrack.tracker.emulation.emulator import Emulation, Emulator
from covertrack.tracker.emulation.given import from_points
from covertrack.tracker.emulation.keeping import is_kept, kept_or_trained
from covertrack.tracker.emulation.posteriors import Truths
from covertrack.tracker.emulation.regression import Regression
from covertrack.tracker.emulation.training import Trainer
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.makers import OtherInput
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.experiment.simulating import Drawn
from covertrack.tracker.experiment.truths import SpreadTruths
from covertrack.tracker.models.base import SlowSettings
from covertrack.tracker.models.points import PointsModel
from covertrack.tracker.models.slow.model import SlowModel
from covertrack.tracker.records.emulation import Accuracy
from covertrack.tracker.running.calling import Calling
from covertrack.tracker.running.needs import (
    Needs,
    measured_outputs,
    names_of_needs,
    simulates_by_emulator,
    strictness_of,
)
from covertrack.tracker.running.spreading import placed_source
from covertrack.tracker.running.workers import Workers

Plan = Callable[[Setup], Iterable[PlannedRun]]
NeedsOf = Callable[[Emulator, np.random.Generator], Sequence[Need]]

# Of a long sweep, each round takes the ends, the strictest and some others. Each fit is watched as well.
_RANDOM_RUNS_IN_A_ROUND = 6
_TRUTHS = 2048
_UNCHECKED = Accuracy(0, 0, 0, 0, 0, 0)


@dataclass(frozen=True)
class Teacher:
    setup: Setup
    workers: Workers
    progress: bool

    @cached_property
    def _colouring(self) -> Floats:
        if self.setup.covariance is None:
            raise InputError("an emulator is checked against the noise. Give data.covariance.")
        return np.linalg.cholesky(self.setup.covariance).astype(float)

    @cached_property
    def _needs(self) -> Needs:
        return Needs({}, np.linalg.inv(self._colouring).astype(float))

    def ready_for(self, plan: Plan) -> Setup:
        """Nothing is placed or simulated if the cache has emulators for all of it."""
        setup, by_input = copy.copy(self.setup), dict[Path, list[PlannedRun]]()
        for planned in plan(setup):
            if planned.scenario.simulate_with and simulates_by_emulator(planned):
                by_input.setdefault(planned.scenario.simulate_with, []).append(planned)
        setup.other_emulations = {path: self._of_other_input(runs) for path, runs in by_input.items()}
        return setup.through(self._of_runs(setup, plan))

    def ready_at(self, point: Floats) -> Setup:
        needs, model = [Truths(point[None], self._needs.whitener)], self.setup.slow
        assert isinstance(model, PointsModel)
        regression = self._regression(model, set(model.outputs))
        return self.setup.through(
            self._of_points(model, regression, [digest(point, self._colouring)], lambda *_: needs)
        )

    def _of_runs(self, setup: Setup, plan: Plan) -> Emulation:
        names, outputs, strictness = list[str](), set[str](), list[float]()
        for planned in plan(setup):
            names, outputs = names + names_of_needs(planned), outputs | measured_outputs(planned)
            strictness.append(strictness_of(planned, self._colouring))
        always = {0, len(strictness) - 1, *np.argsort(strictness)[-2:].tolist()}

        def needs(emulator: Emulator, rng: np.random.Generator) -> list[Need]:
            chosen = always.union(rng.permutation(len(strictness))[:_RANDOM_RUNS_IN_A_ROUND].tolist())
            runs = (
                each
                for place, each in enumerate(plan(setup.through(Emulation(emulator, _UNCHECKED))))
                if place in chosen
            )
            found = [need for planned in runs for need in self._needs.of(planned, rng)]
            return found or [Truths(self._explore(_TRUTHS, rng), self._needs.whitener)]

        model = setup.slow
        assert model is not None
        regression = self._regression(model, outputs)
        if not is_kept(model.folder, names):
            # Before the lock is taken, which this needs too.
            for planned in plan(setup):
                self._placed(planned)
        if isinstance(model, PointsModel):
            return self._of_points(model, regression, names, needs)
        return kept_or_trained(model.folder, names, self._trainer(model, regression, needs, self._explore).trained)

    def _placed(self, planned: PlannedRun) -> PlannedRun:
        """Spread truths lie around the observed posteriors, so an emulator is first trained for those."""
        truths = planned.source and planned.source.truths
        if isinstance(truths, SpreadTruths) and truths.identity not in self._needs.placed:
            bare = self.setup.changed(simulations=None)
            first = self._of_runs(bare, lambda setup: (PlannedRun(setup, each) for each in truths.scenarios))
            on_emulator = PlannedRun(self.setup.through(first), planned.scenario)
            self._needs.placed[truths.identity] = placed_source(on_emulator).truths
        return planned

    def _of_other_input(self, runs: list[PlannedRun]) -> Emulation:
        source = runs[0].source
        assert isinstance(source, Drawn) and isinstance(source.model, OtherInput)
        other = source.model
        model, names = other.model, [name for planned in runs for name in names_of_needs(planned)]
        assert isinstance(model, SlowModel)

        def truths(n: int, rng: np.random.Generator) -> Floats:
            plans = (self._needs.truths_of(self._placed(each)) for each in runs)
            return rng.permutation(other.own(np.vstack([each.at(range(_TRUTHS)) for each in plans])))[:n]

        def needs(_: Emulator, rng: np.random.Generator) -> list[Need]:
            return [Truths(truths(_TRUTHS, rng), self._needs.whitener)]

        regression = self._regression(model, {name for planned in runs for name in measured_outputs(planned)})
        if not is_kept(model.folder, names):
            truths(1, np.random.default_rng(0))
        return kept_or_trained(model.folder, names, self._trainer(model, regression, needs, truths).trained)

    def _of_points(self, model: PointsModel, regression: Regression, names: list[str], needs: NeedsOf) -> Emulation:
        suggestions = model.folder / f"needed-{digest(names)[:8]}.csv"
        return kept_or_trained(model.folder, names, lambda _: from_points(model, regression, needs, suggestions))

    def _trainer(
        self,
        model: SlowModel,
        regression: Regression,
        needs: NeedsOf,
        explore: Callable[[int, np.random.Generator], Floats],
    ) -> Trainer:
        settings = self.setup.experiment.model
        assert isinstance(settings, SlowSettings)
        return Trainer(
            model, regression, needs, explore, Calling(model, self.workers, self.progress), settings.max_calls
        )

    def _regression(self, model: SlowModel | PointsModel, outputs: set[str]) -> Regression:
        ranges = self.setup.ranges
        positive = np.array([name in ranges and ranges[name][0] > 0 for name in model.parameters])
        wanted = np.array([*(name in outputs for name in model.outputs), True])
        return Regression(self._colouring, model.slow, positive, wanted)

    def _explore(self, n: int, rng: np.random.Generator) -> Floats:
        return self.setup.prior_of(None).draw(n, rng)
