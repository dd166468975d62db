"""Reading an experiment, and saying where it is wrong."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from covertrack.tracker import limits
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.scenarios import expand_sweeps
from covertrack.tracker.experiment.schema import Experiment

ExperimentLike = Experiment | Mapping[str, Any] | str | os.PathLike[str]


def load_experiment(source: ExperimentLike, folder: Path | None = None) -> Experiment:
    """Validate an experiment file, or a dictionary of the same shape.

    In a dictionary, arrays may stand for files and callables for ``"FILE.py:NAME"``,
    and paths are relative to ``folder``, by default the working directory.
    """
    if isinstance(source, Experiment):
        return source
    content = dict(source) if isinstance(source, Mapping) else _read(Path(source))
    folder = (folder or Path.cwd()) if isinstance(source, Mapping) else Path(source).resolve().parent
    try:
        return Experiment.model_validate(content, context={"folder": folder})
    except ValidationError as error:
        raise InputError(f"{origin(source)}: {_explain(error.errors()[0], content)}") from None


def origin(source: ExperimentLike) -> str:
    """How messages name an experiment."""
    return "The experiment" if isinstance(source, Experiment | Mapping) else os.fspath(source)


def _read(path: Path) -> dict[str, Any]:
    try:
        limits.EXPERIMENT_BYTES.check(path.stat().st_size, path)
        return {"name": path.stem} | tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. `covertrack init` writes an experiment file.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text goes in straight quotes, and paths take forward slashes."
        ) from error


def _explain(error: ErrorDetails, content: Mapping[str, Any]) -> str:
    location = list(error["loc"])
    context = error.get("ctx", {})
    match error["type"]:
        case "value_error":
            problem = str(context["error"])
        case "missing" if isinstance(location[-1], str):
            problem = f"the key '{location.pop()}' is missing. Add it"
        case "missing":
            problem = f"too few values in {error['input']!r}"
            location.pop()
        case "model_type" | "dict_type" | "model_attributes_type":
            problem = f"expected a table, {{ key = value }}, not {error['input']!r:.60}"
        case "tuple_type":
            problem = f"expected a list, [...], not {error['input']!r:.60}"
        case _:
            problem = f"{error['msg'].removeprefix('Input ')}, not {error['input']!r:.60}"
    sentence = problem if problem.endswith((".", "?")) else f"{problem}."
    return f"{_place(location, content)}: {sentence}" if location else sentence


def _place(location: list[int | str], content: Mapping[str, Any]) -> str:
    match location:
        case ["scenarios", int(position), *keys]:
            table = expand_sweeps(content["scenarios"])[position]
            name = table.get("name") if isinstance(table, dict) else None
            scenario = f"scenario '{name}'" if name else f"scenario {position + 1}"
            return f"{scenario}, {_place(keys, {})}" if keys else scenario
        case ["model", *keys]:
            return _place(["[model]", *keys], {})
    return ".".join(f"item {key + 1}" if isinstance(key, int) else key for key in location)
