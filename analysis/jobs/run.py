"""The main job: run an experiment, measure it, and mirror it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.comparison import Comparison, compare
from covertrack.analysis.coverage.neyman import NeymanRegions, neyman_regions
from covertrack.analysis.jobs.precision import checked_precision, run_to_precision
from covertrack.analysis.jobs.sync import mirror_of, update_mirror
from covertrack.analysis.results.result import Table
from covertrack.tracker.experiment.loading import ExperimentLike
from covertrack.tracker.experiment.planning import plan_runs
from covertrack.tracker.records.runs import Run
from covertrack.tracker.running.runner import Runner
from covertrack.tracker.running.workers import Workers
from covertrack.tracker.store.arrays import load_posterior
from covertrack.tracker.store.connection import Store, StoreLike, open_store

if TYPE_CHECKING:
    from covertrack.tracker.running.cluster import ClusterManager

_MOST_CALIBRATED = 8


@dataclass(frozen=True)
class CalibratedComparison(Comparison):
    """Runs over many truths, led by the Neyman regions of their observed data."""

    regions: tuple[NeymanRegions, ...]

    def summary(self) -> str:
        treatments = dict.fromkeys(each.treatment for each in self.regions if each.treatment)
        lines = [*(each.headline() for each in self.regions), *treatments]
        return "\n".join([*lines, "", "Before calibration:", super().summary()])

    def tables(self) -> list[Table]:
        rows = [{"run": each.run.title} | row for each in self.regions for row in each.side_by_side()]
        return [Table(rows, "Regions of the observed data"), *super().tables()]


def run(
    experiment: ExperimentLike,
    *,
    scenarios: Sequence[str] = (),
    precision: float | None = None,
    workers: int | None = None,
    scheduler: "str | ClusterManager | None" = None,
    mirror: bool = True,
    progress: bool = False,
    store: StoreLike = None,
) -> Comparison:
    """Simulate, fit, store, measure and mirror each scenario. Repeating it resumes or extends the runs.

    Parameters
    ----------
    experiment : an experiment file, or a dictionary of the same shape.
    scenarios : run only these.
    precision : add simulations until the 95% interval of coverage is at most this much either way.
        It takes the place of the file's ``count`` and ``precision``.
    workers : by default, one for each core.
    scheduler : a Dask cluster, or the address of its scheduler, that does the work instead.
    mirror : without it, MLflow sees the runs at the next `sync`.
    """
    checked_precision(precision)
    planned_runs = plan_runs(experiment, tuple(scenarios))
    finished = []
    with Workers(workers, scheduler) as pool:
        store = open_store(store, create=True)
        if mirror and (target := mirror_of(store)) is not None:
            target.start()
            # Now, while MLflow loads on the other core; at the end it would be the only work left.
            import covertrack.analysis.output.plotting  # noqa: F401
        for planned in planned_runs:
            finished.append(run_to_precision(Runner(planned, store, pool, progress), precision))
            measuring.record_measurement(store, finished[-1])
    if mirror:
        update_mirror(store, finished)
    compared = compare(finished, store=store)
    # A long sweep's regions would bury the answer; `calibrate` gives any of them.
    few = compared.runs if len(compared.runs) <= _MOST_CALIBRATED else compared.runs[:1]
    regions = tuple(filter(None, (_regions_of(store, each) for each in few)))
    return CalibratedComparison(**vars(compared), regions=regions) if regions else compared


def _regions_of(store: Store, run: Run) -> NeymanRegions | None:
    if measuring.has_one_calibration(run) or (posterior := load_posterior(store, run)) is None:
        return None
    mapped = measuring.map_of(store, run)
    return neyman_regions(store, run, mapped, posterior) if mapped else None
