"""A prior that is one of the continuous distributions of scipy.stats, which is imported only when one is named."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import suggestion

# Closer to a pole than this share of the prior's size, the density is taken to rise no further.
_SLIVER = 1e-15
_MOST_IN_A_SLIVER = 1e-3
_STEP = 1e-4
# The peak density times the interquartile range. It is 0.5 for a normal prior, and 1.3 for a half-Cauchy one.
_TALLEST = 3.0


def _family(name: str) -> Any:
    from scipy import stats

    families = {key: each for key, each in vars(stats).items() if isinstance(each, stats.rv_continuous)}
    if isinstance(getattr(stats, name, None), stats.rv_discrete):
        raise ValueError(f"'{name}' is discrete, and a prior must be continuous")
    if name == "vonmises":
        raise ValueError("'vonmises' repeats without end. Use 'vonmises_line', which is one turn of it")
    if name not in families:
        raise ValueError(f"scipy.stats has no continuous distribution '{name}'. {suggestion(name, families)}")
    return families[name]


@lru_cache
def _inverse_cdf(name: str, /, **shapes: float) -> Any:
    """Where there is no formula, ``ppf`` takes a millisecond for each point, and this solves for all at once."""
    from scipy.stats import make_distribution

    try:
        family: Any = make_distribution(_family(name))
    except NotImplementedError:
        return _family(name)(**shapes).ppf
    return family(**shapes).icdf


@dataclass(frozen=True)
class Scipy:
    """The distribution ``name`` with its named ``arguments``, renormalised between ``low`` and ``high``."""

    name: str
    arguments: Mapping[str, float]
    low: float
    high: float

    @classmethod
    def of(cls, name: str, arguments: Mapping[str, float]) -> Self:
        """The whole of it. Raises ValueError with what is wrong."""
        family = _family(name)
        shapes = (family.shapes or "").replace(",", " ").split()
        known = ", ".join([*shapes, "loc and scale"])
        for key in sorted(arguments.keys() - {*shapes, "loc", "scale"}):
            raise ValueError(f"{name} has no argument '{key}'. It takes {known}")
        for key in (each for each in shapes if each not in arguments):
            raise ValueError(f"{name} needs a value for '{key}'. It takes {known}")
        with np.errstate(all="ignore"):
            whole = cls(name, dict(arguments), *map(float, family.support(**arguments)))
        if not whole.low < whole.high:
            given = ", ".join(f"{key} = {value:g}" for key, value in arguments.items())
            raise ValueError(f"{name} is not defined for {given}. See scipy.stats.{name} for what it allows")
        for pole in whole.poles:
            if np.ptp(whole.cdf(pole + whole._sliver(pole) * np.array([-1, 1]))) > _MOST_IN_A_SLIVER:
                raise ValueError(f"too much of this {name} lies within rounding error of {pole:g}. Try log_uniform")
        return whole

    @cached_property
    def _whole(self) -> Any:
        return _family(self.name)(**self.arguments)

    @cached_property
    def cdf_at_limits(self) -> tuple[float, float]:
        return float(self._whole.cdf(self.low)), float(self._whole.cdf(self.high))

    @cached_property
    def _size(self) -> float:
        return float(np.ptp(self._whole.ppf([0.25, 0.75])))

    def _sliver(self, point: float) -> float:
        return max(_SLIVER * max(self._size, abs(point)), 1e-300)

    @cached_property
    def _powers(self) -> dict[float, float]:
        """The density goes as this power of the distance from each point where it may be singular: an end, or loc."""
        powers = {}
        for point in sorted({self.low, self.high, self.arguments.get("loc", 0.0)} - {-math.inf, math.inf}):
            with np.errstate(all="ignore"):
                near, far = self._whole.logpdf(point + self._inwards(point) * np.array([1e3, 1e6]))
            if self.low <= point <= self.high and math.isfinite(near) and math.isfinite(far):
                powers[point] = round(float(far - near) / math.log(1e3), 3)
        return powers

    @property
    def poles(self) -> list[float]:
        """Where the density diverges."""
        return [point for point, power in self._powers.items() if power < 0]

    @property
    def has_variance(self) -> bool:
        return math.isfinite(self.high - self.low) or math.isfinite(self._whole.var())

    @property
    def hard_poles(self) -> list[float]:
        """Those that no fit can be trusted to weigh. A logarithm tames only one at a lower end of zero."""
        return [pole for pole in self.poles if not pole == self.low == 0]

    @cached_property
    def is_abrupt(self) -> bool:
        """Whether it has a spike, or falls to zero more steeply than a square root. No even grid can sum that."""
        height = np.exp(self.log_density(self.quantile(np.linspace(0.005, 0.995, 100))).max())
        size = np.ptp(self.quantile(np.array([0.25, 0.75])))
        return bool(height * size > _TALLEST) or any(power and power < 0.5 for power in self._powers.values())

    def _inwards(self, point: float) -> float:
        return self._sliver(point) * (-1 if point == self.high else 1)

    def log_density(self, x: Floats) -> Floats:
        """It is never plus infinity, which no fit could work with."""
        for pole in self.poles:
            x = np.where(abs(x - pole) < self._sliver(pole), pole + self._inwards(pole), x)
        below, above = self.cdf_at_limits
        with np.errstate(all="ignore"):
            values = self._whole.logpdf(x) - math.log(above - below)
        return np.where(values < np.inf, values, -np.inf)

    def quantile(self, u: Floats) -> Floats:
        below, above = self.cdf_at_limits
        shapes = dict(self.arguments)
        place, scale = shapes.pop("loc", 0.0), shapes.pop("scale", 1.0)
        standard = _inverse_cdf(self.name, **shapes)((below + u * (above - below)).clip(1e-16, 1 - 1e-16))
        return np.asarray(np.clip(place + scale * standard, self.low, self.high))

    def cdf(self, x: Floats) -> Floats:
        below, above = self.cdf_at_limits
        return np.asarray((self._whole.cdf(x) - below) / (above - below))

    def probit(self, x: Floats) -> Floats:
        """The standard normal value with as much below it as the uncut distribution has below x."""
        from scipy.special import ndtri

        below, above = self._whole.cdf(x), self._whole.sf(x)
        return np.asarray(np.sign(above - below) * ndtri(np.minimum(below, above).clip(1e-300)))

    def slopes(self, x: Floats) -> tuple[Floats | float, Floats | float]:
        """By differences, which shrink towards an end."""
        margin = 1e-6 * self._size
        x = x.clip(self.low + margin, self.high - margin)
        step = np.minimum(_STEP * (self._size + _STEP * abs(x)), 0.01 * np.minimum(x - self.low, self.high - x))
        behind, here, ahead = self.log_density(np.stack([x - step, x, x + step]))
        with np.errstate(invalid="ignore"):
            slopes = np.array([(ahead - behind) / (2 * step), (2 * here - ahead - behind) / step**2])
        gradient, curvature = np.nan_to_num(slopes, posinf=0, neginf=0)
        return gradient, curvature
