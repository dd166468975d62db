"""Adding to one store what another has. Nothing is overwritten, and the other store is only read."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sa

from covertrack.tracker.records.runs import Run
from covertrack.tracker.store import schema
from covertrack.tracker.store.arrays import load_bundle, save_bundle
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.counterparts import counterpart, join_traces
from covertrack.tracker.store.findings import load_findings
from covertrack.tracker.store.locks import holding, run_lock, set_lock
from covertrack.tracker.store.runs import find_run, list_runs, run_of_plan, set_metrics, set_note, set_tags
from covertrack.tracker.store.simulations import register_set
from covertrack.tracker.store.traces import BUNDLE_PREFIX, load_traces
from covertrack.tracker.store.transfer import Conflict, Transfer, agree

_runs = schema.runs


@dataclass
class MergedRun:
    """What became of one run of the other store. ``run`` is None if its numbers were in conflict."""

    title: str
    run: Run | None = None
    is_new: bool = False
    n_fits: int = 0
    conflicts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class MergedStore:
    runs: list[MergedRun]
    n_findings: int
    finding_conflicts: list[str]


def merge_store(target: Store, source: Store) -> MergedStore:
    """It commits in steps that each leave a sound store, so an interrupted merge is finished by repeating it."""
    transfer = Transfer(source, target)
    merged = {run.id: _merge_run(transfer, run) for run in list_runs(source, superseded=True)}
    new_ids = {old: each.run.id for old, each in merged.items() if each.run is not None}
    return MergedStore(list(merged.values()), *_merge_findings(transfer, new_ids))


def _merge_run(transfer: Transfer, theirs: Run) -> MergedRun:
    source, target, merged = transfer.source, transfer.target, MergedRun(theirs.title)
    with ExitStack() as locks:
        traces = load_traces(source, theirs)
        identity, simulation_set = counterpart(source, target, theirs, traces)
        locks.enter_context(holding(target, run_lock(identity)))
        ours, set_id = run_of_plan(target, replace(theirs, identity=identity)), None
        if simulation_set is not None:
            locks.enter_context(holding(target, set_lock(simulation_set.identity)))
            set_id = register_set(target, simulation_set)
        try:
            add_fits = transfer.prepare(theirs, ours, set_id)
        except Conflict as conflict:
            merged.conflicts.append(f"{conflict}, so nothing of this run was merged")
            return merged
        merged.is_new = ours is None
        ours = ours or _insert_run(transfer, theirs, identity, set_id)
        join_traces(target, ours, traces, has_other_work=not merged.is_new)
        merged.conflicts += _merge_annotations(target, theirs, ours)
        merged.n_fits = add_fits(ours)
        grown = find_run(target, ours)
        merged.conflicts += _merge_arrays(transfer, theirs, grown)
        _merge_measurements(transfer, theirs, grown)
        _settle_state(target, theirs, ours, grown.n)
    merged.run = find_run(target, ours)
    if theirs.current and not merged.run.current:
        merged.conflicts.append(f"its name belongs to a run with other inputs, so it is kept as run {ours.id}")
    return merged


def _row(store: Store, table: sa.Table, row_id: int) -> dict[str, Any]:
    """All but its number, which means nothing in another store."""
    with store.reading() as connection:
        row = connection.execute(sa.select(table).where(table.c.id == row_id)).mappings().one()
    return {name: value for name, value in row.items() if name != "id"}


def _insert_run(transfer: Transfer, theirs: Run, identity: str, set_id: int | None) -> Run:
    row = _row(transfer.source, _runs, theirs.id) | {"simulation_set_id": set_id, "n": 0, "n_failed": 0}
    namesakes = (_runs.c.experiment == theirs.experiment, _runs.c.scenario == theirs.scenario, _runs.c.current)
    with transfer.target.writing() as connection:
        name_is_free = connection.scalar(sa.select(_runs.c.id).where(*namesakes)) is None
        row |= {"identity": identity, "state": "running", "current": theirs.current and name_is_free}
        run_id = connection.execute(sa.insert(_runs), row).lastrowid
    return find_run(transfer.target, run_id)


def _settle_state(target: Store, theirs: Run, ours: Run, n: int) -> None:
    n_requested = max(theirs.n_requested, ours.n_requested)
    # A run to a precision, or of ingested mocks, is complete at whatever size it reached.
    is_complete = any(run.state == "complete" and run.n == n for run in (theirs, ours)) or 0 < n_requested <= n
    error = None if is_complete else ours.error or theirs.error
    state = "complete" if is_complete else "failed" if error else "partial"
    with target.writing() as connection:
        values = {"state": state, "error": error, "n_requested": n_requested}
        connection.execute(sa.update(_runs).where(_runs.c.id == ours.id).values(values))


def _merge_arrays(transfer: Transfer, theirs: Run, ours: Run) -> list[str]:
    table, conflicts = schema.run_arrays, []
    with transfer.source.reading() as connection:
        names = connection.scalars(sa.select(table.c.name).where(table.c.run_id == theirs.id)).all()
    for name in (each for each in names if not each.startswith(BUNDLE_PREFIX)):
        offered, held = load_bundle(transfer.source, theirs, name), load_bundle(transfer.target, ours, name)
        assert offered is not None
        # One that names a number of fits was made from them, and is out of date with any other number.
        if offered.description.get("n", ours.n) != ours.n:
            continue
        if held is None or held.description.get("n", ours.n) != ours.n:
            save_bundle(transfer.target, ours, name, offered)
        elif not agree(offered.arrays, held.arrays):
            conflicts.append(f"its stored '{name}' differs; this store's was kept")
    return conflicts


def _merge_annotations(target: Store, theirs: Run, ours: Run) -> list[str]:
    if new := {key: value for key, value in theirs.tags.items() if key not in ours.tags}:
        set_tags(target, ours, new)
    if theirs.note and not ours.note:
        set_note(target, ours, theirs.note)
    pairs = {f"tag {key}": (value, ours.tags.get(key)) for key, value in theirs.tags.items()}
    return [
        f"its {what} is '{offered}' there; this store's '{held}' was kept"
        for what, (offered, held) in (pairs | {"note": (theirs.note, ours.note)}).items()
        if offered and held and offered != held
    ]


def _merge_measurements(transfer: Transfer, theirs: Run, ours: Run) -> None:
    measurements, coverage = schema.measurements, schema.coverage
    if not transfer.keeps_numbers(theirs, ours):
        return
    if theirs.n == ours.n:
        # Metrics describe the fits, so ours are out of date if the present ones were never measured here.
        kept = ours.metrics if ours.verdict is not None or theirs.verdict is None else {}
        set_metrics(transfer.target, ours, {key: value for key, value in theirs.metrics.items() if key not in kept})
    sizes = sa.select(measurements.c.n, measurements.c.id)
    with transfer.source.reading() as connection:
        offered = connection.execute(sizes.where(measurements.c.run_id == theirs.id, measurements.c.n <= ours.n)).all()
    with transfer.target.reading() as connection:
        held = set(connection.scalars(sizes.where(measurements.c.run_id == ours.id)))
    for old_id in (old_id for n, old_id in offered if n not in held):
        head = _row(transfer.source, measurements, old_id) | {"run_id": ours.id}
        with transfer.source.reading() as connection:
            rows = connection.execute(sa.select(coverage).where(coverage.c.measurement_id == old_id)).mappings().all()
        with transfer.target.writing() as connection:
            new_id = connection.execute(sa.insert(measurements), head).lastrowid
            connection.execute(sa.insert(coverage), [{**row, "measurement_id": new_id} for row in rows])


def _merge_findings(transfer: Transfer, new_ids: dict[int, int]) -> tuple[int, list[str]]:
    held = {stored.identity: stored.finding for stored in load_findings(transfer.target)}
    n_added, conflicts = 0, []
    for stored in load_findings(transfer.source):
        finding = stored.finding
        if not set(finding.run_ids) <= new_ids.keys():
            conflicts.append(f"'{finding.title}' rests on a run that was not merged")
        elif stored.identity not in held:
            row = _row(transfer.source, schema.findings, stored.id)
            with transfer.target.writing() as connection:
                finding_id = connection.execute(sa.insert(schema.findings), row).lastrowid
                for position, run_id in enumerate(finding.run_ids):
                    link = {"finding_id": finding_id, "position": position, "run_id": new_ids[run_id]}
                    connection.execute(sa.insert(schema.finding_runs), link)
            n_added += 1
        elif not agree(finding.metrics, held[stored.identity].metrics):
            conflicts.append(f"'{finding.title}' differs; this store's was kept")
    return n_added, conflicts
