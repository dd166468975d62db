"""Posteriors whose density at one point is known, as Markov chains."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter
from scipy.stats import gamma, norm

from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.samples.point_density import log_density_at


@dataclass(frozen=True)
class Case:
    """A map from standard normal pairs (2, n), and the exact ln density at a point."""

    transform: Callable
    at: tuple
    bounds: tuple
    log_density: float


def line(density, low=-10.0):
    """About zero, from a density of any normalisation."""
    near = np.outer([-1, 1], np.geomspace(1e-6, 1, 2000))
    x = np.union1d(np.linspace(low, 20, 20_001), near.clip(low))
    cdf = np.r_[0, np.cumsum(np.diff(x) * np.convolve(density(x), [0.5, 0.5], "valid"))]
    height = np.log(density(0.0) / cdf[-1])
    return Case(lambda u: np.interp(norm.cdf(u[:1]) * cdf[-1], cdf, x), (0,), ((low, 20),), height)


def pair(first, second, tilt=0.0):
    def transform(u):
        x = first.transform(u)
        return np.vstack([x, second.transform(u[1:]) + tilt * x])

    bounds = first.bounds + (((-200, 200),) if tilt else second.bounds)
    return Case(transform, (0, 0), bounds, first.log_density + second.log_density)


def gaussian(centre, low=-10.0):
    return line(lambda x: norm.pdf(x - centre), low)


def spike(width, low=-10.0):
    return line(lambda x: 0.1 * norm.pdf(x, 0, width) + norm.pdf(x - 2), low)


def dip(width):
    return line(lambda x: norm.pdf(x - 1) * (1 - 0.7 * np.exp(-((x / width) ** 2) / 2)))


CASES = {
    "peak": gaussian(0),
    "tail": gaussian(2),
    "skewed tail": line(lambda x: gamma.pdf(x + 2, 5), -2),
    "edge": gaussian(0, low=0),
    "edge in a tail": gaussian(2, low=0),
    **{f"spike of width {width}": spike(width) for width in (0.2, 0.02, 0.002)},
    **{f"spike of width {width} on an edge": spike(width, low=0) for width in (0.2, 0.02)},
    **{f"dip of width {width}": dip(width) for width in (0.3, 0.1)},
    "tail of two": pair(gaussian(0), gaussian(2), tilt=0.5),
    "thin and tilted": pair(gaussian(1.5), gaussian(1), tilt=5),
    "curved": Case(lambda u: np.array([u[0], u[1] + u[0] ** 2]), (1, 2), ((-10, 10), (-10, 50)), 2 * norm.logpdf(1)),
    "corner": pair(gaussian(0, low=0), gaussian(0, low=0)),
    "ridge on an edge": pair(spike(0.05, low=0), gaussian(1)),
    "spike of two": pair(spike(0.1), spike(0.1)),
    "trench": pair(gaussian(0.5), dip(0.2)),
}


def estimates(case, repeats, n, correlation):
    """The offsets from the exact value, and the quoted errors, of the chains that are not refused."""
    rng, bounds, found = np.random.default_rng(1), np.array(case.bounds, float), []

    def allows(points):
        return ((points >= bounds[:, 0]) & (points <= bounds[:, 1])).all(axis=1)

    for _ in range(repeats):
        u = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.standard_normal((2, n + 100)))[:, 100:]
        with suppress(FitError):
            found.append(log_density_at(np.array(case.at, float), case.transform(u), np.ones(n), True, bounds, allows))
    values, errors = np.reshape(found, (-1, 2)).T
    return values - case.log_density, errors
