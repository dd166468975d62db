"""Arrays kept on disk under a digest of whatever determines them."""

import hashlib
import logging
import zipfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from covertrack.tracker.cache import CACHE_VARIABLE, cache_folder

Arrays = Mapping[str, NDArray[Any]]

_log = logging.getLogger(__name__)


def cached(kind: str, inputs: Iterable[object], compute: Callable[[], Arrays]) -> Arrays:
    """What ``compute`` returns, computed once however many processes ask.

    Arrays among the inputs count by their content, and anything else by its ``repr``.
    """
    path = cache_folder() / kind / f"{_digest(inputs)}.npz"
    if (arrays := _load(path)) is not None:
        return arrays
    with ExitStack() as held:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(path.with_suffix(".lock")))
        except OSError as error:
            _warn(error)
            return compute()
        if (arrays := _load(path)) is None:
            arrays = compute()
            _save(path, arrays)
    return arrays


def _digest(inputs: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for each in inputs:
        if isinstance(each, np.ndarray):
            digest.update(f"{each.dtype}{each.shape}".encode() + each.tobytes())
        else:
            digest.update(f"{each!r};".encode())
    return digest.hexdigest()


def _load(path: Path) -> Arrays | None:
    """Nothing, if the file is absent or damaged. The archive's checksums find the damage."""
    try:
        with path.open("rb") as file:
            return dict(np.load(file, allow_pickle=False))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None


def _save(path: Path, arrays: Arrays) -> None:
    partial = path.with_suffix(".partial.npz")
    try:
        np.savez(partial, allow_pickle=False, **arrays)
        partial.replace(path)
    except OSError as error:
        _warn(error)


def _warn(error: OSError) -> None:
    _log.warning("Nothing is cached (%s). Set %s to a folder that can be written.", error, CACHE_VARIABLE)
