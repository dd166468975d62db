"""Points of a density whose ordinary contours are two given regions."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from covertrack.analysis.stats.outlines import Outline
from covertrack.analysis.stats.trends import whitener_of
from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.experiment.spread import folded

_CELLS = {1: 8000, 2: 400}
_EDGE_POINTS = 4000
# The density is drawn this many steps from the inner edge to the outer one further out.
_BEYOND = 2.5
# The least and the greatest rate at which its logarithm may fall.
_FALLS = (1e-2, 60.0)
_TOLERANCE = 0.004


@dataclass(frozen=True)
class _Field:
    """Cells in which the regions are roughly round. ``depth`` is 0 on the inner edge and 1 on the outer."""

    points: Floats
    steps: Floats
    depth: Floats


def stand_in_points(
    outlines: tuple[Outline, Outline], levels: tuple[float, float], bounds: Floats, n: int
) -> Floats | None:
    """Shape (n, d), within (d, 2) hard limits. None if the regions leave no room for such a density.

    For the contours of a Gaussian it is that Gaussian.
    """
    field, rng = _field(outlines, bounds), np.random.default_rng(0)
    if (masses := _masses(field.depth, levels)) is None:
        return None
    if len(bounds) == 1 and _hides_an_end(field, masses, levels):
        return None
    cells = np.searchsorted(masses.cumsum(), (np.arange(n) + rng.random(n)) / n).clip(max=len(masses) - 1)
    points = field.points[rng.permutation(cells)] + rng.uniform(-0.5, 0.5, (n, len(bounds))) @ field.steps
    return folded(points, bounds)


def _hides_an_end(field: _Field, masses: Floats, levels: tuple[float, float]) -> bool:
    """GetDist runs an interval on to a limit where the density is higher than a Gaussian's at that level."""
    heights, depths = masses[[0, -1]] / masses.max(), field.depth[[0, -1]]
    cuts = np.exp(-(ndtri((1 + np.array(levels)) / 2) ** 2) / 2)
    return any(((heights > cut) & (depths > edge + 0.02)).any() for edge, cut in enumerate(cuts))


def _field(outlines: tuple[Outline, Outline], bounds: Floats) -> _Field:
    edges = [_along(each) for each in outlines]
    whitener, d = whitener_of(edges[1]), len(bounds)
    whitened, back = edges[1] @ whitener, np.linalg.inv(whitener)
    span = np.ptp(whitened, axis=0)
    unit = np.indices((_CELLS[d],) * d).reshape(d, -1).T / (_CELLS[d] - 1)
    points = (whitened.min(axis=0) + (2 * unit - 0.5) * span) @ back
    points = points[((points >= bounds[:, 0]) & (points <= bounds[:, 1])).all(axis=1)]
    inner, outer = (
        _signed_distances(outline, _off_the_limits(edge, bounds), points, whitener)
        for outline, edge in zip(outlines, edges, strict=True)
    )
    depth = inner / np.maximum(inner - outer, 0.01)
    kept = depth < 1 + _BEYOND
    return _Field(points[kept], 2 * span[:, None] / (_CELLS[d] - 1) * back, depth[kept])


def _along(outline: Outline) -> Floats:
    """The ends of intervals, or points close together on polygons."""
    if not outline.has_area:
        return np.concatenate(outline.parts)
    each = -(-_EDGE_POINTS // sum(map(len, outline.parts)))
    shares = np.arange(each)[:, None, None] / each
    return np.concatenate([(part[:-1] + shares * np.diff(part, axis=0)).reshape(-1, 2) for part in outline.parts])


def _off_the_limits(edge: Floats, bounds: Floats) -> Floats:
    """Where a region ends at a hard limit, the density does not fall."""
    free: Floats = edge[(abs(edge[:, :, None] - bounds) > 1e-3 * np.ptp(edge, axis=0)[:, None]).all(axis=(1, 2))]
    return free if len(free) else edge


def _signed_distances(outline: Outline, edge: Floats, points: Floats, whitener: Floats) -> Floats:
    from scipy.spatial import KDTree

    distances = KDTree(edge @ whitener, leafsize=64, compact_nodes=False).query(points @ whitener)[0]
    return np.where(holds(outline, points), -distances, distances)


def holds(outline: Outline, points: Floats) -> Booleans:
    """Whether each of (n, d) points lies in a region."""
    from matplotlib.path import Path

    if outline.has_area:
        counts = np.sum([Path(part).contains_points(points) for part in outline.parts], axis=0)
        return np.asarray(counts % 2 == 1)
    return np.asarray(
        np.any([(points[:, 0] >= part.min()) & (points[:, 0] <= part.max()) for part in outline.parts], 0)
    )


def _masses(depth: Floats, levels: tuple[float, float]) -> Floats | None:
    """Of each cell. The logarithm of the density falls at one rate inside, and at two others between and beyond."""
    from scipy.optimize import least_squares

    # As in a Gaussian, it falls with the square of the distance from the deepest point.
    deepest = min(float(depth.min()), -0.1)
    squares = ((depth - deepest) ** 2 - deepest**2) / (1 - 2 * deepest)
    pieces = np.array([squares.clip(max=0), squares.clip(0, 1), (squares - 1).clip(0)])
    within = np.array([depth <= 0, depth <= 1], dtype=float)

    def masses(logarithms: Floats) -> Floats:
        heights = -np.exp(logarithms) @ pieces
        weights: Floats = np.exp(heights - heights.max())
        return weights / float(weights.sum())

    def misses(logarithms: Floats) -> Floats:
        # Of the rates that give the masses, the most nearly equal bend the density least.
        return np.asarray(np.r_[(within @ masses(logarithms) - levels) / _TOLERANCE, 0.1 * np.diff(logarithms)])

    found = least_squares(misses, np.full(3, 0.5), bounds=tuple(np.log(_FALLS))).x
    return masses(found) if abs(misses(found)[:2]).max() < 1 else None
