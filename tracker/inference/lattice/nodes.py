"""A grid in one or two measured parameters, spaced as the lattice's points are when they are mapped there."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.lattice.levels import Indices, Level, Singles, plain_level
from covertrack.tracker.inference.lattice.subcells import slopes_of

# A node takes 500 bytes in each worker, and a place in the box around them far less.
_MOST_NODES, _MOST_PLACES = 400_000, 2**22
_TOO_MANY = "is too thin and curved for the lattice"
# All in nodes: the most that a gap between modes takes, and the sd over which the spacing may change.
_LONGEST_GAP = 16
_EASING = 1.5
_ENTRIES_PER_NODE = 16
# By dimension: how far inside the support smoothing is blind to its edge, and how far nodes are continued from.
_MARGIN = {1: 3.5, 2: 3.1}
_WINDOW = {1: 4, 2: 3}
_FARTHEST = 8
_CAUTION = 0.7


def _typical(steps: Floats, weights: Floats, groups: Integers, caution: float) -> Floats:
    """For each group, the step whose ln is ``caution`` sd above the mean. A few huge ones hardly move it."""
    logs, total = np.log(steps), np.bincount(groups, weights)
    mean = np.bincount(groups, weights * logs) / total
    return np.exp(mean + caution * np.sqrt(np.bincount(groups, weights * (logs - mean[groups]) ** 2) / total))


@dataclass(frozen=True)
class Axis:
    """A smooth table from a parameter's values to places, which are one apart where neighbouring points are.

    ``span`` is the least and the greatest value that the parameter was seen to take.
    """

    values: Floats
    places: Floats
    span: tuple[float, float]

    @classmethod
    def of(cls, values: Floats, steps: Floats, weights: Floats, at_walls: Floats, caution: float) -> Self:
        """It runs from -1/2 to a whole number and a half, over the values that the parameter can take."""
        order = np.argsort(values)
        values, weights = values[order], weights[order]
        steps = np.maximum(steps[order], 1e-6 * np.median(steps[steps > 0]))
        rough = np.cumsum(np.minimum(np.diff(values, prepend=values[0]) / steps, _LONGEST_GAP))
        groups = np.cumsum(np.diff(rough // 2, prepend=0) > 0)
        steps = np.interp(
            rough, np.bincount(groups, rough) / np.bincount(groups), _typical(steps, weights, groups, caution)
        )
        ends, seen = [], np.concatenate([values[[0, -1]], at_walls])
        for sign, last, step in ((-1, values[0], steps[0]), (1, values[-1], steps[-1])):
            beyond = (sign * (at_walls - last)).max(initial=-np.inf)
            ends.append(last + sign * (beyond if 0 <= beyond < 1.5 * step else 0.5 * step))
        values = np.concatenate([ends[:1], values, ends[1:]])
        rough = np.cumsum([0, *np.minimum(np.diff(values) / np.append(steps, steps[-1]), _LONGEST_GAP)])
        count = max(round(rough[-1]), 1)
        places = np.linspace(-0.5, count - 0.5, count * _ENTRIES_PER_NODE + 1)
        table = np.interp(places + 0.5, rough * (count / rough[-1]), values)
        bell = np.exp(-0.5 * np.linspace(-3, 3, round(6 * _EASING) * _ENTRIES_PER_NODE + 1) ** 2)
        padded = np.pad(table, len(bell) // 2, mode="reflect", reflect_type="odd")
        return cls(np.convolve(padded, bell / bell.sum(), mode="valid"), places, (seen.min(), seen.max()))

    def place_of(self, values: Floats) -> Floats:
        """Linear beyond the ends."""
        ends, widths = self.values[[0, -1]], np.diff(self.values)[[0, -1]] * _ENTRIES_PER_NODE
        beyond = np.minimum(values - ends[0], 0) / widths[0] + np.maximum(values - ends[1], 0) / widths[1]
        return np.asarray(np.interp(values, self.values, self.places) + beyond.clip(-1e6, 1e6))

    def value_at(self, places: Floats) -> Floats:
        return np.asarray(np.interp(places, self.places, self.values))

    def log_width(self, places: Floats) -> Floats:
        """ln of the change of value per unit of place."""
        return np.asarray(np.interp(places, self.places, np.log(np.gradient(self.values, self.places).clip(1e-300))))


class Rim(NamedTuple):
    """The nodes that smoothing mixes with the emptiness beyond the support, and how to continue a field to them.

    Attributes
    ----------
    is_inner : (n_nodes,)
    nodes, inwards, is_lost : (r,)
        The others, innermost first; the next node inwards; and whether each is too far out to be continued to.
    sources, weights : (r, w)
        The inner nodes whose weighted sum does so.
    """

    is_inner: Booleans
    nodes: Indices
    inwards: Indices
    is_lost: Booleans
    sources: Indices
    weights: Singles


class Nodes(NamedTuple):
    """What the kernel needs of a grid.

    Attributes
    ----------
    numbers
        For each place in a box, its node or -1. One parameter has a box of one row.
    stretch, tilts : (n,) and (n, m)
        ln of each node's volume in the parameters themselves, and its change per step.
    homes
        The node itself, or its mirror image if it lies beyond the end of a single parameter's values.
    rims
        For narrow smoothing, and for wide.
    """

    level: Level
    numbers: Indices
    stretch: Singles
    tilts: Singles
    homes: Indices
    rims: tuple[Rim, Rim]


@dataclass(frozen=True)
class Chart:
    """Values are placed along their axes, and then at ``places @ shear.T - corner`` among the nodes."""

    axes: list[Axis]
    shear: Floats
    corner: Floats

    @classmethod
    def of(cls, values: Floats, neighbours: Indices, weights: Floats, at_walls: Floats, parts: int) -> Self:
        """From values (n, m) at the points of cells in so many parts. Some values may not be finite."""
        # Steps longer than the nodes' leave a ripple, which must fade as the cells are divided.
        caution = _CAUTION + 0.5 * math.log2(parts)
        known, axes = np.asarray(np.isfinite(values).all(axis=1)), []
        for column, limits in zip(values.T, at_walls.T, strict=True):
            steps = abs(slopes_of(column, neighbours)).max(axis=1)
            if not steps[known].any():
                raise FitError("is constant or not finite throughout the posterior, so it has no regions")
            axes.append(Axis.of(column[known], steps[known], weights[known], limits[np.isfinite(limits)], caution))
        chart = cls(axes, np.eye(len(axes)), np.zeros(len(axes)))
        if len(axes) == 2:
            places = np.where(known[:, None], chart.positions(values), np.nan)
            slopes = np.array([slopes_of(each, neighbours)[known] for each in places.T])
            chart = cls(axes, _shear(slopes, weights[known], caution), chart.corner)
        return cls(axes, chart.shear, np.rint(chart.positions(values[known]).min(axis=0)) - 3)

    def positions(self, values: Floats) -> Floats:
        places = np.column_stack([axis.place_of(each) for axis, each in zip(self.axes, values.T, strict=True)])
        # Not a matrix product, whose rounding may depend on how many rows there are.
        return np.asarray((places[:, None] * self.shear).sum(axis=2) - self.corner)

    def places(self, positions: NDArray[np.number]) -> Floats:
        return np.asarray((positions + self.corner) @ np.linalg.inv(self.shear).T)

    def stretch(self, positions: NDArray[np.number]) -> Floats:
        logs = [axis.log_width(each) for axis, each in zip(self.axes, self.places(positions).T, strict=True)]
        return np.asarray(np.sum(logs, axis=0))

    def nodes(self, positions: Floats) -> Nodes:
        """Those that points at these positions reach."""
        from scipy import ndimage

        shape = np.rint(positions.max(axis=0)).astype(np.int64) + 4
        if math.prod(shape.tolist()) > _MOST_PLACES:
            raise FitError(_TOO_MANY)
        occupied = np.zeros(shape, dtype=bool)
        occupied[*np.rint(positions).astype(np.int64).T] = True
        reached = ndimage.maximum_filter(occupied, 5)
        cells, size = np.argwhere(reached), len(shape)
        if len(cells) > _MOST_NODES:
            raise FitError(_TOO_MANY)
        numbers = np.where(reached, np.cumsum(reached).reshape(shape) - 1, -1).astype(np.int32)
        inwards = ndimage.distance_transform_edt(ndimage.minimum_filter(reached, 5))
        narrow, wide = (_rim(inwards > _MARGIN[size] + more, cells, numbers) for more in (0, 1))
        homes, stretch = np.arange(len(cells)), self.stretch(cells)
        if size == 1:
            low, high = self.axes[0].places[[0, -1]] - self.corner
            mirrored = np.rint(2 * cells[:, 0].clip(low, high) - cells[:, 0]).astype(np.int64)
            mirrors = numbers[mirrored.clip(0, shape[0] - 1)]
            homes = np.where(mirrors < 0, homes, mirrors)
        tilts = np.column_stack([self.stretch(cells + move) - self.stretch(cells - move) for move in np.eye(size) / 2])
        return Nodes(
            plain_level(cells),
            np.atleast_2d(numbers),
            (stretch - np.median(stretch)).astype(np.float32),
            tilts.astype(np.float32),
            homes.astype(np.int32),
            (narrow, wide),
        )


def _shear(slopes: Floats, weights: Floats, caution: float) -> Floats:
    """The map that makes steps of slopes (2, n, k) about one long in every direction, even along a thin ridge."""

    def length(steps: Floats) -> float:
        return float(
            _typical(steps.max(axis=1).clip(1e-6), weights, np.zeros(len(weights), dtype=np.int64), caution)[0]
        )

    # Typical steps are of size one, and the few that cross a pole must not decide.
    products = np.einsum("ank,bnk,n->ab", slopes, slopes, weights / (1 + (slopes**2).sum(axis=(0, 2)) / 8) ** 2)
    across = np.array([-products[0, 1] / products[0, 0], 1])
    shear = np.array([[1, 0], across / length(abs(np.tensordot(across, slopes, 1)))])
    return np.asarray(shear / min(length(np.hypot(*np.tensordot(shear, slopes, 1))), math.sqrt(2)))


def _rim(inner: Booleans, cells: Integers, numbers: Indices) -> Rim:
    """Each node of the rim takes the value of a quadratic, fitted around the nearest inner node."""
    from scipy import ndimage

    size, is_inner = inner.ndim, inner[*cells.T]
    distances, nearest = ndimage.distance_transform_edt(~inner, return_indices=True)
    rim, window = cells[~is_inner], _WINDOW[size]
    rim = rim[np.argsort(distances[*rim.T], kind="stable")]
    nearest, distances = nearest[:, *rim.T].T, distances[*rim.T]
    inwards = numbers[*(rim + np.rint((nearest - rim) / distances[:, None]).astype(np.int64)).T]
    moves = np.argwhere(np.ones((2 * window + 1,) * size)) - window
    around = tuple((nearest[:, None] + moves).clip(0, np.array(inner.shape) - 1).transpose(2, 0, 1))

    def terms(x: Integers) -> Floats:
        return np.asarray(np.column_stack([np.ones(len(x)), x, x**2, x[:, :1] * x[:, 1:]]))

    design, used = terms(moves), inner[around]
    normal = np.tensordot(used, design[:, :, None] * design[:, None], 1) + 1e-9 * np.eye(design.shape[1])
    solved = np.linalg.solve(normal, terms(rim - nearest)[..., None])[..., 0]
    weights = used * (solved @ design.T)
    # Too few inner nodes leave the quadratic free, which shows as a large solution.
    is_lost = (distances > _FARTHEST) | (inwards < 0) | (abs(solved).max(axis=1) > 1e3)
    sources = np.where(used, numbers[around], 0)
    return Rim(is_inner, numbers[*rim.T], inwards, is_lost, sources, weights.astype(np.float32))
