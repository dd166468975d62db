"""How often a run's contours hold the truth, and which to draw instead."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.assessment import stored_run
from covertrack.analysis.coverage.one_truth import Reading, read_at
from covertrack.analysis.coverage.shortlist import FEW, about_left_out, share_shown, shortlist, worst_curve
from covertrack.analysis.levels import (
    CURVE_LEVELS,
    DEFAULT_CONFIDENCE,
    MOST_NAMED,
    checked_confidence,
    checked_levels,
    coverage_cells,
    covers_text,
    marginal_name,
    names_text,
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
    all_marginals: bool = False,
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
    all_marginals : with more than five parameters, show them all and not the worst few. The rows always hold all.
    """
    found = stored_run(run, store, shrink)
    region, chosen = found.region_of(params), checked_levels(levels, CURVE_LEVELS)
    if at is None:
        reading = Reading(found, measuring.measurement_of(found, chosen, checked_confidence(confidence)))
    else:
        reading = read_at(found, at, [region] * bool(params), chosen, checked_confidence(confidence))
        # They are about all the truths.
        found = replace(reading.run, assessment=replace(found.assessment, at_worst=(), remarks=()))
    measurement, shown = reading.measurement, checked_levels(levels).tolist()
    if params is not None:
        measurement = replace(
            measurement, curves=tuple(each for each in measurement.curves if each.parameters == region)
        )
    is_short = not all_marginals and len(measurement.curves) == len(found.regions)
    curves = {each.parameters: each for each in measurement.curves}
    listed = shortlist(found, measurement, shown[0]) if is_short else list(curves)
    lines = [
        {"parameters": marginal_name(each)} | coverage_cells(row, confidence)
        for each in listed
        for row in curve_rows(curves[each], [level for level in chosen if level in shown])
    ]
    words = [*cautions_about([found]), *answers_in_words(found, measurement, shown[0], reading.averaged)]
    words.append(verdict_in_words(found, measurement))
    lacks_levels = found.has_one_calibration and not all(line["guaranteed level"] for line in lines)
    words += [_ABOUT_DASHES] * (lacks_levels and not found.assessment.obstacle)
    share = share_shown(found, listed) if is_short else ""
    words += [about_left_out(found, listed, "coverage")] * bool(share)
    # A map is worth as much as some number of simulations at the one truth.
    basis = "read from the map, which here is worth " * reading.mapped
    title = f"{found.title}, {basis}{measurement.curves[0].n:,} simulations" + f", {share}" * bool(share)
    verdict = {"verdict": measurement.verdict}
    return Coverage(
        words="\n".join(words),
        content=[row | verdict for each in measurement.curves for row in curve_rows(each, chosen)],
        shown=[Table(lines, title)],
        run=found,
        measurement=measurement,
        verdict=measurement.verdict,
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
    # With too few simulations for a verdict, the lowest point of a map is mostly noise.
    worst = None if run.verdict == "undecided" else run.at_worst(tuple(row["parameters"]), row["level"])
    at_worst = "" if worst is None else f", and {percent(worst) if worst else 'never'} at worst"
    return f"{words} on average over its truths{at_worst}"


def told_beside(run: StoredRun, measurement: Measurement, headline: Curve) -> list[Curve]:
    """A derived parameter is often the number that is quoted, so the first few are told whatever their coverage."""
    # An ingested run has them among its parameters.
    derived = [(name,) for name in run.measured if name in run.derived or f"derived.{name}" in run.settings][:FEW]
    return [each for each in measurement.curves if each.parameters in derived and each is not headline]


def advice_in_words(run: StoredRun, row: Row, verdict: str) -> str:
    """What follows `finding_in_words`, where there is a level to recommend."""
    if row["corrected_level"] is None or verdict == "undecided" or run.assessment.outlier:
        return ""
    return f"; for {percent(row['level'])} draw the {percent(row['corrected_level'])} {shape_of(row['parameters'])}"


def answers_in_words(run: StoredRun, measurement: Measurement, level: float, averaged: Sequence[str] = ()) -> list[str]:
    """The worst marginal's coverage and correction, and then those of derived parameters."""
    headline = worst_curve(run, measurement, level)
    answer = _answer_in_words(run, headline, level, measurement.confidence)
    answer += f" It is an average over the simulated values of {names_text(averaged)}." * bool(averaged)
    rows = [row for each in told_beside(run, measurement, headline) for row in curve_rows(each, [level])]
    return [answer, *(f"{finding_in_words(run, row)}{advice_in_words(run, row, measurement.verdict)}." for row in rows)]


def _answer_in_words(run: StoredRun, curve: Curve, level: float, confidence: float) -> str:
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
    drawn = f", on average over the prior of {names_text(run.drawn)}" if run.drawn else ""
    return f"at {_truth_in_words(run)}{drawn}" if run.truth else "on average over the prior"


def _truth_in_words(run: StoredRun) -> str:
    """Of many values, those that are measured, if those are few."""
    truth = run.whole_truth
    told = truth if len(truth) <= MOST_NAMED else {name: truth[name] for name in run.measured if name in truth}
    if not 0 < len(told) <= MOST_NAMED:
        return "the one truth that was simulated"
    others = len(truth) - len(told)
    return f"the truth {cell_text(told)}" + f", with the {others} other values as simulated" * bool(others)


def _why_no_level(curve: Curve, level: float) -> str:
    rank = stats.corrected_rank(curve.n, level)
    if rank > curve.n:
        return f"Correcting it takes {stats.simulations_for_corrected(level):,} simulations."
    if rank > curve.n - curve.n_failed:
        return f"No level corrects it while {curve.n_failed:,} failed fits count as misses."
    return "No level corrects it: too often the truth lies beyond what the posterior resolves."
