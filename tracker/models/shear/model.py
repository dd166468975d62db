"""The shear model, emulated or exact, for the release's n(z) or for any other."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.models.shear.galaxies import LensedGalaxies
from covertrack.tracker.models.shear.interpolation import basis, nodes_of
from covertrack.tracker.models.shear.projection import MULTIPOLES, Kernels
from covertrack.tracker.models.shear.settings import Cosmology, Transfer
from covertrack.tracker.models.shear.spectra import line_of_sight

_BLOCK = 1024
# Each point's own kernels take tens of kilobytes, and should stay in the processor's cache.
_BLOCK_OF_KERNELS = 64


@dataclass(frozen=True)
class ExactShear(LensedGalaxies):
    """xi+ and xi- from each point's own power spectrum. ``transform`` takes C(ell) to the kernels' columns."""

    transfer: Transfer
    transform: Floats

    def predict(self, theta: Floats) -> Floats:
        """Points that follow each other share a spectrum if they differ only in the galaxies' parameters."""
        xi, cube = np.full((len(theta), len(self.layout.pairs)), np.nan), self.space.to_cube(theta)
        last = None
        for row in np.flatnonzero(np.isfinite(cube).all(axis=1)):
            point = theta[row : row + 1]
            if (cosmology := self.space.cosmology_of(point[0])) != last:
                kernels, last = self.kernels_of(cosmology), cosmology
            xi[row] = self.xi_from(kernels, point)[0]
        return xi

    def kernels_of(self, cosmology: Cosmology) -> Kernels:
        return Kernels.of(line_of_sight(cosmology, self.transfer, self.grid.z, MULTIPOLES), self.grid, self.transform)


@dataclass(frozen=True)
class ShearModel(LensedGalaxies):
    """xi+ and xi-, interpolated between cosmologies whose kernels are kept.

    Attributes
    ----------
    terms, from_nodes : (n_nodes, k) and (n_nodes, n_nodes)
        The polynomial's terms, and the matrix from xi at their nodes to their coefficients.
    error
        The largest chi2 between an emulated and a direct prediction, among the points checked.
    """

    terms: Integers
    from_nodes: Floats
    kernels: Kernels
    error: float

    def predict(self, theta: Floats) -> Floats:
        if not self.space.reshapes_windows:
            return self.calibrated(self._interpolated_xi(theta), theta)
        cube, xi = self.space.to_cube(theta), np.empty((len(theta), len(self.layout.pairs)))
        for start in range(0, len(theta), _BLOCK_OF_KERNELS):
            rows = slice(start, start + _BLOCK_OF_KERNELS)
            xi[rows] = self.xi_from(self.kernels_at(cube[rows]), theta[rows])
        return xi

    @cached_property
    def _coefficients(self) -> Floats:
        """Of shape (n_nodes, n_powers, n_data), by power of the alignment amplitude."""
        aligned = any(self.space.range_of("a_ia"))
        at_nodes = self.layout.correlate(self.kernels, self.shares, aligned)
        return (self.from_nodes @ at_nodes.reshape(len(at_nodes), -1)).reshape(at_nodes.shape)

    def _interpolated_xi(self, theta: Floats) -> Floats:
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

    @cached_property
    def _kernel_coefficients(self) -> tuple[Floats, Floats, Floats]:
        """The distance and the alignment follow power laws of their own, so their logarithms are interpolated."""
        kernels, without_trend = self.kernels, self.from_nodes * self.space.trend(nodes_of(self.terms))
        correlation = self.from_nodes @ kernels.correlation.reshape(len(self.terms), -1)
        return without_trend @ np.log(kernels.distance), without_trend @ np.log(-kernels.alignment), correlation

    def kernels_at(self, cube: Floats) -> Kernels:
        weights, (distance, alignment, correlation) = basis(self.terms, cube), self._kernel_coefficients
        flat = (weights * self.space.trend(cube)[:, None]) @ correlation
        shape = (len(cube), *self.kernels.correlation.shape[1:])
        return Kernels(np.exp(weights @ distance), -np.exp(weights @ alignment), flat.reshape(shape))
