"""How often a run's contours hold the truth, and which to draw instead."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.one_truth import read_at
from covertrack.analysis.levels import (
    CURVE_LEVELS,
    HEADLINE_LEVELS,
    checked_confidence,
    checked_levels,
    optional_percent,
    percent,
    percent_interval,
    shape_of,
)
from covertrack.analysis.results.result import Result, Row, Table, cell_text
from covertrack.analysis.stats import coverage as stats
from covertrack.tracker.records.measurements import Curve, Measurement
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.opening import StoreLike, open_store
from covertrack.tracker.store.runs import RunLike, find_run

_ABOUT_DASHES = "\nA level shown as a dash takes more simulations, fewer failed fits, or fits that reach further out."


@dataclass(frozen=True)
class Coverage(Result):
    """A run's calibration curves and its verdict.

    Attributes
    ----------
    shown
        The levels that people are shown. The rows hold every level that was measured.
    mapped
        Whether the numbers were read from the coverage map. ``n`` is then the number of
        simulations at that one truth which would have measured them as well.
    """

    run: Run
    measurement: Measurement
    shown: tuple[float, ...] = HEADLINE_LEVELS
    mapped: bool = False

    @property
    def verdict(self) -> str:
        """One of "covers", "too narrow", "too wide" and "undecided"."""
        return self.measurement.verdict

    def summary(self) -> str:
        answer = answer_in_words(self.run, self.measurement.curves[0], self.shown[0], self.measurement.confidence)
        unfinished = "" if self.run.state == "complete" else f" The run is {self.run.state}, so these may change."
        lacking = any(row["guaranteed_level"] is None for row in self.rows() if row["level"] in self.shown)
        dashes = _ABOUT_DASHES * (lacking and measuring.has_one_calibration(self.run))
        return f"{answer}\nVerdict: {self.verdict}. {self.measurement.explanation}{unfinished}{dashes}"

    def rows(self) -> list[Row]:
        return [row | {"verdict": self.verdict} for curve in self.measurement.curves for row in curve_rows(curve)]

    def tables(self) -> list[Table]:
        rows = [
            {
                "parameters": row["parameters"],
                "level": percent(row["level"]),
                **calibration_cells(row, self.measurement.confidence),
            }
            for row in self.rows()
            if row["level"] in self.shown
        ]
        basis = "read from the map, which here is worth " if self.mapped else ""
        return [Table(rows, f"{self.run.title}, {basis}{self.measurement.curves[0].n:,} simulations")]


def coverage(
    run: RunLike,
    *,
    params: Sequence[str] | None = None,
    levels: Sequence[float] | None = None,
    confidence: float = measuring.DEFAULT_CONFIDENCE,
    at: Mapping[str, float] | None = None,
    store: StoreLike = None,
) -> Coverage:
    """The coverage of a run's contours, with the corrected and guaranteed levels.

    Parameters
    ----------
    params : the one marginal to give; by default all of them, the widest first.
    levels : by default the 120 of the calibration curve.
    confidence : of the intervals and of the guaranteed levels.
    at : the truth to give them at. It must lie among those that were simulated.
    """
    store = open_store(store)
    found = find_run(store, run)
    region = measuring.region_of(found, params)
    chosen, mapped = CURVE_LEVELS if levels is None else checked_levels(levels), False
    if at is not None:
        reading = read_at(store, found, at, chosen, checked_confidence(confidence))
        found, measurement, mapped = reading.run, reading.measurement, reading.mapped
    elif levels is None and confidence == measuring.DEFAULT_CONFIDENCE:
        measurement = measuring.measurement_of(store, found)
    else:
        measurement = measuring.measure_anew(store, found, chosen, checked_confidence(confidence))
    if params is not None:
        measurement = replace(measurement, curves=(measurement.curves[found.regions.index(region)],))
    return Coverage(found, measurement, HEADLINE_LEVELS if levels is None else tuple(levels), mapped)


def curve_rows(curve: Curve) -> list[Row]:
    n_succeeded = curve.n - curve.n_failed
    columns = (curve.levels, curve.covered, curve.lower, curve.upper, curve.corrected, curve.guaranteed)
    return [
        {
            "parameters": list(curve.parameters),
            "level": level,
            "coverage": covered / curve.n,
            "lower": lower,
            "upper": upper,
            "n": curve.n,
            "corrected_level": None if math.isnan(corrected) else corrected,
            "guaranteed_level": None if math.isnan(guaranteed) else guaranteed,
            "covered": covered,
            "n_failed": curve.n_failed,
            "coverage_without_failed": covered / n_succeeded if n_succeeded else None,
            # The error bar of Sellentin & Starck's eq. 2.3, which assumes that coverage is correct.
            "nominal_sd": math.sqrt(level * (1 - level) / curve.n),
        }
        for level, covered, lower, upper, corrected, guaranteed in zip(*map(np.ndarray.tolist, columns), strict=True)
    ]


def calibration_cells(row: Row, confidence: float) -> Row:
    """One of `curve_rows`, for people."""
    return {
        "coverage": percent(row["coverage"]),
        f"{percent(confidence)} interval": percent_interval(row),
        "corrected level": optional_percent(row["corrected_level"]),
        "guaranteed level": optional_percent(row["guaranteed_level"]),
    }


def worst_coverage(run: Run, level: float) -> float | None:
    """That of the widest marginal over the run's truths, at the levels that are mapped."""
    return run.metrics.get(f"worst_coverage_{100 * level:g}")


def row_at(curve: Curve, level: float) -> Row:
    return curve_rows(curve)[list(curve.levels).index(level)]


def answer_in_words(run: Run, curve: Curve, level: float, confidence: float) -> str:
    row = row_at(curve, level)
    shape = shape_of(curve.parameters)
    label = percent(level)
    covers = f"The {label} {shape} of {', '.join(curve.parameters)} covers {percent(row['coverage'])}"
    if not measuring.has_one_calibration(run):
        worst = worst_coverage(run, level) if curve.parameters == run.regions[0] else None
        at_worst = "" if worst is None else f", and {percent(worst)} at the worst"
        return f"{covers} on average over its truths{at_worst}. No one level corrects them all."
    if row["corrected_level"] is None:
        advice = _why_no_level(curve, level)
    else:
        advice = f"For {label} draw the {percent(row['corrected_level'])} {shape}"
        if row["guaranteed_level"] is not None:
            advice += f", or {percent(row['guaranteed_level'])} to be {percent(confidence)} sure."
        elif curve.n < (needed := stats.simulations_for_guaranteed(level, confidence)):
            advice += f"; a guaranteed level takes {needed:,} simulations."
        else:
            advice += "; no level is guaranteed."
        if curve.n_failed:
            advice += f" That counts the {curve.n_failed:,} failed fits as misses."
    return f"{covers}. {advice} This holds {where_it_holds(run)}."


def where_it_holds(run: Run) -> str:
    return f"at the truth {cell_text(run.truth)}" if run.truth else "on average over the prior"


def _why_no_level(curve: Curve, level: float) -> str:
    rank = stats.corrected_rank(curve.n, level)
    if rank > curve.n:
        return f"Correcting it takes {stats.simulations_for_corrected(level):,} simulations."
    if rank > curve.n - curve.n_failed:
        return f"No level corrects it while {curve.n_failed:,} failed fits count as misses."
    return "No level corrects it: too often the truth lies beyond what the posterior resolves."
