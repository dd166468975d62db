"""HDF5 files, which NetCDF 4 files also are."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from covertrack.tracker.errors import InputError, import_extra
from covertrack.tracker.readers.arrays import starts_with
from covertrack.tracker.readers.chains.output import OtherFormatError


def is_hdf5(path: Path) -> bool:
    return starts_with(path, b"\x89HDF\r\n\x1a\n")


def require_hdf5(path: Path) -> None:
    """Reject a file of another kind."""
    if not is_hdf5(path):
        raise OtherFormatError("it is not an HDF5 file")


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """The file, opened without a lock so that a sampler still writing it is not stopped."""
    h5py = import_extra("h5py", "chains")
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged or incomplete ({error}). Copy it again once its sampler has stopped."
        ) from error
