"""Cutting the simulations that are still to do into tasks."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from covertrack.tracker.errors import CovertrackError, InputError
from covertrack.tracker.records.traces import Role

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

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


@dataclass(frozen=True)
class Stage(Generic[Item, Outcome]):
    """Simulating or fitting: how a range of simulations becomes committed rows.

    Attributes
    ----------
    block
        The size of each task. Without it tasks are paced, and a simulation whose worker is lost fails alone.
    role
        What the user's code that does the work is for, if the experiment has such code.
    """

    title: str
    job: Callable[[Item], Outcome]
    load: Callable[[range], Item]
    commit: Callable[[list[tuple[range, Outcome]]], None]
    failed: Callable[[int, str], Outcome] | None
    block: int | None
    in_threads: bool
    role: Role

    def settle(
        self, batch: list[tuple[range, Outcome | Lost]], suspects: list[range]
    ) -> Iterator[tuple[range, Outcome]]:
        for numbers, outcome in batch:
            if not isinstance(outcome, Lost):
                yield numbers, outcome
            elif self.failed is None:
                raise CovertrackError(
                    f"{self.title} stopped at simulation {numbers.start}: {outcome.reason}. "
                    "What was committed is safe. Repeat the command, with fewer --workers if memory is short."
                )
            elif len(numbers) == 1:
                yield numbers, self.failed(numbers.start, outcome.reason)
            else:
                suspects.append(numbers)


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
