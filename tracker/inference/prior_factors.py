"""Terms of a prior that are any function of several parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.errors import InputError
from covertrack.tracker.inference.optimiser import Optimiser
from covertrack.tracker.streams import even_points
from covertrack.tracker.weights import kish_count

# Of the prior's width.
_STEP = 1e-4
_MOST_STEPS, _TRIED, _EFFECTIVE, _MOST_WEIGHED = 25, 2**13, 10_000, 2**19
_GOOD_EFFICIENCY, _LEAST_EFFICIENCY, _MARGIN = 0.05, 0.002, 1.2
_SLIVER = 1e-16


@dataclass(frozen=True)
class Factor:
    """A ``function`` from all the experiment's parameters to a ln density.

    Attributes
    ----------
    template : the fixed values, and NaN for the free parameters.
    axes : the free parameters that it depends on.
    is_data : whether it is a likelihood that no mock changes. That is neither normalised nor drawn from.
    """

    function: Callable[[Floats], Floats]
    template: Floats
    axes: Integers
    is_data: bool

    def __call__(self, theta: Floats) -> Floats:
        whole = np.tile(self.template, (len(theta), 1))
        whole[:, np.isnan(self.template)] = theta
        return np.fmax(self.function(whole), -np.inf) if len(theta) else np.empty(0)

    def slopes(self, theta: Floats, bounds: Floats, widths: Floats) -> tuple[Floats, Floats]:
        """The gradient and minus the Hessian along its axes, which are zero beside a wall."""

        def along_axes(points: Floats, others: Floats) -> Floats:
            others[:, self.axes] = points
            return self(others)

        optimiser = Optimiser(along_axes, bounds[self.axes].T, widths[self.axes])
        return optimiser.slopes(theta[:, self.axes], _STEP * widths[self.axes], theta)


@dataclass(frozen=True)
class Envelope:
    """A Gaussian around the mass of a ln ``density`` on the unit cube, which may be far narrower than the cube.

    Attributes
    ----------
    flat : the axes along which it is Gaussian in the cube itself. Along the others it is in normal scores.
    log_mass, log_height : of the density, and of its largest ratio to the Gaussian.
    """

    density: Callable[[Floats], Floats]
    flat: Booleans
    mean: Floats
    factor: Floats
    log_mass: float = 0.0
    log_height: float = 0.0

    @classmethod
    def around(cls, density: Callable[[Floats], Floats], axes: Integers, has_ends: Booleans) -> Self:
        """It shrinks along these axes, step by step, to the tenth of its points that weigh most."""
        from scipy.special import ndtri

        size = len(has_ends)
        envelope, tried = cls(density, np.zeros(size, dtype=bool), np.zeros(size), np.eye(size)), []
        flat = has_ends & np.isin(np.arange(size), axes)
        for _ in range(_MOST_STEPS):
            cube, log_weights = envelope._weighed(even_points(_TRIED, size))
            if (finite := np.isfinite(log_weights)).sum() <= 2 * len(axes):
                break
            weights = np.exp(log_weights - log_weights.max())
            tried.append((kish_count(weights / weights.sum()) / _TRIED, envelope))
            if tried[-1][0] > _GOOD_EFFICIENCY:
                break
            best = cube[finite & (log_weights >= np.quantile(log_weights.clip(min=-1e300), 0.9))]
            best, mean, factor = np.where(flat, best, ndtri(best))[:, axes], np.zeros(size), np.eye(size)
            mean[axes] = best.mean(axis=0)
            factor[np.ix_(axes, axes)] = _MARGIN * np.linalg.cholesky(np.atleast_2d(np.cov(best.T)))
            envelope = cls(density, flat, mean, factor)
        efficiency, envelope = max(tried, key=lambda pair: pair[0], default=(0, envelope))
        if efficiency < _LEAST_EFFICIENCY:
            raise InputError("the input's external priors leave almost none of its other priors. Narrow those to fit.")
        log_weights = envelope._weighed(even_points(min(round(_EFFECTIVE / efficiency), _MOST_WEIGHED), size))[1]
        height = float(log_weights.max())
        return replace(envelope, log_mass=height + math.log(np.exp(log_weights - height).mean()), log_height=height)

    def _weighed(self, uniforms: Floats) -> tuple[Floats, Floats]:
        from scipy.special import ndtr, ndtri

        normals = ndtri(uniforms.clip(_SLIVER, 1 - _SLIVER))
        points = self.mean + normals @ self.factor.T
        squares = np.vecdot(normals, normals) - np.sum(points[:, ~self.flat] ** 2, axis=1)
        log_weights = (squares + self.flat.sum() * math.log(2 * math.pi)) / 2 + np.linalg.slogdet(self.factor)[1]
        cube = np.where(self.flat, points, ndtr(points).clip(_SLIVER, 1 - _SLIVER))
        inside = ((cube > 0) & (cube < 1)).all(axis=1)
        log_weights[inside] += self.density(cube[inside])
        return cube.clip(_SLIVER, 1 - _SLIVER), np.where(inside, log_weights, -np.inf)

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        """Points of the unit cube, by rejection."""
        batch = min(math.ceil(n * math.exp(self.log_height - self.log_mass)), _MOST_WEIGHED)
        found = np.empty((0, len(self.mean)))
        while len(found) < n:
            cube, log_weights = self._weighed(rng.random((batch, len(self.mean))))
            found = np.vstack([found, cube[log_weights - self.log_height > -rng.exponential(size=batch)]])
        return found[:n]
