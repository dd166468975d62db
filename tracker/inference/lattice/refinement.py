"""Refine a lattice until a coarser one gives the same answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.lattice.flood import flood
from covertrack.tracker.inference.lattice.grid import Grid, Plan, plan_sheets
from covertrack.tracker.inference.lattice.modes import Modes
from covertrack.tracker.inference.lattice.summaries import Lattice, Outcome
from covertrack.tracker.inference.lattice.target import Target
from covertrack.tracker.records.fits import Fits

MOST_CELLS = 2_400_000
# Each lattice is at least this much finer, along every axis, than the one it is checked against.
REFINEMENT = 1.3
# A fit this rough is about as well resolved as on the coarser lattice that passed the check.
ROUGHEST = 2.0

# Differences allowed between the two lattices, root mean square over the fits. The finer is the better.
_TAIL, _RELATIVE_TAIL, _LOG_EVIDENCE = 0.006, 0.1, 0.008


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

    def build(self, target: Target) -> Lattice:
        sheets, room = [], MOST_CELLS
        for plan in self.plans:
            grid = Grid.near(self.anchor, plan, target.space)
            sheets.append(flood(grid, target, self.seeds, self.depth, min(room, MOST_CELLS // 2)))
            room -= len(sheets[-1])
        return Lattice(target.space, sheets)

    def following(self, lattice: Lattice) -> "Recipe":
        """Start from the spacings that a lattice came to have, and from its cells."""
        pairs = zip(self.plans, lattice.sheets, strict=True)
        plans = [replace(plan, spacing=sheet.grid.spacing * (1 + 1e-12)) for plan, sheet in pairs]
        first = lattice.sheets[0]
        inner = np.delete(first.points, first.layout.frontier, axis=0)
        return replace(self, plans=plans, seeds=np.concatenate([self.seeds[:_KEPT_SEEDS], inner]))


_KEPT_SEEDS = 1000


def first_recipe(modes: Modes, depth: float, more_seeds: Floats) -> Recipe:
    anchor = modes.points[modes.deficits.argmin()]
    seeds = np.concatenate([more_seeds, modes.seeds(np.sqrt(2 * min(depth, 20)))])
    recipe = Recipe(plan_sheets(modes.precision, True), anchor, seeds, depth + modes.extra_depth)
    return recipe.finer(1 / REFINEMENT)


@dataclass(frozen=True)
class Converged:
    """A lattice that passed, and how far its ln Z was from that of the coarser one."""

    recipe: Recipe
    lattice: Lattice
    outcome: Outcome
    log_evidence_error: float


def converge(
    target: Target, recipe: Recipe, modes: Modes, assess: Callable[[Lattice], Outcome], leak_margin: float
) -> Converged:
    """Refine the directions that are rough, deepen while mass leaks, then refine all until nothing changes."""
    coarser: Fits | None = None
    for _ in range(20):
        lattice = recipe.build(target)
        if recipe.plans[0].upright and len(lattice.sheets[0].walls):
            recipe = replace(recipe, plans=plan_sheets(modes.precision, False)).finer(1 / REFINEMENT)
            coarser = None
            continue
        outcome, recipe = assess(lattice), recipe.following(lattice)
        usual, rare = np.quantile(outcome.roughness, [0.6, 0.99], axis=0)
        roughness = np.maximum(usual, rare / (0.75 * ROUGHEST))
        leak = float(np.quantile(outcome.leak, 0.99)) * leak_margin if recipe.depth < np.inf else 0.0
        if roughness.max() > 1.5 * REFINEMENT**2:
            recipe = recipe.finer(np.clip(np.sqrt(roughness) * 1.1 / REFINEMENT, 1, 4))
            coarser = None
            continue
        if leak > 1:
            recipe = replace(recipe, depth=recipe.depth + min(np.log(leak) + 1.5, 8))
        if coarser is not None and roughness.max() < 1.15 and _agree(coarser, outcome.fits):
            if leak > 1:
                continue
            return Converged(recipe, lattice, outcome, _rms(coarser.log_evidence - outcome.fits.log_evidence))
        coarser, recipe = outcome.fits, recipe.finer(np.maximum(np.sqrt(roughness), REFINEMENT))
    raise FitError(
        "The posterior kept changing as the lattice was refined. The model or likelihood may be noisy or "
        "discontinuous in its parameters: smooth it, or use the sampler."
    )


def _agree(coarse: Fits, fine: Fits) -> bool:
    allowed = np.minimum(_TAIL, _RELATIVE_TAIL * np.maximum(fine.tail, 1e-4))
    ratios = [
        (coarse.tail - fine.tail) / allowed,
        (coarse.cdf - fine.cdf) / _TAIL,
        (coarse.log_evidence - fine.log_evidence)[:, None] / _LOG_EVIDENCE,
    ]
    return bool(np.sqrt(np.mean(np.hstack(ratios) ** 2, axis=0)).max() < 1)


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
