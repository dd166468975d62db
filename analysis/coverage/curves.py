"""How often a run's contours hold the truth, and which to draw instead."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.assessment import stored_run
from covertrack.analysis.coverage.one_truth import read_at
from covertrack.analysis.levels import (
    CURVE_LEVELS,
    DEFAULT_CONFIDENCE,
    checked_confidence,
    checked_levels,
    coverage_cells,
    covers_text,
    percent,
    region_name,
    shape_of,
)
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table, cell_text
from covertrack.analysis.stats import coverage as stats
from covertrack.analysis.stored_run import StoredRun, cautions_about
from covertrack.tracker.records.measurements import Curve, Measurement
from covertrack.tracker.store.opening import StoreLike
from covertrack.tracker.store.runs import RunLike

_ABOUT_SHRINKING = "No level is lowered, since contours need not be too wide at other truths; --shrink lowers them."
_ABOUT_DASHES = "A level shown as a dash takes more simulations, fewer failed fits, or fits that reach further out."


@dataclass(frozen=True, kw_only=True)
class Coverage(Result):
    """A run's calibration curves. The ``verdict`` is "covers", "too narrow", "too wide" or "undecided"."""

    run: StoredRun
    measurement: Measurement
    verdict: str


def coverage(
    run: RunLike,
    *,
    params: Sequence[str] | None = None,
    levels: Sequence[float] | None = None,
    confidence: float = DEFAULT_CONFIDENCE,
    at: Mapping[str, float] | None = None,
    shrink: bool = False,
    store: StoreLike = None,
) -> Coverage:
    """The coverage of a run's contours, with the corrected and guaranteed levels.

    Parameters
    ----------
    params : the one marginal to give; by default all of them, the widest first.
    levels : by default the 120 of the calibration curve.
    confidence : of the intervals and of the guaranteed levels.
    at : the truth to give them at. It must lie among those that were simulated.
    shrink : lower a level where contours significantly over-cover. That holds only at the simulated truths.
    """
    found = stored_run(run, store, shrink)
    region, chosen, mapped = found.region_of(params), checked_levels(levels, CURVE_LEVELS), False
    if at is None:
        measurement = measuring.measurement_of(found, chosen, checked_confidence(confidence))
    else:
        found, measurement, mapped = read_at(found, at, chosen, checked_confidence(confidence))
    if at is not None:
        # They are about all the truths.
        found = replace(found, assessment=replace(found.assessment, at_worst=(), remarks=()))
    if params is not None:
        measurement = replace(measurement, curves=(measurement.curves[found.regions.index(region)],))
    shown, verdict = checked_levels(levels).tolist(), measurement.verdict
    rows = [row | {"verdict": verdict} for each in measurement.curves for row in curve_rows(each, chosen)]
    lines = [
        {"parameters": row["parameters"]} | coverage_cells(row, confidence) for row in rows if row["level"] in shown
    ]
    lacks_levels = found.has_one_calibration and not all(line["guaranteed level"] for line in lines)
    answer = answer_in_words(found, measuring.worst_curve(found, measurement, shown[0]), shown[0], confidence)
    words = [*cautions_about([found]), answer, verdict_in_words(found, measurement)]
    words += [_ABOUT_DASHES] * (lacks_levels and not found.assessment.obstacle)
    # A map is worth as much as some number of simulations at the one truth.
    basis = "read from the map, which here is worth " * mapped
    return Coverage(
        words="\n".join(words),
        content=rows,
        shown=[Table(lines, f"{found.title}, {basis}{measurement.curves[0].n:,} simulations")],
        run=found,
        measurement=measurement,
        verdict=verdict,
    )


def curve_rows(curve: Curve, levels: Iterable[float] | None = None) -> list[Row]:
    """At all of the curve's levels, or at some."""
    places = slice(None) if levels is None else np.argmax(np.equal.outer(list(levels), curve.levels), axis=1)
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
        for level, covered, lower, upper, corrected, guaranteed in zip(
            *(each[places].tolist() for each in columns), strict=True
        )
    ]


def finding_in_words(run: StoredRun, row: Row) -> str:
    """What one marginal's region covers, without the full stop."""
    words = f"The {region_name(row['level'], row['parameters'])} {covers_text(row)}"
    if run.has_one_calibration:
        return words
    worst = run.at_worst(tuple(row["parameters"]), row["level"])
    at_worst = "" if worst is None else f", and {percent(worst) if worst else 'never'} at worst"
    return f"{words} on average over its truths{at_worst}"


def answer_in_words(run: StoredRun, curve: Curve, level: float, confidence: float) -> str:
    (row,) = curve_rows(curve, [level])
    covers, label = finding_in_words(run, row), percent(level)
    if run.assessment.outlier:
        return f"In the simulations alone, t{covers[1:]}."
    if run.assessment.obstacle:
        return f"{covers}."
    if not run.has_one_calibration:
        return f"{covers}. No one level corrects them all."
    if row["corrected_level"] is None:
        advice = _why_no_level(curve, level)
    else:
        advice = f"For {label} draw the {percent(row['corrected_level'])} {shape_of(curve.parameters)}"
        if row["guaranteed_level"] == row["corrected_level"]:
            advice += "."
        elif row["guaranteed_level"] is not None:
            advice += f", or {percent(row['guaranteed_level'])} to be {percent(confidence)} sure."
        elif curve.n < (needed := stats.simulations_for_guaranteed(level, confidence)):
            advice += f"; a guaranteed level takes {needed:,} simulations."
        else:
            advice += "; no level is guaranteed."
        if curve.n_failed:
            advice += f" That counts the {curve.n_failed:,} failed fits as misses."
    return f"{covers}. {advice} This holds {where_it_holds(run)}."


def verdict_in_words(run: StoredRun, measurement: Measurement) -> str:
    about = " on the simulations alone" * bool(run.assessment.outlier)
    kept = [_ABOUT_SHRINKING] * (measurement.verdict == "too wide" and not run.shrinks)
    unfinished = [f"The run is {run.state}, so these may change."] * (run.state != "complete")
    return " ".join(
        [
            f"Verdict{about}: {measurement.verdict}.",
            measurement.explanation,
            *run.assessment.remarks,
            *kept,
            *unfinished,
        ]
    )


def where_it_holds(run: StoredRun) -> str:
    drawn = f", on average over the prior of {', '.join(run.drawn)}" if run.drawn else ""
    return f"at the truth {cell_text(run.truth)}{drawn}" if run.truth else "on average over the prior"


def _why_no_level(curve: Curve, level: float) -> str:
    rank = stats.corrected_rank(curve.n, level)
    if rank > curve.n:
        return f"Correcting it takes {stats.simulations_for_corrected(level):,} simulations."
    if rank > curve.n - curve.n_failed:
        return f"No level corrects it while {curve.n_failed:,} failed fits count as misses."
    return "No level corrects it: too often the truth lies beyond what the posterior resolves."
