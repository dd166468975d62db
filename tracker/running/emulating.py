"""Giving a slow model an emulator that was checked for the runs that are to be fitted."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import CovertrackError, FitError, InputError
from covertrack.tracker.experiment.loading import ExperimentLike, origin
from covertrack.tracker.experiment.planning import PlannedRun, located, plan_runs
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.models.points import PointsModel
from covertrack.tracker.running.centring import scenario_to_centre, with_central_truths
from covertrack.tracker.running.workers import Workers

# The runs that will be fitted, for any form of an experiment's model.
Plan = Callable[[Setup], Iterable[PlannedRun]]


def ready_runs(
    source: ExperimentLike,
    scenarios: tuple[str, ...] = (),
    workers: Workers | None = None,
    progress: bool = False,
    *,
    must_be_trusted: bool = True,
) -> Iterator[PlannedRun]:
    """As `plan_runs`, and ready to be fitted."""
    first = next(checked := plan_runs(source, scenarios))
    if not (first.setup.needs_emulator or scenario_to_centre(first.setup)):
        return chain([first], checked)
    chosen = [(each.scenario, each.position) for each in chain([first], checked)]

    def plan(setup: Setup) -> Iterator[PlannedRun]:
        return (PlannedRun(setup, *each) for each in chosen)

    with located(origin(source)):
        setup = centred(first.setup, workers, progress)
        return plan(emulated(setup, plan, workers, progress, must_be_trusted=must_be_trusted))


def centred(setup: Setup, workers: Workers | None = None, progress: bool = False) -> Setup:
    """With truths in the middle of the observed posterior, if a pipeline's experiment names none."""
    if (scenario := scenario_to_centre(setup)) is None:
        return setup
    from threadpoolctl import threadpool_limits

    bare = emulated(
        setup.changed(simulations=None),
        lambda each: [PlannedRun(each, scenario)],
        workers,
        progress,
        must_be_trusted=False,
    )
    try:
        with threadpool_limits(1, "blas"):
            return with_central_truths(setup, PlannedRun(bare, scenario))
    except FitError as error:
        raise InputError(
            f"the observed data could not be fitted: {error}. To simulate all the same, give a truth."
        ) from error


def ready_run(source: ExperimentLike, scenario: str | None = None) -> PlannedRun:
    return next(ready_runs(source, () if scenario is None else (scenario,), progress=True))


def emulated(
    setup: Setup, plan: Plan, workers: Workers | None = None, progress: bool = False, *, must_be_trusted: bool = True
) -> Setup:
    """With an emulator from the cache, or else one that is trained now. Any other model stays as it is."""
    if not setup.needs_emulator:
        return setup
    from threadpoolctl import threadpool_limits

    from covertrack.tracker.running.teaching import Teacher

    with ExitStack() as held:
        held.enter_context(threadpool_limits(1, "blas"))
        ready = Teacher(setup, workers or held.enter_context(Workers()), progress).ready_for(plan)
    if must_be_trusted:
        _require_trust(ready)
    return ready


def answering_at(setup: Setup, point: Floats) -> Setup:
    """With a model that can be asked at and beside one point. A slow model is asked itself."""
    if not isinstance(setup.slow, PointsModel):
        return setup
    from covertrack.tracker.running.teaching import Teacher

    _require_trust(ready := Teacher(setup, Workers(1), False).ready_at(point))
    return ready


def _require_trust(setup: Setup) -> None:
    for each in filter(None, [setup.emulation, *setup.other_emulations.values()]):
        if not each.accuracy.is_trusted:
            raise CovertrackError(each.accuracy.words)
