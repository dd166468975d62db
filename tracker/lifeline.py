"""Child processes that die with their parent, which holds the writing end of a pipe to each."""

import os
import subprocess
from typing import Any
from weakref import WeakSet

_held: WeakSet[Any] = WeakSet()


def die_with_parent(reading_end: int) -> None:
    """In a child that leads a session: end it, and any program that it starts, once the parent's end closes."""
    # A process rather than a thread, which compiled code that holds the GIL would keep from running.
    watch = "exec 3<&0; (read line <&3; kill -s KILL 0) &"
    subprocess.run(["/bin/sh", "-c", watch], stdin=reading_end, stdout=subprocess.DEVNULL, check=True)


def hold(writing_end: Any) -> None:
    """In the parent: keep its forks from holding the pipe open after its death."""
    _held.add(writing_end)


def _close_in_fork() -> None:
    for end in _held:
        end.close()


os.register_at_fork(after_in_child=_close_in_fork)
