"""The experiment file as a whole."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from covertrack.tracker import limits
from covertrack.tracker.errors import suggestion
from covertrack.tracker.experiment.parameters import CorrelatedPriorSettings, Name, ParameterSettings
from covertrack.tracker.experiment.scenarios import FileOrTable, Scenario, Vector, scenarios_of
from covertrack.tracker.experiment.supplying import with_supplied
from covertrack.tracker.inference.pipelines.settings import PipelineSettings
from covertrack.tracker.models.base import ModelSettings
from covertrack.tracker.models.kinds import model_settings
from covertrack.tracker.settings import InputPath, Numbers, Settings
from covertrack.tracker.user_code import UserFunction


class DataSettings(Settings):
    """``covariance`` is the true noise. ``points`` is a table that describes each data point, for cuts."""

    observed: Annotated[Vector, FileOrTable] | None = None
    covariance: Numbers | None = None
    points: InputPath | None = None


class LikelihoodSettings(Settings):
    """``function`` maps points (m, n_parameters) and one data vector to ln L, of shape (m,)."""

    function: UserFunction


class DerivedSettings(Settings):
    """``function`` maps points (n, n_parameters) to (n,)."""

    function: UserFunction


def _rule(value: Any, info: ValidationInfo) -> str | DerivedSettings:
    if isinstance(value, str | DerivedSettings):
        return value
    return DerivedSettings.model_validate({"function": value} if callable(value) else value, context=info.context)


class TruthSettings(Settings):
    """Where the truths lie: by a rule, or as listed ``points``, or in a ``file`` with a column for each name."""

    rule: Literal["fixed", "prior", "spread"] | None = None
    points: tuple[dict[str, float], ...] | None = Field(None, min_length=1)
    file: InputPath | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(way is not None for way in (self.rule, self.points, self.file)) != 1:
            raise ValueError('give "fixed", "prior", "spread", a list of points, or { file = "truths.csv" }')
        return self


def _truths_in_short(value: Any) -> Any:
    if isinstance(value, str):
        return {"rule": value}
    return {"points": value} if isinstance(value, list | tuple) else value


class SimulationSettings(Settings):
    """The ``[simulations]`` table.

    Attributes
    ----------
    file : the user's simulations, one to a row. ``count`` then takes the first so many.
    simulator : a function from one truth (n_parameters,) and a NumPy generator to one data vector.
    model : the scenario whose priors and fixed values make the simulations of all.
    precision : add simulations, up to ``count``, until coverage is known to this error.
    timeout : seconds that the user's code may spend on one simulation.
    """

    count: PositiveInt | None = None
    file: Numbers | None = None
    simulator: UserFunction | None = None
    truths: Annotated[TruthSettings, BeforeValidator(_truths_in_short)] | None = None
    model: str | None = None
    precision: float | None = Field(None, gt=0, lt=0.5)
    timeout: PositiveFloat | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.file is not None and self.simulator is not None:
            raise ValueError("give file or simulator, not both")
        if self.count is None and self.file is None and self.precision is None:
            raise ValueError("give count, or a file of simulations")
        limits.SIMULATIONS.check(self.count or 0, "simulations.count")
        return self


class Experiment(Settings):
    """A validated experiment file, with its sweeps expanded."""

    name: Name
    seed: NonNegativeInt = 0
    constraints: tuple[str, ...] = ()
    measure: tuple[str, ...] | None = Field(None, min_length=1)
    derived: dict[Name, Annotated[str | DerivedSettings, PlainValidator(_rule)]] = {}
    data: DataSettings = Field(default_factory=DataSettings)
    model: Annotated[ModelSettings, PlainValidator(model_settings)] | None = None
    likelihood: LikelihoodSettings | None = None
    pipeline: PipelineSettings | None = None
    parameters: dict[Name, ParameterSettings] = Field(min_length=1)
    correlated_priors: tuple[CorrelatedPriorSettings, ...] | None = None
    simulations: SimulationSettings | None = None
    scenarios: Annotated[tuple[Scenario, ...], PlainValidator(scenarios_of)] = Field(
        default_factory=lambda: (Scenario(name="default"),)
    )

    @model_validator(mode="wrap")
    @classmethod
    def _completed(cls, table: Any, validate: Callable[[Any], Self], info: ValidationInfo) -> Self:
        """With what the model's own input supplies."""
        if not isinstance(table, dict):
            return validate(table)
        # A fault of the model's table is named in its turn.
        with suppress(ValueError):
            table = table | {"model": model_settings(table.get("model"), info)}
        if isinstance(model := table.get("model"), ModelSettings) and (supplied := model.supplied()):
            table = with_supplied(table, supplied)
        return validate({key: value for key, value in table.items() if not (key == "simulations" and value is False)})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        limits.PARAMETERS.check(len(self.parameters), "[parameters]")
        if self.name.isdecimal():
            raise ValueError("name: a number would be taken for a run's number. Add a letter")
        if self.likelihood and self.pipeline:
            raise ValueError("give [likelihood] or [pipeline], not both")
        if not (self.model or self.likelihood or self.pipeline):
            raise ValueError("add a [model], or your own [likelihood] or [pipeline]")
        if not self.measure and all(parameter.nuisance for parameter in self.parameters.values()):
            raise ValueError("every parameter is a nuisance, so there is nothing to measure")
        for name in self.derived.keys() & self.parameters.keys():
            raise ValueError(f"derived: '{name}' is already a parameter")
        names = Counter(scenario.name for scenario in self.scenarios)
        if (commonest := names.most_common(1)[0])[1] > 1:
            raise ValueError(f"two scenarios are named '{commonest[0]}'. Give each its own name")
        for scenario in self.scenarios:
            used = [*scenario.priors, *scenario.fixed, *scenario.truth]
            _require_known(f"scenario '{scenario.name}'", "parameter", used, self.parameters)
        if self.simulations and self.simulations.model is not None:
            _require_known("simulations.model", "scenario", [self.simulations.model], names)
        if self.simulations and self.simulations.truths:
            for point in self.simulations.truths.points or ():
                _require_known("simulations.truths", "parameter", point, self.parameters)
        return self

    @model_validator(mode="after")
    def _one_prior_each(self) -> Self:
        members = Counter(name for each in self.correlated_priors or () for name in each.parameters)
        _require_known("correlated_priors", "parameter", members, self.parameters)
        for name, parameter in self.parameters.items():
            if members[name] > 1:
                raise ValueError(f"correlated_priors: '{name}' is listed twice. Keep one")
            if members[name] and parameter.prior:
                raise ValueError(f"parameters.{name}: it has a prior, and one in correlated_priors too. Keep one")
            if not (members[name] or parameter.prior):
                raise ValueError(f"parameters.{name}: the key 'prior' is missing. Add it")
        return self


def _require_known(place: str, kind: str, names: Iterable[str], known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"{place}: there is no {kind} '{name}'. {suggestion(name, known)}")
