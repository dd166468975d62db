"""Finding and opening a store."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from covertrack.tracker.errors import InputError
from covertrack.tracker.store.connection import APPLICATION_ID, Store, foreign_error, revision_of
from covertrack.tracker.store.schema import REVISION

STORE_VARIABLE = "COVERTRACK_STORE"
StoreLike = Store | str | os.PathLike[str] | None


def store_path(store: StoreLike = None) -> Path:
    """The given path, or ``COVERTRACK_STORE``, or ``covertrack.db`` in the working directory."""
    if isinstance(store, Store):
        return store.path
    return Path(store or os.environ.get(STORE_VARIABLE) or "covertrack.db").expanduser().resolve()


def open_store(store: StoreLike = None, *, create: bool = False) -> Store:
    """Open a store, bringing an older one up to date. Only ``create`` makes a new one."""
    if isinstance(store, Store):
        return store
    path = store_path(store)
    if path.is_dir():
        raise InputError(f"{path} is a folder. A store is one file, such as {path / 'covertrack.db'}.")
    if create:
        path.parent.mkdir(parents=True, exist_ok=True)
    opened = Store(path)
    revision = None
    if path.exists():
        _refuse_if_foreign_with_log(path)
        with opened.reading() as connection:
            revision = revision_of(connection, path)
    if revision is None and not create:
        raise InputError(
            f"There is no store at {path}. Make one with `covertrack run` or `covertrack demo`, "
            "or name yours with --store."
        )
    if revision != REVISION:
        from covertrack.tracker.store.upgrade import upgrade

        upgrade(opened, revision)
    return opened


def _refuse_if_foreign_with_log(path: Path) -> None:
    """Opening a database in the usual way would write its write-ahead log into it."""
    if Path(f"{path}-wal").exists():
        uri = f"{path.as_uri()}?immutable=1"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as untouched:
            if untouched.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
                raise foreign_error(path)
