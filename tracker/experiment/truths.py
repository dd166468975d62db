"""Where the simulations' truths lie."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, Protocol, Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.assumptions import Completion
from covertrack.tracker.experiment.scenarios import Scenario
from covertrack.tracker.experiment.schema import TruthSettings
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.experiment.spread import MOST_IN_CELLS, Territory, draw_spread
from covertrack.tracker.inference.priors import Normal, Prior
from covertrack.tracker.readers.tables import TextTable, read_table
from covertrack.tracker.records.runs import Truths
from covertrack.tracker.streams import by_block, drawn, stream

# What a scenario may change without changing the fit of the observed data.
_NOT_OF_THE_FIT: dict[str, Any] = {"name": "any", "truth": {}, "systematic": None, "noise": None}
_MOST_REDRAWS = 3000


class TruthPlan(Protocol):
    """A picklable rule that gives each simulation its truth."""

    @property
    def mode(self) -> Truths: ...

    @property
    def drawn(self) -> tuple[str, ...]:
        """The parameters that have no truth among others that do, so that each simulation draws its own."""
        ...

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
    def drawn(self) -> tuple[str, ...]:
        return ()

    @property
    def mode(self) -> Truths:
        return "fixed" if (self.points == self.points[0]).all() else "list"

    @property
    def identity(self) -> Any:
        return self.points

    def at(self, numbers: range) -> Floats:
        return self.points[np.arange(numbers.start, numbers.stop) % len(self.points)]


@dataclass(frozen=True)
class PartlyDrawnTruths(ListedTruths):
    """Listed points, whose columns that are not ``known`` hold zeros. These come from the prior, given the rest."""

    known: Booleans
    prior: Prior
    prior_identity: Any
    seed: int

    @property
    def drawn(self) -> tuple[str, ...]:
        return tuple(compress(self.prior.parameters, ~self.known))

    @property
    def identity(self) -> Any:
        return [self.points, self.drawn, self.prior_identity]

    def at(self, numbers: range) -> Floats:
        return by_block(numbers, self._block)

    def _block(self, numbers: range) -> Floats:
        truths, rows, rng = super().at(numbers), np.arange(len(numbers)), stream(self.seed, "nuisances", numbers.start)
        for _ in range(_MOST_REDRAWS):
            truths[rows] = self.prior.filled(truths[rows], self.known, rng)
            if not len(rows := rows[~self.prior.allows(truths[rows])]):
                return truths
        raise InputError(
            f"{outside_prior(self.prior, truths[rows[0]])}, with {', '.join(self.drawn)} drawn "
            f"{_MOST_REDRAWS:,} times. Move the truth, or widen the prior."
        )


@dataclass(frozen=True)
class PriorTruths:
    prior: Prior
    complete: Completion
    seed: int
    identity: Any
    mode: Truths
    drawn: tuple[str, ...] = ()

    def at(self, numbers: range) -> Floats:
        return self.complete(drawn(self.seed, "truths", numbers, lambda rng, n: self.prior.draw(n, rng)))


@dataclass(frozen=True)
class SpreadTruths:
    """Truths around the observed posteriors of some ``scenarios``. They can be drawn once those have been fitted.

    Their identity is that of the fits' inputs. So planning a run fits nothing, and a pipeline
    that never gives quite the same answer twice still resumes.

    Attributes
    ----------
    over_measured
        Whether they are placed by the measured parameters alone, and not by cells of all the sampled ones.
    """

    scenarios: tuple[Scenario, ...]
    held: dict[str, float]
    seed: int
    identity: Any
    territories: tuple[Territory, ...] = ()
    mode: Truths = "spread"
    drawn: tuple[str, ...] = ()
    over_measured: bool = False

    @classmethod
    def of(cls, setup: Setup, held: dict[str, float]) -> Self:
        experiment = setup.experiment
        scenarios = (each.model_copy(update=_NOT_OF_THE_FIT) for each in experiment.scenarios)
        fits = dict(sorted({setup.contents.identity(each): each for each in scenarios}.items()))
        priors = [[name, each.prior, each.nuisance] for name, each in experiment.parameters.items()]
        fitting = [experiment.model, setup.fingerprint, experiment.data, experiment.likelihood, experiment.pipeline]
        marks = {mark for each in fits.values() for mark in each.identity_marks}
        most_free = max(len(setup.parameters) - len(each.fixed) for each in fits.values())
        over_measured = bool(experiment.measure) or most_free > MOST_IN_CELLS
        more = filter(None, [experiment.correlated_priors, over_measured and [experiment.measure, experiment.derived]])
        identity = setup.contents.identity(list(fits), priors, experiment.constraints, fitting, held, *marks, *more)
        return cls(tuple(fits.values()), held, experiment.seed, identity, over_measured=over_measured)

    def at(self, numbers: range) -> Floats:
        return drawn(self.seed, "truths", numbers, partial(draw_spread, self.territories))


def prior_identity(setup: Setup, scenario: Scenario | None, held: dict[str, float]) -> Any:
    """Equal for two scenarios exactly when their priors are the same."""
    priors = {name: prior for name, prior in setup.own_priors_of(scenario).items() if name not in held}
    joint = setup.correlated.without(scenario.priors if scenario else ())
    correlated = [digest(joint.parameters, joint.mean, joint.covariance)] if joint.parameters else []
    return [priors, held, setup.constraints_of(scenario), *correlated]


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
    return _listed(setup, settings, maker or Scenario(name="truths"), given, held)


def _listed(
    setup: Setup, settings: TruthSettings, maker: Scenario, given: dict[str, float], held: dict[str, float]
) -> ListedTruths:
    simulations, whole = setup.experiment.simulations, maker.model_copy(update={"fixed": {}})
    assert simulations is not None
    columns = _listed_columns(
        setup.parameters, settings, given, held, [] if simulations.file else drawable(setup, whole)
    )
    points = np.column_stack(np.broadcast_arrays(*(columns.get(name, 0.0) for name in setup.parameters)))
    for extreme in (np.min, np.max):
        setup.check_in_domain({name: extreme(column) for name, column in columns.items()}, "the truth")
    if not (known := np.array([name in columns for name in setup.parameters])).all():
        identity = prior_identity(setup, whole, {})
        truths = PartlyDrawnTruths(points, known, setup.prior_of(whole), identity, setup.experiment.seed)
        truths.at(range(len(points)))
        return truths
    prior = setup.prior_of(None)
    for point in points[~prior.allows(points)][:1]:
        raise InputError(f"{outside_prior(prior, point)}. Move the truth, or widen the prior.")
    return ListedTruths(points)


def drawable(setup: Setup, scenario: Scenario | None) -> list[str]:
    """The parameters that need no truth: those that are not measured, and have a normal prior."""
    named, parameters = setup.experiment.measure, setup.experiment.parameters
    return [
        name
        for name, prior in setup.priors_of(scenario).items()
        if (name not in named if named else parameters[name].nuisance) and isinstance(prior.distribution(), Normal)
    ]


def with_centres(setup: Setup, at: Mapping[str, float]) -> dict[str, float]:
    """These values, the truths of other parameters, and for those that would be drawn, the middle of their draws."""
    known = {name: each.truth for name, each in setup.experiment.parameters.items() if each.truth is not None} | dict(
        at
    )
    if not (drawn := set(drawable(setup, None)) - known.keys()):
        return known
    prior = setup.prior_of(Scenario(name="centres", fixed=known))
    middle = prior.quantiles(np.full(len(prior.parameters), 0.5)).tolist()
    return known | {name: value for name, value in zip(prior.parameters, middle, strict=True) if name in drawn}


def _listed_columns(
    parameters: tuple[str, ...],
    settings: TruthSettings,
    given: dict[str, float],
    held: dict[str, float],
    optional: list[str],
) -> dict[str, Floats]:
    """Each parameter's truths. One that is ``optional`` is left out if it has none."""
    if settings.file is not None:
        table = read_table(settings.file)
        _check_spelling(table, parameters, [name for name in parameters if name not in table and name not in held])
        listed = [name for name in parameters if name in table or name not in [*given, *held, *optional]]
        if not listed:
            raise InputError(f"{settings.file} has no column named after a parameter. Add a header line.")
        columns = given | {name: table.numbers(name) for name in listed} | held
        return {name: np.broadcast_to(columns[name], len(table)) for name in parameters if name in columns}
    points = [given | point | held for point in settings.points or ({},)]
    needed = [name for name in parameters if name not in optional or any(name in point for point in points)]
    for name in needed:
        if not all(name in point for point in points):
            raise InputError(f'{name} has no truth. Give it one, or set truths = "spread" under [simulations].')
    return {name: np.array([point[name] for point in points]) for name in needed}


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


def outside_prior(prior: Prior, point: Floats) -> str:
    """Why a prior does not allow a truth."""
    for name, value, (low, high) in zip(prior.parameters, point, prior.bounds, strict=True):
        if not low <= value <= high:
            return f"the truth {name} = {value:g} is outside its prior, {low:g} to {high:g}"
    return "the truth breaks a constraint of the prior"
