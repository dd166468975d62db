"""Points counted on a grid, less the cells that an edge cuts.

The points' own outline finds every hard edge, declared or not, so the density need only be smooth inside it.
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
# The outline is traced by a parabola of this coefficient, so it follows edges that are as hollow as that.
_HOLLOW = 1.5
# A tail that fades by itself has fewer points than this in the nine cells at its end.
_CROWD = 6.0
# Squared radii, or lengths, in units of the points' spacing. Even a sharp corner is never empty so far out.
_EMPTY_DISC, _EMPTY_LENGTH = 60.0, 20.0


@dataclass(frozen=True)
class Cells:
    """Counts are in effective samples. With one parameter the second axis has a single cell.

    Attributes
    ----------
    box : (2, 2)
        For each axis, the grid's start and the width of a cell.
    usable
        Zero where an edge cuts or excludes a cell, and otherwise one.
    off_grid
        The count of the points that no cell holds.
    """

    box: Floats
    counts: Floats
    variances: Floats
    usable: Floats
    off_grid: float

    @classmethod
    def of(cls, plane: Plane, weights: Floats, scale: float) -> Self:
        """Count the points, each as ``scale`` times its weight."""
        points, shape = plane.points[:, : len(weights)], _SHAPES[len(plane.points)]
        box = _box(plane.guide, points.min(axis=1), points.max(axis=1), shape)
        counts, variances, outermost, off_grid = _count(plane.points, weights, scale, box, shape)
        usable = np.ones(shape)
        if len(points) == 2:
            usable *= _inside(outermost[0], counts, variances, box[0, 1] ** 2 / box[1, 1])
            usable *= _inside(outermost[1], counts.T.copy(), variances.T.copy(), box[1, 1] ** 2 / box[0, 1]).T
        return cls(box, counts, variances, usable, off_grid)

    def judge(self, expected: Floats) -> tuple[float, float]:
        """The chi-squared of these counts that noise cannot explain, and how coarse the grid is for them.

        For a Gaussian, that is the sum over the axes of the square of a cell's width in standard deviations.
        """
        return _judge(self.counts, self.variances, self.usable, expected)

    def keep_to_points(self, heights: Floats, points: Floats, n: int) -> None:
        """Lower, in place, ln of the expected counts wherever the first n points do not bear it out."""
        _keep_to_points(heights, points, n, self.box, self.counts, self.variances)


@compiled
def _box(guide: Floats, lowest: Floats, highest: Floats, shape: tuple[int, int]) -> Floats:
    box = np.empty((2, 2))
    box[1, 0], box[1, 1] = -0.5, 1.0
    for axis in range(len(guide)):
        low, high = math.inf, -math.inf
        for i in range(guide.shape[1]):
            low, high = min(low, guide[axis, i]), max(high, guide[axis, i])
        low, high = max(low - _REACH, lowest[axis] - 1e-9), min(high + _REACH, highest[axis] + 1e-9)
        box[axis, 0], box[axis, 1] = low, (high - low) / shape[axis]
    return box


@compiled
def _count(
    points: Floats, weights: Floats, scale: float, box: Floats, shape: tuple[int, int]
) -> tuple[Floats, Floats, Floats, float]:
    """Counts, their variances, the two outermost points of each strip across each axis, and the count off the grid.

    Those points have shape (axis, end, strip, 2), and are in cells: along the axis, and outwards from the far side.
    """
    counts, variances, off_grid = np.zeros(shape), np.zeros(shape), 0.0
    outermost = np.zeros((2, 2, shape[1] * _STRIPS_PER_CELL + 1, 2))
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
            for axis in range(2):
                along, across = (v, u) if axis else (u, v)
                strip = np.uint32(along * _STRIPS_PER_CELL)
                for end in range(2):
                    height = rows - across if end else across
                    if height > outermost[axis, end, strip, 1]:
                        outermost[axis, end, strip, 0], outermost[axis, end, strip, 1] = along, height
    return counts, variances, outermost, off_grid


@compiled
def _outline(outermost: Floats, hollow: float) -> Floats:
    """The height at each side of each column of a parabola rolled over these points: their hull, once bent by it."""
    x, y, size = np.zeros(len(outermost)), np.zeros(len(outermost)), 0
    for strip in range(len(outermost)):
        if outermost[strip, 1] > 0:
            a, b = outermost[strip, 0], outermost[strip, 1] - hollow * outermost[strip, 0] ** 2
            while size > 1 and (y[size - 1] - y[size - 2]) * (a - x[size - 1]) <= (b - y[size - 1]) * (
                x[size - 1] - x[size - 2]
            ):
                size -= 1
            x[size], y[size], size = a, b, size + 1
    heights, corner = np.empty(len(outermost) // _STRIPS_PER_CELL + 1), 0
    for side in range(len(heights)):
        a = min(max(side, x[0]), x[size - 1])
        while corner < size - 2 and x[corner + 1] < a:
            corner += 1
        slope = (y[corner + 1] - y[corner]) / (x[corner + 1] - x[corner]) if size > 1 else 0.0
        heights[side] = y[corner] + slope * (a - x[corner]) + hollow * a**2
    return heights


@compiled
def _cell(position: float, cells: int) -> int:
    return int(min(position, cells - 1.0)) if position > 0 else 0


@compiled
def _around(counts: Floats, variances: Floats, column: int, row: int, reach: int) -> tuple[float, float]:
    """The count in a square of cells, and its variance."""
    count, variance = 0.0, 1e-300
    for i in range(max(column - reach, 0), min(column + reach + 1, counts.shape[0])):
        for j in range(max(row - reach, 0), min(row + reach + 1, counts.shape[1])):
            count, variance = count + counts[i, j], variance + variances[i, j]
    return count, variance


@compiled
def _inside(outermost: Floats, counts: Floats, variances: Floats, aspect: float) -> Floats:
    """Which cells of each column are usable, as its two ends show."""
    side, usable = len(counts), np.ones(counts.shape)
    for end in range(2):
        heights = _outline(outermost[end], _HOLLOW * aspect)
        for column in range(side):
            low, middle = min(heights[column], heights[column + 1]), (heights[column] + heights[column + 1]) / 2
            depth = _cell(middle - 1, side)
            count, variance = _around(counts, variances, column, side - 1 - depth if end else depth, 1)
            points = count**2 / variance
            # The emptiness beyond a fading tail is evidence too.
            first = low if points > _CROWD else middle + 1 + _CROWD / max(points, 1.0)
            for depth in range(_cell(first, side + 1), side):
                usable[column, side - 1 - depth if end else depth] = 0
    return usable


@compiled
def _judge(counts: Floats, variances: Floats, usable: Floats, expected: Floats) -> tuple[float, float]:
    chi_squared = noise = total = rises = 0.0
    for i in range(counts.shape[0]):
        for j in range(counts.shape[1]):
            count, variance, model = counts[i, j], variances[i, j], expected[i, j]
            # Part of a cut cell is empty, so its count only limits the density.
            if not usable[i, j] and (count == 0 or count < model < 2 * _around(counts, variances, i, j, 1)[0] + 20):
                count = variance = model = 0.0
            spread = (count + model) / 2 + 5
            chi_squared += ((count - model) ** 2 - variance) / spread
            noise, total = noise + 2 * (variance / spread) ** 2, total + counts[i, j]
            for a, b in ((i - 1, j), (i, j - 1)):
                if min(a, b) >= 0:
                    rise = (counts[i, j] - counts[a, b]) ** 2 - variances[i, j] - variances[a, b]
                    rises += 2 * rise / (counts[i, j] + counts[a, b] + 1e-9)
    return max(chi_squared - 3 * math.sqrt(noise), 0.0), rises / total


@compiled
def _keep_to_points(heights: Floats, points: Floats, n: int, box: Floats, counts: Floats, variances: Floats) -> None:
    (columns, rows), last = counts.shape, len(points) - 1
    low_u, high_u = box[0, 0], box[0, 0] + columns * box[0, 1]
    low_v, high_v = (box[1, 0], box[1, 0] + rows * box[1, 1]) if last else (low_u, high_u)
    for i in range(n):
        u, v = points[0, i], points[last, i]
        heights[i] = heights[i] if (u >= low_u) & (u <= high_u) & (v >= low_v) & (v <= high_v) else -math.inf
    for truth in range(n, len(heights)):
        u, v = points[0, truth], points[last, truth]
        column, row = _cell((u - low_u) / box[0, 1], columns), _cell((v - low_v) / box[1, 1], rows)
        count, variance = _around(counts, variances, column, row, 2)
        # Where no point holds it down, a polynomial can soar.
        height = min(heights[truth], math.log(count + 0.2))
        spacing = max(variance / (count + 0.2), 1.0) * box[0, 1] * box[1, 1] / math.exp(height)
        reach, near = min(_EMPTY_DISC * spacing if last else (_EMPTY_LENGTH * spacing) ** 2, 1.0), 0
        for i in range(n):
            distance = (points[0, i] - u) ** 2 + last * (points[last, i] - v) ** 2
            near += (distance < reach) & (heights[i] > -math.inf)
        heights[truth] = height if near else -math.inf
