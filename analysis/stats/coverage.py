"""Coverage counted from credibilities, and the levels that correct it (Sellentin & Starck 2019, section 2)."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, betaincinv

from covertrack.tracker.arrays import Floats, Integers

FALSE_ALARM_RATE = 0.05
# Its share for the verdict. The checks of the mocks and of the observed data have a quarter of the rest each.
VERDICT_RATE = 0.04
CHECK_RATE = (FALSE_ALARM_RATE - VERDICT_RATE) / 4
# A pipeline whose contour of the first level covers only the second must not be said to cover.
TESTED_LEVEL, TOO_LOW = 0.68, 0.58

# A bound on the largest gap is blind far out, so these levels also get an exact binomial test.
_TAIL_LEVELS = np.array([0.68, 0.9, 0.95, 0.99, 0.9975])

Verdict = Literal["covers", "too narrow", "too wide", "undecided"]


def count_covered(ordered: Floats, levels: ArrayLike) -> Integers:
    """How many contours of each level hold the truth, given sorted credibilities with NaN last."""
    return np.searchsorted(ordered, np.atleast_1d(levels), side="right")


def clopper_pearson(covered: ArrayLike, n: int | Floats, confidence: float = 0.95) -> tuple[Floats, Floats]:
    """The exact two-sided interval of a binomial fraction."""
    k = np.asarray(covered, dtype=float)
    each_side = (1 - confidence) / 2
    lower = np.where(k > 0, betaincinv(np.maximum(k, 1e-9), n - k + 1, each_side), 0.0)
    upper = np.where(k < n, betaincinv(k + 1, np.maximum(n - k, 1e-9), 1 - each_side), 1.0)
    return lower, upper


def corrected_rank(n: int, level: float) -> int:
    """The k whose k-th smallest credibility covers at least ``level`` on average. It may exceed n."""
    # Rounding keeps 25 x 0.68 at 17.
    return math.ceil(round((n + 1) * level, 9))


@lru_cache(maxsize=1024)
def guaranteed_rank(n: int, level: float, confidence: float = 0.95) -> int:
    """The smallest k whose k-th credibility covers ``level`` with this confidence; n + 1 if there is none."""
    if level == 0:
        return 0
    # The k-th smallest has true coverage Beta(k, n + 1 - k), whatever the pipeline.
    return 1 + bisect_left(range(1, n + 1), True, key=lambda k: float(betainc(k, n + 1 - k, level)) <= 1 - confidence)


def simulations_for_corrected(level: float) -> int:
    """The fewest simulations that give a corrected level."""
    return math.ceil(round(level / (1 - level), 9))


def simulations_for_guaranteed(level: float, confidence: float = 0.95) -> int:
    """The fewest simulations that give a guaranteed level."""
    return math.ceil(round(math.log(1 - confidence) / math.log(level), 9))


def numerical_allowance(levels: Floats) -> Floats:
    """The engine's stated accuracy. A smaller gap is no evidence against the pipeline, however large N is."""
    return np.minimum(0.005, 0.1 * (1 - levels))


@dataclass(frozen=True)
class Band:
    """Limits that hold the true coverage at every level at once."""

    lower: Floats
    upper: Floats


def detectable_gap(n: int, miss_rate: float) -> float:
    """The half-width of `simultaneous_band` away from the tails, by the Dvoretzky-Kiefer-Wolfowitz bound."""
    return math.sqrt(math.log(4 / miss_rate) / (2 * n))


def simultaneous_band(ordered: Floats, levels: Floats, miss_rate: float) -> Band:
    """A band around the measured curve that misses the true one anywhere with at most this probability.

    Half the rate bounds the largest gap, and half goes to exact intervals at a few outer levels.
    """
    n = len(ordered)
    coverage = count_covered(ordered, levels) / n
    gap = detectable_gap(n, miss_rate)
    tail_confidence = 1 - miss_rate / 2 / len(_TAIL_LEVELS)
    tail_lower, tail_upper = clopper_pearson(count_covered(ordered, _TAIL_LEVELS), n, tail_confidence)
    # Coverage grows with the level, so a limit at one level also binds those beyond it.
    from_below = np.where(levels[:, None] >= _TAIL_LEVELS, tail_lower, 0).max(axis=1)
    from_above = np.where(levels[:, None] <= _TAIL_LEVELS, tail_upper, 1).min(axis=1)
    return Band(np.maximum(coverage - gap, from_below), np.minimum(coverage + gap, from_above))


def rules_out_low_coverage(covered: float, n: int) -> bool:
    """Whether so many 68% contours would hold the truth at most one time in twenty, if they covered 58%."""
    return bool(clopper_pearson(covered, n, 1 - 2 * FALSE_ALARM_RATE)[0] > TOO_LOW)


def simulations_to_decide(n_tests: int) -> int:
    """How many leave no count in doubt: it either rules out 58%, or is significantly short of 68%."""
    confidence = 1 - VERDICT_RATE / n_tests / 2 / len(_TAIL_LEVELS)
    short_of = TESTED_LEVEL - numerical_allowance(np.array(TESTED_LEVEL))

    def decides(n: int) -> bool:
        in_doubt = bisect_left(range(n + 1), True, key=lambda covered: rules_out_low_coverage(covered, n))
        return bool(clopper_pearson(in_doubt, n, confidence)[1] < short_of)

    # In steps that outgrow the sawtooth of whole counts.
    return next(n for n in range(400, 10_000, 50) if decides(n))


def verdict_of(ordered: list[Floats], levels: Floats, n_marginals: int | None = None) -> Verdict:
    """One verdict on the sorted credibilities of several marginals, and after those of any parts of them.

    Under-coverage anywhere outweighs over-coverage elsewhere, since it is the one that misleads.
    To cover, each marginal must rule out low coverage. That needs no share of the rate, since all must pass.
    """
    if not len(ordered[0]):
        return "undecided"
    bands = [simultaneous_band(each, levels, VERDICT_RATE / len(ordered)) for each in ordered]
    allowance = numerical_allowance(levels)
    if any((band.upper < levels - allowance).any() for band in bands):
        return "too narrow"
    if any((band.lower > levels + allowance).any() for band in bands):
        return "too wide"
    counts = ((count_covered(each, TESTED_LEVEL).item(), len(each)) for each in ordered[:n_marginals])
    return "covers" if all(rules_out_low_coverage(*each) for each in counts) else "undecided"


def relabel(ordered: Floats, ranks: Integers, levels: Floats, shrink_rate: float = 0) -> Floats:
    """The credibility at each rank, or NaN where that is past the last fit, a failed one or an unresolved one.

    No level is lowered, unless over-coverage there is significant at ``shrink_rate``.
    """
    padded = np.concatenate([[0.0], ordered, [np.nan]])
    relabelled = padded[np.minimum(ranks, len(ordered) + 1)]
    relabelled[relabelled >= 1] = np.nan
    too_wide = shrink_rate and simultaneous_band(ordered, levels, shrink_rate).lower > levels + numerical_allowance(
        levels
    )
    return np.where(too_wide, relabelled, np.maximum(relabelled, levels))


@dataclass(frozen=True)
class PairedDifference:
    """A difference of coverage between two analyses of the same simulations, with its standard error."""

    difference: float
    error: float
    n: int


def paired_difference(gained: int, lost: int, n: int) -> PairedDifference:
    """From the simulations that only the second analysis covers, and those that only the first does."""
    difference = (gained - lost) / n
    return PairedDifference(difference, math.sqrt(max((gained + lost) / n - difference**2, 0) / n), n)
