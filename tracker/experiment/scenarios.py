"""The ``[[scenarios]]`` tables, and the sweeps that multiply them."""

import copy
import math
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    TypeAdapter,
    ValidationInfo,
    create_model,
    model_validator,
)

from covertrack.tracker import limits
from covertrack.tracker.experiment.parameters import Name, PriorSettings
from covertrack.tracker.experiment.points import DataPoints
from covertrack.tracker.models.base import ModelChange, ModelSettings
from covertrack.tracker.settings import InputPath, Numbers, Settings

# A path or a list, where a table could stand, is short for { file = ... }.
FileOrTable = BeforeValidator(lambda value: value if isinstance(value, dict | Settings) else {"file": value})


class Vector(Settings):
    """One value for each data point. ``column`` counts from 1, or is a name in the header."""

    file: Numbers
    column: int | str | None = None


class Systematic(Settings):
    """A vector or a constant ``offset``, which is added ``scale`` times over to some ``points``, or else to all."""

    file: Numbers | None = None
    column: int | str | None = None
    offset: float | None = None
    points: DataPoints | None = None
    scale: float = 1.0

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        sources = [key for key in ("file", "offset", "scenario") if key in type(self).model_fields]
        if len(self.changes(*sources)) != 1:
            raise ValueError(f"give one of: {', '.join(sources)}")
        if self.file is None and self.column is not None:
            raise ValueError("column needs a file")
        return self


class Contamination(Systematic):
    """A systematic, which may also be what another ``scenario`` adds to the first one's noiseless data."""

    scenario: str | None = None


class Observed(Settings):
    """Other observed data: those of a ``file``, or else the experiment's, less a systematic."""

    file: Numbers | None = None
    column: int | str | None = None
    subtract: Annotated[Contamination, FileOrTable] | None = None

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if self.file is None and (self.subtract is None or self.column is not None):
            raise ValueError("give a file, or a systematic to subtract")
        return self


class Bias(Settings):
    """B, in the precision matrix B^T C^-1 B: from a file, or diagonal and drawn from N(1, sigma^2).

    ``redraw`` gives each simulation its own B. ``draw`` picks another of the seed's random B.
    """

    file: Numbers | None = None
    column: int | str | None = None
    sigma: float | None = Field(None, ge=0, le=10)
    redraw: bool = False
    draw: NonNegativeInt = 0

    @model_validator(mode="after")
    def _given_or_drawn(self) -> Self:
        if (self.file is None) == (self.sigma is None):
            raise ValueError("give either a file, or sigma to draw B")
        if self.file is not None and (self.redraw or self.draw):
            raise ValueError("redraw and draw need sigma, not a file")
        return self


class Estimated(Settings):
    """A covariance estimated from ``mocks`` Gaussian mocks, anew for each simulation unless told otherwise."""

    mocks: int = Field(ge=2, le=10**9)
    likelihood: Literal["gaussian", "hartlap", "t"] = "gaussian"
    redraw: bool = True
    draw: NonNegativeInt = 0


class Noise(Settings):
    """Noise of the true covariance that is not Gaussian: Student's t of ``student_t`` degrees, or skewed."""

    student_t: float | None = Field(None, gt=2)
    skew: float = Field(0.0, ge=-20, le=20)


class Scenario(Settings):
    """One run. The keys from ``covariance`` to ``observed`` change the fit, and the rest change the simulations."""

    name: Name

    covariance: Numbers | None = None
    precision: Numbers | None = None
    diagonal: bool = False
    correlation_shift: float = 0.0
    precision_shift: float = 0.0
    covariance_scale: PositiveFloat = 1.0
    bias: Annotated[Bias, FileOrTable] | None = None
    estimated: Estimated | None = None
    keep: DataPoints | None = None
    drop: DataPoints | None = None
    priors: dict[str, PriorSettings] = {}
    constraints: tuple[str, ...] = ()
    fixed: dict[str, float] = {}
    observed: Annotated[Observed, FileOrTable] | None = None

    truth: dict[str, float] = {}
    simulate_with: InputPath | None = None
    systematic: Annotated[Systematic, FileOrTable] | None = None
    noise: Noise | None = None

    # Expanded before validation; a field so that a misspelling is offered it.
    sweep: None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.covariance is not None and self.precision is not None:
            raise ValueError("give covariance or precision, not both")
        for name in self.fixed.keys() & self.priors.keys():
            raise ValueError(f"'{name}' is both fixed and given a prior. Keep one")
        return self

    @property
    def identity_marks(self) -> tuple[str, ...]:
        """Stored runs without this mark fitted the observed data with a random draw, and must not be resumed."""
        return ("supplied covariance",) * bool(self.estimated or (self.bias and self.bias.redraw))

    def model_changes(self, where: str) -> dict[str, ModelChange]:
        """The keys of the model's own that it sets for the "simulations", or for the fits' "theory"."""
        return {key: each for key, each in self if isinstance(each, ModelChange) and each.where == where}


@cache
def _validator(*added: tuple[str, Any]) -> TypeAdapter[tuple[Scenario, ...]]:
    keys: dict[str, Any] = {key: (change | None, None) for key, change in added}
    scenario: Any = create_model("Scenario", __base__=Scenario, **keys) if keys else Scenario
    return TypeAdapter(Annotated[tuple[scenario, ...], Field(min_length=1)])


def scenarios_of(tables: Any, info: ValidationInfo) -> tuple[Scenario, ...]:
    """Validated, with their sweeps expanded. They may have the keys that the experiment's kind of model adds."""
    kind, tables = type(model) if (model := info.data.get("model")) else ModelSettings, expand_sweeps(tables)
    others = {key: name for name, each in ModelSettings.kinds.items() for key in each.scenario_keys}
    for table in tables if isinstance(tables, list) and "model" in info.data else ():
        for key in table.keys() & others.keys() - kind.scenario_keys.keys() if isinstance(table, dict) else ():
            raise ValueError(f"'{key}' needs the {others[key]} model")
    return _validator(*kind.scenario_keys.items()).validate_python(tables, context=info.context)


def expand_sweeps(tables: Any) -> Any:
    """Replace each scenario that has a ``sweep`` by one for each combination of its values."""
    if not isinstance(tables, list | tuple):
        return tables
    expanded = [each for table in tables for each in _swept(table)]
    limits.SCENARIOS.check(len(expanded), "The experiment")
    return expanded


def _swept(table: Any) -> Iterator[Any]:
    if not isinstance(table, dict) or table.get("sweep") is None:
        yield table
        return
    axes = dict(_sweep_axes(table["sweep"], ()))
    limits.SCENARIOS.check(math.prod(map(len, axes.values())), f"The sweep of '{table.get('name')}'")
    for values in product(*axes.values()):
        scenario = copy.deepcopy(table) | {"sweep": None}
        for (*parents, key), value in zip(axes, values, strict=True):
            inner: Any = scenario
            for parent in parents:
                found = inner.get(parent, {})
                if parent in ("keep", "drop", "points") and not isinstance(found, dict):
                    raise ValueError(f"to sweep a key of {parent}, make {parent} one table. Or sweep {parent} itself")
                inner[parent] = found if isinstance(found, dict) else {"file": found}
                inner = inner[parent]
            inner[key] = value
        if "name" in table:
            scenario["name"] = "-".join([str(table["name"]), *map(_short, values)])
        yield scenario


def _sweep_axes(sweep: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    if isinstance(sweep, dict) and sweep:
        for key, inner in sweep.items():
            yield from _sweep_axes(inner, (*path, *key.split(".")))
    elif path and not isinstance(sweep, str) and hasattr(sweep, "__len__") and len(sweep):
        yield path, list(sweep)
    else:
        raise ValueError("a sweep gives a list of values for a key, as in sweep.bias.sigma = [0.05, 0.1]")


def _short(value: Any) -> str:
    match value:
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.10g}"
        case dict():
            return _short(list(value.values()))
        case list() | tuple():
            return "_".join(map(_short, value))
    return Path(str(value)).name
