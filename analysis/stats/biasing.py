"""What a precision matrix B^T C^-1 B does to a fit (Sellentin & Starck 2019, sections 3.1 to 3.4)."""

import math
from dataclasses import dataclass

import numpy as np

from covertrack.tracker.arrays import Floats


def biasing_matrix(true_whitener: Floats, assumed_whitener: Floats) -> Floats:
    """A B that turns the true precision matrix into the assumed one (eq. 3.3).

    Many do. This is the diagonal one where there is one, and else the one that moves whitened data least.
    """
    true, assumed = true_whitener.T @ true_whitener, assumed_whitener.T @ assumed_whitener
    sizes = np.sqrt(assumed.diagonal() / true.diagonal())
    scale = np.sqrt(np.outer(assumed.diagonal(), assumed.diagonal()))
    if np.allclose(true * np.outer(sizes, sizes) / scale, assumed / scale, rtol=0, atol=1e-8):
        return np.diag(sizes)
    colouring = np.linalg.inv(true_whitener)
    _, stretches, axes = np.linalg.svd(assumed_whitener @ colouring)
    return np.asarray(colouring @ (axes.T * stretches) @ axes @ true_whitener)


def equivalent_data(data: Floats, mean: Floats, bias: Floats) -> Floats:
    """Eq. 3.8: the data whose biased chi2 at ``mean`` equals the correct chi2 of ``data`` there."""
    return np.asarray(mean + np.linalg.solve(bias, data - mean))


def preferred_mean(data: Floats, mean: Floats, bias: Floats) -> Floats:
    """Eq. 3.10: the prediction whose biased chi2 equals the correct chi2 of ``mean``."""
    return np.asarray(data - np.linalg.solve(bias, data - mean))


@dataclass(frozen=True)
class Scatter:
    """Covariances of the best fit of a linear model, each of shape (k, k).

    Attributes
    ----------
    forecast, actual : with the assumed covariance, what its Fisher matrix claims and what happens.
    correct : with the true covariance, where the two agree.
    shift : of the difference between the two best fits to the same data.
    """

    forecast: Floats
    actual: Floats
    correct: Floats
    shift: Floats


def scatter_of(slopes: Floats, true_whitener: Floats, assumed_whitener: Floats, prior_precision: Floats) -> Scatter:
    """From the predictions' derivatives (k, n_data). Normal priors, of precision (k, k), count as measurements."""
    colouring, normal = np.linalg.inv(true_whitener), prior_precision.diagonal() > 0
    root = np.zeros(prior_precision.shape)
    root[np.ix_(normal, normal)] = np.linalg.cholesky(prior_precision[normal][:, normal])
    inverses: list[Floats] = []
    responses = []
    for whitener in (true_whitener, assumed_whitener):
        whitened = slopes @ whitener.T
        inverses.append(np.asarray(np.linalg.inv(whitened @ whitened.T + prior_precision), dtype=float))
        responses.append(inverses[-1] @ np.c_[whitened @ whitener @ colouring, root])
    shift = responses[1] - responses[0]
    return Scatter(inverses[1], responses[1] @ responses[1].T, inverses[0], shift @ shift.T)


def relative_differences(factors: Floats) -> tuple[Floats, Floats]:
    """Eq. 3.17 for a diagonal B: of the covariance, and of the precision matrix. Neither depends on C."""
    products = np.outer(factors, factors)
    return abs(1 - 1 / products), abs(1 - products)


def relative_scatter(sigma: float) -> tuple[float, float]:
    """The relative sd of the precision matrix's elements when b ~ N(1, sigma^2): off the diagonal, and on it.

    The first is r of eq. 3.23. The diagonal holds b^2, so its mean is also too large by 1 + sigma^2.
    """
    return math.sqrt(2 * sigma**2 + sigma**4), math.sqrt(4 * sigma**2 + 2 * sigma**4)
