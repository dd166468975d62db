"""Parameters that follow from the sampled ones."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.expressions import Expression
from covertrack.tracker.records.posterior import Samples
from covertrack.tracker.user_code import ONE_CALL_AT_A_TIME, describe_failure, function_name


@dataclass(frozen=True)
class DerivedFunction:
    """The user's ``function`` from points (n, len(names)) to (n,)."""

    function: Callable[[Floats], Any]
    names: tuple[str, ...]

    def __call__(self, values: Mapping[str, Any]) -> Floats:
        (points, shape), name = _points(values, self.names), function_name(self.function)
        try:
            with ONE_CALL_AT_A_TIME:
                returned = np.array(self.function(points), dtype=float)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{name} raised {describe_failure(error)}. It gets an array of shape (n, {len(self.names)}), "
                f"with columns {', '.join(self.names)}, anywhere in the prior."
            ) from error
        if returned.shape not in ((len(points),), (len(points), 1)):
            raise InputError(f"{name} returned shape {returned.shape} for {len(points)} points. Return one value each.")
        return returned.reshape(shape)


@dataclass(frozen=True)
class ModelDerived:
    """An expression of the parameters, ``names``, and of the ``outputs`` that the model itself derives from them.

    ``compute`` gives those, (n, len(outputs)) or wider. ``rough`` does so at no cost, but only near one point.
    """

    expression: Expression
    names: tuple[str, ...]
    outputs: tuple[str, ...]
    compute: Callable[[Floats], Floats]
    rough: Callable[[Floats], Floats]

    def __call__(self, values: Mapping[str, Any]) -> Floats:
        points, shape = _points(values, self.names)
        columns = dict(zip((*self.names, *self.outputs), (*points.T, *self.compute(points).T), strict=False))
        return np.broadcast_to(self.expression(columns), len(points)).astype(float).reshape(shape)


def _points(values: Mapping[str, Any], names: Sequence[str]) -> tuple[Floats, tuple[int, ...]]:
    """Columns that broadcast, as rows; and their common shape."""
    columns = np.broadcast_arrays(*(np.atleast_1d(values[name]) for name in names))
    return np.stack(columns, axis=-1).reshape(-1, len(columns)).astype(float), columns[0].shape


Rule = Expression | DerivedFunction | ModelDerived


def outputs_in(rule: Rule) -> set[str]:
    """What it takes from the model."""
    return set(rule.expression.names) & set(rule.outputs) if isinstance(rule, ModelDerived) else set()


@dataclass(frozen=True)
class Derived:
    """Rules by name, which may also use some ``fixed`` values."""

    rules: Mapping[str, Rule] = field(default_factory=dict)
    fixed: Mapping[str, float] = field(default_factory=dict)

    def __call__(self, columns: Mapping[str, Floats]) -> dict[str, Floats]:
        """Each one whose parameters are there. A pipeline, for one, need not return its nuisance parameters."""
        values, shape = {**self.fixed, **columns}, np.broadcast_shapes(*(each.shape for each in columns.values()))
        return {
            name: np.broadcast_to(rule(values), shape or 1).astype(float)
            for name, rule in self.rules.items()
            if values.keys() >= set(rule.names)
        }

    def computed_by(self, compute: Callable[[Floats], Floats] | None) -> Self:
        """With another source of what the model derives. By default its rough form, which serves to probe the prior."""
        rules = {
            name: replace(rule, compute=compute or rule.rough) if isinstance(rule, ModelDerived) else rule
            for name, rule in self.rules.items()
        }
        return replace(self, rules=rules)

    def only(self, names: Iterable[str]) -> Self:
        return replace(self, rules={name: self.rules[name] for name in names})

    def at(self, names: Sequence[str], points: Floats) -> Floats:
        """From points (n, len(names)) to (n, len(rules))."""
        return np.column_stack([np.empty((len(points), 0)), *self(dict(zip(names, points.T, strict=True))).values()])

    def added_to(self, samples: Samples) -> Samples:
        """A rule takes the place of a column with its name."""
        if not (derived := self(samples.columns)):
            return samples
        columns = samples.columns | derived
        return replace(
            samples,
            names=tuple(columns),
            values=np.column_stack(list(columns.values())),
            derived=tuple(dict.fromkeys([*samples.derived, *derived])),
            bounds={name: each for name, each in samples.bounds.items() if name not in derived},
        )
