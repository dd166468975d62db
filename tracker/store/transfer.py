"""Taking a run's simulations and fits from one store to another, where the two agree on what both hold."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from covertrack.tracker.arrays import Integers
from covertrack.tracker.records.fits import ARRAYS, Fits
from covertrack.tracker.records.ranges import in_blocks, missing
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.fits import StoredFits, add_fits, load_fits
from covertrack.tracker.store.mocks import add_mocks, load_mocks
from covertrack.tracker.store.simulations import (
    add_simulations,
    load_simulations,
    load_truths,
    set_of,
    simulated_numbers,
)

# Processors round differently, and a cluster has several kinds. Fits are far less accurate than this.
_FIT_TOLERANCE = 1e-4
_SIMULATION_TOLERANCE = 1e-9
_BYTES_PER_COMMIT = 2**24
_FITS_PER_COMMIT = 2**14


class Conflict(Exception):
    """The stores hold different numbers for the same thing."""


def agree(first: Mapping[str, Any], second: Mapping[str, Any], tolerance: float = _FIT_TOLERANCE) -> bool:
    """Whether named arrays are the same but for rounding, on the scale of each column."""
    return first.keys() == second.keys() and all(_close(first[name], second[name], tolerance) for name in first)


def _close(first: Any, second: Any, tolerance: float) -> bool:
    first, second = np.atleast_1d(first, second)
    if first.shape != second.shape or first.dtype.kind != "f":
        return np.array_equal(first, second)
    scale = np.abs(first).max(axis=0, where=np.isfinite(first), initial=0)
    return bool(np.isclose(first, second, rtol=0, atol=tolerance * scale, equal_nan=True).all())


@dataclass
class Transfer:
    source: Store
    target: Store
    # Scenarios share their simulations, which are compared and copied once.
    _done: set[tuple[int, range]] = field(default_factory=set)

    def prepare(self, theirs: Run, ours: Run | None, set_id: int | None) -> Callable[[Run], int]:
        """Raise any `Conflict`, or else copy the simulations and return what adds the new fits and counts them."""
        if set_id is None:
            return lambda _: 0
        # First, since a source that is still running has the simulations of all the fits it had earlier.
        offered = load_fits(self.source, theirs)
        if mocks := load_mocks(self.source, theirs)[: len(offered.fits)]:
            known = {mock.digest: row for row, mock in enumerate(load_mocks(self.target, ours) if ours else ())}
            places = np.array([known.get(mock.digest, -1) for mock in mocks])
            new = self._unseen(offered.fits, ours, lambda held: places)
            return partial(self._add_mocks, theirs, offered, new)
        new = self._unseen(offered.fits, ours, partial(_places, offered.simulations))
        self._copy_simulations(theirs, set_id)
        return partial(self._add_fits, offered, new)

    def keeps_numbers(self, theirs: Run, ours: Run) -> bool:
        """Whether each fit has the same number in both stores. Mocks are numbered as they come."""
        offered = [mock.digest for mock in load_mocks(self.source, theirs)]
        return offered == [mock.digest for mock in load_mocks(self.target, ours)][: len(offered)]

    def _unseen(self, offered: Fits, ours: Run | None, places_in: Callable[[Integers], Integers]) -> Integers:
        """The offered rows that we lack. ``places_in`` gives each one's row among our simulations, or -1."""
        if ours is None:
            return np.arange(len(offered))
        held = load_fits(self.target, ours)
        places = places_in(held.simulations)
        shared = np.flatnonzero(places >= 0)
        for name in ARRAYS:
            if not _close(getattr(offered, name)[shared], getattr(held.fits, name)[places[shared]], _FIT_TOLERANCE):
                raise Conflict(f"the stores have different fits of the same simulations ({name} differs)")
        return np.flatnonzero(places < 0)

    def _copy_simulations(self, theirs: Run, set_id: int) -> None:
        assert theirs.simulation_set_id is not None
        load = partial(load_simulations, self.source, theirs.simulation_set_id)
        offered, held = simulated_numbers(self.source, theirs.simulation_set_id), simulated_numbers(self.target, set_id)
        stop = max((numbers.stop for numbers in offered), default=0)
        not_offered = missing(offered, stop)
        block = max(1, _BYTES_PER_COMMIT // (8 * max(1, set_of(self.source, theirs).n_data)))
        for numbers in in_blocks(missing([*not_offered, *missing(held, stop)], stop), block):
            if (set_id, numbers) not in self._done:
                pair = (load(numbers), load_simulations(self.target, set_id, numbers))
                first, second = ({"data": each.data, "truths": each.truths} for each in pair)
                if not agree(first, second, _SIMULATION_TOLERANCE):
                    raise Conflict(f"the stores have different simulations among {numbers.start} to {numbers[-1]}")
                self._done.add((set_id, numbers))
        for numbers in in_blocks(missing([*not_offered, *held], stop), block):
            add_simulations(self.target, set_id, [load(numbers)])
            self._done.add((set_id, numbers))

    def _add_fits(self, offered: StoredFits, rows: Integers, ours: Run) -> int:
        for part in _consecutive(rows, offered.simulations[rows]):
            add_fits(self.target, ours, {int(offered.simulations[part[0]]): offered.fits.take(part)})
        return len(rows)

    def _add_mocks(self, theirs: Run, offered: StoredFits, rows: Integers, ours: Run) -> int:
        if len(rows):
            mocks, truths = load_mocks(self.source, theirs), load_truths(self.source, theirs, rows)
            columns = np.array(list(truths.values())).reshape(-1, len(rows))
            add_mocks(self.target, ours, [mocks[row] for row in rows], columns.T, offered.fits.take(rows))
        return len(rows)


def _places(wanted: Integers, held: Integers) -> Integers:
    return np.where(np.isin(wanted, held), np.searchsorted(held, wanted), -1)


def _consecutive(rows: Integers, numbers: Integers) -> Iterator[Integers]:
    """The rows in groups that fit in one commit and whose numbers follow each other."""
    for stretch in np.split(rows, np.flatnonzero(np.diff(numbers) != 1) + 1):
        for start in range(0, len(stretch), _FITS_PER_COMMIT):
            yield stretch[start : start + _FITS_PER_COMMIT]
