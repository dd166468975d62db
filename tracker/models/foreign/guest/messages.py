"""Lines of JSON that may hold arrays. The two ends may have different versions of NumPy."""

from __future__ import annotations

import base64
import json
from typing import Any

import numpy as np


def encoded(message: Any) -> str:
    return json.dumps(message, default=_packed) + "\n"


def decoded(line: str) -> Any:
    return json.loads(line, object_hook=_unpacked)


def _packed(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    array = np.asarray(value, dtype="<f8")
    return {"shape": array.shape, "float64": base64.b64encode(array.tobytes()).decode()}


def _unpacked(table: dict[str, Any]) -> Any:
    if "float64" not in table:
        return table
    return np.frombuffer(base64.b64decode(table["float64"]), dtype="<f8").reshape(table["shape"]).copy()
