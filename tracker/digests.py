"""Digests that tell whether an input has changed."""

import hashlib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def plain(value: Any) -> Any:
    """The same data in the types of strict JSON, with null for a number that is not finite."""
    match value:
        case dict():
            return {str(key): plain(each) for key, each in value.items()}
        case list() | tuple():
            return [plain(each) for each in value]
        case np.ndarray() | np.generic():
            return plain(value.tolist())
        case float() if not math.isfinite(value):
            return None
        case Path():
            return str(value)
    return value


def digest(*parts: Any) -> str:
    """SHA-256 of JSON data, which may hold arrays."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_array_digest).encode()).hexdigest()


def _array_digest(array: Any) -> list[Any]:
    values = np.ascontiguousarray(array, dtype="<f8")
    return [values.shape, hashlib.sha256(values.data).hexdigest()]


def rounded(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """A model's answers, without the last digits in which machines differ."""
    values = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
    mantissa, exponent = np.frexp(np.where(abs(values) > 1e-13 * abs(values).max(), values, 0))
    return np.ldexp(mantissa.round(7), exponent)


def file_digest(path: Path) -> str:
    """SHA-256 of a file, or of the names and contents of a folder's visible files."""
    if path.is_dir():
        return digest({each.name: file_digest(each) for each in path.iterdir() if not each.name.startswith(".")})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
