"""Arrays as BLOBs. Nothing here unpickles, so reading a store never runs code from it."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import StoreError

_DAMAGED = "Stored numbers do not match their checksum. Run `covertrack db check`, and restore a backup."


def pack(values: Floats) -> bytes:
    """Little-endian float64 in row order, then their CRC-32."""
    body = np.ascontiguousarray(values, dtype="<f8").ravel().data
    return b"".join([body, zlib.crc32(body).to_bytes(4, "little")])


def unpack(blob: bytes, n_rows: int) -> Floats:
    """The read-only (n_rows, n_columns) array that `pack` was given."""
    body = memoryview(blob)[:-4]
    if zlib.crc32(body).to_bytes(4, "little") != blob[-4:]:
        raise StoreError(_DAMAGED)
    return np.frombuffer(body, dtype="<f8").reshape(n_rows, len(body) // 8 // n_rows)


def pack_named(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """An NPZ archive."""
    buffer = io.BytesIO()
    # The lowest compression level removes a density's zeros at a fifth of NumPy's cost.
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return buffer.getvalue()


def unpack_named(blob: bytes) -> dict[str, NDArray[Any]]:
    with archive_in(io.BytesIO(blob)) as archive:
        return dict(archive)


@contextmanager
def archive_in(file: BinaryIO | io.RawIOBase) -> Iterator[Mapping[str, NDArray[Any]]]:
    """What `pack_named` made. Each array is unpacked when it is looked up."""
    try:
        with np.load(file, allow_pickle=False) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise StoreError(_DAMAGED) from error
