"""Bayes factors, forecasts and other results, with their inputs and the runs they rest on."""

from collections import defaultdict
from dataclasses import dataclass

import sqlalchemy as sa

from covertrack.tracker.digests import digest, plain
from covertrack.tracker.records.measurements import Finding
from covertrack.tracker.store import schema
from covertrack.tracker.store.connection import Store, now

_findings = schema.findings
_links = schema.finding_runs


@dataclass(frozen=True)
class StoredFinding:
    id: int
    identity: str
    created: str
    finding: Finding


def save_finding(store: Store, finding: Finding) -> int:
    """Store a result and return its number. Asking the same of the same fits again renews it in place."""
    runs = schema.runs
    row = {"title": finding.title, "metrics": finding.metrics, "results": finding.values}
    with store.writing() as connection:
        about = sa.select(runs.c.experiment, runs.c.scenario, runs.c.identity, runs.c.n)
        basis = [tuple(connection.execute(about.where(runs.c.id == each)).one()) for each in finding.run_ids]
        identity = digest(finding.kind, plain(finding.inputs), basis)
        known: int | None = connection.scalar(sa.select(_findings.c.id).where(_findings.c.identity == identity))
        if known is not None:
            connection.execute(sa.update(_findings).where(_findings.c.id == known).values(row))
            return known
        new = {"identity": identity, "kind": finding.kind, "inputs": finding.inputs, "created": now()}
        finding_id = connection.execute(sa.insert(_findings), row | new).lastrowid
        for position, run_id in enumerate(finding.run_ids):
            connection.execute(sa.insert(_links), {"finding_id": finding_id, "position": position, "run_id": run_id})
    return finding_id


def load_findings(store: Store, kind: str | None = None, run_id: int | None = None) -> list[StoredFinding]:
    """Oldest first: all of them, or those of one kind, or those that rest on one run."""
    conditions = [] if kind is None else [_findings.c.kind == kind]
    if run_id is not None:
        conditions.append(_findings.c.id.in_(sa.select(_links.c.finding_id).where(_links.c.run_id == run_id)))
    run_ids = defaultdict(list)
    with store.reading() as connection:
        rows = connection.execute(sa.select(_findings).where(*conditions).order_by(_findings.c.id)).all()
        chosen = _links.c.finding_id.in_(sa.select(_findings.c.id).where(*conditions))
        for link in connection.execute(sa.select(_links).where(chosen).order_by(_links.c.position)):
            run_ids[link.finding_id].append(link.run_id)
    return [
        StoredFinding(
            row.id,
            row.identity,
            row.created,
            Finding(row.kind, row.title, row.inputs, row.results, _numbers(row.metrics), tuple(run_ids[row.id])),
        )
        for row in rows
    ]


def _numbers(metrics: dict[str, float | None]) -> dict[str, float]:
    return {key: value for key, value in metrics.items() if value is not None}
