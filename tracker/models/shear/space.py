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
from covertrack.tracker.models.shear.settings import LARGEST_SHIFT, Cosmology

_OF_THE_SPECTRUM = {
    "omega_m": (0.08, 1.0),
    "sigma8": (0.2, 2.0),
    "S8": (0.2, 1.3),
    "h": (0.4, 1.0),
    "n_s": (0.6, 1.4),
    "omega_b": (0.02, 0.075),
    "w0": (-3.0, -0.3),
    "wa": (-5.0, 3.0),
}
_OF_ALIGNMENTS = {"a_ia": (-20.0, 20.0), "eta_ia": (-10.0, 10.0)}
_OF_EACH_BIN = {"dz": (-LARGEST_SHIFT, LARGEST_SHIFT), "m": (-0.5, 0.5)}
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


def _cosmology(values: Mapping[str, float]) -> Cosmology:
    given = {name: float(value) for name, value in values.items() if name in _OF_THE_SPECTRUM}
    if "S8" in given:
        given["sigma8"] = given.pop("S8") / (given["omega_m"] / 0.3) ** 0.5
    return Cosmology(**given)


@dataclass(frozen=True)
class ParameterCube:
    """Maps the experiment's parameters to the cube [-1, 1]^k.

    Only those of the power spectrum have an axis. That of wa holds w0 + wa, which must be negative for
    matter ever to dominate.

    Attributes
    ----------
    domain : the range of each of the experiment's parameters, in order.
    fixed : the value of every other.
    """

    domain: Ranges
    fixed: Mapping[str, float]

    @classmethod
    def of(cls, ranges: Ranges, cosmology: Cosmology, n_bins: int = 0) -> Self:
        of_bins = {f"{stem}_{place + 1}": ends for stem, ends in _OF_EACH_BIN.items() for place in range(n_bins)}
        limits = _OF_THE_SPECTRUM | _OF_ALIGNMENTS | of_bins
        for name in ranges:
            if name not in limits:
                is_of_a_bin = name.partition("_")[0] in _OF_EACH_BIN
                hint = f"The bins count from 1 to {n_bins}." if is_of_a_bin else suggestion(name, limits)
                raise InputError(f"the shear model has no parameter '{name}'. {hint}")
        if {"S8", "sigma8"} <= set(ranges):
            raise InputError("S8 and sigma8 both set the amplitude. Keep one; the other is derived.")
        fixed = cosmology.model_dump(exclude={*ranges, *(["sigma8"] if "S8" in ranges else [])})
        reach = {name: (value, value) for name, value in fixed.items()} | dict(ranges)
        for name, (low, high) in reach.items():
            if high < limits[name][0] or low > limits[name][1]:
                raise InputError(f"the shear model needs {name} between {limits[name][0]:g} and {limits[name][1]:g}.")
        domain = {name: (max(low, limits[name][0]), min(high, limits[name][1])) for name, (low, high) in ranges.items()}
        space = cls(domain, fixed)
        if space.range_of("w0")[0] + space.range_of("wa")[0] >= 0:
            raise InputError("the shear model needs w0 + wa < 0, or else matter never dominates.")
        if "eta_ia" in ranges and not any(space.range_of("a_ia")):
            raise InputError("eta_ia has no effect while a_ia is 0. List a_ia too, or set it under cosmology.")
        return space

    @cached_property
    def reshapes_windows(self) -> bool:
        """Whether a shift or the alignments' slope makes each point weigh the redshifts in its own way."""
        return any(self.range_of("eta_ia")) or any(name.startswith("dz_") for name in self.domain)

    def for_training(self) -> Self:
        """The same axes, with the alignment amplitude as the galaxies' only parameter."""
        domain = {name: ends for name, ends in self.domain.items() if name in (*_OF_THE_SPECTRUM, "a_ia")}
        return type(self)(domain, {**self.fixed, "eta_ia": 0.0})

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
        axes = {name: ends for name, ends in self.domain.items() if name in _OF_THE_SPECTRUM}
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
        return _cosmology(values)

    def cosmology_of(self, theta: Floats) -> Cosmology:
        """At one point of the experiment's parameters."""
        return _cosmology(self.columns(theta))

    @cached_property
    def _slopes(self) -> Floats:
        powers = {"sigma8": 2.6, "S8": 2.6, "omega_m": 0.1 if "S8" in self.domain else 1.4}
        return np.array([powers.get(name, 0) * (high - low) / 2 for name, (low, high) in self.axes.items()])

    def trend(self, cube: Floats) -> Floats:
        """The power law that xi roughly follows, of shape (n,). Only what is left needs interpolating."""
        return np.exp(cube @ self._slopes)
