"""A smooth division of the points' weight between two Gaussians, for a marginal with two peaks or two scales.

A mixture has shape (2, 6): ln of each Gaussian times its mass, as coefficients of 1, u, v, uu, uv and vv.
"""

import math

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.monte_carlo.marginals.compiling import compiled

_STEPS_ON_GUIDE, _STEPS_ON_ALL = 20, 4


def best_mixture(guide: Floats) -> tuple[Floats, float]:
    """The best that expectation-maximisation finds for whitened points (k, n), and its mean ln density there."""
    u, v = guide[0], guide[-1]
    halves = [u, v, u + v, u - v] if len(guide) == 2 else [u]
    equal, best = np.full(len(u), 1 / len(u)), (np.zeros((2, 6)), -math.inf)
    for start in (*halves, u * u + v * v - 2):
        mixture = _improve(guide, equal, (start > 0) * 1.0, _STEPS_ON_GUIDE)
        logs = mixture @ np.array([np.ones(len(u)), u, v, u * u, u * v, v * v])
        if np.isfinite(logs).all() and (height := float(np.logaddexp(*logs).mean())) > best[1]:
            best = mixture, height
    return best


def shares_of_first(points: Floats, weights: Floats, mixture: Floats) -> Floats:
    """The share of each point's weight that belongs to the first Gaussian, once refitted to all of them."""
    shares = np.empty(points.shape[1])
    _share_out(points, mixture, shares)
    _improve(points, weights, shares, _STEPS_ON_ALL)
    return shares


@compiled
def _improve(points: Floats, weights: Floats, shares: Floats, steps: int) -> Floats:
    mixture = np.empty((2, 6))
    for _ in range(steps):
        for component in range(2):
            _fit_gaussian(points, weights, shares, component, mixture)
        _share_out(points, mixture, shares)
    return mixture


@compiled
def _fit_gaussian(points: Floats, weights: Floats, shares: Floats, component: int, mixture: Floats) -> None:
    k = len(points)
    mass = mean_u = mean_v = uu = uv = vv = 0.0
    for i in range(len(weights)):
        u, v, w = points[0, i], points[k - 1, i], weights[i] * abs(component - shares[i])
        mass, mean_u, mean_v = mass + w, mean_u + w * u, mean_v + w * v
        uu, uv, vv = uu + w * u * u, uv + w * u * v, vv + w * v * v
    mean_u, mean_v = mean_u / mass, mean_v / mass
    uu, uv, vv = uu / mass - mean_u**2 + 1e-9, uv / mass - mean_u * mean_v, vv / mass - mean_v**2 + 1e-9
    determinant = uu * vv - uv * uv if k == 2 else uu
    a, b, c = (-vv / determinant / 2, uv / determinant, -uu / determinant / 2) if k == 2 else (-0.5 / uu, 0.0, 0.0)
    peak = math.log(mass / math.sqrt(determinant * (2 * math.pi) ** k))
    row = mixture[component]
    row[0] = peak + a * mean_u**2 + b * mean_u * mean_v + c * mean_v**2
    row[1], row[2], row[3], row[4], row[5] = -2 * a * mean_u - b * mean_v, -2 * c * mean_v - b * mean_u, a, b, c


@compiled
def _share_out(points: Floats, mixture: Floats, shares: Floats) -> None:
    c, last = mixture[1] - mixture[0], len(points) - 1
    for i in range(len(shares)):
        u, v = points[0, i], points[last, i]
        x = max(c[0] + u * (c[1] + c[3] * u + c[4] * v) + v * (c[2] + c[5] * v), -64.0) / 64
        # An exponential that vectorises. The shares need only be smooth, not exact.
        odds = 1 + x * (1 + x / 2)
        for _ in range(6):
            odds *= odds
        shares[i] = 1 / (1 + odds)
