"""How significant a point is in the observed posterior, as labelled and by simulation at that point."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from covertrack.analysis.coverage.assessment import assessed
from covertrack.analysis.coverage.null_point import null_point
from covertrack.analysis.coverage.varied_truths import rounded_text
from covertrack.analysis.levels import DEFAULT_CONFIDENCE, MOST_NAMED, checked_confidence
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, cell_text
from covertrack.analysis.stats.coverage import clopper_pearson
from covertrack.analysis.stats.significance import sigma_of, significance_text, simulated_significance
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.experiment.loading import ExperimentLike
from covertrack.tracker.experiment.planning import PlannedRun, plan_run
from covertrack.tracker.experiment.scenarios import Scenario
from covertrack.tracker.experiment.schema import SimulationSettings, TruthSettings
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.experiment.simulating import FromFile
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.posterior import has_many_pairs
from covertrack.tracker.running.editions import plan_in
from covertrack.tracker.running.emulating import emulated
from covertrack.tracker.running.fitting import fit_observed_at_truth
from covertrack.tracker.running.runner import Runner
from covertrack.tracker.running.workers import Workers
from covertrack.tracker.store.opening import StoreLike, open_store

_DEFAULT_COUNT = 10_000
_LONGEST_NAME = 200
_SMALLEST_TAIL = 2.0**-53
# Any statistic gives a valid p-value, so tails that are too small to quote still rank the simulations.
_ORDERED_BEYOND = 1e-3


@dataclass(frozen=True, kw_only=True)
class Tension(Result):
    """A point's p-value by simulation, with its interval, beside the posterior's own.

    Attributes
    ----------
    run, truth
        The stored simulations at the point, and their whole truth.
    nominal_p
        The observed posterior's mass at lower density than the point.
    n_extreme
        Simulations that put their truth at least as far out. Failed fits are among them.
    """

    run: StoredRun
    truth: dict[str, float]
    nominal_p: float
    n_extreme: int
    p: float
    interval: tuple[float, float]


def _row(run: StoredRun, tail: float, limit: float, n_extreme: int, confidence: float) -> Row:
    """``limit`` is the smallest tail that the observed fit resolves."""
    lower, upper = map(float, clopper_pearson(n_extreme, run.n, confidence))
    # Past what the fit resolves the count may be too high, so only the upper end holds.
    lower, nominal_p = 0.0 if tail < limit else lower, max(tail, limit)
    return (
        {"nominal_p": nominal_p, "nominal_sigma": _sigma(nominal_p), "nominal_is_limit": tail < limit}
        | simulated_significance(n_extreme, run.n, lower, upper)
        | {"n": run.n, "n_extreme": n_extreme, "n_failed": run.n_failed}
    )


def _in_words(row: Row) -> str:
    point = rounded_text({name: row["truth"][name] for name in row["parameters"]})
    others = {name: value for name, value in row["truth"].items() if name not in row["parameters"]}
    nominal = f"{'more than ' * row['nominal_is_limit']}{row['nominal_sigma']:.2f} sigma"
    words = f"The point {point} is nominally {nominal} away. By simulation there it is {significance_text(row)}: "
    how_many = f"{'at most ' * row['nominal_is_limit']}{row['n_extreme']:,}" if row["n_extreme"] else "none"
    words += f"{how_many} of {row['n']:,} simulations are as extreme as the observed data."
    if row["n_failed"]:
        words += f" That counts {row['n_failed']:,} failed fits as extreme."
    if not row["n_extreme"]:
        words += " More simulations would raise the limit."
    return f"{words} The simulations take {rounded_text(others)}." if others else words


def _sigma(p: float) -> float:
    return sigma_of(math.log(p))


def tension(
    experiment: ExperimentLike,
    at: Mapping[str, float],
    *,
    scenario: str | None = None,
    params: Sequence[str] | None = None,
    count: int | None = None,
    confidence: float = DEFAULT_CONFIDENCE,
    workers: int | None = None,
    progress: bool = False,
    store: StoreLike = None,
) -> Tension:
    """How far the observed data lie from a point, nominally and by simulating there. The result is stored.

    Parameters
    ----------
    at : the point, in sampled or derived parameters. The simulations give the others their best fit to the
        observed data at that point.
    scenario : by default the first.
    params : the marginal in which to judge it; by default that of the parameters in ``at``.
    count : how many simulations; by default the experiment's, or 10,000. A larger one extends them.
    """
    checked_confidence(confidence)
    given = plan_run(experiment, scenario)
    _check_request(given, at, count)
    given = _ready(given, progress, _observed_at(given, at))
    measuring, region = _measuring(given, at, params)
    planned = _planned_at(measuring, at, null_point(given, at), count or given.count or _DEFAULT_COUNT)
    planned.check()
    planned = _ready(planned, progress)
    place, observed = planned.plan.regions.index(region), fit_observed_at_truth(planned)
    store = open_store(store, create=True)
    with Workers(workers) as pool:
        run = assessed(store, Runner(planned, store, pool, progress).run())
    run.require_sound_mocks()
    tail, limit = float(observed.tail[0, place]), float(np.fmax(observed.resolution[0], _SMALLEST_TAIL))
    tails = np.nan_to_num(run.fits().fits.tail[:, place]).clip(_ORDERED_BEYOND * limit)
    n_extreme = int((tails <= max(tail, _ORDERED_BEYOND * limit)).sum())
    point = {"parameters": list(region), "truth": run.whole_truth}
    row: Row = {"run": run.title} | point | _row(run, tail, limit, n_extreme, confidence)
    return Tension(
        kind="tension",
        words="\n".join([*[run.assessment.outlier] * run.assessment.misfits, _in_words(row)]),
        method="the rank of the point's credibility in the observed posterior, among simulations at the point",
        inputs=point | {"confidence": confidence},
        content=[row],
        shown=[],
        drawing={"curve": _curve(tails), "about": [plan_in(store, given).identity]},
        metrics={key: row[key] for key in ("nominal_sigma", "p", "sigma", "sigma_lower")},
        run_ids=(run.id,),
        run=run,
        interval=(row["p_lower"], row["p_upper"]),
        **{key: row[key] for key in ("truth", "nominal_p", "n_extreme", "p")},
    ).saved(store)


def _check_request(planned: PlannedRun, at: Mapping[str, float], count: int | None) -> None:
    setup = planned.setup
    if not at:
        raise InputError("Give the point, as in --at w0=-1,wa=0.")
    for name, value in at.items():
        if name not in (known := [*setup.parameters, *setup.derived]):
            raise InputError(f"The experiment has no parameter '{name}'. {suggestion(name, known)}")
        if not math.isfinite(value):
            raise InputError(f"The point has {name} = {value}. Give a number.")
    if setup.observed is None:
        raise InputError("A tension is between a point and observed data. Give data.observed in the experiment.")
    if isinstance(planned.source, FromFile):
        raise InputError("Simulations from a file cannot be moved to another truth. Give a model or a simulator.")
    if count is not None and count < 1:
        raise InputError(f"The count must be at least 1, not {count}.")
    limits.SIMULATIONS.check(count or 0, "The count")
    prior = planned.assumptions.prior
    for name, (low, high) in zip(prior.parameters, prior.bounds, strict=True):
        if name in at and not low <= at[name] <= high:
            raise InputError(f"The prior of {name}, {low:g} to {high:g}, excludes {at[name]:g} whatever the data.")


def _observed_at(planned: PlannedRun, at: Mapping[str, float]) -> list[Scenario]:
    sampled = {name: value for name, value in at.items() if name in planned.setup.parameters}
    return [planned.scenario, planned.scenario.model_copy(update={"fixed": planned.scenario.fixed | sampled})]


def _ready(planned: PlannedRun, progress: bool, observed_in: Sequence[Scenario] = ()) -> PlannedRun:
    """With any emulator checked for this run, or else for the observed data in some scenarios."""

    def plan(setup: Setup) -> list[PlannedRun]:
        return [PlannedRun(setup.changed(simulations=None), each) for each in observed_in] or [
            replace(planned, setup=setup)
        ]

    return (
        replace(planned, setup=emulated(planned.setup, plan, progress=progress))
        if planned.setup.needs_emulator
        else planned
    )


def _measuring(planned: PlannedRun, at: Mapping[str, float], params: Sequence[str] | None) -> tuple[PlannedRun, Region]:
    """The marginal to judge in. Its simulations measure it alone, where the experiment does not or measures many."""
    setup, regions = planned.setup, planned.plan.regions
    names = [params] if isinstance(params, str) else params or [name for name in planned.measured if name in at] or at
    is_known = set(names) <= {*planned.assumptions.prior.parameters, *setup.derived}
    if is_known and len(names) <= 2 and (has_many_pairs(regions) or set(names) not in map(set, regions)):
        planned = PlannedRun(setup.changed(measure=tuple(names)), planned.scenario)
    return planned, planned.plan.region_of(list(names))


def _planned_at(planned: PlannedRun, at: Mapping[str, float], truth: dict[str, float], count: int) -> PlannedRun:
    """The scenario with simulations at this truth, in an experiment of its own so that comparisons stay clean."""
    experiment = planned.setup.experiment
    name = f"{planned.scenario.name} at {cell_text(truth)}"
    if len(truth) > MOST_NAMED or experiment.measure:
        # Two questions must not share a name, or the second would supersede the first.
        told = dict(list(at.items())[:MOST_NAMED])
        name = f"{planned.scenario.name[: _LONGEST_NAME // 4]} at {cell_text(told)}"[: _LONGEST_NAME - 10]
        name += f" ({digest(truth, experiment.measure)[:6]})"
    scenario = planned.scenario.model_copy(update={"name": name[:_LONGEST_NAME], "truth": {}})
    settings = {"count": count, "truths": TruthSettings(points=(truth,)), "model": None, "precision": None}
    simulations = (experiment.simulations or SimulationSettings(count=count)).model_copy(update=settings)
    title = f"{experiment.name}-tension"[-_LONGEST_NAME:]
    return PlannedRun(planned.setup.changed(name=title, simulations=simulations, scenarios=(scenario,)), scenario)


def _curve(tails: Floats) -> Row:
    """The share of simulations beyond each nominal significance."""
    ranks = np.unique(np.geomspace(1, len(tails), 120).round().astype(int))
    return {"nominal_sigma": list(map(_sigma, np.sort(tails)[ranks - 1].tolist())), "share": ranks / len(tails)}
