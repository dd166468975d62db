"""Tasks on a Dask distributed cluster."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self

from covertrack.tracker.errors import CovertrackError, import_extra
from covertrack.tracker.running.processes import PackedJob

_SECONDS_TO_CONNECT = 20


class Cluster:
    def __init__(self, address: str) -> None:
        distributed = import_extra("distributed", "cluster")
        try:
            self._client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError) as error:
            raise CovertrackError("The Dask scheduler does not answer. Check --scheduler.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def size(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def submitter(self, job: PackedJob, timeout: float | None) -> Callable[[Any], Future[Any]]:
        # As a task rather than scattered data, so that the scheduler can remake it when a worker dies.
        shared = self._client.submit(PackedJob, job.content)
        executor = self._client.get_executor(pure=False)
        return lambda item: executor.submit(PackedJob.run, shared, item)
