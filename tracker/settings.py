"""What every table of the experiment file shares."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, PlainValidator, ValidationInfo, model_validator

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import suggestion


class Settings(BaseModel):
    """One table of the experiment file: frozen, finite, and closed to unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if (field := cls.model_fields.get(key)) is None and not cls.takes_other_keys(table):
                raise ValueError(f"unknown key '{key}'. {suggestion(str(key), cls.model_fields)}")
            # Pydantic would read true as 1.
            if isinstance(table[key], bool) and "bool" not in str(field and field.annotation):
                raise ValueError(f"'{key}' is no switch, so it cannot be true or false")
        return table

    @classmethod
    def takes_other_keys(cls, table: dict[str, Any]) -> bool:
        return False

    def changes(self, *keys: str) -> list[str]:
        """Those of these keys that are set to something other than the default."""
        defaults = {key: type(self).model_fields[key].get_default(call_default_factory=True) for key in keys}
        values = {key: getattr(self, key) for key in keys}
        return [key for key in keys if type(values[key]) is np.ndarray or values[key] != defaults[key]]


def folder_of(info: ValidationInfo) -> Path:
    """The folder that relative paths start from: the experiment file's, or else the working directory."""
    return Path((info.context or {}).get("folder", "."))


def _locate(path: Path, info: ValidationInfo) -> Path:
    located = (folder_of(info) / path.expanduser()).resolve()
    if not located.exists():
        raise ValueError(f"{located} does not exist. Paths are relative to the experiment file")
    return located


# A file or folder that a run depends on. Its content, not its name, enters the run's identity.
InputPath = Annotated[Path, AfterValidator(_locate)]


def _path_or_numbers(value: Any, info: ValidationInfo) -> Path | Floats:
    if isinstance(value, str | Path):
        return _locate(Path(value), info)
    try:
        numbers = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise ValueError("give a file's path, or a list of numbers") from None
    if not numbers.ndim or not numbers.size:
        raise ValueError("give a file's path, or a list of numbers")
    if not np.isfinite(numbers).all():
        raise ValueError("these numbers hold NaN or infinity")
    return numbers


# An array in a file, or written in place.
Numbers = Annotated[Path | Floats, PlainValidator(_path_or_numbers)]
