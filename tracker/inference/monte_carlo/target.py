"""The posterior that a sampler explores, and the path to it from the prior."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.records.posterior import Evidence, Samples
from covertrack.tracker.weights import kish_count


@dataclass(frozen=True)
class TemperedPosterior:
    prior: Prior
    log_likelihood: Callable[[Floats], Floats]

    def __call__(self, theta: Floats) -> tuple[Floats, Floats]:
        """ln prior and ln L at points of shape (n, n_parameters). L is never asked for outside the prior."""
        log_prior = self.prior.log_density(theta)
        allowed = np.isfinite(log_prior)
        log_likelihood = np.full(len(theta), -np.inf)
        if allowed.any():
            log_likelihood[allowed] = self.log_likelihood(theta[allowed])
        return log_prior, log_likelihood

    def log_posterior(self, theta: Floats, power: float = 1.0) -> Floats:
        log_prior, log_likelihood = self(theta)
        return log_prior + power * log_likelihood

    def samples(
        self,
        theta: Floats,
        weights: Floats,
        log_likelihood: Floats,
        chain_lengths: tuple[int, ...] = (),
        evidence: Evidence | None = None,
    ) -> Samples:
        prior = self.prior
        bounds = {name: (low, high) for name, (low, high) in zip(prior.parameters, prior.bounds.tolist(), strict=True)}
        log_posterior = log_likelihood + prior.log_density(theta)
        return Samples(
            prior.parameters, theta, weights, log_likelihood, log_posterior, chain_lengths, bounds, (), evidence
        )


def weights_of(log_weights: Floats) -> Floats:
    """Weights that sum to one."""
    if (largest := log_weights.max()) == -math.inf:
        raise FitError(f"the likelihood is zero at all of {len(log_weights):,} points drawn from the prior")
    weights: Floats = np.exp(log_weights - largest)
    return weights / float(weights.sum())


def worth(log_weights: Floats) -> float:
    return kish_count(weights_of(log_weights))


def next_power(log_weights: Floats, log_likelihood: Floats, power: float, kept: float) -> float:
    """The highest power of L, up to one, that keeps this share of the worth of weights made for ``power``."""
    needed = kept * worth(np.where(np.isfinite(log_likelihood), log_weights, -np.inf))
    low, high = -70.0, math.log(1 - power)
    if worth(log_weights + (1 - power) * log_likelihood) >= needed:
        return 1.0
    for _ in range(10):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if worth(log_weights + math.exp(middle) * log_likelihood) >= needed else (low, middle)
        )
    return power + math.exp(low)
