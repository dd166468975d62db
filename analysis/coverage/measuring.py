"""Measuring a run's coverage from its stored fits."""

from collections.abc import Iterable, Sequence

import numpy as np

from covertrack.analysis.coverage.map_fitting import fit_map, load_map, record_map
from covertrack.analysis.coverage.varied_truths import VariedTruths
from covertrack.analysis.levels import CURVE_LEVELS, DEFAULT_CONFIDENCE, HEADLINE_LEVELS, percent
from covertrack.analysis.stats import coverage as stats
from covertrack.analysis.stats.maps import TruthMap
from covertrack.analysis.stored_run import CREDIBILITY_FIELDS, StoredRun
from covertrack.tracker.arrays import Floats
from covertrack.tracker.records.fits import Fits, Region
from covertrack.tracker.records.measurements import Curve, FirstHits, Measurement
from covertrack.tracker.store import measurements
from covertrack.tracker.store.fits import StoredFits
from covertrack.tracker.store.runs import set_metrics
from covertrack.tracker.store.simulations import load_truths

# With fewer simulations than this at a listed truth, the map knows more than they do.
ENOUGH_TO_COUNT = 200


def credibilities(fits: Fits) -> Floats:
    """Shape (n_regions, n). One for a truth beyond what its fit resolves, and NaN for a failed fit."""
    tails = fits.tail.T
    return np.where(tails < fits.resolution, 1.0, 1 - tails)


def curve_of(
    region: Region,
    ordered: Floats,
    levels: Floats,
    confidence: float,
    *,
    n_regions: int,
    correct: bool = True,
) -> Curve:
    """From one marginal's sorted credibilities. ``n_regions`` marginals share the rate of false alarms."""
    n = len(ordered)
    covered = stats.count_covered(ordered, levels)
    corrected, guaranteed = np.full((2, len(levels)), np.nan)
    if correct:
        miss_rate = stats.FALSE_ALARM_RATE / n_regions
        on_average = np.array([stats.corrected_rank(n, level) for level in levels])
        with_confidence = np.array([stats.guaranteed_rank(n, level, confidence) for level in levels])
        corrected = stats.relabel(ordered, on_average, levels, miss_rate)
        guaranteed = stats.relabel(ordered, with_confidence, levels, miss_rate)
    lower, upper = stats.clopper_pearson(covered, n, confidence)
    return Curve(region, n, int(np.isnan(ordered).sum()), levels, covered, lower, upper, corrected, guaranteed)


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
    curves = tuple(
        curve_of(region, each, levels, confidence, n_regions=len(ordered), correct=run.has_one_calibration)
        for region, each in zip(run.regions, ordered, strict=True)
    )
    judged = _resolved_levels(fits)
    if varied is None:
        return Measurement(curves, confidence, *judge(run.regions, ordered, levels=judged))
    # Under-coverage at some truths and over-coverage at others would cancel in a pooled count.
    zones = varied.zones(run)
    in_zones = [each for zone in zones for each in np.sort(unordered[:, zone.rows])]
    places = [zone.place for zone in zones for _ in run.regions]
    verdict, explanation = judge(run.regions * len(zones), in_zones, places, judged)
    if left_out := len(fits) - len(zones[0].rows):
        explanation += f" That leaves out {left_out:,} truths beyond this run's prior, which no contour can hold."
    return Measurement(curves, confidence, verdict, explanation)


def _resolved_levels(fits: Fits) -> Floats:
    """Short chains miss the truth beyond their last sample, which says nothing against the pipeline."""
    known = fits.resolution[~np.isnan(fits.resolution)]
    highest = max(1 - 3 * float(np.median(known)), 0.5) if len(known) else 1
    return CURVE_LEVELS[highest >= CURVE_LEVELS]


def judge(
    regions: Sequence[Region], ordered: list[Floats], places: Sequence[str] = (), levels: Floats = CURVE_LEVELS
) -> tuple[stats.Verdict, str]:
    """The verdict and its reason. Failed fits are counted both as misses and not at all.

    ``places`` say in words where the truths of each set of credibilities lie. The first set has all of them.
    """
    n = len(ordered[0])
    succeeded = [each[~np.isnan(each)] for each in ordered]
    n_failed = max(len(each) - len(kept) for each, kept in zip(ordered, succeeded, strict=True))
    if n_failed == n:
        return "undecided", f"All {n:,} fits failed."
    verdict = stats.verdict_of(ordered, levels)
    without_failed = stats.verdict_of([each for each in succeeded if len(each)], levels) if n_failed else verdict
    if verdict != without_failed:
        return "undecided", (
            f"{n_failed:,} of {n:,} fits failed. Counted as misses they give '{verdict}', "
            f"and left out '{without_failed}'. Mend or repeat them."
        )
    explanation = _size_of_gap(verdict, regions, ordered, places, levels)
    if n_failed:
        explanation += f" {n_failed:,} failed fits count as misses; leaving them out gives the same verdict."
    return verdict, explanation


def _size_of_gap(
    verdict: stats.Verdict, regions: Sequence[Region], ordered: list[Floats], places: Sequence[str], levels: Floats
) -> str:
    bands = [stats.simultaneous_band(each, levels, stats.FALSE_ALARM_RATE / len(ordered)) for each in ordered]
    if verdict == "covers":
        overall = bands[: len(set(regions))]
        hidden = max(np.maximum(levels - band.lower, band.upper - levels).max() for band in overall)
        return (
            f"No gap is significant, though {len(ordered[0]):,} simulations could have missed one of "
            f"{100 * hidden:.1f} points{', or a larger one at a few truths' if places else ''}."
        )
    gaps = np.array([stats.count_covered(each, levels) / len(each) for each in ordered]) - levels
    gaps *= -1 if verdict == "too narrow" else 1
    if places:
        # The largest gap of many small zones would be mostly noise, so take the zone where it is surest.
        sure = [levels - band.upper if verdict == "too narrow" else band.lower - levels for band in bands]
        gaps[np.arange(len(gaps)) != np.max(sure, axis=1).argmax()] = 0
    worst, level = divmod(int(gaps.argmax()), len(levels))
    return (
        f"Coverage {'falls short' if verdict == 'too narrow' else 'is in excess'} by up to {100 * gaps.max():.1f} "
        f"points, at the {percent(levels[level])} level of {', '.join(regions[worst])}"
        f"{f', {places[worst]}' if places else ''}."
    )


def measurement_of(
    run: StoredRun, levels: Iterable[float] = CURVE_LEVELS, confidence: float = DEFAULT_CONFIDENCE
) -> Measurement:
    """The stored measurement if it has these levels, or else one of the fits so far. It writes nothing."""
    known = measurements.load_measurement(run.store, run)
    if known and known.confidence == confidence and set(levels) <= set(known.curves[0].levels):
        return known
    stored = run.fits()
    varied = None if run.has_one_calibration else VariedTruths.load(run, stored.simulations)
    return measure(run, stored.fits, np.array(list(levels)), confidence, varied)


def map_of(run: StoredRun) -> TruthMap | None:
    """The stored map, or else one of the fits so far; None where the truths are too few. It writes nothing."""
    if run.truths == "fixed" or not run.is_measurable:
        return None
    if (known := load_map(run)) is not None:
        return known
    stored = run.fits((*CREDIBILITY_FIELDS, "sd"))
    return fit_map(run, VariedTruths.load(run, stored.simulations), credibilities(stored.fits), stored.fits.sd)


def first_hits(fits: Fits) -> FirstHits:
    """For each marginal and fit, where in the curve's levels the contours begin to hold the truth."""
    # Every level is a multiple of a quarter point, so a look-up replaces a search.
    steps = 400
    table = np.searchsorted(CURVE_LEVELS, np.arange(steps + 1) / steps).astype(np.uint8)
    hits: FirstHits = table.take(np.ceil(np.fmin(credibilities(fits), 1) * steps).astype(np.intp), mode="clip")
    return hits


def record_measurement(run: StoredRun) -> None:
    """Measure a run whose fits have changed, and store the curves and the numbers that runs are sorted by."""
    if run.verdict is not None or not run.is_measurable:
        return
    stored = run.fits((*CREDIBILITY_FIELDS, "best", "sd"))
    varied = None if run.has_one_calibration else VariedTruths.load(run, stored.simulations)
    if varied is not None:
        record_map(run, varied, credibilities(stored.fits), stored.fits.sd)
    measurement = measure(run, stored.fits, varied=varied)
    set_metrics(run.store, run, _headline_metrics(measurement.curves[0]) | _best_fit_shifts(run, stored))
    measurements.save_measurement(run.store, run, measurement, first_hits(stored.fits))


def _headline_metrics(curve: Curve) -> dict[str, float]:
    columns = {
        "coverage": curve.coverage,
        "corrected_level": curve.corrected,
        "guaranteed_level": curve.guaranteed,
    }
    return {
        f"{name}_{100 * level:.0f}": values[curve.levels == level].item()
        for name, values in columns.items()
        for level in HEADLINE_LEVELS
    }


def _best_fit_shifts(run: StoredRun, stored: StoredFits) -> dict[str, float]:
    """How far the best fit lies from the truth, on average over the simulations."""
    truths = load_truths(run.store, run, stored.simulations)
    metrics = {}
    for axis, name in enumerate(run.parameters):
        shifts = stored.fits.best[:, axis] - truths.get(name, np.nan)
        known = ~np.isnan(shifts)
        if len(shifts := shifts[known]):
            scatter = shifts.std()
            metrics[f"best_fit_shift/{name}"] = shifts.mean()
            metrics[f"best_fit_shift_error/{name}"] = scatter / np.sqrt(len(shifts))
            metrics[f"best_fit_scatter/{name}"] = scatter
            metrics[f"mean_sd/{name}"] = stored.fits.sd[:, axis].mean(where=known)
    return metrics
