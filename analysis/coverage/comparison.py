"""Scenarios side by side."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaincinv

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.assessment import stored_runs
from covertrack.analysis.coverage.curves import (
    advice_in_words,
    curve_rows,
    finding_in_words,
    told_beside,
    where_it_holds,
)
from covertrack.analysis.coverage.mean_shifts import by_parameter, mean_shift_rows, mean_shift_table
from covertrack.analysis.coverage.shortlist import leading_curve, shortlist, shown_parameters, worst_curve
from covertrack.analysis.levels import (
    CURVE_LEVELS,
    checked_levels,
    coverage_cells,
    marginal_name,
)
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table, cell_text, filled, spelt_out
from covertrack.analysis.stats.coverage import PairedDifference, paired_difference
from covertrack.analysis.stats.outlines import credible_outline
from covertrack.analysis.stored_run import RunsLike, StoredRun, cautions_about
from covertrack.tracker.errors import InputError
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import FirstHits
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.store.measurements import load_first_hits
from covertrack.tracker.store.opening import StoreLike

_NOT_FITTED = 255
_MOST_TOLD = 8


@dataclass(frozen=True, kw_only=True)
class Comparison(Result):
    """Runs beside the first of them. There is a row for each run and level.

    Attributes
    ----------
    best_fits
        For each run and parameter, the observed best fit and its shift from the first run's,
        and the mean shift from the truth in the simulations.
    mean_shifts
        For each run and parameter, the shift of the posterior mean in sigmas: in the simulations, and as observed.
    headlines
        For each measured run, the first level of its worst marginal of one or two parameters.
        Under ``derived`` it has the same of its first few derived parameters.
    """

    runs: tuple[StoredRun, ...]
    best_fits: list[Row]
    mean_shifts: list[Row]
    headlines: list[Row]


def by_gap(headlines: Sequence[Row]) -> list[Row]:
    """The furthest from its label first, in either direction."""
    return sorted(headlines, key=lambda row: -abs(row["coverage"] - row["level"]))


def _summary(runs: Sequence[StoredRun], headlines: list[Row]) -> str:
    by_title, lines = {run.title: run for run in runs}, cautions_about(runs)
    if len(headlines) > _MOST_TOLD:
        counts = Counter(row["verdict"] for row in headlines)
        others = "".join(f", {counts[each]} {each}" for each in ("too wide", "undecided") if counts[each])
        lines.append(f"{counts['too narrow']} of {len(headlines)} runs are too narrow{others}. The worst:")
        # One that is too narrow misleads, so a wider one does not hide it.
        ranked = by_gap(headlines)
        narrow = [row for row in ranked if row["verdict"] == "too narrow"][:1]
        headlines = ranked[:1] + [row for row in narrow if row is not ranked[0]]
    lines += [_in_words(by_title[row["run"]], row) for row in headlines]
    if places := {where_it_holds(by_title[row["run"]]) for row in headlines if _has_advice(by_title[row["run"]], row)}:
        lines.append(f"This holds {places.pop() if len(places) == 1 else 'at the truth of each run'}.")
    lines += _about_failures([run for run in runs if run.n_failed])
    lines += [f"{run.title} is {run.state}." for run in runs if run.state != "complete"]
    nothing = "No simulations were fitted, so there is no coverage to compare. `bayes compare` gives evidences."
    return "\n".join(lines + [nothing] * (not any(run.is_measurable for run in runs)))


def _has_advice(run: StoredRun, row: Row) -> bool:
    return any(advice_in_words(run, each, row["verdict"]) for each in (row, *row["derived"]))


def _in_words(run: StoredRun, row: Row) -> str:
    # Heavy tails, for one, make the inner contours too wide and the outer ones too narrow.
    is_elsewhere = row["verdict"] == "too narrow" and row["lower"] > row["level"] and run.has_one_calibration
    verdict = row["verdict"] + " at other levels or in another marginal" * is_elsewhere
    if run.assessment.outlier:
        verdict = f"in the simulations alone, {'as labelled' if verdict == 'covers' else verdict}"
    found = [
        f"{finding_in_words(run, each)}{advice_in_words(run, each, row['verdict'])}." for each in (row, *row["derived"])
    ]
    why = [row["explanation"]] * verdict.endswith("undecided")
    return " ".join([f"{row['run']}: {verdict}.", *found, *why, *run.assessment.remarks])


def _about_failures(runs: Sequence[StoredRun]) -> list[str]:
    if not runs:
        return []
    worst = max(runs, key=lambda run: run.n_failed / run.n)
    others = f", and some in {len(runs) - 1} more of the runs" if len(runs) > 1 else ""
    return [
        f"{worst.n_failed:,} of {worst.n:,} fits failed in {worst.title}{others}. "
        "They count as misses, and `covertrack show RUN` says why."
    ]


def difference_text(row: Row) -> str | None:
    """A row's change of coverage from the first run, in points."""
    difference = row["difference"]
    return None if difference is None else f"{100 * difference:+.1f} +- {100 * row['difference_error']:.1f}"


def _for_people(row: Row) -> Row:
    cost = None if row["area_ratio"] is None else f"x{row['area_ratio']:.2f}"
    heading = {"run": row["run"], "parameters": marginal_name(row["parameters"]), "n": row["n"]}
    return heading | coverage_cells(row) | {"vs first": difference_text(row), "area cost": cost}


class _Compared:
    """One run's stored results, each read once."""

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        self.posterior: Posterior | None = run.posterior()
        self.measurement = measuring.measurement_of(run) if run.is_measurable else None

    @cached_property
    def first_hits(self) -> FirstHits:
        """By simulation number. An unfinished run has holes."""
        stored = load_first_hits(self.run.store, self.run)
        if stored is not None:
            return stored
        so_far = self.run.fits()
        hits = np.full((len(self.run.regions), so_far.simulations[-1] + 1), _NOT_FITTED, dtype=np.uint8)
        hits[:, so_far.simulations] = measuring.first_hits(so_far.fits)
        return hits

    def place_of(self, region: Sequence[str]) -> int | None:
        """Where the measurement has this marginal, if it has."""
        places = (place for place, each in enumerate(self.run.regions) if set(each) == set(region))
        return next(places, None) if self.measurement else None

    def leading_region(self) -> Region:
        return leading_curve(self.run, self.measurement).parameters if self.measurement else ()

    def headline(self, params: Sequence[str] | None, level: float) -> list[Row]:
        if (measurement := self.measurement) is None or (place := self.place_of(params or self.run.regions[0])) is None:
            return []
        curve = measurement.curves[place] if params else worst_curve(self.run, measurement, level)
        heading: Row = {"run": self.run.title, "verdict": measurement.verdict, "explanation": measurement.explanation}
        beside = [] if params else told_beside(self.run, measurement, curve)
        heading["derived"] = [row for each in beside for row in curve_rows(each, [level])]
        return [heading | row for row in curve_rows(curve, [level])]

    def shown_parameters(self, params: Sequence[str] | None) -> list[str]:
        run = self.run
        is_asked = params and run.has_many_marginals
        return shown_parameters(
            run, [(name,) for name in params or ()] if is_asked else shortlist(run, self.measurement)
        )

    def best_fit(self, name: str) -> float | None:
        if self.posterior is None or name not in self.posterior.summary.parameters:
            return None
        summary = self.posterior.summary
        return float(summary.best[0, summary.parameters.index(name)])


def compare(
    runs: RunsLike,
    *,
    params: Sequence[str] | None = None,
    levels: Sequence[float] | None = None,
    shrink: bool = False,
    store: StoreLike = None,
) -> Comparison:
    """An experiment's scenarios, or any runs, beside the first.

    Runs on the same simulations are compared pair by pair, which is far more precise.

    Parameters
    ----------
    params : the marginal to compare; by default each run's whole posterior, or the worst of one or two
        parameters where it has more.
    levels : any of the calibration curve's 120; by default 68%, 90% and 95%.
    shrink : as for `coverage`.
    """
    found = stored_runs(runs, store, shrink)
    steps = [_step_of(level) for level in checked_levels(levels)]
    if params is not None:
        params = _region_among(found, params)
    first = _Compared(found[0])
    rows, best_fits, headlines, shown_fits, mean_shifts, shown_shifts = [], [], [], [], [], []
    for run in found:
        other = first if run is first.run else _Compared(run)
        moved = mean_shift_rows((first.run, first.posterior), (run, other.posterior))
        own = _coverage_rows(first, other, params or other.leading_region(), steps)
        rows += [row | by_parameter(moved, run.measured) for row in own]
        headlines += other.headline(params, CURVE_LEVELS[steps[0]])
        own, names = _best_fit_rows(first, other), other.shown_parameters(params)
        best_fits += own
        mean_shifts += moved
        shown_shifts += [row for row in moved if row["parameter"] in names]
        shown_fits += [spelt_out(row) for row in own if row["parameter"] in names]
    fewer = f", {len(shown_fits):,} of {len(best_fits):,}. `show RUN` has every observed one"
    shown = [
        Table([_for_people(row) for row in rows if row["coverage"] is not None], "Coverage"),
        filled(shown_fits, "Best fits" + fewer * (len(shown_fits) < len(best_fits))),
        mean_shift_table(shown_shifts),
    ]
    words = _summary(found, headlines)
    if many := [run for run in found if run.has_many_marginals and run.is_measurable and not params]:
        total = max(sum(len(each) <= 2 for each in run.regions) for run in many)
        words += f"\nOnly the worst of {total:,} marginals is shown. `compare --params A,B` gives any other."
    return Comparison(
        words=words,
        content=rows,
        shown=shown,
        runs=tuple(found),
        best_fits=best_fits,
        mean_shifts=mean_shifts,
        headlines=headlines,
    )


def _region_among(runs: Sequence[StoredRun], params: Sequence[str]) -> Region:
    """Models differ in their parameters, so any one run's marginal will do. Failing that, the widest run says why."""
    wanted = {params} if isinstance(params, str) else set(params)
    chosen = max(runs, key=lambda run: (wanted in map(set, run.regions), len(run.regions)))
    return chosen.region_of(params)


def _step_of(level: float) -> int:
    nearest = int(np.abs(CURVE_LEVELS - level).argmin())
    if not np.isclose(CURVE_LEVELS[nearest], level, rtol=0, atol=1e-9):
        raise InputError(
            f"Runs are compared at the levels of the calibration curve. Use {cell_text(CURVE_LEVELS[nearest])} "
            f"for {level:g}, or ask `coverage` for any level of one run."
        )
    return nearest


def _coverage_rows(first: _Compared, other: _Compared, region: Sequence[str], steps: list[int]) -> list[Row]:
    run, place = other.run, other.place_of(region)
    heading: Row = {"run": run.title, "state": run.state, "verdict": run.verdict}
    heading |= {
        "observed_p_value": run.metrics.get("observed_p_value"),
        "observed_outlier": bool(run.assessment.outlier),
    }
    if other.measurement is None or place is None:
        return [heading | {"n": run.n, "level": CURVE_LEVELS[step], "coverage": None} for step in steps]
    curve = other.measurement.curves[place]
    rows = []
    for step, own in zip(steps, curve_rows(curve, CURVE_LEVELS[steps]), strict=True):
        row: Row = heading | {"verdict": other.measurement.verdict} | own
        change = None if other is first else _difference(first, other, region, step)
        row["difference"] = change and change.difference
        row["difference_error"] = change and change.error
        row["paired"] = change and run.simulation_set_id == first.run.simulation_set_id
        rows.append(
            row
            | _area_cost(
                other.posterior if run.assessment.is_correctable else None,
                curve.parameters,
                row["level"],
                row["corrected_level"],
            )
        )
    return rows


def _difference(first: _Compared, other: _Compared, region: Sequence[str], step: int) -> PairedDifference | None:
    theirs, ours = first.place_of(region), other.place_of(region)
    if theirs is None or ours is None or first.measurement is None or other.measurement is None:
        return None
    if first.run.simulation_set_id != other.run.simulation_set_id:
        curves = (first.measurement.curves[theirs], other.measurement.curves[ours])
        variance = sum(each.coverage[step] * (1 - each.coverage[step]) / each.n for each in curves)
        change = curves[1].coverage[step] - curves[0].coverage[step]
        return PairedDifference(float(change), float(np.sqrt(variance)), curves[1].n)
    shared = min(first.first_hits.shape[1], other.first_hits.shape[1])
    before, after = first.first_hits[theirs, :shared], other.first_hits[ours, :shared]
    in_both = (before != _NOT_FITTED) & (after != _NOT_FITTED)
    was, now = (before <= step) & in_both, (after <= step) & in_both
    gained, lost, n = (int(np.count_nonzero(each)) for each in (now > was, was > now, in_both))
    return paired_difference(gained, lost, n) if n else None


def _area_cost(posterior: Posterior | None, region: Region, level: float, corrected: float | None) -> Row:
    """The corrected region's size over the nominal one's: in the observed posterior, or else in a Gaussian."""
    if corrected is None or level == 0:
        return {"area_ratio": None, "area_from": None}
    if posterior is not None and region in posterior.densities:
        nominal, wider = (credible_outline(posterior.densities[region], each).size for each in (level, corrected))
        if nominal:
            return {"area_ratio": wider / nominal, "area_from": "observed"}
    half = len(region) / 2
    ratio = (gammaincinv(half, corrected) / gammaincinv(half, level)) ** half
    return {"area_ratio": float(ratio), "area_from": "gaussian"}


def _best_fit_rows(first: _Compared, other: _Compared) -> list[Row]:
    rows = []
    metrics = other.run.metrics
    for name in (*other.run.parameters, *other.run.derived):
        best, reference = other.best_fit(name), first.best_fit(name)
        row = {
            "observed": best,
            "shift_from_first": None if best is None or reference is None or other is first else best - reference,
            "mean_shift_from_truth": metrics.get(f"best_fit_shift/{name}"),
            "scatter": metrics.get(f"best_fit_scatter/{name}"),
            "posterior_sd": metrics.get(f"mean_sd/{name}"),
        }
        if any(value is not None for value in row.values()):
            rows.append({"run": other.run.title, "parameter": name} | row)
    return rows
