"""A table of truths, matched to chains by name or number. Never by order, which one missing chain would shift."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import ChainSource
from covertrack.tracker.readers.tables import TextTable, read_table
from covertrack.tracker.readers.text import to_number

LOG_POSTERIOR = "log_posterior"
_KEYS = ("chain", "mock", "file", "path", "root", "name", "label", "simulation", "sim", "id", "index")


class TruthTable:
    """One row for each mock.

    Attributes
    ----------
    keys
        What each row calls its chain.
    columns
        Each parameter's truths.
    log_posteriors
        The log posterior at each truth, if the table has it.
    """

    def __init__(self, path: Path | str, observed: ChainSource | None = None) -> None:
        table = read_table(path)
        texts = [name for name in table.names if not table.is_numeric(name)]
        keys = [name for key in _KEYS for name in table.names if name.lower() == key]
        if not keys and len(texts) != 1:
            raise InputError(
                f"{table.path} does not say which chain each row belongs to. Give it a header, and a column "
                "'chain' that holds each chain's name or number."
            )
        self._key = (keys or texts)[0]
        names = table.names[1:] if table.layout.has_row_labels else table.names
        numeric = [name for name in names if name not in (*keys, *texts)]
        if observed is not None:
            table = _without_blank_row(table, self._key, numeric, _names(observed))
        self._table, self.path = table, table.path.resolve()
        if table.is_numeric(self._key):
            self.keys = [f"{number:.17g}" for number in table.numbers(self._key).tolist()]
        else:
            self.keys = [Path(key).as_posix() for key in table.text(self._key)]
        self.columns: dict[str, Floats] = {
            name: table.numbers(name) for name in numeric if name.lower() != LOG_POSTERIOR
        }
        self.log_posteriors = table.numbers(LOG_POSTERIOR) if LOG_POSTERIOR in table else None

    def rows_of(self, sources: Sequence[ChainSource]) -> Integers:
        """Each chain's row. Rows may be left over."""
        table = self._table
        if table.is_numeric(self._key):
            names = [{str(number)} for number in _numbers(sources, table.path)]
        else:
            names = [_names(each) for each in sources]
        by_key = defaultdict(list)
        for row, key in enumerate(self.keys):
            by_key[key].append(row)
        for key, rows in by_key.items():
            if len(rows) > 1:
                raise self._named_twice(rows, key)
        owners: dict[int, ChainSource] = {}
        for source, own in zip(sources, names, strict=True):
            rows = sorted(row for name in own for row in by_key.get(name, ()))
            if not rows:
                raise InputError(f"{table.path} has no row for the chain {source.label}. Add one, or leave it out.")
            if len(rows) > 1:
                raise self._named_twice(rows, source.label)
            if (other := owners.setdefault(rows[0], source)) is not source:
                raise InputError(
                    f"{table.path}, line {table.lines[rows[0]]} could mean {other.label} or {source.label}. "
                    "Name each chain with its folder."
                )
        return np.array(list(owners), dtype=np.int64)

    def _named_twice(self, rows: Sequence[int], label: str) -> InputError:
        first, second = (self._table.lines[row] for row in rows[:2])
        return InputError(f"{self._table.path}, lines {first} and {second} both name the chain {label}. Keep one.")


def _without_blank_row(table: TextTable, key: str, numeric: Sequence[str], observed: set[str]) -> TextTable:
    """The observed chain has no truth, so its row need hold no numbers."""

    def is_blank(row: int) -> bool:
        values = (to_number(table.text(name)[row], table.layout.decimal_comma) for name in numeric)
        return any(value is None or not math.isfinite(value) for value in values)

    names = (Path(each).as_posix() for each in table.text(key))
    kept = [row for row, name in enumerate(names) if not (name in observed and is_blank(row))] or [0]
    return replace(table, lines=tuple(table.lines[row] for row in kept), rows=tuple(table.rows[row] for row in kept))


def endings_of(paths: Sequence[Path]) -> list[str]:
    return [Path(*path.parts[start:]).as_posix() for path in paths for start in range(len(path.parts))]


def _names(source: ChainSource) -> set[str]:
    """Every ending of the paths of its root, its files and the two folders above them."""
    return set(endings_of([source.root, *source.files, *source.root.parents[:2]]))


def _numbers(sources: Sequence[ChainSource], table: Path) -> list[int]:
    """The one number that tells each chain's path from the others'."""
    labels = [each.label if re.search(r"\d", each.label) else each.root.parent.name for each in sources]
    found = [[int(digits) for digits in re.findall(r"\d+", label)] for label in labels]
    if len(set(map(len, found))) == 1:
        places = set(zip(*found, strict=True))
        candidates = [place for place in places if len(set(place)) > 1] or list(places)
        if len(candidates) == 1:
            return list(candidates[0])
    raise InputError(
        f"{table} numbers its rows, but no one number in names such as {sources[-1].label} tells the chains apart. "
        "Put each chain's name in that column."
    )
