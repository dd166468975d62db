"""What a finite number of simulations costs a survey (Sellentin & Starck 2019, section 4)."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import count

from scipy.special import betainc

from covertrack.analysis.stats.coverage import guaranteed_rank, simulations_for_guaranteed


@dataclass(frozen=True)
class Rule:
    """The contour that an unbiased pipeline must quote to claim a coverage from n simulations.

    Attributes
    ----------
    rank
        The contour is the simulations' rank-th smallest credibility of the truth.
    contour
        Its posterior mass.
    loss
        The fraction of the figure of merit that is lost, for two Gaussian parameters.
    failure
        The chance that the contour covers less than is claimed, for any pipeline.
    """

    rank: int
    contour: float
    loss: float
    failure: float


def merit_loss(level: float, contour: float) -> float:
    """An ellipse that holds mass x has an area proportional to -ln(1 - x)."""
    return 1 - math.log1p(-level) / math.log1p(-contour) if contour < 1 else 1.0


def _failure(rank: float, n: int, level: float) -> float:
    return float(betainc(rank, n + 1 - rank, level))


def exact_rule(n: int, level: float, confidence: float) -> Rule | None:
    """The rule that fails with probability 1 - confidence at most. None where n is too small."""
    rank = guaranteed_rank(n, level, confidence)
    if rank > n:
        return None
    return Rule(rank, rank / (n + 1), merit_loss(level, rank / (n + 1)), _failure(rank, n, level))


def paper_rule(n: int, level: float) -> Rule:
    """Eq. 4.2: the contour whose counted coverage, less one standard deviation, reaches the level."""
    contour = (level + 1 / (2 * n) + math.sqrt(level * (1 - level) / n + 1 / (4 * n * n))) / (1 + 1 / n)
    rank = math.ceil(round(n * contour, 9))
    return Rule(rank, contour, merit_loss(level, contour), _failure(rank, n, level))


def rounded_as_in_paper(level: float, contour: float) -> float:
    """Table 2 rounds up: to one point for 68%, and to half a point for the outer contours."""
    steps = 100 if level < 0.8 else 200
    return math.ceil(round(contour * steps, 9)) / steps


def simulations_for_loss(loss: float, level: float, confidence: float) -> int:
    """The fewest simulations at which the exact rule costs at most this fraction of the figure of merit."""
    contour = -math.expm1(math.log1p(-level) / (1 - loss))

    def suffices(rank: float, n: int) -> bool:
        return _failure(min(rank, n), n, level) <= 1 - confidence

    # Whole ranks make the loss a sawtooth in n. Fractional ranks give a lower limit that can be bisected.
    fewest = simulations_for_guaranteed(level, confidence)
    start = fewest + bisect_left(range(fewest, 2**50), True, key=lambda n: suffices((n + 1) * contour, n))
    return next(n for n in count(start) if suffices(math.floor((n + 1) * contour), n))
