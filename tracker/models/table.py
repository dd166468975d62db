"""Predictions interpolated from a table."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Literal

import numpy as np

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.models.base import BuiltModel, ModelSettings, Ranges
from covertrack.tracker.readers.arrays import check_finite
from covertrack.tracker.readers.tables import read_arrays
from covertrack.tracker.settings import InputPath


@dataclass(frozen=True)
class TableModel:
    spline: Callable[[Floats], Floats]

    def predict(self, theta: Floats) -> Floats:
        return self.spline(theta)


class TableSettings(ModelSettings):
    """``file`` is an NPZ archive with one axis for each parameter, by name, and ``theory``."""

    kind: Literal["table"]
    file: InputPath

    def build(self, ranges: Ranges) -> BuiltModel:
        arrays = read_arrays(self.file)
        for name in (*ranges, "theory"):
            if name not in arrays:
                raise InputError(f"{self.file} has no array '{name}'. {suggestion(name, arrays)}")
            check_finite(arrays[name], f"{self.file}, array '{name}'")
        axes = {name: array for name, array in arrays.items() if name in ranges}
        for name, axis in axes.items():
            if axis.ndim != 1 or len(axis) < 2 or len(np.unique(axis)) < len(axis):
                raise InputError(f"{self.file}: the axis '{name}' must list two or more values, each once.")
            limits.TABLE_AXIS.check(len(axis), f"{self.file}, axis '{name}'")
        order = _axis_order(self.file, axes, tuple(ranges), arrays["theory"].shape)
        theory = arrays["theory"].transpose(*map(order.index, ranges), -1)
        domain = {name: (float(axis.min()), float(axis.max())) for name, axis in axes.items()}
        return BuiltModel(TableModel(_spline_through([axes[name] for name in ranges], theory)), domain=domain)


def _spline_through(axes: list[Floats], values: Floats) -> Callable[[Floats], Floats]:
    """Cubic with not-a-knot ends, or of lower degree along an axis of under four values. Axes need not be sorted."""
    from scipy.interpolate import NdBSpline, make_interp_spline

    knots, degrees = [], tuple(min(3, len(axis) - 1) for axis in axes)
    for place, axis in enumerate(axes):
        order = np.argsort(axis)
        line = make_interp_spline(axis[order], values.take(order, place), degrees[place], axis=place)
        knots.append(line.t)
        values = np.moveaxis(line.c, 0, place)
    return NdBSpline(tuple(knots), values, degrees)


def _axis_order(
    file: Path, axes: dict[str, Floats], listed: tuple[str, ...], shape: tuple[int, ...]
) -> tuple[str, ...]:
    """Which parameter each of the theory's dimensions follows."""
    fitting = [order for order in permutations(listed) if tuple(len(axes[name]) for name in order) == shape[:-1]]
    if not fitting:
        wanted = ", ".join(str(len(axes[name])) for name in listed)
        raise InputError(
            f"{file}: 'theory' has shape {shape}, but the axes {', '.join(listed)} call for ({wanted}, n_data). "
            "List every axis of the table under [parameters]."
        )
    if len(fitting) == 1:
        return fitting[0]
    if listed in fitting and tuple(axes) == listed:
        return listed
    raise InputError(
        f"{file}: some axes have equal lengths, so it is unclear which dimension of 'theory' is which. "
        "Save the axes, and list the parameters, in the order of its dimensions."
    )
