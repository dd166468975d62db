"""Each row of a table of truths is one mock of the run: with its chain, or else as a failed fit."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NoReturn

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError
from covertrack.tracker.ingest.mocks import Offered
from covertrack.tracker.ingest.truths import endings_of

NO_CHAIN = "The table of truths lists it, but it has no chain. Ingest the chain once it is there."


@dataclass(frozen=True)
class Held:
    """A mock of the run. ``entry`` is as it was offered, and ``known`` says that it is offered again unchanged."""

    label: str
    entry: str
    truth: Floats
    failure: str | None
    known: bool

    @property
    def table(self) -> str:
        return self.entry.partition(".")[0]

    @property
    def is_missing(self) -> bool:
        return self.failure == NO_CHAIN


@dataclass(frozen=True)
class Reconciled:
    """What a table changes. The keys of ``rerun`` and the ``outdated`` are places among the mocks held.

    Attributes
    ----------
    outdated
        Failures that no longer stand.
    rerun
        Good mocks whose row now has another chain, with that chain's entry.
    missing
        Rows that are to be recorded as failed.
    """

    outdated: list[int]
    rerun: dict[int, str]
    missing: list[Offered]


@dataclass(frozen=True)
class Listing:
    """The rows of a table of truths, and those for which a chain has been ``found``."""

    path: Path
    keys: Sequence[str]
    truths: Floats
    found: Collection[int]

    def entry(self, row: int) -> str:
        """By which a stored mock is known for this row of this table."""
        return f"{self._table}.{digest(self.keys[row])[:16]}"

    def reconciled(self, held: Sequence[Held], offered: Sequence[Offered], observed: str | None) -> Reconciled:
        """``observed`` is the path of the observed chain, whose row is no mock."""
        rows = self._rows_of(held)
        accounted = {*self.found, *(row for place, row in rows.items() if not held[place].is_missing)}
        if observed is not None:
            # A number in its name means nothing unless it is named like the mocks.
            numbered = _family(observed) in {_family(mock.label) for mock in offered}
            accounted.update(self._rows_named(observed, numbered))
        withdrawn = self._has_lost_only_missing_rows(held, rows)
        outdated, rerun = [], {}
        for place, mock in enumerate(held):
            if (row := rows.get(place)) is None:
                if mock.is_missing and mock.table == self._table and withdrawn:
                    outdated.append(place)
            elif mock.is_missing:
                if row in accounted or not np.array_equal(mock.truth, self.truths[row]):
                    outdated.append(place)
                else:
                    accounted.add(row)
            elif row in self.found and not mock.known:
                if mock.failure is not None:
                    outdated.append(place)
                elif self._by_key.get(mock.entry.partition(".")[2]) == row:
                    rerun[place] = self.entry(row)
        return Reconciled(outdated, rerun, [self._absent(row) for row in range(len(self.keys)) if row not in accounted])

    @cached_property
    def _table(self) -> str:
        return digest(str(self.path))[:16]

    @cached_property
    def _by_key(self) -> dict[str, int]:
        return {self.entry(row).partition(".")[2]: row for row in range(len(self.keys))}

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return {name: row for row, key in enumerate(self.keys) for name in (re.sub(r"\.\D\w*$", "", key), key)}

    def _rows_named(self, label: str, numbered: bool = True) -> list[int]:
        return [self._by_name[name] for name in names_of(label, numbered) if name in self._by_name]

    def _rows_of(self, held: Sequence[Held]) -> dict[int, int]:
        """The row of each mock that has one. The table may have been edited, copied or given other keys."""
        rows = {}
        for place, mock in enumerate(held):
            keyed = self._by_key.get(mock.entry.partition(".")[2])
            candidates = self._rows_named(mock.label) if keyed is None else [keyed]
            alike = [row for row in candidates if np.array_equal(self.truths[row], mock.truth)]
            if keyed is not None and mock.table == self._table:
                rows[place] = keyed
            elif alike:
                rows[place] = alike[0]
        if np.ptp(self.truths, axis=0).any():
            return rows
        # With one truth throughout, a table whose rows have other chains than ours lists other mocks.
        clashes: Counter[str] = Counter()
        for place, row in rows.items():
            if row in self.found and held[place].failure is None and held[place].table != self._table:
                clashes[held[place].table] += -1 if held[place].known else 1
        return {place: row for place, row in rows.items() if clashes[held[place].table] <= 0}

    def _has_lost_only_missing_rows(self, held: Sequence[Held], rows: Mapping[int, int]) -> bool:
        """Whether rows that are gone were struck out. Otherwise the file has been used again for another batch."""
        listed = [place in rows for place, mock in enumerate(held) if mock.table == self._table and not mock.is_missing]
        return bool(listed) and all(listed)

    def _absent(self, row: int) -> Offered:
        content = digest(NO_CHAIN, entry := self.entry(row))
        return Offered(self.keys[row], content, content, "", _no_chain, self.truths[row], entry=entry)


def arrived(held: Sequence[Held], offered: Sequence[Offered]) -> Reconciled:
    """What chains that come with no table change: missing mocks of their names are there now."""
    if not any(mock.is_missing for mock in held):
        return Reconciled([], {}, [])
    names = {name for mock in offered for name in names_of(mock.label)}
    names.update(endings_of([Path(alias) for mock in offered for alias in mock.aliases]))
    return Reconciled([place for place, mock in enumerate(held) if mock.is_missing and mock.label in names], {}, [])


def names_of(label: str, numbered: bool = True) -> list[str]:
    """What a table may call the chain at a path: an ending of the path, or else the last number in it."""
    path = Path(label)
    number = re.findall(r"\d+", "/".join(path.parts[-2:]))[-1:] if numbered else []
    return [*endings_of([path, *path.parents[:2]]), *(str(int(each)) for each in number)]


def _family(label: str) -> str:
    return re.sub(r"\d+", "0", label)


def _no_chain() -> NoReturn:
    raise InputError(NO_CHAIN)
