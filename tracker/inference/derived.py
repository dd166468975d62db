"""Parameters that follow from the sampled ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.expressions import Expression
from covertrack.tracker.records.posterior import Samples


@dataclass(frozen=True)
class Derived:
    """Expressions by name, which may also use some ``fixed`` values."""

    expressions: Mapping[str, Expression]
    fixed: Mapping[str, float] = field(default_factory=dict)

    def __call__(self, columns: Mapping[str, Floats]) -> dict[str, Floats]:
        """Each one whose parameters are there. A pipeline, for one, need not return its nuisance parameters."""
        values, shape = {**self.fixed, **columns}, np.broadcast_shapes(*(each.shape for each in columns.values()))
        return {
            name: np.broadcast_to(expression(values), shape or 1).astype(float)
            for name, expression in self.expressions.items()
            if values.keys() >= set(expression.names)
        }

    def added_to(self, samples: Samples) -> Samples:
        """An expression takes the place of a column with its name."""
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
