"""One entry point for every format of shear release."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from covertrack.tracker.errors import InputError, import_extra
from covertrack.tracker.readers.shear.angular_bins import edges_from_spacing
from covertrack.tracker.readers.shear.kids450 import read_kids450
from covertrack.tracker.readers.shear.sacc_file import is_hdf5, read_sacc
from covertrack.tracker.readers.shear.survey import ShearSurvey
from covertrack.tracker.readers.shear.two_point import read_two_point


def read_release(path: Path, nz: str | None = None) -> ShearSurvey:
    """A KiDS-450 folder, a two-point FITS file or a SACC file. ``nz`` picks a FITS file's n(z) table.

    The covariance is checked later, since rows that scale cuts remove are sometimes left blank.
    """
    if path.is_dir():
        _refuse_table_name(path, nz)
        return read_kids450(path / "kidsdata" if (path / "kidsdata").is_dir() else path)
    with reading(path):
        survey = _read_file(path, nz)
    if not (valid := np.isfinite(survey.angles) & (survey.angles > 0)).all():
        raise InputError(f"{path}: the angle of point {valid.argmin() + 1} is not a positive number.")
    return replace(survey, edges=edges_from_spacing(survey))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever the libraries raise at a damaged file into bad input."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, EOFError) as error:
        raise InputError(
            f"{path} cannot be read as a two-point FITS file or a SACC file, and may be cut short: {error}"
        ) from error


def is_sacc(path: Path) -> bool:
    if is_hdf5(path):
        return True
    with import_extra("astropy.io.fits", "shear").open(path) as extensions:
        return any("SACCTYPE" in each.header for each in extensions)


def _read_file(path: Path, nz: str | None) -> ShearSurvey:
    if is_sacc(path):
        _refuse_table_name(path, nz)
        return read_sacc(path)
    with import_extra("astropy.io.fits", "shear").open(path) as extensions:
        return read_two_point(path, extensions, nz)


def _refuse_table_name(path: Path, nz: str | None) -> None:
    if nz is not None:
        raise InputError(f"{path} has one n(z) for each bin, so there is no table to choose. Remove nz.")
