"""Which parameters an ingested run measures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.expressions import Expression
from covertrack.tracker.inference.derived import Derived


@dataclass(frozen=True)
class Measured:
    """Parameters that have truths. Some may be ``derived`` from the samples' columns."""

    parameters: tuple[str, ...]
    derived: Derived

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
        return cls(parameters, Derived({name: each for name, each in expressions.items() if name in parameters}))

    @property
    def columns(self) -> tuple[str, ...]:
        """What must be read from each chain."""
        expressions = self.derived.rules
        needed = (expressions[name].names if name in expressions else (name,) for name in self.parameters)
        return tuple(dict.fromkeys(name for names in needed for name in names))

    def truths(self, given: Mapping[str, Floats]) -> Floats:
        """Shape (n, n_parameters), from columns of n truths."""
        columns = self.derived(given) | dict(given)
        for name in self.parameters:
            if not np.isfinite(columns[name]).all():
                raise InputError(f"A truth of '{name}' is not a finite number.")
        return np.column_stack([columns[name] for name in self.parameters]).astype(float)
