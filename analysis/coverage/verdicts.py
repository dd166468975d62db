"""One verdict on all of a run's curves, and its reason in words."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from covertrack.analysis.coverage.map_axes import zone_axes
from covertrack.analysis.coverage.varied_truths import VariedTruths
from covertrack.analysis.levels import CURVE_LEVELS, marginal_name, names_text, percent
from covertrack.analysis.stats import coverage as stats
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.records.fits import Fits, Region
from covertrack.tracker.records.measurements import Assessment

# In posterior sd. A truth this near a prior's edge has posteriors that the edge cuts.
_NEAR_EDGE = 3.5
# Truths that vary are split into at most so many zones, besides any listed ones.
_MOST_ZONES = 85


def resolved_levels(fits: Fits) -> Floats:
    """Short chains miss the truth beyond their last sample, which says nothing against the pipeline."""
    known = fits.resolution[~np.isnan(fits.resolution)]
    highest = max(1 - 3 * float(np.median(known)), stats.TESTED_LEVEL) if len(known) else 1
    return CURVE_LEVELS[highest >= CURVE_LEVELS]


def judge_by_zone(
    run: StoredRun, credibilities: Floats, varied: VariedTruths, levels: Floats
) -> tuple[stats.Verdict, str]:
    """Under-coverage at some truths and over-coverage at others would cancel in a pooled count."""
    zones = varied.zones(run, zone_axes(run, varied))
    tests = [(place, zone) for turn in zip_longest(*zones) for place, zone in enumerate(turn) if zone]
    in_zones = [np.sort(credibilities[place, zone.rows]) for place, zone in tests]
    regions, places = [run.regions[place] for place, _ in tests], [zone.place for _, zone in tests]
    verdict, explanation = judge(regions, in_zones, places, levels)
    lowest = min(run.at_worst(region, stats.TESTED_LEVEL) or 1 for region in run.regions)
    if verdict == "covers" and lowest <= stats.TOO_LOW:
        verdict, explanation = (
            "undecided",
            (
                f"No gap is significant, but coverage may be only {percent(lowest)} at the truth that `map` names. "
                f"At most {stats.simulations_to_decide(len(run.regions)):,} more simulations there would settle it."
            ),
        )
    if left_out := credibilities.shape[1] - len(zones[0][0].rows):
        explanation += f" That leaves out {left_out:,} truths beyond this run's prior, which no contour can hold."
    return verdict, explanation


def judge(
    regions: Sequence[Region], ordered: list[Floats], places: Sequence[str] = (), levels: Floats = CURVE_LEVELS
) -> tuple[stats.Verdict, str]:
    """The verdict and its reason. Failed fits are counted both as misses and not at all.

    ``places`` say in words where the truths of each set of credibilities lie. The first sets have all of them.
    """
    n, n_marginals = len(ordered[0]), len(set(regions))
    succeeded = [each[~np.isnan(each)] for each in ordered]
    n_failed = max(len(each) - len(kept) for each, kept in zip(ordered, succeeded, strict=True))
    if n_failed == n:
        return "undecided", f"All {n:,} fits failed."
    verdict = without_failed = stats.verdict_of(ordered, levels, n_marginals)
    if n_failed:
        without_failed = stats.verdict_of([each for each in succeeded if len(each)], levels, n_marginals)
    if verdict != without_failed:
        return "undecided", (
            f"{n_failed:,} of {n:,} fits failed. Counted as misses they give '{verdict}', "
            f"and left out '{without_failed}'. Mend or repeat them."
        )
    if verdict == "undecided":
        more = stats.simulations_to_decide(len(ordered) + n_marginals * _MOST_ZONES * bool(places)) - n
        explanation = (
            f"{n:,} simulations are too few to rule out that a {percent(stats.TESTED_LEVEL)} region holds the truth "
            f"only {percent(stats.TOO_LOW)} of the time. At most {more:,} more would settle it."
        )
    else:
        explanation = _size_of_gap(verdict, regions, ordered, places, levels)
    if n_failed:
        explanation += f" {n_failed:,} failed fits count as misses; leaving them out gives the same verdict."
    return verdict, explanation


def _size_of_gap(
    verdict: stats.Verdict, regions: Sequence[Region], ordered: list[Floats], places: Sequence[str], levels: Floats
) -> str:
    bands = [stats.simultaneous_band(each, levels, stats.VERDICT_RATE / len(ordered)) for each in ordered]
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
        f"points, at the {percent(levels[level])} level of {marginal_name(regions[worst])}"
        f"{f', {places[worst]}' if places else ''}."
    )


def about_edges(run: StoredRun, verdict: str, fits: Fits, credibilities: Floats, varied: VariedTruths) -> list[str]:
    """Whether the prior's edges explain a gap. Near one, even a correct posterior does not cover as labelled."""
    if verdict not in ("too narrow", "too wide") or run.truths_from_fitted_prior:
        return []
    near = _near_edges(run, fits, varied)
    if not (names := names_text([name for name, rows in near.items() if rows.any()])):
        return []
    inner = np.flatnonzero(~np.any(list(near.values()), axis=0) & varied.in_prior)
    found = "undecided"
    if len(inner):
        found, _ = judge_by_zone(
            replace(run, assessment=Assessment()), credibilities[:, inner], varied.take(inner), resolved_levels(fits)
        )
    if found == "covers" or (verdict, found) == ("too narrow", "too wide"):
        return [
            f"The prior's edge in {names} is the cause: at the {len(inner):,} truths away from it, it is not {verdict}."
        ]
    where = "The truth lies" if run.truths == "fixed" else "Truths lie"
    cause = (
        f"{where} near the prior's edge in {names}, which can be the cause: there even a correct fit is off its label."
    )
    return [cause] * (found == "undecided")


def _near_edges(run: StoredRun, fits: Fits, varied: VariedTruths) -> dict[str, Booleans]:
    """For each parameter, the truths within reach of a limit or a constraint. Ingested mocks have only evident ones."""
    posterior, near = None if run.has_priors else run.posterior(), {}
    names = (*varied.names, *varied.constant)
    # One row serves a truth that all simulations share.
    points = varied.points[: None if varied.names else 1]
    truths = np.column_stack([points, np.tile(list(varied.constant.values()), (len(points), 1))])
    for name in (name for name in fits.parameters if name in names):
        column, sd, cdf = names.index(name), *(each[:, fits.parameters.index(name)] for each in (fits.sd, fits.cdf))
        if np.isnan(sd).all():
            continue
        low, high = posterior.samples.bounds.get(name, (-np.inf, np.inf)) if posterior else (-np.inf, np.inf)
        step, rows = (
            _NEAR_EDGE * np.nanquantile(sd, 0.9) * np.eye(len(names))[column],
            np.zeros(len(varied.points), dtype=bool),
        )
        for moved in (truths - step, truths + step):
            rows |= ~run.prior_allows(names, moved, {}) | (moved[:, column] < low) | (moved[:, column] > high)
        # No sample lies beyond the truth, and yet it lies well within the contours.
        if (name,) in fits.regions and run.truths == "fixed":
            on_edge = (np.minimum(cdf, 1 - cdf) < fits.resolution) & (fits.tail[:, fits.regions.index((name,))] > 0.05)
            rows |= on_edge.mean() > 0.5
        near[name] = rows & varied.in_prior
    return near
