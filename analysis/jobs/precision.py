"""Adding simulations until coverage is known well enough."""

import logging

import numpy as np

from covertrack.analysis.coverage.neyman import allowed_truths
from covertrack.analysis.coverage.run_maps import RunMaps
from covertrack.analysis.stats.stopping import growing_counts, map_error, simulations_for, widest_error
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker import limits
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.simulating import FromFile
from covertrack.tracker.experiment.truths import ListedTruths
from covertrack.tracker.records.runs import Run
from covertrack.tracker.running.runner import Runner
from covertrack.tracker.store.runs import run_of_plan

_log = logging.getLogger(__name__)

# How many a map will need is not known in advance, so without a count it stops here.
_MOST_FOR_A_MAP = 2_000_000
_MOST_TRUTHS_COUNTED_APART = 256


def checked_precision(precision: float | None) -> None:
    if precision is not None and not 0 < precision < 0.5:
        raise InputError(f"The precision {precision:g} is not between 0 and 0.5. For one point, write 0.01.")


def run_to_precision(runner: Runner, precision: float | None = None) -> Run:
    """Run to this precision, or else as the experiment says: to its precision within its count, or to its count."""
    planned, source = runner.planned, runner.planned.source
    settings = planned.setup.experiment.simulations
    if settings is None or source is None:
        if precision is not None:
            raise InputError("A precision needs simulations. Add a [simulations] table to the experiment.")
        return runner.run()
    target = precision or settings.precision
    if target is None or not planned.plan.regions:
        return runner.run()
    most = len(source.rows) if isinstance(source, FromFile) else None
    most = most if precision else settings.count or most
    n_truths = len(np.unique(source.truths.points, axis=0)) if isinstance(source.truths, ListedTruths) else 1
    if source.truths.mode == "spread" or n_truths > _MOST_TRUTHS_COUNTED_APART:
        run, reached = _grow_map(runner, target, most or _MOST_FOR_A_MAP)
    else:
        needed = n_truths * simulations_for(target)
        count = min(needed, most or needed)
        limits.SIMULATIONS.check(count, f"The precision {target:g}")
        run = runner.run(count)
        reached = widest_error(max(1, run.n // n_truths))
    if reached > target:
        _log.warning(
            "%s stopped at its limit of %s simulations, with a precision of %.2g and not %g. Raise simulations.count.",
            *(run.name, f"{run.n:,}", reached, target),
        )
    return run


def _grow_map(runner: Runner, target: float, most: int) -> tuple[Run, float]:
    known = run_of_plan(runner.store, runner.edition.plan)
    done = known.n if known else 0
    finished = [done] if known and done and known.state == "complete" else []
    ahead = [each for each in growing_counts(target, most) if each >= done + len(finished)]
    for count in [*finished, *ahead] or [done]:
        run = runner.run(count)
        if (reached := _precision_of_map(StoredRun.of(runner.store, run))) <= target:
            break
    return run, reached


def _precision_of_map(run: StoredRun) -> float:
    """That of the widest marginal that has a map, over the truths that the observed data allow."""
    maps = RunMaps(run)
    for region in (run.regions[0], run.widest_drawn):
        if mapped := maps.of(region):
            return map_error(mapped.worth(region, allowed_truths(run, mapped, run.posterior())))
    return 0.5
