"""What an importance sampler draws from: mixtures of Gaussians, each with a heavy tail."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.likelihoods import batches
from covertrack.tracker.inference.monte_carlo.charts import Chart
from covertrack.tracker.inference.priors import Prior

Singles = NDArray[np.float32]

# This share of each component is a t distribution with two degrees of freedom, so much wider.
_TAIL_SHARE, _TAIL_SCALE = 0.1, 1.25


@dataclass(frozen=True)
class Mixture:
    """m components in one chart.

    Attributes
    ----------
    shares : (m,)
        Of the whole proposal, which may have other parts.
    means, factors : (m, k) and (m, k, k)
        A component's covariance is ``factor @ factor.T``.
    """

    chart: Chart
    shares: Floats
    means: Floats
    factors: Floats

    def __len__(self) -> int:
        return len(self.shares)

    def with_share(self, share: float) -> Self:
        return replace(self, shares=self.shares * (share / self.shares.sum()))

    @cached_property
    def inverses(self) -> Floats:
        return np.asarray(np.linalg.inv(self.factors), dtype=float)

    @cached_property
    def triangles(self) -> Floats:
        """Factors that give the first parameters the first coordinates of a Sobol point, which are the most even."""
        return np.asarray(np.linalg.qr(self.factors.transpose(0, 2, 1))[1].transpose(0, 2, 1), dtype=float)

    @cached_property
    def _log_peaks(self) -> Floats:
        volumes = np.linalg.slogdet(self.factors)[1] + self.means.shape[1] / 2 * math.log(2 * math.pi)
        return np.asarray(np.log(self.shares) - volumes)

    def log_components(self, points: Floats, tails: bool = True) -> Singles:
        """ln of each component's share times its density, at coordinates (n, k): shape (m, n)."""
        size, squares = points.shape[1], np.empty((len(self), len(points)), dtype=np.float32)
        for row, mean, inverse in zip(squares, self.means, self.inverses, strict=True):
            white = inverse @ (points - mean).T
            row[:] = np.einsum("kn,kn->n", white, white).clip(max=1e30)
        peaks = self._log_peaks.astype(np.float32)[:, None]
        if not tails:
            return np.asarray(peaks - squares / 2, dtype=np.float32)
        height = math.log(_TAIL_SHARE) + math.lgamma(size / 2 + 1) - size * math.log(_TAIL_SCALE)
        tail = height - (size / 2 + 1) * np.log(1 + squares / (2 * _TAIL_SCALE**2))
        core = math.log(1 - _TAIL_SHARE) - squares / 2
        return np.asarray(peaks + np.maximum(core, tail) + np.log(1 + np.exp(-np.abs(core - tail).clip(max=30))))

    def log_density(self, theta: Floats) -> Floats:
        points, log_density = self.chart.coordinates(theta)
        for rows in batches(len(theta), len(self)):
            log_density[rows] += log_sum(self.log_components(points[rows]))
        return log_density


@dataclass(frozen=True)
class Proposal:
    """Mixtures whose shares sum to one. The first is the one that is refitted."""

    parts: tuple[Mixture, ...]

    @property
    def prior(self) -> Prior:
        return self.parts[0].chart.prior

    def draw(self, cube: Floats) -> tuple[Floats, Floats]:
        """From n points of the unit cube (n, 1 + k): those that fall within the prior, and ln density at each."""
        cube = cube[np.argsort(cube[:, 0])]
        edges = np.cumsum([0, *np.concatenate([part.shares for part in self.parts])])
        ends = np.searchsorted(cube[:, 0], edges / edges[-1])
        normals, drawn, first = ndtri(cube[:, 1:]), [], 0
        for part in self.parts:
            start = ends[first]
            for place, (mean, factor) in enumerate(zip(part.means, part.triangles, strict=True), start=first):
                rows = slice(ends[place], ends[place + 1])
                # Where a point lies within its component's share says whether, and how far, it is in the tail.
                within = (cube[rows, 0] * edges[-1] - edges[place]) / (_TAIL_SHARE * (edges[place + 1] - edges[place]))
                n_tail = np.searchsorted(within, 1)
                normals[rows][:n_tail] *= _TAIL_SCALE / np.sqrt(-np.log(within[:n_tail, None].clip(1e-12)))
                normals[rows] = mean + normals[rows] @ factor.T
            first += len(part)
            drawn.append(part.chart.parameters(normals[start : ends[first]]))
        theta = np.vstack(drawn)
        theta = theta[self.prior.allows(theta)]
        return theta, self.log_density(theta)

    def log_density(self, theta: Floats) -> Floats:
        return np.asarray(np.logaddexp.reduce([part.log_density(theta) for part in self.parts]))


def log_sum(logarithms: Singles) -> Singles:
    """Over the first axis. SciPy's logsumexp takes five times as long."""
    largest = logarithms.max(axis=0)
    return np.asarray(largest + np.log(np.exp((logarithms - largest).clip(min=-60)).sum(axis=0)))
