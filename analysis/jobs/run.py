"""The main job: run an experiment, measure it, and mirror it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from covertrack.analysis.coverage.assessment import assessed
from covertrack.analysis.coverage.comparison import Comparison, compare
from covertrack.analysis.coverage.region_words import about_recentring, headline, side_by_side
from covertrack.analysis.coverage.regions import neyman_result
from covertrack.analysis.jobs.precision import checked_precision, run_to_precision
from covertrack.analysis.jobs.sync import mirror_of, update_mirror
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Table
from covertrack.analysis.stored_run import cautions_about
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.loading import ExperimentLike
from covertrack.tracker.running.emulating import ready_runs
from covertrack.tracker.running.runner import Runner
from covertrack.tracker.running.tasks import Part
from covertrack.tracker.running.workers import Workers
from covertrack.tracker.store.opening import StoreLike, open_store

if TYPE_CHECKING:
    from covertrack.tracker.running.cluster import ClusterManager

_MOST_CALIBRATED = 8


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
    finished = []
    with Workers(workers, scheduler) as pool:
        planned_runs = ready_runs(experiment, tuple(scenarios), pool, progress, must_be_trusted=False)
        store = open_store(store, create=True)
        if mirror and (target := mirror_of(store)) is not None:
            target.start()
            # Now, while MLflow loads on the other core; at the end it would be the only work left.
            import covertrack.analysis.output.plotting  # noqa: F401
        for planned in planned_runs:
            finished.append(assessed(store, run_to_precision(Runner(planned, store, pool, progress), precision)))
    if mirror:
        update_mirror(store, finished)
    return _led_by_neyman_regions(compare(finished, store=store))


def _led_by_neyman_regions(compared: Comparison) -> Comparison:
    # A long sweep's regions would bury the answer; `calibrate` gives any of them.
    few = compared.runs if len(compared.runs) <= _MOST_CALIBRATED else compared.runs[:1]
    if not (found := [each for run in few if (each := neyman_result(run))]):
        return compared
    recentred = (each for each in found if any(region.kind == "recentred" for region in each.published))
    treatments = dict.fromkeys(f"{each.run.title}: {about_recentring(each)}" for each in islice(recentred, 1))
    treatments |= dict.fromkeys(each.treatment for each in found if each.treatment)
    treatments |= dict.fromkeys(each.left_out for each in found if each.left_out)
    cautions = cautions_about(compared.runs)
    rest = [line for line in compared.words.splitlines() if line not in cautions]
    lines = [*cautions, *(headline(each.run, each) for each in found), *treatments, "", "Before calibration:", *rest]
    rows = [{"run": each.run.title} | row for each in found for row in side_by_side(each.contours)]
    shown = [Table(rows, "Regions of the observed data"), *compared.tables()]
    return replace(compared, words="\n".join(lines), shown=shown)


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
) -> Result:
    """Simulate and fit part ``number``, from 1 to ``n_parts``, of each scenario. `merge` joins the parts."""
    part, rows = Part(number, n_parts), []
    with Workers(workers, scheduler) as pool:
        for planned in ready_runs(experiment, tuple(scenarios), pool, progress, must_be_trusted=False):
            if not planned.count:
                raise InputError("Only a known number of simulations can be shared out. Give [simulations] a count.")
            store = open_store(store, create=True)
            run = Runner(planned, store, pool, progress, part).run()
            rows.append({"run": run.name, "state": run.state, "n": run.n, "n_failed": run.n_failed})
    return Result(
        content=rows, words=f"Part {number} of {n_parts} is done. Join the parts' stores with `covertrack db merge`."
    )
