"""What the processes that load MLflow have in common."""

import os
import sys
import threading
import time
from typing import BinaryIO


def attach_to_parent() -> BinaryIO:
    """Arrange to die with the parent, and return a channel to it that stray printing cannot reach."""
    threading.Thread(target=_exit_when_orphaned, args=(int(sys.argv[1]),), daemon=True).start()
    channel = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return channel


def _exit_when_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(0)
