"""Whether a number of the observed fit could be one of the simulations'."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr

from covertrack.tracker.arrays import Floats


@dataclass(frozen=True)
class Standing:
    """Where a value stands among n: how many lie further out on its side, and how many sd it is from their mean."""

    n: int
    further: int
    distance: float

    def is_outlier(self, by_rank: float, by_distance: float) -> bool:
        """Its rank holds for any distribution, but few simulations give no small share. So both must be rare."""
        tail = stdtr(self.n - 1, -abs(self.distance) / np.sqrt(1 + 1 / self.n))
        return bool(self.further <= by_rank * self.n and tail < by_distance)


def standing_of(value: float, simulated: Floats, least_scatter: float) -> Standing:
    """``least_scatter`` keeps numerical differences from counting where all simulations agree."""
    distance = (value - simulated.mean()) / np.hypot(simulated.std(ddof=1), least_scatter)
    further = simulated >= value if distance > 0 else simulated <= value
    return Standing(len(simulated), int(further.sum()), float(distance))


def chance_of_worse_fit(chi2: float, freedom: int, n_mocks: int | None = None) -> float:
    """By the chi2 distribution, or by Hotelling's for a covariance that was estimated from mocks."""
    if n_mocks is None:
        return float(chdtrc(freedom, chi2))
    return float(fdtrc(freedom, n_mocks - freedom, chi2 * (n_mocks - freedom) / (freedom * (n_mocks - 1))))
