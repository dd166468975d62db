"""Opening a mirror, and creating it safely when several processes try at once."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from mlflow.tracking import MlflowClient
from mlflow.version import VERSION
from sqlalchemy import URL

from covertrack.tracker.cache import cache_folder
from covertrack.tracker.mirror.address import ServerAddress
from covertrack.tracker.mirror.folder import PATIENCE_SECONDS, MirrorFolder
from covertrack.tracker.mirror.writer import RunWriter


@contextmanager
def open_mirror(target: Path | ServerAddress) -> Iterator[RunWriter]:
    """A writer for a team's server, or for a folder, which it then has to itself."""
    if isinstance(target, ServerAddress):
        with _environment(target.login):
            yield RunWriter(MlflowClient(target.url), None)
    else:
        with locked_folder(target) as folder:
            yield RunWriter(MlflowClient(database_uri(folder.database)), folder)


@contextmanager
def locked_folder(path: Path) -> Iterator[MirrorFolder]:
    """The folder, locked, with a sound database that knows where it is."""
    folder = MirrorFolder(path)
    path.mkdir(exist_ok=True)
    with FileLock(path / "lock", timeout=2 * PATIENCE_SECONDS):
        if not folder.is_usable():
            with _empty_database() as empty:
                folder.replace_database(empty)
        folder.settle()
        yield folder


def database_uri(database: Path) -> str:
    return URL.create("sqlite", database=str(database)).render_as_string()


@contextmanager
def _empty_database() -> Iterator[Path]:
    """MLflow takes seconds to build its tables, so the user's cache keeps a copy."""
    cached = MirrorFolder(cache_folder() / f"mlflow-{VERSION}")
    if os.access(cached.database, os.R_OK) and cached.is_usable():
        yield cached.database
        return
    with tempfile.TemporaryDirectory(prefix="covertrack-") as scratch:
        built = Path(scratch) / "mlflow.db"
        MlflowClient(database_uri(built))
        with suppress(OSError):  # A compute node's home folder may be read-only.
            cached.path.mkdir(parents=True, exist_ok=True)
            with FileLock(cached.path / "lock", timeout=PATIENCE_SECONDS):
                cached.replace_database(built)
        yield built


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Keep one server's login from being sent to the next."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
