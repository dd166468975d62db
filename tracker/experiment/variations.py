"""A model as a scenario's own keys change it: one model for each realisation."""

import math
from dataclasses import dataclass
from typing import Literal

from covertrack.tracker.experiment.scenarios import Scenario
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.models.base import Model, ModelChange


@dataclass(frozen=True)
class Variation:
    """``changes`` are by key, and ``counts`` say how many realisations each has."""

    model: Model
    changes: dict[str, ModelChange]
    counts: tuple[int, ...]
    seed: int

    @property
    def count(self) -> int:
        return math.lcm(*self.counts)

    def model_for(self, simulation: int) -> Model:
        model = self.model
        for change, count in zip(self.changes.values(), self.counts, strict=True):
            model = change.applied(model, simulation % count, self.seed)
        return model


def variation_of(setup: Setup, scenario: Scenario, where: Literal["simulations", "theory"]) -> Variation | None:
    if not (changes := scenario.model_changes(where)):
        return None
    counts = tuple(each.count(setup.model) for each in changes.values())
    return Variation(setup.model, changes, counts, setup.experiment.seed)
