"""The emulator: a sparse Gaussian process for the few directions that a model's predictions span."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker.arrays import Floats
from covertrack.tracker.emulation.kernel import Kernel
from covertrack.tracker.emulation.walls import Walls
from covertrack.tracker.models.factors import Factors
from covertrack.tracker.records.emulation import Accuracy

# So many that the kernel's values stay in the processor's cache.
_POINTS_AT_ONCE = 64


@dataclass(frozen=True)
class Emulator:
    """Each table of weights has a row for every node, then for every parameter, and last for a constant.

    Attributes
    ----------
    nodes : (m, k), in the kernel's standard coordinates.
    basis : (r, n_data)
        The directions. The last is the mean prediction, whose coefficient is one.
    weights, extra_weights
        For those coefficients, and for what else the model answers.
    doubt_weights
        For the whitened difference from an emulator that had only half the calls.
    box : (2, k)
        How far from its calls it may be asked.
    ceiling
        On the last answer, a ln L, which far from the calls could otherwise rise to a false peak.
    """

    kernel: Kernel
    walls: Walls
    nodes: Floats
    basis: Floats
    weights: Floats
    extra_weights: Floats
    doubt_weights: Floats
    box: Floats
    ceiling: float = np.inf

    def predict(self, theta: Floats) -> Floats:
        return self.coefficients(theta) @ self.basis

    @property
    def factors(self) -> Factors:
        return Factors(self.coefficients, self.basis)

    def coefficients(self, theta: Floats) -> Floats:
        """NaN where the model is unphysical."""
        found = self.smooth_coefficients(theta)
        if len(self.walls.weights):
            found[self.clearance(theta) <= 0] = np.nan
        return found

    def smooth_coefficients(self, theta: Floats) -> Floats:
        return self._weighted(theta, self.weights)

    def clearance(self, theta: Floats) -> Floats:
        return self.walls.clearance(self.kernel.standard(theta))

    def extras(self, theta: Floats) -> Floats:
        found = self._weighted(theta, self.extra_weights)
        found[:, -1] = found[:, -1].clip(max=self.ceiling)
        return found

    def doubt(self, theta: Floats) -> Floats:
        """A generous guess at the chi2 of its error. It is infinite far from every call."""
        is_inside = ((theta >= self.box[0]) & (theta <= self.box[1])).all(axis=1)
        return np.where(is_inside, np.sum(self._weighted(theta, self.doubt_weights) ** 2, axis=1), np.inf)

    def _weighted(self, theta: Floats, weights: Floats) -> Floats:
        z, n_nodes = self.kernel.standard(theta), len(self.nodes)
        found: Floats = z @ weights[n_nodes:-1] + weights[-1]
        left, right = self.kernel.left(z), self._right
        for start in range(0, len(z), _POINTS_AT_ONCE):
            bells = left[start : start + _POINTS_AT_ONCE] @ right
            found[start : start + _POINTS_AT_ONCE] += np.exp(bells, out=bells) @ weights[:n_nodes]
        return found

    @cached_property
    def _right(self) -> Floats:
        return self.kernel.right(self.nodes)

    def as_arrays(self) -> dict[str, NDArray[Any]]:
        table = asdict(self)
        inner = {f"{part}.{key}": value for part in ("kernel", "walls") for key, value in table.pop(part).items()}
        return {key: np.asarray(value) for key, value in (table | inner).items()}

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        parts: dict[str, dict[str, Any]] = {"": {}, "kernel": {}, "walls": {}}
        for name, array in arrays.items():
            part, _, key = name.rpartition(".")
            parts[part][key] = array if array.ndim else array.item()
        return cls(Kernel(**parts["kernel"]), Walls(**parts["walls"]), **parts[""])


@dataclass(frozen=True)
class Emulation:
    emulator: Emulator
    accuracy: Accuracy
