"""Points counted on a grid, and the share of each cell that lies within their outline.

The outline finds every hard edge, declared or not, so the density need only be smooth inside it.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.monte_carlo.marginals.compiling import compiled
from covertrack.tracker.inference.monte_carlo.marginals.coordinates import Plane

_SHAPES = {1: (96, 1), 2: (40, 40)}
# The grid ends at the last point, or this many standard deviations beyond the guide's.
_REACH = 2.0
_STRIPS_PER_CELL = 3
U = np.array([1.5, 6.0, 3.0, 0.0])


@dataclass(frozen=True)
class Cells:
    """Counts are in effective samples. With one parameter the second axis has a single cell.

    Attributes
    ----------
    box : (2, 2)
        For each axis, the grid's start and the width of a cell.
    counts, variances
        Zero where a cell is not usable.
    usable
        Zero where an edge cuts or excludes a cell, and otherwise one.
    all_counts
        Whether usable or not.
    off_grid
        The count of the points that no cell holds.
    """

    box: Floats
    counts: Floats
    variances: Floats
    usable: Floats
    all_counts: Floats
    off_grid: float

    @classmethod
    def of(cls, plane: Plane, weights: Floats, scale: float) -> Self:
        """Count the points, each as ``scale`` times its weight."""
        points, shape = plane.points[:, : len(weights)], _SHAPES[len(plane.points)]
        box = _box(plane.guide, points.min(axis=1), points.max(axis=1), shape)
        counts, variances, outermost, off_grid = _count(plane.points, weights, scale, box, shape)
        if len(points) == 1:
            return cls(box, counts, variances, np.ones(shape), counts, off_grid)
        upright = _inside(outermost[0], counts, variances, box[0, 1] ** 2 / box[1, 1], U)
        sideways = _inside(outermost[1], counts.T.copy(), variances.T.copy(), box[1, 1] ** 2 / box[0, 1], U)
        usable = upright * sideways.T
        return cls(box, counts * usable, variances * usable, usable, counts, off_grid)

    def misfit(self, expected: Floats) -> float:
        """The chi-squared that noise cannot explain, with a charge for what the grid is too coarse or small to show."""
        return _misfit(self.counts, self.variances, self.usable, expected) + 5 * self.off_grid

    def keep_to_points(self, heights: Floats, points: Floats, n: int) -> None:
        """Lower, in place, ln of the expected counts wherever the first n of the points do not bear it out."""
        _keep_to_points(heights, points, n, self.box, self.all_counts)


@compiled
def _box(guide: Floats, lowest: Floats, highest: Floats, shape: tuple[int, int]) -> Floats:
    box = np.zeros((2, 2))
    box[1, 0], box[1, 1] = -0.5, 1.0
    for axis in range(len(guide)):
        low, high = math.inf, -math.inf
        for value in guide[axis]:
            low, high = min(low, value), max(high, value)
        low, high = max(low - _REACH, lowest[axis] - 1e-9), min(high + _REACH, highest[axis] + 1e-9)
        box[axis, 0], box[axis, 1] = low, (high - low) / shape[axis]
    return box


@compiled
def _count(
    points: Floats, weights: Floats, scale: float, box: Floats, shape: tuple[int, int]
) -> tuple[Floats, Floats, Floats, float]:
    """Counts, their variances, and the two outermost points of each strip across each axis.

    Those have shape (axis, end, strip, 2), and are in cells: along the axis, and then outwards from the far side.
    """
    counts, variances, off_grid = np.zeros(shape), np.zeros(shape), 0.0
    outermost = np.full((2, 2, shape[1] * _STRIPS_PER_CELL + 1, 2), -1.0)
    start_u, start_v, per_u, per_v = box[0, 0], box[1, 0], 1 / box[0, 1], 1 / box[1, 1]
    columns, rows, pair = float(shape[0]), float(shape[1]), len(points) == 2
    for i in range(len(weights)):
        u, v = (points[0, i] - start_u) * per_u, (points[1, i] - start_v) * per_v if pair else 0.0
        count = scale * weights[i]
        if not (0 <= u < columns and 0 <= v < rows):
            off_grid += count
            continue
        counts[np.uint32(u), np.uint32(v)] += count
        variances[np.uint32(u), np.uint32(v)] += count * count
        if pair:
            strip = np.uint32(u * _STRIPS_PER_CELL)
            if v > outermost[0, 0, strip, 1]:
                outermost[0, 0, strip, 0], outermost[0, 0, strip, 1] = u, v
            if rows - v > outermost[0, 1, strip, 1]:
                outermost[0, 1, strip, 0], outermost[0, 1, strip, 1] = u, rows - v
            strip = np.uint32(v * _STRIPS_PER_CELL)
            if u > outermost[1, 0, strip, 1]:
                outermost[1, 0, strip, 0], outermost[1, 0, strip, 1] = v, u
            if columns - u > outermost[1, 1, strip, 1]:
                outermost[1, 1, strip, 0], outermost[1, 1, strip, 1] = v, columns - u
    return counts, variances, outermost, off_grid


@compiled
def _outline(outermost: Floats, hollow: float) -> Floats:
    """The height in each strip of a parabola rolled over these points: their convex hull, once bent by it."""
    along, bent, size = np.empty(len(outermost)), np.empty(len(outermost)), 0
    for strip in range(len(outermost)):
        if outermost[strip, 1] < 0:
            continue
        a, b = outermost[strip, 0], outermost[strip, 1] - hollow * outermost[strip, 0] ** 2
        while size > 1 and (bent[size - 1] - bent[size - 2]) * (a - along[size - 1]) <= (b - bent[size - 1]) * (
            along[size - 1] - along[size - 2]
        ):
            size -= 1
        along[size], bent[size], size = a, b, size + 1
    heights, corner = np.empty(len(outermost)), 0
    for strip in range(len(outermost)):
        a = min(max((strip + 0.5) / _STRIPS_PER_CELL, along[0]), along[size - 1])
        while corner < size - 2 and along[corner + 1] < a:
            corner += 1
        slope = (bent[corner + 1] - bent[corner]) / (along[corner + 1] - along[corner]) if size > 1 else 0.0
        heights[strip] = bent[corner] + slope * (a - along[corner]) + hollow * a**2
    return heights


@compiled
def _inside(outermost: Floats, counts: Floats, variances: Floats, aspect: float, U) -> Floats:
    side, usable = len(counts), np.ones(counts.shape)
    for end in range(2):
        heights = _outline(outermost[end], U[0] * aspect)
        for column in range(side):
            low, high = min(heights[3 * column], heights[3 * column + 1], heights[3 * column + 2]), heights[3 * column + 1]
            low = min(low, 1.5 * heights[3 * column] - 0.5 * high, 1.5 * heights[3 * column + 2] - 0.5 * high)
            top = int(min(max(high, 2), side - 1))
            total, variance = 0.0, 1e-300
            for near in range(max(column - 1, 0), min(column + 2, side)):
                for depth in range(top - 2, top + 1):
                    row = side - 1 - depth if end else depth
                    total, variance = total + counts[near, row], variance + variances[near, row]
            number = total**2 / variance
            first = int(max(low, 0)) if number > U[1] else int(max(high + 1 + U[2] / max(number, 1), 0))
            if side - low < U[3] / max(number, 1):
                continue
            for depth in range(first, side):
                usable[column, side - 1 - depth if end else depth] = 0
    return usable


@compiled
def _misfit(counts: Floats, variances: Floats, usable: Floats, expected: Floats) -> float:
    chi_squared = noise = total = steepness = 0.0
    for i in range(counts.shape[0]):
        for j in range(counts.shape[1]):
            spread = (counts[i, j] + expected[i, j]) / 2 + 5
            chi_squared += ((counts[i, j] - expected[i, j]) ** 2 - variances[i, j]) / spread
            noise, total = noise + 2 * (variances[i, j] / spread) ** 2, total + counts[i, j]
            for a, b in ((max(i - 1, 0), j), (i, max(j - 1, 0))):
                rise = (expected[i, j] - expected[a, b]) * usable[i, j] * usable[a, b]
                steepness += 2 * rise**2 / (expected[i, j] + expected[a, b] + 1e-9)
    # For a Gaussian, steepness / total is the sum over the axes of (cell width / sd) squared.
    return max(chi_squared - 3 * math.sqrt(noise), 0.0) + 0.05 * max(steepness - 0.6 * total, 0.0)


@compiled
def _keep_to_points(heights, points, n, box, counts):
    columns, rows = counts.shape
    pair = len(points) == 2
    u, v = points[0], points[-1]
    low_u, high_u = box[0, 0], box[0, 0] + columns * box[0, 1]
    low_v, high_v = (box[1, 0], box[1, 0] + rows * box[1, 1]) if pair else (low_u, high_u)
    for i in range(n):
        inside = (u[i] >= low_u) & (u[i] <= high_u) & (v[i] >= low_v) & (v[i] <= high_v)
        heights[i] = heights[i] if inside else -math.inf
    for t in range(n, len(heights)):
        column = int(min(max((u[t] - low_u) / box[0, 1], 0), columns - 1))
        row = int(min(max((v[t] - low_v) / box[1, 1], 0), rows - 1))
        total = 0.2
        for a in range(max(column - 2, 0), min(column + 3, columns)):
            for b in range(max(row - 2, 0), min(row + 3, rows)):
                total += counts[a, b]
        heights[t] = min(heights[t], math.log(total))
        density = math.exp(heights[t]) / (box[0, 1] * box[1, 1])
        reach = min(30 / density if pair else 2 * (20 / density) ** 2, 1.0)
        near = 0
        for i in range(n):
            near += (u[i] - u[t]) ** 2 + (v[i] - v[t]) ** 2 < reach
        if near == 0:
            heights[t] = -math.inf
