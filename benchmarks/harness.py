"""Timing a command or a call, by the wall clock and with its peak memory."""

import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

PUBLISHED_DATA = Path(os.environ.get("COVERTRACK_DATA", Path(__file__).parents[2] / "shared" / "data"))


@dataclass(frozen=True)
class Cost:
    """Wall seconds, and the peak resident memory of the process and its children."""

    seconds: float
    megabytes: float = math.nan


@dataclass(frozen=True)
class Case:
    """One row of the table. ``target`` is the least that the peer's time over ours should be."""

    name: str
    ours: Cost
    peer_name: str = ""
    peer: Cost | None = None
    target: float = 2.0


@contextmanager
def scratch() -> Iterator[Path]:
    """Work in an empty folder."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield Path(folder)


def _watched(work: Callable[[], object], processes: Callable[[], list[psutil.Process]]) -> Cost:
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while True:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in processes()))
            if done.wait(0.25):
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    started = time.perf_counter()
    try:
        work()
        seconds = time.perf_counter() - started
    finally:
        done.set()
        watcher.join()
    return Cost(seconds, peak / 2**20)


def time_call(call: Callable[[], object], repeats: int = 1) -> Cost:
    """The best of some repeats, in this process."""
    return min((_watched(call, lambda: [psutil.Process()]) for _ in range(repeats)), key=lambda cost: cost.seconds)


def time_python(*arguments: object, repeats: int = 1, before: Callable[[], object] = lambda: None) -> Cost:
    """The best of some repeats of a whole Python process, each after an untimed ``before``."""
    costs = []
    for _ in range(repeats):
        before()
        # Otherwise the first commit would wait for whatever was written before it.
        os.sync()
        others = set(psutil.Process().children(recursive=True))
        command = [sys.executable, *map(str, arguments)]
        costs.append(
            _watched(
                lambda command=command: subprocess.run(command, check=True, stdout=subprocess.DEVNULL),
                lambda others=others: list(set(psutil.Process().children(recursive=True)) - others),
            )
        )
    return min(costs, key=lambda cost: cost.seconds)


def time_command(*arguments: object, repeats: int = 1, before: Callable[[], object] = lambda: None) -> Cost:
    """The same for one covertrack command."""
    return time_python("-m", "covertrack", *arguments, repeats=repeats, before=before)
