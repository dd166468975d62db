"""From a power spectrum to xi+ and xi-: Limber's approximation on the flat sky, averaged over each angular bin.

Both integrals over the spectrum are done before any n(z) enters. What remains is bilinear in the n(z) of two
bins, so a new n(z) costs a few small matrix products.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.models.shear.spectra import LineOfSight
from covertrack.tracker.readers.shear.survey import ShearSurvey

ARCMIN = math.pi / 10800
MULTIPOLES = np.geomspace(1, 3e6, 200)

_ANGLES_PER_DECADE = 8
_GRID_KNEE = 0.1
_NODES_PER_BIN = 6
# Of a bin that starts at zero, the part below this share of its upper edge holds too few pairs to count.
_INNERMOST = 0.01


@dataclass(frozen=True)
class RedshiftGrid:
    """Midpoints of cells that are even in ln(z + 0.1)."""

    z: Floats

    @classmethod
    def up_to(cls, highest: float, cells_per_e_fold: int) -> Self:
        size = math.ceil(math.log1p(highest / _GRID_KNEE) * cells_per_e_fold) + 1
        return cls(_GRID_KNEE * np.expm1((np.arange(size) + 0.5) / cells_per_e_fold))

    @property
    def widths(self) -> Floats:
        return (self.z + _GRID_KNEE) * 2 * math.log1p(self.z[0] / _GRID_KNEE)

    @cached_property
    def _positions(self) -> tuple[Floats, Floats]:
        return -1 / self.z, np.arange(len(self.z), dtype=float)

    def share(self, z: Floats, weights: Floats) -> Floats:
        """Galaxies at any positive redshifts, shared between the two nearest cells. The result sums to one.

        Lensing efficiency is linear in 1 / distance, so shares that are linear in 1 / z nearly preserve it.
        """
        size = len(self.z)
        position = np.interp(-1 / z, *self._positions)
        below = np.minimum(position.astype(np.int64), size - 2)
        upper = weights * (position - below)
        shares = np.bincount(below, weights - upper, size) + np.bincount(below + 1, upper, size)
        return shares / float(weights.sum())


@dataclass(frozen=True)
class Kernels:
    """What n cosmologies contribute to xi, whatever the n(z).

    Attributes
    ----------
    distance, alignment : (n, n_z)
        The alignment is in units of lensing efficiency, per share of a bin's galaxies in the cell.
    correlation : (n, n_z, n_columns)
        The xi that each cell adds at an efficiency of one, for each statistic and angle.
    """

    distance: Floats
    alignment: Floats
    correlation: Floats

    @classmethod
    def of(cls, sight: LineOfSight, grid: RedshiftGrid, transform: Floats) -> Self:
        depth = sight.stretch * grid.widths
        alignment = sight.alignment / (depth * sight.lensing * sight.distance)
        correlation = (depth * sight.lensing**2)[:, None] * (sight.power @ transform.T)
        return cls(sight.distance[None], alignment[None], correlation[None])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def efficiency(self, shares: Floats) -> Floats:
        """The mean of 1 - distance / source's distance over the sources behind each cell: (n, n_bins, n_z).

        The shares have that shape too, or (n_bins, n_z) for all.
        """
        distance, backwards = self.distance[:, None, ::-1], shares[..., ::-1]
        behind: Floats = backwards.cumsum(axis=-1) - distance * (backwards / distance).cumsum(axis=-1)
        return behind[..., ::-1]


@dataclass(frozen=True)
class PointIndex:
    """Where each data point lies among the bin pairs and the kernels' columns.

    Attributes
    ----------
    pairs : (n_data, 2)
    mixing : (n_data, n_columns)
        The weight of each column in each point.
    """

    pairs: Integers
    mixing: Floats

    @cached_property
    def _by_pair(self) -> tuple[Integers, Floats, Integers]:
        """The distinct pairs, each one's mixing padded to one size, and each point's place among those."""
        distinct, which = np.unique(self.pairs, axis=0, return_inverse=True)
        which = which.ravel()
        place = np.array([np.count_nonzero(which[:point] == pair) for point, pair in enumerate(which)])
        mixing = np.zeros((len(distinct), self.mixing.shape[1], place.max() + 1))
        mixing[which, :, place] = self.mixing
        return distinct, mixing, np.array([which, place])

    def correlate(self, kernels: Kernels, shares: Floats, aligned: bool) -> Floats:
        """xi as a polynomial in the alignment amplitude, of shape (n, n_terms, n_data).

        The terms are lensing alone and, if ``aligned``, lensing with alignment and alignment alone.
        """
        distinct, efficiency = self._by_pair[0], kernels.efficiency(shares)
        first, second = (efficiency.take(side, axis=1) for side in distinct.T)
        products = [first * second]
        if aligned:
            own_first, own_second = (kernels.alignment[:, None] * shares[side] for side in distinct.T)
            products += [first * own_second + own_first * second, own_first * own_second]
        return np.stack([self._summed(kernels, product) for product in products], axis=1)

    def correlate_windows(self, kernels: Kernels, windows: Floats) -> Floats:
        """xi of shape (n, n_data), from each bin's efficiency with its alignment added: (n, n_bins, n_z)."""
        first, second = (windows.take(side, axis=1) for side in self._by_pair[0].T)
        return self._summed(kernels, first * second)

    def _summed(self, kernels: Kernels, products: Floats) -> Floats:
        _, mixing, (which, place) = self._by_pair
        by_pair: Floats = (products @ kernels.correlation).transpose(1, 0, 2) @ mixing
        return by_pair[which, :, place].T


def angular_transform(survey: ShearSurvey) -> tuple[Floats, PointIndex]:
    """The matrix from C(ell) at ``MULTIPOLES`` to the columns of xi, and the data's place among them.

    Columns are the survey's own angular bins or, where every bin pair has its own, a grid to interpolate.
    """
    from scipy.interpolate import CubicSpline
    from scipy.linalg import block_diag

    transforms, mixings, rows = [], [], []
    for order, points in ((0, ~survey.is_minus), (4, survey.is_minus)):
        if not points.any():
            continue
        edges, which = np.unique(survey.edges[points], axis=0, return_inverse=True)
        angles, weights = _ring_quadrature(edges)
        enough = math.ceil(_ANGLES_PER_DECADE * math.log10(angles.max() / angles.min())) + 4
        if len(edges) > enough:
            knots = np.geomspace(angles.min(), angles.max(), enough)
            mixing = (weights[..., None] * CubicSpline(np.log(knots), np.eye(enough))(np.log(angles))).sum(axis=1)
            transforms.append(_hankel_matrix(order, knots * ARCMIN))
        else:
            mixing, at_nodes = np.eye(len(edges)), _hankel_matrix(order, angles.ravel() * ARCMIN)
            transforms.append((weights[..., None] * at_nodes.reshape(*angles.shape, -1)).sum(axis=1))
        mixings.append(mixing[which.ravel()])
        rows.append(np.flatnonzero(points))
    return np.concatenate(transforms), PointIndex(survey.pairs, block_diag(*mixings)[np.argsort(np.concatenate(rows))])


def _ring_quadrature(edges: Floats) -> tuple[Floats, Floats]:
    """Angles and weights, each (n_bins, n_nodes), that average over rings by area, as galaxy pairs do."""
    x, weights = np.polynomial.legendre.leggauss(_NODES_PER_BIN if np.diff(edges).any() else 1)
    upper = edges[:, 1:]
    angles = upper * np.maximum(edges[:, :1] / upper, _INNERMOST) ** ((1 - x) / 2)
    areas = weights * angles**2
    return angles, areas / areas.sum(axis=1, keepdims=True)


def _hankel_matrix(order: int, angles: Floats) -> Floats:
    """The integral of ell J(ell angle) C(ell) / 2 pi, for a cubic spline through ell x C(ell)."""
    from scipy.interpolate import CubicSpline
    from scipy.special import erfc, jv

    # Steps are logarithmic at first and then even, to follow the oscillations. A smooth end sums their tail.
    t = np.arange(-12, 200, 0.1)
    x = np.logaddexp(0, t)
    weights = 0.1 / (1 + np.exp(-t)) * jv(order, x) * erfc((x - 120) / 20) / 2
    spline = CubicSpline(np.log(MULTIPOLES), np.diag(MULTIPOLES), extrapolate=False)
    rows = []
    for angle in angles:
        ell = np.maximum(x / angle, 1)
        # The factor that turns the convergence's spectrum into the shear's; it vanishes at ell = 1.
        spin = (ell - 1) * ell * (ell + 1) * (ell + 2) / (ell + 0.5) ** 4
        rows.append((weights * spin) @ np.nan_to_num(spline(np.log(ell))) / (2 * math.pi * angle))
    return np.array(rows)
