"""The whole posterior of one data set: marginal densities, and weighted points."""

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.inference.lattice.flood import Sheet, TooManyCellsError
from covertrack.tracker.inference.lattice.interpolation import heights_at, new_patch
from covertrack.tracker.inference.lattice.lanes import LANES
from covertrack.tracker.inference.lattice.levels import Level, Singles
from covertrack.tracker.inference.lattice.single import prepare_alone
from covertrack.tracker.inference.lattice.summaries import Lattice, reachable
from covertrack.tracker.inference.lattice.target import Target
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.fits import Fits, Region
from covertrack.tracker.records.posterior import Evidence, Samples

_MOST_SAMPLES = 20_000
# Points along each axis of a density of one parameter and of two, if the lattice has no more.
_POINTS = {1: 2000, 2: 240}
_MOST_POINTS = 2**24
_DEPTH = 19.0


def marginal_densities(target: Target, lattice: Lattice, fits: Fits) -> dict[Region, Density]:
    prepared, found = prepare_alone(target, lattice), {}
    for index, (sheet, columns) in enumerate(zip(lattice.sheets, lattice.columns, strict=True)):
        _, work = lattice.run(index, prepared, np.repeat(fits.best, LANES, axis=0), None)
        for level, column in columns.items():
            region = fits.regions[column]
            if len(region) <= 2 and region not in found:
                found[region] = _density(lattice, sheet, sheet.layout.levels[level], work.values[level])
    return {region: found[region] for region in fits.regions if region in found}


def _density(lattice: Lattice, sheet: Sheet, level: Level, values: Singles) -> Density:
    """Interpolate a marginal onto a finer grid, whose cells nest in the lattice's."""
    size, grid, space = len(level.tilt), sheet.grid, lattice.space
    kept = slice(level.first, level.first + size)
    log_density = values[: len(level.cells), 0]
    cells = level.cells[log_density > log_density.max() - _DEPTH - lattice.space.dimensions]
    # One more cell all round reaches a wall beyond the last centre.
    low, counts = cells.min(axis=0) - 1, np.ptp(cells, axis=0).astype(np.int64) + 3
    if counts.prod() > _MOST_POINTS:
        raise TooManyCellsError
    most_parts = int((_MOST_POINTS / 4 / counts.prod()) ** (1 / size))
    parts = np.maximum(np.minimum(np.maximum(-(-_POINTS[size] // counts), 12 // size**2), most_parts), 1)
    occupied = np.zeros(counts, dtype=bool)
    for move in np.concatenate([np.eye(size, dtype=int), -np.eye(size, dtype=int), np.zeros((1, size), int)]):
        occupied[*(cells - low + move).T] = True
    indices = (np.argwhere(occupied)[:, None] * parts + np.argwhere(np.ones(parts))).reshape(-1, size)
    corner = low - 0.5 + 0.5 / parts
    positions, heights = np.zeros((len(indices), space.dimensions)), np.empty(len(indices))
    positions[:, kept] = corner + indices / parts
    heights_at(level, values, positions, new_patch(), heights)

    axes, u = list(grid.order[kept]), grid.points(positions)
    inside = ((u >= space.bounds[0]) & (u <= space.bounds[1]))[:, axes].all(axis=1)
    inside &= reachable(space.prior, lattice.landmarks, axes, space.parameters(u)[:, axes])
    inside &= heights > -np.inf
    first, last = indices[inside].min(axis=0), indices[inside].max(axis=0)
    density = np.zeros(last - first + 1)
    density[*(indices[inside] - first).T] = np.exp(heights[inside] - heights[inside].max())
    steps, order = grid.steps[kept, kept], np.argsort(axes)
    axes.sort()
    return Density(
        tuple(space.prior.parameters[axis] for axis in axes),
        (grid.origin[kept] + steps @ (corner + first / parts))[order],
        (steps / parts)[np.ix_(order, order)],
        tuple(space.logarithmic[axes].tolist()),
        space.prior.bounds[axes],
        density.transpose(order).copy(),
        nodes=np.column_stack([(parts - 1) / 2 - first, parts])[order],
    )


def weighted_points(target: Target, lattice: Lattice, fits: Fits, densities: dict[Region, Density]) -> Samples:
    """The cells of the joint density if there is one, which are finer than the lattice's; else every sheet's."""
    space, prior = target.space, target.space.prior
    if prior.parameters in densities:
        joint = densities[prior.parameters]
        filled = joint.values > 0
        theta, mass = joint.points[filled], joint.mass[filled]
        log_posterior = np.log(np.maximum(mass, 1e-300) / joint.volumes[filled]) + fits.log_evidence[0]
        log_likelihood = log_posterior - prior.log_density(theta)
        mass = np.where(prior.allows(theta), mass, 0)
    else:
        theta = space.parameters(np.concatenate([sheet.points for sheet in lattice.sheets]))
        log_likelihood = np.concatenate([sheet.log_likelihood for sheet in lattice.sheets])
        mass = np.concatenate([_cell_masses(sheet) for sheet in lattice.sheets])
    rows, weights = _thin(mass)
    return samples_of(
        prior.parameters, theta[rows], weights, log_likelihood[rows], prior.log_density(theta[rows]), prior.bounds, fits
    )


def samples_of(
    names: Region, theta: Floats, weights: Floats, log_likelihood: Floats, log_prior: Floats, bounds: Floats, fits: Fits
) -> Samples:
    return Samples(
        names,
        theta,
        weights,
        log_likelihood,
        log_likelihood + log_prior,
        bounds={name: (low, high) for name, (low, high) in zip(names, bounds.tolist(), strict=True)},
        evidence=Evidence(float(fits.log_evidence[0]), float(fits.log_evidence_error[0]), "lattice quadrature"),
    )


def _cell_masses(sheet: Sheet) -> Floats:
    log_mass = sheet.log_likelihood + sheet.layout.log_prior
    mass = np.exp(log_mass - log_mass.max()) * np.maximum(sheet.layout.levels[0].weights, 0)
    return np.asarray(mass / mass.sum())


def _thin(mass: Floats) -> tuple[Integers, Floats]:
    """Choose points systematically, in proportion to a power of their mass so that the tails keep some."""
    chance = np.zeros(len(mass))
    wanted, scale = mass**0.75, _MOST_SAMPLES / float((mass**0.75).sum())
    for _ in range(6):
        chance = np.minimum(wanted * scale, 1)
        scale *= _MOST_SAMPLES / chance.sum()
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(chance) + 0.5), prepend=0) > 0)
    weights = mass[rows] / chance[rows]
    return rows, weights / weights.sum()
