"""Forward models of redshift uncertainty (Sellentin & Starck 2019, section 3.5)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.models.shear.projection import RedshiftGrid
from covertrack.tracker.models.shear.settings import RedshiftSettings
from covertrack.tracker.readers.shear.survey import RedshiftBin
from covertrack.tracker.streams import stream

_POISSON_REALISATIONS = 1000
_STEPS_PER_E_FOLD = 200


class Galaxies(NamedTuple):
    """Weights at closely spaced redshifts, which unlike a density on a grid can be moved exactly."""

    z: Floats
    weights: Floats

    def shifted(self, shift: float) -> "Galaxies":
        """Those moved to below z = 0 are dropped."""
        if shift >= 0:
            return Galaxies(self.z + shift, self.weights)
        kept = self.z + shift > 0
        if self.weights[kept].sum() <= 0:
            raise InputError(f"A shift of {shift:g} moves all of a bin's galaxies below z = 0. Make it smaller.")
        return Galaxies(self.z[kept] + shift, self.weights[kept])


@dataclass(frozen=True)
class Sources:
    """Makes one bin's galaxies."""

    bin: RedshiftBin

    @cached_property
    def _steps(self) -> tuple[Floats, Floats]:
        z = self.bin.z
        fine = RedshiftGrid.up_to(z[-1], _STEPS_PER_E_FOLD).z
        edges = np.union1d(z, fine[(fine > z[0]) & (fine < z[-1])])
        return (edges[1:] + edges[:-1]) / 2, np.diff(edges)

    @cached_property
    def _counts(self) -> Floats:
        """The count whose Poisson noise equals the bootstraps' scatter, at each redshift."""
        assert self.bin.bootstraps is not None
        variance = self.bin.bootstraps.var(axis=0, ddof=1)
        return np.asarray(self.bin.density**2 / np.maximum(variance, 1e-15 * self.bin.density**2 + 1e-300))

    def _weights(self, density: Floats) -> Floats:
        z, widths = self._steps
        return np.interp(z, self.bin.z, density) * widths

    @cached_property
    def _mean(self) -> float:
        return float(np.average(self._steps[0], weights=self._weights(self.bin.density)))

    def poisson(self, galaxies: float | None, rng: np.random.Generator) -> Floats:
        """A noisy density, with the release's as its mean."""
        density = self.bin.density
        if galaxies is None:
            counts = self._counts
        else:
            counts = np.abs(density) * np.gradient(self.bin.z)
            counts *= galaxies / counts.sum()
        while not (drawn := rng.poisson(counts)).any():
            continue
        return density * drawn / np.maximum(counts, 1e-300)

    def galaxies(self, density: Floats, shift: float = 0, hold_mean: bool = False) -> Galaxies:
        z, weights = self._steps[0], self._weights(density)
        if hold_mean:
            # Sliding would push galaxies below z = 0, and losing them would move the mean again.
            z = z * (self._mean * weights.sum() / (weights @ z))
        return Galaxies(z, weights).shifted(shift)

    def shares(self, grid: RedshiftGrid) -> Floats:
        """Of the release's own n(z)."""
        return grid.share(*self.galaxies(self.bin.density))


def count_realisations(sources: tuple[Sources, ...], settings: RedshiftSettings) -> int:
    """How many different n(z) the settings make, or why this release cannot give them."""
    if isinstance(settings.shift, tuple) and len(settings.shift) != len(sources):
        raise InputError(
            f"redshifts.shift has {len(settings.shift)} values, but the survey has {len(sources)} bins. "
            "Give one for each, or one number for all."
        )
    available = min(0 if each.bin.bootstraps is None else len(each.bin.bootstraps) for each in sources)
    if settings.noise == "none":
        return 1
    if available < 2 and settings.galaxies is None:
        raise InputError(
            'This survey has no bootstraps of n(z). Use noise = "poisson", and give the size of each '
            "bin's calibration sample, as in galaxies = 2000."
        )
    if settings.noise == "poisson":
        return settings.realisations or _POISSON_REALISATIONS
    if (settings.realisations or 0) > available:
        raise InputError(
            f"redshifts.realisations is {settings.realisations}, but the release has {available} bootstraps. "
            'Ask for fewer, or use noise = "poisson".'
        )
    return settings.realisations or available


def realise(sources: tuple[Sources, ...], settings: RedshiftSettings, realisation: int, seed: int) -> list[Galaxies]:
    """One realisation of every bin's n(z)."""
    if settings.noise == "poisson":
        rng = stream(seed, "redshifts", realisation)
        densities = [each.poisson(settings.galaxies, rng) for each in sources]
    elif settings.noise == "bootstrap":
        densities = [np.asarray(each.bin.bootstraps)[realisation] for each in sources]
    else:
        densities = [each.bin.density for each in sources]
    moved = zip(sources, densities, np.broadcast_to(settings.shift, len(sources)), strict=True)
    return [each.galaxies(density, shift, settings.hold_mean) for each, density, shift in moved]
