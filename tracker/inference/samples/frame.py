"""Coordinates in which a marginal posterior is round and compact, whatever its shape.

Points have shape (k, n) with k one or two, so that each parameter is contiguous.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from scipy.linalg import lapack

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.streams import even_points
from covertrack.tracker.weights import kish_count

_GUIDE_POINTS = 512
_ANGLES = np.linspace(0, np.pi, 24, endpoint=False)
# The terms 1, x, y, xx, xy, ... of a cubic, and their factors in each power of x + y.
_DEGREES, _POWERS_OF_Y = np.tril_indices(4)
_BINOMIALS = np.eye(4)[:, _DEGREES] * list(map(math.comb, _DEGREES, _POWERS_OF_Y))
# No Gaussian sample lies this many standard deviations out.
_FAR = 6.0
_CORE = 1.5


@dataclass(frozen=True)
class Frame:
    """Logarithms and a whitening make the *plane*; unbending and squeezing it make the *disc*.

    Attributes
    ----------
    shift : (k, 1)
        What is added before a logarithm is taken, where the density may stay finite at zero.
    bend : (4,)
        The cubic in the plane's first coordinate that the ridge follows, lowest power first.
    thickness
        The spread about that ridge.
    squeezed
        Whether heavy tails are drawn in, by the inverse hyperbolic sine of the radius.
    """

    logarithmic: Booleans
    shift: Floats
    centre: Floats
    whitening: Floats
    bend: Floats | None = None
    thickness: float = 1.0
    squeezed: bool = False

    @classmethod
    def around(cls, points: Floats, weights: Floats, rows: Integers | None = None) -> Self:
        """``rows`` are the `guide_rows` of the weights, if they are known already."""
        guide = points.take(guide_rows(weights) if rows is None else rows, axis=1)
        logarithmic = np.array([_is_log_like(*each) for each in zip(guide, points.min(axis=1), strict=True)])
        shift = np.zeros((len(points), 1))
        shift[logarithmic, 0] = [_shift(each, weights) for each in points[logarithmic]]
        guide[logarithmic] = np.log((guide + shift)[logarithmic])
        centre, whitening = _robust_whitening(guide)
        if len(points) == 2 and (ridge := _find_ridge(whitening @ (guide - centre))):
            rotation, bend, thickness = ridge
            return cls(logarithmic, shift, centre, rotation @ whitening, bend, thickness)
        return cls(logarithmic, shift, centre, whitening)

    @property
    def covariance(self) -> Floats:
        """Of the `scaled` points, without far ones."""
        inverse = np.linalg.inv(self.whitening)
        return inverse @ inverse.T

    def is_thin(self, squared_correlation: float) -> bool:
        """Whether there are two parameters, and more correlated than this."""
        spread = self.covariance
        return len(spread) == 2 and bool(spread[0, 1] ** 2 > squared_correlation * spread[0, 0] * spread[1, 1])

    def is_heavy_tailed(self, plane: Floats) -> bool:
        return bool(np.abs(self._unbend(plane)).max() > 2 * _FAR)

    def scaled(self, points: Floats) -> Floats:
        """The points with their logarithms taken."""
        if self.logarithmic.any():
            points = points + self.shift
            points[self.logarithmic] = np.log(np.maximum(points[self.logarithmic], np.finfo(float).tiny))
        return points

    def unscaled(self, scaled: Floats) -> Floats:
        return np.exp(scaled, out=scaled.copy(), where=self.logarithmic[:, None]) - self.shift

    def to_plane(self, points: Floats) -> Floats:
        return _times(self.whitening, self.scaled(points) - self.centre)

    def from_plane(self, plane: Floats) -> Floats:
        """The inverse of `to_plane`, as far as the `scaled` points."""
        return np.linalg.inv(self.whitening) @ plane + self.centre

    def log_stretch(self, plane: Floats) -> Floats | float:
        """What turns ln density in the plane into ln density of the parameters."""
        constant = self._log_determinant
        return constant - self.from_plane(plane)[self.logarithmic].sum(axis=0) if self.logarithmic.any() else constant

    def to_disc(self, plane: Floats) -> tuple[Floats, Floats | float]:
        """Points in the disc, and what turns ln density there into ln density of the parameters."""
        log_jacobian = self.log_stretch(plane) - math.log(self.thickness)
        straight = self._unbend(plane)
        if not self.squeezed:
            return straight, log_jacobian
        radius = _radius(straight)
        shrinkage = np.arcsinh(radius) / radius
        log_jacobian += (len(plane) - 1) * np.log(shrinkage) - np.log1p(radius**2) / 2
        return straight * shrinkage, log_jacobian

    def from_disc(self, disc: Floats) -> Floats:
        """The inverse of `to_disc`."""
        if self.squeezed:
            radius = _radius(disc)
            disc = disc * (np.sinh(radius) / radius)
        if self.bend is None:
            return disc
        return np.stack([disc[0], disc[1] * self.thickness + _cubic(self.bend, disc[0])])

    @cached_property
    def _log_determinant(self) -> float:
        return float(np.linalg.slogdet(self.whitening)[1])

    def _unbend(self, plane: Floats) -> Floats:
        if self.bend is None:
            return plane
        return np.stack([plane[0], (plane[1] - _cubic(self.bend, plane[0])) / self.thickness])


def _times(matrix: Floats, points: Floats) -> Floats:
    """NumPy's matrix product is slow for one parameter."""
    return matrix * points if len(matrix) == 1 else matrix @ points


def _radius(points: Floats) -> Floats:
    radius: Floats = np.sqrt(np.einsum("kn,kn->n", points, points) + 1e-20) / _CORE
    return radius


def _cubic(coefficients: Floats, x: Floats) -> Floats:
    values: Floats = coefficients[0] + x * (coefficients[1] + x * (coefficients[2] + x * coefficients[3]))
    return values


def evenly_weighted_rows(weights: Floats, count: int) -> Integers:
    """Rows that, with equal weights, stand for them all."""
    total = np.cumsum(weights)
    rows: Integers = np.searchsorted(total, _even_shares(count) * total[-1])
    return rows


@lru_cache(maxsize=4)
def _even_shares(count: int) -> Floats:
    """The golden ratio, unlike a fixed stride, cannot fall in step with a sampler's walkers."""
    return np.sort(even_points(count, 1)[:, 0])


def guide_rows(weights: Floats) -> Integers:
    """The few rows from which a frame is found."""
    return evenly_weighted_rows(weights, min(len(weights), _GUIDE_POINTS))


def _skewness(values: Floats) -> float:
    offsets = values - values.mean()
    squares = offsets * offsets
    return float(squares @ offsets / len(values) / (squares.mean() ** 1.5 + np.finfo(float).tiny))


def _is_log_like(values: Floats, smallest: float) -> bool:
    return smallest > 0 and _skewness(values) > 1.2 and abs(_skewness(np.log(values))) < 0.5


def _shift(values: Floats, weights: Floats) -> float:
    """Under a density that is flat near zero, the smallest values lie one e-fold below their largest on average."""
    ordered = np.sort(values[evenly_weighted_rows(weights, 4 * _GUIDE_POINTS)])
    count = int(len(ordered) * min(max(24 / kish_count(weights), 0.03), 0.3))
    return float(ordered[len(ordered) // 5]) if np.log(ordered[count] / ordered[:count]).mean() > 0.62 else 0.0


def _robust_whitening(points: Floats) -> tuple[Floats, Floats]:
    """The centre and inverse Cholesky factor of the points, with far ones given less and less weight."""
    weights = np.ones(points.shape[1])
    for _ in range(12):
        centre = (points @ weights / weights.sum())[:, None]
        offsets = points - centre
        covariance = offsets * weights @ offsets.T / weights.sum()
        np.fill_diagonal(covariance, covariance.diagonal() * (1 + 1e-14) + np.finfo(float).tiny)
        factor, failure = lapack.dpotrf(covariance, lower=1)
        if failure:
            raise np.linalg.LinAlgError("The covariance is not positive definite.")
        whitening = lapack.dtrtri(factor, lower=1)[0]
        squares = ((whitening @ offsets) ** 2).sum(axis=0)
        previous, weights = weights, 1 / np.maximum(squares / 12, 1) ** 2
        if (weights - previous) @ squares > -0.15 * len(squares):
            break
    return centre, whitening


def _find_ridge(white: Floats) -> tuple[Floats, Floats, float] | None:
    """The rotation and the cubic that leave the least spread across a curved posterior, if it is curved."""
    white = white[:, (white**2).sum(axis=0) < _FAR**2]
    if white.shape[1] < 60:
        return None
    # Every rotation's cubic is a sum of the same ten terms, whose products are summed once.
    x, y = np.ones((2, 4, white.shape[1]))
    for power in range(3):
        x[power + 1], y[power + 1] = x[power] * white[0], y[power] * white[1]
    terms = x[_DEGREES - _POWERS_OF_Y] * y[_POWERS_OF_Y]
    moments = terms @ terms.T
    angles, width = _ANGLES, _ANGLES[1]
    for refinement in range(4):
        cosine, sine = np.cos(angles), np.sin(angles)
        rotations = np.array([[cosine, sine], [-sine, cosine]]).transpose(2, 0, 1)
        across = rotations[:, 1] @ white
        powers = _BINOMIALS * (cosine[:, None] ** (_DEGREES - _POWERS_OF_Y) * sine[:, None] ** _POWERS_OF_Y)[:, None]
        sums = powers @ moments
        normal = sums @ powers.transpose(0, 2, 1) + 1e-9 * np.eye(4)
        bends = np.linalg.solve(normal, sums[..., 1:3] @ rotations[:, 1, :, None]).transpose(0, 2, 1)
        # Absolute residuals, since a cubic that threads a few outliers lowers the squared ones.
        spread = np.abs(across - (bends @ powers)[:, 0] @ terms).mean(axis=1)
        best = int(np.argmin(spread / np.abs(across).mean(axis=1)))
        if refinement == 0 and spread[best] > 0.8 * np.abs(across[best]).mean():
            return None
        if spread[best] > 3 * width:
            break
        angles, width = angles[best] + width * np.linspace(-0.75, 0.75, 7), width / 4
    return rotations[best], bends[best, 0], max(1.25 * float(spread[best]), 1e-12)
