"""Who is working on what. The system frees a dead process's lock, which is how a dead run is known."""

import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from covertrack.tracker.errors import StoreError
from covertrack.tracker.store.connection import Store

_log = logging.getLogger(__name__)

# Those who only look hold a lock for an instant, which is no reason to speak of waiting.
_QUIET_SECONDS = 1


def _lock_file(store: Store, name: str) -> Path:
    return store.path.with_name(f"{store.path.name}.locks") / quote(name, safe="")


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    """Closing the descriptor frees its lock."""
    descriptor = os.open(path, flags | os.O_NOFOLLOW, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _take(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def holding(store: Store, name: str, *, or_else: str | None = None) -> Iterator[None]:
    """Be the only process at work on a run or a simulation set: after waiting, or else fail with that message."""
    path = _lock_file(store, name)
    path.parent.mkdir(exist_ok=True)
    with _opened(path, os.O_RDWR | os.O_CREAT) as descriptor:
        speak_at = time.monotonic() + _QUIET_SECONDS
        while not _take(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > speak_at:
                if or_else is not None:
                    raise StoreError(or_else)
                _log.warning("Waiting for another process that is doing the same work.")
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            time.sleep(0.01)
        yield


def is_held(store: Store, name: str) -> bool:
    """It needs no permission to write, and any number of processes can ask at once."""
    try:
        with _opened(_lock_file(store, name), os.O_RDONLY) as descriptor:
            return not _take(descriptor, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False
    except PermissionError:
        return True


def run_lock(identity: str) -> str:
    return f"run-{identity}"


def set_lock(identity: str) -> str:
    return f"simulations-{identity}"
