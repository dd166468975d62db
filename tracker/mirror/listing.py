"""The one query that reads MLflow's tables directly. pyproject.toml pins the version that has them.

Its client needs two seconds to load and a millisecond for each run, and retries a damaged file for minutes.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from covertrack.tracker.mirror.entry import KEY_TAG, VERSION_TAG, MirroredRun

DATABASE_NAME = "mlflow.db"
PATIENCE_SECONDS = 60

_ACTIVE_RUNS = """
    SELECT identity.value, coalesce(version.value, ''), runs.experiment_id, experiments.name, runs.run_uuid
    FROM runs
    JOIN experiments USING (experiment_id)
    JOIN tags AS identity ON identity.run_uuid = runs.run_uuid AND identity.key = ?
    LEFT JOIN tags AS version ON version.run_uuid = runs.run_uuid AND version.key = ?
    WHERE runs.lifecycle_stage = 'active' AND experiments.lifecycle_stage = 'active'
    ORDER BY runs.start_time
"""


def runs_in(database: Path) -> list[MirroredRun] | None:
    """Oldest first, or None if the file is missing or damaged. A locked or unreadable one raises."""
    if not database.exists():
        return None
    try:
        # Writable, so that SQLite can roll back what a killed writer left.
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True, timeout=PATIENCE_SECONDS)) as reader:
            return [MirroredRun(*map(str, row)) for row in reader.execute(_ACTIVE_RUNS, (KEY_TAG, VERSION_TAG))]
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname in ("SQLITE_ERROR", "SQLITE_CORRUPT", "SQLITE_NOTADB"):
            return None
        raise
