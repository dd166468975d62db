"""Measuring a run's coverage from its stored fits."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from covertrack.analysis.coverage.map_fitting import fit_map, load_map
from covertrack.analysis.coverage.varied_truths import VariedTruths
from covertrack.analysis.coverage.verdicts import judge, judge_by_zone, resolved_levels
from covertrack.analysis.levels import CURVE_LEVELS, DEFAULT_CONFIDENCE, HEADLINE_LEVELS
from covertrack.analysis.stats import coverage as stats
from covertrack.analysis.stats.maps import TruthMap
from covertrack.analysis.stored_run import CREDIBILITY_FIELDS, StoredRun
from covertrack.tracker.arrays import Floats
from covertrack.tracker.records.fits import Fits, Region
from covertrack.tracker.records.measurements import Curve, FirstHits, Measurement
from covertrack.tracker.store import measurements

# With fewer simulations than this at a listed truth, the map knows more than they do.
ENOUGH_TO_COUNT = 200


def credibilities(fits: Fits) -> Floats:
    """Shape (n_regions, n). One for a truth beyond what its fit resolves, and NaN for a failed fit."""
    tails = fits.tail.T
    return np.where(tails < fits.resolution, 1.0, 1 - tails)


def curve_of(
    region: Region, ordered: Floats, levels: Floats, confidence: float, *, correct: bool = True, shrink_rate: float = 0
) -> Curve:
    """From one marginal's sorted credibilities."""
    n = len(ordered)
    covered = stats.count_covered(ordered, levels)
    corrected, guaranteed = np.full((2, len(levels)), np.nan)
    if correct:
        on_average = np.array([stats.corrected_rank(n, level) for level in levels])
        with_confidence = np.array([stats.guaranteed_rank(n, level, confidence) for level in levels])
        corrected = stats.relabel(ordered, on_average, levels, shrink_rate)
        guaranteed = stats.relabel(ordered, with_confidence, levels, shrink_rate)
    lower, upper = stats.clopper_pearson(covered, n, confidence)
    return Curve(region, n, int(np.isnan(ordered).sum()), levels, covered, lower, upper, corrected, guaranteed)


def curve_at_one_truth(run: StoredRun, region: Region, ordered: Floats, levels: Floats, confidence: float) -> Curve:
    shrink_rate = run.shrinks * stats.FALSE_ALARM_RATE / len(run.regions)
    return curve_of(region, ordered, levels, confidence, correct=not run.assessment.obstacle, shrink_rate=shrink_rate)


def measure(
    run: StoredRun,
    fits: Fits,
    levels: Floats = CURVE_LEVELS,
    confidence: float = DEFAULT_CONFIDENCE,
    varied: VariedTruths | None = None,
) -> Measurement:
    """The verdict always rests on the full curve, whichever levels are asked for, and on each zone of ``varied``."""
    unordered = credibilities(fits)
    ordered = list(np.sort(unordered))
    make = partial(curve_at_one_truth, run) if run.has_one_calibration else partial(curve_of, correct=False)
    curves = tuple(make(region, each, levels, confidence) for region, each in zip(run.regions, ordered, strict=True))
    if run.assessment.obstacle:
        return Measurement(curves, confidence, "undecided", run.assessment.obstacle)
    if varied is None:
        return Measurement(curves, confidence, *judge(run.regions, ordered, levels=resolved_levels(fits)))
    return Measurement(curves, confidence, *judge_by_zone(run, unordered, varied, resolved_levels(fits)))


def measurement_of(
    run: StoredRun, levels: Iterable[float] = CURVE_LEVELS, confidence: float = DEFAULT_CONFIDENCE
) -> Measurement:
    """The stored measurement if it has these levels, or else one of the fits so far. It writes nothing."""
    known = measurements.load_measurement(run.store, run) if run.is_recorded and not run.shrinks else None
    if known and known.confidence == confidence and set(levels) <= set(known.curves[0].levels):
        return known
    stored = run.fits()
    varied = None if run.has_one_calibration else VariedTruths.load(run, stored.simulations)
    return measure(run, stored.fits, np.array(list(levels)), confidence, varied)


def map_of(run: StoredRun) -> TruthMap | None:
    """The stored map, or else one of the fits so far; None where the truths are too few. It writes nothing."""
    if run.truths == "fixed" or not run.is_measurable or run.assessment.obstacle:
        return None
    if (mapped := load_map(run)) is None:
        stored = run.fits((*CREDIBILITY_FIELDS, "sd"))
        mapped = fit_map(run, VariedTruths.load(run, stored.simulations), credibilities(stored.fits), stored.fits.sd)
    return mapped and mapped.shrinking(run.shrinks)


def worst_curve(run: StoredRun, measurement: Measurement, level: float = HEADLINE_LEVELS[0]) -> Curve:
    """Of the marginals that people draw, the one furthest from its label: in the verdict's direction, if it has one."""
    drawn = [each for each in measurement.curves if len(each.parameters) <= 2] or list(measurement.curves)

    def gap(curve: Curve) -> float:
        excess = curve.coverage[curve.levels == level][0] - level
        if measurement.verdict == "too narrow":
            lowest = run.at_worst(curve.parameters, level)
            return float(-excess if lowest is None else level - lowest)
        return float(excess if measurement.verdict == "too wide" else abs(excess))

    return max(drawn, key=gap)


def leading_curve(run: StoredRun, measurement: Measurement) -> Curve:
    """The one that stands for a run in rows and metrics: its whole posterior if that can be drawn, else the worst."""
    return measurement.curves[0] if len(run.regions) <= 3 else worst_curve(run, measurement)


def first_hits(fits: Fits) -> FirstHits:
    """For each marginal and fit, where in the curve's levels the contours begin to hold the truth."""
    # Every level is a multiple of a quarter point, so a look-up replaces a search.
    steps = 400
    table = np.searchsorted(CURVE_LEVELS, np.arange(steps + 1) / steps).astype(np.uint8)
    hits: FirstHits = table.take(np.ceil(np.fmin(credibilities(fits), 1) * steps).astype(np.intp), mode="clip")
    return hits
