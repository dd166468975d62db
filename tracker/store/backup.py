"""Copying a store as it stood at one moment, even while others write to it."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from datetime import datetime
from itertools import count
from pathlib import Path

from covertrack.tracker.errors import InputError, StoreError
from covertrack.tracker.store.connection import Store, driver_of

_PAGES_BETWEEN_SIGNALS = 4096


def back_up(store: Store, destination: Path | None = None) -> Path:
    """Write a new file, whole or not at all. In a folder, by default the store's, it gets a dated name."""
    destination = (destination or store.path.parent).expanduser().resolve()
    if destination.is_dir():
        destination = _unused_name(store, destination)
    if destination.exists():
        raise InputError(f"{destination} exists, and a backup overwrites nothing. Choose another name.")
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-backup-", dir=destination.parent) as folder:
        partial = Path(folder) / destination.name
        with store.reading() as connection, closing(sqlite3.connect(partial)) as copy:
            try:
                driver_of(connection).backup(copy, pages=_PAGES_BETWEEN_SIGNALS, progress=lambda *_: None)
            except sqlite3.Error as error:
                raise StoreError(f"The backup to {destination} failed: {error}. Check the free space there.") from error
        shutil.copymode(store.path, partial)
        os.replace(partial, destination)
    return destination


def _unused_name(store: Store, folder: Path) -> Path:
    stem = f"{store.path.name}.{datetime.now():%Y-%m-%d}"
    # Not ending in .db, so that `db merge *.db` passes over it.
    return next(path for number in count(1) if not (path := folder / f"{stem}.{number}.backup").exists())
