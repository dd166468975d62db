"""A worker process of our own, which can crash or hang without harming the others."""

import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cloudpickle
import loky
import psutil
from threadpoolctl import threadpool_limits

from covertrack.tracker.running.tasks import Lost

# A worker may be killed from outside, so one death does not condemn its task.
_ATTEMPTS = 3
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclass(frozen=True)
class PackedJob:
    """A job as bytes, which each worker unpacks once."""

    content: bytes

    @classmethod
    def of(cls, job: Callable[[Any], Any]) -> "PackedJob":
        return cls(cloudpickle.dumps(job))

    def run(self, item: Any) -> Any:
        return _unpacked(self.content)(item)


@lru_cache(maxsize=1)
def _unpacked(content: bytes) -> Any:
    job = cloudpickle.loads(content)
    # BLAS rounds differently on several threads.
    threadpool_limits(1, "blas")
    return job


# In a worker: the job that its tasks belong to.
_installed: list[Callable[[Any], Any]] = []


def _install(job: PackedJob) -> None:
    _installed[:] = [_unpacked(job.content)]


def _run_installed(item: Any) -> Any:
    return _installed[0](item)


def _live_no_longer_than(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        for child in psutil.Process().children(recursive=True):
            child.kill()
        os._exit(1)

    # Ctrl-C is the parent's to handle, and whatever the user's code prints is no result.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)
    threading.Thread(target=watch, daemon=True).start()


class Process:
    """One process, started when first needed and again after it is lost. One thread uses it at a time."""

    def __init__(self) -> None:
        self._executor: Any = None
        self._job: PackedJob | None = None
        self._closed = False

    def run(self, job: PackedJob, item: Any, timeout: float | None) -> Any:
        for _ in range(_ATTEMPTS):
            if self._closed:
                break
            try:
                return self._ready_for(job).submit(_run_installed, item).result(timeout)
            except TimeoutError:
                self._stop()
                return Lost(f"it did not finish within the timeout of {timeout:g} s")
            except BrokenExecutor:
                self._stop()
        return Lost(f"its worker process died {_ATTEMPTS} times, by a crash or for lack of memory")

    def _ready_for(self, job: PackedJob) -> Any:
        executor = self._executor = self._executor or loky.ProcessPoolExecutor(
            1, initializer=_live_no_longer_than, initargs=(os.getpid(),), env=_ONE_THREAD
        )
        if self._job is not job:
            executor.submit(_install, job).result()
            self._job = job
        return executor

    def _stop(self) -> None:
        executor, self._executor, self._job = self._executor, None, None
        if executor is not None:
            executor.shutdown(kill_workers=True)

    def close(self) -> None:
        self._closed = True
        self._stop()
