"""A normal distribution of several named parameters."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats


@dataclass(frozen=True)
class JointNormal:
    """By default, that of no parameters."""

    parameters: tuple[str, ...] = ()
    mean: Floats = field(default_factory=lambda: np.empty(0))
    covariance: Floats = field(default_factory=lambda: np.empty((0, 0)))

    def beside(self, other: Self) -> Self:
        """Both, independent of each other."""
        first, second = len(self.parameters), len(other.parameters)
        covariance = np.pad(self.covariance, (0, second)) + np.pad(other.covariance, (first, 0))
        return type(self)(self.parameters + other.parameters, np.append(self.mean, other.mean), covariance)

    def without(self, names: Collection[str]) -> Self:
        """With these marginalised."""
        rest = [row for row, name in enumerate(self.parameters) if name not in names]
        return type(self)(tuple(self.parameters[row] for row in rest), self.mean[rest], self.covariance[rest][:, rest])

    def given(self, values: Mapping[str, float]) -> Self:
        """That of the rest, where some have these values."""
        known = np.array([name in values for name in self.parameters], dtype=bool)
        offsets = np.array([values[name] for name in self.parameters if name in values]) - self.mean[known]
        slopes = self.regression(known)
        covariance = self.covariance - self.covariance[:, known] @ slopes
        return type(self)(self.parameters, self.mean + offsets @ slopes, covariance).without(values)

    def stretched(self, centres: Mapping[str, float], factor: float) -> Self:
        """With some parameters stretched about these values. Given those values, the rest are as before."""
        factors = np.array([factor if name in centres else 1.0 for name in self.parameters])
        origin = np.array([centres.get(name, 0.0) for name in self.parameters])
        return type(self)(
            self.parameters, origin + factors * (self.mean - origin), self.covariance * np.outer(factors, factors)
        )

    @property
    def marginals(self) -> dict[str, tuple[float, float]]:
        """Each parameter's mean and sd."""
        sd = np.sqrt(self.covariance.diagonal())
        return dict(zip(self.parameters, zip(self.mean.tolist(), sd.tolist(), strict=True), strict=True))

    def correlation_among(self, names: Sequence[str]) -> Floats | None:
        """It has zeros for names that are none of its own. None if that leaves no correlation."""
        places = [place for place, name in enumerate(names) if name in self.parameters]
        rows = [self.parameters.index(names[place]) for place in places]
        sd, correlation = np.sqrt(self.covariance.diagonal()[rows]), np.zeros((len(names), len(names)))
        correlation[np.ix_(places, places)] = self.covariance[rows][:, rows] / np.outer(sd, sd)
        np.fill_diagonal(correlation, 1)
        return correlation if np.count_nonzero(correlation) > len(names) else None

    def tied_to(self, names: Collection[str]) -> list[str]:
        """The other parameters that are correlated with any of these."""
        ties = np.count_nonzero(self.covariance[[name in names for name in self.parameters]], axis=0)
        return [name for name, is_tied in zip(self.parameters, ties, strict=True) if is_tied and name not in names]

    def regression(self, known: Booleans) -> Floats:
        """How the mean of every parameter moves with each known one: shape (n_known, n_parameters)."""
        return np.asarray(np.linalg.solve(self.covariance[known][:, known], self.covariance[known]), dtype=float)

    @cached_property
    def _factor(self) -> Floats:
        return np.asarray(np.linalg.cholesky(self.covariance), dtype=float)

    @cached_property
    def _whitener(self) -> Floats:
        return np.asarray(np.linalg.inv(self._factor), dtype=float)

    @cached_property
    def precision(self) -> Floats:
        return self._whitener.T @ self._whitener

    def log_density(self, theta: Floats) -> Floats:
        whitened = (theta - self.mean) @ self._whitener.T
        scale = np.log(self._factor.diagonal() * math.sqrt(2 * math.pi)).sum()
        return np.asarray(-0.5 * np.vecdot(whitened, whitened) - scale)

    def from_unit_cube(self, u: Floats) -> Floats:
        from scipy.special import ndtri

        return np.asarray(self.mean + ndtri(u.clip(1e-16, 1 - 1e-16)) @ self._factor.T)
