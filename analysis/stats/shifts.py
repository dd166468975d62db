"""Shifts in sigmas, and the size of a systematic at which they reach a tolerance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError

# The columns of one parameter, or of two.
Places = Sequence[tuple[int, ...]]

_LARGEST_SCALE, _LARGEST_STEP = 100.0, 10.0
_MOST_FITS = 7
# Of the tolerance.
_NEAR_ENOUGH = 0.05


def in_sigmas(shift: Floats, covariance: Floats, places: Places) -> Floats:
    """From (..., m) and (..., m, m) to (..., n_places): signed for one parameter, Mahalanobis for two."""
    first, last = (np.array([each[end] for each in places], dtype=np.int64) for end in (0, -1))
    sd = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    x, y = (shift / sd)[..., first], (shift / sd)[..., last]
    r = covariance[..., first, last] / (sd[..., first] * sd[..., last])
    return np.where(first == last, x, np.sqrt(x**2 + (y - r * x) ** 2 / np.maximum(1 - r**2, 1e-12)))


@dataclass(frozen=True)
class Shift:
    """Of some parameters (m,), beside the covariance (m, m) that gives their sigmas."""

    shift: Floats
    covariance: Floats
    places: Places

    @property
    def sigmas(self) -> Floats:
        return in_sigmas(self.shift, self.covariance, self.places)

    @property
    def worst(self) -> float:
        """NaN where there is nothing to compare."""
        return float(np.fmax.reduce(abs(self.sigmas), initial=np.nan))

    def towards(self, other: "Shift", share: float) -> "Shift":
        """Along a straight line, which beyond the other keeps that one's covariance."""
        covariance = self.covariance + min(share, 1) * (other.covariance - self.covariance)
        return Shift(self.shift + share * (other.shift - self.shift), covariance, self.places)


@dataclass(frozen=True)
class Allowance:
    """The multiple of a systematic that meets the tolerance. Unless it ``is_limit``, a larger one may pass too."""

    scale: float
    is_limit: bool = True


def largest_scale(shift_at: Callable[[float], Shift], tolerance: float) -> Allowance:
    """By interpolating between fits until one lands near the tolerance. A linear model needs one beyond 0 and 1."""
    known = {0.0: shift_at(0.0)}
    if known[0].worst > tolerance:
        return Allowance(0.0)
    scale = 1.0
    for _ in range(_MOST_FITS):
        try:
            known[scale] = shift_at(scale)
        except FitError:
            break
        is_near = abs(known[scale].worst - tolerance) <= _NEAR_ENOUGH * tolerance
        scale = _crossing(known, tolerance)
        if is_near:
            return Allowance(scale)
        if scale in known:
            break
    return Allowance(_bracket(known, tolerance)[0], is_limit=False)


def _bracket(known: dict[float, Shift], tolerance: float) -> tuple[float, float]:
    """The last scale that passes, and the first that fails or else infinity."""
    failing = min((scale for scale, each in known.items() if each.worst > tolerance), default=np.inf)
    return max(scale for scale in known if scale < failing), failing


def _crossing(known: dict[float, Shift], tolerance: float) -> float:
    passing, failing = _bracket(known, tolerance)
    low, high = (passing, failing) if failing in known else sorted(known)[-2:]
    furthest = failing if failing in known else min(_LARGEST_STEP * passing, _LARGEST_SCALE)

    def excess(scale: float) -> float:
        return known[low].towards(known[high], (scale - low) / (high - low)).worst - tolerance

    if excess(passing) >= 0:
        return passing
    return furthest if excess(furthest) <= 0 else float(brentq(excess, passing, furthest))
