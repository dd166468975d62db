"""From an experiment to its runs: checked, named and identified, with nothing yet stored."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import plain
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.experiment.assumptions import Assumptions, assumptions_of
from covertrack.tracker.experiment.cautions import check_poles, notes_on
from covertrack.tracker.experiment.identity import flattened, recorded
from covertrack.tracker.experiment.loading import ExperimentLike, load_experiment, origin
from covertrack.tracker.experiment.makers import are_few, extras_of_truths
from covertrack.tracker.experiment.measuring import measures_of
from covertrack.tracker.experiment.noiseless import at_one_truth, noiseless_data
from covertrack.tracker.experiment.scenarios import Scenario
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.experiment.simulating import Drawn, FromFile, FromSimulator, Source, source_of
from covertrack.tracker.experiment.systematics import other_observed
from covertrack.tracker.experiment.truths import SpreadTruths, outside_prior, prior_identity, truths_of
from covertrack.tracker.inference.derived import Derived
from covertrack.tracker.inference.engines import Engine, Problem, engine_for
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.models.slow.model import SlowModel
from covertrack.tracker.records.emulation import Accuracy
from covertrack.tracker.records.runs import DRAWN, RunPlan
from covertrack.tracker.records.simulations import SimulationSet
from covertrack.tracker.records.traces import Role, is_derived
from covertrack.tracker.streams import BLOCK

# Raise this whenever a change would alter simulations, so that old and new never mix. Each engine has its `revision`.
METHOD_VERSION = 1
_LARGEST_SHOWN_ARRAY = 16


@dataclass(frozen=True)
class PlannedRun:
    """One scenario of an experiment. Its matrices are built when first used."""

    setup: Setup
    scenario: Scenario
    position: int = 0

    @cached_property
    def source(self) -> Source | None:
        if self.setup.experiment.simulations is None:
            return None
        return source_of(self.setup, self.scenario, truths_of(self.setup, self.scenario))

    @cached_property
    def assumptions(self) -> Assumptions:
        return replace(
            assumptions_of(self.setup, self.scenario),
            with_references=self._truths_from_fitted_prior,
            other_observed=self.observed if self.scenario.observed else None,
        )

    @cached_property
    def observed(self) -> Floats | None:
        """The whole observed vector, as this scenario has it."""
        if self.scenario.observed is None:
            return self.setup.observed
        vectors = [noiseless_data(each.source, 1)[0] for each in self._contaminated if each.source]
        return other_observed(self.setup, self.scenario.observed, vectors[1] - vectors[0] if vectors else None)

    @cached_property
    def _contaminated(self) -> tuple["PlannedRun", ...]:
        """The first scenario and the one whose systematic is taken off the observed data, each at one truth."""
        subtract = self.scenario.observed.subtract if self.scenario.observed else None
        if subtract is None or subtract.scenario is None:
            return ()
        first, *others = self.setup.experiment.scenarios
        if (named := next((each for each in others if each.name == subtract.scenario), None)) is None:
            hint = suggestion(subtract.scenario, (each.name for each in others))
            raise InputError(f"observed.subtract: no scenario after the first is named '{subtract.scenario}'. {hint}")
        if self.source and self.source.truths.mode == "spread":
            raise InputError("observed.subtract: with spread truths, give the vector in place of a scenario.")
        # Wherever the simulations' truths are moved, the observed data must stay the same.
        setup = self.setup.changed(simulations=None)
        return tuple(PlannedRun(at_one_truth(setup, each, {}), each) for each in (first, named))

    @property
    def count(self) -> int:
        """How many simulations the file asks for."""
        simulations = self.setup.experiment.simulations
        in_file = len(self.source.rows) if isinstance(self.source, FromFile) else 0
        return (simulations.count or in_file) if simulations else 0

    @cached_property
    def measures(self) -> Measures:
        return measures_of(self.setup, self.assumptions.prior, self.derived)

    @property
    def measured(self) -> tuple[str, ...]:
        return self.measures.measured

    @property
    def derived(self) -> Derived:
        return Derived(self.setup.derived, self.scenario.fixed)

    @cached_property
    def engine(self) -> Engine:
        fit = self.assumptions
        return engine_for(Problem(fit.prior, self.measures, fit.likelihood, self.setup.experiment.pipeline))

    @cached_property
    def simulation_set(self) -> SimulationSet | None:
        setup, scenario, source = self.setup, self.scenario, self.source
        if source is None:
            return None
        simulations, noise = setup.experiment.simulations, setup.experiment.data.covariance
        assert simulations is not None
        making: list[Any]
        if isinstance(source, FromFile):
            n_data, making = source.rows.shape[1], [simulations.file]
        elif isinstance(source, FromSimulator):
            n_data, making = source.n_data, [simulations.simulator]
        else:
            changes = scenario.model_changes("simulations")
            # Stored identities give n(z) a place of its own.
            making = [self._model, noise, source.noise, changes.pop("redshifts", None), *changes.items()]
            making += [setup.other_input(scenario.simulate_with).identity] if scenario.simulate_with else []
            making += [] if are_few(source.truths) and isinstance(setup.slow, SlowModel) else self._untrusted
            n_data = len(source.covariance)
        truths = [setup.parameters, source.truths.mode, source.truths.identity]
        identity = setup.contents.identity(METHOD_VERSION, setup.experiment.seed, making, truths, scenario.systematic)
        return SimulationSet(identity, setup.parameters, n_data)

    @cached_property
    def plan(self) -> RunPlan:
        setup, experiment = self.setup, self.setup.experiment
        observed = None if self.observed is None else self.assumptions.identity_of(self.observed)
        own = (self.scenario, *(each.scenario for each in self._contaminated))
        specification = recorded(experiment.model_copy(update={"scenarios": self._scenarios_needed()}))
        return RunPlan(
            experiment=experiment.name,
            scenario=self.scenario.name,
            identity=self._identity(),
            source=self.engine.name,
            parameters=self.assumptions.prior.parameters,
            regions=self.measures.regions,
            truths=self.source.truths.mode if self.source else "none",
            position=self.position,
            truth=self._fixed_truth(),
            truths_from_fitted_prior=self._truths_from_fitted_prior,
            settings=self._settings(),
            specification=specification,
            inputs=setup.contents.files(experiment.model_copy(update={"scenarios": own})),
            observed_identity=observed,
            labels=setup.labels,
            notes=tuple(notes_on(self.scenario, self.assumptions, self.accuracy)),
        )

    @property
    def simulating_code(self) -> list[Role]:
        """The user's code that enters the simulations. Spread truths rest on fits of the observed data."""
        if self.source is not None and isinstance(truths := self.source.truths, SpreadTruths):
            return [role for role in self.setup.code if truths.over_measured or not is_derived(role)]
        maker = {Drawn: "model", FromSimulator: "simulator"}.get(type(self.source))
        return [role for role in self.setup.code if role == maker]

    @property
    def _model(self) -> list[Any]:
        return [self.setup.experiment.model, self.setup.fingerprint]

    @property
    def accuracy(self) -> Accuracy | None:
        """That of the worse of its emulators."""
        other = self.setup.other_emulations.get(self.scenario.simulate_with or Path())
        found = [each.accuracy for each in (self.setup.emulation, other) if each]
        return max(found, key=lambda each: each.badness, default=None)

    @property
    def _untrusted(self) -> list[Any]:
        """Any emulator that passed its check may continue a run. One that failed has runs of its own."""
        accuracy = self.accuracy
        return [[accuracy.median, accuracy.n_calls]] if accuracy and not accuracy.is_trusted else []

    @property
    def true_derived(self) -> Derived:
        """The derived parameters of whichever model makes the simulations."""
        derived = Derived(self.setup.derived)
        extras = (
            extras_of_truths(self.setup, self.scenario, self.source.truths) if isinstance(self.source, Drawn) else None
        )
        return derived.computed_by(extras) if extras else derived

    @property
    def _truths_from_fitted_prior(self) -> bool:
        if self.source is None or self.source.truths.mode != "prior":
            return False
        return bool(self.source.truths.identity == prior_identity(self.setup, self.scenario, self.scenario.fixed))

    def _identity(self) -> str:
        setup, experiment = self.setup, self.setup.experiment
        return setup.contents.identity(
            [METHOD_VERSION, experiment.name, experiment.seed, experiment.derived, self.scenario],
            [setup.parameters, self.measured, prior_identity(setup, self.scenario, self.scenario.fixed)],
            [self._model, experiment.data, experiment.likelihood, experiment.pipeline],
            self.simulation_set and self.simulation_set.identity,
            *([self.measures.regions] if experiment.measure else []),
            *filter(None, [self.engine.revision]),
            *self._untrusted,
            *self.scenario.identity_marks * (setup.observed is not None),
            *(each.simulation_set.identity for each in self._contaminated if each.simulation_set),
        )

    def _scenarios_needed(self) -> tuple[Scenario, ...]:
        """This one, and those that decide its simulations or its observed data."""
        if self.source is not None and self.source.truths.mode == "spread":
            return self.setup.experiment.scenarios
        simulations = self.setup.experiment.simulations
        names = (
            self.scenario.name,
            simulations and simulations.model,
            *(each.scenario.name for each in self._contaminated),
        )
        return tuple(each for each in self.setup.experiment.scenarios if each.name in names)

    def _settings(self) -> dict[str, Any]:
        setup, scenario = self.setup, self.scenario
        apart = ("name", "scenarios", "parameters", "correlated_priors")
        shared = recorded({key: table for key, table in setup.experiment if key not in apart}, _LARGEST_SHOWN_ARRAY)
        own = recorded(scenario, _LARGEST_SHOWN_ARRAY) | {"priors": recorded(setup.own_priors_of(scenario))}
        drawn = dict.fromkeys(self.source.truths.drawn if self.source else (), DRAWN)
        own |= {
            "constraints": list(setup.constraints_of(scenario)),
            "truth": (self._fixed_truth() or own["truth"]) | drawn,
        }
        if setup.built and setup.built.external:
            own["external_priors"] = list(setup.built.external.uses)
        if (joint := setup.correlated.without(scenario.priors)).parameters:
            own["correlated_priors"] = plain(asdict(joint))
        return flattened(shared | {key: value for key, value in own.items() if key != "name"})

    @cached_property
    def _first_truths(self) -> Floats | None:
        """Where the run has one truth: that, or a sample if some parameters are drawn."""
        if self.source is None or self.source.truths.mode != "fixed":
            return None
        return self.source.truths.at(range(BLOCK if self.source.truths.drawn else 1))

    def _fixed_truth(self) -> dict[str, float] | None:
        if self.source is None or self._first_truths is None:
            return None
        truth = zip(self.setup.parameters, self._first_truths[0].tolist(), strict=True)
        return {name: value for name, value in truth if name not in self.source.truths.drawn}

    def check(self) -> None:
        """Raise whatever is wrong with the scenario."""
        prior = self.assumptions.prior
        if self.source is None and self.setup.observed is None:
            raise InputError("there is nothing to fit. Give data.observed, or add a [simulations] table.")
        if prior.parameters and not self.measured:
            raise InputError("none of the parameters to measure is free. Add one to measure, or unmark a nuisance.")
        if self.setup.experiment.pipeline is None:
            check_poles(prior)
        if self._first_truths is not None and prior.parameters:
            points = self._first_truths[:, self.assumptions.complete.free]
            if not prior.allows(points).any():
                raise InputError(f"{outside_prior(prior, points[0])}. Move the truth, or widen the prior.")


@contextmanager
def located(place: str) -> Iterator[None]:
    """Say where in the experiment an error arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def setup_of(source: ExperimentLike) -> Setup:
    experiment = load_experiment(source)
    with located(origin(source)):
        return Setup(experiment, Path(source).resolve() if isinstance(source, str | PathLike) else None)


def plan_runs(source: ExperimentLike, scenarios: tuple[str, ...] = ()) -> Iterator[PlannedRun]:
    """Check every scenario, or the named ones, and then give each in turn.

    A sweep's matrices could fill the memory, so only the first is kept from the check.
    """
    setup = setup_of(source)
    positions = {scenario.name: position for position, scenario in enumerate(setup.experiment.scenarios)}
    for name in scenarios:
        if name not in positions:
            raise InputError(f"{origin(source)} has no scenario '{name}'. {suggestion(name, positions)}")
    chosen = [positions[name] for name in dict.fromkeys(scenarios or positions)]
    first = PlannedRun(setup, setup.experiment.scenarios[chosen[0]], chosen[0])

    def each_planned() -> Iterator[PlannedRun]:
        yield first
        yield from (PlannedRun(setup, setup.experiment.scenarios[position], position) for position in chosen[1:])

    for planned in each_planned():
        with located(f"{origin(source)}, scenario '{planned.scenario.name}'"):
            planned.check()
    return each_planned()


def plan_run(source: ExperimentLike, scenario: str | None = None) -> PlannedRun:
    """One scenario, by default the first: its model, data, prior and likelihood."""
    return next(plan_runs(source, () if scenario is None else (scenario,)))
