"""Refine a lattice until a coarser one gives the same answers."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.lattice.flood import NoCellsError, Sheet, flood
from covertrack.tracker.inference.lattice.grid import Grid, Plan, plan_sheets
from covertrack.tracker.inference.lattice.modes import Modes
from covertrack.tracker.inference.lattice.summaries import Lattice, Outcome
from covertrack.tracker.inference.lattice.target import Target
from covertrack.tracker.records.fits import Fits

MOST_CELLS = 3_000_000
# A lattice is checked against one this much coarser along every axis.
REFINEMENT = 1.3
_SMOOTH, _NEARLY_SMOOTH = 1.15, 2.0
_KEPT_SEEDS = 1000

# Differences allowed between the two lattices, root mean square over the fits. The finer is the better.
_TAIL, _RELATIVE_TAIL, _LOG_EVIDENCE, _RELATIVE_SD = 0.006, 0.12, 0.008, 0.015
# Within this fraction of them the coarser lattice is itself good enough, and is used unless the finer
# has so few cells to a sheet as to be cheap anyway. Both are by dimension.
_CLOSE = {1: 0.0, 2: 0.35, 3: 0.4, 4: 0.4}
_CHEAP = {1: 0, 2: 900, 3: 15_000, 4: 50_000}
# After this many cells in all, a fit that has no truth settles for tails to a few percent down to SETTLED.
_PATIENCE, _SLACK, SETTLED = 350_000, 3.0, 1e-3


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
        self._target, self._assess = target, assess
        self.log_evidence_error = 0.0
        self.sufficient: dict[int, Plan] = {}
        recipe, lattice = _first_lattice(target, recipe)
        if recipe.plans[0].upright and len(lattice.sheets[0].walls):
            sheared = replace(recipe, plans=plan_sheets(modes, False))
            recipe, lattice = _first_lattice(target, sheared.finer(1 / REFINEMENT))
        self.trial = Trial(recipe.following(lattice), lattice, assess(lattice))
        self._attempts, self._spent = 0, sum(map(len, lattice.sheets))
        # One fit is tested at its own truth, so roughness need only guard against agreement by chance.
        self._alone = len(target) == 1 and target.data_sets.truths is not None and target.space.dimensions > 2
        self._alone &= recipe.depth < np.inf
        smooth = (_NEARLY_SMOOTH if self._alone else _SMOOTH) * REFINEMENT**2
        while self.trial.roughness.max() > 1.2 * smooth:
            self._refine(self._to_smooth(self.trial.roughness / smooth, 1))
        self._converge()

    def _converge(self) -> None:
        coarser, earlier = self.trial, np.array(np.inf)
        self._refine(np.maximum(np.sqrt(coarser.roughness / (_NEARLY_SMOOTH if self._alone else 1)), REFINEMENT))
        while True:
            trial = self.trial
            settling = self._settling
            is_full = len(self._target) > 1 and sum(map(len, trial.lattice.sheets)) > MOST_CELLS / 2
            lenient = self._alone or is_full
            tails, others, whole = _changes(coarser.outcome.fits, trial.outcome.fits, settling)
            # On a plateau the least noise decides a tail, though the density, which is what is wanted, is right.
            on_plateau = (tails > 0.7 * earlier) & (tails > 5) & (self._target.data_sets.truths is None)
            regions, earlier = np.maximum(np.where(on_plateau, 0, tails), others), tails
            self._note_sufficient(coarser, np.maximum(regions, whole))
            # The worst of many regions overstates the rest, and the finer lattice is several times the better.
            regions /= 1.6 if lenient else 1
            self.log_evidence_error = float(_rms(coarser.outcome.fits.log_evidence - trial.outcome.fits.log_evidence))
            blamed = _blame(trial.lattice, regions, whole)
            factors = np.maximum(
                blamed, self._to_smooth(trial.roughness, _NEARLY_SMOOTH if settling or lenient else _SMOOTH)
            )
            if factors.max() == 1 and not self._leak > 1:
                trial.outcome.fits.resolution[:] = SETTLED if settling else trial.outcome.fits.resolution
                return
            coarser = trial if blamed.max() > 1 else coarser
            self._refine(factors)

    def _note_sufficient(self, coarser: Trial, changes: Floats) -> None:
        lattice, size = self.trial.lattice, self._target.space.dimensions
        # The joint tail's error falls so fast that its change is nearly all of the coarser's error.
        changes[0] /= 1.5 if size == 4 else 1
        for index, (sheet, columns) in enumerate(zip(lattice.sheets, lattice.columns, strict=True)):
            is_saving = len(sheet) > _CHEAP[size] and not _alike(coarser.lattice.sheets[index].grid, sheet.grid)
            # Where a wall cuts a pair the error falls slowly, so a small change does not vouch for the coarser.
            is_cut = any(len(level.tilt) == 2 and (level.reach != 0.5).any() for level in sheet.layout.levels)
            if is_saving and not is_cut and changes[list(columns.values())].max() < _CLOSE[size]:
                self.sufficient.setdefault(index, coarser.recipe.plans[index])

    @property
    def _settling(self) -> bool:
        return self._spent > _PATIENCE and self._target.data_sets.truths is None

    @property
    def _leak(self) -> float:
        leak = float(self.trial.outcome.leak.max()) if self.trial.recipe.depth < np.inf else 0.0
        return leak / 30 if self._settling else leak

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
        return np.where(
            roughness > smooth, np.minimum(1.15 * (roughness / smooth) ** (0.8 if self._attempts else 0.5), 4), 1
        )


def _first_lattice(target: Target, recipe: Recipe) -> tuple[Recipe, Lattice]:
    """A flat likelihood gives no sign of how small its support is, so the first cells may all miss it."""
    for _ in range(5):
        with suppress(NoCellsError):
            return recipe, recipe.build(target)
        recipe = recipe.finer(3)
    raise NoCellsError


def _changes(coarse: Fits, fine: Fits, settling: bool) -> tuple[Floats, Floats, float]:
    """The change in each region's tail, in its other results, and in ln Z, over what is allowed."""
    allowed = np.minimum(_TAIL, _RELATIVE_TAIL * np.maximum(fine.tail, 10 * SETTLED if settling else 1e-4))
    allowed *= _SLACK if settling else 1
    tails = _rms((coarse.tail - fine.tail) / allowed)
    lines = np.maximum(_rms(coarse.cdf - fine.cdf) / _TAIL, _rms(coarse.sd / fine.sd - 1) / _RELATIVE_SD)
    others = np.concatenate([np.zeros(len(tails) - len(lines)), lines])
    return tails, others, float(_rms(coarse.log_evidence - fine.log_evidence)) / _LOG_EVIDENCE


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
    """NaN marks what is not to be compared."""
    compared = ~np.isnan(values)
    return np.asarray(np.sqrt((values**2).sum(axis=0, where=compared) / np.maximum(compared.sum(axis=0), 1)))
