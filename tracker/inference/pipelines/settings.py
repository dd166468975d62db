"""The experiment file's ``[pipeline]`` table."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, PrivateAttr, ValidationInfo, field_validator, model_validator

from covertrack.tracker.inputs.files import content_of, is_users
from covertrack.tracker.inputs.imports import sources_of
from covertrack.tracker.inputs.ledger import Ledger
from covertrack.tracker.settings import InputPath, Settings, folder_of
from covertrack.tracker.user_code import UserCode, UserFunction


def _command(value: Any, info: ValidationInfo) -> tuple[str | Path, ...]:
    if not isinstance(value, list | tuple) or not value:
        raise ValueError('give a list, as in ["python", "fit.py", "{data}", "{output}"]. No shell reads it')
    arguments = tuple(_file_or_word(str(each), folder_of(info)) for each in value)
    for placeholder, meaning in (("{data}", "the file of data to fit"), ("{output}", "the folder for its chain")):
        if not any(placeholder in str(each) for each in arguments):
            raise ValueError(f"no argument holds {placeholder}, which stands for {meaning}")
    if shutil.which(arguments[0]) is None:
        raise ValueError(f"'{arguments[0]}' is not a program that can be run. Give its path, or its interpreter first")
    return arguments


def _file_or_word(argument: str, folder: Path) -> str | Path:
    """As a path, a file's content enters the run's identity. Links are kept: an environment's Python is one."""
    path = os.path.abspath(folder / argument)
    return Path(path) if {".", "/"} & set(argument) and os.path.isfile(path) else argument


class Command(UserCode):
    """Of what it reads, only ``files`` are known: those named, and what a named script imports from beside it."""

    def __init__(self, arguments: tuple[str | Path, ...], inputs: tuple[Path, ...], folder: Path) -> None:
        super().__init__(" ".join(map(str, arguments)), folder, Ledger())
        paths = [each for each in (*arguments, *inputs) if isinstance(each, Path)]
        within = [file for path in paths if path.is_dir() for file in path.rglob("[!.]*")]
        self.named = {str(file) for file in (*paths, *within) if file.is_file() and is_users(str(file))}
        self.files = set(self.named)
        for script in (path for path in paths if path.suffix == ".py" and str(path) in self.named):
            with suppress(ValueError):  # It may be written for another Python.
                self.files.update(str(script.parent / name) for name, _ in sources_of(script))
        self.ledger.activity.read.update({file: content_of(file) for file in self.files})
        self.ledger.activity.programs.add(str(arguments[0]))


class PipelineSettings(Settings):
    """The user's own analysis of one data vector.

    Attributes
    ----------
    function : from a data vector and a NumPy generator to samples.
    command : a program and its arguments, which may hold {data}, {output} and {seed}.
    burn_in : the fraction to drop from each Markov chain. By default it is found.
    inputs : further files whose content enters the run's identity. Those that the command names are added.
    """

    function: UserFunction | None = None
    command: Annotated[tuple[str | Path, ...], PlainValidator(_command)] | None = None
    burn_in: float | None = Field(None, ge=0, lt=1)
    inputs: tuple[InputPath, ...] | None = Field(None, validate_default=True)
    # No setting, so that moving the experiment makes no new run.
    _command: Command | None = PrivateAttr(None)

    @field_validator("inputs")
    @classmethod
    def _with_named_files(cls, given: tuple[Path, ...] | None, info: ValidationInfo) -> tuple[Path, ...] | None:
        """A bare word, or what follows "=", may only happen to be a file's name. So it is passed on as typed."""
        words = [each for each in (info.data.get("command") or ())[1:] if isinstance(each, str)]
        paths = [folder_of(info) / name for word in words for name in (word, word.partition("=")[2])]
        named = [path.resolve() for path in paths if os.path.isfile(path)]
        return tuple(dict.fromkeys([*(given or ()), *named])) or None

    @model_validator(mode="after")
    def _one_way(self, info: ValidationInfo) -> Self:
        if (self.function is None) == (self.command is None):
            raise ValueError("give either function or command")
        if self.command is not None:
            self._command = Command(self.command, self.inputs or (), folder_of(info).absolute())
        return self

    @property
    def code(self) -> UserCode:
        code = self.function or self._command
        assert code is not None
        return code
