"""A marginal posterior of one or two parameters, on an affine grid."""

from dataclasses import dataclass
from functools import cached_property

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
    """

    parameters: Region
    origin: Floats
    steps: Floats
    logarithmic: tuple[bool, ...]
    bounds: Floats
    values: Floats
    counted_tails: Floats | None = None

    def position(self, index: Floats) -> Floats:
        """Parameter values at fractional cell indices of shape (..., k)."""
        points: Floats = self.origin + index @ self.steps.T
        return np.exp(points, out=points, where=np.array(self.logarithmic))

    def index(self, points: Floats) -> Floats:
        """Fractional cell indices of parameter values of shape (..., k)."""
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
