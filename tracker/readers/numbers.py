"""Arrays of the experiment file, which are either in a file or written in place."""

from pathlib import Path

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.arrays import check_finite
from covertrack.tracker.readers.covariance import check_covariance
from covertrack.tracker.readers.tables import read_covariance, read_matrix, read_vector


def origin_of(source: Path | Floats, key: str) -> str:
    """How a message names an array: by its file, or else by its key."""
    return str(source) if isinstance(source, Path) else key


def vector_of(source: Path | Floats, key: str, size: int, column: int | str | None = None) -> Floats:
    """One value for each of ``size`` data points."""
    vector = read_vector(source, column) if isinstance(source, Path) else np.atleast_1d(source.squeeze())
    if vector.shape != (size,):
        raise InputError(
            f"{origin_of(source, key)} has {vector.size} values, but the data vector has {size}. "
            "Give one for each data point."
        )
    return vector


def matrix_of(source: Path | Floats) -> Floats:
    matrix = np.array(read_matrix(source) if isinstance(source, Path) else np.atleast_2d(source), dtype=float)
    check_finite(matrix, source)
    return matrix


def covariance_of(source: Path | Floats, key: str, size: int | None) -> Floats:
    """A symmetric positive definite matrix."""
    if isinstance(source, Path):
        return read_covariance(source, size)
    side = len(source) if size is None else size
    if source.shape != (side, side):
        raise InputError(f"{key} has shape {source.shape}. Give a square matrix of {side} rows.")
    return check_covariance(source, key)
