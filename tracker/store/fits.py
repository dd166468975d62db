"""Posterior summaries: exact chunks for the analysis, and the same numbers as rows for SQL."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sqlalchemy as sa

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.errors import StoreError
from covertrack.tracker.records.fits import ARRAYS, PER_FIT, PER_PARAMETER, Fits
from covertrack.tracker.records.runs import Run
from covertrack.tracker.records.simulations import Simulations
from covertrack.tracker.store import schema
from covertrack.tracker.store.blobs import pack, unpack
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.simulations import insert_simulations

_chunks = schema.fit_chunks
# Many rows to a statement halve the cost of each; more than this gains nothing.
_ROWS_PER_STATEMENT = 256
# Foreign keys would look the run up once for every row; `insert_fits` does so once for all.
_BEGIN_WITHOUT_FOREIGN_KEYS = "BEGIN IMMEDIATE"


@dataclass(frozen=True)
class StoredFits:
    """A run's summaries, with the number of the simulation in each row. An unfinished run may skip some."""

    simulations: Integers
    fits: Fits


def fitted_numbers(store: Store, run: Run) -> list[range]:
    """Which simulations have a fit."""
    query = sa.select(_chunks.c.first, _chunks.c["count"]).where(_chunks.c.run_id == run.id)
    with store.reading() as connection:
        return [range(first, first + count) for first, count in connection.execute(query)]


def add_fits(store: Store, run: Run, chunks: Mapping[int, Fits]) -> None:
    """Commit chunks of summaries, each under the number of its first simulation."""
    with store.transaction(_BEGIN_WITHOUT_FOREIGN_KEYS) as connection:
        insert_fits(connection, run.id, chunks)


def add_fitted_simulations(store: Store, run: Run, chunks: Sequence[tuple[Simulations, Fits]]) -> None:
    """Commit new simulations of the run's set together with their summaries."""
    assert run.simulation_set_id is not None
    with store.transaction(_BEGIN_WITHOUT_FOREIGN_KEYS) as connection:
        insert_simulations(connection, run.simulation_set_id, [made for made, _ in chunks])
        insert_fits(connection, run.id, {made.first: fits for made, fits in chunks})


def insert_fits(connection: sa.Connection, run_id: int, chunks: Mapping[int, Fits]) -> None:
    for first, fits in sorted(chunks.items()):
        given = [name for name in ARRAYS if not np.isnan(getattr(fits, name)).all()]
        columns = np.vstack([np.empty((0, len(fits))), *(getattr(fits, name).T for name in given)])
        chunk = {"run_id": run_id, "first": first, "count": len(fits), "failures": fits.failures}
        connection.execute(sa.insert(_chunks), chunk | {"fields": given, "summaries": pack(columns)})
        _insert_readable_rows(connection, run_id, first, fits, given)
    runs = schema.runs
    n = runs.c.n + sum(map(len, chunks.values()))
    n_failed = runs.c.n_failed + sum(len(fits.failures) for fits in chunks.values())
    if not connection.execute(sa.update(runs).where(runs.c.id == run_id).values(n=n, n_failed=n_failed)).rowcount:
        raise StoreError(f"Run {run_id} has been deleted, so its new fits were not stored.")


def _insert_readable_rows(
    connection: sa.Connection, run_id: int, first: int, fits: Fits, given: Collection[str]
) -> None:
    numbers = {"simulation": first + np.arange(len(fits), dtype=float)}
    whole = numbers | {name: getattr(fits, name) for name in PER_FIT if name in given}
    marginals = {}
    for region, tail in zip(fits.regions, fits.tail.T, strict=True):
        if region == fits.joint:
            whole["tail"] = tail
            if len(region) > 1:
                continue
        marginal = marginals[",".join(region)] = numbers | {"tail": tail}
        if len(region) == 1:
            axis = fits.parameters.index(region[0])
            marginal |= {name: getattr(fits, name)[:, axis] for name in PER_PARAMETER if name in given}
    # Rows that arrive in the order of their key cost a third less.
    names = sorted(marginals)
    for start in range(0, len(names), _ROWS_PER_STATEMENT):
        some = names[start : start + _ROWS_PER_STATEMENT]
        _insert_in_turn(connection, "marginals", run_id, [marginals[name] for name in some], some)
    _insert_in_turn(connection, "fits", run_id, [whole])
    if fits.failures:
        connection.exec_driver_sql(
            "UPDATE fits SET failure = ? WHERE run_id = ? AND simulation = ?",
            [(reason, run_id, first + row) for row, reason in fits.failures.items()],
        )


def _insert_in_turn(
    connection: sa.Connection, table: str, run_id: int, kinds: Sequence[Mapping[str, Floats]], names: Sequence[str] = ()
) -> None:
    """For each simulation, a row of each kind, with that kind's name in ``parameters``. NaN becomes NULL."""
    columns = list(dict.fromkeys(column for kind in kinds for column in kind))
    values = np.column_stack([kind[column] for kind in kinds for column in columns if column in kind])
    # Numbered placeholders bind the names and the run once; each bare one takes the next free number.
    rows = [
        [f"?{len(names) + 1}", *[f"?{place}"] * bool(names), *("?" if each in kind else "NULL" for each in columns)]
        for place, kind in enumerate(kinds, start=1)
    ]
    turn = ",".join(f"({','.join(row)})" for row in rows)
    # The transaction undoes a failure, and OR FAIL spares each statement a journal of its own.
    head = f"INSERT OR FAIL INTO {table} ({','.join(['run_id', *['parameters'] * bool(names), *columns])}) VALUES "
    most_turns = _ROWS_PER_STATEMENT // len(kinds)
    in_full_statements = len(values) - len(values) % most_turns
    for part, n_turns in ((values[:in_full_statements], most_turns), (values[in_full_statements:], 1)):
        if len(part):
            bound = [(*names, run_id, *each) for each in part.reshape(len(part) // n_turns, -1).tolist()]
            connection.exec_driver_sql(head + ",".join([turn] * n_turns), bound)


def load_fits(store: Store, run: Run, fields: Sequence[str] = ARRAYS) -> StoredFits:
    """Every stored summary of a run, in order. Arrays not named in ``fields`` are NaN and take no memory."""
    layout = Fits.blank(run.parameters, run.regions, 1, run.derived)
    in_run = _chunks.c.run_id == run.id
    with store.reading() as connection:
        n = connection.scalar(sa.select(schema.runs.c.n).where(schema.runs.c.id == run.id)) or 0
        shapes = {name: (n, *getattr(layout, name).shape[1:]) for name in ARRAYS}
        arrays: dict[str, Any] = {name: np.broadcast_to(np.nan, shape) for name, shape in shapes.items()}
        arrays |= {name: np.full(shapes[name], np.nan, order="F") for name in fields}
        numbers = np.empty(n, dtype=np.int64)
        failures: dict[int, str] = {}
        start = 0
        for chunk in connection.execute(sa.select(_chunks).where(in_run).order_by(_chunks.c.first)).mappings():
            rows = slice(start, start + chunk["count"])
            numbers[rows] = chunk["first"] + np.arange(chunk["count"])
            failures |= {start + int(row): reason for row, reason in chunk["failures"].items()}
            columns = unpack(chunk["summaries"], 1).reshape(-1, chunk["count"])
            for name in chunk["fields"]:
                width = getattr(layout, name).size
                own, columns = columns[:width], columns[width:]
                if name in fields:
                    arrays[name][rows] = own.T.reshape(arrays[name][rows].shape)
            start = rows.stop
    return StoredFits(numbers, replace(layout, failures=failures, **arrays))


def failure_counts(store: Store, run: Run, most: int = 5) -> dict[str, int]:
    """The commonest reasons why fits failed."""
    if not run.n_failed:
        return {}
    reason, count = schema.fits.c.failure, sa.func.count()
    query = sa.select(reason, count).where(schema.fits.c.run_id == run.id, reason.is_not(None))
    with store.reading() as connection:
        rows = connection.execute(query.group_by(reason).order_by(count.desc(), reason).limit(most))
        return {text: number for text, number in rows}
