"""Coverage measurements: one for each size that a run has been finished at."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from covertrack.tracker.records.measurements import Assessment, Curve, FirstHits, Measurement
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store import schema
from covertrack.tracker.store.arrays import POSTERIOR
from covertrack.tracker.store.blobs import pack_named
from covertrack.tracker.store.connection import Store, now

_measurements = schema.measurements
_coverage = schema.coverage
_ASSESSMENT = "assessment"
# Its stored fields, in the order that the record takes them.
_ASSESSED = ("obstacle", "outlier", "misfits", "is_correctable", "remarks", "at_worst")
# Each column of the coverage table, and the array of a curve that it holds.
_COLUMNS = {
    "level": "levels",
    "covered": "covered",
    "coverage": "coverage",
    "lower": "lower",
    "upper": "upper",
    "corrected_level": "corrected",
    "guaranteed_level": "guaranteed",
}


def _of(run_id: int, n: int) -> sa.ColumnElement[bool]:
    return (_measurements.c.run_id == run_id) & (_measurements.c.n == n)


def save_measurement(store: Store, run: Run, measurement: Measurement, first_hits: FirstHits) -> None:
    first = measurement.curves[0]
    head = {name: getattr(measurement, name) for name in ("confidence", "verdict", "explanation")}
    head |= {"run_id": run.id, "n": first.n, "n_failed": first.n_failed, "created": now()}
    with store.writing() as connection:
        connection.execute(sa.delete(_measurements).where(_of(run.id, first.n)))
        saved = connection.execute(sa.insert(_measurements), head | {"first_hits": first_hits.tobytes()})
        rows = [
            {"measurement_id": saved.lastrowid, "parameters": ",".join(curve.parameters)}
            | dict(zip(_COLUMNS, values, strict=True))
            for curve in measurement.curves
            for values in zip(*(getattr(curve, name).tolist() for name in _COLUMNS.values()), strict=True)
        ]
        connection.execute(sa.insert(_coverage), rows)


def load_measurement(store: Store, run: Run) -> Measurement | None:
    """The measurement of all the fits that the run holds, if it was made."""
    columns = [column for column in _measurements.c if column.name != "first_hits"]
    by_region: dict[str, list[Any]] = defaultdict(list)
    with store.reading() as connection:
        head = connection.execute(sa.select(*columns).where(_of(run.id, run.n))).first()
        if head is None:
            return None
        query = sa.select(_coverage.c.parameters, *(_coverage.c[name] for name in _COLUMNS))
        query = query.where(_coverage.c.measurement_id == head.id).order_by(_coverage.c.parameters, "level")
        for parameters, *values in connection.execute(query):
            by_region[parameters].append(values)
    curves = []
    for region in run.regions:
        levels, covered, _, *limits_and_levels = np.array(by_region[",".join(region)], dtype=float).T
        curves.append(Curve(region, head.n, head.n_failed, levels, covered.astype(np.int64), *limits_and_levels))
    return Measurement(tuple(curves), head.confidence, head.verdict, head.explanation)


def load_first_hits(store: Store, run: Run) -> FirstHits | None:
    """Shape (n_regions, n): what a paired comparison needs, at a byte for each fit."""
    with store.reading() as connection:
        blob = connection.scalar(sa.select(_measurements.c.first_hits).where(_of(run.id, run.n)))
    return None if blob is None else np.frombuffer(blob, dtype=np.uint8).reshape(len(run.regions), -1)


def save_assessment(store: Store, run: Run, assessment: Assessment, rules: int, has_posterior: bool) -> None:
    """Last of what is stored of a measurement, since it vouches for the rest. Earlier ones lose any lowered level."""
    own = _coverage.c.measurement_id.in_(
        sa.select(_measurements.c.id).where(_measurements.c.run_id == run.id, _measurements.c.n < run.n)
    )
    raised = {
        name: sa.func.max(_coverage.c[name], _coverage.c.level) for name in ("corrected_level", "guaranteed_level")
    }
    about = {"n": run.n, "rules": rules, "has_posterior": has_posterior} | {
        name: getattr(assessment, name) for name in _ASSESSED
    }
    row = {"run_id": run.id, "name": _ASSESSMENT, "description": about, "arrays": pack_named({})}
    with store.writing() as connection:
        connection.execute(sa.update(_coverage).where(own).values(raised))
        connection.execute(sa.insert(schema.run_arrays).prefix_with("OR REPLACE"), row)


def load_assessments(store: Store, runs: Sequence[Run], rules: int) -> dict[int, Assessment]:
    """By run number: those made by these rules, of the fits and the observed posterior that each run holds now."""
    arrays = schema.run_arrays.c
    chosen = [arrays.run_id.between(min(run.id for run in runs), max(run.id for run in runs))] if runs else []
    with store.reading() as connection:
        observed = set(connection.scalars(sa.select(arrays.run_id).where(arrays.name == POSTERIOR, *chosen)))
        query = sa.select(arrays.run_id, arrays.description).where(arrays.name == _ASSESSMENT, *chosen)
        known = {row.run_id: row.description for row in connection.execute(query)}
    return {
        run.id: Assessment(*(about[name] for name in _ASSESSED))
        for run in runs
        if (about := known.get(run.id))
        and (about["n"], about["rules"], about["has_posterior"]) == (run.n, rules, run.id in observed)
    }
