"""What differs between runs' settings, and which of them sweep a value."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.digests import digest

_LONGEST_LIST = 80
# More simulations of one scenario are still that scenario.
_NO_PART_OF_A_SCENARIO = ("simulations.count", "simulations.precision", "simulations.timeout")


@dataclass(frozen=True)
class Series:
    """Runs that differ in one number alone, in its order. The name tells them from other series."""

    name: str
    values: tuple[float, ...]
    runs: tuple[StoredRun, ...]


@dataclass(frozen=True)
class Sweep:
    key: str
    series: tuple[Series, ...]


def setting_text(value: Any) -> str:
    """A setting in full, unless it is a long array, which its digest then tells from others."""
    if isinstance(value, str):
        return value
    written = json.dumps(value, ensure_ascii=False)
    return written if len(written) <= _LONGEST_LIST else f"{written[:40]}… ({digest(value)[:8]})"


def settings_of(run: StoredRun) -> dict[str, str]:
    """The settings in force, as text."""
    return {key: setting_text(value) for key, value in run.settings.items() if value != []}


def differing_keys(tables: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for table in tables for key in table)
    return [key for key in keys if any(table.get(key) != tables[0].get(key) for table in tables)]


def sweeps_among(runs: Sequence[StoredRun]) -> list[Sweep]:
    """Each number in which some of the runs differ while all else stays the same."""
    settings = [dict(_single_values(run)) for run in runs]
    keys = differing_keys(settings)
    sweeps = []
    # The number of a random draw has no order.
    for key in (each for each in keys if each.rpartition(".")[2] not in ("seed", "draw")):
        groups: dict[tuple[Any, ...], dict[float, StoredRun]] = defaultdict(dict)
        for run, own in zip(runs, settings, strict=True):
            if type(own.get(key)) in (int, float):
                groups[tuple(own.get(other) for other in keys if other != key)].setdefault(own[key], run)
        others = [other for other in keys if other != key]
        swept = {rest: group for rest, group in groups.items() if _is_swept(group)}
        contexts = [dict(zip(others, rest, strict=True)) for rest in swept]
        telling = differing_keys(contexts)
        series = [
            Series(_series_name(context, telling, group), *zip(*sorted(group.items()), strict=True))
            for context, group in zip(contexts, swept.values(), strict=True)
        ]
        if series:
            sweeps.append(Sweep(key, tuple(series)))
    return sweeps


def _single_values(run: StoredRun) -> Iterator[tuple[str, Any]]:
    """A prior gives two, such as its mean and sd."""
    yield "experiment", run.experiment
    for key, value in run.settings.items():
        if key.startswith("priors.") and isinstance(value, list):
            yield from ((f"{key}[{place}]", each) for place, each in enumerate(value))
        elif key not in _NO_PART_OF_A_SCENARIO:
            yield key, setting_text(value) if isinstance(value, list | dict) else value


def _is_swept(group: Mapping[float, StoredRun]) -> bool:
    """Any two scenarios may differ in one number, so a pair must also be named for it, as a sweep's runs are."""
    return len(group) > 2 or (len(group) == 2 and all(f"{value:.10g}" in run.scenario for value, run in group.items()))


def _series_name(context: Mapping[str, Any], telling: Sequence[str], group: Mapping[float, StoredRun]) -> str:
    if 0 < len(telling) <= 2 and all(context[key] is not None for key in telling):
        return ", ".join(f"{key} = {setting_text(context[key])}" for key in telling)
    value, run = max(group.items())
    return run.scenario.replace(f"-{value:.10g}", "") if telling else ""
