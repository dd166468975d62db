"""What evidence a future survey will find: the predictive posterior odds distribution (Trotta 2007b).

Throughout, ln B is ln B01: positive values favour the null model, which fixes the tested parameters.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from covertrack.analysis.stats.odds import gaussian_log_bayes_factor, gaussian_posterior, probability
from covertrack.tracker.arrays import Floats
from covertrack.tracker.streams import even_points

_N_NODES = 256
_BLOCK = 256


@dataclass(frozen=True)
class GaussianOutlook:
    """One parameter with a Gaussian prior centred on the null value, in closed form.

    Attributes
    ----------
    offset, error
        Today's measurement, less the null value.
    combined
        The future ln B uses today's data too.
    """

    offset: float
    error: float
    prior_sd: float
    future_error: float
    combined: bool = False

    @property
    def log_bayes_factor_today(self) -> float:
        return gaussian_log_bayes_factor(self.offset / self.error, self.error / self.prior_sd)

    @property
    def _final_error(self) -> float:
        return math.sqrt(1 / (self.future_error**-2 + self.combined * self.error**-2))

    @property
    def largest(self) -> float:
        """The ln B of a result exactly on the null value."""
        return gaussian_log_bayes_factor(0, self._final_error / self.prior_sd)

    def chance_below(self, log_bayes_factors: Floats) -> Floats:
        """The CDF of the future ln B, averaged over both models and over today's posterior."""
        final, future = self._final_error, self.future_error
        room = np.maximum(self.largest - log_bayes_factors, 0)
        # ln B falls below each value when the future estimate is further than this from the centre.
        reach = future**2 / final * np.sqrt(2 * (1 + (final / self.prior_sd) ** 2) * room)
        centre = -self.combined * self.offset * (future / self.error) ** 2

        def outside(mean: float, sd: float) -> Floats:
            return np.asarray(ndtr((centre - reach - mean) / sd) + ndtr((mean - centre - reach) / sd))

        mean, sd = gaussian_posterior(self.offset, self.error, self.prior_sd)
        null = probability(self.log_bayes_factor_today)
        return null * outside(0, future) + (1 - null) * outside(mean, math.hypot(sd, future))


@dataclass(frozen=True)
class Belief:
    """A distribution of k tested parameters: its normalised density at (..., k), and (n, k) draws from it."""

    density: Callable[[Floats], Floats]
    draws: Floats


@dataclass(frozen=True)
class SampledOutlook:
    """Equally likely future ln B under the null and under the alternative, for any prior and posterior."""

    log_bayes_factor_today: float
    under_null: Floats
    under_alternative: Floats

    @property
    def largest(self) -> float:
        return float(max(self.under_null.max(), self.under_alternative.max()))

    def chance_below(self, log_bayes_factors: Floats) -> Floats:
        null = probability(self.log_bayes_factor_today)
        below = [
            np.searchsorted(np.sort(each), log_bayes_factors) / len(each)
            for each in (self.under_null, self.under_alternative)
        ]
        return np.asarray(null * below[0] + (1 - null) * below[1])


def sample_outlook(
    null_value: Floats,
    prior: Belief,
    posterior: Belief,
    log_bayes_factor_today: float,
    future_covariance: Floats,
    combined: bool,
    rng: np.random.Generator,
) -> SampledOutlook:
    """Simulate a future Gaussian estimate for each of the posterior's draws, and as many under the null."""
    root = np.linalg.cholesky(future_covariance).astype(float)
    noise = rng.permutation(ndtri(even_points(*posterior.draws.shape))) @ root.T

    def log_bayes_factors(estimates: Floats) -> Floats:
        # Today's posterior is the prior of the combined analysis, and today's odds are its prior odds.
        belief, start = (posterior, log_bayes_factor_today) if combined else (prior, 0.0)
        blocks = np.split(estimates, range(_BLOCK, len(estimates), _BLOCK))
        evidence = np.concatenate([_evidence(block, belief, root) for block in blocks])
        with np.errstate(divide="ignore"):
            return np.asarray(start + _log_gaussian(estimates - null_value, root) - np.log(evidence))

    return SampledOutlook(
        log_bayes_factor_today,
        log_bayes_factors(null_value + noise),
        log_bayes_factors(posterior.draws + noise),
    )


def _log_gaussian(offsets: Floats, root: Floats) -> Floats:
    whitened = offsets @ np.linalg.inv(root).T
    scale = np.log(np.diagonal(root) * math.sqrt(2 * math.pi)).sum()
    return np.asarray(-0.5 * np.einsum("...i,...i", whitened, whitened) - scale)


def _evidence(estimates: Floats, belief: Belief, root: Floats) -> Floats:
    """The integral of belief x Gaussian at each estimate.

    Either factor may be much the narrower, so half the nodes come from each (Veach's balance heuristic).
    """
    steps = ndtri(even_points(_N_NODES, len(root))) @ root.T
    draws = belief.draws[:_N_NODES]
    pairs = (
        (belief.density(estimates[:, None] + steps), np.exp(_log_gaussian(steps, root))),
        (belief.density(draws), np.exp(_log_gaussian(estimates[:, None] - draws, root))),
    )
    return np.asarray(sum((one * other / (one + other + 1e-300)).mean(axis=1) for one, other in pairs))


def log_bayes_factor_on_null(error: float, above: float, below: float) -> float:
    """ln B01 when a survey finds the null value +- error, against a top-hat prior around that value."""
    inside = (math.erf(above / error / math.sqrt(2)) + math.erf(below / error / math.sqrt(2))) / 2
    return math.log((above + below) / (error * math.sqrt(2 * math.pi) * inside))


def precision_needed(log_bayes_factor: float, above: float, below: float) -> float:
    """The error at which `log_bayes_factor_on_null` reaches this positive value."""
    low, high = math.log(above + below) - log_bayes_factor - 2, math.log(above + below) + 20
    for _ in range(64):
        middle = (low + high) / 2
        reached = log_bayes_factor_on_null(math.exp(middle), above, below) > log_bayes_factor
        low, high = (middle, high) if reached else (low, middle)
    return math.exp(low)
