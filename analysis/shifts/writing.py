"""A scenario as the text of an experiment file."""

import json
import os
import re
import sys
import tomllib
from itertools import groupby
from pathlib import Path
from typing import Any

from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.identity import recorded
from covertrack.tracker.experiment.points import Points, Selection, members
from covertrack.tracker.experiment.scenarios import Scenario


def scenario_table(scenario: Scenario, folder: Path | None) -> dict[str, Any]:
    """The keys that it sets, with paths inside ``folder`` relative to it."""
    table = recorded(
        {key: getattr(scenario, key) for key in scenario.changes(*type(scenario).model_fields)}, sys.maxsize
    )
    table |= {key: _points(points) for key in ("keep", "drop") if (points := getattr(scenario, key))}
    return dict(_relative(table, f"{folder}{os.sep}") if folder else table)


def _points(points: Points) -> list[Any]:
    numbers = sorted({each for each in members(points) if isinstance(each, int)})
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    spans = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    tables = [recorded(each) for each in members(points) if isinstance(each, Selection)]
    return [spans] * bool(spans) + [{key: _alone(each) for key, each in table.items()} for table in tables]


def _alone(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _relative(value: Any, prefix: str) -> Any:
    if isinstance(value, dict):
        return {key: _relative(each, prefix) for key, each in value.items()}
    return value.removeprefix(prefix) if isinstance(value, str) else value


def scenario_text(table: dict[str, Any]) -> str:
    lines = ["[[scenarios]]"]
    for key, value in table.items():
        is_long = isinstance(value, list) and len(value) > 1 and isinstance(value[-1], dict)
        lines += [f"{key} = [", *(f"    {_toml(each)}," for each in value), "]"] if is_long else [_pair(key, value)]
    return "\n".join(lines) + "\n"


def _pair(key: str, value: Any) -> str:
    return f"{key if re.fullmatch('[A-Za-z0-9_-]+', key) else _toml(key)} = {_toml(value)}"


def _toml(value: Any) -> str:
    """Numbers, switches and text are written as in JSON."""
    if isinstance(value, dict):
        return f"{{ {', '.join(_pair(*pair) for pair in value.items())} }}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value, ensure_ascii=False)


def check_room(path: Path, name: str) -> None:
    """With the scenario added, the file must be TOML and hold its name once."""
    if not path.parent.is_dir():
        raise InputError(f"The folder of {path} does not exist.")
    try:
        text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        tables = tomllib.loads(f"{text}\n{scenario_text({'name': name})}")["scenarios"]
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"A [[scenarios]] table cannot be added to {path}: {error}. Name a new file.") from error
    if any(each.get("name") == name for each in tables[:-1]):
        raise InputError(f"{path} already has a scenario '{name}'. Remove it, or name another file.")


def append_scenario(path: Path, table: dict[str, Any]) -> None:
    before = path.read_bytes() if path.exists() else b""
    gap = "" if not before else "\n" if before.endswith(b"\n") else "\n\n"
    with path.open("a", encoding="utf-8", newline="\r\n" if b"\r\n" in before else "\n") as file:
        file.write(gap + scenario_text(table))
