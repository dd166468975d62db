"""Checking a store: SQLite's structure, each checksum, and that the tables agree with each other."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import sqlalchemy as sa

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import CovertrackError
from covertrack.tracker.records.fits import PER_FIT, PER_PARAMETER, Fits
from covertrack.tracker.records.ranges import missing
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store import schema
from covertrack.tracker.store.arrays import load_bundle
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.findings import load_findings
from covertrack.tracker.store.fits import StoredFits, fitted_numbers, load_fits
from covertrack.tracker.store.measurements import load_first_hits, load_measurement
from covertrack.tracker.store.runs import list_runs
from covertrack.tracker.store.simulations import load_simulations, simulated_numbers

# What reading raises when a stored value has the wrong size, type or syntax.
_UNREADABLE = (CovertrackError, ValueError, TypeError, LookupError, AttributeError)

Problem = tuple[str, str]
"""A place, and what is wrong there."""


def problems_in(store: Store) -> Iterator[Problem]:
    """Reads everything, in short transactions, so that a run can go on meanwhile."""
    try:
        if broken := list(_structure(store)):
            yield from (("the file", problem) for problem in broken)
            return
        runs = list_runs(store, superseded=True)
        load_findings(store)
        with store.reading() as connection:
            sets = connection.execute(sa.select(schema.simulation_sets)).all()
    except _UNREADABLE as error:
        yield "the file", _cause(error)
        return
    for each in sets:
        users = ", ".join(run.title for run in runs if run.simulation_set_id == each.id) or "no run"
        for problem in _simulations(store, each.id, each.n_data, len(each.parameters)):
            yield f"simulations of {users}", problem
    for name, copies in Counter((run.experiment, run.scenario) for run in runs if run.current).items():
        if copies > 1:
            yield "/".join(name), f"{copies} runs have this name"
    for run in runs:
        try:
            yield from ((run.title, problem) for problem in _run(store, run))
        except _UNREADABLE as error:
            yield run.title, _cause(error)


def _cause(error: Exception) -> str:
    """Without the advice to run this check."""
    return str(error).partition(" Run `")[0].rstrip(".")


def _structure(store: Store) -> Iterator[str]:
    with store.reading() as connection:
        yield from (line for line in connection.exec_driver_sql("PRAGMA integrity_check(20)").scalars() if line != "ok")
        for table in schema.metadata.tables.values():
            connection.execute(sa.select(table).limit(0))
        orphans = Counter((row[0], row[2]) for row in connection.exec_driver_sql("PRAGMA foreign_key_check"))
    yield from (f"{n:,} rows of {table} refer to missing {parent}" for (table, parent), n in orphans.items())


def _overlaps(what: str, chunks: list[range]) -> Iterator[str]:
    for first, second in pairwise(sorted(chunks, key=lambda numbers: numbers.start)):
        if second.start < first.stop:
            yield f"{what} {second.start} is stored twice"


def _simulations(store: Store, set_id: int, n_data: int, n_parameters: int) -> Iterator[str]:
    chunks = simulated_numbers(store, set_id)
    yield from _overlaps("simulation", chunks)
    for numbers in chunks:
        try:
            chunk = load_simulations(store, set_id, numbers)
            if (chunk.data.shape[1], chunk.truths.shape[1]) != (n_data, n_parameters):
                raise ValueError("They have the wrong size")
        except _UNREADABLE as error:
            yield f"numbers {numbers.start} to {numbers.stop - 1}: {_cause(error)}"


def _run(store: Store, run: Run) -> Iterator[str]:
    names = sa.select(schema.run_arrays.c.name).where(schema.run_arrays.c.run_id == run.id)
    with store.reading() as connection:
        bundles = connection.scalars(names).all()
    for name in bundles:
        load_bundle(store, run, name)
    hits = load_first_hits(store, run)
    if load_measurement(store, run) is not None and (hits is None or hits.shape[1] < run.n):
        yield "its measurement has the wrong size"
    chunks = fitted_numbers(store, run)
    yield from _overlaps("fit", chunks)
    stop = max((numbers.stop for numbers in chunks), default=0)
    simulated = simulated_numbers(store, run.simulation_set_id) if run.simulation_set_id else []
    for gap in missing([*simulated, *missing(chunks, stop)], stop):
        yield f"the simulations of fits {gap.start} to {gap.stop - 1} are missing"
    # A run at work gains fits between these reads, so its counts are judged only if they stood still.
    stored = load_fits(store, run)
    disagreements = list(_counts(run, chunks, stored)) or list(_readable_rows(store, run, stored))
    with store.reading() as connection:
        if connection.scalar(sa.select(schema.runs.c.n).where(schema.runs.c.id == run.id)) == run.n:
            yield from disagreements


def _counts(run: Run, chunks: list[range], stored: StoredFits) -> Iterator[str]:
    n, n_failed = sum(map(len, chunks)), len(stored.fits.failures)
    if (run.n, run.n_failed) != (n, n_failed):
        yield f"it counts {run.n:,} fits with {run.n_failed:,} failed, but holds {n:,} with {n_failed:,} failed"


def _readable_rows(store: Store, run: Run, stored: StoredFits) -> Iterator[str]:
    """The rows for SQL have no checksum, so each column's sum is held against the exact chunks."""
    fits, marginals = stored.fits, schema.marginals
    numbers: dict[str, Floats] = {"simulation": stored.simulations.astype(float)}
    whole = numbers | {name: getattr(fits, name) for name in PER_FIT}
    tables = [(schema.fits, sa.true(), whole)] + [
        (marginals, marginals.c.parameters == ",".join(region), numbers | _marginal_columns(fits, place))
        for place, region in enumerate(fits.regions)
        if len(region) == 1 or region != fits.joint
    ]
    if fits.joint:
        whole["tail"] = fits.tail[:, 0]
    for table, chosen, columns in tables:
        sums = [sa.func.total(sa.func.abs(table.c[name])) for name in columns]
        with store.reading() as connection:
            found = connection.execute(sa.select(sa.func.count(), *sums).where(table.c.run_id == run.id, chosen)).one()
        expected = [len(fits), *(np.nansum(np.abs(column)) for column in columns.values())]
        if not np.allclose(found, expected, rtol=1e-9, atol=0):
            yield f"its rows in the table {table.name} differ from its fits"


def _marginal_columns(fits: Fits, place: int) -> dict[str, Floats]:
    columns, region = {"tail": fits.tail[:, place]}, fits.regions[place]
    if len(region) == 1:
        columns |= {name: getattr(fits, name)[:, fits.parameters.index(region[0])] for name in PER_PARAMETER}
    return columns
