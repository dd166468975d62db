"""A worker process of our own, which can crash or hang without harming the others."""

import itertools
import multiprocessing
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import lru_cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle
import loky
from threadpoolctl import threadpool_limits

from covertrack.tracker import lifeline
from covertrack.tracker.errors import CovertrackError
from covertrack.tracker.running.tasks import Lost

# A worker may be killed from outside, so one death does not condemn its task.
_ATTEMPTS = 3
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# By default loky restarts a worker that grows by 300 MB, as one does when it loads a large job.
_ENVIRONMENT = _ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}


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
    return _on_one_thread(cloudpickle.loads(content))


def _on_one_thread(job: Any) -> Any:
    # BLAS rounds differently on several threads.
    threadpool_limits(1, "blas")
    return job


class JobFile:
    """A job on disk, for as long as a task may need it. A pipe would hold several copies of a large one in memory."""

    def __init__(self, job: Callable[[Any], Any], path: Path) -> None:
        self.path = path
        weakref.finalize(self, path.unlink, missing_ok=True)
        with path.open("wb") as stream:
            cloudpickle.dump(job, stream)


@lru_cache(maxsize=1)
def _loaded(file: Path) -> Any:
    with file.open("rb") as stream:
        return _on_one_thread(cloudpickle.load(stream))


def _load(file: Path) -> None:
    _loaded(file)


def _run_from(file: Path, item: Any) -> Any:
    return _loaded(file)(item)


def _start_worker(reading_end: Connection) -> None:
    # In a session of its own it also leaves Ctrl-C to the parent.
    os.setsid()
    lifeline.die_with_parent(reading_end.fileno())
    # Whatever the user's code prints is no result.
    os.dup2(2, 1)


class Process:
    """One process, started when first needed and again after it is lost. One thread runs tasks on it at a time."""

    def __init__(self) -> None:
        self._executor: Any = None
        self._job: Path | None = None
        self._lifeline: tuple[Connection, ...] = ()
        self._closed = False
        self._lock = threading.Lock()

    def run(self, job: Path, item: Any, timeout: float | None) -> Any:
        for _ in range(_ATTEMPTS):
            try:
                if self._job != job:
                    self._submit(_load, job).result()
                    self._job = job
                future = self._submit(partial(_run_from, job), item)
                if wait([future], timeout).done:
                    return future.result()
                self._stop()
                return Lost(f"it did not finish within the timeout of {timeout:g} s")
            except BrokenExecutor:
                self._stop()
        return Lost(f"its worker process died {_ATTEMPTS} times, by a crash or for lack of memory")

    def _submit(self, function: Callable[[Any], Any], argument: Any) -> Any:
        with self._lock:
            if self._closed:
                raise CovertrackError("The workers were stopped.")
            if self._executor is None:
                self._lifeline = multiprocessing.Pipe(duplex=False)
                lifeline.hold(self._lifeline[1])
                self._executor = loky.ProcessPoolExecutor(
                    1, initializer=_start_worker, initargs=self._lifeline[:1], env=_ENVIRONMENT
                )
            return self._executor.submit(function, argument)

    def _stop(self) -> None:
        with self._lock:
            if self._executor is not None:
                self._executor.shutdown(kill_workers=True)
            for end in self._lifeline:
                end.close()
            self._executor = self._job = None

    def close(self) -> None:
        self._closed = True
        self._stop()


class Processes:
    """As many processes as there are threads that use them at once."""

    def __init__(self) -> None:
        self._idle: list[Process] = []
        self._all = ExitStack()
        self._folder = self._all.enter_context(TemporaryDirectory(prefix="covertrack-jobs-"))
        self._numbers = itertools.count()
        self._closed = False
        self._lock = threading.Lock()

    def pack(self, job: Callable[[Any], Any]) -> JobFile:
        return JobFile(job, Path(self._folder, str(next(self._numbers))))

    def run(self, job: JobFile, item: Any, timeout: float | None) -> Any:
        with self._lock:
            if self._closed:
                raise CovertrackError("The workers were stopped.")
            process = self._idle.pop() if self._idle else self._all.enter_context(closing(Process()))
        try:
            return process.run(job.path, item, timeout)
        finally:
            self._idle.append(process)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._all.close()
