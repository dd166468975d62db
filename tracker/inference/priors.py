"""Priors: a distribution for each parameter, correlations among the normal ones, and constraints."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.errors import InputError
from covertrack.tracker.expressions import Expression
from covertrack.tracker.inference.joint_normal import JointNormal
from covertrack.tracker.inference.prior_factors import Envelope, Factor
from covertrack.tracker.inference.scipy_prior import Scipy
from covertrack.tracker.streams import even_points

_SMALLEST_ALLOWED_FRACTION = 1e-4
_SLIGHTEST_CUT = 1e-6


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


Distribution = Uniform | LogUniform | Normal | Scipy
# As the experiment file names them.
DISTRIBUTIONS: dict[str, Callable[..., Distribution]] = {
    "uniform": Uniform,
    "normal": Normal,
    "log_uniform": LogUniform,
}


def distribution_of(table: Mapping[str, Any]) -> Distribution:
    """From a prior's table in the experiment file. SciPy's names for our own kinds give those."""
    if "scipy" not in table:
        ((kind, numbers),) = table.items()
        return DISTRIBUTIONS[kind](*numbers)
    whole = Scipy.of(table["scipy"], {key: value for key, value in table.items() if key != "scipy"})
    if whole.name == "norm":
        return Normal(table.get("loc", 0.0), table.get("scale", 1.0))
    if whole.name in ("loguniform", "reciprocal") and not table.get("loc"):
        return LogUniform(whole.low, whole.high)
    return Uniform(whole.low, whole.high) if whole.name == "uniform" else whole


def cut_to(whole: Distribution, low: float, high: float) -> Distribution:
    """One that has no end, renormalised within these limits. Any other as it is."""
    if isinstance(whole, Normal | Scipy) and math.isinf(whole.high - whole.low):
        return replace(whole, low=max(low, whole.low), high=min(high, whole.high))
    return whole


def share_kept(distribution: Distribution) -> float:
    """How much of it a cut has left."""
    below, above = distribution.cdf_at_limits if isinstance(distribution, Normal | Scipy) else (0, 1)
    return above - below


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
    distributions
        Each parameter's own, as if there were no others.
    constraint
        Which of (n, n_parameters) points are allowed. The prior is renormalised over them.
    correlation : (n_parameters, n_parameters)
        That of the normal ones before any cut; None if all are independent.
    factors
        Further terms of ln density.
    """

    parameters: tuple[str, ...]
    distributions: tuple[Distribution, ...]
    constraint: Callable[[Floats], Booleans] | None = None
    correlation: Floats | None = None
    factors: tuple[Factor, ...] = ()

    @cached_property
    def bounds(self) -> Floats:
        """Hard limits, of shape (n_parameters, 2); infinite where there is none."""
        return np.array([[each.low, each.high] for each in self.distributions], dtype=float).reshape(-1, 2)

    @cached_property
    def widths(self) -> Floats:
        """The length of each parameter's central 99% interval."""
        return np.array([np.ptp(each.quantile(np.array([0.005, 0.995]))) for each in self.distributions])

    @property
    def is_abrupt(self) -> bool:
        return any(isinstance(each, Scipy) and each.is_abrupt for each in self.distributions)

    @cached_property
    def _tied(self) -> Integers:
        """The axes that are correlated with another."""
        correlation = np.eye(0) if self.correlation is None else self.correlation
        return np.flatnonzero(np.count_nonzero(correlation, axis=1) > 1)

    @cached_property
    def _joint(self) -> JointNormal | None:
        """Their distribution before any cut."""
        if self.correlation is None:
            return None
        normals = [each for axis in self._tied if isinstance(each := self.distributions[axis], Normal)]
        mean, sd = np.array([[each.mean, each.sd] for each in normals]).T
        covariance = self.correlation[self._tied][:, self._tied] * np.outer(sd, sd)
        return JointNormal(tuple(self.parameters[axis] for axis in self._tied), mean, covariance)

    def quantiles(self, u: Floats) -> Floats:
        """Of each parameter's own distribution."""
        points = np.empty(u.shape)
        for axis, each in enumerate(self.distributions):
            points[..., axis] = each.quantile(u[..., axis])
        return points

    def from_unit_cube(self, u: Floats) -> Floats:
        """Map uniform points to a distribution of which the prior is the part that it `allows`."""
        points = self.quantiles(u)
        if joint := self._joint:
            points[..., self._tied] = joint.from_unit_cube(u[..., self._tied])
        return points

    def filled(self, points: Floats, known: Booleans, rng: np.random.Generator) -> Floats:
        """Points (n, n_parameters) with the other columns drawn, given the ``known``. It may not allow them all."""
        drawn = self.from_unit_cube(rng.random(points.shape))
        if joint := self._joint:
            offsets = (points - drawn)[:, self._tied[known[self._tied]]]
            drawn[:, self._tied] += offsets @ joint.regression(known[self._tied])
        return np.where(known, points, drawn)

    def allows(self, theta: Floats) -> Booleans:
        allowed = self._is_within(theta)
        for factor in self._own_factors:
            allowed[allowed] = factor(theta[allowed]) > -np.inf
        return allowed

    @property
    def _own_factors(self) -> list[Factor]:
        return [each for each in self.factors if not each.is_data]

    def log_factors(self, theta: Floats) -> Floats:
        return sum((factor(theta) for factor in self.factors), np.zeros(len(theta)))

    def _is_within(self, theta: Floats) -> Booleans:
        allowed = np.asarray(((theta >= self.bounds[:, 0]) & (theta <= self.bounds[:, 1])).all(axis=-1))
        if self.constraint is not None:
            allowed[allowed] = self.constraint(theta[allowed])
        return allowed

    def log_density(self, theta: Floats) -> Floats:
        """Minus infinity outside the prior."""
        log_mass = self._envelope.log_mass if self._envelope else math.log(self._allowed_fraction)
        total = np.full(theta.shape[:-1], -log_mass)
        with np.errstate(invalid="ignore", divide="ignore"):
            for axis, each in enumerate(self.distributions):
                if self._joint is None or axis not in self._tied:
                    total += each.log_density(theta[..., axis])
            if self._joint:
                total += self._joint.log_density(theta[..., self._tied])
        allowed = self._is_within(theta)
        if self.factors:
            total[allowed] += self.log_factors(theta[allowed])
        return np.where(allowed, total, -np.inf)

    def slopes(self, theta: Floats) -> tuple[Floats, Floats]:
        """The gradient of ln density and minus its Hessian, at allowed points (n, n_parameters)."""
        gradient, curvature = np.zeros(theta.shape), np.zeros((*theta.shape, theta.shape[1]))
        for axis, each in enumerate(self.distributions):
            gradient[:, axis], curvature[:, axis, axis] = each.slopes(theta[:, axis])
        if joint := self._joint:
            gradient[:, self._tied] = (joint.mean - theta[:, self._tied]) @ joint.precision
            curvature[:, self._tied[:, None], self._tied] = joint.precision
        for factor in (each for each in self.factors if len(each.axes)):
            first, second = factor.slopes(theta, self.bounds, self.widths)
            gradient[:, factor.axes] += first
            curvature[:, factor.axes[:, None], factor.axes] += second
        return gradient, curvature

    def precision(self, without: Collection[str] = ()) -> Floats:
        """What it adds to a Fisher matrix, with no prior on some parameters and that of the rest given them."""
        if any(len(each.axes) for each in self.factors):
            raise InputError("An external prior has no one precision to add to a Fisher matrix. Name a run instead.")
        sizes = np.zeros(len(self.parameters))
        for axis, (name, each) in enumerate(zip(self.parameters, self.distributions, strict=True)):
            if isinstance(each, Scipy) and name not in without:
                raise InputError(
                    f"The {each.name} prior of {name} has no one precision to add to a Fisher matrix. "
                    "Use a scenario that gives it a normal or a uniform prior."
                )
            sizes[axis] = 1 / each.sd if isinstance(each, Normal) else 0
        correlation = np.eye(len(sizes)) if self.correlation is None else self.correlation
        inverse, left_out = np.linalg.inv(correlation), np.ix_(*[[name in without for name in self.parameters]] * 2)
        inverse[left_out] -= np.linalg.inv(correlation[left_out])
        return np.asarray(inverse * np.outer(sizes, sizes))

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        if self._envelope:
            return self.from_unit_cube(self._envelope.draw(n, rng))
        batch = math.ceil(n / self._allowed_fraction)
        points = np.empty((0, len(self.parameters)))
        while len(points) < n:
            drawn = self.from_unit_cube(rng.random((batch, len(self.parameters))))
            points = np.concatenate([points, drawn[self.allows(drawn)]])
        return points[:n]

    def _log_own_factors(self, cube: Floats) -> Floats:
        theta = self.from_unit_cube(cube)
        values = np.where(allowed := self._is_within(theta), 0.0, -np.inf)
        for factor in self._own_factors:
            values[allowed] += factor(theta[allowed])
        return values

    @cached_property
    def _envelope(self) -> Envelope | None:
        if not (self._own_factors and self.parameters):
            return None
        axes = np.unique(np.concatenate([self._tied, *(each.axes for each in self._own_factors)]))
        return Envelope.around(self._log_own_factors, axes, np.isfinite(np.ptp(self.bounds, axis=1)))

    @cached_property
    def _allowed_fraction(self) -> float:
        """Of the points that `from_unit_cube` gives."""
        cut = sum(1 - share_kept(self.distributions[axis]) for axis in self._tied)
        if (self.constraint is None and cut < _SLIGHTEST_CUT) or not self.parameters:
            return 1.0
        fraction = float(self._is_within(self.from_unit_cube(even_points(2**18, len(self.parameters)))).mean())
        if fraction < _SMALLEST_ALLOWED_FRACTION:
            limits = "The constraints" if self.constraint else "The model's limits"
            raise InputError(f"{limits} leave almost none of the prior. Narrow the priors to what they allow.")
        return fraction
