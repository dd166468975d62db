"""Finding runs by their settings, metrics and tags, and annotating them."""

import fnmatch
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from covertrack.analysis.coverage.assessment import up_to_date
from covertrack.analysis.levels import optional_percent
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table, cell_text
from covertrack.analysis.stored_run import RunsLike, StoredRun
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.store import runs as stored
from covertrack.tracker.store.opening import StoreLike, open_store

_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
    "~": fnmatch.fnmatchcase,
}
_CONDITION = re.compile(rf"\s*(.+?)\s*({'|'.join(_TESTS)})\s*(.*?)\s*")
_ALWAYS_SHOWN = ("id", "run", "state", "n", "n_failed", "verdict", "coverage_68", "corrected_level_68")


@dataclass(frozen=True, kw_only=True)
class RunList(Result):
    """Runs, which it yields when iterated, so that it can be handed to `compare` or `report`."""

    runs: tuple[StoredRun, ...]

    def __iter__(self) -> Iterator[StoredRun]:
        return iter(self.runs)

    def __len__(self) -> int:
        return len(self.runs)


def _listed(found: Sequence[StoredRun], columns: Sequence[str] = ()) -> RunList:
    rows, lines = [], []
    for run in found:
        facts, notes = _facts_of(run), {"tags": run.tags, "note": run.note}
        rows.append(
            {
                key: facts.get(key)
                for key in (*_ALWAYS_SHOWN, "coverage_95", "observed_outlier", "current", "created", *columns)
            }
            | notes
        )
        line: Row = {key: facts.get(key) for key in (*_ALWAYS_SHOWN, *columns)} | {"run": run.title}
        line |= {key: optional_percent(line[key]) for key in _ALWAYS_SHOWN[-2:]}
        remarks = {"observed data": "an outlier" * facts["observed_outlier"]} | notes
        lines.append(line | {key: value for key, value in remarks.items() if value})
    return RunList(words="" if found else "No run matches.", content=rows, shown=[Table(lines)], runs=tuple(found))


def _facts_of(run: StoredRun) -> Row:
    """All that a run can be filtered or sorted by."""
    names = ("id", "experiment", "scenario", "state", "verdict", "n", "n_failed", "current", "created", "note")
    tags = {f"tag.{key}": value for key, value in run.tags.items()}
    own = {name: getattr(run, name) for name in names} | {"run": run.name, "engine": run.source, "truths": run.truths}
    own["observed_outlier"] = bool(run.assessment.outlier)
    return run.settings | run.metrics | tags | own


def runs(
    experiment: str | None = None,
    *,
    where: str | Sequence[str] = (),
    sort: str | None = None,
    columns: Sequence[str] = (),
    superseded: bool = True,
    store: StoreLike = None,
) -> RunList:
    """The stored runs.

    Parameters
    ----------
    where : conditions that must all hold, such as ``"bias.sigma >= 0.1"``, ``"coverage_68 < 0.6"``,
        ``"tag.paper = yes"`` or ``"scenario ~ bias-*"``.
    sort : a key; with a minus sign before it, largest first.
    columns : more keys to show.
    superseded : whether to list runs that an edit has replaced.
    """
    store = open_store(store)
    listed = stored.list_runs(store, experiment, superseded=superseded)
    found = up_to_date(store, listed if listed or experiment is None else stored.find_runs(store, experiment))
    conditions = [_parse(each) for each in ([where] if isinstance(where, str) else where)]
    used = [*(key for key, _, _ in conditions), *([sort.lstrip("-")] if sort else []), *columns]
    facts = {run.id: _facts_of(run) for run in found}
    known = {key for each in facts.values() for key in each}
    for key in used:
        if found and key not in known and not key.startswith("tag."):
            raise InputError(f"No run has '{key}'. {suggestion(key, sorted(known))}")
    found = [run for run in found if all(_holds(facts[run.id].get(key), *test) for key, *test in conditions)]
    if sort:
        found = _sorted(found, {run.id: facts[run.id].get(sort.lstrip("-")) for run in found}, sort.startswith("-"))
    return _listed(found, used)


def _parse(condition: str) -> tuple[str, str, str]:
    match = _CONDITION.fullmatch(condition)
    if match is None:
        raise InputError(f"'{condition}' is no condition. Write KEY, one of {' '.join(_TESTS)}, then a value.")
    return match[1], match[2], match[3].strip("'\"")


def _holds(value: Any, test: str, wanted: str) -> bool:
    if value is None:
        return test == "!="
    if isinstance(value, bool):
        return _TESTS[test](value, wanted.lower() in ("true", "yes", "1")) if test != "~" else False
    if isinstance(value, int | float) and test != "~":
        try:
            return _TESTS[test](value, float(wanted))
        except ValueError:
            raise InputError(f"'{wanted}' is no number. Write fractions as 0.68.") from None
    return _TESTS[test](cell_text(value), wanted)


def _sorted(found: list[StoredRun], values: Mapping[int, Any], descending: bool) -> list[StoredRun]:
    """Runs without the value come last either way."""

    def key(run: StoredRun) -> tuple[float, str]:
        value = values[run.id]
        return (value, "") if isinstance(value, int | float) else (0, cell_text(value))

    ranked = sorted((run for run in found if values[run.id] is not None), key=key, reverse=descending)
    return ranked + [run for run in found if values[run.id] is None]


def annotate(
    runs: RunsLike,
    *,
    tags: Mapping[str, str | None] | None = None,
    note: str | None = None,
    store: StoreLike = None,
) -> RunList:
    """Set tags, of which None removes one, or replace the note. MLflow shows them after the next `sync`."""
    store = open_store(store)
    found = stored.find_runs(store, runs)
    for run in found:
        if tags:
            stored.set_tags(store, run, {key: value and str(value) for key, value in tags.items()})
        if note is not None:
            stored.set_note(store, run, note)
    return _listed(up_to_date(store, stored.find_runs(store, found)))
