"""One job's share of an experiment, for job arrays."""

from collections.abc import Sequence

from covertrack.analysis.results.result import Rows
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.loading import ExperimentLike
from covertrack.tracker.experiment.planning import plan_runs
from covertrack.tracker.running.runner import Runner
from covertrack.tracker.running.tasks import Part
from covertrack.tracker.running.workers import Workers
from covertrack.tracker.store.opening import StoreLike, open_store


def run_part(
    experiment: ExperimentLike,
    number: int,
    n_parts: int,
    *,
    scenarios: Sequence[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    store: StoreLike = None,
) -> Rows:
    """Simulate and fit part ``number``, from 1 to ``n_parts``, of each scenario. `merge` joins the parts."""
    part, planned_runs, rows = Part(number, n_parts), plan_runs(experiment, tuple(scenarios)), []
    with Workers(workers, scheduler) as pool:
        for planned in planned_runs:
            if not planned.count:
                raise InputError("Only a known number of simulations can be shared out. Give [simulations] a count.")
            store = open_store(store, create=True)
            run = Runner(planned, store, pool, progress, part).run()
            rows.append({"run": run.name, "state": run.state, "n": run.n, "n_failed": run.n_failed})
    return Rows(rows, f"Part {number} of {n_parts} is done. Join the parts' stores with `covertrack db merge`.")
