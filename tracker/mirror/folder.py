"""The folder beside a store that holds MLflow's database and files.

The few statements here go to MLflow's tables directly, for what its client cannot do, or cannot do
without a second of imports. pyproject.toml pins the version whose tables they read.
"""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from covertrack.tracker.mirror.entry import KEY_TAG, VERSION_TAG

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


@dataclass(frozen=True)
class MirroredRun:
    """Where an entry stands in MLflow. The version is empty while the run is half written."""

    key: str
    version: str
    experiment_id: str
    experiment: str
    run_id: str


@dataclass(frozen=True)
class MirrorFolder:
    path: Path

    @property
    def database(self) -> Path:
        return self.path / "mlflow.db"

    @property
    def artifacts(self) -> Path:
        return self.path / "artifacts"

    def runs(self) -> list[MirroredRun]:
        """The mirrored runs, oldest first; none if the database is missing or damaged."""
        try:
            with self._connection() as connection:
                rows = connection.execute(_ACTIVE_RUNS, (KEY_TAG, VERSION_TAG)).fetchall()
        except sqlite3.DatabaseError:
            return []
        return [MirroredRun(*map(str, row)) for row in rows]

    def is_usable(self) -> bool:
        """Whether the database exists and is MLflow's. A locked or unreadable one raises."""
        if not self.database.exists():
            return False
        try:
            with self._connection() as connection:
                connection.execute(_ACTIVE_RUNS + " LIMIT 1", (KEY_TAG, VERSION_TAG))
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname in ("SQLITE_ERROR", "SQLITE_CORRUPT", "SQLITE_NOTADB"):
                return False
            raise
        return True

    def replace_database(self, empty: Path) -> None:
        """Start again from a copy of an empty database, which appears whole or not at all."""
        partial = self.path / "mlflow.partial"
        shutil.copyfile(empty, partial)
        Path(f"{self.database}-journal").unlink(missing_ok=True)
        shutil.rmtree(self.artifacts, ignore_errors=True)
        partial.replace(self.database)

    def settle(self) -> None:
        """Point MLflow at this folder. It stores absolute paths, which a move or a copy leaves wrong."""
        root = {"root": self.artifacts.as_uri()}
        with self._connection() as connection, connection:
            query = "SELECT 1 FROM experiments WHERE artifact_location IS NOT :root"
            if connection.execute(query, root).fetchall():
                connection.execute("UPDATE experiments SET artifact_location = :root", root)
                connection.execute("UPDATE runs SET artifact_uri = :root || '/' || run_uuid || '/artifacts'", root)

    def purge(self, run_id: str) -> None:
        """Free a run's space. MLflow's own deletion only hides it."""
        with self._connection() as connection, connection:
            for table in ("metrics", "latest_metrics", "params", "tags", "runs"):
                connection.execute(f"DELETE FROM {table} WHERE run_uuid = ?", (run_id,))
        if run_id.isalnum():
            shutil.rmtree(self.artifacts / run_id, ignore_errors=True)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        # Writable even to read, so that SQLite can roll back what a killed writer left.
        uri = f"{self.database.as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, uri=True, timeout=PATIENCE_SECONDS)) as connection:
            yield connection
