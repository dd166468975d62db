"""Simulated data vectors and their truths."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats


@dataclass(frozen=True)
class Simulations:
    """Consecutive simulations, numbered from ``first``.

    Attributes
    ----------
    data : (n, n_data)
        It has no columns for mocks whose data were never seen, such as ingested chains.
    truths : (n, n_parameters)
    failures
        Why a simulation could not be made, by its number.
    """

    first: int
    data: Floats
    truths: Floats
    failures: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.truths)

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + len(self))

    def within(self, numbers: range) -> Self:
        """Those of these simulations that have the given numbers."""
        first = max(numbers.start, self.first)
        rows = slice(first - self.first, numbers.stop - self.first)
        failures = {number: reason for number, reason in self.failures.items() if number in numbers}
        return type(self)(first, self.data[rows], self.truths[rows], failures)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(
            parts[0].first,
            np.concatenate([part.data for part in parts]),
            np.concatenate([part.truths for part in parts]),
            {number: reason for part in parts for number, reason in part.failures.items()},
        )


@dataclass(frozen=True)
class SimulationSet:
    """How some simulations were made. Runs whose sets have one ``identity`` share them."""

    identity: str
    parameters: tuple[str, ...]
    n_data: int
