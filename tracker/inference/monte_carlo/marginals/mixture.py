"""A smooth division of the points' weight between two Gaussians, for a marginal with two peaks or two scales.

A mixture has shape (2, 6): ln of each Gaussian times its mass, as coefficients of 1, u, v, uu, uv and vv.
"""

import math

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.monte_carlo.marginals.compiling import compiled

_STEPS_ON_GUIDE, _STEPS_ON_ALL = 25, 4


def best_mixture(guide: Floats, heights: Floats) -> Floats:
    """The best that expectation-maximisation finds for whitened points (k, n), given a rough ln density at them."""
    u, v = guide[0], guide[-1]
    halves = [u, v, u + v, u - v] if len(guide) == 2 else [u]
    rim, outliers, summit = u * u + v * v - 2, u * u + v * v - 12, heights - np.sort(heights)[-len(u) // 5]
    equal, terms = np.full(len(u), 1 / len(u)), np.array([np.ones(len(u)), u, v, u * u, u * v, v * v])
    starts = (*halves, rim, outliers, summit)
    mixtures = np.array([_improve(guide, equal, (start > 0) * 1.0, _STEPS_ON_GUIDE) for start in starts])
    logs = mixtures @ terms
    likelihoods = np.logaddexp(logs[:, 0], logs[:, 1]).mean(axis=1)
    best: Floats = mixtures[np.where(np.isfinite(likelihoods), likelihoods, -np.inf).argmax()]
    return best


def overlap(points: Floats, mixture: Floats) -> float:
    """The mean share of a point that belongs to the less likely Gaussian."""
    shares = _shares(points, mixture)
    return float(np.minimum(shares, 1 - shares).mean())


def shares_of_first(points: Floats, weights: Floats, mixture: Floats) -> Floats:
    """The share of each point's weight that belongs to the first Gaussian, once refitted to all of them."""
    return _shares(points, _improve(points, weights, _shares(points, mixture), _STEPS_ON_ALL))


@compiled
def _improve(points: Floats, weights: Floats, shares: Floats, steps: int) -> Floats:
    mixture = np.empty((2, 6))
    for _ in range(steps):
        for component in range(2):
            _fit_gaussian(points, weights, shares, component, mixture)
        shares = _shares(points, mixture)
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
def _shares(points: Floats, mixture: Floats) -> Floats:
    c, shares, last = np.empty(6), np.empty(points.shape[1]), len(points) - 1
    for term in range(6):
        c[term] = mixture[1, term] - mixture[0, term]
    for i in range(len(shares)):
        u, v = points[0, i], points[last, i]
        x = max(c[0] + u * (c[1] + c[3] * u + c[4] * v) + v * (c[2] + c[5] * v), -64.0) / 64
        # An exponential that vectorises. The shares need only be smooth, not exact.
        odds = 1 + x * (1 + x / 2)
        for _ in range(6):
            odds *= odds
        shares[i] = 1 / (1 + odds)
    return shares
