"""One data set on a lattice of its own."""

from dataclasses import replace

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.lattice.flood import Sheet
from covertrack.tracker.inference.lattice.lanes import LANES
from covertrack.tracker.inference.lattice.modes import find_modes
from covertrack.tracker.inference.lattice.refinement import Refinement, first_recipe
from covertrack.tracker.inference.lattice.sources import Prepared, tabulated
from covertrack.tracker.inference.lattice.summaries import Lattice, Outcome
from covertrack.tracker.inference.lattice.target import Target
from covertrack.tracker.inference.optimiser import Optimiser
from covertrack.tracker.records.fits import Fits


def full_depth(dimensions: int) -> float:
    """How far ln density falls before a Gaussian has less than a ten-millionth of its mass left."""
    return 13.5 + 1.6 * dimensions


def fit_alone(target: Target, hints: Floats) -> tuple[Lattice, Fits]:
    """Fit the target's one data set, starting also from some points u. The summary has one row."""
    space, data_sets = target.space, target.data_sets
    depth = full_depth(space.dimensions)
    if data_sets.truths is None:
        modes = find_modes(target, 0, hints)
        # Contours of three or four parameters are wanted to 1e-5, since depth costs so much more there.
        relief = 2.3 if space.dimensions > 2 else 0.0
        depth -= relief
    else:
        truth, relief = space.coordinates(data_sets.truths), 0.0
        modes = find_modes(target, 0, np.concatenate([truth, hints]))
        depth = min(depth, depth - 7.5 + max(modes.values.max() - target.log_posterior(truth)[0], 3))
    references = None if data_sets.references is None else np.repeat(data_sets.references, LANES, axis=0)
    probes: list[Floats] = []

    def assess(lattice: Lattice) -> Outcome:
        if not probes:
            probes.append(probe_truths(target, lattice.sheets[0]))
        outcome = lattice.summarise(prepare_alone(target, lattice), probes[0], references)
        if data_sets.truths is None and space.dimensions > 2:
            outcome.fits.tail[:, 0] = np.nan
        return replace(outcome, leak=outcome.leak[:1] * np.exp(-relief))

    refinement = Refinement(target, first_recipe(modes, depth, modes.points), modes, assess)
    trial = refinement.trial
    fits = trial.outcome.fits.take(np.arange(1))
    if not np.isfinite([*fits.mean[0], *fits.sd[0], fits.log_evidence[0]]).all():
        raise FitError("The posterior spans too many orders of magnitude to sum. Narrow the priors.")
    fits.log_evidence_error[:] = np.hypot(fits.log_evidence_error, refinement.log_evidence_error)
    fits.resolution[:] = np.maximum(fits.resolution, 1e-5 if relief else 0)
    polish(target, trial.lattice, fits, 0, _rival_peaks(trial.lattice.sheets[0]))
    return trial.lattice, fits


def probe_truths(target: Target, sheet: Sheet) -> Floats:
    """Truths for all the lanes: the real one first, then others at which to test the lattice.

    Three or four parameters have regions enough to test it at the real one alone. With no real one, they reach
    far into the tails, and the first is the lowest cell of all.
    """
    space, truths, rng = target.space, target.data_sets.truths, np.random.default_rng(0)
    log_mass = sheet.log_likelihood + sheet.layout.log_prior
    temperatures = np.linspace(1, 1 + 6 / space.dimensions if truths is None else 1, LANES)
    chosen = []
    for temperature in temperatures:
        cumulative = np.cumsum(np.exp((log_mass - log_mass.max()) / temperature))
        chosen.append(np.searchsorted(cumulative, rng.random() * cumulative[-1]))
    centres = sheet.points[chosen]
    moved = centres + rng.uniform(-0.5, 0.5, centres.shape) @ sheet.grid.steps.T[:, np.argsort(sheet.grid.order)]
    probes = space.parameters(np.where((target.log_posterior(moved) > -np.inf)[:, None], moved, centres))
    if truths is None:
        probes[0] = space.parameters(sheet.points[log_mass.argmin()])
    else:
        probes[: 4 if space.dimensions <= 2 else None] = truths
    return probes


def prepare_alone(target: Target, lattice: Lattice) -> Prepared:
    tables = [sheet.log_likelihood[None] for sheet in lattice.sheets]
    return tabulated(tables, np.array([target.functions[0].log_normalisation]), np.array([True]))


def _rival_peaks(sheet: Sheet) -> Floats:
    """Cells that top their neighbours and are nearly as high as the highest, so might hide the true peak."""
    level = sheet.layout.levels[0]
    heights = sheet.log_likelihood + sheet.layout.log_prior - level.stretch
    high = np.flatnonzero(heights > heights.max() - 1.5)
    beside = level.neighbours[high].reshape(len(high), -1)
    tops = high[((heights[beside.clip(0)] <= heights[high, None]) | (beside < 0)).all(axis=1)]
    return np.asarray(sheet.points[tops[np.argsort(-heights[tops])[1:5]]])


def polish(target: Target, lattice: Lattice, fits: Fits, row: int, rivals: Floats | None = None) -> None:
    """Replace one row's interpolated peak by that of the target's exact posterior.

    Without ``rivals``, other points to climb from, only a peak beyond a wall is moved.
    """
    space, sheet = target.space, lattice.sheets[0]

    def height(u: Floats) -> Floats:
        return target.log_posterior(u) - space.log_jacobian(u)

    optimiser = Optimiser(height, space.bounds, space.widths, thorough=False)
    start = space.coordinates(fits.best[row : row + 1])
    best, blocked = start[0], not height(start)[0] > -np.inf
    if blocked:
        gaps = sheet.layout.levels[0].cells - sheet.grid.positions(start).astype(np.float32)
        near = sheet.points[np.argpartition(np.einsum("ij,ij->i", gaps, gaps), min(32, len(gaps) - 1))[:32]]
        best = near[height(near).argmax()]
    if rivals is not None:
        peaks = optimiser.climb(np.vstack([best, rivals]))
        best, blocked = peaks.points[peaks.values.argmax()], peaks.blocked[peaks.values.argmax()]
    if blocked:
        to_cells = sheet.grid.positions(sheet.grid.points(np.zeros(len(best))) + np.diag(space.widths))
        to_cells /= space.widths[:, None]
        best, _ = optimiser.evolve(best, to_cells @ to_cells.T, 1e-5 if target.data_sets.truths is None else 5e-3)
    fits.best[row] = space.parameters(best)
    fits.chi2[row] = -2 * target.functions[0](fits.best[row : row + 1])[0]
