"""The distribution of the truth's credibility, as a function of the truth.

A credibility c is first turned into the radius sqrt(-2 ln(1 - c)), which a bias shifts and a wrong covariance
scales. Smooth surfaces give the radius's mean and scatter. What is left has nearly one distribution everywhere,
which all simulations measure together, and further surfaces give its departures. So nothing is assumed about
its shape, and every level is mapped at once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from covertrack.analysis.stats.coverage import corrected_rank
from covertrack.analysis.stats.domains import Domain, TruthFrame
from covertrack.analysis.stats.outlines import radius
from covertrack.analysis.stats.surfaces import Cells, Smoother, Surfaces
from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.records.fits import Region

# The pooled probabilities at which departures are fitted.
_KNOTS = np.array([0.03, 0.1, 0.2, 0.35, 0.5, 0.68, 0.8, 0.9, 0.95, 0.98, 0.995])
_PROBABILITIES = np.r_[np.linspace(0, 0.99, 199), 1 - np.geomspace(0.01, 1e-7, 61)[1:], 1]
_FEWEST_IN_TAIL = 25
_SIGNIFICANT = 1.645
_MANY = 10_000
# Lengths, and whether the kernel is the gentle one.
_KERNELS = ((0.5, False), (2.0, False), (8.0, False), (1.5, True), (5.0, True))
_EDGE_WEIGHT = 6.0
# Beyond this radius a credibility cannot be told from one.
LARGEST_RADIUS = 8.0


@dataclass(frozen=True)
class Chart:
    """What the maps of all marginals share: where the truths lie, and how they are smoothed.

    Attributes
    ----------
    bounds : (k, 2)
        The prior's hard limits, infinite where it has none.
    edge_widths : (k,)
        How far from a limit it still shapes the posterior.
    length, gentle, edge_weight
        The kernel, and how much finer it is near the limits.
    """

    frame: TruthFrame
    domain: Domain
    bounds: Floats
    edge_widths: Floats
    length: float
    gentle: bool
    edge_weight: float
    cell_truths: Floats
    cell_counts: Integers

    def coordinates(self, truths: Floats) -> Floats:
        return _stretched(truths, self.frame, self.bounds, self.edge_widths, self.edge_weight) / self.length

    @cached_property
    def smoother(self) -> Smoother:
        return Smoother(self.coordinates(self.cell_truths), self.cell_counts, self.gentle)

    def holds(self, truths: Floats) -> Booleans:
        """Where the map interpolates."""
        within = ((truths >= self.bounds[:, 0]) & (truths <= self.bounds[:, 1])).all(axis=1)
        return np.asarray(within & self.domain.holds(self.frame(truths)))


def _stretched(truths: Floats, frame: TruthFrame, bounds: Floats, widths: Floats, weight: float) -> Floats:
    """Whitened coordinates, and for each parameter one more that changes only near its limits."""
    if not weight:
        return frame(truths)
    nearness = np.exp(-np.abs(frame.unwhitened(truths)[:, None] - frame.unwhitened(bounds.T)) / widths)
    return np.hstack([frame(truths), weight * (nearness[:, 1] - nearness[:, 0])])


@dataclass(frozen=True)
class Local:
    """The distribution of the radius at each of n truths, and roughly how many simulations each is worth."""

    mean: Floats
    scatter: Floats
    at_knots: Floats
    counts: Floats
    sheet: "MarginalMap"

    def coverage(self, level: float) -> Floats:
        reach = (min(float(radius(1 - level)), self.sheet.limit) - self.mean) / self.scatter
        pooled = np.interp(reach, self.sheet.residuals, _PROBABILITIES)
        # No number of simulations shows that a contour never or always holds the truth.
        rarest = 0.5 / self.sheet.n
        return np.asarray(_interpolate_rows(pooled, self._knots, self.at_knots).clip(rarest, 1 - rarest) * (level > 0))

    def surest(self, level: float, sign: int = -1) -> int:
        """The truth whose coverage is most surely the lowest, or highest. The plain extreme would be mostly noise."""
        coverage = self.coverage(level)
        return int((sign * coverage - 2 * np.sqrt(coverage * (1 - coverage) / self.counts)).argmax())

    def quantile(self, probability: Floats | float) -> Floats:
        """The radius that holds this share of the simulations; infinite past what the fits resolve."""
        wanted = np.broadcast_to(probability, np.broadcast_shapes(np.shape(probability), self.mean.shape))
        pooled = _interpolate_rows(wanted, self.at_knots, self._knots)
        found = (self.mean + self.scatter * np.interp(pooled, _PROBABILITIES, self.sheet.residuals)).clip(0)
        return np.where(found < self.sheet.limit, found, np.inf)

    def corrected_radius(self, level: float) -> Floats:
        """The radius that covers ``level`` on average over the map's errors; infinite where there is none."""
        if level == 0 or corrected_rank(self.sheet.n, level) > self.sheet.n:
            return np.full(self.mean.shape, np.inf if level else 0.0)
        error, score = np.sqrt(level * (1 - level) / self.counts), ndtri(level)
        # An uncertain quantile covers less than its label, as a plug-in prediction interval does.
        widening = np.sqrt(1 + 2 * np.pi * np.exp(score**2) * error**2)
        found, nominal = self.quantile(ndtr(score * widening)), radius(1 - level)
        # If at all, a level is lowered where over-coverage is significant, and gradually, so that contours stay smooth.
        lowering = ((self.coverage(level) - level) / error - self.sheet.significance).clip(0, self.sheet.shrinks)
        return np.where(found >= nominal, found, nominal - lowering * (nominal - np.minimum(found, nominal)))

    @property
    def _knots(self) -> Floats:
        return np.broadcast_to(np.r_[0, _KNOTS, 1], self.at_knots.shape)


def _interpolate_rows(x: Floats, known_x: Floats, known_y: Floats) -> Floats:
    """`numpy.interp` with its own table for each value, or one table for all."""
    rows = np.arange(len(known_x))
    left = (known_x[:, 1:-1] < x[:, None]).sum(axis=1)
    share = (x - known_x[rows, left]) / np.maximum(known_x[rows, left + 1] - known_x[rows, left], 1e-12)
    return np.asarray(known_y[rows, left] + share.clip(0, 1) * (known_y[rows, left + 1] - known_y[rows, left]))


@dataclass(frozen=True)
class MarginalMap:
    """The map of one marginal.

    Attributes
    ----------
    surfaces
        The radius's mean, its mean absolute deviation, and the share of residuals below each knot.
    residuals
        Quantiles of the standardised radius over all truths.
    limit, n
        The largest radius that the fits resolve, and the number of fits.
    cell_worth
        `worth` at the centre of each cell.
    shrinks, significance
        Whether a corrected level may lie below its label, and by how many errors coverage must first exceed that.
    """

    surfaces: Surfaces
    residuals: Floats
    limit: float
    n: int
    cell_worth: Floats
    shrinks: bool = False
    significance: float = _SIGNIFICANT

    def at(self, chart: Chart, truths: Floats) -> Local:
        points = chart.coordinates(truths)
        values = chart.smoother.evaluate(self.surfaces, points)
        # Noise may not empty a tail, or the highest levels would shrink on to the last knot.
        shares = np.sort(values[:, 2:].clip(_KNOTS / 4, 1 - (1 - _KNOTS) / 4), axis=1)
        at_knots = np.column_stack([np.zeros(len(truths)), shares, np.ones(len(truths))])
        counts = self.cell_worth[chart.smoother.nearest(points)]
        return Local(values[:, 0], _floored(values[:, 1], self.surfaces.offsets[1]), at_knots, counts, self)

    def worth(self, chart: Chart, truths: Floats) -> Floats:
        """How many simulations at one truth would measure its coverage as well as the map does."""
        return _worth(chart.smoother, self.surfaces, chart.coordinates(truths))


def _worth(smoother: Smoother, surfaces: Surfaces, points: Floats) -> Floats:
    """The roughest surface sets it."""
    return np.maximum(1 / smoother.variance(float(surfaces.amplitudes.max()), points), 1)


def _floored(scatter: Floats, typical: Floats) -> Floats:
    return np.maximum(scatter, 0.2 * typical + 1e-9)


@dataclass(frozen=True)
class Atlas:
    """The maps of a run's marginals."""

    chart: Chart
    sheets: tuple[MarginalMap, ...]

    @classmethod
    def fit(cls, truths: Floats, credibilities: Floats, bounds: Floats, logarithmic: Booleans, widths: Floats) -> Self:
        """From (n, k) truths and (n_regions, n) credibilities, where one is unresolved and NaN failed.

        ``widths`` are typical posterior standard deviations, in the logarithm where that is used.
        """
        frame, edge_widths = TruthFrame.of(truths, logarithmic), widths / 2
        cells, has_edges = _cells(truths, frame, bounds, widths)
        weights = (0.0, _EDGE_WEIGHT) if has_edges else (0.0,)
        radii, limits = _radii(credibilities.T)
        domain, centres = Domain.of(frame(truths), frame), cells.means(truths)
        charts = (
            Chart(frame, domain, bounds, edge_widths, length, gentle, weight, centres, cells.counts)
            for length, gentle in _KERNELS
            for weight in weights
            # A gentle kernel can fit kinks well enough to win, and then understates its error.
            if not (gentle and has_edges)
        )
        chart = max(charts, key=lambda each: each.smoother.evidence(cells, radii))
        return cls(chart, tuple(_sheets(chart.smoother, cells, chart.coordinates(truths), radii, limits)))


def further_sheet(chart: Chart, truths: Floats, credibilities: Floats) -> MarginalMap:
    """The map of another statistic's (n,) credibilities, at the truths that the chart was made from."""
    cells = _cells(truths, chart.frame, chart.bounds, 2 * chart.edge_widths)[0]
    return next(_sheets(chart.smoother, cells, chart.coordinates(truths), *_radii(credibilities[:, None])))


def _cells(truths: Floats, frame: TruthFrame, bounds: Floats, widths: Floats) -> tuple[Cells, bool]:
    """Also whether any truth lies near a limit, where the cells are then finer."""
    has_edges = bool((abs(frame.unwhitened(truths)[:, None] - frame.unwhitened(bounds.T)) < 2 * widths).any())
    points = _stretched(truths, frame, bounds, widths / 2, _EDGE_WEIGHT * has_edges)
    return Cells.of(points, 9 if len(truths) > _MANY else 8), has_edges


def _radii(credibilities: Floats) -> tuple[Floats, Floats]:
    """Failed and unresolved fits are strewn beyond the largest resolved radius, so they miss at every level."""
    radii = radius(1 - np.nan_to_num(credibilities, nan=1))
    resolved = radii < LARGEST_RADIUS
    largest = np.where(resolved, radii, 0).max(axis=0) + 1e-6
    beyond = largest + np.abs(np.random.default_rng(0).standard_normal((len(radii), 1)))
    return np.where(resolved, radii, beyond), np.where(resolved.all(axis=0), LARGEST_RADIUS, largest)


def _sheets(smoother: Smoother, cells: Cells, points: Floats, radii: Floats, limits: Floats) -> Iterator[MarginalMap]:
    means = smoother.fit(cells, radii)
    deviations = radii - smoother.evaluate(means, points)
    scatters = smoother.fit(cells, np.abs(deviations))
    residuals = deviations / _floored(smoother.evaluate(scatters, points), scatters.offsets)
    for place, own in enumerate(np.ascontiguousarray(residuals.T)):
        # The plotting positions k / (n + 1) cover as labelled on average.
        ordered, positions = np.sort(own), np.arange(1, len(own) + 1) / (len(own) + 1)
        shares = smoother.fit(cells, (own <= np.interp(_KNOTS, positions, ordered)[:, None]).T)
        fitted = len(own) * np.minimum(_KNOTS, 1 - _KNOTS) >= _FEWEST_IN_TAIL
        coefficients = [means.coefficients[:, place], scatters.coefficients[:, place], shares.coefficients * fitted]
        surfaces = Surfaces(
            np.r_[means.offsets[place], scatters.offsets[place], _KNOTS],
            np.column_stack(coefficients),
            np.r_[means.amplitudes[place], scatters.amplitudes[place], shares.amplitudes * fitted],
        )
        quantiles, worth = np.interp(_PROBABILITIES, positions, ordered), _worth(smoother, surfaces, smoother.centres)
        yield MarginalMap(surfaces, quantiles, float(limits[place]), len(own), worth)


@dataclass(frozen=True)
class TruthMap:
    """A run's coverage as a function of the truth.

    Attributes
    ----------
    names, averaged, constant
        The map's axes, the varying parameters that it averages over, and the truths that do not vary.
    probes : (m, k)
        A fair sample of the distinct truths.
    """

    regions: tuple[Region, ...]
    names: tuple[str, ...]
    averaged: tuple[str, ...]
    constant: dict[str, float]
    probes: Floats
    atlas: Atlas

    def point(self, values: Floats) -> dict[str, float]:
        return dict(zip(self.names, values.tolist(), strict=True))

    def shrinking(self, shrinks: bool) -> Self:
        sheets = tuple(replace(each, shrinks=shrinks) for each in self.atlas.sheets)
        return replace(self, atlas=replace(self.atlas, sheets=sheets))

    def at(self, region: Region, truths: Floats) -> Local:
        return self.atlas.sheets[self.regions.index(region)].at(self.atlas.chart, truths)

    def worth(self, region: Region, truths: Floats) -> Floats:
        return self.atlas.sheets[self.regions.index(region)].worth(self.atlas.chart, truths)
