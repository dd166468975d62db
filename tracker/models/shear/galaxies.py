"""The galaxies' half of a prediction: their n(z) and its shifts, their alignments and their calibration."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.models.shear.projection import Kernels, PointIndex, RedshiftGrid
from covertrack.tracker.models.shear.redshifts import Galaxies, Sources, count_realisations, realise
from covertrack.tracker.models.shear.settings import RedshiftSettings
from covertrack.tracker.models.shear.space import ParameterCube

_SHIFT_STEP = 0.005


@dataclass(frozen=True)
class LensedGalaxies:
    """What a shear model does once it has a cosmology's kernels. None of it needs a power spectrum.

    Attributes
    ----------
    galaxies
        Each bin's n(z) in use, before the parameters ``dz_N`` move it.
    ia_pivot
        The redshift at which the alignments have the amplitude ``a_ia``.
    """

    space: ParameterCube
    layout: PointIndex
    grid: RedshiftGrid
    sources: tuple[Sources, ...]
    galaxies: tuple[Galaxies, ...]
    ia_pivot: float

    @cached_property
    def shares(self) -> Floats:
        """The share of each bin's galaxies in each cell of the grid: (n_bins, n_z)."""
        return np.array([self.grid.share(*each) for each in self.galaxies])

    @cached_property
    def _shifted_shares(self) -> dict[int, Callable[[Floats], Floats]]:
        """For the bins whose shift is a parameter. A spline is far quicker than moving the galaxies each time."""
        from scipy.interpolate import CubicSpline

        splines: dict[int, Callable[[Floats], Floats]] = {}
        for place, galaxies in enumerate(self.galaxies):
            if (ends := self.space.domain.get(f"dz_{place + 1}")) is not None:
                first, last = math.floor(ends[0] / _SHIFT_STEP) - 2, math.ceil(ends[1] / _SHIFT_STEP) + 2
                shifts = _SHIFT_STEP * np.arange(first, last + 1)
                shares = [self.grid.share(*galaxies.shifted(each)) for each in shifts]
                splines[place] = CubicSpline(shifts, shares, extrapolate=False)
        return splines

    def xi_from(self, kernels: Kernels, theta: Floats) -> Floats:
        """Of shape (n, n_data), from the kernels of each of the n points."""
        values, shares = self.space.columns(theta), np.repeat(self.shares[None], len(theta), axis=0)
        for place, shifted in self._shifted_shares.items():
            shares[:, place] = shifted(values[f"dz_{place + 1}"])
        amplitude, slope = (np.reshape(values[name], (-1, 1)) for name in ("a_ia", "eta_ia"))
        alignment = amplitude * kernels.alignment * ((1 + self.grid.z) / (1 + self.ia_pivot)) ** slope
        windows = kernels.efficiency(shares) + alignment[:, None] * shares
        return self.calibrated(self.layout.correlate_windows(kernels, windows), theta)

    def calibrated(self, xi: Floats, theta: Floats) -> Floats:
        """With each bin's shear multiplied by 1 + m."""
        values, names = self.space.columns(theta), [f"m_{place + 1}" for place in range(len(self.galaxies))]
        if values.keys().isdisjoint(names):
            return xi
        factors = 1 + np.column_stack(np.broadcast_arrays(*(values.get(name, 0.0) for name in names)))
        first, second = self.layout.pairs.T
        return np.asarray(xi * factors[:, first] * factors[:, second])

    def n_realisations(self, settings: RedshiftSettings) -> int:
        return count_realisations(self.sources, settings)

    def with_redshifts(self, settings: RedshiftSettings, realisation: int, seed: int) -> Self:
        """The same model, with one realisation of the uncertain n(z)."""
        return replace(self, galaxies=tuple(realise(self.sources, settings, realisation, seed)))
