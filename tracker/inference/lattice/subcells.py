"""The points at which derived parameters are evaluated: the cells of one level, whole or divided."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.inference.lattice.interpolation import heights_at, new_patch
from covertrack.tracker.inference.lattice.levels import END, Indices, Level, keys_of, neighbours_of
from covertrack.tracker.inference.lattice.sources import filling_lanes
from covertrack.tracker.inference.lattice.summaries import Lattice
from covertrack.tracker.inference.lattice.target import Target
from covertrack.tracker.streams import even_points

MOST_POINTS = 1_200_000
_PARTS = [2**power for power in range(1, 10)]
# Cells that are less likely than this may be left out.
_NEEDED = np.exp(-10.0)
# Points that find the allowed share of a subcell that a wall cuts.
_SAMPLES = 32
# The fourth difference, over the first, below which interpolation is good to a thousandth of a step.
_SMOOTH = 0.02


@dataclass(frozen=True)
class Subcells:
    """A rule for integrating over a level.

    Attributes
    ----------
    hosts, offsets : (n,) and (n, k)
        The cell whose polynomial gives the density at each point, and the way there from its centre.
    u : (n, n_parameters)
        The points themselves, all inside the prior.
    """

    parts: int
    hosts: Integers
    offsets: Floats
    volumes: Floats
    neighbours: Indices
    u: Floats


def slopes_of(values: Floats, neighbours: Indices) -> Floats:
    """The change per step along each direction, (n, k). Its size does not cancel across a peak or a fold."""
    slopes = np.empty(neighbours.shape[:2])
    for direction, beside in enumerate(neighbours.transpose(1, 0, 2)):
        with np.errstate(invalid="ignore"):
            rises = values[beside.clip(0)] - values[:, None]
        known = (beside >= 0) & np.isfinite(rises)
        before, after = np.where(known, rises, 0).T
        slopes[:, direction] = np.copysign(abs(before) + abs(after), after - before) / known.sum(axis=1).clip(1)
    return slopes


@dataclass(frozen=True)
class Footing:
    """One level of one sheet.

    Attributes
    ----------
    owners
        For each cell of the sheet, the cell of the level that it is summed into.
    examples
        For each cell of the level, the most likely of those.
    """

    lattice: Lattice
    target: Target
    sheet: int
    index: int
    owners: Integers
    examples: Integers

    @classmethod
    def of(cls, lattice: Lattice, target: Target, sheet: int, index: int) -> Self:
        levels, by_depth = lattice.sheets[sheet].layout.levels, np.argsort(lattice.sheets[sheet].depth)

        def owners(at: int) -> Integers:
            return levels[at].parents[owners(levels[at].source)].astype(np.int64) if at else np.arange(len(by_depth))

        firsts = np.unique(owners(index)[by_depth], return_index=True)[1]
        return cls(lattice, target, sheet, index, owners(index), by_depth[firsts])

    @property
    def level(self) -> Level:
        return self.lattice.sheets[self.sheet].layout.levels[self.index]

    @cached_property
    def importance(self) -> Floats:
        """Roughly, the greatest density that any fit has in each cell."""
        return np.asarray(np.exp(-self.lattice.sheets[self.sheet].depth[self.examples].clip(0, 100)))

    @property
    def divisions(self) -> list[int]:
        """The numbers of parts worth trying, in turn. Whole cells are too coarse for most marginals, but cheap."""
        size, needed = len(self.level.tilt), np.count_nonzero(self.importance > _NEEDED)
        affordable = [parts for parts in _PARTS if needed * parts**size <= MOST_POINTS]
        return affordable if size <= 2 and len(affordable) > 1 else [1, *affordable]

    def interpolate(self, values: Floats, u: Floats) -> Floats:
        """Values at the cells, carried to points u. Not finite near a cell where they are not smooth."""
        level, finite = self.level, values[np.isfinite(values)]
        origin, scale = finite[abs(finite).argmin()], np.ptp(finite)
        scaled = np.where(np.isfinite(values), (values - origin) / scale, np.nan)
        steps, is_rough = abs(slopes_of(scaled, level.neighbours)).max(axis=1), np.zeros(len(values), dtype=bool)
        for beside in level.neighbours.transpose(1, 2, 0):
            bends = scaled
            for _ in range(2):
                bends = np.where(beside >= 0, bends[beside], np.nan).sum(axis=0) - 2 * bends
            is_rough |= abs(bends) > _SMOOTH * steps
        table = np.where(is_rough, np.nan, scaled).astype(np.float32)[:, None].copy()
        # Padded, so that no row's rounding depends on how many rows there are.
        positions = self.lattice.sheets[self.sheet].grid.positions(u[filling_lanes(len(u))])
        heights, flat = np.empty(len(positions)), level._replace(stretch=np.zeros_like(level.stretch))
        heights_at(flat, table, np.ascontiguousarray(positions), new_patch(), heights)
        return np.asarray(origin + scale * heights[: len(u)])

    def faces(self) -> Floats:
        """Points u just inside the walls at which the level ends."""
        hosts, directions, sides = np.nonzero(self.level.neighbours == END)
        # Bisection leaves a constraint's place uncertain by a thousandth of a cell.
        reach = self.level.reach[hosts, directions, sides] - 0.002
        u, inside = self._place(hosts, np.eye(len(self.level.tilt))[directions] * (reach * (2 * sides - 1))[:, None])
        return u[inside]

    def divided(self, parts: int) -> Subcells:
        """Each cell in ``parts`` along each direction. If that makes too many, the least likely cells are left out."""
        level = self.level
        if parts == 1:
            u, volumes = self.lattice.sheets[self.sheet].points[self.examples], level.reach.sum(axis=2).prod(axis=1)
            return Subcells(1, np.arange(len(u)), np.zeros(level.cells.shape), volumes, level.neighbours, u)
        hosts, cells = self._fine_cells(parts)
        offsets, neighbours = (cells + 0.5) / parts - 0.5 - level.cells[hosts], neighbours_of(cells)
        u, inside = self._place(hosts, offsets)
        volumes = inside.astype(float)
        cut = np.flatnonzero(((inside[neighbours] != inside[:, None, None]) & (neighbours >= 0)).any(axis=(1, 2)))
        # Each is moved to the centre of the part of it that is allowed.
        shifts = (even_points(_SAMPLES // 2, cells.shape[1]) - 0.5) / parts
        shifts = np.concatenate([shifts, -shifts])
        allowed = np.column_stack([self._place(hosts[cut], offsets[cut] + shift)[1] for shift in shifts])
        offsets[cut] += allowed @ shifts / allowed.sum(axis=1, keepdims=True).clip(1)
        u[cut], inside[cut] = self._place(hosts[cut], offsets[cut])
        volumes[cut] = allowed.mean(axis=1)
        kept = inside & (volumes > 0)
        return Subcells(parts, hosts[kept], offsets[kept], volumes[kept], neighbours_of(cells[kept]), u[kept])

    def _fine_cells(self, parts: int) -> tuple[Integers, Integers]:
        """Hosts, and subcells in lexical order. They include those of the cells whose centres lie beyond a wall."""
        level, size = self.level, len(self.level.tilt)
        chosen = np.argsort(-self.importance, kind="stable")[: MOST_POINTS // parts**size]
        rows, directions, sides = np.nonzero(level.neighbours[chosen] < 0)
        rows = chosen[rows]
        moves = np.eye(size, dtype=np.int64)[directions] * (2 * sides - 1)[:, None]
        beyond = ~self._place(rows, moves.astype(float))[1]
        hosts = np.concatenate([chosen, rows[beyond]]).repeat(parts**size)
        coarse = np.concatenate([level.cells[chosen], (level.cells[rows] + moves)[beyond]])
        cells = (coarse[:, None] * parts + np.argwhere(np.ones((parts,) * size))).reshape(-1, size)
        nearest = np.argsort(((cells - (level.cells[hosts] + 0.5) * parts + 0.5) ** 2).sum(axis=1), kind="stable")
        distinct = nearest[np.unique(keys_of(cells)[nearest], return_index=True)[1]]
        return hosts[distinct], cells[distinct]

    def _place(self, hosts: Integers, offsets: Floats) -> tuple[Floats, Booleans]:
        """Points u at offsets from some cells, and which have support. Parameters summed out take any allowed value."""
        sheet, space, target = self.lattice.sheets[self.sheet], self.lattice.space, self.target
        kept = slice(self.level.first, self.level.first + offsets.shape[1])
        u, summed = sheet.points[self.examples[hosts]], np.delete(sheet.grid.order, kept)
        u[:, sheet.grid.order[kept]] += offsets @ sheet.grid.steps[kept, kept].T
        inside = target.supports(u, ask_model=False)
        for landmark in space.coordinates(self.lattice.landmarks) if len(summed) and len(sheet.walls) else ():
            rows = np.flatnonzero(~inside & space.contains(u))
            u[rows[:, None], summed] = landmark[summed]
            inside[rows] = target.supports(u[rows], ask_model=False)
        if target.supports(sheet.walls[:, 1], ask_model=False).any():
            # The model ends the lattice somewhere, and only the outermost cells can reach past that.
            outermost = inside & (self.level.neighbours[hosts] < 0).any(axis=(1, 2))
            inside[outermost] = target.supports(u[outermost], ask_model=True)
        return u, inside
