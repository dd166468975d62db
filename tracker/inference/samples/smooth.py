"""The smooth density of samples of one or two continuous parameters, up to their hard edges."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.inference.samples.frame import Frame
from covertrack.tracker.inference.samples.logspline import LogSpline, fit_log_spline, grid_sizes, interpolate
from covertrack.tracker.inference.samples.support import Support, hull_sides, near_ends, reach_of, within

_MARGIN = 0.5
# With more effective samples than this, any edge that matters is crowded.
_SHORT_CHAIN = 150
# Between the samples and a corner about five are missing by chance. More than this many show an edge.
_MOST_MISSING = 20


class Smooth:
    """A density in effective samples per unit of the parameters.

    Parameters
    ----------
    points, counts : (k, n) and (n,)
        Counts are weights in effective samples.
    bounds : (k, 2)
        The limits that are known. Other edges are found from the samples.
    guide
        The `guide_rows` of these counts, if they are known already.

    Attributes
    ----------
    heights : (n,)
        ln density at each sample, had it been left out.
    """

    def __init__(self, points: Floats, counts: Floats, bounds: Floats, guide: Integers | None = None) -> None:
        self.points, self.counts, self._bounds = points, counts, bounds
        frame = Frame.around(points, counts, guide)
        self._plane = frame.to_plane(points)
        self.frame = replace(frame, squeezed=frame.is_heavy_tailed(self._plane))
        self._support = Support.inside(self._plane)
        disc, log_jacobian = self.frame.to_disc(self._plane)
        box = Support.box(disc)
        # The emptiness beyond a fading tail is evidence too.
        margins = _MARGIN * ~box.is_abrupt(disc, counts)
        high, minus_low = (box.offsets + margins).reshape(2, -1, 1)
        self._corner, self._size = -minus_low, high + minus_low + 1e-12
        unit = (disc - self._corner) / self._size
        self._spline = self._fit(unit)
        self._log_cell = float(np.log(self._size / len(self._spline.fitted)).sum())
        self.heights = interpolate(self._spline.held_out, unit) + (log_jacobian - self._log_cell)

    def log_density(self, points: Floats, held_out: bool = False) -> Floats:
        """At points (k, m). It is minus infinity beyond an edge, and far beyond the samples."""
        plane = self.frame.to_plane(points)
        heights = self._on_plane(plane, self._spline.held_out if held_out else self._spline.fitted)
        possible = within(points, self._bounds)
        doubtful = possible & np.isfinite(heights) & ~self._support.holds(plane)
        if doubtful.any():
            possible[doubtful] = within(self.frame.scaled(points[:, doubtful]), self.reach)
            if len(points) == 2:
                possible[doubtful] &= self._missing(plane[:, doubtful]) < _MOST_MISSING
        return np.where(possible, heights, -np.inf)

    @cached_property
    def reach(self) -> Floats:
        """The range of each scaled parameter, (k, 2), beyond which these samples could show no mass."""
        return reach_of(self.frame.scaled(self.points), self.counts, self.frame.scaled(self._bounds))

    def _on_plane(self, plane: Floats, table: Floats) -> Floats:
        disc, log_jacobian = self.frame.to_disc(plane)
        unit = (disc - self._corner) / self._size
        heights = interpolate(table, unit) + (log_jacobian - self._log_cell)
        return np.where((np.abs(unit - 0.5) < 0.75).all(axis=0), heights, -np.inf)

    def _missing(self, plane: Floats) -> Floats:
        """How many samples should lie between their hull and each point, were the posterior to reach it."""
        hull, rates = self._hull
        return rates @ np.maximum(hull.normals @ plane - hull.offsets[:, None], 0)

    @cached_property
    def _hull(self) -> tuple[Support, Floats]:
        """The hull, and the samples that each side misses for each unit of distance to a point that faces it."""
        # A line has no hull.
        hull, ends = hull_sides(
            np.hstack([self._plane, self._plane[:, :2] + 1e-6 * np.eye(2), self._plane[:, :1] - 1e-6])
        )
        along = (ends @ np.array([[0.9, 0.7, 0.5, 0.3, 0.1], [0.1, 0.3, 0.5, 0.7, 0.9]])).reshape(2, -1)
        heights = self._on_plane(along, self._spline.fitted) - self.frame.log_stretch(along)
        lengths = np.hypot(*np.diff(ends)[..., 0])
        return hull, lengths * np.exp(heights.clip(max=100)).reshape(len(lengths), -1).mean(axis=1) / 2

    def _fit(self, unit: Floats) -> LogSpline:
        stiffest = math.inf
        for cells in grid_sizes(len(unit)):
            index = np.minimum((unit * cells).astype(np.int64), cells - 1)
            flat = index[0] if len(unit) == 1 else index[0] * cells + index[1]
            counts = np.bincount(flat, self.counts, cells ** len(unit)).astype(float).reshape((cells,) * len(unit))
            spline = fit_log_spline(counts, self._usable(counts), stiffest)
            if not spline.limited_by_knots:
                break
            stiffest = 100.0
        return spline

    def _usable(self, counts: Floats) -> Booleans:
        """The cells that no hard edge cuts or excludes."""
        everywhere = np.ones(counts.shape, dtype=bool)
        if not (np.isfinite(self._edges).any() or (counts.ndim == 2 and len(self._abrupt_sides.offsets))):
            return everywhere
        shape = (len(counts) + 1,) * counts.ndim
        corners = self.frame.from_disc(
            self._corner + self._size * np.indices(shape).reshape(counts.ndim, -1) / len(counts)
        )
        scaled = self.frame.from_plane(corners)
        inside = within(scaled, self._edges + np.outer(np.ptp(scaled, axis=1), [-1e-9, 1e-9]))
        if counts.ndim == 2:
            inside &= self._abrupt_sides.holds(corners)
        usable: Booleans = inside.reshape(shape)
        usable = usable[1:] & usable[:-1]
        if counts.ndim == 2:
            usable = usable[:, 1:] & usable[:, :-1]
        return usable if counts[usable].sum() > 0.6 * counts.sum() else everywhere

    @cached_property
    def _edges(self) -> Floats:
        """The limits of each scaled parameter, as far as the fit should heed them."""
        limits = self.frame.scaled(self._bounds)
        if self.counts.sum() > _SHORT_CHAIN or self.frame.squeezed:
            return limits
        return near_ends(self.frame.scaled(self.points), self.counts).clip(*limits.T[..., None])

    @cached_property
    def _abrupt_sides(self) -> Support:
        return self._support.abrupt_sides(self._plane, self.counts)
