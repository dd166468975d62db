"""A lattice that serves every simulation like the pilots."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.lattice.lanes import LANES
from covertrack.tracker.inference.lattice.modes import Modes, find_modes
from covertrack.tracker.inference.lattice.refinement import Recipe, converge, first_recipe
from covertrack.tracker.inference.lattice.single import full_depth, polish
from covertrack.tracker.inference.lattice.sources import Features, Tables
from covertrack.tracker.inference.lattice.summaries import Lattice, Outcome
from covertrack.tracker.inference.lattice.target import Space, Target, differ_in_whitening
from covertrack.tracker.inference.priors import even_points
from covertrack.tracker.inference.problem import DataSets, GaussianLikelihood, Likelihood
from covertrack.tracker.records.fits import Fits

# Beyond this many cells over the whole prior, a lattice for each simulation is the quicker.
_MOST_PRIOR_CELLS = 600_000
# A fit this rough is about as well resolved as on the coarser lattice that passed the check.
_ROUGHEST = 1.8
# The pilots must leak this many times less than a fit may, to leave room for simulations unlike them.
_LEAK_MARGIN = 10


class SharedLattice:
    def __init__(self, lattice: Lattice, likelihood: Likelihood, pilot: DataSets) -> None:
        self.lattice, self.likelihood = lattice, likelihood
        self.log_evidence_error = 0.0
        self.roughest: Floats | float = _ROUGHEST
        self.source: Features | Tables = (
            Features(lattice.space, likelihood, lattice.sheets, pilot)
            if isinstance(likelihood, GaussianLikelihood)
            else Tables(lattice.space, likelihood, lattice.sheets)
        )

    def assess(self, data_sets: DataSets) -> Outcome:
        """Summarise data sets, padded so that each lies in arrays of the same shape however many there are."""
        n, most = len(data_sets), self.source.most_rows
        parts = []
        for start in range(0, n, most):
            part = data_sets.take(slice(start, start + most))
            if len(part) % LANES:
                part = part.take(np.minimum(np.arange(len(part) + -len(part) % LANES), len(part) - 1))
            assert part.truths is not None
            parts.append(self.lattice.summarise(self.source.prepare(part), part.truths, part.references))
        return Outcome.join(parts, n)

    def fit(self, data_sets: DataSets) -> tuple[Fits, Booleans]:
        """Summaries, and which of them this lattice is good enough for."""
        outcome = self.assess(data_sets)
        fits, space = outcome.fits, self.lattice.space
        good = outcome.trusted & (outcome.leak < 1) & (outcome.roughness < self.roughest).all(axis=(1, 2))
        good &= fits.log_evidence_error < 0.02
        fits.log_evidence_error[:] = np.hypot(fits.log_evidence_error, self.log_evidence_error)
        for row in np.flatnonzero(good & self._peak_beyond_wall(data_sets, fits)).tolist():
            polish(Target(space, self.likelihood, data_sets.take(slice(row, row + 1))), self.lattice, fits, row)
        return fits, good

    def _peak_beyond_wall(self, data_sets: DataSets, fits: Fits) -> Booleans:
        beyond = ~np.isfinite(fits.chi2)
        if len(self.lattice.sheets[0].walls):
            first = Target(self.lattice.space, self.likelihood, data_sets.take(slice(1)))
            beyond |= ~first.supports(self.lattice.space.coordinates(fits.best), ask_model=True)
        return beyond


@dataclass(frozen=True)
class Survey:
    """The pilots, the lattice that they call for, and how it was made."""

    space: Space
    likelihood: Likelihood
    pilot: DataSets
    recipe: Recipe
    shared: SharedLattice

    @classmethod
    def of(cls, space: Space, likelihood: Likelihood, pilot: DataSets) -> Self | None:
        """None if the posteriors hardly overlap, or no lattice can serve them all."""
        assert pilot.truths is not None
        pilot = replace(pilot.take(slice(_pilots_needed(likelihood, pilot))), references=None)
        try:
            return cls._converge(Target(space, likelihood, pilot))
        except FitError:
            return None

    @classmethod
    def _converge(cls, target: Target) -> Self | None:
        space, likelihood, pilot = target.space, target.likelihood, target.data_sets
        assert pilot.truths is not None
        truths = space.coordinates(pilot.truths)
        searched = min(len(pilot), 12 if np.ptp(truths, axis=0).any() else 3)
        found = [find_modes(target, row, truths[row : row + 1]) for row in range(searched)]
        modes = Modes.join(found)
        depth = full_depth(space.dimensions) - (3 if len(pilot) > 100 else 0)
        recipe = first_recipe(modes, depth, np.clip(truths, *space.bounds))
        if _worth_covering_prior(space, recipe, truths):
            scan = space.coordinates(space.prior.from_unit_cube(even_points(4000, space.dimensions)))
            recipe = replace(recipe, seeds=np.concatenate([modes.points, scan]), depth=np.inf)
            target = Target(space, likelihood, pilot.take(slice(1)))
        elif not _overlap(found, truths):
            return None
        built: list[SharedLattice] = []

        def assess(lattice: Lattice) -> Outcome:
            built[:] = [*built[-1:], SharedLattice(lattice, likelihood, pilot)]
            outcome = built[-1].assess(pilot.take(slice(None if space.dimensions <= 2 else 96)))
            return replace(outcome, leak=outcome.leak * _LEAK_MARGIN)

        trial = converge(target, recipe, modes, assess, thrifty=space.dimensions > 1)
        kept = [each for each in built if each.lattice is trial.lattice]
        shared = kept[0] if kept else SharedLattice(trial.lattice, likelihood, pilot)
        shared.log_evidence_error = trial.log_evidence_error
        shared.roughest = np.maximum(2 * trial.roughness, _ROUGHEST)
        return cls(space, likelihood, pilot, trial.recipe, shared)

    def wider(self) -> SharedLattice | None:
        """A deeper and finer lattice, for the simulations that are unlike the pilots."""
        recipe = replace(self.recipe, depth=self.recipe.depth + 24).finer(1.7)
        pilot = self.pilot.take(slice(32))
        try:
            shared = SharedLattice(recipe.build(Target(self.space, self.likelihood, pilot)), self.likelihood, pilot)
        except FitError:
            return None
        shared.log_evidence_error = self.shared.log_evidence_error
        return shared


def _pilots_needed(likelihood: Likelihood, pilot: DataSets) -> int:
    """All of them where they cost next to nothing, and never so many whiteners as to fill the memory."""
    if not isinstance(likelihood, GaussianLikelihood):
        return 48
    if differ_in_whitening(likelihood, pilot):
        return int(np.clip(2e7 // likelihood.covariance.size, 4, 48))
    return len(pilot)


def _worth_covering_prior(space: Space, recipe: Recipe, truths: Floats) -> bool:
    cells = sum(np.prod(space.widths) / np.prod(plan.spacing / 1.3) for plan in recipe.plans)
    return bool(cells < _MOST_PRIOR_CELLS and (np.ptp(truths, axis=0) > 0.4 * space.widths).all())


def _overlap(found: list[Modes], truths: Floats) -> bool:
    """Whether a pilot's posterior usually reaches as far as several other pilots' truths."""
    counts = []
    for modes, truth in zip(found, truths, strict=False):
        distances = np.einsum("ni,ij,nj->n", truths - truth, modes.precisions[0], truths - truth)
        counts.append(np.count_nonzero(distances < 25))
    return bool(np.median(counts) >= min(4, len(truths)))
