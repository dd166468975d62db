"""The highest-density contours of one or two parameters, from weighted samples.

A smooth density gives each contour its shape. Its level is the share of the samples' weight inside it,
so an imperfect shape does not bias the coverage. Mocks and the observed chain both use this one estimator.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.inference.samples.frame import Frame
from covertrack.tracker.inference.samples.logspline import LogSpline, fit_log_spline, grid_sizes, interpolate
from covertrack.tracker.inference.samples.support import Support
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.fits import Region

_CELLS = {1: 2048, 2: 256}
_CELLS_IF_THIN = 512
# Heavy tails are drawn out to this many widths of the central 90% of the posterior.
_REACH = 3.0
_MARGIN = 0.5
_CHECKED_SAMPLES = 200_000


def share_below(values: Floats, weights: Floats, threshold: float, rng: np.random.Generator) -> float:
    """The share of the weight on values below a threshold, with a random part of that on ties."""
    below, tied = weights @ (values < threshold), weights @ (values == threshold)
    return min(float((below + rng.random() * tied) / weights.sum()), 1.0)


class Marginal:
    """The posterior of k = 1 or 2 parameters.

    Parameters
    ----------
    points, weights : (k, n) and (n,)
    bounds : (k, 2)
        The limits that are known. Other edges are found from the samples.
    """

    def __init__(self, points: Floats, weights: Floats, effective_samples: float, bounds: Floats) -> None:
        self._points, self._weights = points, weights / weights.sum()
        self._effective_samples, self._bounds = effective_samples, bounds
        self._counts = self._weights * effective_samples
        frame = Frame.around(points, weights)
        self._plane = frame.to_plane(points)
        self._frame = replace(frame, squeezed=frame.is_heavy_tailed(self._plane))
        self._support = Support.inside(self._plane)
        disc, log_jacobian = self._frame.to_disc(self._plane)
        box = Support.box(disc)
        # The emptiness beyond a fading tail is evidence too.
        margins = _MARGIN * ~box.is_abrupt(disc, self._counts)
        high, minus_low = np.split((box.offsets + margins)[:, None], 2)
        self._corner, self._size = -minus_low, high + minus_low + 1e-12
        unit = (disc - self._corner) / self._size
        self._spline = self._fit(unit)
        self._heights = interpolate(self._spline.held_out, unit) + log_jacobian

    def tails(self, points: Floats, rng: np.random.Generator) -> Floats:
        """The posterior mass where the density is below that at each of points (k, m)."""
        return np.array([share_below(self._heights, self._weights, each, rng) for each in self._log_density(points)])

    @property
    def peak(self) -> Floats:
        """The sample at the highest density."""
        return self._points[:, self._heights.argmax()]

    def density(self, parameters: Region) -> Density:
        """The density, and the level of the contour through each cell, on a grid."""
        grid = self._grid(parameters)
        heights = self._log_density(grid.points.reshape(-1, len(parameters)).T).reshape(grid.values.shape)
        order = np.argsort(self._heights)
        weights = self._weights[order]
        tails = np.interp(heights, self._heights[order], np.cumsum(weights) - weights / 2, left=0, right=1)
        # Beyond the samples the spline is a guess, which must not outweigh them.
        values = np.exp(np.minimum(heights - self._heights.max(), 1)) * (tails > 0)
        return replace(grid, values=values, counted_tails=tails)

    def is_resolved_by(self, grid: Density) -> bool:
        """Whether the grid's 68% contour holds about that share of the samples."""
        step = len(self._weights) // _CHECKED_SAMPLES + 1
        cells, weights = np.rint(grid.index(self._points[:, ::step].T)), self._weights[::step]
        on_grid = ((cells >= 0) & (cells < len(grid.values))).all(axis=1)
        inside = grid.tails[tuple(cells[on_grid].astype(np.int64).T)] >= 0.32
        return bool(abs(weights[on_grid] @ inside / weights.sum() - 0.68) < 0.05 + self._effective_samples**-0.5)

    def _fit(self, unit: Floats) -> LogSpline:
        stiffest = math.inf
        for cells in grid_sizes(len(unit)):
            index = np.minimum((unit * cells).astype(np.int64), cells - 1)
            flat = index[0] if len(unit) == 1 else index[0] * cells + index[1]
            counts = np.bincount(flat, self._counts, cells ** len(unit)).astype(float).reshape((cells,) * len(unit))
            spline = fit_log_spline(counts, self._usable(counts), stiffest)
            if not spline.limited_by_knots:
                break
            stiffest = 100.0
        return spline

    def _usable(self, counts: Floats) -> Booleans:
        """The cells that no hard edge cuts or excludes."""
        everywhere = np.ones(counts.shape, dtype=bool)
        if counts.ndim == 1:
            return everywhere
        side = len(counts) + 1
        corners = self._corner + self._size * np.indices((side, side)).reshape(2, -1) / len(counts)
        edges = self._support.abrupt_sides(self._plane, self._counts)
        inside = edges.holds(self._frame.from_disc(corners)).reshape(side, side)
        usable: Booleans = inside[1:, 1:] & inside[1:, :-1] & inside[:-1, 1:] & inside[:-1, :-1]
        return usable if counts[usable].sum() > 0.6 * counts.sum() else everywhere

    @cached_property
    def _outer_support(self) -> Support:
        return self._support.widened(self._plane, self._effective_samples)

    def _log_density(self, points: Floats) -> Floats:
        plane = self._frame.to_plane(points)
        disc, log_jacobian = self._frame.to_disc(plane)
        unit = (disc - self._corner) / self._size
        possible = self._support.holds(plane)
        if not possible.all():
            possible = self._outer_support.holds(plane)
        possible &= ((points >= self._bounds[:, :1]) & (points <= self._bounds[:, 1:])).all(axis=0)
        possible &= (np.abs(unit - 0.5) < 0.75).all(axis=0)
        return np.where(possible, interpolate(self._spline.fitted, unit) + log_jacobian, -np.inf)

    def _grid(self, parameters: Region) -> Density:
        """An empty grid over the samples. Its second axis is sheared along a thin, tilted posterior."""
        logarithmic = self._frame.logarithmic
        points = self._points.copy()
        points[logarithmic] = np.log(points[logarithmic])
        limits = self._bounds.copy()
        with np.errstate(divide="ignore"):
            limits[logarithmic] = np.log(np.maximum(limits[logarithmic], 0))
        shear = np.eye(len(points))
        if len(points) == 2:
            inverse = np.linalg.inv(self._frame.whitening)
            covariance = inverse @ inverse.T
            if covariance[0, 1] ** 2 > 0.9 * covariance[0, 0] * covariance[1, 1]:
                shear[1, 0] = covariance[0, 1] / covariance[0, 0]
                points[1] -= shear[1, 0] * points[0]
                limits[1] = -np.inf, np.inf
        ranges = np.array([self._range(*each) for each in zip(points, limits, strict=True)])
        thin = len(points) == 2 and (self._frame.thickness < 0.3 or self._frame.squeezed)
        cells = _CELLS_IF_THIN if thin else _CELLS[len(points)]
        widths = (ranges[:, 1] - ranges[:, 0]) / cells
        origin = shear @ (ranges[:, 0] + widths / 2)
        empty = np.zeros((cells,) * len(points))
        return Density(parameters, origin, shear * widths, tuple(logarithmic.tolist()), self._bounds, empty)

    def _range(self, values: Floats, limits: Floats) -> tuple[float, float]:
        low, high = np.quantile(values, [0.05, 0.95], weights=self._weights, method="inverted_cdf")
        reach = _REACH * (high - low) or math.inf
        ends = Support.box(values[None]).widened(values[None], self._effective_samples).offsets
        return max(-ends[1], low - reach, limits[0]), min(ends[0], high + reach, limits[1])
