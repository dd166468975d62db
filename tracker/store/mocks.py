"""Mocks that were fitted elsewhere: where each came from, so that it counts once."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from covertrack.tracker.arrays import Floats
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.records.runs import Run
from covertrack.tracker.records.simulations import Simulations
from covertrack.tracker.store import schema
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.fits import insert_fits
from covertrack.tracker.store.simulations import insert_simulations


@dataclass(frozen=True)
class Mock:
    """One ingested posterior: a name for people, and a digest of its content."""

    label: str
    digest: str
    notes: tuple[str, ...] = ()


def add_mocks(store: Store, run: Run, mocks: Sequence[Mock], truths: Floats, fits: Fits) -> None:
    """Append mocks, with their truths and summaries, after those that the run holds."""
    assert run.simulation_set_id is not None
    runs = schema.runs
    with store.writing() as connection:
        first = connection.execute(sa.select(runs.c.n).where(runs.c.id == run.id)).scalar_one()
        rows = [{"run_id": run.id, "simulation": first + row, **vars(mock)} for row, mock in enumerate(mocks)]
        connection.execute(sa.insert(schema.mocks), rows)
        insert_simulations(connection, run.simulation_set_id, [Simulations(first, truths[:, :0], truths)])
        insert_fits(connection, run.id, {first: fits})


def load_mocks(store: Store, run: Run) -> list[Mock]:
    """In the order of their simulation numbers. Empty for a run that was not ingested."""
    query = sa.select(schema.mocks).where(schema.mocks.c.run_id == run.id).order_by(schema.mocks.c.simulation)
    with store.reading() as connection:
        return [Mock(row.label, row.digest, tuple(row.notes)) for row in connection.execute(query)]
