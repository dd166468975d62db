"""Priors: independent distributions, optionally cut by constraints."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.expressions import Expression
from covertrack.tracker.streams import even_points

_SMALLEST_ALLOWED_FRACTION = 1e-4


@dataclass(frozen=True)
class Uniform:
    low: float
    high: float

    def log_density(self, x: Floats) -> Floats:
        return np.full(x.shape, -math.log(self.high - self.low))

    def quantile(self, u: Floats) -> Floats:
        return self.low + u * (self.high - self.low)

    def cdf(self, x: Floats) -> Floats:
        return (x - self.low) / (self.high - self.low)

    def slopes(self, x: Floats) -> tuple[Floats | float, Floats | float]:
        return 0.0, 0.0


@dataclass(frozen=True)
class LogUniform:
    low: float
    high: float

    def log_density(self, x: Floats) -> Floats:
        return -np.log(x * math.log(self.high / self.low))

    def quantile(self, u: Floats) -> Floats:
        return self.low * np.exp(u * math.log(self.high / self.low))

    def cdf(self, x: Floats) -> Floats:
        return np.log(x / self.low) / math.log(self.high / self.low)

    def slopes(self, x: Floats) -> tuple[Floats | float, Floats | float]:
        return -1 / x, -1 / x**2


@dataclass(frozen=True)
class Normal:
    """A normal distribution, renormalised between ``low`` and ``high``."""

    mean: float
    sd: float
    low: float = -math.inf
    high: float = math.inf

    @property
    def cdf_at_limits(self) -> tuple[float, float]:
        whole = NormalDist(self.mean, self.sd)
        return whole.cdf(self.low), whole.cdf(self.high)

    def log_density(self, x: Floats) -> Floats:
        below, above = self.cdf_at_limits
        scale = self.sd * math.sqrt(2 * math.pi) * (above - below)
        return -0.5 * ((x - self.mean) / self.sd) ** 2 - math.log(scale)

    def quantile(self, u: Floats) -> Floats:
        from scipy.special import ndtri

        below, above = self.cdf_at_limits
        return np.clip(self.mean + self.sd * ndtri(below + u * (above - below)), self.low, self.high)

    def cdf(self, x: Floats) -> Floats:
        from scipy.special import ndtr

        below, above = self.cdf_at_limits
        return np.asarray((ndtr((x - self.mean) / self.sd) - below) / (above - below))

    def slopes(self, x: Floats) -> tuple[Floats | float, Floats | float]:
        return (self.mean - x) / self.sd**2, self.sd**-2


Distribution = Uniform | LogUniform | Normal
# As the experiment file names them.
DISTRIBUTIONS: dict[str, Callable[..., Distribution]] = {
    "uniform": Uniform,
    "normal": Normal,
    "log_uniform": LogUniform,
}


@dataclass(frozen=True)
class Constraints:
    """Inequalities on the free parameters, with the others at their fixed values."""

    expressions: tuple[Expression, ...]
    free: tuple[str, ...]
    fixed: Mapping[str, float]

    def __call__(self, theta: Floats) -> Booleans:
        values = {**self.fixed, **dict(zip(self.free, theta.T, strict=True))}
        allowed = np.ones(len(theta), dtype=bool)
        for expression in self.expressions:
            allowed &= expression(values)
        return allowed


@dataclass(frozen=True)
class Prior:
    """The normalised prior of the free parameters. Points have shape (..., n_parameters).

    Attributes
    ----------
    constraint
        Which of (n, n_parameters) points are allowed. The prior is renormalised over them.
    """

    parameters: tuple[str, ...]
    distributions: tuple[Distribution, ...]
    constraint: Callable[[Floats], Booleans] | None = None

    @cached_property
    def bounds(self) -> Floats:
        """Hard limits, of shape (n_parameters, 2); infinite where there is none."""
        return np.array([[each.low, each.high] for each in self.distributions], dtype=float).reshape(-1, 2)

    @cached_property
    def widths(self) -> Floats:
        """The length of each parameter's central 99% interval."""
        return np.array([np.ptp(each.quantile(np.array([0.005, 0.995]))) for each in self.distributions])

    def from_unit_cube(self, u: Floats) -> Floats:
        """Map uniform points to the prior, ignoring the constraint."""
        points = np.empty(u.shape)
        for axis, each in enumerate(self.distributions):
            points[..., axis] = each.quantile(u[..., axis])
        return points

    def allows(self, theta: Floats) -> Booleans:
        allowed = np.asarray(((theta >= self.bounds[:, 0]) & (theta <= self.bounds[:, 1])).all(axis=-1))
        if self.constraint is not None:
            allowed[allowed] = self.constraint(theta[allowed])
        return allowed

    def log_density(self, theta: Floats) -> Floats:
        """Minus infinity outside the prior."""
        total = np.full(theta.shape[:-1], -math.log(self._allowed_fraction))
        with np.errstate(invalid="ignore", divide="ignore"):
            for axis, each in enumerate(self.distributions):
                total += each.log_density(theta[..., axis])
        return np.where(self.allows(theta), total, -np.inf)

    def slopes(self, theta: Floats) -> tuple[Floats, Floats]:
        """The gradient of ln density and minus its Hessian, at allowed points (n, n_parameters)."""
        gradient, curvature = np.zeros(theta.shape), np.zeros((*theta.shape, theta.shape[1]))
        for axis, each in enumerate(self.distributions):
            gradient[:, axis], curvature[:, axis, axis] = each.slopes(theta[:, axis])
        return gradient, curvature

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        batch = math.ceil(n / self._allowed_fraction)
        points = np.empty((0, len(self.parameters)))
        while len(points) < n:
            drawn = self.from_unit_cube(rng.random((batch, len(self.parameters))))
            points = np.concatenate([points, drawn[self.allows(drawn)]])
        return points[:n]

    @cached_property
    def _allowed_fraction(self) -> float:
        if self.constraint is None or not self.parameters:
            return 1.0
        fraction = float(self.allows(self.from_unit_cube(even_points(2**18, len(self.parameters)))).mean())
        if fraction < _SMALLEST_ALLOWED_FRACTION:
            raise InputError("The constraints leave almost none of the prior. Narrow the priors to what they allow.")
        return fraction
