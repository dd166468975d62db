"""Refine a lattice until a coarser one gives the same answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.lattice.flood import Sheet, flood
from covertrack.tracker.inference.lattice.grid import Grid, Plan, plan_sheets
from covertrack.tracker.inference.lattice.modes import Modes
from covertrack.tracker.inference.lattice.summaries import Lattice, Outcome
from covertrack.tracker.inference.lattice.target import Target
from covertrack.tracker.records.fits import Fits

MOST_CELLS = 3_000_000
# A lattice is checked against one this much coarser along every axis.
REFINEMENT = 1.3
_SMOOTH = 1.15
_KEPT_SEEDS = 1000

# Differences allowed between the two lattices, root mean square over the fits. The finer is the better.
_TAIL, _RELATIVE_TAIL, _LOG_EVIDENCE, _RELATIVE_SD = 0.006, 0.12, 0.008, 0.015
# Within this fraction of them the coarser lattice is itself good enough; by dimension, as cells grow dearer.
_CLOSE = {1: 0.0, 2: 0.35, 3: 0.45, 4: 0.6}
# After this many cells in all, a fit that has no truth settles for tails to a few percent down to SETTLED.
_PATIENCE, _SLACK, SETTLED = 700_000, 3.0, 1e-3


@dataclass(frozen=True)
class Recipe:
    """How to build a lattice. See ``flood`` for the depth."""

    plans: list[Plan]
    anchor: Floats
    seeds: Floats
    depth: float

    def finer(self, factors: Floats | float) -> "Recipe":
        """Divide the spacings, by one factor or by one for each sheet and direction."""
        each = np.broadcast_to(factors, (len(self.plans), len(self.anchor)))
        plans = [replace(plan, spacing=plan.spacing / by) for plan, by in zip(self.plans, each, strict=True)]
        return replace(self, plans=plans)

    def deeper(self, leak: float) -> "Recipe":
        return replace(self, depth=self.depth + min(np.log(leak) + 1, 8))

    def build(self, target: Target, spare: Sequence[Sheet] = ()) -> Lattice:
        """``spare`` sheets, of the same depth, are used again where they fit."""
        sheets, room = [], MOST_CELLS
        for plan in self.plans:
            grid = Grid.near(self.anchor, plan, target.space)
            same = [each for each in spare if each.grid.order == grid.order and _alike(each.grid, grid)]
            sheets += same or [flood(grid, target, self.seeds, self.depth, min(room, MOST_CELLS // 2))]
            room -= len(sheets[-1])
        return Lattice(target.space, sheets)

    def following(self, lattice: Lattice) -> "Recipe":
        """Start from the spacings that a lattice came to have, and from its cells."""
        pairs = zip(self.plans, lattice.sheets, strict=True)
        plans = [replace(plan, spacing=sheet.grid.spacing * (1 + 1e-12)) for plan, sheet in pairs]
        fullest = max(lattice.sheets, key=len)
        inner = np.delete(fullest.points, fullest.layout.frontier, axis=0)
        return replace(self, plans=plans, seeds=np.concatenate([self.seeds[:_KEPT_SEEDS], inner]))


def _alike(first: Grid, second: Grid) -> bool:
    return first.upright == second.upright and bool(np.abs(first.spacing / second.spacing - 1).max() < 1e-9)


def first_recipe(modes: Modes, depth: float, more_seeds: Floats) -> Recipe:
    anchor = modes.points[modes.deficits.argmin()]
    seeds = np.concatenate([more_seeds, modes.seeds(np.sqrt(2 * min(depth, 20)))])
    return Recipe(plan_sheets(modes, True), anchor, seeds, depth + modes.extra_depth).finer(1 / REFINEMENT)


@dataclass(frozen=True)
class Trial:
    """A lattice and what it gave."""

    recipe: Recipe
    lattice: Lattice
    outcome: Outcome

    @property
    def roughness(self) -> Floats:
        """For each sheet and direction: that of the usual fit, unless a few are much rougher."""
        ranked = np.sort(self.outcome.roughness, axis=0)
        return np.asarray(np.maximum(ranked[len(ranked) * 6 // 10], ranked[len(ranked) * 98 // 100] / 1.6))


class Refinement:
    """Refines the directions that are rough, deepens while mass leaks, and refines until nothing changes.

    Attributes
    ----------
    trial
        The last lattice, which passed.
    log_evidence_error
        How far its ln Z was from that of the coarser one.
    sufficient
        By sheet, a coarser plan that gave so nearly the same answers as to be good enough itself.
    """

    def __init__(self, target: Target, recipe: Recipe, modes: Modes, assess: Callable[[Lattice], Outcome]) -> None:
        self._target, self._assess, self._spent = target, assess, 0
        self.log_evidence_error = 0.0
        self.sufficient: dict[int, Plan] = {}
        lattice = recipe.build(target)
        if recipe.plans[0].upright and len(lattice.sheets[0].walls):
            recipe = replace(recipe, plans=plan_sheets(modes, False)).finer(1 / REFINEMENT)
            lattice = recipe.build(target)
        self.trial = Trial(recipe.following(lattice), lattice, assess(lattice))
        self._attempts = 0
        while self.trial.roughness.max() > 1.4 * REFINEMENT**2:
            self._refine(self._to_smooth(self.trial.roughness / REFINEMENT**2, _SMOOTH))
        self._converge()

    def _converge(self) -> None:
        coarser = self.trial
        self._refine(np.maximum(np.sqrt(coarser.roughness), REFINEMENT))
        while True:
            trial = self.trial
            settling = self._spent > _PATIENCE and self._target.data_sets.truths is None
            regions, whole = _changes(coarser.outcome.fits, trial.outcome.fits, settling)
            # Beside a wall the error falls slowly, so a small change is no proof that the coarser plan is good.
            walled = len(trial.lattice.sheets) == 2 and len(trial.lattice.sheets[0].walls)
            for index, columns in enumerate(trial.lattice.columns):
                is_finer = not _alike(coarser.lattice.sheets[index].grid, trial.lattice.sheets[index].grid)
                if (
                    is_finer
                    and not walled
                    and max(whole, *regions[list(columns.values())]) < _CLOSE[len(trial.recipe.anchor)]
                ):
                    self.sufficient.setdefault(index, coarser.recipe.plans[index])
            self.log_evidence_error = float(_rms(coarser.outcome.fits.log_evidence - trial.outcome.fits.log_evidence))
            blamed = _blame(trial.lattice, regions, whole)
            factors = np.maximum(blamed, self._to_smooth(trial.roughness, 2.0 if settling else _SMOOTH))
            if factors.max() == 1 and not self._leak > 1:
                trial.outcome.fits.resolution[:] = SETTLED if settling else trial.outcome.fits.resolution
                return
            coarser = trial if blamed.max() > 1 else coarser
            self._refine(factors)

    @property
    def _leak(self) -> float:
        return float(self.trial.outcome.leak.max()) if self.trial.recipe.depth < np.inf else 0.0

    def _refine(self, factors: Floats) -> None:
        self._attempts += 1
        if self._attempts > 24:
            raise FitError(
                "The posterior kept changing as the lattice was refined. The model or likelihood may be noisy or "
                "discontinuous in its parameters: smooth it, or use the sampler."
            )
        recipe, spare = self.trial.recipe.finer(factors), self.trial.lattice.sheets
        if self._leak > 1:
            recipe, spare = recipe.deeper(self._leak), []
        lattice = recipe.build(self._target, spare)
        self._spent += sum(len(sheet) for sheet in lattice.sheets if not any(sheet is each for each in spare))
        self.trial = Trial(recipe.following(lattice), lattice, self._assess(lattice))

    def _to_smooth(self, roughness: Floats, smooth: float) -> Floats:
        """How much finer to make the rough directions. What stays rough is a cliff, which yields more slowly."""
        return np.where(roughness > smooth, np.minimum(1.05 * roughness ** (0.8 if self._attempts else 0.5), 4), 1)


def _changes(coarse: Fits, fine: Fits, settling: bool) -> tuple[Floats, float]:
    """The change in each region's results, and in ln Z, over what is allowed. A NaN tail is not compared."""
    allowed = np.minimum(_TAIL, _RELATIVE_TAIL * np.maximum(fine.tail, 10 * SETTLED if settling else 1e-4))
    allowed *= _SLACK if settling else 1
    regions = _rms(np.nan_to_num((coarse.tail - fine.tail) / allowed))
    lines = np.maximum(_rms(coarse.cdf - fine.cdf) / _TAIL, _rms(coarse.sd / fine.sd - 1) / _RELATIVE_SD)
    regions[-len(lines) :] = np.maximum(regions[-len(lines) :], lines)
    return regions, float(_rms(coarse.log_evidence - fine.log_evidence)) / _LOG_EVIDENCE


def _blame(lattice: Lattice, regions: Floats, whole: float) -> Floats:
    """How much finer each sheet's directions should be: most of all, those of a marginal that changed."""
    factors = np.full((len(lattice.sheets), lattice.space.dimensions), 1 if whole < 1 else REFINEMENT, dtype=float)
    for each, sheet, columns in zip(factors, lattice.sheets, lattice.columns, strict=True):
        for index, column in columns.items():
            if not regions[column] < 1:
                level = sheet.layout.levels[index]
                np.maximum(each, 1.15, out=each)
                each[level.first :][: len(level.tilt)] = REFINEMENT if len(level.tilt) > 2 else 1.45
    return factors


def _rms(values: Floats) -> Floats:
    return np.asarray(np.sqrt(np.mean(values**2, axis=0)))
