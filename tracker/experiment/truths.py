"""Where the simulations' truths lie."""

import difflib
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.assumptions import Completion
from covertrack.tracker.experiment.scenarios import Scenario
from covertrack.tracker.experiment.schema import TruthSettings
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.experiment.spread import Territory, draw_spread
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.readers.tables import TextTable, read_table
from covertrack.tracker.records.runs import Truths
from covertrack.tracker.streams import drawn

# What a scenario may change without changing the fit of the observed data.
_NOT_OF_THE_FIT: dict[str, Any] = {"name": "any", "truth": {}, "systematic": None, "noise": None}


class TruthPlan(Protocol):
    """A picklable rule that gives each simulation its truth."""

    @property
    def mode(self) -> Truths: ...

    @property
    def identity(self) -> Any:
        """Everything but the seed that the truths depend on."""
        ...

    def at(self, numbers: range) -> Floats:
        """Shape (n, n_parameters), in the experiment's order. Each row depends on its number alone."""
        ...


@dataclass(frozen=True)
class ListedTruths:
    """The simulations take these points in turn."""

    points: Floats

    @property
    def mode(self) -> Truths:
        return "fixed" if (self.points == self.points[0]).all() else "list"

    @property
    def identity(self) -> Any:
        return self.points

    def at(self, numbers: range) -> Floats:
        return self.points[np.arange(numbers.start, numbers.stop) % len(self.points)]


@dataclass(frozen=True)
class PriorTruths:
    prior: Prior
    complete: Completion
    seed: int
    identity: Any
    mode: Truths

    def at(self, numbers: range) -> Floats:
        return self.complete(drawn(self.seed, "truths", numbers, lambda rng, n: self.prior.draw(n, rng)))


@dataclass(frozen=True)
class SpreadTruths:
    """Truths around the observed posteriors of some ``scenarios``. They can be drawn once those have been fitted.

    Their identity is that of the fits' inputs. So planning a run fits nothing, and a pipeline
    that never gives quite the same answer twice still resumes.
    """

    scenarios: tuple[Scenario, ...]
    held: dict[str, float]
    seed: int
    identity: Any
    territories: tuple[Territory, ...] = ()
    mode: Truths = "spread"

    @classmethod
    def of(cls, setup: Setup, held: dict[str, float]) -> Self:
        experiment = setup.experiment
        scenarios = (each.model_copy(update=_NOT_OF_THE_FIT) for each in experiment.scenarios)
        fits = dict(sorted({setup.contents.identity(each): each for each in scenarios}.items()))
        priors = [[name, each.prior, each.nuisance] for name, each in experiment.parameters.items()]
        fitting = [experiment.model, setup.fingerprint, experiment.data, experiment.likelihood, experiment.pipeline]
        marks = {mark for each in fits.values() for mark in each.identity_marks}
        identity = setup.contents.identity(list(fits), priors, experiment.constraints, fitting, held, *marks)
        return cls(tuple(fits.values()), held, experiment.seed, identity)

    def at(self, numbers: range) -> Floats:
        return drawn(self.seed, "truths", numbers, partial(draw_spread, self.territories))


def prior_identity(setup: Setup, scenario: Scenario | None, held: dict[str, float]) -> Any:
    """Equal for two scenarios exactly when their priors are the same."""
    priors = {name: prior for name, prior in setup.priors_of(scenario).items() if name not in held}
    return [priors, held, setup.constraints_of(scenario)]


def truths_of(setup: Setup, scenario: Scenario) -> TruthPlan:
    simulations = setup.experiment.simulations
    assert simulations is not None
    maker = next((each for each in setup.experiment.scenarios if each.name == simulations.model), None)
    held = (maker.fixed if maker else {}) | scenario.truth
    given = {name: each.truth for name, each in setup.experiment.parameters.items() if each.truth is not None}
    settings = simulations.truths or TruthSettings(rule="fixed" if given or scenario.truth else "spread")
    if settings.rule in ("prior", "spread"):
        if simulations.file is not None:
            raise InputError(
                "simulations from a file need their truths. Give each parameter a truth, "
                'or set truths = { file = "truths.csv" } with one row for each simulation.'
            )
        if settings.rule == "spread" and setup.observed is not None:
            return SpreadTruths.of(setup, held)
        prior = setup.prior_of((maker or Scenario(name="truths")).model_copy(update={"fixed": held}))
        complete = Completion.of(setup.parameters, held)
        return PriorTruths(prior, complete, setup.experiment.seed, prior_identity(setup, maker, held), settings.rule)
    points = _listed_points(setup.parameters, settings, given, held)
    _check_allowed(setup, points)
    return ListedTruths(points)


def _listed_points(
    parameters: tuple[str, ...], settings: TruthSettings, given: dict[str, float], held: dict[str, float]
) -> Floats:
    if settings.file is not None:
        table = read_table(settings.file)
        _check_spelling(table, parameters, [name for name in parameters if name not in table and name not in held])
        listed = [name for name in parameters if name in table or name not in given | held]
        if not listed:
            raise InputError(f"{settings.file} has no column named after a parameter. Add a header line.")
        columns = given | {name: table.numbers(name) for name in listed} | held
        return np.column_stack([np.broadcast_to(columns[name], len(table)) for name in parameters])
    points = [given | point | held for point in settings.points or ({},)]
    for name in parameters:
        if not all(name in point for point in points):
            raise InputError(f'{name} has no truth. Give it one, or set truths = "spread" under [simulations].')
    return np.array([[point[name] for name in parameters] for point in points])


def _check_spelling(table: TextTable, parameters: tuple[str, ...], lacking: list[str]) -> None:
    """A parameter that lacks a column takes its ``truth``, which would hide a misspelt one."""
    known = {name.lower() for name in parameters}
    # w and w0, or h and H0, are too short to look alike otherwise.
    by_stem = {name.lower().removesuffix("0"): name for name in lacking}
    for column in (name for name in table.names if name.lower() not in known):
        for stem in difflib.get_close_matches(column.lower().removesuffix("0"), by_stem, n=1, cutoff=0.7):
            raise InputError(
                f"{table.path}: the column '{column}' is not a parameter. Did you mean '{by_stem[stem]}'? "
                "Rename the column, or remove it."
            )


def _check_allowed(setup: Setup, points: Floats) -> None:
    for extreme in (points.min(axis=0), points.max(axis=0)):
        setup.check_in_domain(dict(zip(setup.parameters, extreme, strict=True)), "the truth")
    prior = setup.prior_of(None)
    for point in points[~prior.allows(points)][:1]:
        raise InputError(f"{outside_prior(prior, point)}. Move the truth, or widen the prior.")


def outside_prior(prior: Prior, point: Floats) -> str:
    """Why a prior does not allow a truth."""
    for name, value, (low, high) in zip(prior.parameters, point, prior.bounds, strict=True):
        if not low <= value <= high:
            return f"the truth {name} = {value:g} is outside its prior, {low:g} to {high:g}"
    return "the truth breaks a constraint of the prior"
