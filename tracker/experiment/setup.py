"""An experiment with its model built and its data read: what all its scenarios share."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import rounded
from covertrack.tracker.emulation.emulator import Emulation
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.experiment.identity import Contents
from covertrack.tracker.experiment.parameters import PriorSettings
from covertrack.tracker.experiment.points import Columns, columns_of
from covertrack.tracker.experiment.scenarios import Scenario
from covertrack.tracker.experiment.schema import DerivedSettings, Experiment
from covertrack.tracker.expressions import Expression
from covertrack.tracker.inference.derived import Derived, DerivedFunction, ModelDerived, Rule, outputs_in
from covertrack.tracker.inference.joint_normal import JointNormal
from covertrack.tracker.inference.prior_factors import Factor
from covertrack.tracker.inference.priors import Constraints, Distribution, Prior, cut_to, share_kept
from covertrack.tracker.models.base import BuiltModel, Model, ModelChange, PriorFactor, Ranges
from covertrack.tracker.models.points import PointsModel
from covertrack.tracker.models.python import PythonSettings
from covertrack.tracker.models.slow.model import SlowModel
from covertrack.tracker.readers.arrays import check_finite
from covertrack.tracker.readers.columns import read_columns
from covertrack.tracker.readers.numbers import covariance_of, vector_of
from covertrack.tracker.readers.tables import read_matrix, read_vector
from covertrack.tracker.records.traces import REPEATED, Role, role_of_derived
from covertrack.tracker.streams import stream
from covertrack.tracker.user_code import FileFunction, Function, UserCode

_SMALLEST_USABLE_MASS = 1e-6


class Setup:
    """Reads and checks everything but the scenarios' own files."""

    def __init__(self, experiment: Experiment, file: Path | None = None) -> None:
        self.experiment, self.file = experiment, file
        self.parameters = tuple(experiment.parameters)
        self.contents = Contents()
        # Where an engine keeps work from one scenario to the next.
        self.shelf: dict[str, Any] = {}
        joint = (each.distribution() for each in experiment.correlated_priors or ())
        self.correlated = reduce(JointNormal.beside, joint, JointNormal())
        self.built = self._built()
        self.domain: Ranges = self.built.domain if self.built else {}
        self.reference: Mapping[str, float] = self.built.reference if self.built else {}
        model = self.built and self.built.model
        # The model itself, if it is one that derives parameters and may be emulated.
        self.slow = model if isinstance(model, SlowModel | PointsModel) else None
        self.emulation: Emulation | None = None
        self.other_emulations: Mapping[Path, Emulation] = {}
        self._priors: dict[str, Prior] = {}
        self._other_inputs: dict[Path, BuiltModel] = {}
        outputs = {name: repr(name) for name in self.slow.outputs} if self.slow else {}
        derived = {**outputs, **(self.built.derived if self.built else {}), **experiment.derived}
        self.derived: dict[str, Rule] = {}
        for name, given in derived.items():
            self.derived[name] = self._rule(given)
        for name in experiment.measure or ():
            if name not in (known := [*self.parameters, *self.derived]):
                raise InputError(f"measure: there is no parameter '{name}'. {suggestion(name, known)}")
        self.n_data = self._count_data()
        self.observed = self._read_observed()
        self.covariance = self._read_covariance()

    def _built(self) -> BuiltModel | None:
        if (model := self.experiment.model) is None:
            return None
        is_changed = any(isinstance(value, ModelChange) for each in self.experiment.scenarios for _, value in each)
        return model.build_changeable(self.ranges) if is_changed else model.build(self.ranges)

    @property
    def model(self) -> Model:
        if self.built is None:
            raise InputError("this needs a [model].")
        return self.built.model

    @cached_property
    def columns(self) -> Columns:
        """What is known of each data point: from the model, and from ``data.points`` before that."""
        path = self.experiment.data.points
        return {**columns_of(self.built), **(read_columns(path, self.n_data) if path and self.n_data else {})}

    @property
    def code(self) -> dict[Role, UserCode]:
        """The user's functions and command, by what each does."""
        experiment, model = self.experiment, self.experiment.model
        given: dict[Role, UserCode | None] = {
            "model": model.function if isinstance(model, PythonSettings) and not model.emulate else None,
            "simulator": experiment.simulations.simulator if experiment.simulations else None,
            "likelihood": experiment.likelihood.function if experiment.likelihood else None,
            "pipeline": experiment.pipeline.code if experiment.pipeline else None,
        }
        for name, rule in self.derived.items():
            if isinstance(rule, DerivedFunction) and isinstance(rule.function, Function):
                given[role_of_derived(name)] = rule.function
        return {role: code for role, code in given.items() if code is not None}

    def changed(self, **settings: Any) -> Self:
        """The same model and data, with other settings of the experiment."""
        other = copy.copy(self)
        other.experiment = self.experiment.model_copy(update=settings)
        return other

    @property
    def needs_emulator(self) -> bool:
        return isinstance(self.slow, PointsModel) or (self.slow is not None and self.slow.is_kept)

    def through(self, emulation: Emulation) -> Self:
        """The same, with an emulator in the place of its slow model."""
        assert self.built is not None
        other, unreliable = copy.copy(self), set(emulation.accuracy.unreliable)
        other.emulation, other.built, other.shelf = emulation, replace(self.built, model=emulation.emulator), {}
        other._priors = {} if self.slow and self.slow.held else self._priors
        rules = Derived(self.derived).computed_by(emulation.emulator.extras).rules
        other.derived = {name: rule for name, rule in rules.items() if not outputs_in(rule) & unreliable}
        for name in set(self.experiment.measure or ()) & (self.derived.keys() - other.derived.keys()):
            raise InputError(f"measure: {name} is not a smooth, finite number all over the posterior. Leave it out.")
        return other

    def other_input(self, path: Path) -> BuiltModel:
        """The model that ``simulate_with`` names."""
        assert self.experiment.model is not None
        if path not in self._other_inputs:
            self._other_inputs[path] = self.experiment.model.build_from(path)
        return self._other_inputs[path]

    @property
    def labels(self) -> dict[str, str]:
        own = {name: each.label for name, each in self.experiment.parameters.items() if each.label}
        return own | dict(self.built.derived_labels if self.built else {})

    @property
    def prior_factors(self) -> list[PriorFactor]:
        """The input's external priors, and then the likelihoods that are held as a prior."""
        factors = [self.built.external] if self.built and self.built.external else []
        if self.slow and self.slow.held:
            uses = tuple(compress(self.parameters, self.slow.tangent.slopes[:, -1]))
            extras = self.emulation.emulator.extras if self.emulation else self.slow.extras
            factors.append(PriorFactor(self.slow.held, partial(_last_column, extras), uses, is_data=True))
        return factors

    def _rule(self, given: str | DerivedSettings) -> Rule:
        if isinstance(given, DerivedSettings):
            # Not a simulator or a pipeline, which are checked by what their own calls cost.
            hosts = [code for role, code in self.code.items() if role not in REPEATED]
            function = given.function.beside(hosts) if isinstance(given.function, FileFunction) else given.function
            return DerivedFunction(function, self.parameters)
        (expression := Expression(given)).check([*self.parameters, *(self.slow.outputs if self.slow else ())])
        if self.slow and not set(expression.names) <= set(self.parameters):
            return ModelDerived(expression, self.parameters, self.slow.outputs, self.slow.extras, self.slow.tangent)
        return expression

    @cached_property
    def ranges(self) -> Ranges:
        scenarios = self.experiment.scenarios
        values: dict[str, list[float]] = {name: [] for name in self.parameters}
        for scenario in (None, *(each for each in scenarios if each.priors or each.fixed)):
            for name, prior in self.priors_of(scenario).items():
                values[name] += prior.reach
        for name, value in (pair for each in scenarios for table in (each.fixed, each.truth) for pair in table.items()):
            values[name].append(value)
        return {name: (min(each), max(each)) for name, each in values.items()}

    def correlated_in(self, scenario: Scenario | None) -> JointNormal:
        """The correlated priors, less the members that a scenario gives other priors, given those that it fixes."""
        return self.correlated.without(scenario.priors).given(scenario.fixed) if scenario else self.correlated

    def own_priors_of(self, scenario: Scenario | None) -> dict[str, PriorSettings]:
        """Those of the parameters that a scenario leaves free, or the experiment's, but for the correlated ones."""
        changed, fixed = (scenario.priors, scenario.fixed) if scenario else ({}, {})
        priors = {name: changed.get(name, each.prior) for name, each in self.experiment.parameters.items()}
        return {name: prior for name, prior in priors.items() if prior and name not in fixed}

    def priors_of(self, scenario: Scenario | None) -> dict[str, PriorSettings]:
        """The same with the correlated ones, each as its marginal."""
        marginals = self.correlated_in(scenario).marginals
        priors = self.own_priors_of(scenario) | {name: PriorSettings(normal=each) for name, each in marginals.items()}
        return {name: priors[name] for name in self.parameters if name in priors}

    def constraints_of(self, scenario: Scenario | None) -> tuple[str, ...]:
        return self.experiment.constraints + (scenario.constraints if scenario else ())

    def prior_of(self, scenario: Scenario | None) -> Prior:
        priors = self.priors_of(scenario)
        fixed = scenario.fixed if scenario else {}
        self.check_in_domain(fixed, "the fixed value")
        expressions = tuple(map(Expression, self.constraints_of(scenario)))
        for expression in expressions:
            if expression(dict.fromkeys(self.parameters, 1.0)).dtype != bool:
                raise InputError(f"the constraint '{expression.text}' is no inequality, such as 'w0 + wa < 0'.")
        constraint = Constraints(expressions, tuple(priors), fixed) if expressions else None
        distributions = tuple(self._distribution(*each) for each in priors.items())
        correlation = self.correlated_in(scenario).correlation_among(tuple(priors))
        template = np.array([fixed.get(name, np.nan) for name in self.parameters])
        factors = tuple(
            Factor(each.function, template, np.flatnonzero([name in each.uses for name in priors]), each.is_data)
            for each in self.prior_factors
        )
        prior = Prior(tuple(priors), distributions, constraint, correlation, factors)
        # Normalising an external prior takes many calls of it.
        key = f"prior {self.contents.identity(priors, fixed, self.constraints_of(scenario))}"
        return self._priors.setdefault(key, prior) if factors else prior

    def _distribution(self, name: str, prior: PriorSettings) -> Distribution:
        """A prior with no end is cut where the model ends. Any other must lie within the model."""
        low, high = self.domain.get(name, (-np.inf, np.inf))
        cut = cut_to(prior.distribution(), low, high)
        # An axis made by arange or in single precision ends a rounding error short.
        slack = 1e-6 * (cut.high - cut.low)
        if low - slack <= cut.low and cut.high <= high + slack and share_kept(cut) > _SMALLEST_USABLE_MASS:
            return cut
        raise InputError(
            f"the prior of {name} reaches from {prior.reach[0]:g} to {prior.reach[1]:g}, but the model covers "
            f"only {low:g} to {high:g}. Narrow the prior."
        )

    def check_in_domain(self, point: Mapping[str, float], role: str) -> None:
        for name, value in point.items():
            low, high = self.domain.get(name, (-np.inf, np.inf))
            if not low <= value <= high:
                raise InputError(
                    f"{role} {name} = {value:g} is outside the model's range, {low:g} to {high:g}. Move it inside."
                )

    @cached_property
    def fingerprint(self) -> Floats | str | None:
        """Rounded predictions at a few points. They change when anything that the model reads does."""
        if self.built is None or self.built.identity:
            return self.built.identity if self.built else None
        # More points than parameters, so that a function written for one point cannot pass by chance.
        points = self.prior_of(None).draw(len(self.parameters) + 3, stream(0, "fingerprint"))
        return rounded(self.model.predict(points))

    @cached_property
    def simulation_rows(self) -> Floats:
        """The user's own simulations. A NumPy file stays on disk."""
        simulations = self.experiment.simulations
        assert simulations is not None
        assert simulations.file is not None
        if not isinstance(simulations.file, Path):
            return simulations.file
        rows = read_matrix(simulations.file)
        check_finite(rows, simulations.file)
        return rows

    def _count_data(self) -> int | None:
        """From the model, or else from whichever data there are. A simulator alone leaves it open."""
        data, simulations = self.experiment.data, self.experiment.simulations
        if self.slow is not None:
            size = self.slow.n_data
        elif isinstance(self.fingerprint, np.ndarray):
            size = self.fingerprint.shape[1]
        elif data.observed is not None:
            source = data.observed.file
            size = (read_vector(source, data.observed.column) if isinstance(source, Path) else source).size
        elif simulations is not None and simulations.file is not None:
            size = self.simulation_rows.shape[-1]
        else:
            return None
        limits.DATA_POINTS.check(size, "The data vector")
        return int(size)

    def _read_observed(self) -> Floats | None:
        given = self.experiment.data.observed
        if given is None or self.n_data is None:
            return self.built.observed if self.built else None
        return vector_of(given.file, "data.observed", self.n_data, given.column)

    def _read_covariance(self) -> Floats | None:
        given = self.experiment.data.covariance
        if given is None:
            return self.built.covariance if self.built else None
        return covariance_of(given, "data.covariance", self.n_data)


def _last_column(function: Callable[[Floats], Floats], theta: Floats) -> Floats:
    return function(theta)[:, -1]
