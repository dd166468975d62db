"""Arithmetic on gridded marginal posteriors: point values, draws, and averages over models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.records.density import Density
from covertrack.tracker.streams import even_points

# Across a lattice whose own cells are not on record.
_USUAL_CELLS = 20


def density_at(density: Density, points: Floats) -> Floats:
    """The normalised density at points (..., k), by linear interpolation; zero off the grid."""
    from scipy.ndimage import map_coordinates

    index = np.nan_to_num(density.index(points), nan=-1.0)
    on_grid = ((index >= -0.501) & (index <= np.array(density.values.shape) - 0.499)).all(axis=-1)
    allowed = ((points >= density.bounds[:, 0]) & (points <= density.bounds[:, 1])).all(axis=-1)
    values = map_coordinates(density.values, np.moveaxis(index, -1, 0), order=1, mode="nearest")
    return np.asarray(np.where(on_grid & allowed, values, 0) / (density.values * density.volumes).sum())


def lattice_log_density(density: Density, point: Floats) -> tuple[float, float]:
    """ln of a lattice's normalised density at a point (k,), which may be on an edge, and its error."""
    index = density.index(point)
    # A quadratic through the nearest cells reaches the half cell from the last centre to an edge.
    first = np.ceil(index - 3).clip(0).astype(np.int64)
    near = density.values[tuple(map(slice, first, (index + 4).astype(np.int64)))]
    offsets = np.argwhere(near > 0) + first - index
    orders = np.array([each for each in product(range(3), repeat=len(index)) if sum(each) <= 2])
    height = np.linalg.lstsq(np.prod(offsets[:, None] ** orders, axis=-1), np.log(near[near > 0]))[0][0]
    errors = [_interpolation_error(density, index, axis) for axis in range(len(index))]
    return float(height) - math.log((density.values * density.volumes).sum()), math.hypot(*errors)


def _interpolation_error(density: Density, index: Floats, axis: int) -> float:
    """The lattice's own cells were joined by quartics. They err by a little more than cubics and quintics differ."""
    length = density.values.shape[axis]
    stride = length / _USUAL_CELLS
    start, stride = (stride / 2 - 0.5, stride) if density.nodes is None else density.nodes[axis]
    cell = np.rint(index).clip(0, np.subtract(density.values.shape, 1)).astype(np.int64)
    line = density.values[*cell[:axis], :, *cell[axis + 1 :]]
    nodes = np.arange(start % stride, length - 1 + 1e-9, stride)
    nodes = nodes[np.interp(nodes, np.arange(length), line == 0) == 0]
    nodes = nodes[np.argsort(np.abs(nodes - index[axis]))[:6]]
    heights = np.interp(nodes, np.arange(length), np.log(np.where(line > 0, line, 1)))
    offsets = (nodes - index[axis]) / stride
    guesses = [np.polyfit(offsets[:count], heights[:count], count - 1)[-1] for count in range(1, len(nodes) + 1)]
    return 1.5 * float(np.abs(np.diff(guesses[-3:])).max(initial=0))


def draw_from(density: Density, n: int, rng: np.random.Generator) -> Floats:
    """Evenly spread draws (n, k), any leading part of which is a fair sample too."""
    cells = np.searchsorted(np.cumsum(density.mass.ravel()), even_points(n, 1)[:, 0])
    index = np.column_stack(np.unravel_index(np.minimum(cells, density.mass.size - 1), density.mass.shape))
    points = density.position(index + rng.uniform(-0.5, 0.5, index.shape))
    return np.asarray(np.clip(points, density.bounds[:, 0], density.bounds[:, 1]))


@dataclass(frozen=True)
class Mixture:
    """One parameter's posterior averaged over models. A model that fixes it adds a point mass.

    Attributes
    ----------
    parts
        Each model's marginal posterior, or the value that it holds the parameter at.
    """

    probabilities: Floats
    parts: Sequence[Density | float]

    def _cells(self) -> tuple[Floats, Floats]:
        cells = [
            (part.points[:, 0], part.mass * weight) if isinstance(part, Density) else ([part], [weight])
            for part, weight in zip(self.parts, self.probabilities, strict=True)
        ]
        return np.concatenate([x for x, _ in cells]), np.concatenate([mass for _, mass in cells])

    @property
    def mean(self) -> float:
        values, mass = self._cells()
        return float(mass @ values)

    @property
    def sd(self) -> float:
        values, mass = self._cells()
        return math.sqrt(mass @ (values - self.mean) ** 2)

    @property
    def point_masses(self) -> dict[float, float]:
        masses: dict[float, float] = {}
        for part, weight in zip(self.parts, self.probabilities.tolist(), strict=True):
            if not isinstance(part, Density):
                masses[part] = masses.get(part, 0) + weight
        return masses

    def quantiles(self, fractions: Sequence[float]) -> Floats:
        curves = [_cdf(part) for part in self.parts]
        grid = np.unique(np.concatenate([x for x, _ in curves]))
        total = self.probabilities @ np.array([np.interp(grid, x, cdf) for x, cdf in curves])
        found = np.interp(fractions, total, grid)
        for value in self.point_masses:
            found[found == math.nextafter(value, -math.inf)] = value
        return np.asarray(found)


def _cdf(part: Density | float) -> tuple[Floats, Floats]:
    if not isinstance(part, Density):
        return np.array([math.nextafter(part, -math.inf), part]), np.array([0.0, 1.0])
    if part.spans is not None:
        low, high = part.spans.T
        total, starts = np.cumsum(part.mass), np.where(high > low, low, np.nextafter(low, -math.inf))
        return np.column_stack([starts, high]).ravel(), np.column_stack([np.r_[0, total[:-1]], total]).ravel()
    edges = part.position(np.arange(-0.5, len(part.mass), dtype=float)[:, None])[:, 0]
    cdf = np.r_[0, np.cumsum(part.mass)]
    return (edges, cdf) if edges[0] < edges[-1] else (edges[::-1], 1 - cdf[::-1])
