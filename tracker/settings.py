"""What every table of the experiment file shares."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


class Settings(BaseModel):
    """One table of the experiment file: frozen, finite, and closed to unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True
    )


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
