"""How large each kind of region is, on average over the simulations.

No simulation's posterior is stored. But those with nearly the same means and widths have nearly the same posterior,
and each gives its credibility at one point, the truth. Together they trace it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from covertrack.analysis.stats.maps import LARGEST_RADIUS, Chart, MarginalMap
from covertrack.analysis.stats.outlines import radius
from covertrack.analysis.stats.pivots import gaussian_radii
from covertrack.analysis.stats.recentring import Recentring, worst_radii
from covertrack.analysis.stats.surfaces import squared_distances
from covertrack.analysis.stats.trends import whitener_of
from covertrack.tracker.arrays import Floats, Integers

# The fewest and the most data sets, and the simulations that warrant each.
_DATA_SETS, _FITS_PER_DATA_SET = (48, 512), 200
_NEIGHBOURS = 384
_POINTS = {1: 24, 2: 96}
_MOST_SEARCHED = 30_000
_CORRELATIONS = np.tanh(np.linspace(-3.5, 3.5, 57))
# Posteriors whose widths differ by this fraction are as unlike as those whose means differ by one sd.
_UNLIKE_WIDTHS = 0.2
# The mean error of a Gaussian's radii above which a bend is tried.
_NOT_GAUSSIAN = 0.15
# In sd: about how far the other parameters range within the 99% regions that a Neyman region allows them.
_NEYMAN_REACH = 2.6


@dataclass(frozen=True)
class Summaries:
    """Of fits that succeeded: (n, k) truths, (n, n_fitted) means, and one marginal's (n, d) sd and (n,) radii."""

    truths: Floats
    means: Floats
    sd: Floats
    radii: Floats


@dataclass(frozen=True)
class Sizes:
    """Mean lengths or areas within the simulated truths, one for each level."""

    nominal: Floats
    neyman: Floats
    recentred: Floats


def expected_sizes(
    chart: Chart, neyman: MarginalMap, test: Recentring, fits: Summaries, levels: Sequence[float]
) -> Sizes:
    """By importance sampling, at the same points for every kind."""
    layout, rng, d = test.pivot.layout, np.random.default_rng(0), fits.sd.shape[1]
    pool = rng.permutation(len(fits.radii))[:_MOST_SEARCHED]
    places = layout.scaled(fits.means[pool], layout.fitted) / test.pivot.widths
    features = np.hstack([places - places.mean(axis=0), np.log(fits.sd[pool]) / _UNLIKE_WIDTHS])
    offsets = (fits.truths[:, layout.own] - fits.means[:, :d]) / fits.sd
    traced, n_sets = [], int(np.clip(len(fits.radii) // _FITS_PER_DATA_SET, *_DATA_SETS))
    lengths = np.vecdot(features, features)
    for own in features[:n_sets]:
        distances = lengths - 2 * (features @ own)
        alike: Integers = pool[np.argpartition(distances, min(_NEIGHBOURS, len(pool)) - 1)[:_NEIGHBOURS]]
        traced.append(_traced(offsets[alike], fits.radii[alike].clip(max=LARGEST_RADIUS), rng))
    points, volumes, radii = (np.concatenate(each) for each in zip(*traced, strict=True))
    rows = np.repeat(pool[:n_sets], _POINTS[d])
    truths, means = fits.truths[rows], fits.means[rows]
    truths[:, layout.own] = means[:, :d] + points * fits.sd[rows]
    kept = ((truths >= layout.bounds[:, 0]) & (truths <= layout.bounds[:, 1])).all(axis=1)
    kept[kept] = chart.holds(test.pivot.tried(truths[kept], means[kept])[:, 0])
    truths, means, radii = truths[kept], means[kept], radii[kept]
    volumes, tried = (volumes * fits.sd[rows].prod(axis=1))[kept] / len(rows), test.pivot.tried(truths, means)
    return Sizes(
        (radii <= radius(1 - np.array(levels))[:, None]) @ volumes,
        (radii <= worst_radii(chart, neyman, test.pivot.tried(truths, means, _NEYMAN_REACH), levels)) @ volumes,
        (test.radii(truths, means) <= worst_radii(chart, test.sheet, tried, levels)) @ volumes,
    )


def _traced(offsets: Floats, radii: Floats, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
    """Points around a posterior in units of its sd, the inverse of their density, and their radii in it.

    The radius is a Gaussian's or a bent one's, plus what that misses at the nearest of the known ``offsets``.
    """
    d, middle = offsets.shape[1], offsets.mean(axis=0) / 2
    correlations = np.array([[[1, each], [each, 1]] for each in _CORRELATIONS] if d == 2 else [[[1.0]]])
    whiteners = np.linalg.inv(np.linalg.cholesky(correlations)).mT

    def gaussian(whitened: Floats) -> Floats:
        return gaussian_radii(np.sqrt(np.vecdot(whitened, whitened)), d)

    misses = radii - gaussian(offsets @ whiteners).clip(max=LARGEST_RADIUS)
    best = abs(misses).sum(axis=1).argmin()
    factor = np.linalg.cholesky(1.5 * (np.cov(offsets.T) + correlations[best] + np.outer(middle, middle)))
    lattice = np.arange(_POINTS[d])[:, None] * np.array([1 / _POINTS[d], (5**0.5 - 1) / 2])[:d]
    normal = ndtri((lattice + rng.random(d)) % 1)
    points, whitener = middle + normal @ factor.T, whitener_of(offsets)
    nearest = squared_distances(points @ whitener, offsets @ whitener).argmin(axis=1)
    volumes = np.exp((normal**2).sum(axis=1) / 2) * (2 * np.pi) ** (d / 2) * np.diag(factor).prod()
    if d == 2 and abs(misses[best]).mean() > _NOT_GAUSSIAN:
        known, found = _bent(offsets, radii, points)
        if abs(radii - known).mean() < 0.8 * abs(misses[best]).mean():
            return points, volumes, found + (radii - known)[nearest]
    return points, volumes, gaussian(points @ whiteners[best]) + misses[best, nearest]


def _bent(offsets: Floats, radii: Floats, points: Floats) -> tuple[Floats, Floats]:
    """The radii at the offsets and at the points, of a Gaussian across a cubic that runs along the offsets."""
    both = (np.vstack([offsets, points]) - offsets.mean(axis=0)) @ np.linalg.eigh(np.cov(offsets.T))[1]
    n, (across, along) = len(offsets), both.T
    within = along.clip(along[:n].min(), along[:n].max())
    powers = np.vander(within / along[:n].std(), 5)
    across = across - powers[:, 1:] @ np.linalg.lstsq(powers[:n, 1:], across[:n])[0]
    terms, weights = np.column_stack([across**2, across[:, None] * powers[:, 2:], powers]), 1 / (radii + 0.5)
    coefficients = np.linalg.lstsq(terms[:n] * weights[:, None], radii**2 * weights)[0]
    fitted = np.sqrt((terms @ coefficients).clip(0)) + abs(along - within)
    return fitted[:n].clip(max=LARGEST_RADIUS), fitted[n:]
