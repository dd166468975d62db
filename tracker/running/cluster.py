"""Tasks on a Dask distributed cluster."""

import logging
import multiprocessing
import threading
import warnings
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

from covertrack.tracker.errors import CovertrackError, InputError, import_extra
from covertrack.tracker.running.processes import PackedJob, Processes

_log = logging.getLogger(__name__)

_SECONDS_TO_CONNECT = 20
_LOST_SCHEDULER = "The Dask scheduler was lost. What was committed is safe: repeat the command when it is back."


class _Site:
    """What a run keeps on each Dask worker. Dask drops it when the run ends or dies, and its processes go too."""

    def __init__(self, covertrack_version: str) -> None:
        self._version = covertrack_version
        self._is_same_version = covertrack_version == version("covertrack")
        self._processes = processes = Processes()
        self._file_of = lru_cache(maxsize=1)(lambda job: processes.pack(job.run))
        weakref.finalize(self, lambda close: threading.Thread(target=close).start(), self._processes.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Site, (self._version,)

    def run(self, job: PackedJob, item: Any, in_threads: bool, timeout: float | None) -> Any:
        if not self._is_same_version:
            raise CovertrackError(f"A Dask worker has covertrack {version('covertrack')}. Install {self._version}.")
        if in_threads:
            return job.run(item)
        # The user's code runs as it does locally: alone in a process, which can crash or be stopped.
        # Dask marks its workers as daemons, which Python would not allow to have children.
        multiprocessing.current_process().daemon = False
        return self._processes.run(self._file_of(job), item, timeout)


class ClusterManager(Protocol):
    """Such as dask-jobqueue's SLURMCluster. It brings its own TLS certificates."""

    @property
    def scheduler_address(self) -> str: ...


def _client_arguments(scheduler: str | ClusterManager) -> dict[str, object]:
    if not isinstance(scheduler, str):
        return {"address": scheduler}
    if "://" not in scheduler and Path(scheduler).is_file():
        return {"scheduler_file": scheduler}
    if "@" in scheduler or not scheduler.rpartition(":")[2].rstrip("/").isdecimal():
        raise InputError(
            "--scheduler takes an address such as tcp://node7:8786, or an existing scheduler file. "
            "Dask has no passwords; it takes TLS certificates from its own configuration."
        )
    return {"address": scheduler}


class Cluster:
    """A connection to a scheduler, given by its address, by the file that it wrote, or by its manager."""

    def __init__(self, scheduler: str | ClusterManager) -> None:
        self._dask = import_extra("distributed", "cluster")
        place = _client_arguments(scheduler)
        try:
            self._client = self._dask.Client(**place, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise CovertrackError(f"No Dask scheduler answers at {scheduler} ({error}). Check --scheduler.") from error
        if not self._client.nthreads():
            _log.warning("Waiting for workers to join the Dask scheduler.")
        # Tasks rather than scattered data, so that the scheduler can make them again when a worker dies.
        self._site = self._client.submit(_Site, version("covertrack"), pure=False)

    def close(self) -> None:
        self._client.close()

    def size(self) -> int:
        """The threads that the cluster has now."""
        if self._client.status != "running":
            raise CovertrackError(_LOST_SCHEDULER)
        try:
            return max(1, sum(self._client.nthreads().values()))
        except OSError as error:
            raise CovertrackError(_LOST_SCHEDULER) from error

    def submitter(self, job: PackedJob, in_threads: bool, timeout: float | None) -> Callable[[Any], Future[Any]]:
        shared = self._submit(PackedJob, job.content)

        def submit(item: Any) -> Future[Any]:
            outcome: Future[Any] = Future()
            outcome.set_running_or_notify_cancel()
            task = self._submit(_Site.run, self._site, shared, item, in_threads, timeout)
            task.add_done_callback(lambda done: self._settle(outcome, done))
            return outcome

        return submit

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            try:
                return self._client.submit(function, *arguments, pure=False)
            except self._dask.client.ClosedClientError as error:
                raise CovertrackError(_LOST_SCHEDULER) from error

    def _settle(self, outcome: Future[Any], task: Any) -> None:
        try:
            outcome.set_result(task.result())
        except self._dask.KilledWorker:
            # The user's code cannot kill a Dask worker, so the simulation is not to blame and must not fail.
            outcome.set_exception(
                CovertrackError(
                    "Dask's workers kept dying, perhaps for lack of memory or at their jobs' time limit. "
                    "What was committed is safe: repeat the command."
                )
            )
        except CovertrackError as error:
            outcome.set_exception(error)
        except BaseException as error:
            problem = f"A task failed on the Dask cluster: {error!r}. Its scheduler and workers need covertrack too."
            outcome.set_exception(CovertrackError(_LOST_SCHEDULER if task.cancelled() else problem))
