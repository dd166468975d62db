"""The folder beside a store that holds MLflow's database and files."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType
from mlflow.version import VERSION
from sqlalchemy import URL

from covertrack.tracker.cache import cache_folder
from covertrack.tracker.mirror.listing import DATABASE_NAME, PATIENCE_SECONDS, runs_in
from covertrack.tracker.mirror.writer import RunWriter


@dataclass(frozen=True)
class MirrorFolder:
    path: Path

    @property
    def database(self) -> Path:
        return self.path / DATABASE_NAME

    @property
    def artifacts(self) -> Path:
        return self.path / "artifacts"

    @contextmanager
    def opened(self, still_at_work: Callable[[], None] = lambda: None) -> Iterator[RunWriter]:
        """A writer that has the folder to itself, with a sound database that knows where it is."""
        self.path.mkdir(exist_ok=True)
        with FileLock(self.path / "lock", timeout=2 * PATIENCE_SECONDS):
            if runs_in(self.database) is None:
                self._rebuild([], still_at_work)
            writer = self._writer(self.database)
            if any(each.artifact_location != writer.location for each in _in_use(writer, ViewType.ALL)):
                self._rebuild(_in_use(writer, ViewType.ACTIVE_ONLY), still_at_work)
            yield writer

    def purge(self) -> None:
        """Free the space of deleted runs, which MLflow has only hidden."""
        writer, uri = self._writer(self.database), database_uri(self.database)
        numbers = [each.experiment_id for each in writer.experiments(ViewType.ALL)]
        if writer.client.search_runs(numbers, run_view_type=ViewType.DELETED_ONLY, max_results=1):
            from mlflow.cli import gc

            gc.main(["--backend-store-uri", uri, "--tracking-uri", uri], standalone_mode=False)

    def _writer(self, database: Path) -> RunWriter:
        return RunWriter(MlflowClient(database_uri(database)), self.artifacts.as_uri())

    def _rebuild(self, kept: list[Experiment], still_at_work: Callable[[], None]) -> None:
        """Copy these experiments to a new database, which appears whole or not at all.

        MLflow stores where each run's files are, and has no call to change that after a move.
        """
        partial, copies = self.path / "mlflow.partial", set()
        _write_empty_database(partial)
        for experiment in kept:
            for copy in self._writer(partial).copy(experiment, self._writer(self.database), self.artifacts):
                copies.add(copy)
                still_at_work()
        Path(f"{self.database}-journal").unlink(missing_ok=True)
        partial.replace(self.database)
        for files in self.artifacts.glob("*"):
            if files.name not in copies:
                shutil.rmtree(files, ignore_errors=True)


def database_uri(database: Path) -> str:
    return URL.create("sqlite", database=str(database)).render_as_string()


def _in_use(writer: RunWriter, view: int) -> list[Experiment]:
    """All but MLflow's own first experiment, as long as that is empty."""
    return [each for each in writer.experiments(view) if each.experiment_id != "0" or writer.client.search_runs(["0"])]


def _write_empty_database(path: Path) -> None:
    """MLflow takes seconds to build its tables, so the user's cache keeps a copy."""
    Path(f"{path}-journal").unlink(missing_ok=True)
    cached = cache_folder() / f"mlflow-{VERSION}" / DATABASE_NAME
    if os.access(cached, os.R_OK) and runs_in(cached) is not None:
        shutil.copyfile(cached, path)
        return
    with tempfile.TemporaryDirectory(prefix="covertrack-") as scratch:
        built = Path(scratch, DATABASE_NAME)
        MlflowClient(database_uri(built))
        shutil.copyfile(built, path)
    with suppress(OSError):  # A compute node's home folder may be read-only.
        cached.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(cached.with_name("lock"), timeout=PATIENCE_SECONDS):
            shutil.copyfile(path, cached.with_suffix(".partial")).replace(cached)
