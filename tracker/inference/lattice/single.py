"""One data set on a lattice of its own."""

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.lattice.lanes import LANES
from covertrack.tracker.inference.lattice.modes import Modes, evolve, find_modes, newton
from covertrack.tracker.inference.lattice.refinement import Converged, converge, first_recipe
from covertrack.tracker.inference.lattice.sources import Prepared, tabulated
from covertrack.tracker.inference.lattice.summaries import Lattice, Outcome
from covertrack.tracker.inference.lattice.target import Target
from covertrack.tracker.records.fits import Fits


def full_depth(dimensions: int) -> float:
    """How far ln density falls before a Gaussian has less than a hundred-millionth of its mass left."""
    return 15.5 + 1.6 * dimensions


def fit_alone(target: Target, hints: Floats) -> tuple[Converged, Fits]:
    """Fit the target's one data set, starting also from some points u. The summary has one row."""
    space, data_sets = target.space, target.data_sets
    truth = np.empty((0, space.dimensions)) if data_sets.truths is None else space.coordinates(data_sets.truths)
    modes = find_modes(target, 0, np.concatenate([truth, hints]))
    depth = full_depth(space.dimensions)
    if len(truth):
        depth = min(depth, depth - 8 + max(modes.values.max() - target.log_posterior(truth)[0], 3))
    # The spare lanes test the lattice at other truths.
    truths = _probes(target, modes)
    references = None
    if data_sets.truths is not None:
        truths[0] = data_sets.truths[0]
        truths[1::2] = data_sets.truths[0]
    if data_sets.references is not None:
        references = np.repeat(data_sets.references, LANES, axis=0)

    def assess(lattice: Lattice) -> Outcome:
        return lattice.summarise(prepare_alone(target, lattice), truths, references)

    converged = converge(target, first_recipe(modes, depth, modes.points), modes, assess, leak_margin=1)
    fits = converged.outcome.fits.take(np.arange(1))
    fits.log_evidence_error[:] = np.hypot(fits.log_evidence_error, converged.log_evidence_error)
    polish(target, converged.lattice, fits, 0)
    return converged, fits


def _probes(target: Target, modes: Modes) -> Floats:
    """Points from near the peak out to the far tail, as it would be if the posterior were Gaussian."""
    space, main = target.space, modes.deficits.argmin()
    directions = np.random.default_rng(0).standard_normal((LANES, space.dimensions))
    radii = np.linspace(0.3, 2.4, LANES) + 0.15 * space.dimensions
    if target.data_sets.truths is None:
        radii[-2:] = 4.0, 5.5
    offsets = directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
    u = modes.points[main] + offsets @ np.linalg.inv(np.linalg.cholesky(modes.precisions[main]))
    mirrored = np.where(space.contains(u)[:, None], u, 2 * modes.points[main] - u)
    if target.data_sets.truths is not None:
        # A probe far out in the tail would ask for a deeper lattice than the truth does.
        mirrored[target.log_posterior(mirrored) < modes.values[main] - 4] = space.coordinates(target.data_sets.truths)
    return space.parameters(mirrored)


def prepare_alone(target: Target, lattice: Lattice) -> Prepared:
    tables = [sheet.log_likelihood[None] for sheet in lattice.sheets]
    return tabulated(tables, np.array([target.functions[0].log_normalisation]), np.array([True]))


def polish(target: Target, lattice: Lattice, fits: Fits, row: int) -> None:
    """Replace one row's interpolated peak by that of the target's exact posterior."""
    space, sheet = target.space, lattice.sheets[0]

    def height(u: Floats) -> Floats:
        return target.log_posterior(u) - space.log_jacobian(u)

    start = space.coordinates(fits.best[row : row + 1])
    if not height(start)[0] > -np.inf:
        distances = ((sheet.layout.levels[0].cells - sheet.grid.positions(start)) ** 2).sum(axis=1)
        near = sheet.points[np.argsort(distances)[:32]]
        start = near[height(near).argmax()][None]
    points, _, _, blocked = newton(space, height, start, tolerance=1e-7, fineness=0.002)
    best = points[0]
    if blocked[0]:
        to_cells = sheet.grid.positions(sheet.grid.points(np.zeros(len(best))) + np.diag(space.widths))
        to_cells /= space.widths[:, None]
        best, _ = evolve(space, height, best, to_cells @ to_cells.T, tolerance=1e-5)
    fits.best[row] = space.parameters(best)
    fits.chi2[row] = -2 * target.functions[0](fits.best[row : row + 1])[0]
