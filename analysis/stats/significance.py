"""What a p-value can and cannot say about a hypothesis (Sellke, Bayarri & Berger 2001).

p-values travel as logarithms, so that a 40 sigma result does not underflow. Sigmas are two-sided.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import gammaincc, lambertw, log_ndtr, ndtr, ndtri_exp

from covertrack.tracker.arrays import Floats

_LOG_2 = math.log(2)


def sigma_of(log_p: float) -> float:
    return abs(float(ndtri_exp(log_p - _LOG_2)))


def log_p_of_sigma(sigma: float) -> float:
    return _LOG_2 + float(log_ndtr(-sigma))


def log_p_of_improvement(delta_chi2: float, extra_parameters: int) -> float:
    """Wilks's theorem: for nested models whose null is not on a boundary."""
    shape, x = extra_parameters / 2, max(delta_chi2, 0) / 2
    if (tail := float(gammaincc(shape, x))) > 1e-300:
        return math.log(tail)
    return (shape - 1) * math.log(x) - x - math.lgamma(shape) - math.log1p((1 - shape) / x)


def log_bound(log_p: float) -> float:
    """ln of the largest Bayes factor against the null, -1 / (e p ln p)."""
    return -1 - log_p - math.log(-log_p) if log_p < -1 else 0.0


def p_for_log_bound(log_bayes_factor: float) -> float:
    """The largest p-value that allows this ln B, which must be positive."""
    return math.exp(lambertw(-math.exp(-1 - log_bayes_factor), -1).real)


def calibrated_sigma(log_odds: float) -> float:
    """The sigma whose p-value is the losing model's probability. For the bound, about one sigma less."""
    return sigma_of(-float(np.logaddexp(0, log_odds)))


def log_bound_for_gaussian_priors(sigma: float) -> float:
    """ln B for the most favourable Gaussian prior centred on the null, in one parameter."""
    return (sigma**2 - 1) / 2 - math.log(sigma) if sigma > 1 else 0.0


def log_bound_for_symmetric_priors(sigma: float) -> float:
    """ln B for the most favourable prior that falls away on both sides of the null: always a top-hat."""
    # The best half-width lies a few units beyond the measurement, however far out that is.
    half_widths = np.linspace(max(sigma - 1, 1e-3), sigma + 6, 4000)
    best = ((ndtr(half_widths - sigma) - ndtr(-half_widths - sigma)) / (2 * half_widths)).max()
    return max(math.log(best * math.sqrt(2 * math.pi)) + sigma**2 / 2, 0.0)


@dataclass(frozen=True)
class Alternative:
    """Real effects, in units of the noise: normal with sd ``scale``, or uniform within +-``scale``."""

    shape: Literal["normal", "uniform"]
    scale: float

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        return self.scale * (rng.standard_normal(n) if self.shape == "normal" else rng.uniform(-1, 1, n))

    def density(self, z: float) -> float:
        """Of a measurement: the effect plus unit noise."""
        if self.shape == "normal":
            sd = math.hypot(1, self.scale)
            return _normal_density(z / sd) / sd
        return float(ndtr(self.scale - z) - ndtr(-self.scale - z)) / (2 * self.scale)

    def tail(self, z: float) -> float:
        """The chance of a measurement beyond +-z."""
        if self.shape == "normal":
            return 2 * float(ndtr(-z / math.hypot(1, self.scale)))
        return (_integrated_cdf(self.scale - z) - _integrated_cdf(-self.scale - z)) / self.scale


def _normal_density(z: float) -> float:
    return math.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def _integrated_cdf(z: float) -> float:
    return z * float(ndtr(z)) + _normal_density(z)


def null_fraction_at(p: float, alternative: Alternative, null_share: float = 0.5) -> float:
    """Among results whose p-value is close to p, the fraction in which the null is true."""
    z = sigma_of(math.log(p))
    nulls = null_share * _normal_density(z)
    return nulls / (nulls + (1 - null_share) * alternative.density(z))


def null_fraction_below(p: float, alternative: Alternative, null_share: float = 0.5) -> float:
    """The same among all results at or below p. The bound does not apply to this."""
    return null_share * p / (null_share * p + (1 - null_share) * alternative.tail(sigma_of(math.log(p))))


def simulate_true_nulls(
    p: float, alternative: Alternative, null_share: float, n: int, rng: np.random.Generator
) -> tuple[int, int]:
    """Run n experiments. Count the true nulls, and all results, with a p-value within 10% of p."""
    low, high = sigma_of(math.log(min(1.1 * p, 1))), sigma_of(math.log(0.9 * p))
    n_nulls = int(rng.binomial(n, null_share))
    results = rng.standard_normal(n)
    results[n_nulls:] += alternative.draw(n - n_nulls, rng)
    kept = (np.abs(results) > low) & (np.abs(results) < high)
    return int(kept[:n_nulls].sum()), int(kept.sum())


def simulated_significance(n_extreme: int, n: int, lower: float, upper: float) -> dict[str, float | None]:
    """A p-value from simulations, within an interval, and each as two-sided sigmas. From 0, only a limit holds.

    The observed data count as one more simulation, which makes p valid for any n.
    """
    p = (n_extreme + 1) / (n + 1)
    best, most = (sigma_of(math.log(each)) if lower else None for each in (p, lower))
    sigmas = {"sigma": best, "sigma_lower": sigma_of(math.log(upper)), "sigma_upper": most}
    return {"p": p, "p_lower": lower, "p_upper": upper} | sigmas


def significance_text(found: Mapping[str, Any]) -> str:
    if found["sigma"] is None:
        return "more than {sigma_lower:.2f} sigma (p < {p_upper:.2g})".format(**found)
    return "{sigma:.2f} sigma ({sigma_lower:.2f} to {sigma_upper:.2f}; p = {p:.2g})".format(**found)
