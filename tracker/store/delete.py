"""Deleting runs, with whatever only they use."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import sqlalchemy as sa

from covertrack.tracker.records.runs import Run
from covertrack.tracker.store import schema
from covertrack.tracker.store.connection import Store, driver_of
from covertrack.tracker.store.locks import holding, run_lock

_runs, _sets, _findings = schema.runs, schema.simulation_sets, schema.findings
# Each step needs as much free disk for its journal as it gives back.
_PAGES_FREED_AT_ONCE = 1024


@dataclass(frozen=True)
class Dependents:
    """What goes with some runs, and what stays because other runs use it."""

    finding_identities: tuple[str, ...]
    set_ids: tuple[int, ...]
    n_simulations: int
    n_simulations_kept: int


def dependents_of(store: Store, runs: Sequence[Run]) -> Dependents:
    with store.reading() as connection:
        return _dependents(connection, runs)


def delete_runs(store: Store, runs: Sequence[Run]) -> Dependents:
    """All of them or none."""
    with ExitStack() as locks:
        for identity, title in sorted({run.identity: run.title for run in runs}.items()):
            refusal = f"{title} is running, so nothing was deleted. Stop it first."
            locks.enter_context(holding(store, run_lock(identity), or_else=refusal))
        with store.writing() as connection:
            # Zeroing the freed pages would first copy them all to the journal.
            connection.exec_driver_sql("PRAGMA secure_delete = FAST").close()
            gone = _dependents(connection, runs)
            connection.execute(sa.delete(_findings).where(_findings.c.identity.in_(gone.finding_identities)))
            connection.execute(sa.delete(_runs).where(_runs.c.id.in_([run.id for run in runs])))
            connection.execute(sa.delete(_sets).where(_sets.c.id.in_(gone.set_ids)))
    _shrink(store)
    return gone


def _dependents(connection: sa.Connection, runs: Sequence[Run]) -> Dependents:
    run_ids, links, chunks = [run.id for run in runs], schema.finding_runs.c, schema.simulation_chunks.c
    used = {run.simulation_set_id for run in runs if run.simulation_set_id is not None}
    shared = used & set(connection.scalars(sa.select(_runs.c.simulation_set_id).where(_runs.c.id.not_in(run_ids))))
    resting = _findings.c.id.in_(sa.select(links.finding_id).where(links.run_id.in_(run_ids)))
    findings = connection.scalars(sa.select(_findings.c.identity).where(resting)).all()

    def size(set_ids: set[int]) -> int:
        return connection.scalar(sa.select(sa.func.sum(chunks["count"])).where(chunks.set_id.in_(set_ids))) or 0

    return Dependents(tuple(findings), tuple(used - shared), size(used - shared), size(shared))


def _shrink(store: Store) -> None:
    with store.reading() as connection:
        n_free = connection.exec_driver_sql("PRAGMA freelist_count").scalar_one()
    for _ in range(0, n_free, _PAGES_FREED_AT_ONCE):
        with store.writing() as connection:
            # The driver steps this statement only once, which frees one page.
            for _ in range(_PAGES_FREED_AT_ONCE):
                driver_of(connection).execute("PRAGMA incremental_vacuum(1)").close()
