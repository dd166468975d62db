"""Where the simulations' truths lie."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.assumptions import Completion
from covertrack.tracker.experiment.nuisances import DrawnNuisances, drawable, given_truths, unmeasured
from covertrack.tracker.experiment.scenarios import Scenario
from covertrack.tracker.experiment.schema import TruthSettings
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.experiment.spread import MOST_IN_CELLS, Territory, draw_spread
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.readers.tables import TextTable, read_table
from covertrack.tracker.records.runs import Truths
from covertrack.tracker.streams import by_block, drawn

# What a scenario may change without changing the fit of the observed data.
NOT_OF_THE_FIT: dict[str, Any] = {"name": "any", "truth": {}, "systematic": None, "noise": None, "simulate_with": None}


class TruthPlan(Protocol):
    """A picklable rule that gives each simulation its truth."""

    @property
    def mode(self) -> Truths: ...

    @property
    def drawn(self) -> tuple[str, ...]:
        """The nuisance parameters that have no truth, so that each simulation draws its own."""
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
    """Listed points, which hold zeros in place of the ``nuisances``."""

    nuisances: DrawnNuisances
    prior_identity: Any

    @property
    def drawn(self) -> tuple[str, ...]:
        return self.nuisances.names

    @property
    def identity(self) -> Any:
        return [self.points, self.drawn, self.prior_identity]

    def at(self, numbers: range) -> Floats:
        listed = super().at
        return by_block(numbers, lambda block: self.nuisances.put_into(listed(block), block.start))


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
        The others are then ``held`` at their truths or drawn as ``nuisances``, if they can be.
    reaches_data
        Whether a prior could pull a posterior far from where the data alone point, so that truths go there too.
    """

    scenarios: tuple[Scenario, ...]
    held: dict[str, float]
    seed: int
    identity: Any
    territories: tuple[Territory, ...] = ()
    mode: Truths = "spread"
    over_measured: bool = False
    nuisances: DrawnNuisances | None = None
    reaches_data: bool = False

    @classmethod
    def of(cls, setup: Setup, maker: Scenario, held: dict[str, float]) -> Self:
        experiment = setup.experiment
        scenarios = (each.model_copy(update=NOT_OF_THE_FIT) for each in experiment.scenarios)
        fits = dict(sorted({setup.contents.identity(each): each for each in scenarios}.items()))
        priors = [[name, each.prior, each.nuisance] for name, each in experiment.parameters.items()]
        fitting = [experiment.model, setup.fingerprint, experiment.data, experiment.likelihood, experiment.pipeline]
        marks: list[Any] = [*{mark for each in fits.values() for mark in each.identity_marks}]
        marks += filter(None, [experiment.correlated_priors])
        most_free = max(len(setup.parameters) - len(each.fixed) for each in fits.values())
        # A pipeline's stored runs are dear, so only a new key moves their truths.
        over_measured = bool(experiment.measure) or (most_free > MOST_IN_CELLS and experiment.pipeline is None)
        nuisances = None
        if over_measured:
            held = _unmeasured_truths(setup, fits.values(), held) | held
            nuisances = _nuisances(setup, maker, [name for name in drawable(setup, maker) if name not in held])
            marks.append([experiment.measure, experiment.derived, nuisances and prior_identity(setup, maker, {})])
        reaches_data = experiment.pipeline is None and any(_may_pull(setup, each) for each in fits.values())
        marks += ["where the data point"] * reaches_data
        identity = setup.contents.identity(list(fits), priors, experiment.constraints, fitting, held, *marks)
        placed = cls(tuple(fits.values()), held, experiment.seed, identity, over_measured=over_measured)
        return replace(placed, nuisances=nuisances, reaches_data=reaches_data)

    @property
    def drawn(self) -> tuple[str, ...]:
        return self.nuisances.names if self.nuisances else ()

    @property
    def settled(self) -> set[str]:
        """The parameters whose truths do not depend on any posterior."""
        return {*self.held, *self.drawn}

    def at(self, numbers: range) -> Floats:
        return by_block(numbers, self._block)

    def _block(self, numbers: range) -> Floats:
        truths = drawn(self.seed, "truths", numbers, partial(draw_spread, self.territories))
        return self.nuisances.put_into(truths, numbers.start) if self.nuisances else truths


def _unmeasured_truths(setup: Setup, scenarios: Iterable[Scenario], held: dict[str, float]) -> dict[str, float]:
    given = given_truths(setup)
    truths = {name: given[name] for name in unmeasured(setup) if name in given and name not in held}
    for prior in map(setup.prior_of, [None, *scenarios] if truths else []):
        low, high = prior.bounds.T
        point = np.array(list(map(truths.get, prior.parameters, low)))
        if ((point < low) | (point > high)).any():
            raise InputError(f"{outside_prior(prior, point)}. Move the truth, or widen the prior.")
    return truths


def _nuisances(setup: Setup, maker: Scenario, names: list[str]) -> DrawnNuisances | None:
    known = np.array([name not in names for name in setup.parameters])
    return DrawnNuisances(setup.prior_of(maker), known, setup.experiment.seed) if names else None


def _may_pull(setup: Setup, scenario: Scenario) -> bool:
    """Whether a measured parameter's prior is not flat. Among many, far truths would only add to the others' noise."""
    experiment, priors = setup.experiment, setup.priors_of(scenario)
    named = experiment.measure or [name for name, each in experiment.parameters.items() if not each.nuisance]
    own = [priors[name] for name in named if name in priors]
    return len(own) <= MOST_IN_CELLS and any(each.normal or each.scipy for each in own)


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
    unfixed = (maker or Scenario(name="truths")).model_copy(update={"fixed": {}})
    settings = simulations.truths or TruthSettings(rule="fixed" if given_truths(setup) or scenario.truth else "spread")
    if settings.rule in ("prior", "spread"):
        if simulations.file is not None:
            raise InputError(
                "simulations from a file need their truths. Give each parameter a truth, "
                'or set truths = { file = "truths.csv" } with one row for each simulation.'
            )
        if settings.rule == "spread" and setup.observed is not None:
            return SpreadTruths.of(setup, unfixed, held)
        prior = setup.prior_of(unfixed.model_copy(update={"fixed": held}))
        if any(each.is_data for each in prior.factors):
            raise InputError('truths cannot be drawn from a likelihood in as_prior. Use "spread", or give truths.')
        complete = Completion.of(setup.parameters, held)
        return PriorTruths(prior, complete, setup.experiment.seed, prior_identity(setup, maker, held), settings.rule)
    return _listed(setup, settings, unfixed, held)


def _listed(setup: Setup, settings: TruthSettings, maker: Scenario, held: dict[str, float]) -> ListedTruths:
    simulations, given = setup.experiment.simulations, given_truths(setup)
    assert simulations is not None
    # What went into the user's own simulations cannot be drawn afterwards.
    optional = drawable(setup, maker) if simulations.file is None and len(given) < len(setup.parameters) else []
    given = {name: value for name, value in setup.reference.items() if name not in optional} | given
    columns = _listed_columns(setup.parameters, settings, given, held, optional)
    points = np.column_stack(np.broadcast_arrays(*(columns.get(name, 0.0) for name in setup.parameters)))
    for extreme in (np.min, np.max):
        setup.check_in_domain({name: extreme(column) for name, column in columns.items()}, "the truth")
    truths, prior = ListedTruths(points), setup.prior_of(None)
    if nuisances := _nuisances(setup, maker, [name for name in setup.parameters if name not in columns]):
        truths, prior = PartlyDrawnTruths(points, nuisances, prior_identity(setup, maker, {})), nuisances.prior
    points = truths.at(range(len(points)))
    for point in points[~prior.allows(points)][:1]:
        raise InputError(f"{outside_prior(prior, point)}. Move the truth, or widen the prior.")
    return truths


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
