"""Samples that take few different values: those of a discrete parameter, rounded ones, and a grid's points."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats

# Samples that start with this many values, unevenly spaced, are as good as continuous.
_MANY_VALUES = 400
# The most values of a discrete parameter: of whole or half numbers, of uneven ones, and with any other even step.
_MOST_WHOLE, _MOST_UNEVEN, _MOST_EVEN = 400, 32, 20
# The share of the gaps that must be alike. Tails leave wider ones.
_MOST = 0.55
_FEWEST_FOR_A_STEP = 5
_FEWEST_TO_SMOOTH = 12
# What six printed digits can change.
PRINTED = 5e-6


@dataclass(frozen=True)
class Spacing:
    """The different ``values`` of one parameter, in order.

    Attributes
    ----------
    step
        The gap that most neighbours have, or NaN.
    is_rounded
        Whether most gaps are those between decimals.
    is_grid
        Whether the values were laid out regularly, so that the weights alone describe the posterior.
    """

    values: Floats
    step: float
    is_rounded: bool
    is_grid: bool

    @classmethod
    def of(cls, samples: Floats, weights: Floats) -> Self | None:
        """None if the samples are plainly continuous."""
        head = np.unique(samples[: _MANY_VALUES * 3 // 2])
        if not np.isfinite(samples).all() or (len(head) > _MANY_VALUES and not _usual_gap(head) > 0):
            return None
        values, rows = np.unique(samples, return_counts=True)
        step, powers = _usual_gap(values), np.log10(np.diff(values))
        is_rounded = np.count_nonzero((powers < -0.5) & (np.abs(powers - np.rint(powers)) < 0.01)) > _MOST * len(powers)
        is_grid = (
            len(values) >= _FEWEST_FOR_A_STEP
            and np.ptp(rows) == 0
            and (step > 0 or (values[0] > 0 and _usual_gap(np.log(values)) > 0))
            and np.ptp(np.bincount(values.searchsorted(samples), weights)) > 0
        )
        return cls(values, step, bool(is_rounded), bool(is_grid))

    def is_discrete(self, samples: Floats, truth: float | None) -> bool:
        """Whether no other values could have been drawn. A truth between two even steps shows that they could."""
        count, is_whole = len(self.values), are_whole(self.values)
        is_between = (
            truth is not None
            and abs(math.remainder(truth - self.values[0], self.step)) > self.step / 50
            and not nearest_value(self.values, np.array([truth]))[1].all()
        )
        if count < _FEWEST_FOR_A_STEP:
            return not (self.is_rounded and is_between) and (is_whole or self._recur(samples))
        if is_between:
            return False
        if is_whole:
            return count <= _MOST_WHOLE and (self.step == 1 or not self.is_grid)
        most = _MOST_EVEN if self.step > 0 else _MOST_UNEVEN
        return not (self.is_rounded or self.is_grid) and count <= most and self._recur(samples)

    @property
    def is_coarse(self) -> bool:
        """Whether each value stands for a range about it. Those of a short or resampled chain do not."""
        return self.is_grid or self.is_rounded or self.step > 0

    def _recur(self, samples: Floats) -> bool:
        """Whether values are returned to, as those of a chain that is merely stuck are not."""
        visits = 1 + int(np.count_nonzero(samples[1:] != samples[:-1]))
        return len(self.values) == 1 or (visits > len(self.values) and len(samples) >= 3 * len(self.values))

    def smooth_steps(self, samples: Floats, counts: Floats) -> Floats | None:
        """Every step from the first value to the last, if a smooth curve gives their chances better than counts do."""
        if len(self.values) < _FEWEST_TO_SMOOTH or not np.ptp(self.values) / self.step < 2 * _MOST_WHOLE:
            return None
        steps = (samples - self.values[0]) / self.step
        if np.abs(steps - np.rint(steps)).max() > 1e-9:
            return None
        found = np.bincount(np.rint(steps).astype(np.int64), counts)
        variances = np.convolve(found, [1, 4, 1], "valid")
        roughness = np.diff(found, 2)[variances > 6] ** 2 / variances[variances > 6]
        if roughness.sum() > len(roughness) + 6 * math.sqrt(len(roughness)):
            return None
        return float(self.values[0]) + self.step * np.arange(len(found), dtype=float)

    def spread(self, samples: Floats, counts: Floats, uniform: Floats) -> Floats:
        """Each sample moved, by a ``uniform`` number, within the range that its value stands for."""
        index, gaps = self.values.searchsorted(samples), np.diff(self.values)
        beside = np.pad(gaps, 1, mode="edge")
        # A gap wider than both its neighbours is one in the posterior.
        halves = np.pad(np.minimum(gaps, np.maximum(beside[:-2], beside[2:])), 1, mode="edge") / 2
        lower, upper = self.values - halves[:-1], self.values + halves[1:]
        if not self.is_grid:
            # Either may be a hard edge, whose value stands for half a range.
            lower[0], upper[-1] = self.values[[0, -1]]
        mass = np.bincount(index, counts, len(self.values))
        heights = np.log((mass + 0.1) / (upper - lower))
        # Leaning uphill undoes the widening by rounding and by spreading. A grid's points have only the second.
        slopes = np.gradient(heights, (lower + upper) / 2) * (upper - lower) / (1 + self.is_grid)
        lean = np.where(np.abs(slopes) < 1e-6, 1e-6, slopes.clip(-3, 3))[index]
        return np.asarray(lower[index] + (upper - lower)[index] * np.log1p(uniform * np.expm1(lean)) / lean)


def are_whole(values: Floats) -> bool:
    """Whether all are whole or half numbers, and too small for every number to be one."""
    return bool((2 * values == np.rint(2 * values)).all() and np.abs(values).max() < 1e6)


def nearest_value(values: Floats, points: Floats) -> tuple[Floats, Booleans]:
    """The nearest of some ordered values to each point, and whether the two differ only as printed numbers do."""
    nearest = values[np.searchsorted((values[1:] + values[:-1]) / 2, points)]
    size = np.abs(values).max()
    allowed = min(np.diff(values).min() / 50, size / 500) if len(values) > 1 else PRINTED * size
    return nearest, np.abs(nearest - points) <= allowed


def _usual_gap(values: Floats) -> float:
    gaps = np.diff(values)
    if not len(gaps):
        return math.nan
    usual = gaps[np.abs(gaps / np.sort(gaps)[len(gaps) * 2 // 5] - 1) < 0.05]
    return float(usual.mean()) if len(usual) > _MOST * len(gaps) else math.nan
