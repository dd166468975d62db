"""Tensor-product B-splines through a table.

SciPy's give the same numbers, but importing them takes a tenth of the time that 100,000 fits do.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats, Integers

_VALUES_PER_BATCH = 2**19


@dataclass(frozen=True)
class _Axis:
    knots: Floats
    degree: int

    @classmethod
    def through(cls, nodes: Floats) -> Self:
        """Cubic with not-a-knot ends, or of lower degree for under four nodes."""
        degree = min(3, len(nodes) - 1)
        return cls(np.r_[[nodes[0]] * (degree + 1), nodes[2:-2], [nodes[-1]] * (degree + 1)], degree)

    def basis(self, x: Floats) -> tuple[Integers, Floats]:
        """Which splines are not zero at each x, and their values, by de Boor's recursion."""
        knots, degree = self.knots, self.degree
        span = (np.searchsorted(knots, x, side="right") - 1).clip(degree, len(knots) - degree - 2)[:, None]
        values = np.ones((len(x), 1))
        for order in range(1, degree + 1):
            left, right = knots[span + np.arange(1 - order, 1)], knots[span + np.arange(1, order + 1)]
            rising = values * (x[:, None] - left) / (right - left)
            values = np.column_stack([values - rising, np.zeros(len(x))])
            values[:, 1:] += rising
        return span + np.arange(-degree, 1), values

    def coefficients(self, nodes: Floats, values: Floats) -> Floats:
        """Of the spline through values whose first dimension follows the nodes."""
        collocation = np.zeros((len(nodes), len(nodes)))
        np.put_along_axis(collocation, *self.basis(nodes), axis=1)
        return np.tensordot(np.linalg.inv(collocation), values, 1)


@dataclass(frozen=True)
class Spline:
    axes: tuple[_Axis, ...]
    coefficients: Floats

    @classmethod
    def through(cls, nodes: list[Floats], values: Floats) -> Self:
        """``values`` has a dimension for each axis of nodes, which may be in any order, and one of outputs."""
        axes = []
        for place, unordered in enumerate(nodes):
            order = np.argsort(unordered)
            axes.append(_Axis.through(unordered[order]))
            along = np.moveaxis(values, place, 0)[order]
            values = np.moveaxis(axes[-1].coefficients(unordered[order], along), 0, place)
        return cls(tuple(axes), np.ascontiguousarray(values))

    def __call__(self, points: Floats) -> Floats:
        """From (n, n_axes) to (n, n_outputs)."""
        *lengths, n_outputs = self.coefficients.shape
        step = max(1, _VALUES_PER_BATCH // (4 ** len(lengths) * n_outputs))
        outputs = np.empty((len(points), n_outputs))
        for first in range(0, len(points), step):
            outputs[first : first + step] = self._evaluate(points[first : first + step])
        return outputs

    def _evaluate(self, points: Floats) -> Floats:
        n = len(points)
        rows, weights = np.zeros((n, 1), dtype=np.int64), np.ones((n, 1))
        for axis, length, x in zip(self.axes, self.coefficients.shape, points.T, strict=False):
            indices, values = axis.basis(x)
            rows = (rows[:, :, None] * length + indices[:, None]).reshape(n, -1)
            weights = (weights[:, :, None] * values[:, None]).reshape(n, -1)
        table = self.coefficients.reshape(-1, self.coefficients.shape[-1])
        return (weights[:, None] @ table.take(rows, axis=0))[:, 0]
