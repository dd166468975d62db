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

_DATA_SETS = 64
_NEIGHBOURS = 384
_POINTS = {1: 40, 2: 128}
_MOST_SEARCHED = 50_000
_CORRELATIONS = np.tanh(np.linspace(-3.5, 3.5, 57))
# Posteriors whose widths differ by this fraction are as unlike as those whose means differ by one sd.
_UNLIKE_WIDTHS = 0.2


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
    traced = []
    for distances in squared_distances(features[:_DATA_SETS], features):
        alike: Integers = pool[np.argpartition(distances, min(_NEIGHBOURS, len(pool)) - 1)[:_NEIGHBOURS]]
        traced.append(_traced(offsets[alike], fits.radii[alike].clip(max=LARGEST_RADIUS), rng))
    points, volumes, radii = (np.concatenate(each) for each in zip(*traced, strict=True))
    rows = np.repeat(pool[:_DATA_SETS], _POINTS[d])
    truths, means = fits.truths[rows], fits.means[rows]
    truths[:, layout.own] = means[:, :d] + points * fits.sd[rows]
    kept = ((truths >= layout.bounds[:, 0]) & (truths <= layout.bounds[:, 1])).all(axis=1)
    kept[kept] = chart.holds(test.pivot.tried(truths[kept], means[kept])[:, 0])
    truths, means, radii = truths[kept], means[kept], radii[kept]
    volumes, tried = (volumes * fits.sd[rows].prod(axis=1))[kept] / len(rows), test.pivot.tried(truths, means)
    return Sizes(
        (radii <= radius(1 - np.array(levels))[:, None]) @ volumes,
        (radii <= worst_radii(chart, neyman, tried, levels)) @ volumes,
        (test.radii(truths, means) <= worst_radii(chart, test.sheet, tried, levels)) @ volumes,
    )


def _traced(offsets: Floats, radii: Floats, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
    """Points around a posterior in units of its sd, the inverse of their density, and their radii in it.

    The radius is a Gaussian's, plus what that misses at the nearest of the known ``offsets``.
    """
    d, middle = offsets.shape[1], offsets.mean(axis=0) / 2
    correlations = np.array([[[1, each], [each, 1]] for each in _CORRELATIONS] if d == 2 else [[[1.0]]])
    whiteners = np.linalg.inv(np.linalg.cholesky(correlations)).mT
    misses = radii - gaussian_radii(offsets @ whiteners).clip(max=LARGEST_RADIUS)
    best = abs(misses).sum(axis=1).argmin()
    factor = np.linalg.cholesky(1.5 * (np.cov(offsets.T) + correlations[best] + np.outer(middle, middle)))
    lattice = np.arange(_POINTS[d])[:, None] * np.array([1 / _POINTS[d], (5**0.5 - 1) / 2])[:d]
    normal = ndtri((lattice + rng.random(d)) % 1)
    points, whitener = middle + normal @ factor.T, whitener_of(offsets)
    nearest = squared_distances(points @ whitener, offsets @ whitener).argmin(axis=1)
    volumes = np.exp((normal**2).sum(axis=1) / 2) * (2 * np.pi) ** (d / 2) * np.diag(factor).prod()
    return points, volumes, gaussian_radii(points @ whiteners[best]) + misses[best, nearest]
