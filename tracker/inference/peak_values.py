"""The few values of an observed fit that model comparison needs and that samples alone cannot give.

They are taken while the model is at hand, since a query on the store never runs it.
"""

import math
from dataclasses import dataclass

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.derivatives import (
    LogDensity,
    is_positive_definite,
    slope_and_curvature,
    weighted_moments,
)
from covertrack.tracker.inference.optimiser import peak_near
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.scipy_prior import Scipy
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.streams import even_points

BUNDLE = "landmarks"


@dataclass(frozen=True)
class PeakValues:
    """chi2 is -2 ln L. NaN marks what does not exist, such as a curvature on the prior's edge.

    Attributes
    ----------
    least_chi2, chi2_at_mean
        At the likelihood's peak within the prior, and at the posterior mean.
    laplace
        ln Z of the Gaussian with the posterior's curvature at its peak.
    information
        ln(prior width / likelihood width), summed over the parameters (Trotta 2007a).
    """

    n_data: float = math.nan
    least_chi2: float = math.nan
    chi2_at_mean: float = math.nan
    laplace: float = math.nan
    information: float = math.nan


def peak_values_of(prior: Prior, log_likelihood: LogDensity, posterior: Posterior, n_data: int) -> PeakValues:
    summary, samples = posterior.summary, posterior.samples
    if not prior.parameters:
        chi2 = float(summary.chi2[0])
        return PeakValues(n_data, chi2, chi2, -chi2 / 2, 0.0)
    columns = [samples.names.index(name) for name in prior.parameters]
    mean, covariance = weighted_moments(samples.values[:, columns], samples.weights)
    if not is_positive_definite(covariance):
        return PeakValues(n_data)

    def within_prior(theta: Floats) -> Floats:
        values, allowed = np.full(len(theta), -np.inf), prior.allows(theta)
        values[allowed] = log_likelihood(theta[allowed])
        return values

    def log_posterior(theta: Floats) -> Floats:
        return within_prior(theta) + prior.log_density(theta)

    sd = np.sqrt(covariance.diagonal())
    peak, height = peak_near(log_posterior, prior.bounds.T, summary.best[0, : len(columns)], sd)
    likeliest, most_likely = peak_near(within_prior, prior.bounds.T, peak, sd)
    precision = slope_and_curvature(log_posterior, peak, covariance)[1]
    fisher = slope_and_curvature(within_prior, likeliest, covariance)[1]
    spread = prior.from_unit_cube(even_points(2**14, len(columns)))
    prior_covariance = weighted_moments(spread, prior.allows(spread).astype(float))[1]
    shaped = [each for each in prior.distributions if isinstance(each, Scipy)]
    # No Gaussian stands for a pole, and no covariance for a tail as heavy as Cauchy's.
    height = math.nan if any(each.poles for each in shaped) else height
    has_volume = all(each.has_variance for each in shaped) and not prior.factors
    prior_volume = _log_root_determinant(prior_covariance) if has_volume else math.nan
    return PeakValues(
        n_data,
        least_chi2=-2 * most_likely,
        chi2_at_mean=-2 * float(within_prior(mean[None])[0]),
        laplace=height - _log_root_determinant(precision / (2 * math.pi)),
        information=_log_root_determinant(fisher) + prior_volume,
    )


def _log_root_determinant(matrix: Floats) -> float:
    return 0.5 * float(np.linalg.slogdet(matrix)[1]) if is_positive_definite(matrix) else math.nan
