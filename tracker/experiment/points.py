"""Choosing data points: by number, by label, or by what the model's columns say of them."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, PlainValidator, PositiveInt, model_validator

from covertrack.tracker import limits
from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.models.base import BuiltModel
from covertrack.tracker.settings import Settings

Columns = Mapping[str, NDArray[Any]]

SCALES = ("angle", "multipole", "redshift")
# Of a point that is a difference from the value at another redshift.
REFERENCE = "reference_redshift"
# A release may hold its scales in single precision.
_ROUNDING = 1e-6


class Span(Settings):
    """Values of a scale. ``above`` and ``below`` leave out their limits."""

    above: float | None = None
    below: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        lows = [each for each in (self.above, self.at_least) if each is not None]
        highs = [each for each in (self.below, self.at_most) if each is not None]
        if not (lows or highs):
            raise ValueError("give a value, [low, high], { below = ... } or { above = ... }")
        if lows and highs and max(lows) > min(highs):
            raise ValueError("no value lies within these limits. Swap them, or list two tables for the two ends")
        return self

    def holds(self, values: Floats) -> Booleans:
        slack, inside = _ROUNDING * abs(values), np.isfinite(values)
        if self.above is not None:
            inside &= values - slack > self.above
        if self.below is not None:
            inside &= values + slack < self.below
        if self.at_least is not None:
            inside &= values + slack >= self.at_least
        if self.at_most is not None:
            inside &= values - slack <= self.at_most
        return inside


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | dict | Settings)


def _span_in_short(value: Any) -> Any:
    if isinstance(value, dict | Span):
        return value
    ends = list(value) if _is_list(value) else [value, value]
    if len(ends) != 2:
        raise ValueError("a list here is a range, [low, high]")
    return {"at_least": ends[0], "at_most": ends[1]}


_OneOrMore = BeforeValidator(lambda value: value if _is_list(value) else [value])
_Patterns = Annotated[tuple[str, ...], Field(min_length=1), _OneOrMore]
_Bins = Annotated[tuple[PositiveInt, ...], Field(min_length=1), _OneOrMore]
_Scale = Annotated[Span, BeforeValidator(_span_in_short)]


class Selection(Settings):
    """The points that meet every key. ``bin`` is on either side, and ``bins`` is a pair in either order."""

    likelihood: _Patterns | None = None
    statistic: _Patterns | None = None
    label: _Patterns | None = None
    bin: _Bins | None = None
    bin1: _Bins | None = None
    bin2: _Bins | None = None
    bins: tuple[PositiveInt, PositiveInt] | None = None
    angle: _Scale | None = None
    multipole: _Scale | None = None
    redshift: _Scale | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if all(wanted is None for _, wanted in self):
            raise ValueError("say which points, as in { angle.below = 5 }")
        return self

    def among(self, columns: Columns) -> Booleans:
        tests = [_meeting(key, wanted, columns) for key, wanted in self if wanted is not None]
        return np.asarray(np.all(tests, axis=0))


def _meeting(key: str, wanted: Any, columns: Columns) -> Booleans:
    names = ("bin1", "bin2") if key in ("bin", "bins") else (key,)
    if not (found := [columns[name] for name in names if name in columns]):
        known = "".join(f"{name}, " for name in columns if name != REFERENCE)
        raise InputError(
            f"the data points have no {key}. Choose them by {known}number, or describe them in data.points."
        )
    if isinstance(wanted, Span):
        return wanted.holds(np.asarray(found[0], dtype=float))
    if isinstance(wanted[0], str):
        return np.asarray(np.any([_matching(key, pattern, found[0]) for pattern in wanted], axis=0))
    sides = np.array(found, dtype=float)
    for number in wanted:
        if number not in sides:
            raise InputError(f"no data point has {key} = {number}. Bins count from 1.")
    if key == "bins":
        return np.asarray(np.equal(np.sort(sides, axis=0).T, sorted(wanted)).all(axis=1))
    return np.asarray(np.isin(sides, wanted).any(axis=0))


def _matching(key: str, pattern: str, column: NDArray[Any]) -> Booleans:
    """Only * and ? are wild, since names hold brackets."""
    found = np.array([fnmatchcase(str(each), pattern.replace("[", "[[]")) for each in column])
    if not found.any():
        raise InputError(f"no data point has the {key} '{pattern}'. {suggestion(pattern, filter(None, column))}")
    return found


def _numbers(parts: list[Any]) -> list[int]:
    """From [3], ["1-50, 60"] or [1, 2, "10-20"]."""
    numbers: set[int] = set()
    for part in ",".join(map(str, parts)).split(","):
        span = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
        first, last = (int(span[1]), int(span[2] or span[1])) if span else (0, 0)
        if not 1 <= first <= last <= limits.DATA_POINTS.most:
            raise ValueError(
                f"'{part.strip()}' is no data point. Count from 1, as in \"1-50, 60\", "
                'or give a table such as { angle.below = 5 } or { label = "xi-*" }'
            )
        numbers.update(range(first, last + 1))
    return sorted(numbers)


# A list holds every point that any of its members does.
Points = Selection | tuple[int | Selection, ...]


def _points(value: Any) -> Points:
    if isinstance(value, dict | Selection):
        return Selection.model_validate(value)
    parts = list(value) if _is_list(value) else [value]
    tables = [Selection.model_validate(part) for part in parts if isinstance(part, dict | Selection)]
    others = [part for part in parts if not isinstance(part, dict | Selection)]
    return (*(_numbers(others) if others or not tables else ()), *tables)


DataPoints = Annotated[Points, PlainValidator(_points)]


def members(points: Points | None) -> tuple[int | Selection, ...]:
    return (points,) if isinstance(points, Selection) else points or ()


def columns_of(built: BuiltModel | None) -> Columns:
    if built is None:
        return {}
    return {**built.columns, **({"label": np.array(built.labels, dtype=object)} if built.labels else {})}


def chosen(points: Points, columns: Columns, n_data: int) -> Booleans:
    found = np.zeros(n_data, dtype=bool)
    for each in members(points):
        if isinstance(each, Selection):
            found |= each.among(columns)
        elif each > n_data:
            highest = max(number for number in members(points) if isinstance(number, int))
            raise InputError(f"the data cut names point {highest}, but there are only {n_data}.")
        else:
            found[each - 1] = True
    return found


def references_chosen(points: Points, columns: Columns, n_data: int) -> Booleans:
    """Which points are differences from a measurement that is itself chosen. A number or a label never names one."""
    found = np.zeros(n_data, dtype=bool)
    if REFERENCE in columns:
        for each in members(points):
            if isinstance(each, Selection) and each.label is None:
                found |= each.among({**columns, "redshift": columns[REFERENCE]}) & np.isfinite(columns[REFERENCE])
    return found
