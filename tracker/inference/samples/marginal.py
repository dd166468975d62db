"""The highest-density contours of one or two parameters, from weighted samples.

A smooth density gives each contour its shape. Its level is the share of the samples' weight inside it,
so an imperfect shape does not bias the coverage. Mocks and the observed chain both use this one estimator.
Each value of a discrete parameter, and each separate peak, is a piece with a density of its own.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.inference.samples.axes import Axis
from covertrack.tracker.inference.samples.grids import affine_grid, cell_edges, grid_of_spans
from covertrack.tracker.inference.samples.smooth import Smooth
from covertrack.tracker.inference.samples.support import within
from covertrack.tracker.inference.samples.troughs import find_trough
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.fits import Region
from covertrack.tracker.streams import even_points
from covertrack.tracker.weights import kish_count

_CHECKED_SAMPLES = 200_000
_FEWEST_IN_A_PIECE = 20
# The ln density of a point that holds weight by itself, which outranks any spread.
_ATOM = 500.0


def share_below(values: Floats, weights: Floats, threshold: float, rng: np.random.Generator) -> float:
    """The share of the weight on values below a threshold, with a random part of that on ties."""
    below, tied = weights @ (values < threshold).astype(float), weights[values == threshold].sum()
    return min(float((below + rng.random() * tied) / weights.sum()), 1.0)


@dataclass(frozen=True)
class _Piece:
    """The samples, by their ``rows``, within a ``box`` (k, 2). Their density is a multiple of ``smooth``, if any."""

    rows: Integers | slice
    box: Floats
    smooth: Smooth | None
    log_factor: float = 0.0


class Marginal:
    """The posterior of k = 1 or 2 parameters.

    Parameters
    ----------
    points, counts : (k, n) and (n,)
        The samples as their axes place them, and their weights in effective samples.
    guide
        The `guide_rows` of these counts, which the marginals of one posterior share.

    Attributes
    ----------
    heights : (n,)
        `log_density` at each sample.
    """

    def __init__(self, points: Floats, counts: Floats, axes: Sequence[Axis], guide: Integers | None = None) -> None:
        self._points, self._counts, self._axes, self._guide = points, counts, axes, guide
        self._bounds = np.array([axis.bounds for axis in axes])
        self._free = np.array([not axis.is_counted for axis in axes])
        self._is_discrete = all(axis.values is not None for axis in axes)
        self._spread = points
        if any(axis.step for axis in axes):
            steps = np.array([[axis.step] for axis in axes])
            self._spread = points + steps * (even_points(len(counts), len(axes)).T - 0.5)
        self._pieces = list(self._split(slice(None), self._bounds) if self._free.all() else self._by_value())
        self.heights = np.empty(len(counts))
        for piece in self._pieces:
            self.heights[piece.rows] = self._own_heights(piece)

    def tails(self, points: Floats, rng: np.random.Generator) -> Floats:
        """The posterior mass where the density is below that at each of points (k, m)."""
        heights = self.log_density(points)
        if self._has_whole_ties(heights).any():
            return self._counted_tails(heights)
        return np.array([share_below(self.heights, self._counts, each, rng) for each in heights])

    @property
    def peak(self) -> Floats:
        """The sample at the highest density."""
        return self._restored(self._points[:, [self.heights.argmax()]])[:, 0]

    def density(self, parameters: Region) -> Density | None:
        """The density, and the level of the contour through each cell, on a grid. None if no grid resolves it."""
        for grid in self._grids(parameters):
            heights = self.log_density(grid.points.reshape(-1, len(parameters)).T).reshape(grid.values.shape)
            tails = self._counted_tails(heights)
            # Beyond the samples the spline is a guess, which must not outweigh them.
            values = np.exp(np.minimum(heights - self.heights.max(), 1)) * (tails > 0)
            density = replace(grid, values=values, counted_tails=tails)
            if self._is_discrete or self._is_resolved_by(density):
                return density
        return None

    def _split(self, rows: Integers | slice, box: Floats) -> Iterator[_Piece]:
        """Cut at each trough. A piece then has one peak, which a smooth density follows far better."""
        points, counts = self._spread[:, rows], self._counts[rows]
        for place in np.flatnonzero([axis.has_trough for axis in self._axes]):
            if (cut := find_trough(points[place], counts)) is None:
                continue
            sides = [np.arange(len(self._counts))[rows][side] for side in (points[place] < cut, points[place] >= cut)]
            if all(map(self._has_enough, sides)):
                for side, end in zip(sides, (1, 0), strict=True):
                    own = box.copy()
                    own[place, end] = cut
                    yield from self._split(side, own)
                return
        guide = self._guide if isinstance(rows, slice) else None
        yield _Piece(rows, box, Smooth(points[self._free], counts, box[self._free], guide))

    def _by_value(self) -> Iterator[_Piece]:
        values, group = np.unique(self._points[~self._free], axis=1, return_inverse=True)
        members = np.split(np.argsort(group.ravel(), kind="stable"), np.cumsum(np.bincount(group.ravel()))[:-1])
        for value, rows in zip(values.T, members, strict=True):
            box, count = self._bounds.copy(), self._counts[rows].sum()
            box[~self._free] = value[:, None]
            if not self._free.any():
                yield _Piece(rows, box, None, math.log(count))
            elif self._has_enough(rows):
                yield from self._split(rows, box)
            elif count >= _FEWEST_IN_A_PIECE and not np.ptp(self._spread[:, rows], axis=1).any():
                yield _Piece(rows, self._points[:, rows[[0, 0]]], None, math.log(count) + _ATOM)
            else:
                yield _Piece(rows, box, self._pooled, math.log(count / self._counts.sum()))

    def _has_enough(self, rows: Integers) -> bool:
        """Whether they can have a density of their own."""
        if self._counts[rows].sum() < _FEWEST_IN_A_PIECE:
            return False
        repeats = (np.unique(each, return_inverse=True)[1] for each in self._spread[self._free][:, rows])
        return all(
            kish_count(np.bincount(each, self._counts[rows]).astype(float)) >= _FEWEST_IN_A_PIECE / 2
            for each in repeats
        )

    @cached_property
    def _pooled(self) -> Smooth:
        """The shape that is lent to rare values."""
        return Smooth(self._spread[self._free], self._counts, self._bounds[self._free])

    def _own_heights(self, piece: _Piece) -> Floats | float:
        if piece.smooth is None:
            return piece.log_factor
        if self._spread is not self._points:
            points = self._points[self._free][:, piece.rows]
            return piece.smooth.log_density(points, held_out=not self._is_discrete) + piece.log_factor
        is_pooled = len(piece.smooth.heights) == len(self._counts)
        return piece.smooth.heights[piece.rows if is_pooled else slice(None)] + piece.log_factor

    def log_density(self, points: Floats) -> Floats:
        points = np.array([axis.placed(row) for axis, row in zip(self._axes, points, strict=True)])
        heights, possible = np.full(points.shape[1], -np.inf), np.ones(points.shape[1], dtype=bool)
        for axis, row in zip(self._axes, points, strict=True):
            if axis.values is not None:
                possible &= np.isin(row, axis.values)
        for piece in self._pieces:
            if (own := possible & within(points, piece.box)).any():
                shape = piece.smooth.log_density(points[self._free][:, own]) if piece.smooth else 0
                heights[own] = shape + piece.log_factor
        return heights

    def _has_whole_ties(self, heights: Floats) -> Booleans:
        """A value that holds weight is inside a region whole or not at all, so its own weight is in its tail."""
        return np.asarray(self._is_discrete | (heights > _ATOM))

    def _counted_tails(self, heights: Floats) -> Floats:
        order = np.argsort(self.heights)
        ordered, weights = self.heights[order], self._counts[order] / self._counts.sum()
        total = np.cumsum(weights)
        whole = np.r_[0, total / total[-1]][np.searchsorted(ordered, heights + 1e-9, side="right")]
        between = np.interp(heights, ordered, total - weights / 2, left=0, right=1)
        return np.asarray(np.where(self._has_whole_ties(heights), whole, between))

    def _restored(self, points: Floats) -> Floats:
        return np.array([axis.restored(row) for axis, row in zip(self._axes, points, strict=True)], dtype=float)

    def _grids(self, parameters: Region) -> Iterator[Density]:
        """Empty grids to try. An affine one can follow a thin, tilted posterior, but has no gaps."""
        smooths = [piece.smooth for piece in self._pieces if piece.smooth]
        is_plain = all(axis.values is None and axis.seam is None for axis in self._axes)
        if not (is_plain and len(smooths) == 1 and not smooths[0].frame.shift.any()):
            edges = iter(cell_edges(smooths or [self._pooled]) if self._free.any() else ())
            yield grid_of_spans(parameters, self._axes, [next(edges) if free else [] for free in self._free])
        if is_plain:
            frame = max(smooths, key=lambda each: each.counts.sum()).frame
            yield affine_grid(parameters, self._points, self._counts, self._bounds, frame)

    def _is_resolved_by(self, grid: Density) -> bool:
        """Whether the grid's 68% contour holds about as many of the samples as are judged to lie inside it."""
        step = len(self._counts) // _CHECKED_SAMPLES + 1
        points, weights = self._restored(self._points[:, ::step]), self._counts[::step] / self._counts[::step].sum()
        cells = np.rint(grid.index(points.T))
        on_grid = ((cells >= 0) & (cells < grid.values.shape)).all(axis=1)
        drawn = weights[on_grid] @ (grid.tails[tuple(cells[on_grid].astype(np.int64).T)] >= 0.32)
        judged = weights @ (self._counted_tails(self.log_density(points)) >= 0.32)
        return bool(abs(drawn - judged) < 0.05 + self._counts.sum() ** -0.5)
