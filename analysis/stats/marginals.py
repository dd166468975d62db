"""Arithmetic on gridded marginal posteriors: point values, draws, and averages over models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.records.density import Density
from covertrack.tracker.streams import even_points


def density_at(density: Density, points: Floats, order: Literal[1, 3] = 1) -> Floats:
    """The normalised density at points (..., k), by a linear or cubic spline; zero off the grid."""
    from scipy.ndimage import map_coordinates

    index = np.nan_to_num(density.index(points), nan=-1.0)
    on_grid = ((index >= -0.501) & (index <= np.array(density.values.shape) - 0.499)).all(axis=-1)
    allowed = ((points >= density.bounds[:, 0]) & (points <= density.bounds[:, 1])).all(axis=-1)
    values = map_coordinates(density.values, np.moveaxis(index, -1, 0), order=order, mode="nearest").clip(0)
    return np.asarray(np.where(on_grid & allowed, values, 0) / (density.values * density.volumes).sum())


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
    edges = part.position(np.arange(-0.5, len(part.mass), dtype=float)[:, None])[:, 0]
    cdf = np.r_[0, np.cumsum(part.mass)]
    return (edges, cdf) if edges[0] < edges[-1] else (edges[::-1], 1 - cdf[::-1])
