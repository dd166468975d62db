"""A lattice that serves every simulation like the pilots."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.lattice.derived import DerivedMarginals
from covertrack.tracker.inference.lattice.flood import TooManyCellsError
from covertrack.tracker.inference.lattice.lanes import LANES
from covertrack.tracker.inference.lattice.modes import Modes, find_modes
from covertrack.tracker.inference.lattice.refinement import Recipe, Refinement, Trial, first_recipe
from covertrack.tracker.inference.lattice.single import full_depth, polish
from covertrack.tracker.inference.lattice.sources import Features, Prepared, Tables, filling_lanes
from covertrack.tracker.inference.lattice.summaries import Lattice, Outcome
from covertrack.tracker.inference.lattice.target import Space, Target
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.problem import DataSets, GaussianLikelihood, Likelihood, differ_in_whitening
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.streams import even_points

# Beyond this many cells over the whole prior, a lattice for each simulation is the quicker.
_MOST_PRIOR_CELLS = 600_000
# A fit may be three times as rough as the pilots that passed the check, within these limits. They are
# wider where a fallback costs more, and where more sheets check each other.
_ROUGHEST = {1: (2.0, 3.0), 2: (2.0, 3.3), 3: (2.0, 4.0), 4: (3.8, 5.0)}
_SHARPER = 8
_SHALLOW = 11.0
_MOST_TO_WIDEN = 40_000
_FEWEST_PILOTS = 8
# The pilots must leak this many times less than a fit may, to leave room for simulations unlike them.
_LEAK_MARGIN = 10


class SharedLattice:
    def __init__(self, lattice: Lattice, likelihood: Likelihood, pilot: DataSets) -> None:
        self.lattice, self.likelihood = lattice, likelihood
        self._first = Target(lattice.space, likelihood, pilot.take(slice(1)))
        self.log_evidence_error = 0.0
        self.roughest: Floats | float = _ROUGHEST[1][0]
        self.source: Features | Tables = (
            Features(lattice.space, likelihood, lattice.sheets, pilot)
            if isinstance(likelihood, GaussianLikelihood)
            else Tables(lattice.space, likelihood, lattice.sheets)
        )

    def assess(self, data_sets: DataSets) -> Outcome:
        return Outcome.join([outcome for _, _, outcome in self._in_parts(data_sets)], len(data_sets))

    def _in_parts(self, data_sets: DataSets) -> Iterator[tuple[DataSets, Prepared, Outcome]]:
        """Summarise data sets, padded so that each lies in arrays of the same shape however many there are."""
        for start in range(0, len(data_sets), self.source.most_rows):
            part = data_sets.take(slice(start, start + self.source.most_rows))
            padded = part.take(filling_lanes(len(part))) if len(part) % LANES else part
            assert padded.truths is not None
            prepared = self.source.prepare(padded, len(part))
            yield part, prepared, self.lattice.summarise(prepared, padded.truths, padded.references)

    def marginals(self, measures: Measures) -> DerivedMarginals:
        return DerivedMarginals(self.lattice, self._first, measures)

    def fit(self, data_sets: DataSets, marginals: DerivedMarginals) -> tuple[Fits, Booleans]:
        """Summaries, and which of them this lattice is good enough for."""
        parts, verdicts = [], []
        for part, prepared, outcome in self._in_parts(data_sets):
            free, good = self._checked(part, Outcome.join([outcome], len(part)))
            parts.append(marginals.complete(free, prepared, part, good))
            verdicts.append(good & ~parts[-1].failed)
        return parts[0] if len(parts) == 1 else Fits.join(parts), np.concatenate(verdicts)

    def _checked(self, data_sets: DataSets, outcome: Outcome) -> tuple[Fits, Booleans]:
        fits, space = outcome.fits, self.lattice.space
        good = outcome.trusted & (outcome.leak < 1) & (outcome.roughness < self.roughest).all(axis=(1, 2))
        good &= (fits.log_evidence_error < 0.01) & np.isfinite(fits.tail.sum(axis=1) + fits.sd.sum(axis=1))
        fits.log_evidence_error[:] = np.hypot(fits.log_evidence_error, self.log_evidence_error)
        beyond_wall = ~np.isfinite(fits.chi2)
        if len(self.lattice.sheets[0].walls):
            beyond_wall |= ~self._first.supports(space.coordinates(fits.best), ask_model=True)
        for row in np.flatnonzero(good & beyond_wall).tolist():
            polish(Target(space, self.likelihood, data_sets.take(slice(row, row + 1))), self.lattice, fits, row)
        return fits, good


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
        """None if the pilots are too few, their posteriors hardly overlap, or no lattice can serve them all."""
        if len(pilot) < _FEWEST_PILOTS:
            return None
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
        depth = full_depth(space.dimensions) + (-1 if len(pilot) > 100 else 2)
        recipe = first_recipe(modes, depth, np.clip(truths, *space.bounds))
        if _worth_covering_prior(space, recipe, truths):
            scan = space.from_unit_cube(even_points(4000, space.dimensions))
            recipe = replace(recipe, seeds=np.concatenate([modes.points, scan]), depth=np.inf)
            target = Target(space, likelihood, pilot.take(slice(1)))
        elif not _overlap(found, truths):
            return None
        refinement = _refine(target, pilot, recipe, modes)
        refined = refinement.trial.recipe
        plans = [refinement.sufficient.get(index, plan) for index, plan in enumerate(refined.plans)]
        refined = replace(refined, plans=plans)
        try:
            recipe, shared = _make_room(target, pilot, replace(refined, depth=max(refined.depth, recipe.depth)))
        except TooManyCellsError:
            recipe, shared = _make_room(target, pilot, refined)
        shared.log_evidence_error = refinement.log_evidence_error
        return cls(space, likelihood, pilot, recipe, shared)

    def wider(self) -> SharedLattice | None:
        """A deeper and finer lattice, for the simulations that are unlike the pilots."""
        if sum(map(len, self.shared.lattice.sheets)) > _MOST_TO_WIDEN:
            return None
        recipe = replace(self.recipe, depth=self.recipe.depth + 24).finer(1.7)
        pilot = self.pilot.take(slice(32))
        try:
            shared = SharedLattice(recipe.build(Target(self.space, self.likelihood, pilot)), self.likelihood, pilot)
        except FitError:
            return None
        shared.log_evidence_error, shared.roughest = self.shared.log_evidence_error, self.shared.roughest
        return shared


def _refine(target: Target, pilot: DataSets, recipe: Recipe, modes: Modes) -> Refinement:
    """With three or four parameters, choose the spacing on a shallow lattice for fewer pilots: it is far smaller."""
    shallow = target.space.dimensions > 2 and recipe.depth < np.inf
    if shallow:
        pilot, recipe = pilot.take(slice(96)), replace(recipe, depth=_SHALLOW + modes.extra_depth)
        target = Target(target.space, target.likelihood, pilot)

    def assess(lattice: Lattice) -> Outcome:
        outcome = SharedLattice(lattice, target.likelihood, pilot).assess(pilot)
        fits, usual = outcome.fits, np.median(outcome.roughness, axis=0)
        # Fits far sharper than most, such as those pressed against an edge, are left to lattices of their own.
        sharp = outcome.roughness.max(axis=(1, 2)) > _SHARPER * usual.max()
        fits.tail[sharp] = fits.cdf[sharp] = fits.sd[sharp] = fits.log_evidence[sharp] = np.nan
        outcome.roughness[sharp] = usual
        if outcome.trusted.mean() > 0.9:
            fits.tail[~outcome.trusted] = np.nan
        if (outcome.leak > 1).mean() < 0.2:
            fits.tail[outcome.leak > 1], outcome.leak[:] = np.nan, 0
        return outcome

    return Refinement(target, recipe, modes, assess)


def _make_room(target: Target, pilot: DataSets, recipe: Recipe) -> tuple[Recipe, SharedLattice]:
    """Deepen and refine until even the oddest pilots pass easily, so that few simulations will not."""
    shared = SharedLattice(recipe.build(target), target.likelihood, pilot)
    for attempt in range(4):
        trial = Trial(recipe.following(shared.lattice), shared.lattice, shared.assess(pilot))
        shared.roughest = np.clip(3 * trial.roughness, *_ROUGHEST[target.space.dimensions])
        excess = (
            np.sort(trial.outcome.roughness, axis=0)[-2] / shared.roughest / (1 if len(recipe.anchor) <= 2 else 0.65)
        )
        excess[excess > 2.5] = 0
        leak = float(trial.outcome.leak.max()) * _LEAK_MARGIN if recipe.depth < np.inf else 0.0
        if attempt == 3 or not (leak > 1 or excess.max() > 1):
            break
        better = trial.recipe.finer(np.where(excess > 1, np.minimum(1.05 * excess**0.6, 1.5), 1))
        better, spare = (better.deeper(leak), []) if leak > 1 else (better, shared.lattice.sheets)
        try:
            recipe, shared = better, SharedLattice(better.build(target, spare), target.likelihood, pilot)
        except TooManyCellsError:
            break
    return recipe, shared


def _pilots_needed(likelihood: Likelihood, pilot: DataSets) -> int:
    """All of them where they cost next to nothing, and never so many whiteners as to fill the memory."""
    if not isinstance(likelihood, GaussianLikelihood):
        return 48
    if differ_in_whitening(likelihood, pilot):
        return int(np.clip(2e7 // likelihood.covariance.size, _FEWEST_PILOTS, 48))
    return len(pilot)


def _worth_covering_prior(space: Space, recipe: Recipe, truths: Floats) -> bool:
    cells = sum(np.prod(space.widths) / np.prod(plan.spacing / 1.3) for plan in recipe.plans)
    # A normal prior has no end, and truths far out in it would pull posteriors off the lattice.
    low, high = space.from_unit_cube(np.outer([1e-5, 1 - 1e-5], np.ones(space.dimensions)))
    if ((truths < low) & np.isinf(space.bounds[0]) | (truths > high) & np.isinf(space.bounds[1])).any():
        return False
    return bool(cells < _MOST_PRIOR_CELLS and (np.ptp(truths, axis=0) > 0.4 * space.widths).all())


def _overlap(found: list[Modes], truths: Floats) -> bool:
    """Whether a pilot's posterior usually reaches as far as several other pilots' truths."""
    counts = []
    for modes, truth in zip(found, truths, strict=False):
        distances = np.einsum("ni,ij,nj->n", truths - truth, modes.precisions[0], truths - truth)
        counts.append(np.count_nonzero(distances < 25))
    return bool(np.median(counts) >= min(4, len(truths)))
