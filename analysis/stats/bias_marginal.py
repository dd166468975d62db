"""The likelihood averaged over a diagonal B with b ~ N(1, sigma^2) (Sellentin & Starck 2019, eq. 3.24).

Draws from the prior of B almost never land where the integrand is, so they come from Laplace's
approximation to it, made anew at each point.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, cho_solve, lapack

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.weights import kish_count

FEWEST_EFFECTIVE = 500
_FIRST_DRAWS, _MOST_DRAWS = 768, 768 * 2**6


@dataclass(frozen=True)
class Averages:
    """At m points, ln of the mean of abs(det B) exp(-chi2 / 2), its standard error, and its effective samples."""

    log_likelihood: Floats
    error: Floats
    effective_samples: Floats


def average_over_bias(residuals: Floats, precision: Floats, sigma: float, rng: np.random.Generator) -> Averages:
    """For residuals of shape (m, n_data). All points share their random numbers, so the result is smooth."""
    size = len(precision)
    noise = rng.standard_normal((_FIRST_DRAWS, size), dtype=np.float32)
    rows = []
    for each in residuals:
        peak, root, laplace = _laplace(precision * np.outer(each, each), sigma)
        spread = (lapack.dtrtri(root, lower=1)[0] / peak).astype(np.float32, order="F")
        n_draws = _FIRST_DRAWS
        while True:
            log_weights = _log_weights(blas.strmm(1, spread, noise[:n_draws].T, lower=1, trans_a=1))
            weights = np.exp(log_weights - log_weights.max())
            if (effective := kish_count(weights)) > FEWEST_EFFECTIVE:
                break
            if (n_draws := 2 * n_draws) > _MOST_DRAWS:
                raise FitError(
                    f"At sigma = {sigma:g}, {_MOST_DRAWS:,} draws of B give only {effective:.0f} effective samples, "
                    f"and {FEWEST_EFFECTIVE} are needed. Use a smaller sigma."
                )
            if len(noise) < n_draws:
                noise = np.vstack([noise, rng.standard_normal(noise.shape, dtype=np.float32)])
        error = math.sqrt(max(1 / effective - 1 / n_draws, 0))
        rows.append((laplace + log_weights.max() + math.log(weights.mean()), error, effective))
    return Averages(*np.reshape(rows, (-1, 3)).T)


def _log_weights(departures: np.typing.NDArray[np.float32]) -> Floats:
    """The Gaussian parts cancel, which leaves what ln abs(det B) has beyond second order in b / peak - 1."""
    with np.errstate(divide="ignore"):
        beyond = np.log(abs(1 + departures)) + departures * (departures / 2 - 1)
    return np.asarray(beyond.sum(axis=0), dtype=float)


def _laplace(quadratic: Floats, sigma: float) -> tuple[Floats, Floats, float]:
    """The integrand's peak, the Cholesky factor of its curvature there, and the Gaussian's ln integral."""
    peak = np.ones(len(quadratic))
    while True:
        slope = 1 / peak - quadratic @ peak - (peak - 1) / sigma**2
        root = np.linalg.cholesky(quadratic + np.diag(peak**-2 + sigma**-2))
        step = cho_solve((root, True), slope, check_finite=False)
        if (decrement := slope @ step) < 1e-8:
            break
        # Its logarithm is concave where b > 0, and a step of this length stays there.
        peak += step / max(1, 2 * (-step / peak).max()) if decrement > 0.1 else step
    height = np.log(peak).sum() - peak @ quadratic @ peak / 2 - ((peak - 1) ** 2).sum() / (2 * sigma**2)
    return peak, np.asarray(root, dtype=float), float(height - np.log(sigma * root.diagonal()).sum())
