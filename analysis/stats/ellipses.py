"""Gaussian contours and their figure of merit."""

import math

import numpy as np

from covertrack.tracker.arrays import Floats


def figure_of_merit(covariance: Floats) -> float:
    """1 / sqrt(det C): for two parameters, proportional to the inverse area of their ellipse."""
    return math.exp(-0.5 * np.linalg.slogdet(covariance)[1])


def ellipse(covariance: Floats, mass: float) -> Floats:
    """Points (n, 2) around the origin on the contour that holds this mass of a Gaussian."""
    angles = np.linspace(0, 2 * np.pi, 200)
    circle = math.sqrt(-2 * math.log1p(-mass)) * np.column_stack([np.cos(angles), np.sin(angles)])
    return np.asarray(circle @ np.linalg.cholesky(covariance).T)
