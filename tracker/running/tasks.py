"""Cutting the simulations that are still to do into tasks."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from covertrack.tracker.errors import InputError

_SECONDS_PER_TASK = 0.1
_LARGEST_PACED_TASK = 256


@dataclass(frozen=True)
class Lost:
    """In place of the result of a task whose worker hung or kept dying."""

    reason: str


@dataclass(frozen=True)
class Part:
    """One job's share of a run's simulations. ``number`` counts from 1."""

    number: int = 1
    of: int = 1

    def __post_init__(self) -> None:
        if not 1 <= self.number <= self.of:
            raise InputError(f"There is no part {self.number} of {self.of}. Parts count from 1, as in --part 1/10.")

    def share_of(self, count: int) -> range:
        # Rounding up leaves no first part empty.
        return range(-(-count * (self.number - 1) // self.of), -(-count * self.number // self.of))


class Pace:
    """Sizes tasks whose cost is unknown: one simulation each at first, more once they prove quick."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self.n_finished = 0

    def tasks(self, gaps: Iterable[range]) -> Iterator[range]:
        for gap in gaps:
            while gap:
                rate = self.n_finished / (time.monotonic() - self._started + _SECONDS_PER_TASK)
                size = min(max(1, int(rate * _SECONDS_PER_TASK)), _LARGEST_PACED_TASK)
                yield gap[:size]
                gap = gap[size:]
