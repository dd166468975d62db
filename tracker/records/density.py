"""A marginal posterior of one or two parameters, on a grid."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.records.fits import Region


@dataclass(frozen=True)
class Density:
    """A density sampled at the centres of cells, which tile the posterior up to the prior's edges.

    Cell ``index`` lies at ``origin + steps @ index``, in the parameter itself or, where ``logarithmic``,
    in its natural logarithm. Steps need not follow the axes, so a thin tilted posterior fills its grid.

    Attributes
    ----------
    origin, steps : (k,) and (k, k)
    bounds : (k, 2)
        Hard limits of each parameter, infinite where it has none.
    values : k-dimensional
        Density per unit of the parameters themselves, to any normalisation; zero where there is no mass.
    counted_tails : k-dimensional
        For samples: the share of their weight at lower density than each cell, which then defines `tails`.
    spans : (sum of the grid's sides, 2)
        The ends of each cell, in order along the first axis and then the second, in place of ``origin`` and
        ``steps``. Such cells may leave gaps, and those of a discrete parameter have no width.
    nodes : (k, 2)
        For a lattice, whose own cells are coarser: along each axis, the index of one's centre, and their stride.
    """

    parameters: Region
    origin: Floats
    steps: Floats
    logarithmic: tuple[bool, ...]
    bounds: Floats
    values: Floats
    counted_tails: Floats | None = None
    spans: Floats | None = None
    nodes: Floats | None = None

    @cached_property
    def spans_by_axis(self) -> list[Floats]:
        """Empty for an affine grid."""
        return [] if self.spans is None else np.split(self.spans, np.cumsum(self.values.shape)[:-1])

    @property
    def discrete(self) -> tuple[bool, ...]:
        """Which parameters take only their cells' values. The density is then a probability along that axis."""
        return tuple(not np.diff(each).any() for each in self.spans_by_axis) or (False,) * len(self.parameters)

    def position(self, index: Floats) -> Floats:
        """Parameter values at fractional cell indices of shape (..., k)."""
        if self.spans is not None:
            return np.stack([*map(_position_in, self.spans_by_axis, np.moveaxis(index, -1, 0))], axis=-1)
        points: Floats = self.origin + index @ self.steps.T
        return np.exp(points, out=points, where=np.array(self.logarithmic))

    def index(self, points: Floats) -> Floats:
        """Fractional cell indices of parameter values of shape (..., k)."""
        if self.spans is not None:
            return np.stack([*map(_index_in, self.spans_by_axis, np.moveaxis(points, -1, 0))], axis=-1)
        coordinates = np.array(points, dtype=float)
        with np.errstate(divide="ignore", invalid="ignore"):
            np.log(coordinates, out=coordinates, where=np.array(self.logarithmic))
        indices: Floats = (coordinates - self.origin) @ np.linalg.inv(self.steps).T
        return indices

    @cached_property
    def points(self) -> Floats:
        """Cell centres, of shape (*values.shape, k)."""
        return self.position(np.moveaxis(np.indices(self.values.shape, dtype=float), 0, -1))

    @cached_property
    def volumes(self) -> Floats:
        """The length or area of each cell."""
        if self.spans is not None:
            widths = (np.where(high > low, high - low, 1) for low, high in map(np.transpose, self.spans_by_axis))
            return reduce(np.multiply.outer, widths)
        stretch: Floats = np.prod(self.points, axis=-1, where=np.array(self.logarithmic))
        return float(abs(np.linalg.det(self.steps))) * stretch

    @cached_property
    def mass(self) -> Floats:
        """Posterior mass of each cell; it sums to one."""
        mass = self.values * self.volumes
        return mass / float(mass.sum())

    @cached_property
    def tails(self) -> Floats:
        """For each cell, the posterior mass at lower density: one minus the credibility of its centre."""
        if self.counted_tails is not None:
            return self.counted_tails
        _, rank = np.unique(self.values, return_inverse=True)
        mass = np.bincount(rank.ravel(), self.mass.ravel())
        tails: Floats = (np.cumsum(mass) - mass / 2)[rank].reshape(self.values.shape)
        return tails


def _position_in(spans: Floats, index: Floats) -> Floats:
    cell = np.rint(index).clip(0, len(spans) - 1).astype(np.int64)
    low, high = spans[cell, 0], spans[cell, 1]
    return np.asarray(low + (high - low) * (index - cell + 0.5))


def _index_in(spans: Floats, points: Floats) -> Floats:
    """Minus one, which is off the grid, where no cell holds a point."""
    cell = np.minimum(spans[:, 1].searchsorted(points), len(spans) - 1)
    low, high = spans[cell, 0], spans[cell, 1]
    within = (points - (low + high) / 2) / np.where(high > low, high - low, 1)
    return np.where((points >= low) & (points <= high), cell + within, -1.0)
