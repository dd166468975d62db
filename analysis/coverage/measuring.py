"""Measuring a run's coverage from its stored fits."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from covertrack.analysis.coverage.varied_truths import VariedTruths
from covertrack.analysis.coverage.verdicts import judge, judge_by_zone, resolved_levels
from covertrack.analysis.levels import CURVE_LEVELS, DEFAULT_CONFIDENCE
from covertrack.analysis.stats import coverage as stats
from covertrack.analysis.stored_run import StoredRun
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


def _curves(run: StoredRun, ordered: Iterable[Floats], levels: Floats, confidence: float) -> tuple[Curve, ...]:
    make = partial(curve_at_one_truth, run) if run.has_one_calibration else partial(curve_of, correct=False)
    return tuple(make(region, each, levels, confidence) for region, each in zip(run.regions, ordered, strict=True))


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
    curves = _curves(run, ordered, levels, confidence)
    if run.assessment.obstacle:
        return Measurement(curves, confidence, "undecided", run.assessment.obstacle)
    if varied is None:
        return Measurement(curves, confidence, *judge(run.regions, ordered, levels=resolved_levels(fits)))
    return Measurement(curves, confidence, *judge_by_zone(run, unordered, varied, resolved_levels(fits)))


def measurement_of(
    run: StoredRun, levels: Iterable[float] = CURVE_LEVELS, confidence: float = DEFAULT_CONFIDENCE
) -> Measurement:
    """The stored measurement if it has these levels, or else one of the fits so far. It writes nothing."""
    known = measurements.load_measurement(run.store, run) if run.is_recorded else None
    if known and not run.shrinks and known.confidence == confidence and set(levels) <= set(known.curves[0].levels):
        return known
    stored, chosen = run.fits(), np.array(list(levels))
    if known and known.curves[0].n == len(stored.fits):
        curves = _curves(run, np.sort(credibilities(stored.fits)), chosen, confidence)
        return Measurement(curves, confidence, known.verdict, known.explanation)
    varied = None if run.has_one_calibration else VariedTruths.load(run, stored.simulations)
    return measure(run, stored.fits, chosen, confidence, varied)


def first_hits(fits: Fits) -> FirstHits:
    """For each marginal and fit, where in the curve's levels the contours begin to hold the truth."""
    # Every level is a multiple of a quarter point, so a look-up replaces a search.
    steps = 400
    table = np.searchsorted(CURVE_LEVELS, np.arange(steps + 1) / steps).astype(np.uint8)
    hits: FirstHits = table.take(np.ceil(np.fmin(credibilities(fits), 1) * steps).astype(np.intp), mode="clip")
    return hits
