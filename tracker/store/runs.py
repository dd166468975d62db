"""Runs: starting, finding and annotating them."""

import platform
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields
from functools import cache
from importlib import metadata
from typing import Any

import sqlalchemy as sa

from covertrack.tracker.errors import InputError, StoreError, suggestion
from covertrack.tracker.records.runs import Run, RunPlan
from covertrack.tracker.store import schema
from covertrack.tracker.store.connection import Store, now
from covertrack.tracker.store.locks import holding, is_held, run_lock

RunLike = Run | str | int

_runs = schema.runs
_RECORDED_PACKAGES = ("covertrack", "numpy", "scipy", "numba", "emcee", "pyccl", "camb")


@contextmanager
def working_on(
    store: Store, plan: RunPlan, simulation_set_id: int | None, n_requested: int, *, in_part: bool = False
) -> Iterator[Run]:
    """Create or resume a run, hold it against other processes, and record how the work ended."""
    with holding(store, run_lock(plan.identity)):
        run = _start(store, plan, simulation_set_id, n_requested)
        try:
            yield run
        except Exception as error:
            # On a full disk this fails too, and the run then shows as interrupted.
            with suppress(StoreError):
                _update(store, run.id, state="failed", error=str(error))
            raise
        is_partial = in_part and find_run(store, run).n < n_requested
        _update(store, run.id, state="partial" if is_partial else "complete")


def _start(store: Store, plan: RunPlan, simulation_set_id: int | None, n_requested: int) -> Run:
    planned = {field.name: getattr(plan, field.name) for field in fields(RunPlan)}
    planned |= {"state": "running", "error": None, "current": True, "n_requested": n_requested}
    new = {"n": 0, "n_failed": 0, "note": "", "created": now(), "versions": _versions()}
    with store.writing() as connection:
        connection.execute(sa.update(_runs).where(_named(plan.experiment, plan.scenario)).values(current=False))
        # An upsert would use up a run number each time.
        run_id = connection.scalar(sa.select(_runs.c.id).where(_planned_as(plan)))
        if run_id is None:
            values = planned | new | {"simulation_set_id": simulation_set_id}
            run_id = connection.execute(sa.insert(_runs).values(values)).lastrowid
        else:
            connection.execute(sa.update(_runs).where(_runs.c.id == run_id).values(planned))
    return find_run(store, run_id)


def _update(store: Store, run_id: int, **values: Any) -> None:
    with store.writing() as connection:
        connection.execute(sa.update(_runs).where(_runs.c.id == run_id).values(values))


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _RECORDED_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _named(experiment: str, scenario: str) -> sa.ColumnElement[bool]:
    return (_runs.c.experiment == experiment) & (_runs.c.scenario == scenario)


def _planned_as(plan: RunPlan) -> sa.ColumnElement[bool]:
    return _named(plan.experiment, plan.scenario) & (_runs.c.identity == plan.identity)


def run_of_plan(store: Store, plan: RunPlan) -> Run | None:
    """The stored run with this name and these inputs, if there is one."""
    return next(iter(_select(store, _planned_as(plan))), None)


def runs_named(store: Store, experiment: str, scenario: str) -> list[Run]:
    """The current one and those that it superseded."""
    return _select(store, _named(experiment, scenario))


def runs_using(store: Store, simulation_set_id: int) -> list[Run]:
    return _select(store, _runs.c.simulation_set_id == simulation_set_id)


def list_runs(store: Store, experiment: str | None = None, *, superseded: bool = False) -> list[Run]:
    """Runs in the order they were made."""
    condition = sa.true() if superseded else _runs.c.current
    return _select(store, condition if experiment is None else condition & (_runs.c.experiment == experiment))


def find_runs(store: Store, references: RunLike | Iterable[RunLike]) -> list[Run]:
    """The runs meant by numbers, by ``EXPERIMENT/SCENARIO``, or by an experiment's name; each once."""
    each_reference = [references] if isinstance(references, RunLike) else list(references)
    if not each_reference:
        raise InputError("Name an experiment or at least one run.")
    return list({run.id: run for each in each_reference for run in _meant_by(store, each)}.values())


def find_run(store: Store, reference: RunLike) -> Run:
    """One run, as it is now. An experiment's name will do if it has only one."""
    found = _meant_by(store, reference)
    if len(found) > 1:
        raise InputError(f"'{reference}' has {len(found)} runs. Name one, such as '{found[0].name}'.")
    return found[0]


def _meant_by(store: Store, reference: RunLike) -> list[Run]:
    text = str(reference.id if isinstance(reference, Run) else reference)
    if text.isdecimal() and len(text) < 19:
        found = _select(store, _runs.c.id == int(text))
    else:
        # Names may hold slashes of their own.
        splits = [_named(text[:place], text[place + 1 :]) for place, each in enumerate(text) if each == "/"]
        found = _select(store, sa.or_(_runs.c.experiment == text, *splits) & _runs.c.current)
        found.sort(key=lambda run: run.position)
    if not found:
        with store.reading() as connection:
            names = connection.execute(sa.select(_runs.c.experiment, _runs.c.scenario)).all()
        known = [name for experiment, scenario in names for name in (experiment, f"{experiment}/{scenario}")]
        raise InputError(f"{store.path} has no run '{text}'. {suggestion(text, known)}")
    return found


def _select(store: Store, condition: sa.ColumnElement[bool]) -> list[Run]:
    measured = schema.measurements.c
    verdict = sa.select(measured.verdict).where(measured.run_id == _runs.c.id, measured.n == _runs.c.n)
    query = sa.select(_runs, verdict.scalar_subquery().label("verdict")).where(condition).order_by(_runs.c.id)
    with store.reading() as connection:
        rows = connection.execute(query).mappings().all()
        tags = _keyed_values(connection, schema.tags, condition)
        metrics = _keyed_values(connection, schema.metrics, condition)
    return [_record(store, dict(row), tags[row["id"]], metrics[row["id"]]) for row in rows]


def _keyed_values(
    connection: sa.Connection, table: sa.Table, condition: sa.ColumnElement[bool]
) -> dict[int, dict[str, Any]]:
    by_run: dict[int, dict[str, Any]] = defaultdict(dict)
    chosen = table.c.run_id.in_(sa.select(_runs.c.id).where(condition))
    for run_id, key, value in connection.execute(sa.select(table).where(chosen)):
        by_run[run_id][key] = value
    return by_run


def _record(store: Store, row: dict[str, Any], tags: dict[str, str], metrics: dict[str, float]) -> Run:
    if row["state"] == "running" and _has_died(store, row["id"], run_lock(row["identity"])):
        row["state"] = "interrupted"
    row |= {key: tuple(row[key]) for key in ("parameters", "notes")}
    row["regions"] = tuple(map(tuple, row["regions"]))
    return Run(**row, tags=tags, metrics=metrics)


def _has_died(store: Store, run_id: int, lock: str) -> bool:
    """A free lock may also mean that the run finished just after it was read."""
    if is_held(store, lock):
        return False
    with store.reading() as connection:
        state = connection.scalar(sa.select(_runs.c.state).where(_runs.c.id == run_id))
        # No one can record an end while this transaction is open.
        return state == "running" and not is_held(store, lock)


def set_note(store: Store, run: Run, note: str) -> None:
    _update(store, run.id, note=note)


def set_tags(store: Store, run: Run, tags: Mapping[str, str | None]) -> None:
    """Add or change tags; None removes one."""
    _set_keyed_values(store, schema.tags, run, tags)


def set_metrics(store: Store, run: Run, metrics: Mapping[str, float]) -> None:
    """Add or change the numbers that runs are sorted by; NaN removes one."""
    values = {key: float(value) if value == value else None for key, value in metrics.items()}
    _set_keyed_values(store, schema.metrics, run, values)


def _set_keyed_values(store: Store, table: sa.Table, run: Run, values: Mapping[str, Any]) -> None:
    kept = [{"run_id": run.id, "key": key, "value": value} for key, value in values.items() if value is not None]
    with store.writing() as connection:
        connection.execute(sa.delete(table).where(table.c.run_id == run.id, table.c.key.in_(values)))
        if kept:
            connection.execute(sa.insert(table), kept)
