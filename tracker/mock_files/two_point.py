"""Copies of a two-point FITS file."""

import re
from pathlib import Path

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, import_extra
from covertrack.tracker.mock_files.matching import GAMMA_T, W_THETA, XI_MINUS, XI_PLUS, Row, kind_named
from covertrack.tracker.readers.shear.two_point import Extension, angles_of, column_names, column_of

_KINDS = {("G+R", "G+R"): XI_PLUS, ("G-R", "G-R"): XI_MINUS, ("GPR", "G+R"): GAMMA_T, ("GPR", "GPR"): W_THETA}
# Tables of one-point statistics number theirs.
_MEASURED = re.compile(r"VALUE\d*")


class TwoPointTemplate:
    """Its ``rows`` are those of every column of measured values, and ``values`` are the file's own."""

    suffix = ".fits"

    def __init__(self, path: Path) -> None:
        fits = import_extra("astropy.io.fits", "shear")
        with fits.open(path, memmap=False) as extensions:
            self._extensions = fits.HDUList([each.copy() for each in extensions])
        self._columns = [
            (each, name) for each in self._extensions for name in column_names(each) if _MEASURED.fullmatch(name)
        ]
        for each, name in self._columns:
            if each.data[name].dtype.kind != "f":
                raise InputError(f"{path}, extension {each.name}: {name} must be a column of floating-point numbers.")
        for each in self._extensions:
            for stale in ("CHECKSUM", "DATASUM"):
                each.header.remove(stale, ignore_missing=True)
        self.rows = [row for each, name in self._columns for row in _rows(path, each, name)]
        self.values = np.concatenate([np.empty(0), *(column_of(path, *each) for each in self._columns)])

    def write(self, values: Floats, path: Path) -> None:
        start = 0
        for extension, name in self._columns:
            column = extension.data[name]
            column[:] = values[start : start + len(column)].reshape(column.shape)
            start += len(column)
        self._extensions.writeto(path, output_verify="ignore")


def _rows(path: Path, extension: Extension, column: str) -> list[Row]:
    header = extension.header
    name = str(header.get("EXTNAME", ""))
    if column != "VALUE" or not {"BIN1", "BIN2", "ANG"} <= set(column_names(extension)):
        return [Row(name, None, (), np.nan)] * len(extension.data)
    first, second = (str(header.get(key)).upper() for key in ("QUANT1", "QUANT2"))
    kind = named if (named := kind_named(name)) in _KINDS.values() else _KINDS.get((first, second))
    scales = angles_of(path, extension) if kind else _scales(path, extension)
    pairs = np.column_stack([column_of(path, extension, each) for each in ("BIN1", "BIN2")]).astype(int).tolist()
    return [Row(name, kind, tuple(pair), scale) for pair, scale in zip(pairs, scales.tolist(), strict=True)]


def _scales(path: Path, extension: Extension) -> Floats:
    """Multipoles have no unit. A band of them is a pair of numbers, and stands for its middle."""
    if extension.columns["ANG"].unit:
        return angles_of(path, extension)
    return np.asarray(extension.data["ANG"].reshape(len(extension.data), -1).mean(axis=1), dtype=float)
