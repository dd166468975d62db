"""Where one parameter's samples part: at a trough between peaks, or at the seam of a periodic parameter.

Counts are weights in effective samples. The square root of a sum of them scatters by a half.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from covertrack.tracker.arrays import Booleans, Floats, Integers

_BINS = 48
# Two counts whose roots are this far apart differ by 3.5 standard errors.
_ROOT_GAP = 3.5 / math.sqrt(2)
_LARGEST_STEP = 2.8
_ANGLES = (math.pi, 2 * math.pi, 24, 180, 360)
_USUAL_RANGES = [(start * period, (start + 1) * period) for period in (1, *_ANGLES) for start in (0, -0.5)]
# The share of a period, at either end, that must hold samples.
_END = 1 / 8
# Samples and truths may pass an end by this share, as 3.142 passes pi.
_SLACK = 1e-3
_MOST_BY_THE_SEAM = 1500
# Of the samples nearest to a seam, no more than this come from one side before one comes from the other.
_LONGEST_RUN = 15


@dataclass(frozen=True)
class Seam:
    """A parameter goes round from ``high`` to ``low``. Unrolled, it runs for one period from the ``cut``.

    The ends are known to the share ``slack`` of a period.
    """

    low: float
    high: float
    cut: float
    slack: float

    @property
    def period(self) -> float:
        return self.high - self.low

    def unrolled(self, values: Floats) -> Floats:
        """A value beyond either end stays beyond it."""
        offsets = (values - (self.low + self.high) / 2) / self.period
        return values + self.period * np.where(np.abs(offsets) <= 0.5 + self.slack, values < self.cut, offsets > 0)

    def rolled(self, values: Floats) -> Floats:
        return values - self.period * (values > self.high)


def find_trough(values: Floats, counts: Floats) -> float | None:
    """The middle of the most significant trough that is under half as high as the peaks on both sides."""
    low, high = values.min(), values.max()
    if low == high:
        return None
    heights = np.convolve(_binned(values, counts, low, high), np.ones(3), "same")
    rims = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
    depths = (np.sqrt(rims) - np.sqrt(heights)) * (heights < rims / 2)
    if depths.max() < _ROOT_GAP:
        return None
    first = int(depths.argmax())
    length = int((depths[first:] == depths[first]).argmin())
    return float(low + (high - low) * (first + length / 2) / _BINS)


def find_seam(values: Floats, counts: Floats, bounds: Floats) -> Seam | None:
    """The seam, if the posterior runs smoothly off one end of the range and on to the other."""
    smallest, largest = float(values.min()), float(values.max())
    known = [
        (low, high)
        for low, high in ([tuple(bounds.tolist())] if np.isfinite(bounds).all() else []) + _USUAL_RANGES
        if all(-_SLACK < gap / (high - low) < _END for gap in (smallest - low, high - largest))
    ]
    for low, high in known:
        if seam := _seam_between(values, counts, low, high, is_known=True):
            return seam
    return _seam_between(values, counts, smallest, largest, is_known=False)


def _seam_between(values: Floats, counts: Floats, low: float, high: float, is_known: bool) -> Seam | None:
    bins, width = _binned(values, counts, low, high), round(_END * _BINS)
    stretches = _round_sums(bins, width)
    ends, least = min(stretches[0], stretches[-width:].min()), stretches.min()
    # Many a parameter that is no angle is somewhat likelier at both its ends than between them.
    is_angle = is_known and any(math.isclose(high - low, each, rel_tol=_SLACK) for each in _ANGLES)
    is_parted = math.sqrt(ends) - math.sqrt(least) > _ROOT_GAP and (is_angle or least < ends / 10)
    if not (is_parted or (is_known and _round_sums(bins, _BINS // 3).min() == 0)):
        return None
    middles = (np.arange(_BINS) + width / 2) % _BINS / _BINS
    # Among empty stretches, the one opposite the posterior.
    nearness = np.cos(2 * np.pi * np.subtract.outer(middles, (np.arange(_BINS) + 0.5) / _BINS)) @ bins / bins.sum()
    cut = low + (high - low) * middles[np.argmin(stretches + 1e-9 * nearness)]
    seam = Seam(low, high, cut, _SLACK if is_known else min(10 * _END / ends, _END))
    offsets = seam.unrolled(values) - high
    sides = [(np.abs(offsets[side]), counts[side]) for side in (offsets <= 0, offsets > 0)]
    if not all(own.any() and (is_known or _crowd_at_zero(distances, own)) for distances, own in sides):
        return None
    return seam if _is_smooth_at_zero(offsets, counts) else None


def _binned(values: Floats, counts: Floats, low: float, high: float) -> Floats:
    index = np.minimum(((values - low) * (_BINS / (high - low))).astype(np.int64), _BINS - 1)
    return np.bincount(index, counts, _BINS).astype(float)


def _round_sums(bins: Floats, width: int) -> Floats:
    """The sum of the bins from each one on, round the circle."""
    return np.convolve(np.r_[bins, bins[: width - 1]], np.ones(width), "valid")


def _crowd_at_zero(distances: Floats, counts: Floats) -> bool:
    """Whether a hard edge is evident there: a tail that fades has few samples so near its end."""
    nearest = _nearest(distances, counts, 100)
    distances, counts = distances[nearest], counts[nearest]
    return bool(counts @ (distances < 0.25 * (counts @ distances) / counts.sum()) > max(4, 0.06 * counts.sum()))


def _nearest(distances: Floats, counts: Floats, wanted: float) -> Integers:
    """The rows of so many effective samples, the nearest first."""
    order = np.argsort(distances)
    return order[: 1 + np.searchsorted(np.cumsum(counts[order]), wanted)]


def _is_smooth_at_zero(offsets: Floats, counts: Floats) -> bool:
    """Whether the density has no step, trough or cusp there."""
    nearest = _nearest(np.abs(offsets), counts, min(_MOST_BY_THE_SEAM, counts.sum() / 2))
    is_above, distances, own = offsets[nearest] > 0, np.abs(offsets[nearest]), counts[nearest]
    first_run = own[: np.argmax(np.r_[is_above != is_above[0], True])].sum()
    if not distances[-1] or first_run > min(_LONGEST_RUN, own.sum() / 2):
        return False
    near = is_above, distances / distances[-1], own
    return not (_has_cusp(*near) or _has_trough(*near)) and abs(_step_in_errors(*near)) < _LARGEST_STEP


def _has_cusp(is_above: Booleans, distances: Floats, counts: Floats) -> bool:
    """The nearest quarter holds little over a quarter of the samples at a smooth peak, and far less in a tail."""
    total = counts.sum()
    is_tail = abs(counts @ is_above / total - 0.5) > 0.4
    return bool(counts @ (distances < 0.25) > (0.12 if is_tail else 0.3) * total + 1.3 * math.sqrt(total))


def _has_trough(is_above: Booleans, distances: Floats, counts: Floats) -> bool:
    """A peak or a tail is about as high as the geometric mean at equal distances on either side, or higher."""
    for reach in (1, 1 / 2, 1 / 4):
        outer = [counts @ (side & (distances > reach / 2) & (distances <= reach)) for side in (is_above, ~is_above)]
        if 0.85 * (outer[0] * outer[1]) ** 0.25 - math.sqrt(counts @ (distances <= reach / 4)) > _ROOT_GAP / 2:
            return True
    return False


def _step_in_errors(is_above: Booleans, distances: Floats, counts: Floats) -> float:
    """A score test. With no step, the log odds that a sample lies above are proportional to its distance."""
    slope = 0.0
    for _ in range(25):
        chances = expit(slope * distances)
        variances = counts * chances * (1 - chances)
        information = variances @ distances**2 + 1e-12
        slope += float((counts * distances) @ (is_above - chances) / information)
    variance = variances.sum() - (variances @ distances) ** 2 / information
    return float(counts @ (is_above - chances) / math.sqrt(variance + 0.25))
