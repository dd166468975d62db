"""The recentred test of a marginal, and the region of the truths that pass it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from covertrack.analysis.stats.maps import LARGEST_RADIUS, Chart, MarginalMap, further_sheet
from covertrack.analysis.stats.neyman import SHARE_THAT_TOUCHES, NeymanOutline, without_slivers
from covertrack.analysis.stats.outlines import credibility_of, outline_where_negative, radius
from covertrack.analysis.stats.pivots import Layout, Pivot, gaussian_radii
from covertrack.analysis.stats.trends import whitener_of
from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.records.density import Density

# Nodes along each axis while a region is looked for, when it is drawn, and where its critical values are read.
_SEARCHED, _DRAWN, _MAPPED = {1: 512, 2: 56}, {1: 2048, 2: 144}, {1: 128, 2: 36}
_MOST_ZOOMS = 6
_FEWEST_ZOOMED = 12
# What fits nearly as well as the best truth is always kept: this share of the level's radius.
_ALWAYS_KEPT = 0.5
# With fewer simulations, a critical value falls below the normal distribution's only if that is significant.
_MANY = 5000


@dataclass(frozen=True)
class Recentring:
    """A statistic, the map of its critical values, and a factor by which its regions are widened."""

    pivot: Pivot
    sheet: MarginalMap
    widening: float = 1.0

    @classmethod
    def fit(cls, chart: Chart, layout: Layout, truths: Floats, means: Floats, widths: Floats) -> Self:
        """From the truths that the chart was made from. A failed fit has NaN for its means, and is a miss."""
        fitted = np.isfinite(means).all(axis=1)
        pivot = Pivot.fit(layout, truths[fitted], means[fitted], widths)
        radii = _radii(pivot, truths, means, 1 / pivot.optimism)
        sheet = replace(further_sheet(chart, truths, credibility_of(radii)), shrinks=True)
        return cls(pivot, replace(sheet, significance=-np.inf) if len(truths) >= _MANY else sheet)

    def radii(self, truths: Floats, means: Floats) -> Floats:
        return _radii(self.pivot, truths, means, self.widening)


def _radii(pivot: Pivot, truths: Floats, means: Floats, widening: float) -> Floats:
    fitted, radii = np.isfinite(means).all(axis=1), np.full(len(means), np.nan)
    radii[fitted] = pivot.radii(truths[fitted], pivot.residuals(truths[fitted], means[fitted]) / widening)
    return radii


def worst_radii(chart: Chart, sheet: MarginalMap, tried: Floats, levels: Sequence[float]) -> Floats:
    """Shape (n_levels, n): the largest corrected radius among each row of (n, n_tried, k) truths."""
    local = sheet.at(chart, tried.reshape(-1, tried.shape[-1]))
    return np.array([local.corrected_radius(level).reshape(tried.shape[:2]).max(axis=1) for level in levels])


@dataclass(frozen=True)
class Observation:
    """One data set before a recentred test.

    Attributes
    ----------
    means : (n_fitted,)
    template : (k,)
        A truth that has the values which the fit fixes.
    bounds, allows
        The (d, 2) hard limits of the marginal's parameters, and which of (n, d) values the prior allows within them.
    """

    test: Recentring
    chart: Chart
    means: Floats
    template: Floats
    bounds: Floats
    allows: Callable[[Floats], Booleans]

    def arguments(self, points: Floats) -> tuple[Floats, Floats]:
        """The truths and the means with which to test (..., d) values of the marginal's parameters."""
        own = points.reshape(-1, points.shape[-1]).clip(*self.bounds.T)
        truths = np.tile(self.template, (len(own), 1))
        truths[:, self.test.pivot.layout.own] = own
        return truths, np.tile(self.means, (len(own), 1))


class _Survey:
    """The test at every cell of a grid."""

    def __init__(self, seen: Observation, grid: Density) -> None:
        self.grid, pivot, shape = grid, seen.test.pivot, grid.values.shape
        truths, means = seen.arguments(grid.points)
        residuals = pivot.residuals(truths, means) / seen.test.widening
        self.points = truths[:, pivot.layout.own].reshape(grid.points.shape)
        self.radii = pivot.radii(truths, residuals).reshape(shape)
        self.residuals = residuals.reshape(grid.points.shape)
        self.allowed = seen.allows(truths[:, pivot.layout.own]).reshape(shape)
        self.simulated = seen.chart.holds(pivot.tried(truths, means)[:, 0]).reshape(shape)

    @cached_property
    def misfits(self) -> Floats:
        return np.where(self.allowed, np.linalg.norm(self.residuals, axis=-1), np.inf)

    @cached_property
    def best(self) -> tuple[np.intp, ...]:
        """The cell that fits best: among the simulated truths, unless the means point beyond them."""
        within = np.where(self.simulated, self.misfits, np.inf)
        return np.unravel_index((within if within.min() < 0.5 else self.misfits).argmin(), within.shape)

    def relevant(self, kept: Booleans) -> Booleans:
        """Without the islands beyond the simulated truths, which are the trends' extrapolation."""
        from scipy.ndimage import label

        parts = label(kept, np.ones((3,) * kept.ndim))[0]
        return np.asarray(kept & np.isin(parts, [parts[self.best], *np.unique(parts[self.simulated])]))

    def near(self, reach: float) -> Floats:
        """The points that a region could hold, with a margin."""
        from scipy.ndimage import binary_dilation

        fewest = np.partition(self.misfits, _FEWEST_ZOOMED, axis=None)[_FEWEST_ZOOMED]
        close = self.allowed & ((self.radii <= reach) | (self.misfits <= max(fewest, self.misfits[self.best] + 1)))
        return self.points[binary_dilation(self.relevant(close) | (self.misfits == self.misfits.min()), iterations=2)]


def _grid_around(seen: Observation, names: tuple[str, ...], points: Floats, n: int, margin: float) -> Density:
    """Cells that follow the tilt of (m, d) points."""
    layout = seen.test.pivot.layout
    scaled = layout.scaled(points, layout.own)
    whitened = (scaled - scaled.mean(axis=0)) @ (whitener := whitener_of(scaled))
    span, back = np.ptp(whitened, axis=0).clip(1e-3), np.linalg.inv(whitener)
    origin = scaled.mean(axis=0) + (whitened.min(axis=0) - margin * span) @ back
    steps = back.T * span * (1 + 2 * margin) / (n - 1)
    return Density(names, origin, steps, tuple(layout.logarithmic[layout.own]), seen.bounds, np.ones((n,) * len(names)))


def _zoomed(seen: Observation, names: tuple[str, ...], probes: Floats, reach: float) -> _Survey:
    d = len(names)
    grid = _grid_around(seen, names, probes[:, seen.test.pivot.layout.own], _SEARCHED[d], 1)
    for _ in range(_MOST_ZOOMS):
        points, wider = _Survey(seen, grid).near(reach), grid
        grid = _grid_around(seen, names, points, _SEARCHED[d], 0.03)
        if abs(np.linalg.det(grid.steps) / np.linalg.det(wider.steps)) > 0.3**d:
            break
    return _Survey(seen, _grid_around(seen, names, points, _DRAWN[d], 0.03))


def _critical(seen: Observation, grid: Density, levels: Sequence[float]) -> Floats:
    """At every cell, from fewer nodes. Where there is no level, it is past the largest radius."""
    from scipy.ndimage import zoom

    shape = (_MAPPED[grid.values.ndim],) * grid.values.ndim
    indices = np.moveaxis(np.indices(shape), 0, -1) * (len(grid.values) - 1) / (shape[0] - 1)
    tried = seen.test.pivot.tried(*seen.arguments(grid.position(indices)))
    radii = worst_radii(seen.chart, seen.test.sheet, tried, levels).clip(max=LARGEST_RADIUS + 0.5)
    return np.array([zoom(each.reshape(shape), len(grid.values) / shape[0], order=1, mode="nearest") for each in radii])


def recentred_outlines(
    seen: Observation, density: Density, probes: Floats, levels: Sequence[float]
) -> tuple[Floats, list[NeymanOutline]]:
    """The truth that would give these means, and the regions. The posterior's ``density`` only gives their mass."""
    from scipy.ndimage import binary_erosion, map_coordinates

    usual = worst_radii(seen.chart, seen.test.sheet, probes[:: -(-len(probes) // 256), None], [max(levels)])
    survey = _zoomed(seen, density.parameters, probes, min(1.2 * usual.max() + 0.3, LARGEST_RADIUS + 1))
    grid, outlines = survey.grid, []
    from_best = gaussian_radii(
        np.linalg.norm(survey.residuals - survey.residuals[survey.best], axis=-1), grid.values.ndim
    )
    is_inside = (survey.points == grid.points).all(axis=-1)
    on_rim = is_inside & ~binary_erosion(np.ones(is_inside.shape))
    cells = np.moveaxis(grid.index(density.points), -1, 0)
    for level, critical in zip(levels, _critical(seen, grid, levels), strict=True):
        score = np.minimum(survey.radii - critical, from_best - _ALWAYS_KEPT * radius(1 - level))
        kept = survey.relevant(survey.allowed & (score <= 0))
        score = np.where(kept | (score > 0), score, 1)
        mass = float(density.mass[map_coordinates(score, cells, order=1, cval=1) <= 0].sum())
        touches_edge = bool((kept & is_inside & ~survey.simulated).sum() > SHARE_THAT_TOUCHES * kept.sum())
        is_open = bool((kept & (on_rim | (critical > LARGEST_RADIUS))).any())
        outlines.append(
            NeymanOutline(without_slivers(outline_where_negative(grid, score)), mass, touches_edge, is_open)
        )
    return survey.points[survey.best], outlines
