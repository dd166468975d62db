"""NumPy's .npy and .npz files. Pickles are never loaded."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.text import reading

NPY_MAGIC = b"\x93NUMPY"
ZIP_MAGIC = b"PK\x03\x04"


def starts_with(path: Path, magic: bytes) -> bool:
    """Whether a file opens with these bytes."""
    with reading(path), path.open("rb") as file:
        return file.read(len(magic)) == magic


@contextmanager
def _loading(path: Path) -> Iterator[None]:
    try:
        with reading(path):
            yield
    except (ValueError, EOFError, OverflowError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects ({error}). Save plain arrays of numbers again."
        ) from error


def map_npy(path: Path) -> NDArray[Any]:
    """The array in a .npy file, read from disk only as it is used."""
    with _loading(path):
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


def load_npz(path: Path, skip_objects: bool = False) -> dict[str, NDArray[Any]]:
    """Every array in a .npz file. Their stated sizes are checked before any is unpacked."""
    if not starts_with(path, ZIP_MAGIC):
        raise InputError(f"{path} is not a .npz file. Write it with numpy.savez.")
    with _loading(path), np.load(path, allow_pickle=False) as archive:
        n_values, names = 0, []
        for member in archive.zip.namelist():
            with archive.zip.open(member) as file:
                if not member.endswith(".npy"):
                    raise InputError(f"{path} is not a .npz file. Save it as CSV, or with numpy.savez.")
                old = np.lib.format.read_magic(file) == (1, 0)
                header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
                shape, _, dtype = header(file)
            if not (skip_objects and dtype.hasobject):
                n_values += math.prod(shape) * math.ceil(dtype.itemsize / 8)
                names.append(member.removesuffix(".npy"))
        limits.ARRAY_VALUES.check(n_values, path)
        return {name: archive[name] for name in names}


def as_floats(array: NDArray[Any], source: object) -> Floats:
    """Real numbers in double precision, copied only if they are stored otherwise."""
    if array.dtype.kind not in "fiub":
        raise InputError(f"{source} holds {array.dtype} values. Save an array of real numbers.")
    if array.dtype != np.float64:
        limits.ARRAY_VALUES.check(array.size, source)
    return np.asarray(array, dtype=np.float64)


def check_finite(array: Floats, source: object) -> None:
    """Refuse NaN and infinities, naming the first."""
    finite = np.isfinite(array)
    if not finite.all():
        place = np.unravel_index(np.argmin(finite), array.shape)
        raise InputError(
            f"{source}: entry ({', '.join(str(index + 1) for index in place)}), counted from 1, is "
            f"{array[place]}. Every value must be a finite number."
        )
