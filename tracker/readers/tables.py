"""Vectors, matrices, covariances and named columns, from text or NumPy files."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.readers.arrays import (
    NPY_MAGIC,
    as_floats,
    check_finite,
    load_npz,
    map_npy,
    starts_with,
)
from covertrack.tracker.readers.covariance import check_covariance, square_matrix
from covertrack.tracker.readers.text import TextLayout, check_size, find_layout, to_number


def _find_name(name: str, names: Sequence[str], source: object) -> int:
    """The position of a column's name: as written, or else in any letter case."""
    found = [index for index, known in enumerate(names) if known == name]
    found = found or [index for index, known in enumerate(names) if known.lower() == name.lower()]
    if not found:
        raise InputError(f"{source} has no column '{name}'. {suggestion(name, names)}")
    if len(found) > 1:
        raise InputError(f"{source}: columns {found[0] + 1} and {found[1] + 1} are both '{name}'. Rename one.")
    return found[0]


@dataclass(frozen=True)
class TextTable:
    """Columns of numbers or text. A column is given by its name, or its number counted from 1.

    Attributes
    ----------
    lines, rows
        Each row's line in the file, and its fields as written.
    """

    layout: TextLayout
    lines: tuple[int, ...]
    rows: tuple[Sequence[str], ...]

    @property
    def path(self) -> Path:
        return self.layout.path

    @property
    def names(self) -> tuple[str, ...]:
        """The header, or nothing where the file has none."""
        return self.layout.names

    @property
    def width(self) -> int:
        return self.layout.width

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.names)

    def text(self, column: int | str) -> tuple[str, ...]:
        """A column's fields as written."""
        index = self._index(column)
        return tuple(row[index] for row in self.rows)

    def is_numeric(self, column: int | str) -> bool:
        """Whether most of a column's fields are numbers. `numbers` reports the rest."""
        found = [to_number(field, self.layout.decimal_comma) is not None for field in self.text(column)]
        return 2 * sum(found) >= len(found)

    def numbers(self, column: int | str) -> Floats:
        """A column of finite numbers."""
        index = self._index(column)
        places = zip(self.lines, self.rows, strict=True)
        return np.array([_finite(self.layout, row[index], line, index) for line, row in places])

    def _index(self, column: int | str) -> int:
        if isinstance(column, int):
            return _column_index(column, self.width, self.path)
        if not self.names:
            raise InputError(
                f"{self.path} has no header, so '{column}' cannot be found. "
                f"Add a first line that names its {self.width} columns."
            )
        return _find_name(column, self.names, self.path)


def _column_index(column: int, width: int, path: Path) -> int:
    if not 1 <= column <= width:
        raise InputError(f"{path} has no column {column}. Its columns count from 1 to {width}.")
    return column - 1


def _finite(layout: TextLayout, field: str, line: int, column: int) -> float:
    value = layout.number(field, line, column)
    if not math.isfinite(value):
        raise InputError(
            f"{layout.path}, line {line}, column {column + 1}: {field!r} is not a finite number. "
            "Correct it or remove the row."
        )
    return value


def read_table(path: Path | str) -> TextTable:
    """A text table, with its header if it has one."""
    layout = find_layout(Path(path))
    check_size(layout.path, limits.TABLE_BYTES)
    lines, rows = zip(*layout.rows(), strict=True)
    return TextTable(layout, lines, rows)


def read_vector(path: Path | str, column: int | str | None = None) -> Floats:
    """A file's one row or one column, or the column with this name or number (counted from 1)."""
    path = Path(path)
    if column is not None and not starts_with(path, NPY_MAGIC):
        return read_table(path).numbers(column)
    matrix = read_matrix(path)
    if isinstance(column, str):
        raise InputError(f"{path} has no column names. Give the column's number, counted from 1.")
    if column is not None:
        matrix = matrix[:, [_column_index(column, matrix.shape[1], path)]]
    if 1 not in matrix.shape:
        raise InputError(
            f"{path} has {matrix.shape[0]} rows of {matrix.shape[1]} columns. Say which holds the data, "
            f'as in {{ file = "{path.name}", column = 2 }}.'
        )
    vector = matrix.flatten()
    check_finite(vector, path)
    return vector


def read_matrix(path: Path | str) -> Floats:
    """A two-dimensional array. A one-dimensional .npy array becomes one column.

    Text is checked to be finite. A .npy file is mapped, not read, so its user checks the rows it takes
    (`arrays.check_finite`).
    """
    path = Path(path)
    if not starts_with(path, NPY_MAGIC):
        check_size(path, limits.TEXT_BYTES)
        return _text_matrix(find_layout(path))
    matrix = map_npy(path)
    if matrix.ndim not in (1, 2) or not matrix.size:
        raise InputError(f"{path} holds an array of shape {matrix.shape}. Save one of rows and columns.")
    return as_floats(matrix.reshape(len(matrix), -1), path)


def _text_matrix(layout: TextLayout) -> Floats:
    skipped = int(layout.has_row_labels)
    try:
        matrix = np.loadtxt(
            layout.path,
            delimiter=layout.separator,
            skiprows=layout.first_line - 1,
            comments=None,
            ndmin=2,
            encoding="utf-8-sig",
        )
        if np.isfinite(matrix).all():
            return matrix[:, skipped:]
    except ValueError:
        pass
    # NumPy reads plain files fastest. Going field by field reads the rest, or finds the fault's place.
    values = array("d")
    for line, fields in layout.rows():
        values.extend(_finite(layout, fields[index], line, index) for index in range(skipped, layout.width))
    return np.array(values).reshape(-1, layout.width - skipped)


def read_covariance(path: Path | str, size: int | None = None) -> Floats:
    """A symmetric, positive definite matrix, in any layout of `read_square_matrix`."""
    return check_covariance(read_square_matrix(path, size), path)


def read_square_matrix(path: Path | str, size: int | None = None) -> Floats:
    """A covariance or one term of it, which must be `size` square if that is given.

    The file is dense; or rows of `i j value`, counted from 0 or 1, whole or one triangle, with zeros
    optional; or the size followed by one number a line.
    """
    rows = read_matrix(path)
    limits.ARRAY_VALUES.check(rows.size, path)
    check_finite(rows, path)
    matrix = square_matrix(rows, size, path)
    if size is not None and len(matrix) != size:
        raise InputError(
            f"{path} is a {len(matrix)} x {len(matrix)} matrix, but the data have {size} points. "
            "Check that both have the same cuts."
        )
    return matrix


def read_arrays(path: Path | str) -> dict[str, Floats]:
    """The arrays of numbers in a .npz file, by name. Arrays of text, such as labels, are left out."""
    arrays = load_npz(Path(path))
    return {
        name: as_floats(values, f"{path}, array '{name}'")
        for name, values in arrays.items()
        if values.dtype.kind not in "US"
    }
