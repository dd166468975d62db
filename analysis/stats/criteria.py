"""Approximations to the evidence, and measures of how much a fit has learnt. chi2 is -2 ln L."""

import math
from collections.abc import Callable

import numpy as np

from covertrack.analysis.stats.fisher import curvature, is_positive_definite
from covertrack.tracker.arrays import Floats

LogDensity = Callable[[Floats], Floats]


def laplace_log_evidence(log_posterior: LogDensity, peak: Floats, covariance: Floats) -> float | None:
    """ln Z of the Gaussian with the curvature of ln(L x prior) at its peak. None for a peak on an edge."""
    precision = curvature(log_posterior, peak, covariance)
    if not is_positive_definite(precision):
        return None
    return float(log_posterior(peak[None])[0] - 0.5 * np.linalg.slogdet(precision / (2 * math.pi))[1])


def maximise(log_density: LogDensity, start: Floats, sd: Floats, bounds: Floats) -> Floats:
    """The nearest peak within the bounds. The function may be minus infinity in places."""
    from scipy.optimize import minimize

    ceiling = 1e3 - log_density(start[None])[0]

    def point(steps: Floats) -> Floats:
        return np.asarray(np.clip(start + sd * steps, bounds[:, 0], bounds[:, 1]))

    def cost(steps: Floats) -> float:
        return float(min(-log_density(point(steps)[None])[0], ceiling))

    limits = [(float(low), float(high)) for low, high in (bounds - start[:, None]) / sd[:, None]]
    found = minimize(cost, np.zeros(len(start)), method="L-BFGS-B", bounds=limits, options={"ftol": 1e-12})
    return point(found.x)


def aic(least_chi2: float, n_parameters: int) -> float:
    return least_chi2 + 2 * n_parameters


def bic(least_chi2: float, n_parameters: int, n_data: int) -> float:
    return least_chi2 + n_parameters * math.log(n_data)


def dic(mean_chi2: float, chi2_at_mean: float) -> float:
    """Spiegelhalter's form, whose penalty is the complexity at the posterior mean."""
    return 2 * mean_chi2 - chi2_at_mean


def kl_divergence(mean_chi2: float, log_evidence: float) -> float:
    """From the prior to the posterior, in nats."""
    return -mean_chi2 / 2 - log_evidence
