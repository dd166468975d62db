"""Whether mocks had noise, and each its own, judged by their data or by how their posteriors scatter."""

import math
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import bdtrc, chdtr, chdtri, erf

from covertrack.analysis.stats.coverage import CHECK_RATE
from covertrack.tracker.arrays import Booleans, Floats

# Posterior means that scatter by less than a tenth of their sd have not been moved by noise.
_LEAST_VARIANCE = 0.01
# In posterior sd: how well the same data give the same mean, at best.
_FINEST = 0.004
_MOST_AXES = 8


def without_trend(means: Floats, truths: Floats) -> tuple[Floats, int]:
    """Posterior means (n, k) less a polynomial in the truths that vary (n, m), and the degrees of freedom left."""
    n, scaled = len(means), (truths - truths.mean(axis=0)) / truths.std(axis=0)
    terms = [np.ones(n)]
    for degree in (1, 2, 3):
        if len(terms) + math.comb(truths.shape[1] + degree - 1, degree) > (n - 3 if degree == 1 else min(n / 5, 200)):
            break
        terms += [np.prod(each, axis=0) for each in combinations_with_replacement(scaled.T, degree)]
    coefficients, _, rank, _ = np.linalg.lstsq(np.transpose(terms), means)
    return means - np.transpose(terms) @ coefficients, n - int(rank)


def stand_still(offsets: Floats, freedom: int, noise: float) -> bool:
    """Whether offsets (n, k), in posterior sd, hardly exceed their sampling error ``noise`` in any parameter."""
    variance = (offsets**2).sum(axis=0).max() / max(freedom, 1)
    return bool(
        freedom and variance < _LEAST_VARIANCE + 3 * noise**2 and chdtr(freedom, freedom * variance) < CHECK_RATE / 2
    )


def count_twins(offsets: Floats, sd: Floats, noise: float) -> int:
    """How many of the offsets lie within sampling error of another, if that is far more than chance; or else zero.

    Independent mocks have a smooth density, so the pairs within a small radius follow from those further apart.
    """
    from scipy.spatial import KDTree

    spread = np.subtract(*np.percentile(offsets, [75, 25], axis=0)) / 1.349
    axes = np.argsort(-offsets.std(axis=0))[:_MOST_AXES]
    points, radius = offsets[:, axes], max(noise, _FINEST) * math.sqrt(2 * chdtri(len(axes), 0.3))
    points = points[~_uninformed(points, sd, 4 * radius)]
    tree = KDTree(points)
    inner, near, outer, far = (tree.count_neighbors(tree, radius * np.array([1, 2, 4, 8])) - len(points)) // 2
    # At most, as if the means lay along a line. Growth from shell to shell may show that they fill more dimensions.
    reach = radius / 2 / max(spread.max(), offsets.std(axis=0).max() / 2)
    growth = (far - outer) / (outer - near + math.sqrt(outer - near) + 2)
    share = min(1.25 * min(erf(reach) / erf(4 * reach), 1 / max(growth, 1) ** 2), 1)
    if inner < 0.02 * len(points) or not inner or bdtrc(inner - 1, outer, share) > CHECK_RATE / 2:
        return 0
    return int(np.count_nonzero(tree.query(points, [2])[0] <= 2 * radius))


def _uninformed(points: Floats, sd: Floats, radius: float) -> Booleans:
    """The densest clump, if its posteriors are of a kind apart, as when mocks that detect nothing return the prior."""
    from scipy.spatial import KDTree

    neighbours = KDTree(points).query_ball_point(points, radius / 4, return_length=True)
    clump: Booleans = np.linalg.norm(points - points[np.argmax(neighbours)], axis=1) < radius
    if clump.all():
        return ~clump
    typical, (low, high) = np.median(sd[clump], axis=0), np.percentile(sd[~clump], [15, 85], axis=0)
    return clump & bool(((typical < low / 1.03) | (typical > high * 1.03)).any())


def can_coincide(data: Floats, n: int) -> bool:
    """Whether two of n independent vectors like these might well be equal, as a few small counts are."""
    distinct = np.unique(data, axis=0)
    return len(distinct) > 1 and math.prod(map(_chance_of_tie, distinct.T)) * n**2 / 2 > CHECK_RATE / 2


def _chance_of_tie(values: Floats) -> float:
    """At most, for two draws. It is zero unless they are counts, or rounded: whole, tied, or evenly spaced."""
    levels, counts = np.unique(values, return_counts=True)
    gaps = np.sort(np.diff(levels))
    if not len(gaps):
        return 1.0
    is_even = np.isclose(gaps[1:], gaps[:-1], rtol=1e-7, atol=0).sum() > min(0.1 * len(gaps), 5)
    if not (is_even or counts.max() > 1 or (levels == levels.round()).all()):
        return 0.0
    # Ties are commonest where the values are densest, and rounding is coarsest where they are largest.
    return float(min(1, max((counts @ counts - len(values)) / len(values) ** 2, gaps[len(gaps) // 10] / values.std())))
