"""Simulation sets, kept exactly, in chunks."""

from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.errors import InputError
from covertrack.tracker.records.runs import Run
from covertrack.tracker.records.simulations import Simulations, SimulationSet
from covertrack.tracker.records.traces import family_of
from covertrack.tracker.store import schema
from covertrack.tracker.store.blobs import pack, unpack
from covertrack.tracker.store.connection import Store

_sets = schema.simulation_sets
_chunks = schema.simulation_chunks


def register_set(store: Store, simulation_set: SimulationSet) -> int:
    """The set's number in this store, made if it is new."""
    with store.writing() as connection:
        known = connection.scalar(sa.select(_sets.c.id).where(_sets.c.identity == simulation_set.identity))
        return int(known or connection.execute(sa.insert(_sets).values(vars(simulation_set))).lastrowid)


def set_of(store: Store, run: Run) -> SimulationSet:
    with store.reading() as connection:
        row = connection.execute(sa.select(_sets).where(_sets.c.id == run.simulation_set_id)).first()
    if row is None:
        raise InputError(f"{run.title} has no simulations. Add a [simulations] table to its experiment file.")
    return SimulationSet(row.identity, tuple(row.parameters), row.n_data)


def sets_of_family(store: Store, family: str) -> dict[str, int]:
    """The numbers of the sets that have the same settings, by identity, the newest first."""
    query = sa.select(_sets.c.identity, _sets.c.id).where(_sets.c.identity.startswith(family))
    with store.reading() as connection:
        rows = connection.execute(query.order_by(_sets.c.id.desc()))
        return {identity: set_id for identity, set_id in rows if family_of(identity) == family}


def simulated_numbers(store: Store, set_id: int) -> list[range]:
    """Which simulations are stored."""
    query = sa.select(_chunks.c.first, _chunks.c["count"]).where(_chunks.c.set_id == set_id)
    with store.reading() as connection:
        return [range(first, first + count) for first, count in connection.execute(query)]


def add_simulations(store: Store, set_id: int, chunks: Sequence[Simulations]) -> None:
    with store.writing() as connection:
        insert_simulations(connection, set_id, chunks)


def insert_simulations(connection: sa.Connection, set_id: int, chunks: Sequence[Simulations]) -> None:
    for chunk in chunks:
        row = {"set_id": set_id, "first": chunk.first, "count": len(chunk), "failures": chunk.failures}
        connection.execute(sa.insert(_chunks), row | {"truths": pack(chunk.truths), "data": pack(chunk.data)})


def load_simulations(store: Store, set_id: int, numbers: range) -> Simulations:
    """Consecutive simulations, all of which must be stored."""
    in_set = _chunks.c.set_id == set_id
    start = sa.select(sa.func.max(_chunks.c.first)).where(in_set, _chunks.c.first <= numbers.start)
    query = sa.select(_chunks).where(in_set, _chunks.c.first.between(start.scalar_subquery(), numbers[-1]))
    with store.reading() as connection:
        rows = connection.execute(query.order_by(_chunks.c.first)).mappings().all()
    parts = [
        Simulations(
            row["first"],
            unpack(row["data"], row["count"]),
            unpack(row["truths"], row["count"]),
            {int(number): reason for number, reason in row["failures"].items()},
        ).within(numbers)
        for row in rows
    ]
    if sum(map(len, parts)) != len(numbers):
        raise InputError(f"Simulations {numbers.start} to {numbers[-1]} are not all in the store.")
    return Simulations.join(parts)


def load_truths(store: Store, run: Run, numbers: Integers) -> dict[str, Floats]:
    """Each parameter's truth in the given simulations of a run, without reading their data."""
    names = set_of(store, run).parameters
    truths = np.full((int(numbers.max(initial=-1)) + 1, len(names)), np.nan)
    query = sa.select(_chunks.c.first, _chunks.c["count"], _chunks.c.truths)
    query = query.where(_chunks.c.set_id == run.simulation_set_id, _chunks.c.first < len(truths))
    with store.reading() as connection:
        for first, count, blob in connection.execute(query):
            truths[first : first + count] = unpack(blob, count)[: len(truths) - first]
    return dict(zip(names, truths[numbers].T, strict=True))
