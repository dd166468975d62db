"""Finite differences of models and likelihoods, and the matrices that they give."""

from collections.abc import Callable

import numpy as np

from covertrack.tracker.arrays import Floats

LogDensity = Callable[[Floats], Floats]

# Correlation matrices with a smaller eigenvalue are singular, to the accuracy of finite differences.
_SINGULAR = 1e-11


def fisher_matrix(whitened: Callable[[Floats], Floats], point: Floats, bounds: Floats, widths: Floats) -> Floats:
    """J^T C^-1 J, by differences that stay within ``bounds``. NaN where the model is unphysical nearby.

    Parameters
    ----------
    whitened
        From points (n, k) to predictions in units of their noise.
    widths
        The scale of each parameter. Steps start from it and shrink to a fraction of the error.
    """
    steps = 1e-4 * widths
    for _ in range(3):
        above = np.minimum(point + np.diag(steps), bounds[:, 1])
        below = np.maximum(point - np.diag(steps), bounds[:, 0])
        slopes = (whitened(above) - whitened(below)) / np.diagonal(above - below)[:, None]
        fisher: Floats = slopes @ slopes.T
        with np.errstate(divide="ignore"):
            steps = np.fmin(steps, 0.02 / np.sqrt(np.diagonal(fisher)))
    return fisher


def slope_and_curvature(log_density: LogDensity, point: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """The gradient and minus the Hessian, by small steps along a covariance's axes. NaN on the support's edge."""
    k = len(point)
    axes = 0.002 * np.linalg.cholesky(covariance).T
    sums, differences = axes[:, None] + axes, axes[:, None] - axes
    values = log_density(point + np.reshape([sums, -sums, differences, -differences], (-1, k))).reshape(4, k, k)
    if not np.isfinite(values).all():
        return np.full(k, np.nan), np.full((k, k), np.nan)
    inverse = np.linalg.inv(axes)
    along_axes = (values[2] + values[3] - values[0] - values[1]) / 4
    return inverse @ np.diagonal(values[0] - values[1]) / 4, inverse @ along_axes @ inverse.T


def is_positive_definite(matrix: Floats) -> bool:
    """Whatever the parameters' units."""
    if not np.isfinite(matrix).all() or (np.diagonal(matrix) <= 0).any():
        return False
    return bool(np.linalg.eigvalsh(correlation_of(matrix))[0] > _SINGULAR)


def correlation_of(covariance: Floats) -> Floats:
    sd = np.sqrt(np.diagonal(covariance))
    return np.asarray(covariance / sd / sd[:, None])


def weighted_moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The mean (k,) and covariance (k, k) of weighted points (n, k)."""
    mean = weights @ values / weights.sum()
    offsets = values - mean
    return mean, (offsets.T * weights) @ offsets / weights.sum()
