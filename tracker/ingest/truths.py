"""A table of truths, matched to chains by name or number. Never by order, which one missing chain would shift."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import ChainSource
from covertrack.tracker.readers.tables import read_table

LOG_POSTERIOR = "log_posterior"
_KEYS = ("chain", "mock", "file", "path", "root", "name", "label", "simulation", "sim", "id", "index")


class TruthTable:
    """One row for each mock.

    Attributes
    ----------
    columns
        Each parameter's truths.
    log_posteriors
        The log posterior at each truth, if the table has it.
    """

    def __init__(self, path: Path | str) -> None:
        self._table = table = read_table(path)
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
        self.columns: dict[str, Floats] = {
            name: table.numbers(name) for name in numeric if name.lower() != LOG_POSTERIOR
        }
        self.log_posteriors = table.numbers(LOG_POSTERIOR) if LOG_POSTERIOR in table else None

    def rows_of(self, sources: Sequence[ChainSource]) -> Integers:
        """Each chain's row. Rows may be left over, for mocks that are still running."""
        table = self._table
        keys: Sequence[object]
        if table.is_numeric(self._key):
            keys, names = table.numbers(self._key).tolist(), [{number} for number in _numbers(sources, table.path)]
        else:
            keys, names = [Path(key).as_posix() for key in table.text(self._key)], [_names(each) for each in sources]  # type: ignore[misc]
        by_key = defaultdict(list)
        for row, key in enumerate(keys):
            by_key[key].append(row)
        owners: dict[int, ChainSource] = {}
        for source, own in zip(sources, names, strict=True):
            rows = sorted(row for name in own for row in by_key.get(name, ()))
            if not rows:
                raise InputError(f"{table.path} has no row for the chain {source.label}. Add one, or leave it out.")
            if len(rows) > 1:
                lines = f"lines {table.lines[rows[0]]} and {table.lines[rows[1]]}"
                raise InputError(f"{table.path}, {lines} both name the chain {source.label}. Keep one.")
            if (other := owners.setdefault(rows[0], source)) is not source:
                raise InputError(
                    f"{table.path}, line {table.lines[rows[0]]} could mean {other.label} or {source.label}. "
                    "Name each chain with its folder."
                )
        return np.array(list(owners), dtype=np.int64)


def _names(source: ChainSource) -> set[str]:
    """Every ending of the paths of its root, its files and the two folders above them."""
    paths = [source.root, *source.files, *source.root.parents[:2]]
    return {Path(*path.parts[start:]).as_posix() for path in paths for start in range(len(path.parts))}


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
