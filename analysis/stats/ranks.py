"""Whether ranks are uniform, by their ECDF and its simultaneous band (Säilynoja, Bürkner & Vehtari 2022).

SBC's ranks (Talts et al. 2018) and TARP's (Lemos et al. 2023) are uniform for a correct posterior,
provided that the truths were drawn from its prior.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import betainc, gammaln

from covertrack.analysis.stats.coverage import count_covered, numerical_allowance
from covertrack.tracker.arrays import Floats, Integers

LEVELS: Floats = np.arange(101) / 100
# The pointwise rate has reached its limit long before this many ranks.
_MANY = 5000


@dataclass(frozen=True)
class RankCurve:
    """The share of ranks at or below each of `LEVELS`, and a band that uniform ranks stay within."""

    n: int
    ecdf: Floats
    lower: Floats
    upper: Floats

    @property
    def is_uniform(self) -> bool:
        allowance = numerical_allowance(np.maximum(LEVELS, 1 - LEVELS))
        inside = (self.ecdf >= self.lower - allowance) & (self.ecdf <= self.upper + allowance)
        return bool(inside[1:-1].all())

    @property
    def largest_gap(self) -> float:
        return float(np.abs(self.ecdf - LEVELS).max())


@dataclass(frozen=True)
class RankTest:
    """SBC of one parameter, or TARP of all.

    Attributes
    ----------
    ranks
        For each mock, the posterior mass below the truth, or nearer than it to TARP's reference; NaN if it failed.
    verdict
        "passes", "fails" or "undecided"; None unless the truths were drawn from the fitted prior.
    """

    test: str
    parameters: tuple[str, ...]
    ranks: Floats
    curve: RankCurve
    verdict: str | None


def rank_curve(ranks: Floats, miss_rate: float) -> RankCurve:
    """From ranks between 0 and 1. Uniform ones leave the band anywhere with at most this probability."""
    n = len(ranks)
    lower, upper = _limits(n, _pointwise_rate(min(n, _MANY), miss_rate))
    return RankCurve(n, count_covered(np.sort(ranks), LEVELS) / n, lower / n, upper / n)


def continuous(ranks: Floats, effective_samples: Floats, rng: np.random.Generator) -> Floats:
    """Spread each rank over its step. Among m samples a truth has only m + 1 ranks, and two are 0 and 1."""
    m = effective_samples
    return np.where(np.isnan(m), ranks, (ranks * m + rng.random(len(ranks))) / (m + 1))


def _limits(n: int, rate: float) -> tuple[Integers, Integers]:
    """The central binomial interval of the count at each level."""
    low, high = np.zeros(len(LEVELS), dtype=np.int64), np.full(len(LEVELS), n)
    while (low < high).any():
        middle = (low + high) // 2
        enough = (middle == n) | (betainc(np.maximum(n - middle, 1), middle + 1, 1 - LEVELS) >= rate / 2)
        low, high = np.where(enough, low, middle + 1), np.where(enough, middle, high)
    return low, n - low[::-1]


@lru_cache(maxsize=16)
def _pointwise_rate(n: int, miss_rate: float) -> float:
    low, high = miss_rate / len(LEVELS), miss_rate
    for _ in range(8):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if _chance_inside(n, *_limits(n, middle)) >= 1 - miss_rate else (low, middle)
    return float(low)


def _chance_inside(n: int, lower: Integers, upper: Integers) -> float:
    """Exactly: the counts are those of a Poisson process that is known to end at n."""
    counts = np.arange(int((upper[1:] - lower[:-1]).max()) + 1)
    rate = n / (len(LEVELS) - 1)
    step = np.exp(counts * np.log(rate) - rate - gammaln(counts + 1))
    chances = np.ones(1)
    for start, low, high in zip(lower, lower[1:], upper[1:], strict=False):
        chances = np.convolve(chances, step)[low - start : high - start + 1]
    return float(chances[0] / np.exp(n * np.log(n) - n - gammaln(n + 1)))
