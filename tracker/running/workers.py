"""Running one job on many items: in threads, in processes, or on a Dask cluster."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Self, TypeVar

from covertrack.tracker.errors import InputError
from covertrack.tracker.inputs.ledger import Activity, add_entries, take_entries
from covertrack.tracker.running.tasks import Lost

if TYPE_CHECKING:
    from covertrack.tracker.running.cluster import Cluster, ClusterManager
    from covertrack.tracker.running.processes import Processes

Key = TypeVar("Key")
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# Each commit waits for the disk, so results are gathered until the last one is this old.
_SECONDS_TO_GATHER = 0.1
_SECONDS_WORTH_SENDING = 0.3
_LARGEST_KEPT_ALLOCATION = 31 * 2**20
_MOST_WORKERS = 4096


def usable_cores() -> int:
    """The cores that this process may use. A cluster or a container may allow fewer than the machine has."""
    import loky

    return int(loky.cpu_count())


def _with_entries(job: Callable[[Item], Outcome], item: Item) -> tuple[Outcome, dict[str, Activity]]:
    """In a worker: the outcome, and what the user's code has read and cost."""
    return job(item), take_entries()


def _entered(result: tuple[Outcome, dict[str, Activity]] | Lost) -> Outcome | Lost:
    if isinstance(result, Lost):
        return result
    add_entries(result[1])
    return result[0]


class Workers:
    """A context in which workers are kept from one job to the next, and after which none is left."""

    def __init__(self, count: int | None = None, scheduler: "str | ClusterManager | None" = None) -> None:
        if count is not None and not 1 <= count <= _MOST_WORKERS:
            raise InputError(f"Use from 1 to {_MOST_WORKERS} workers, not {count}.")
        self.count = count or usable_cores()
        self._scheduler = scheduler
        self._cluster: Cluster | None = None
        self._processes: Processes | None = None
        self._cleanup = ExitStack()
        self._has_dear_work = False

    def __enter__(self) -> Self:
        if self._scheduler is not None:
            from covertrack.tracker.running.cluster import Cluster

            self._cluster = self._cleanup.enter_context(closing(Cluster(self._scheduler)))
        # Once it has freed one large block, glibc keeps smaller ones instead of faulting them in for each task.
        bytes(_LARGEST_KEPT_ALLOCATION)
        self._threads = ThreadPoolExecutor(self.count, "covertrack")
        self._cleanup.callback(self._threads.shutdown, wait=False, cancel_futures=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def are_remote(self) -> bool:
        return self._cluster is not None

    def map(
        self,
        job: Callable[[Item], Outcome],
        items: Iterable[tuple[Key, Item]],
        *,
        in_threads: bool,
        timeout: float | None = None,
        ahead: int = 0,
    ) -> Iterator[list[tuple[Key, Outcome | Lost]]]:
        """Batches of results, each with its item's key, as they finish.

        Items are drawn only as needed: two for each worker, and ``ahead`` more to work on during a commit.
        An exception from the job is raised here, after the results that came with it.
        """
        if not (first := list(islice(items := iter(items), 1))):
            return
        submit = self._submitter(job if in_threads else partial(_with_entries, job), in_threads, timeout)
        waiting = chain(first, items)
        running: dict[Future[Any], Key] = {}

        def top_up() -> None:
            room = 2 * (self._cluster.size() if self._cluster else self.count) + ahead - len(running)
            running.update({submit(item): key for key, item in islice(waiting, max(room, 0))})

        try:
            top_up()
            due = time.monotonic()
            while running:
                wait(running, return_when=FIRST_COMPLETED)
                if ahead:
                    wait(list(running)[: len(running) // 2], max(due - time.monotonic(), 0))
                    due = time.monotonic() + _SECONDS_TO_GATHER
                finished = {future: running.pop(future) for future in list(running) if future.done()}
                errors = [error for future in finished if (error := future.exception())]
                if not errors:
                    top_up()
                results = [(key, future.result()) for future, key in finished.items() if not future.exception()]
                yield results if in_threads else [(key, _entered(result)) for key, result in results]
                if errors:
                    raise errors[0]
        finally:
            for future in running:
                future.cancel()

    def started(self, job: Callable[[Item], Outcome], item: Item) -> Callable[[], Outcome]:
        """Begin on a worker. The function that is returned waits for the outcome."""
        future = self._submitter(partial(_with_entries, job), False, None)(item)
        return lambda: job(item) if isinstance(outcome := _entered(future.result()), Lost) else outcome

    def in_order(self, job: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
        """Here for as long as each item is quick, and the rest on the workers."""
        waiting, outcomes = iter(items), list[Outcome]()
        while self.count == 1 or not self._has_dear_work:
            if (item := next(waiting, None)) is None:
                return outcomes
            started = time.monotonic()
            outcomes.append(job(item))
            self._has_dear_work = time.monotonic() - started > _SECONDS_WORTH_SENDING
        rest = list(waiting)
        done = dict(chain.from_iterable(self.map(job, enumerate(rest), in_threads=False)))
        return outcomes + [job(item) if isinstance(each := done[key], Lost) else each for key, item in enumerate(rest)]

    def _submitter(
        self, job: Callable[[Any], Any], in_threads: bool, timeout: float | None
    ) -> Callable[[Any], Future[Any]]:
        if self._cluster is None and in_threads:
            return lambda item: self._threads.submit(job, item)
        from covertrack.tracker.running.processes import PackedJob, Processes

        if self._cluster is not None:
            return self._cluster.submitter(PackedJob.of(job), in_threads, timeout)
        processes = self._processes = self._processes or self._cleanup.enter_context(closing(Processes()))
        packed = processes.pack(job)
        return lambda item: self._threads.submit(processes.run, packed, item, timeout)
