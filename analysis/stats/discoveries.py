"""How often simulations reach a Bayes factor: false discoveries if the null made them, or else power."""

import math
from dataclasses import dataclass

import numpy as np

from covertrack.analysis.stats.coverage import clopper_pearson, corrected_rank
from covertrack.tracker.arrays import Floats


@dataclass(frozen=True)
class Rate:
    """The fraction of n simulations whose ln B reaches a threshold, with its exact interval.

    A failed fit could have gone either way: the upper limit counts it as reaching the threshold,
    the lower limit as not, and ``rate`` is over the other fits.
    """

    count: int
    n: int
    rate: float
    lower: float
    upper: float


def rate_reaching(log_bayes_factors: Floats, threshold: float, confidence: float) -> Rate:
    """NaN marks a failed fit. At least one must have succeeded."""
    n, failed = len(log_bayes_factors), int(np.isnan(log_bayes_factors).sum())
    count = int((log_bayes_factors >= threshold).sum())
    lower, upper = clopper_pearson([count, count + failed], n, confidence)
    return Rate(count, n, count / (n - failed), float(lower[0]), float(upper[1]))


def threshold_for(null_log_bayes_factors: Floats, false_rate: float) -> float:
    """The ln B that a true null reaches at most this often, on average. Infinite with too few fits."""
    ordered = np.sort(np.nan_to_num(null_log_bayes_factors, nan=np.inf))
    rank = corrected_rank(len(ordered), 1 - false_rate)
    return float(ordered[rank - 1]) if rank <= len(ordered) else math.inf
