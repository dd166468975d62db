"""Writing one mock, and saying what its files hold."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.mock_files.matching import ABSENT, rows_of_points
from covertrack.tracker.mock_files.sacc_file import SaccTemplate
from covertrack.tracker.mock_files.two_point import TwoPointTemplate
from covertrack.tracker.models.base import BuiltModel
from covertrack.tracker.readers.shear.release import is_sacc, reading


class Writer(Protocol):
    suffix: str

    @property
    def size(self) -> int:
        """About how many bytes one mock takes."""
        ...

    def describe(self) -> str: ...

    def write(self, data: Floats, stem: Path) -> None: ...


@dataclass
class Text:
    n_data: int
    suffix: str = ".txt"

    @property
    def size(self) -> int:
        return 24 * self.n_data

    def describe(self) -> str:
        return f"Each holds the {self.n_data:,} values of the data vector, one to a line."

    def write(self, data: Floats, stem: Path) -> None:
        stem.with_suffix(self.suffix).write_text("\n".join(map(repr, data.tolist())) + "\n")


class Copies:
    """Copies of a data file. Each value that the model does not predict is NaN, so none is left of the real data."""

    def __init__(self, path: Path, built: BuiltModel | None) -> None:
        with reading(path):
            self._template = SaccTemplate(path) if is_sacc(path) else TwoPointTemplate(path)
        self._path, self.suffix, self._columns = path, self._template.suffix, built.columns if built else {}
        self._places = rows_of_points(self._columns, self._template.rows, path)
        self._is_held = self._places != ABSENT
        self._text = None if self._is_held.all() else Text(len(self._places))
        if built is not None and built.observed is not None:
            self._check_against(built.observed[self._is_held])

    def _check_against(self, observed: Floats) -> None:
        """The file may be the one that the model's data came from, and then shows whether the rows are right."""
        values = self._template.values
        is_source = np.isin(observed, values).all() and len(np.unique(observed)) > 1
        if is_source and not np.array_equal(values[self._places[self._is_held]], observed):
            raise InputError(
                f"{self._path} holds the model's observed data, but in other rows than their bins and angles say. "
                "The two may number their bins differently. Write text instead."
            )

    @property
    def size(self) -> int:
        return self._path.stat().st_size

    def describe(self) -> str:
        taken = set(self._places.tolist())
        blank = Counter(row.name for place, row in enumerate(self._template.rows) if place not in taken)
        words = f"Each is a copy of {self._path.name} with {self._is_held.sum():,} simulated values."
        if blank:
            counts = ", ".join(f"{count:,} of {name}" for name, count in blank.items())
            words += f" The values that the model does not predict are NaN ({counts}), so your pipeline must cut them."
        if self._text:
            missing = ", ".join(dict.fromkeys(self._columns["statistic"][~self._is_held].tolist()))
            words += (
                f" That file has no place for {missing or 'some points'}, so the whole vector is beside each copy, "
                "as text. Give your pipeline those values too, or it will mix the mock with real data."
            )
        return words

    def write(self, data: Floats, stem: Path) -> None:
        values = np.full(len(self._template.rows), np.nan)
        values[self._places[self._is_held]] = data[self._is_held]
        self._template.write(values, stem.with_suffix(self.suffix))
        if self._text:
            self._text.write(data, stem)
