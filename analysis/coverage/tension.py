"""How significant a point is in the observed posterior, as labelled and by simulation at that point."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.varied_truths import rounded_text
from covertrack.analysis.levels import checked_confidence
from covertrack.analysis.results.result import Result, Row, Table, cell_text
from covertrack.analysis.stats.coverage import clopper_pearson
from covertrack.analysis.stats.significance import sigma_of
from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.experiment.loading import ExperimentLike
from covertrack.tracker.experiment.planning import PlannedRun, plan_run
from covertrack.tracker.experiment.schema import SimulationSettings, TruthSettings
from covertrack.tracker.experiment.simulating import FromFile
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import Finding
from covertrack.tracker.records.runs import Run
from covertrack.tracker.running.fitting import fit_observed, fit_observed_at_truth
from covertrack.tracker.running.runner import Runner
from covertrack.tracker.running.workers import Workers
from covertrack.tracker.store.findings import save_finding
from covertrack.tracker.store.opening import StoreLike, open_store
from covertrack.tracker.store.runs import find_run

TENSION = "tension"
_DEFAULT_COUNT = 10_000
_LONGEST_NAME = 200
_SMALLEST_TAIL = 2.0**-53
# Any statistic gives a valid p-value, so tails that are too small to quote still rank the simulations.
_ORDERED_BEYOND = 1e-3


@dataclass(frozen=True)
class Tension(Result):
    """A point's p-value, and its equivalent in standard deviations of a two-sided Gaussian.

    Attributes
    ----------
    run, truth
        The stored simulations at the point, and their whole truth.
    nominal_p
        The observed posterior's mass at lower density than the point; at most this if ``nominal_is_limit``.
    n_extreme
        Simulations that put their truth at least as far out. Failed fits are among them.
    """

    run: Run
    parameters: Region
    truth: dict[str, float]
    nominal_p: float
    nominal_is_limit: bool
    n_extreme: int
    confidence: float

    @property
    def p(self) -> float:
        """The observed data count as one more simulation, which makes this a valid p-value for any number."""
        return (self.n_extreme + 1) / (self.run.n + 1)

    @property
    def interval(self) -> tuple[float, float]:
        """Of p. Past what the fit resolves the count may be too high, so only the upper end holds."""
        lower, upper = clopper_pearson(self.n_extreme, self.run.n, self.confidence)
        return 0.0 if self.nominal_is_limit else float(lower), float(upper)

    @property
    def is_limit(self) -> bool:
        return self.interval[0] == 0

    def summary(self) -> str:
        point = rounded_text({name: self.truth[name] for name in self.parameters})
        others = {name: value for name, value in self.truth.items() if name not in self.parameters}
        nominal = f"{'more than ' * self.nominal_is_limit}{_sigma(self.nominal_p):.2f} sigma"
        (lower, upper), n = self.interval, self.run.n
        words = f"The point {point} is nominally {nominal} away. By simulation there it is "
        if self.is_limit:
            words += f"more than {_sigma(upper):.2f} sigma (p < {upper:.2g}): "
        else:
            words += f"{_sigma(self.p):.2f} sigma ({_sigma(upper):.2f} to {_sigma(lower):.2f}; p = {self.p:.2g}): "
        how_many = f"{'at most ' * self.nominal_is_limit}{self.n_extreme:,}" if self.n_extreme else "none"
        words += f"{how_many} of {n:,} simulations are as extreme as the observed data."
        if self.run.n_failed:
            words += f" That counts {self.run.n_failed:,} failed fits as extreme."
        if not self.n_extreme:
            words += " More simulations would raise the limit."
        return f"{words} The simulations take {rounded_text(others)}." if others else words

    def rows(self) -> list[Row]:
        lower, upper = self.interval
        heading = {"run": self.run.title, "parameters": list(self.parameters), "truth": self.truth}
        nominal = {"nominal_p": self.nominal_p, "nominal_sigma": _sigma(self.nominal_p)}
        counts = {"n": self.run.n, "n_extreme": self.n_extreme, "n_failed": self.run.n_failed}
        simulated = {
            "p": self.p,
            "p_lower": lower,
            "p_upper": upper,
            "sigma": None if self.is_limit else _sigma(self.p),
            "sigma_lower": _sigma(upper),
            "sigma_upper": None if self.is_limit else _sigma(lower),
        }
        return [heading | nominal | {"nominal_is_limit": self.nominal_is_limit} | simulated | counts]

    def tables(self) -> list[Table]:
        return []


def _sigma(p: float) -> float:
    return sigma_of(math.log(p))


def tension(
    experiment: ExperimentLike,
    at: Mapping[str, float],
    *,
    scenario: str | None = None,
    params: Sequence[str] | None = None,
    count: int | None = None,
    confidence: float = measuring.DEFAULT_CONFIDENCE,
    workers: int | None = None,
    progress: bool = False,
    store: StoreLike = None,
) -> Tension:
    """How far the observed data lie from a point, nominally and by simulating there. The result is stored.

    Parameters
    ----------
    at : the point. The simulations give other parameters their best fit to the observed data at that point.
    scenario : by default the first.
    params : the marginal in which to judge it; by default that of the parameters in ``at``.
    count : how many simulations; by default the experiment's, or 10,000. A larger one extends them.
    """
    checked_confidence(confidence)
    given = plan_run(experiment, scenario)
    _check_request(given, at, count)
    named = [name for name in given.measured if name in at]
    region = measuring.region_of(given.plan, params or named or list(at))
    planned = _planned_at(given, _completed(given, at), count or given.count or _DEFAULT_COUNT)
    planned.check()
    place, observed = planned.plan.regions.index(region), fit_observed_at_truth(planned)
    store = open_store(store, create=True)
    with Workers(workers) as pool:
        run = Runner(planned, store, pool, progress).run()
    measuring.record_measurement(store, run)
    fits = measuring.fits_to_measure(store, run).fits
    tail, limit = observed.tail[0, place], np.fmax(observed.resolution[0], _SMALLEST_TAIL)
    nominal_p = float(max(tail, limit))
    tails = np.nan_to_num(fits.tail[:, place])
    assert run.truth is not None
    n_extreme = int((tails <= max(tail, _ORDERED_BEYOND * limit)).sum())
    result = Tension(find_run(store, run), region, run.truth, nominal_p, bool(tail < limit), n_extreme, confidence)
    save_finding(store, _finding(result, tails.clip(_ORDERED_BEYOND * limit), given.plan.identity))
    return result


def _check_request(planned: PlannedRun, at: Mapping[str, float], count: int | None) -> None:
    setup = planned.setup
    if not at:
        raise InputError("Give the point, as in --at w0=-1,wa=0.")
    for name, value in at.items():
        if name not in setup.parameters:
            raise InputError(f"The experiment has no parameter '{name}'. {suggestion(name, setup.parameters)}")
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


def _completed(planned: PlannedRun, at: Mapping[str, float]) -> dict[str, float]:
    """The point, with the parameters it leaves out at their best fit given it."""
    setup, scenario = planned.setup, planned.scenario
    point = {name: float(value) for name, value in (scenario.fixed | dict(at)).items()}
    if missing := [name for name in setup.parameters if name not in point]:
        if setup.experiment.pipeline is not None:
            raise InputError(f"A pipeline cannot be fitted at a point. Give {', '.join(missing)} too, and --params.")
        priors = {name: prior for name, prior in scenario.priors.items() if name in missing}
        fixed = scenario.model_copy(update={"fixed": point, "priors": priors})
        everything = {
            name: each.model_copy(update={"nuisance": False}) for name, each in setup.experiment.parameters.items()
        }
        summary = fit_observed(PlannedRun(setup.changed(simulations=None, parameters=everything), fixed)).summary
        for name, best, sd in zip(summary.parameters, summary.best[0].tolist(), summary.sd[0].tolist(), strict=True):
            # Rounded, so that asking again finds the same run.
            rounded = round(best, 2 - math.floor(math.log10(sd)))
            point[name] = float(np.clip(rounded, *setup.prior_of(fixed).bounds[missing.index(name)]))
    return {name: point[name] for name in setup.parameters}


def _planned_at(planned: PlannedRun, truth: dict[str, float], count: int) -> PlannedRun:
    """The scenario with simulations at this truth, in an experiment of its own so that comparisons stay clean."""
    experiment = planned.setup.experiment
    name = f"{planned.scenario.name} at {cell_text(truth)}"[:_LONGEST_NAME]
    scenario = planned.scenario.model_copy(update={"name": name, "truth": {}})
    settings = {"count": count, "truths": TruthSettings(points=(truth,)), "model": None, "precision": None}
    simulations = (experiment.simulations or SimulationSettings(count=count)).model_copy(update=settings)
    title = f"{experiment.name}-{TENSION}"[-_LONGEST_NAME:]
    return PlannedRun(planned.setup.changed(name=title, simulations=simulations, scenarios=(scenario,)), scenario)


def _finding(result: Tension, tails: Floats, about: str) -> Finding:
    """``about`` identifies the scenario's own run. The figure shows the share beyond each nominal significance."""
    (row,) = result.rows()
    ordered = np.sort(tails)
    ranks = np.unique(np.geomspace(1, len(ordered), 120).round().astype(int))
    curve = {
        "nominal_sigma": [_sigma(tail) for tail in ordered[ranks - 1].tolist()],
        "share": (ranks / len(ordered)).tolist(),
    }
    inputs = {"parameters": list(result.parameters), "truth": result.truth, "confidence": result.confidence}
    metrics = {key: row[key] for key in ("nominal_sigma", "p", "sigma", "sigma_lower") if row[key] is not None}
    values = {"rows": [row], "curve": curve, "about": [about]}
    return Finding(TENSION, result.summary(), inputs, values, metrics, (result.run.id,))
