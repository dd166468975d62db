"""Adaptive importance sampling, for posteriors that are close to Gaussian.

The proposal follows prior x L^power as the power rises from zero to one. Starting from the whole prior
each time, it sees any second peak or long arm on the way, and then gives up rather than ignore it.
"""

import math

import numpy as np

from covertrack.tracker.inference.monte_carlo.proposal import Proposal
from covertrack.tracker.inference.monte_carlo.target import TemperedPosterior, next_power, weights_of, worth
from covertrack.tracker.records.posterior import Evidence, Samples

_LEAST_EFFICIENCY = 0.02
_MOST_STAGES = 200
# Weights with a Pareto tail of shape 0.5 have no variance (Vehtari et al. 2024). A curved posterior is biased sooner.
_HEAVIEST_TAIL = 0.3


def importance_samples(target: TemperedPosterior, wanted: int, rng: np.random.Generator) -> Samples | None:
    """About ``wanted`` effective samples, with ln Z; or None where this method would not be accurate."""
    # Enough to fix a covariance.
    per_stage = max(800, 3 * len(target.prior.parameters) ** 2)
    proposal, power, efficiency = Proposal.of_prior(target.prior), 0.0, 0.5
    for _ in range(_MOST_STAGES):
        n = math.ceil(per_stage / efficiency)
        theta, log_density = proposal.draw(n, rng)
        log_prior, log_likelihood = target(theta)
        if not np.isfinite(log_likelihood).any():
            return None
        tempered = log_prior - log_density + max(power, 1e-300) * log_likelihood
        efficiency = worth(tempered) / n
        if efficiency < _LEAST_EFFICIENCY:
            return None
        arrived = power == 1
        power = 1.0 if arrived else next_power(tempered, log_likelihood, power, kept=0.4)
        weights = weights_of(log_prior - log_density + power * log_likelihood)
        try:
            proposal = Proposal.fitted(target.prior, theta, weights)
        except np.linalg.LinAlgError:
            # The posterior is thinner than a covariance can express.
            return None
        if arrived:
            return _sample(target, proposal, math.ceil(wanted / efficiency), wanted, rng)
    return None


def _sample(
    target: TemperedPosterior, proposal: Proposal, n: int, wanted: int, rng: np.random.Generator
) -> Samples | None:
    theta, log_density = proposal.draw(n, rng)
    log_prior, log_likelihood = target(theta)
    log_weights = log_prior + log_likelihood - log_density
    effective = worth(log_weights)
    heaviest = np.sort(log_weights)[-int(3 * math.sqrt(n)) :]
    if effective < wanted / 2 or heaviest.mean() - heaviest[0] > _HEAVIEST_TAIL:
        return None
    weights = weights_of(log_weights)
    log_evidence = float(heaviest[-1] - math.log(n * weights.max()))
    evidence = Evidence(log_evidence, math.sqrt(max(1 / effective - 1 / n, 0)), "adaptive importance sampling")
    kept = weights > 0
    return target.samples(theta[kept], weights[kept], log_likelihood[kept], evidence=evidence)
