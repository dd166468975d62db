"""The emulated shear model, for the release's n(z) or for any other."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.models.shear.interpolation import basis
from covertrack.tracker.models.shear.projection import Kernels, PointIndex, RedshiftGrid
from covertrack.tracker.models.shear.redshifts import Sources, count_realisations, realise
from covertrack.tracker.models.shear.settings import RedshiftSettings
from covertrack.tracker.models.shear.space import ParameterCube

_BLOCK = 1024


@dataclass(frozen=True)
class ShearModel:
    """xi+ and xi-, interpolated between cosmologies whose kernels are kept.

    Attributes
    ----------
    terms, from_nodes : (n_nodes, k) and (n_nodes, n_nodes)
        The polynomial's terms, and the matrix from xi at their nodes to their coefficients.
    error
        The largest chi2 between an emulated and a direct prediction, among the points checked.
    shares : (n_bins, n_z)
        The n(z) in use, as the share of each bin's galaxies in each cell of ``grid``.
    """

    space: ParameterCube
    terms: Integers
    from_nodes: Floats
    kernels: Kernels
    layout: PointIndex
    error: float
    grid: RedshiftGrid
    sources: tuple[Sources, ...]
    shares: Floats

    @cached_property
    def _coefficients(self) -> Floats:
        """Of shape (n_nodes, n_powers, n_data), by power of the alignment amplitude."""
        aligned = any(self.space.range_of("a_ia"))
        at_nodes = self.layout.correlate(self.kernels, self.shares, aligned)
        return (self.from_nodes @ at_nodes.reshape(len(at_nodes), -1)).reshape(at_nodes.shape)

    def predict(self, theta: Floats) -> Floats:
        cube, coefficients = self.space.to_cube(theta), self._coefficients
        n_nodes, n_powers, n_data = coefficients.shape
        amplitude = np.broadcast_to(self.space.columns(theta)["a_ia"], len(theta))
        factors = self.space.trend(cube)[:, None] * np.vander(amplitude, n_powers, increasing=True)
        xi = np.empty((len(theta), n_data))
        for start in range(0, len(theta), _BLOCK):
            rows = slice(start, start + _BLOCK)
            weights = basis(self.terms, cube[rows]).T[:, None] * factors[rows].T
            np.matmul(weights.reshape(n_nodes * n_powers, -1).T, coefficients.reshape(-1, n_data), out=xi[rows])
        return xi

    def n_realisations(self, settings: RedshiftSettings) -> int:
        return count_realisations(self.sources, settings)

    def with_redshifts(self, settings: RedshiftSettings, realisation: int, seed: int) -> Self:
        """The same model, with one realisation of the uncertain n(z)."""
        bins = realise(self.sources, settings, realisation, seed)
        return replace(self, shares=np.array([self.grid.share(*galaxies) for galaxies in bins]))
