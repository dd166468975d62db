"""Fisher matrices, curvatures and figures of merit."""

import math
from collections.abc import Callable

import numpy as np

from covertrack.tracker.arrays import Floats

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


def curvature(log_density: Callable[[Floats], Floats], point: Floats, covariance: Floats) -> Floats:
    """Minus the Hessian, by small steps along the axes of a covariance. NaN at the edge of the support."""
    k = len(point)
    axes = 0.01 * np.linalg.cholesky(covariance).T
    sums, differences = axes[:, None] + axes, axes[:, None] - axes
    values = log_density(point + np.reshape([sums, -sums, differences, -differences], (-1, k)))
    if not np.isfinite(values).all():
        return np.full((k, k), np.nan)
    along_axes = np.tensordot([-0.25, -0.25, 0.25, 0.25], values.reshape(4, k, k), axes=1)
    inverse = np.linalg.inv(axes)
    return np.asarray(inverse @ along_axes @ inverse.T)


def is_positive_definite(matrix: Floats) -> bool:
    """Whatever the parameters' units."""
    if not np.isfinite(matrix).all() or (np.diagonal(matrix) <= 0).any():
        return False
    return bool(np.linalg.eigvalsh(correlation_of(matrix))[0] > _SINGULAR)


def correlation_of(covariance: Floats) -> Floats:
    sd = np.sqrt(np.diagonal(covariance))
    return np.asarray(covariance / sd / sd[:, None])


def figure_of_merit(covariance: Floats) -> float:
    """1 / sqrt(det C): for two parameters, proportional to the inverse area of their ellipse."""
    return math.exp(-0.5 * np.linalg.slogdet(covariance)[1])


def ellipse(covariance: Floats, mass: float) -> Floats:
    """Points (n, 2) around the origin on the contour that holds this mass of a Gaussian."""
    angles = np.linspace(0, 2 * np.pi, 200)
    circle = math.sqrt(-2 * math.log1p(-mass)) * np.column_stack([np.cos(angles), np.sin(angles)])
    return np.asarray(circle @ np.linalg.cholesky(covariance).T)


def weighted_moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The mean (k,) and covariance (k, k) of weighted points (n, k)."""
    mean = weights @ values / weights.sum()
    offsets = values - mean
    return mean, (offsets.T * weights) @ offsets / weights.sum()
