"""The geometry of one sheet: an even grid along the parameters' axes, indexed along a sheared basis."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.inference.lattice.modes import Modes
from covertrack.tracker.inference.lattice.target import Space

# Every pair of parameters leads one order, and every parameter leads at least one.
ORDERS: dict[int, list[tuple[int, ...]]] = {
    1: [(0,)],
    2: [(0, 1), (1, 0)],
    3: [(0, 1, 2), (1, 2, 0), (2, 0, 1)],
    4: [(0, 1, 2, 3), (1, 2, 3, 0), (2, 3, 0, 1), (3, 0, 1, 2), (0, 2, 1, 3), (1, 3, 0, 2)],
}
# In standard deviations given the earlier axes. The last two axes are only summed over.
_SPACINGS = {1: [0.5], 2: [0.7, 0.7], 3: [0.62, 0.62, 1.0], 4: [0.7, 0.7, 1.15, 1.15]}
_UPRIGHT_SPACING = 0.72
_FEWEST_CELLS = 6


@dataclass(frozen=True)
class Plan:
    """What a grid should be like. Arrays follow ``order``, which lists the parameters.

    Attributes
    ----------
    factor
        The Cholesky factor of a covariance like the posterior's. Its ridge sets the shear.
    upright
        No shear, so that one sheet gives both marginals of two parameters.
    """

    order: tuple[int, ...]
    spacing: Floats
    factor: Floats
    upright: bool = False


def plan_sheets(modes: Modes, may_be_upright: bool) -> list[Plan]:
    """Follow the ridge of the main modes, finely enough for every mode; the less its mass, the less finely."""
    precisions = np.concatenate([modes.precisions[modes.deficits < 1].mean(axis=0)[None], modes.precisions])
    slack = np.exp(np.concatenate([[0], modes.deficits + 2]) / 8)[:, None]
    scales = np.sqrt(np.einsum("mii->mi", precisions))
    units = precisions / (scales[:, None] * scales[:, :, None])
    if may_be_upright and units.shape[1] == 2 and units[0, 0, 1] ** 2 < 0.95:
        return [Plan((0, 1), _UPRIGHT_SPACING * (slack / scales).min(axis=0), np.eye(2), upright=True)]
    covariances, plans = np.linalg.inv(units), []
    for order in map(list, ORDERS[units.shape[1]]):
        factors = np.linalg.cholesky(covariances[:, order][:, :, order]) / scales[:, order, None]
        narrowest = (np.einsum("mii->mi", factors) * slack).min(axis=0)
        plans.append(Plan(tuple(order), narrowest * _SPACINGS[len(order)], factors[0]))
    return plans


@dataclass(frozen=True)
class Grid:
    """Cell c is centred at ``origin + spacing * (basis @ c)``, with the parameters in ``order``.

    The basis is whole, lower triangular and unimodular. So the cells are those of an axis-aligned grid,
    whose faces lie on the prior's edges, but each one's neighbours follow a tilted ridge.
    """

    order: tuple[int, ...]
    origin: Floats
    spacing: Floats
    basis: Integers
    upright: bool

    @classmethod
    def near(cls, anchor: Floats, plan: Plan, space: Space) -> Self:
        order = list(plan.order)
        (low, high), spacing = space.bounds[:, order], plan.spacing.copy()
        closed = np.isfinite(high - low)
        lengths = (high - low)[closed]
        spacing[closed] = lengths / np.maximum(np.ceil(lengths / spacing[closed]), _FEWEST_CELLS)
        face = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, anchor[order] + 0.3 * spacing))
        origin = face + (np.floor((anchor[order] - face) / spacing) + 0.5) * spacing
        return cls(plan.order, origin, spacing, _along_ridge(plan.factor / spacing[:, None]), plan.upright)

    @cached_property
    def inverse(self) -> Floats:
        return np.rint(np.linalg.inv(self.basis))

    @cached_property
    def steps(self) -> Floats:
        """Column j is the move, in ``order``, to the next cell along direction j."""
        return np.asarray(self.spacing[:, None] * self.basis)

    def points(self, positions: NDArray[np.number]) -> Floats:
        """Coordinates u of positions measured in cells."""
        return np.asarray((self.origin + positions @ self.steps.T)[..., np.argsort(self.order)])

    def positions(self, u: Floats) -> Floats:
        return np.asarray(((u[..., list(self.order)] - self.origin) / self.spacing) @ self.inverse.T)

    def limits(self, space: Space) -> Floats:
        """The lower and upper limits of ``basis @ position``."""
        return np.asarray((space.bounds[:, list(self.order)] - self.origin) / self.spacing)

    def nearest(self, u: Floats, space: Space) -> Integers:
        """A cell in the prior's box near each point."""
        low, high = self.limits(space)
        along_axes = np.clip(np.rint(self.positions(u)) @ self.basis.T, low + 0.5, high - 0.5)
        return np.asarray(np.rint(np.rint(along_axes) @ self.inverse.T), dtype=np.int64)


def _along_ridge(factor: Floats) -> Integers:
    """For each axis, the whole step that advances one cell along it and best keeps to the ridge (Babai)."""
    basis = np.eye(len(factor), dtype=np.int64)
    for column in range(len(factor)):
        whitened = np.zeros(len(factor))
        for row in range(column, len(factor)):
            expected = factor[row] @ whitened
            if row > column:
                basis[row, column] = round(expected)
            whitened[row] = (basis[row, column] - expected) / factor[row, row]
    return basis
