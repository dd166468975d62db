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
from covertrack.analysis.stats.pivots import Pivot, gaussian_radii
from covertrack.analysis.stats.recentring import Recentring, worst_radii
from covertrack.analysis.stats.surfaces import squared_distances
from covertrack.analysis.stats.trends import whitener_of
from covertrack.tracker.arrays import Floats, Integers

# The fewest and the most data sets, and the simulations that warrant each.
_DATA_SETS, _FITS_PER_DATA_SET = (48, 512), 200
_NEIGHBOURS = 384
_MOST_LOST = 0.02
_OPEN_SHARE = 0.2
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
    """Mean lengths or areas, one for each level. But for the nominal ones, they end where the simulated truths do.

    Attributes
    ----------
    is_neyman_open
        Whether much of the Neyman region has no level where the recentred one has. Its size is then a lower limit.
    """

    nominal: Floats
    neyman: Floats
    recentred: Floats
    is_neyman_open: bool


def expected_sizes(
    chart: Chart, neyman: MarginalMap, test: Recentring, fits: Summaries, levels: Sequence[float]
) -> Sizes:
    """By importance sampling, at the same points for every kind."""
    layout, d, labelled = test.pivot.layout, fits.sd.shape[1], radius(1 - np.array(levels))[:, None]
    rows, points, volumes, radii = _sampled(test.pivot, fits)
    truths, means = fits.truths[rows], fits.means[rows]
    truths[:, layout.own] = means[:, :d] + points * fits.sd[rows]
    volumes *= fits.sd[rows].prod(axis=1) * ((truths >= layout.bounds[:, 0]) & (truths <= layout.bounds[:, 1])).all(1)
    truths = truths.clip(*layout.bounds.T)
    tried, own = test.pivot.tried(truths, means), test.radii(truths, means)
    simulated = chart.holds(tried[:, 0])
    # Regions that run past the truths would be measured only in part, so their data sets are left out if they can be.
    inside = (volumes * (own <= labelled[0])).reshape(-1, _POINTS[d])
    lost = (inside * ~simulated.reshape(inside.shape)).sum(axis=1) / (inside.sum(axis=1) + 1e-300)
    whole = np.repeat(lost <= max(_MOST_LOST, np.quantile(lost, 0.25)), _POINTS[d])
    volumes *= whole / whole.sum()
    kept = simulated & (volumes > 0)
    widely = test.pivot.tried(truths[kept], means[kept], _NEYMAN_REACH)
    theirs, ours = worst_radii(chart, neyman, widely, levels), worst_radii(chart, test.sheet, tried[kept], levels)
    sizes = (radii[kept] <= theirs) @ volumes[kept], (own[kept] <= ours) @ volumes[kept]
    only_theirs = (np.isinf(theirs) & np.isfinite(ours)) @ volumes[kept]
    return Sizes((radii <= labelled) @ volumes, *sizes, bool((only_theirs > _OPEN_SHARE * sizes[0]).any()))


def _sampled(pivot: Pivot, fits: Summaries) -> tuple[Integers, Floats, Floats, Floats]:
    """For points around the posteriors of some simulations: the simulation's row, and what `_traced` gives."""
    layout, rng, d = pivot.layout, np.random.default_rng(0), fits.sd.shape[1]
    pool = rng.permutation(len(fits.radii))[:_MOST_SEARCHED]
    places = layout.scaled(fits.means[pool], layout.fitted) / pivot.widths
    features = np.hstack([places - places.mean(axis=0), np.log(fits.sd[pool]) / _UNLIKE_WIDTHS])
    offsets, lengths = (fits.truths[:, layout.own] - fits.means[:, :d]) / fits.sd, np.vecdot(features, features)
    traced, n_sets = [], int(np.clip(len(fits.radii) // _FITS_PER_DATA_SET, *_DATA_SETS))
    for own in features[:n_sets]:
        alike = pool[np.argpartition(lengths - 2 * (features @ own), min(_NEIGHBOURS, len(pool)) - 1)[:_NEIGHBOURS]]
        traced.append(_traced(offsets[alike], fits.radii[alike].clip(max=LARGEST_RADIUS), rng))
    points, volumes, radii = (np.concatenate(each) for each in zip(*traced, strict=True))
    return np.repeat(pool[:n_sets], _POINTS[d]), points, volumes, radii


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
