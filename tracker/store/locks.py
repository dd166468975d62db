"""Who is working on what. The system frees a dead process's lock, which is how a dead run is known."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from covertrack.tracker.store.connection import Store

_log = logging.getLogger(__name__)


def _lock_file(store: Store, name: str) -> Path:
    return store.path.with_name(f"{store.path.name}.locks") / name


@contextmanager
def holding(store: Store, name: str) -> Iterator[None]:
    """Be the only process at work on a run or a simulation set, after waiting for any other."""
    from filelock import FileLock, Timeout

    lock = FileLock(_lock_file(store, name))
    try:
        lock.acquire(timeout=1)
    except Timeout:
        _log.warning("Waiting for another process that is doing the same work.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_held(store: Store, name: str) -> bool:
    from filelock import FileLock, Timeout

    if not _lock_file(store, name).exists():
        return False
    try:
        with FileLock(_lock_file(store, name), blocking=False):
            return False
    except (Timeout, PermissionError):
        return True


def run_lock(identity: str) -> str:
    return f"run-{identity}"


def set_lock(identity: str) -> str:
    return f"simulations-{identity}"
