"""What an importance sampler draws from: a mixture of Student's t distributions."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.priors import Distribution, LogUniform, Normal, Prior, Uniform

_TINY = 1e-15
_FARTHEST = 7.9


@dataclass(frozen=True)
class _Component:
    """A t distribution of the parameters or, with ``probit``, of coordinates whose prior is standard normal.

    The first keeps straight degeneracies straight. The second suits parameters that fill their prior.
    """

    probit: bool
    mean: Floats
    factor: Floats
    freedom: float

    @classmethod
    def fitted(cls, probit: bool, points: Floats, weights: Floats) -> Self:
        mean = weights @ points
        factor = np.linalg.cholesky((points - mean).T * weights @ (points - mean))
        return cls(probit, mean, factor.astype(float), 6 + 2 * len(mean))

    @property
    def log_volume(self) -> float:
        return float(np.log(self.factor.diagonal()).sum())

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        white = rng.standard_normal((n, len(self.mean))) / np.sqrt(rng.chisquare(self.freedom, (n, 1)) / self.freedom)
        return self.mean + white @ self.factor.T

    def log_density(self, points: Floats) -> Floats:
        size, freedom = len(self.mean), self.freedom
        white = (points - self.mean) @ np.linalg.inv(self.factor).T
        peak = math.lgamma((freedom + size) / 2) - math.lgamma(freedom / 2) - size / 2 * math.log(freedom * math.pi)
        fall: Floats = (freedom + size) / 2 * np.log1p(np.einsum("ij,ij->i", white, white) / freedom)
        return peak - self.log_volume - fall


@dataclass(frozen=True)
class Proposal:
    prior: Prior
    components: tuple[_Component, ...]
    shares: tuple[float, ...]

    @classmethod
    def of_prior(cls, prior: Prior) -> Self:
        size = len(prior.parameters)
        return cls(prior, (_Component(True, np.zeros(size), np.eye(size), 100),), (1.0,))

    @classmethod
    def fitted(cls, prior: Prior, theta: Floats, weights: Floats) -> Self:
        """Mostly the kind that fits best. The other kind, and a wide copy, cover what that one would miss."""
        kept = weights > 1e-3 / len(weights)
        theta, weights = theta[kept], weights[kept] / weights[kept].sum()
        probits = _to_probits(prior, theta)
        best, other = _Component.fitted(False, theta, weights), _Component.fitted(True, probits, weights)
        if other.log_volume - weights @ _log_stretch(prior, theta, probits) < best.log_volume:
            best, other = other, best
        return cls(prior, (best, other, replace(best, factor=1.2 * best.factor, freedom=3)), (0.65, 0.15, 0.2))

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Those of n points that fall within the prior, and the proposal's ln density at each."""
        parts = []
        for component, count in zip(self.components, rng.multinomial(n, self.shares), strict=True):
            points = component.draw(count, rng)
            if component.probit:
                points = self.prior.from_unit_cube(ndtr(points[(np.abs(points) < _FARTHEST).all(axis=1)]))
            parts.append(points[self.prior.allows(points)])
        theta = np.vstack(parts)
        probits = _to_probits(self.prior, theta)
        stretch = _log_stretch(self.prior, theta, probits)
        logarithms = np.array(
            [
                each.log_density(probits) + stretch if each.probit else each.log_density(theta)
                for each in self.components
            ]
        )
        largest = logarithms.max(axis=0)
        return theta, largest + np.log(np.array(self.shares) @ np.exp(logarithms - largest))


def _to_probits(prior: Prior, theta: Floats) -> Floats:
    fractions = np.column_stack([_cdf(each, x) for each, x in zip(prior.distributions, theta.T, strict=True)])
    probits: Floats = ndtri(np.clip(fractions, _TINY, 1 - _TINY))
    return probits


def _cdf(distribution: Distribution, x: Floats) -> Floats:
    match distribution:
        case Uniform(low, high):
            return (x - low) / (high - low)
        case LogUniform(low, high):
            return np.log(x / low) / math.log(high / low)
        case Normal(mean, sd):
            below, above = distribution.cdf_at_limits
            return (ndtr((x - mean) / sd) - below) / (above - below)


def _log_stretch(prior: Prior, theta: Floats, probits: Floats) -> Floats:
    """ln of the volume in probits over that in the parameters."""
    stretch: Floats = (np.einsum("ij,ij->i", probits, probits) + theta.shape[1] * math.log(2 * math.pi)) / 2
    return stretch + sum(each.log_density(x) for each, x in zip(prior.distributions, theta.T, strict=True))
