"""Every call of one slow model, in the cache. Processes may add to it at once, and a kill loses no finished task."""

import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.cache import CACHE_VARIABLE
from covertrack.tracker.errors import CovertrackError

Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Calls:
    """Points (n, k) and their rows of answers, which are NaN where the call failed; and the first such reason."""

    theta: Floats
    rows: Floats
    reason: str = ""

    def __len__(self) -> int:
        return len(self.theta)

    @property
    def failed(self) -> Booleans:
        return np.isnan(self.rows[:, 0])

    def take(self, which: Booleans | Integers | slice) -> Self:
        return type(self)(self.theta[which], self.rows[which], self.reason)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        reason = next((each.reason for each in parts if each.reason), "")
        return cls(np.vstack([each.theta for each in parts]), np.vstack([each.rows for each in parts]), reason)

    def groups(self, slow: Booleans) -> Integers:
        """A number for each call, which those share that differ only in fast parameters."""
        return np.unique(self.theta[:, slow], axis=0, return_inverse=True)[1].ravel()


def save_arrays(path: Path, arrays: Arrays) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
        partial.replace(path)
    except OSError as error:
        raise CovertrackError(
            f"The model's calls cannot be kept in {path.parent}: {error.strerror}. "
            f"Make room there, or set {CACHE_VARIABLE} to another folder."
        ) from error


def saved_arrays(folder: Path, pattern: str = "*.npz") -> Iterator[tuple[Path, Arrays]]:
    """By name, without the damaged files, which an archive's checksums find."""
    for path in sorted(folder.glob(pattern)):
        with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
            with path.open("rb") as file:
                arrays = dict(np.load(file, allow_pickle=False))
            yield path, arrays


@dataclass(frozen=True)
class Library:
    """Failed calls count only for the ``version`` of the model that made them, since an edit may mend them."""

    folder: Path
    version: str

    def add(self, calls: Calls) -> None:
        for name, rows in (("calls", ~calls.failed), (f"failures/{self.version}", calls.failed)):
            if rows.any():
                arrays = {"theta": calls.theta[rows], "rows": calls.rows[rows]}
                save_arrays(self.folder / name / f"{uuid.uuid4().hex}.npz", arrays)

    def calls(self, first: Calls) -> Calls:
        """With these, in an order that does not depend on how they were made."""
        folders = (self.folder / "calls", self.folder / "failures" / self.version)
        found = [Calls(arrays["theta"], arrays["rows"]) for folder in folders for _, arrays in saved_arrays(folder)]
        joined = Calls.join([first, *found])
        return joined.take(np.unique(joined.theta, axis=0, return_index=True)[1])
