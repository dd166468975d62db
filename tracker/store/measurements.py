"""Coverage measurements: one for each size that a run has been finished at."""

from collections import defaultdict
from typing import Any

import numpy as np
import sqlalchemy as sa

from covertrack.tracker.records.measurements import Curve, FirstHits, Measurement
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store import schema
from covertrack.tracker.store.connection import Store, now

_measurements = schema.measurements
_coverage = schema.coverage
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
