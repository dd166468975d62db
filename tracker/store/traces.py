"""The traces of the user's code, kept among each run's arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from covertrack.tracker.records.runs import Run
from covertrack.tracker.records.traces import Answer, Trace, Traces
from covertrack.tracker.store import schema
from covertrack.tracker.store.blobs import pack_named, unpack_named
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.locks import holding

BUNDLE_PREFIX = "trace of "

_table, _runs = schema.run_arrays, schema.runs
_SETS = ("relative", "written", "outputs", "programs", "processors")


def load_traces(store: Store, run: Run) -> Traces:
    """Its own, and those of its simulations, which another run may have made."""
    is_shared = _table.c.description["is_shared"].as_boolean()
    holds = (_table.c.run_id == run.id) | (_table.c.run_id.in_(_sharing(run)) & is_shared)
    one_of_each = sa.select(_table.c.name, sa.func.min(_table.c.run_id)).group_by(_table.c.name)
    keys = one_of_each.where(holds, _table.c.name.startswith(BUNDLE_PREFIX))
    with store.reading() as connection:
        rows = connection.execute(sa.select(_table).where(sa.tuple_(_table.c.name, _table.c.run_id).in_(keys))).all()
    return {row.name.removeprefix(BUNDLE_PREFIX): _trace(row.description, row.arrays) for row in rows}


def _sharing(run: Run) -> sa.Select[Any]:
    with_its_set = sa.false() if run.simulation_set_id is None else _runs.c.simulation_set_id == run.simulation_set_id
    return sa.select(_runs.c.id).where(with_its_set | (_runs.c.id == run.id))


def _trace(description: dict[str, Any], blob: bytes) -> Trace:
    arrays = unpack_named(blob)
    values: dict[str, Any] = description | {name: frozenset(description[name]) for name in _SETS}
    return Trace(**values, answer=Answer(**arrays) if arrays else None)


@contextmanager
def changing_traces(store: Store, run: Run) -> Iterator[Traces]:
    """Its traces, to be changed in place. They are then stored, and their files listed among the runs' inputs."""
    with holding(store, "traces"):
        traces = load_traces(store, run)
        before = dict(traces)
        listed = {path for trace in traces.values() for path in trace.files}
        yield traces
        with store.writing() as connection:
            for role, trace in traces.items():
                is_news = trace.is_shared and not (role in before and trace.is_like(before[role]))
                holders = _sharing(run) if is_news else sa.select(_runs.c.id).where(_runs.c.id == run.id)
                _save(connection, holders, BUNDLE_PREFIX + role, trace, listed & trace.written)


def _save(connection: sa.Connection, holders: sa.Select[Any], name: str, trace: Trace, unlisted: set[str]) -> None:
    description = {key: sorted(each) if key in _SETS else each for key, each in vars(trace).items() if key != "answer"}
    row = {"name": name, "description": description, "arrays": pack_named(vars(trace.answer) if trace.answer else {})}
    runs = connection.execute(holders.add_columns(_runs.c.inputs)).all()
    if runs:
        connection.execute(sa.insert(_table).prefix_with("OR REPLACE"), [row | {"run_id": run.id} for run in runs])
    for run in runs:
        # A function's own file is listed already, as "FILE.py:NAME".
        hidden = unlisted | {key.rpartition(":")[0] for key in run.inputs}
        inputs = {key: each for key, each in {**run.inputs, **trace.files, **trace.held}.items() if key not in hidden}
        if inputs != run.inputs:
            connection.execute(sa.update(_runs).where(_runs.c.id == run.id).values(inputs=inputs))
