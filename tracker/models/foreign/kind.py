"""The ``[model]`` table of a Cobaya input or a CosmoSIS ini."""

import os
import shutil
import sys
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, PrivateAttr, ValidationInfo, model_validator

from covertrack.tracker.models.base import BuiltModel, Ranges, SlowSettings, Supplied
from covertrack.tracker.settings import InputPath, folder_of

if TYPE_CHECKING:
    from covertrack.tracker.models.foreign.description import Description


def _place(path: str, info: ValidationInfo) -> str:
    # Not resolved: an environment's interpreter is a link to one that lacks its packages.
    located = os.path.abspath(folder_of(info) / Path(path).expanduser())
    if info.field_name == "python" and not os.path.isfile(located):
        located = (os.sep not in path and shutil.which(path)) or located
    if not (os.path.isfile if info.field_name == "python" else os.path.isdir)(located):
        raise ValueError(f"{located} does not exist. Paths are relative to the experiment file")
    return located


class ForeignSettings(SlowSettings):
    """``input`` supplies the data, the parameters and their priors.

    Attributes
    ----------
    python : the interpreter that holds the pipeline.
    folder : where the pipeline is run, which its own paths start from.
    as_prior : likelihoods that no mock changes.
    """

    kind: Literal["cobaya", "cosmosis"]
    input: InputPath
    python: Annotated[str, AfterValidator(_place)] | None = None
    folder: Annotated[str, AfterValidator(_place)] | None = None
    as_prior: tuple[str, ...] = ()
    emulate: bool = True

    _beside: Path = PrivateAttr(Path())
    _descriptions: dict[Path, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _note_folder(self, info: ValidationInfo) -> Self:
        if self.input.is_dir():
            raise ValueError(f"input: {self.input} is a folder. Name the pipeline's own input file")
        self._beside = folder_of(info).resolve()
        return self

    def _described(self, path: Path) -> "Description":
        from covertrack.tracker.models.foreign.description import Description
        from covertrack.tracker.models.foreign.process import Address

        if path not in self._descriptions:
            folders = (Path(self.folder),) if self.folder else (path.parent, self._beside, *path.parents[1:])
            address = Address(self.kind, path, self.python or sys.executable, self.as_prior, folders, uuid.uuid4().hex)
            self._descriptions[path] = Description.asked(address)
        description: Description = self._descriptions[path]
        return description

    def supplied(self) -> Supplied:
        return self._described(self.input).supplied

    def build(self, ranges: Ranges) -> BuiltModel:
        return self.build_from(self.input)

    def build_from(self, other: Path) -> BuiltModel:
        return self._described(other).built(self.emulate)
