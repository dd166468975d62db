"""What every shear release is read into."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.errors import InputError

HIGHEST_REDSHIFT = 20.0


@dataclass(frozen=True)
class RedshiftBin:
    """The n(z) of one tomographic bin, to any normalisation: linear between samples, and zero beyond them.

    Attributes
    ----------
    z, density : (n_z,)
    bootstraps : (n_bootstraps, n_z)
        Other estimates of the density, where the release has them.
    """

    z: Floats
    density: Floats
    bootstraps: Floats | None = None

    @property
    def mean(self) -> float:
        return float(np.trapezoid(self.z * self.density, self.z) / np.trapezoid(self.density, self.z))

    def checked(self, place: str) -> Self:
        """Itself, unless it is no distribution of redshifts."""
        z = self.z
        if len(z) < 2 or not ((np.diff(z) > 0).all() and z[0] >= 0 and z[-1] <= HIGHEST_REDSHIFT):
            raise InputError(f"{place}: the redshifts must rise, from 0 or more to {HIGHEST_REDSHIFT:g} at most.")
        estimates = self.density if self.bootstraps is None else np.vstack([self.density, self.bootstraps])
        if not (np.isfinite(estimates).all() and (np.trapezoid(estimates, z) > 0).all()):
            raise InputError(f"{place}: n(z) is empty or not finite. Give each bin in use a distribution.")
        return self

    def closed(self) -> Self:
        """For a histogram given at its centres: falling to zero at the outer edges."""
        z = self.z
        edges = np.r_[max(0, 1.5 * z[0] - 0.5 * z[1]), z, 1.5 * z[-1] - 0.5 * z[-2]]
        first = int(z[0] == 0)
        bootstraps = None if self.bootstraps is None else np.pad(self.bootstraps, ((0, 0), (1 - first, 1)))
        return type(self)(edges[first:], np.pad(self.density, (1 - first, 1)), bootstraps)


@dataclass(frozen=True)
class ShearSurvey:
    """Points of xi+ and xi-, in the order of the release's data vector.

    Attributes
    ----------
    is_minus : (n,)
    pairs : (n, 2)
        Positions in ``bins``, the lower first.
    angles : (n,)
        In arcmin.
    edges : (n, 2)
        Of each point's angular bin, in arcmin, or NaN where they are not known.
    """

    is_minus: Booleans
    pairs: Integers
    angles: Floats
    edges: Floats
    covariance: Floats
    observed: Floats | None
    bins: tuple[RedshiftBin, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        points = zip(self.is_minus, self.pairs + 1, self.angles, strict=True)
        return tuple(f"xi{'-' if minus else '+'} {i}x{j} {angle:.4g}'" for minus, (i, j), angle in points)

    @property
    def columns(self) -> dict[str, NDArray[Any]]:
        first, second = self.pairs.T + 1
        statistic = np.where(self.is_minus, "xi_minus", "xi_plus")
        return {"statistic": statistic, "bin1": first, "bin2": second, "angle": self.angles}

    def at_points(self) -> Self:
        """With bins of no width."""
        return replace(self, edges=np.column_stack([self.angles, self.angles]))

    def take(self, kept: Booleans) -> Self:
        return replace(
            self,
            is_minus=self.is_minus[kept],
            pairs=self.pairs[kept],
            angles=self.angles[kept],
            edges=self.edges[kept],
            covariance=self.covariance[np.ix_(kept, kept)],
            observed=None if self.observed is None else self.observed[kept],
        )
