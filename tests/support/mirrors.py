"""Entries to mirror, and a look at what MLflow then holds."""

import sqlite3
from contextlib import closing

import psutil

from covertrack.tracker.mirror.entry import MirrorEntry


def entry(key="a", power=1.0, **changes):
    fields = {
        "experiment": "survey",
        "name": key,
        "version": "1",
        "state": "finished",
        "params": {"seed": "1"},
        "metrics": {"coverage_68": 0.68**power},
        "curves": {"calibration/joint": [(step, (step / 100) ** power) for step in range(1, 100)]},
    }
    return MirrorEntry(key=key, **(fields | changes))


def mlflow_rows(mirror, query):
    with closing(sqlite3.connect(mirror.folder / "mlflow.db")) as connection, connection:
        return connection.execute(query).fetchall()


def has_ended(process):
    """Whether a psutil process is gone. A container may have nothing that reaps orphans."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
