"""A table that describes each data point, for cuts."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.tables import TextTable
from covertrack.tracker.readers.text import COMMENT_MARKS, TextLayout, check_size, numbered_lines, split, to_number

_TEXTS, _NUMBERS = ("likelihood", "statistic", "label"), ("bin1", "bin2", "angle", "multipole", "redshift")
_NOT_APPLICABLE = ("", "-", "na", "n/a", "nan")


def read_columns(path: Path, n_data: int) -> dict[str, NDArray[Any]]:
    """Those that a cut can use. Others, such as the data themselves, are passed over."""
    table, found = _table(path), dict[str, NDArray[Any]]()
    for name in (each for each in _TEXTS if each in table):
        found[name] = np.array(["" if each.lower() in _NOT_APPLICABLE else each for each in table.text(name)])
    found |= {name: _numbers(table, name) for name in _NUMBERS if name in table}
    if len(table) != n_data:
        raise InputError(f"{path} has {len(table)} rows, but the data vector has {n_data}. Give one for each point.")
    return found


def _table(path: Path) -> TextTable:
    """The header is known by its names. Rows may be all text or half empty, so their shape cannot show it."""
    check_size(path, limits.TABLE_BYTES)
    for number, line in numbered_lines(path):
        separator = next((mark for mark in ";|\t," if mark in line), None)
        names = tuple(split(line.lstrip("".join(COMMENT_MARKS) + " "), separator))
        n_known = sum(name.lower() in _TEXTS + _NUMBERS for name in names)
        # A title may use one of the words.
        if n_known > (separator is None and len(names) > 3):
            layout = TextLayout(path, separator, False, number + 1, len(names), names)
            rows = dict(layout.rows())
            return TextTable(layout, tuple(rows), tuple(rows.values()))
    raise InputError(f"{path} needs a first line that names some of: {', '.join(_TEXTS + _NUMBERS)}.")


def _numbers(table: TextTable, name: str) -> Floats:
    values = np.full(len(table), np.nan)
    for row, (line, field) in enumerate(zip(table.lines, table.text(name), strict=True)):
        if field.lower() not in _NOT_APPLICABLE:
            value = to_number(field, decimal_comma="," in field)
            if value is None or not np.isfinite(value):
                raise InputError(f"{table.path}, line {line}: the {name} {field!r} is no number. Write nan for none.")
            if name.startswith("bin") and (value < 1 or value % 1):
                raise InputError(f"{table.path}, line {line}: {name} is {field}, but bins count 1, 2, 3 and so on.")
            values[row] = value
    return values
