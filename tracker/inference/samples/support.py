"""Where a chain's samples lie. This finds hard edges, straight or slanted, that no file declares."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from covertrack.tracker.arrays import Booleans, Floats, Integers

_ANGLES = np.linspace(0, np.pi, 12, endpoint=False)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_BLOCK = 2**15
_SCOUTS = 512
# An edge lies within the span of this many outermost samples, except once in 2 ** _OUTERMOST times.
_OUTERMOST = 12
# In standard deviations. A tail that fades by itself has fewer than _OUTERMOST samples this near its end.
_RIM = 0.35
# A Gaussian cut at its peak ends 1.3 standard deviations from its mean.
_NEAR = 1.45


@dataclass(frozen=True)
class Support:
    """A convex region: the points x of shape (k, n) with ``normals @ x <= offsets``. Normals have unit length."""

    normals: Floats
    offsets: Floats

    @classmethod
    def box(cls, points: Floats) -> Self:
        """The smallest box along the axes: upper sides first, then lower ones."""
        axes = np.eye(len(points))
        return cls(np.vstack([axes, -axes]), np.concatenate([points.max(axis=1), -points.min(axis=1)]))

    @classmethod
    def inside(cls, points: Floats) -> Self:
        """An interval or polygon with samples for corners, which therefore crosses no straight edge."""
        if len(points) == 1:
            return cls.box(points)
        # No corner lies nearer to the origin than some of the samples reach in every direction.
        some = _DIRECTIONS @ points[:, :: 1 + points.shape[1] // _SCOUTS]
        points = points.take(_beyond(points, min(some.max(axis=1).min(), -some.min(axis=1).max())), axis=1)
        blocks = [_extremes(points[:, start : start + _BLOCK]) for start in range(0, points.shape[1], _BLOCK)]
        corners = _extremes(np.hstack(blocks))
        sides = np.roll(corners, -1, axis=1) - corners
        distinct = sides.any(axis=0)
        normals = np.column_stack([sides[1], -sides[0]])[distinct]
        normals /= np.hypot(*normals.T)[:, None]
        return cls(normals, np.einsum("sk,ks->s", normals, corners[:, distinct]))

    def is_abrupt(self, points: Floats, counts: Floats) -> Booleans:
        """Which sides have samples crowding against them. Counts are weights in effective samples."""
        rims, crowds = self.offsets - _RIM, np.zeros(len(self.offsets))
        outer = _beyond(points, rims.min(initial=np.inf))
        for start in range(0, len(outer), _BLOCK):
            rows = outer[start : start + _BLOCK]
            crowds += (self.normals @ points.take(rows, axis=1) > rims[:, None]) @ counts[rows]
        return crowds > _OUTERMOST

    def abrupt_sides(self, points: Floats, counts: Floats) -> Self:
        """The region that only the hard edges bound."""
        abrupt = self.is_abrupt(points, counts)
        return type(self)(self.normals[abrupt], self.offsets[abrupt])

    def holds(self, points: Floats) -> Booleans:
        return np.asarray((self.normals @ points <= self.offsets[:, None] + 1e-9).all(axis=0))


def within(points: Floats, box: Floats) -> Booleans:
    """Which of points (k, n) lie in a box (k, 2)."""
    return np.asarray(((points >= box[:, :1]) & (points <= box[:, 1:])).all(axis=0))


def reach_of(points: Floats, counts: Floats, bounds: Floats) -> Floats:
    """The range of each parameter, (k, 2), beyond which the posterior has no mass that these samples could show."""
    n = points.shape[1]
    rank = min(int(_OUTERMOST * max(1, n / counts.sum())), n // 2)
    ends, inner = np.sort(points)[:, [[0, n - 1], [rank, n - 1 - rank]]].transpose(1, 0, 2)
    # Samples thin out towards a pointed corner, so two parameters need twice the span.
    return np.asarray(np.clip(ends + len(points) * (ends - inner), *bounds.T[..., None]))


def near_ends(points: Floats, counts: Floats) -> Floats:
    """The ends (k, 2) that lie too near the mean for a fading tail, and infinity for the others.

    A chain too short to crowd an edge still shows it in this way.
    """
    mean = points @ counts / counts.sum()
    sd = np.sqrt((points - mean[:, None]) ** 2 @ counts / counts.sum())
    ends = np.column_stack([points.min(axis=1), points.max(axis=1)])
    # A tail that fades would have left three or four samples beyond this.
    near = max(_NEAR, -ndtri(3.5 / max(counts.sum(), 7)))
    return np.where(np.abs(ends - mean[:, None]) < near * sd[:, None], ends, [-np.inf, np.inf])


def hull_sides(points: Floats) -> tuple[Support, Floats]:
    """The convex hull of points (2, n), and the ends of its sides, of shape (2, n_sides, 2)."""
    from scipy.spatial import ConvexHull

    hull = ConvexHull(points.T)
    return Support(hull.equations[:, :2], -hull.equations[:, 2]), points[:, hull.simplices]


def _beyond(points: Floats, radius: float) -> Integers:
    """The rows that lie no nearer to the origin than this, allowing for rounding. Of whitened points they are few."""
    return np.flatnonzero(~(np.square(points).sum(axis=0) < 0.999 * max(radius, 0) ** 2))


def _extremes(points: Floats) -> Floats:
    """The farthest point in each direction, anticlockwise."""
    projections = _DIRECTIONS @ points
    return points[:, np.concatenate([projections.argmax(axis=1), projections.argmin(axis=1)])]
