"""The posterior that a sampler explores."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.likelihoods import BoundGaussian, BoundLikelihood
from covertrack.tracker.inference.monte_carlo.least_squares import LeastSquares
from covertrack.tracker.inference.optimiser import Optimiser
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.records.posterior import Samples
from covertrack.tracker.weights import kish_count


@dataclass(frozen=True)
class Points:
    """Points (n, k) at which the posterior is not zero, and its logarithm."""

    theta: Floats
    log_posterior: Floats

    @classmethod
    def among(cls, theta: Floats, log_posterior: Floats) -> Self:
        possible = log_posterior > -np.inf
        return cls(theta[possible], log_posterior[possible])

    def plus(self, other: Self) -> Self:
        return type(self)(np.vstack([self.theta, other.theta]), np.append(self.log_posterior, other.log_posterior))

    @property
    def highest(self) -> Self:
        row = [self.log_posterior.argmax()]
        return type(self)(self.theta[row], self.log_posterior[row])


@dataclass(frozen=True)
class Target:
    """The prior times a ``power`` of the likelihood, which is never asked for outside the prior."""

    prior: Prior
    log_likelihood: BoundLikelihood
    power: float = 1.0

    def __call__(self, theta: Floats) -> tuple[Floats, Floats]:
        """ln prior and ln L at points of shape (n, n_parameters)."""
        log_prior = self.prior.log_density(theta)
        if (allowed := np.isfinite(log_prior)).all() and len(theta):
            return log_prior, self.log_likelihood(theta)
        log_likelihood = np.full(len(theta), -np.inf)
        if allowed.any():
            log_likelihood[allowed] = self.log_likelihood(theta[allowed])
        return np.where(allowed, log_prior, -np.inf), log_likelihood

    def log_posterior(self, theta: Floats) -> Floats:
        log_prior, log_likelihood = self(theta)
        return log_prior + self.power * log_likelihood

    def optimiser(self, tolerance: float) -> Optimiser:
        if isinstance(self.log_likelihood, BoundGaussian) and self.power == 1:
            return LeastSquares(self.prior, self.log_likelihood).optimiser(tolerance)
        return Optimiser(self.log_posterior, self.prior.bounds.T, self.prior.widths, tolerance, fineness=0.02)


def weights_of(log_weights: Floats) -> Floats:
    """Weights that sum to one."""
    if (largest := log_weights.max(initial=-math.inf)) == -math.inf:
        raise FitError(f"the likelihood is zero at all of {len(log_weights):,} points drawn from the prior")
    weights: Floats = np.exp(log_weights - largest)
    return weights / float(weights.sum())


def worth(log_weights: Floats) -> float:
    return kish_count(weights_of(log_weights))


def highest_power(log_weights: Floats | float, log_factors: Floats, needed: float) -> float:
    """The highest power of some factors, up to one, that leaves the weights worth so many equal ones."""
    if worth(log_weights + log_factors) >= needed:
        return 1.0
    low, high = -70.0, 0.0
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (middle, high) if worth(log_weights + math.exp(middle) * log_factors) >= needed else (low, middle)
    return math.exp(low)


def samples_of(prior: Prior, theta: Floats, weights: Floats, log_posterior: Floats) -> Samples:
    bounds = {name: (low, high) for name, (low, high) in zip(prior.parameters, prior.bounds.tolist(), strict=True)}
    log_likelihood = log_posterior - prior.log_density(theta)
    return Samples(prior.parameters, theta, weights, log_likelihood, log_posterior, bounds=bounds)
