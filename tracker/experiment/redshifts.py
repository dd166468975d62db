"""A scenario's uncertain redshift distributions: one model for each realisation."""

from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.scenarios import Scenario
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.models.base import Model
from covertrack.tracker.models.shear.settings import RedshiftSettings


@runtime_checkable
class _HasRedshifts(Protocol):
    def n_realisations(self, settings: RedshiftSettings) -> int: ...

    def with_redshifts(self, settings: RedshiftSettings, realisation: int, seed: int) -> Model: ...


@dataclass(frozen=True)
class Redshifts:
    model: _HasRedshifts
    settings: RedshiftSettings
    count: int
    seed: int

    def model_for(self, simulation: int) -> Model:
        return self.model.with_redshifts(self.settings, simulation % self.count, self.seed)


def redshifts_of(setup: Setup, scenario: Scenario, where: Literal["simulations", "theory"]) -> Redshifts | None:
    settings = scenario.redshifts
    if settings is None or settings.where != where:
        return None
    if not isinstance(setup.model, _HasRedshifts):
        raise InputError("'redshifts' needs the shear model.")
    return Redshifts(setup.model, settings, setup.model.n_realisations(settings), setup.experiment.seed)
