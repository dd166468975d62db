"""The cosmologies that an experiment reaches, as a cube in which predictions are smooth."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.models.base import Ranges
from covertrack.tracker.models.shear.settings import Cosmology

LIMITS = {
    "omega_m": (0.08, 1.0),
    "sigma8": (0.2, 2.0),
    "S8": (0.2, 1.3),
    "h": (0.4, 1.0),
    "n_s": (0.6, 1.4),
    "omega_b": (0.02, 0.075),
    "w0": (-3.0, -0.3),
    "wa": (-5.0, 3.0),
    "a_ia": (-20.0, 20.0),
}
# These axes are logarithmic in the distance from a pole. The spectrum changes abruptly as w0 + wa nears 0.
_POLES = {"omega_m": 0.0, "sigma8": 0.0, "S8": 0.0, "h": 0.0, "wa": 0.15}
# Derivatives are taken across the edge of a prior.
_SLACK = 1.01


def _coordinate(name: str, value: Any) -> Any:
    return np.log(_side(name) * (value - _POLES[name])) if name in _POLES else value


def _value(name: str, coordinate: float) -> float:
    return _POLES[name] + _side(name) * math.exp(coordinate) if name in _POLES else coordinate


def _side(name: str) -> int:
    return -1 if _POLES[name] > 0 else 1


@dataclass(frozen=True)
class ParameterCube:
    """Maps the experiment's parameters to the cube [-1, 1]^k.

    The alignment amplitude has no axis, since xi is exactly quadratic in it. The axis of wa holds w0 + wa,
    which must be negative for matter ever to dominate.

    Attributes
    ----------
    domain : the range of each of the experiment's parameters, in order.
    fixed : the value of every other.
    """

    domain: Ranges
    fixed: Mapping[str, float]

    @classmethod
    def of(cls, ranges: Ranges, cosmology: Cosmology) -> Self:
        for name in ranges:
            if name not in LIMITS:
                raise InputError(f"the shear model has no parameter '{name}'. {suggestion(name, LIMITS)}")
        if {"S8", "sigma8"} <= set(ranges):
            raise InputError("S8 and sigma8 both set the amplitude. Keep one; the other is derived.")
        fixed = cosmology.model_dump(exclude={*ranges, *(["sigma8"] if "S8" in ranges else [])})
        reach = {name: (value, value) for name, value in fixed.items()} | dict(ranges)
        for name, (low, high) in reach.items():
            if high < LIMITS[name][0] or low > LIMITS[name][1]:
                raise InputError(f"the shear model needs {name} between {LIMITS[name][0]:g} and {LIMITS[name][1]:g}.")
        domain = {name: (max(low, LIMITS[name][0]), min(high, LIMITS[name][1])) for name, (low, high) in ranges.items()}
        space = cls(domain, fixed)
        if space.range_of("w0")[0] + space.range_of("wa")[0] >= 0:
            raise InputError("the shear model needs w0 + wa < 0, or else matter never dominates.")
        return space

    def range_of(self, name: str) -> tuple[float, float]:
        return self.domain[name] if name in self.domain else (self.fixed[name], self.fixed[name])

    @property
    def derived(self) -> dict[str, str]:
        omega_m, sigma8 = (repr(self.fixed.get(name, name)).strip("'") for name in ("omega_m", "sigma8"))
        if "S8" in self.domain:
            return {"sigma8": f"S8 / ({omega_m} / 0.3)^0.5"}
        return {"S8": f"{sigma8} * ({omega_m} / 0.3)^0.5"} if {"omega_m", "sigma8"} & set(self.domain) else {}

    @cached_property
    def axes(self) -> dict[str, tuple[float, float]]:
        """The ends of each axis, in its own coordinate."""
        axes = {name: ends for name, ends in self.domain.items() if name != "a_ia"}
        (w0_low, w0_high), (wa_low, wa_high) = self.range_of("w0"), self.range_of("wa")
        if "wa" in axes:
            axes["wa"] = (w0_low + wa_low, min(w0_high + wa_high, 0))
        elif "w0" in axes:
            axes["w0"] = (w0_low, min(w0_high, -wa_low))
        return {
            name: (float(_coordinate(name, low)), float(_coordinate(name, high)))
            for name, (low, high) in axes.items()
            if high > low
        }

    def columns(self, theta: Floats) -> dict[str, Any]:
        """Every parameter by name, at points of shape (n, n_parameters)."""
        return {**self.fixed, **dict(zip(self.domain, theta.T, strict=True))}

    def to_cube(self, theta: Floats) -> Floats:
        """Of shape (n, k), with NaN where the model ends."""
        values = self.columns(theta)
        values["wa"] = values["w0"] + values["wa"]
        cube = np.empty((len(theta), len(self.axes)))
        with np.errstate(all="ignore"):
            for axis, (name, (low, high)) in enumerate(self.axes.items()):
                cube[:, axis] = (2 * _coordinate(name, values[name]) - low - high) / (high - low)
        cube[(abs(cube) > _SLACK).any(axis=1) | (values["wa"] > 0)] = np.nan
        return cube

    def cosmology_at(self, point: Floats) -> Cosmology:
        values = {**self.fixed, **{name: low for name, (low, _) in self.domain.items()}}
        for (name, (low, high)), x in zip(self.axes.items(), point.tolist(), strict=True):
            values[name] = _value(name, (low + high + x * (high - low)) / 2)
        if "wa" in self.axes:
            values["wa"] -= values["w0"]
        values["wa"] = min(values["wa"], -values["w0"])
        if "S8" in values:
            values["sigma8"] = values.pop("S8") / (values["omega_m"] / 0.3) ** 0.5
        return Cosmology(**values | {"a_ia": 0})

    @cached_property
    def _slopes(self) -> Floats:
        powers = {"sigma8": 2.6, "S8": 2.6, "omega_m": 0.1 if "S8" in self.domain else 1.4}
        return np.array([powers.get(name, 0) * (high - low) / 2 for name, (low, high) in self.axes.items()])

    def trend(self, cube: Floats) -> Floats:
        """The power law that xi roughly follows, of shape (n,). Only what is left needs interpolating."""
        return np.exp(cube @ self._slopes)
