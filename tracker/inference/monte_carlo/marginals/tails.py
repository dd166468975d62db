"""The highest-density tail of the truth in each marginal of one or two parameters.

A fitted density gives each contour its shape. Its level is the points' own weight outside it, so an imperfect shape
does not bias the coverage.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.monte_carlo.marginals.cells import Cells
from covertrack.tracker.inference.monte_carlo.marginals.compiling import compiled
from covertrack.tracker.inference.monte_carlo.marginals.coordinates import Axis, guide_rows, plane_of, whitened
from covertrack.tracker.inference.monte_carlo.marginals.mixture import best_mixture, overlap, shares_of_first
from covertrack.tracker.inference.monte_carlo.marginals.polynomial import POWERS, evaluate, fit_polynomial

# The mean square of the unexplained error in ln density at which a marginal is given up.
_WORST_MISFIT = 0.01
# A chi-squared beyond the noise that calls for a division in two, and how often parts may be divided again.
_CLEAR_MISFIT, _DIVISIONS = 20.0, 3
# A polynomial that needs this many terms may be straining to follow two peaks, if they share this little weight.
_MANY_TERMS, _MOST_OVERLAP = {1: 8.5, 2: 15.0}, 0.06
_NEGLIGIBLE_SHARE = 1e-6
_FEWEST_SAMPLES = 500


@dataclass(frozen=True)
class _Estimate:
    """ln density at the points and truths, the number of terms fitted, and the chi-squared that they leave."""

    heights: Floats
    terms: float
    misfit: float
    coarse: bool = False

    @property
    def cost(self) -> float:
        return self.terms + self.misfit / 2


def marginal_tails(
    values: Floats, weights: Floats, truth: Floats, bounds: Floats, regions: Sequence[tuple[int, ...]]
) -> Floats:
    """The posterior mass where the marginal density is below that at the truth, for each region.

    Parameters
    ----------
    values : (m, n)
        Independent points, in no particular order.
    weights : (n,)
        Positive, summing to one, and worth at least 1,000 effective samples.
    truth : (m,)
    bounds : (m, 2)
        The known limits, or infinities. Other edges are found from the points.
    regions
        One or two row numbers each.

    Returns
    -------
    (len(regions),)
        NaN where the density cannot be resolved, as with tied values, one parameter that fixes another, or under
        500 effective samples.
    """
    return tails_of_truths(values, weights, truth[:, None], bounds, regions)[:, 0]


def tails_of_truths(
    values: Floats, weights: Floats, truths: Floats, bounds: Floats, regions: Sequence[tuple[int, ...]]
) -> Floats:
    """The same for truths (m, t), with shape (len(regions), t)."""
    if values.shape[1] != len(weights) or any(len(region) not in (1, 2) for region in regions):
        raise ValueError("Each point needs one weight, and each region one or two rows.")
    rows, effective = guide_rows(weights), 1 / float(weights @ weights)
    excluded = (truths < bounds[:, :1]) | (truths > bounds[:, 1:])
    tails = np.full((len(regions), truths.shape[1]), np.nan)
    if not effective > _FEWEST_SAMPLES:
        return tails
    # Whatever overflows or is undefined ends as NaN.
    with np.errstate(all="ignore"):
        used = {row for region in regions for row in region}
        axes = {row: Axis(np.concatenate([values[row], truths[row]]), weights, rows) for row in used}
        for number, region in enumerate(regions):
            estimate = _estimate([axes[row] for row in region], 1.0, effective, _DIVISIONS)
            if estimate is not None and estimate.misfit < _WORST_MISFIT * effective:
                tails[number] = _weight_below(estimate.heights, weights)
            for row in region:
                tails[number, excluded[row]] = 0
    return tails


def _estimate(axes: list[Axis], mass: float, scale: float, divisions: int) -> _Estimate | None:
    """The density of points whose weights sum to ``mass``, where a weight of one is worth ``scale`` samples."""
    whole = _fit_whole(axes, mass, scale)
    if whole is None or divisions == 0 or mass < 0.01:
        return whole
    failing = whole.coarse or whole.misfit > min(_CLEAR_MISFIT, _WORST_MISFIT * mass * scale / 2)
    if not failing and whole.terms < _MANY_TERMS[len(axes)]:
        return whole
    points = whitened(axes)
    guide = points.take(axes[0].rows, axis=1)
    mixture = best_mixture(guide, whole.heights[axes[0].rows])
    if not failing and overlap(guide, mixture) > _MOST_OVERLAP:
        return whole
    shares = shares_of_first(points, axes[0].weights, mixture)
    # Parts are noisier than their number of terms suggests, so they must be clearly simpler.
    return _fit_parts(axes, shares, divisions - 1, whole.cost - whole.terms / 4) or whole


def _fit_whole(axes: list[Axis], mass: float, scale: float) -> _Estimate | None:
    plane = plane_of(axes)
    if plane is None:
        return None
    cells = Cells.of(plane, axes[0].weights, scale)
    counts, variances = cells.counts * cells.usable, cells.variances * cells.usable
    coefficients, logs, terms = fit_polynomial(cells.box, counts, variances, cells.usable, POWERS[len(axes)])
    heights = evaluate(coefficients, plane.points)
    cells.keep_to_points(heights, plane.points, len(axes[0].weights))
    heights += plane.log_jacobian - math.log(scale * cells.box[0, 1] * cells.box[1, 1])
    misfit, coarseness = cells.judge(np.exp(np.minimum(logs, 30)))
    # What the grid is too small or too coarse to show counts as misfit too.
    misfit += 5 * max(cells.off_grid - 3e-4 * scale, 0) + 0.05 * mass * scale * max(coarseness - 1, 0)
    return _Estimate(heights, terms, misfit if math.isfinite(misfit + terms) else math.inf, coarseness > 0.5)


def _fit_parts(axes: list[Axis], shares: Floats, divisions: int, limit: float) -> _Estimate | None:
    """The sum of the densities of two shares of the weight, if they cost less than the limit."""
    heights, terms, misfit, n = np.full(len(shares), -np.inf), 0.0, 0.0, len(axes[0].weights)
    for share in (shares, 1 - shares):
        kept = np.flatnonzero(share > _NEGLIGIBLE_SHARE)
        weights = (axes[0].weights * share[:n])[kept[kept < n]]
        if len(weights) < 10:
            return None
        rows, mass = guide_rows(weights), float(weights.sum())
        own = [Axis(axis.values[kept], weights, rows) for axis in axes]
        part = _estimate(own, mass, mass / float(weights @ weights), divisions)
        if part is None or not part.cost < limit:
            return None
        heights[kept] = np.logaddexp(heights[kept], part.heights)
        terms, misfit, limit = terms + part.terms, misfit + part.misfit, limit - part.cost
    return _Estimate(heights, terms, misfit)


@compiled
def _weight_below(heights: Floats, weights: Floats) -> Floats:
    """For each truth, the weight of the points that lie lower."""
    tails = np.empty(len(heights) - len(weights))
    for truth in range(len(tails)):
        level, total = heights[len(weights) + truth], 0.0
        for i in range(len(weights)):
            total += weights[i] * (heights[i] < level)
        tails[truth] = math.nan if math.isnan(level) else min(total, 1.0)
    return tails
