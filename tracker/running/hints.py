"""Where to search for the observed posterior's peaks, besides all over the prior."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.errors import FitError, InputError
from covertrack.tracker.experiment.assumptions import Completion
from covertrack.tracker.experiment.nuisances import given_truths
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.inference.engines import Engine
from covertrack.tracker.inference.problem import DataSets

_MOST_NESTED = 8


@dataclass(frozen=True)
class Hints:
    """The truth, and the best fit of each of the experiment's models that is nested in this one. It is picklable."""

    truth: Floats
    free: Integers
    nested: tuple[tuple[Engine, Completion], ...]

    @classmethod
    def of(cls, planned: PlannedRun) -> Self:
        setup, scenario, fit = planned.setup, planned.scenario, planned.assumptions
        names, nested = fit.prior.parameters, []
        middle = dict(zip(names, fit.prior.from_unit_cube(np.full(len(names), 0.5)).tolist(), strict=True))
        truth = middle | given_truths(setup) | scenario.truth
        tables = {frozenset(each.fixed.items()) for each in setup.experiment.scenarios}
        for fixed in sorted(sorted(each) for each in tables if each > scenario.fixed.items())[:_MOST_NESTED]:
            # A value that this scenario's constraints rule out nests nothing.
            with suppress(InputError):
                other = PlannedRun(setup.changed(simulations=None), scenario.model_copy(update={"fixed": dict(fixed)}))
                nested.append(
                    (other.engine.assuming(other.assumptions.observed_likelihood), other.assumptions.complete)
                )
        return cls(np.array([truth[name] for name in names]), fit.complete.free, tuple(nested))

    def points(self, observed: DataSets) -> Floats:
        points = [self.truth]
        for engine, complete in self.nested:
            with suppress(FitError):
                best = engine.best_fit(observed) if len(complete.free) else np.empty(0)
                points.append(complete(best[None])[0, self.free])
        return np.array(points)
