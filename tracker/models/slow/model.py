"""A slow model itself: exact, for the few points that need no emulator."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.digests import digest, rounded
from covertrack.tracker.errors import CovertrackError, InputError
from covertrack.tracker.models.base import Model, Ranges
from covertrack.tracker.models.slow.library import Calls, Library
from covertrack.tracker.models.slow.opening import Theory, Walk, library_of
from covertrack.tracker.streams import even_points

_MOST_EXACT_CALLS, _MOST_STARTS = 5000, 40


@dataclass(frozen=True)
class _Answering:
    """Any model as a theory: a failure marks the point as unphysical. ``first`` is an answer that is yet to be used."""

    model: Model
    first: dict[bytes, Floats | str] = field(default_factory=dict)

    def __call__(self, point: Floats, is_one_of_many: bool) -> Floats | str:
        if (known := self.first.pop(point.tobytes(), None)) is not None:
            return known
        try:
            prediction = self.model.predict(point[None])[0]
        except InputError as error:
            return str(error)
        return np.append(prediction, 0) if np.isfinite(prediction).all() else "its prediction is not finite"


@dataclass(frozen=True)
class Caller:
    """Calls a theory at points (n, k), one after another. It is picklable."""

    theory: Theory
    width: int

    def __call__(self, theta: Floats, is_one_of_many: bool = True) -> Calls:
        rows, reason = np.full((len(theta), self.width), np.nan), ""
        for row, point in zip(rows, theta, strict=True):
            if isinstance(answer := self.theory(point, is_one_of_many), str):
                reason = reason or answer
            else:
                row[:] = answer
        return Calls(theta, rows, reason)


@dataclass(frozen=True)
class Tangent:
    """A rough form of what a model derives, which shows what each depends on. It keeps each one's sign."""

    start: Floats
    values: Floats
    slopes: Floats

    def __call__(self, theta: Floats) -> Floats:
        sizes = np.where(self.values == 0, 1, self.values)
        changes = (theta - self.start) @ self.slopes / sizes
        return np.asarray(self.values + sizes * (changes + np.hypot(1, changes) - 1))


@dataclass(frozen=True)
class SlowModel:
    """A row of its answers holds the predictions, then the ``outputs`` that it derives, and last a ln L.

    Attributes
    ----------
    held : the likelihoods that are part of the prior, whose ln L that is.
    slow : for each parameter, whether changing it takes the model's whole time.
    is_kept : whether calls are kept and fits go through an emulator.
    seconds_to_start : of its process, if it has one of its own.
    """

    caller: Caller
    parameters: tuple[str, ...]
    outputs: tuple[str, ...]
    held: tuple[str, ...]
    library: Library
    walk: Walk
    slow: Booleans
    is_kept: bool
    identity: str
    seconds_to_start: float = 0.0
    _asked: dict[bytes, Floats] = field(default_factory=dict)

    @classmethod
    def opened(
        cls,
        theory: Theory,
        parameters: tuple[str, ...],
        outputs: tuple[str, ...],
        *,
        version: str,
        starts: Floats,
        steps: Floats,
        held: tuple[str, ...] = (),
        is_kept: bool = True,
        slow: Booleans | None = None,
    ) -> Self:
        library, walk = library_of(theory, digest(parameters, outputs), version[:16], starts, steps)
        caller = Caller(theory, walk.calls.rows.shape[1])
        # The answer at today's start, so that it is the same whatever the cache holds.
        is_known = walk.is_noisy or np.array_equal(walk.calls.theta[0], starts[0])
        identity = digest(version, rounded(walk.calls.rows[:1] if is_known else caller(starts[:1], False).rows))
        slow = walk.slow if slow is None else slow
        return cls(caller, parameters, outputs, held, library, walk, slow, is_kept, identity)

    @classmethod
    def of(cls, model: Model, ranges: Ranges, version: Callable[[], str], slow: Booleans | None = None) -> Self:
        """From any model. It starts near the middle of the ranges, and tells its ``version`` after a call there."""
        low, high = np.array(list(ranges.values())).T
        starts = low + (high - low) * np.vstack([np.full(len(low), 0.501), even_points(_MOST_STARTS, len(low))])
        theory, steps = _Answering(model), (high - low) / 100
        theory.first[starts[0].tobytes()] = theory(starts[0], False)
        opened = cls.opened(theory, tuple(ranges), (), version=version(), starts=starts, steps=steps, slow=slow)
        theory.first.clear()
        return opened

    @property
    def n_data(self) -> int:
        return self.caller.width - len(self.outputs) - 1

    @property
    def folder(self) -> Path:
        return self.library.folder

    @property
    def tangent(self) -> Tangent:
        calls, columns = self.walk.calls, slice(self.n_data, None)
        return Tangent(calls.theta[0], calls.rows[0, columns], np.nan_to_num(self.walk.slopes[:, columns]))

    def calls(self) -> Calls:
        return self.library.calls(self.walk.calls)

    def predict(self, theta: Floats) -> Floats:
        return self._rows(theta)[:, : self.n_data]

    def extras(self, theta: Floats) -> Floats:
        """The rest of each row."""
        return self._rows(theta)[:, self.n_data :]

    def _rows(self, theta: Floats) -> Floats:
        if not self.is_kept and len(self._asked) > 4 * len(theta) + 256:
            self._asked.clear()
        rows = np.empty((len(theta), self.caller.width))
        for row, point in zip(rows, np.asarray(theta, dtype=float), strict=True):
            if (known := self._asked.get(key := point.tobytes())) is None:
                known = self._asked[key] = self._row(point, len(theta) > 1)
            row[:] = known
        return rows

    def _row(self, point: Floats, is_one_of_many: bool) -> Floats:
        if self.is_kept and (known := self._kept.get(point.tobytes())) is not None:
            return known
        if self.is_kept and len(self._asked) > _MOST_EXACT_CALLS:
            raise CovertrackError("This takes too many calls of the model itself. Set emulate = false to allow them.")
        made = self.caller(point[None], is_one_of_many and not self.is_kept)
        if self.is_kept and not made.failed.any():
            self.library.add(made)
        return np.asarray(made.rows[0])

    @cached_property
    def _kept(self) -> dict[bytes, Floats]:
        calls = self.calls()
        return {point.tobytes(): row for point, row in zip(calls.theta, calls.rows, strict=True)}

    def __getstate__(self) -> dict[str, Any]:
        """A worker gets the answers that were asked for, and not the whole library."""
        return vars(replace(self))
