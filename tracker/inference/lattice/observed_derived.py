"""The observed data's marginal densities in regions that have a derived parameter."""

from dataclasses import replace

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.lattice.derived import DerivedMarginals
from covertrack.tracker.inference.lattice.image import Image
from covertrack.tracker.inference.lattice.interpolation import heights_at, new_patch
from covertrack.tracker.inference.lattice.lanes import LANES
from covertrack.tracker.inference.lattice.levels import Singles
from covertrack.tracker.inference.lattice.sharpening import Fields
from covertrack.tracker.inference.lattice.single import prepare_alone, probe_truths
from covertrack.tracker.inference.lattice.summaries import RESOLUTION, Lattice
from covertrack.tracker.inference.lattice.target import Target
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.fits import Fits, Region

# By dimension, along each axis: the parts of a lattice's cell that are told apart, and the fewest and most cells of
# a density.
_PARTS = {1: 256, 2: 12}
_CELLS = {1: (2000, 2**16), 2: (240, 600)}


def observe_derived(
    target: Target, lattice: Lattice, free: Fits, measures: Measures
) -> tuple[Fits, dict[Region, Density]]:
    """The whole summary, and the densities. They are refined until tails are right all over the posterior."""
    if not measures.derived.rules:
        return free.restricted_to(measures.regions), {}
    marginals, prepared = DerivedMarginals(lattice, target, measures), prepare_alone(target, lattice)
    probes, alike = probe_truths(target, lattice.sheets[0]), np.zeros(LANES, dtype=np.int64)
    derived = measures.derive(probes)
    # A probe may lie so far out that it does not matter if a parameter is undefined there.
    probing = replace(
        target.data_sets.take(alike), truths=probes, derived_truths=np.nan_to_num(derived, posinf=0, neginf=0)
    )
    fits = marginals.complete(free.take(alike), prepared, probing, np.ones(LANES, dtype=bool))
    if len(fits.failures) > LANES // 4:
        raise FitError(next(iter(fits.failures.values())))
    densities = {}
    for region in marginals.regions:
        image = marginals.finest(region)
        _, fields = image.summarise(prepared, alike[:1], np.zeros((1, len(region))))
        densities[region] = _density(image, fields, region, marginals.bounds(region))
    summary = fits.take(np.flatnonzero(~fits.failed)[:1])
    summary.best[0, probes.shape[1] :] = marginals.at_peak(free.best[0])
    return summary, densities


def _interpolated(image: Image, field: Singles, positions: Floats) -> Floats:
    heights = np.empty(len(positions))
    heights_at(image.nodes.level, field, np.ascontiguousarray(positions), new_patch(), heights)
    return heights


def _density(image: Image, fields: Fields, region: Region, bounds: Floats) -> Density:
    """Tails are counted from the nodes' masses, which are right even where the density diverges."""
    size, chart = len(region), image.chart
    filled = fields.masses[:, 0] > 1e-10
    parts = max(_PARTS[size] // image.parts, 4 // size)
    offsets = (np.argwhere(np.ones((parts,) * size)) + 0.5) / parts - 0.5
    positions = (image.nodes.level.cells[filled, None] + offsets).reshape(-1, size)
    heights = _interpolated(image, fields.heights, positions)
    logs = (heights + chart.stretch(positions)).reshape(-1, len(offsets))
    shares = np.exp(logs - logs.max(axis=1, keepdims=True))
    order = np.argsort(heights)
    masses = (shares * (fields.masses[filled, 0] / shares.sum(axis=1))[:, None]).ravel()[order]
    masses /= masses.sum()
    tails = np.cumsum(masses) - masses / 2
    grid = _grid(image, region, bounds, positions[order][tails > RESOLUTION / 10], masses[tails > RESOLUTION / 10])

    points = grid.points.reshape(-1, size)
    at, nearest = chart.positions(points), image.nodes_at(points)
    found = _interpolated(image, fields.heights, at)
    if size == 2:
        # At the edge of the support, smoothing leaves half of the density that is continued there.
        left = fields.logs - image.nodes.stretch[:, None] - fields.heights + fields.lifts
        found[(_interpolated(image, left.clip(-4, 1), at) < np.log(0.45)) | (left[nearest, 0] < -2.5)] = -np.inf
    found[(nearest < 0) | ~filled[nearest] | image.beyond_span(points)] = -np.inf
    counted = np.interp(found, heights[order], tails, left=0, right=1).reshape(grid.values.shape)
    # No continued height may outweigh the mass that is there.
    found = np.minimum(found, (fields.logs[:, 0] - image.nodes.stretch)[nearest] + 1.5)
    values = np.exp(found - found.max()).reshape(grid.values.shape) * (counted > 0)
    return replace(grid, values=values, counted_tails=counted)


def _grid(image: Image, region: Region, bounds: Floats, positions: Floats, masses: Floats) -> Density:
    """An empty grid over some weighted positions, which follows a ridge."""
    size, chart = len(region), image.chart
    places = chart.places(positions).T
    values = np.array([axis.value_at(each).clip(*axis.span) for axis, each in zip(chart.axes, places, strict=True)])
    widths = np.exp([axis.log_width(each) for axis, each in zip(chart.axes, places, strict=True)])
    widths *= image.parts / chart.shear.diagonal()[:, None]

    def quantile(rows: Floats, share: float) -> Floats:
        return np.asarray(np.quantile(rows, share, axis=1, weights=masses, method="inverted_cdf"))

    # A logarithm is taken where that needs under half the cells.
    positive = np.where(values.min(axis=1, keepdims=True) > 0, values, 1)
    in_logs = np.ptp(np.log(positive), axis=1) / quantile(widths / positive, 0.2)
    logarithmic = (in_logs > 0) & (2 * in_logs < np.ptp(values, axis=1) / quantile(widths, 0.2))
    values[logarithmic], widths[logarithmic] = np.log(values[logarithmic]), (widths / positive)[logarithmic]
    basis = np.eye(size)
    if size == 2:
        middle = values.clip(quantile(values, 0.001)[:, None], quantile(values, 0.999)[:, None])
        (variance, covariance), (_, other) = np.cov(middle, aweights=masses)
        basis[1, 0] = covariance / variance if covariance**2 > 0.8 * variance * other else 0
    values, (fewest, most) = np.linalg.solve(basis, values), _CELLS[size]
    width = np.minimum(quantile(widths, 0.2), (quantile(values, 0.75) - quantile(values, 0.25)) / 2)
    # Heavy tails are cut off, rather than leave the peak unresolved.
    reach, centre = most * width / 6, quantile(values, 0.5)
    low, high = np.maximum(values.min(axis=1), centre - reach), np.minimum(values.max(axis=1), centre + reach)
    counts = np.clip(np.ceil((high - low) / width * _PARTS[size]), fewest, most).astype(np.int64)
    steps = (high - low) / counts
    return Density(
        region, basis @ (low + steps / 2), basis * steps, tuple(logarithmic.tolist()), bounds, np.zeros(counts)
    )
