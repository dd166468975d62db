"""A slow model's calls for one round of training: on all workers, each kept as soon as it is made."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.models.slow.library import Calls
from covertrack.tracker.models.slow.model import SlowModel
from covertrack.tracker.progress import progress_bar
from covertrack.tracker.running.tasks import Lost
from covertrack.tracker.running.workers import Workers

_SECONDS_WORTH_WORKERS, _SECONDS_FOR_A_TASK = 3.0, 0.2
# A task that takes this many times its usual time, and at least so many seconds, has hung.
_PATIENCE, _SHORTEST_TIMEOUT = 50, 600


@dataclass
class Calling:
    model: SlowModel
    workers: Workers
    progress: bool
    _seconds_here: float = 0.0

    def __call__(self, theta: Floats, title: str) -> Calls:
        """The answers at these points. None is asked for again."""
        known = self.model.calls()
        rows = {point.tobytes(): row for point, row in zip(known.theta, known.rows, strict=True)}
        tasks = self._tasks(np.unique(theta[[point.tobytes() not in rows for point in theta]], axis=0))
        reason, unsaved, n_good = "", list[Calls](), 0
        with progress_bar(title, sum(map(len, tasks)), self.progress) as advance:
            for made in self._made(tasks):
                rows |= {point.tobytes(): row for point, row in zip(made.theta, made.rows, strict=True)}
                reason, n_good = reason or made.reason, n_good + int((~made.failed).sum())
                unsaved.append(made)
                # Failures count only once a call has worked again, or a passing fault would be remembered for good.
                if not made.failed.all():
                    self.model.library.add(Calls.join(unsaved))
                    unsaved.clear()
                advance(len(made))
        if unsaved:
            if not n_good and self.model.caller(self.model.walk.calls.theta[:1]).failed.any():
                raise InputError(f"every call of the model fails now, even where it worked before: {reason}")
            self.model.library.add(Calls.join(unsaved))
        answers = np.array([rows[point.tobytes()] for point in theta]).reshape(len(theta), self.model.caller.width)
        return Calls(theta, answers, reason)

    @property
    def _seconds(self) -> float:
        return float(self.model.walk.seconds.max())

    def _tasks(self, theta: Floats) -> list[Floats]:
        """Points that differ only in fast parameters stay together, and in a row."""
        groups = Calls(theta, theta).groups(self.model.slow)
        order, together = np.argsort(groups, kind="stable"), int(np.clip(_SECONDS_FOR_A_TASK / self._seconds, 1, 16))
        return np.split(theta[order], np.flatnonzero(np.diff(groups[order] // together)) + 1) if len(theta) else []

    def _made(self, tasks: list[Floats]) -> Iterator[Calls]:
        caller, seconds, start = self.model.caller, self._seconds, self.model.seconds_to_start
        # A model in a process of its own is called from here, until that has cost as much as starting more would.
        self._seconds_here += seconds * sum(map(len, tasks))
        if start and not self.workers.are_remote and self._seconds_here < _SECONDS_WORTH_WORKERS + start:
            yield from map(caller, tasks)
            return
        timeout = max(_PATIENCE * 2 * seconds, _SHORTEST_TIMEOUT)
        for batch in self.workers.map(caller, enumerate(tasks), in_threads=False, timeout=timeout):
            for number, made in batch:
                task = tasks[number]
                if not isinstance(made, Lost):
                    yield made
                elif len(task) == 1:
                    yield self._lost(task, made)
                else:
                    yield from self._alone(task, timeout)

    def _alone(self, task: Floats, timeout: float) -> Iterator[Calls]:
        """One at a time, so that a crash costs only the call that caused it."""
        caller = self.model.caller
        for batch in self.workers.map(caller, enumerate(task[:, None]), in_threads=False, timeout=timeout):
            for row, made in batch:
                yield self._lost(task[row, None], made) if isinstance(made, Lost) else made

    def _lost(self, theta: Floats, lost: Lost) -> Calls:
        return Calls(theta, np.full((1, self.model.caller.width), np.nan), lost.reason)
