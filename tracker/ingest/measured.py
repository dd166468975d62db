"""Which parameters an ingested run measures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.expressions import Expression
from covertrack.tracker.records.posterior import Samples


@dataclass(frozen=True)
class Measured:
    """Parameters that have truths. Some may be ``derived`` from the samples' columns."""

    parameters: tuple[str, ...]
    derived: Mapping[str, Expression]

    @classmethod
    def of(cls, given: Sequence[str], derived: Mapping[str, str] | None, chosen: Sequence[str] | None) -> Self:
        """From the names whose truths are given. A derived parameter's truth may follow from those."""
        expressions = {name: Expression(text) for name, text in (derived or {}).items()}
        for name, expression in expressions.items():
            expression.check(expression.names)
            for used in expression.names:
                if used in expressions:
                    raise InputError(f"The derived '{name}' uses the derived '{used}'. Use the chains' own columns.")
                if name not in given and used not in given:
                    raise InputError(f"The derived '{name}' has no truth. Give one for it, or for '{used}'.")
        known = list(dict.fromkeys([*given, *expressions]))
        for name in chosen or ():
            if name not in known:
                raise InputError(f"'{name}' has no truth, so it cannot be measured. {suggestion(name, known)}")
        parameters = tuple(dict.fromkeys(chosen or known))
        if not parameters:
            raise InputError("Give the truth of at least one parameter.")
        limits.PARAMETERS.check(len(parameters), "The truths")
        return cls(parameters, {name: each for name, each in expressions.items() if name in parameters})

    @property
    def columns(self) -> tuple[str, ...]:
        """What must be read from each chain."""
        needed = (self.derived[name].names if name in self.derived else (name,) for name in self.parameters)
        return tuple(dict.fromkeys(name for names in needed for name in names))

    def truths(self, given: Mapping[str, Floats]) -> Floats:
        """Shape (n, n_parameters), from columns of n truths."""
        n = len(next(iter(given.values())))
        columns = [given[name] if name in given else self.derived[name](given) for name in self.parameters]
        for name, column in zip(self.parameters, columns, strict=True):
            if not np.isfinite(column).all():
                raise InputError(f"A truth of '{name}' is not a finite number.")
        return np.column_stack([np.broadcast_to(column, n) for column in columns]).astype(float)

    def with_derived(self, samples: Samples) -> Samples:
        """An expression takes the place of a column with its name."""
        if not self.derived:
            return samples
        columns = dict(zip(samples.names, samples.values.T, strict=True))
        columns |= {name: np.broadcast_to(each(columns), len(samples.values)) for name, each in self.derived.items()}
        return replace(
            samples,
            names=tuple(columns),
            values=np.column_stack(list(columns.values())),
            derived=tuple(dict.fromkeys([*samples.derived, *self.derived])),
            bounds={name: each for name, each in samples.bounds.items() if name not in self.derived},
        )
