"""The empty grids on which a marginal posterior from samples is drawn."""

import math
from collections.abc import Sequence

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.samples.axes import Axis
from covertrack.tracker.inference.samples.frame import Frame
from covertrack.tracker.inference.samples.smooth import Smooth
from covertrack.tracker.inference.samples.support import reach_of
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.fits import Region

_CELLS = {1: 2048, 2: 256}
_CELLS_IF_THIN = 512
_FEWEST_CELLS_IN_A_PIECE = 128
# Heavy tails are drawn out to this many widths of the central 90% of the posterior.
_REACH = 3.0


def affine_grid(parameters: Region, points: Floats, counts: Floats, bounds: Floats, frame: Frame) -> Density:
    """Equal cells over the samples. The second axis is sheared along a thin, tilted posterior."""
    logarithmic = frame.logarithmic & (points.min(axis=1) > 0)
    points, limits = points.copy(), bounds.copy()
    points[logarithmic] = np.log(points[logarithmic])
    with np.errstate(divide="ignore"):
        limits[logarithmic] = np.log(np.maximum(limits[logarithmic], 0))
    shear = np.eye(len(points))
    if frame.is_thin(0.9):
        shear[1, 0] = frame.covariance[0, 1] / frame.covariance[0, 0]
        points[1] -= shear[1, 0] * points[0]
        limits[1] = -np.inf, np.inf
    ranges = _visible(points, counts, reach_of(points, counts, limits))
    cells = _cells_for(frame)
    widths = (ranges[:, 1] - ranges[:, 0]) / cells
    origin = shear @ (ranges[:, 0] + widths / 2)
    return Density(
        parameters, origin, shear * widths, tuple(logarithmic.tolist()), bounds, np.zeros((cells,) * len(points))
    )


def cell_edges(pieces: Sequence[Smooth]) -> list[list[Floats]]:
    """For each of the pieces' parameters, the edges of the cells that each piece needs."""
    edges = []
    for piece in pieces:
        cells = max(2 * _cells_for(piece.frame) // (len(pieces) + 1), _FEWEST_CELLS_IN_A_PIECE)
        low, high = _visible(piece.frame.scaled(piece.points), piece.counts, piece.reach).T
        edges.append(piece.frame.unscaled(np.linspace(low, high, cells + 1, axis=1)))
    return [list(each) for each in zip(*edges, strict=True)]


def grid_of_spans(parameters: Region, axes: Sequence[Axis], edges: Sequence[Sequence[Floats]]) -> Density:
    """Cells only where there are samples: at a discrete parameter's values, or between the `cell_edges`."""
    spans = [_spans(*each) for each in zip(axes, edges, strict=True)]
    size, bounds = len(axes), np.array([axis.limits for axis in axes])
    empty = np.zeros([len(each) for each in spans])
    return Density(parameters, np.zeros(size), np.eye(size), (False,) * size, bounds, empty, spans=np.vstack(spans))


def _spans(axis: Axis, edges: Sequence[Floats]) -> Floats:
    if axis.values is not None:
        return np.column_stack([axis.values, axis.values])
    every = np.unique(axis.restored(np.concatenate(edges)))
    limits = axis.limits[np.isfinite(axis.limits)]
    # Edges that differ only by rounding would leave slivers, or stop a region just short of its limit.
    least = 1e-6 * min(np.diff(each).min() for each in edges) + 1e-14 * np.abs(every)
    distinct = np.r_[True, np.diff(every) > least[1:]] & (np.abs(every - limits[:, None]) > least).all(axis=0)
    every = np.union1d(every[distinct].clip(*axis.limits), limits)
    middles = axis.placed((every[1:] + every[:-1]) / 2)
    wanted = np.any([(middles > each[0]) & (middles < each[-1]) for each in edges], axis=0)
    return np.column_stack([every[:-1], every[1:]])[wanted]


def _cells_for(frame: Frame) -> int:
    size = len(frame.centre)
    return _CELLS_IF_THIN if size == 2 and (frame.thickness < 0.3 or frame.squeezed) else _CELLS[size]


def _visible(points: Floats, counts: Floats, ranges: Floats) -> Floats:
    """The ranges (k, 2), without the far ends of heavy tails."""
    low, high = np.array([np.quantile(row, [0.05, 0.95], weights=counts, method="inverted_cdf") for row in points]).T
    reach = np.where(high > low, _REACH * (high - low), math.inf)
    return ranges.clip((low - reach)[:, None], (high + reach)[:, None])
