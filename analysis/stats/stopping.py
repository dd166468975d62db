"""When a run has enough simulations.

Stopping once the measured interval looks narrow would favour estimates near 0 or 1, and spoil the interval.
These rules ask instead how narrow it would be at a coverage of one half, where it is widest.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from covertrack.analysis.stats.coverage import clopper_pearson
from covertrack.tracker.arrays import Floats

_GROWTH = 1.5
_SHARE_OF_TRUTHS = 0.9


def widest_error(n: int) -> float:
    """Half the width of the 95% interval from n simulations, whatever they show."""
    lower, upper = clopper_pearson(n / 2, n)
    return float(upper - lower) / 2


def simulations_for(precision: float) -> int:
    """The fewest simulations at one truth that give every level's coverage to this precision."""
    return 1 + bisect_left(
        range(1, int(min(4 / precision, 1e8) / precision)), True, key=lambda n: widest_error(n) <= precision
    )


def map_error(worth: Floats) -> float:
    """The precision that a map reaches at nine in ten truths, given how many simulations it is worth at each."""
    return widest_error(max(1, int(np.quantile(worth, 1 - _SHARE_OF_TRUTHS))))


def growing_counts(precision: float, most: int) -> Iterator[int]:
    """The sizes at which a map is looked at. They are fixed in advance, so an interruption changes nothing."""
    count = simulations_for(precision)
    while count < most:
        yield count
        count = math.ceil(count * _GROWTH)
    yield most
