"""The main job: run an experiment, measure it, and mirror it."""

from collections.abc import Sequence

from covertrack.analysis.comparison import Comparison, compare
from covertrack.analysis.measuring import record_measurement
from covertrack.analysis.mirroring import mirror_of, update_mirror
from covertrack.tracker.experiment.loading import ExperimentLike
from covertrack.tracker.experiment.planning import plan_runs
from covertrack.tracker.running.runner import Runner
from covertrack.tracker.running.workers import Workers
from covertrack.tracker.store.connection import StoreLike, open_store


def run(
    experiment: ExperimentLike,
    *,
    scenarios: Sequence[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    mirror: bool = True,
    progress: bool = False,
    store: StoreLike = None,
) -> Comparison:
    """Simulate, fit, store, measure and mirror each scenario. Repeating it resumes or extends the runs.

    Parameters
    ----------
    experiment : an experiment file, or a dictionary of the same shape.
    scenarios : run only these.
    workers : by default, one for each core.
    scheduler : the address of a Dask scheduler that does the work instead.
    mirror : without it, MLflow sees the runs at the next `sync`.
    """
    planned_runs = plan_runs(experiment, tuple(scenarios))
    finished = []
    with Workers(workers, scheduler) as pool:
        store = open_store(store, create=True)
        if mirror and (target := mirror_of(store)) is not None:
            target.start()
        for planned in planned_runs:
            finished.append(Runner(planned, store, pool, progress).run())
            record_measurement(store, finished[-1])
    if mirror:
        update_mirror(store, finished)
    return compare(finished, store=store)
