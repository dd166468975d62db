"""Polynomials through the log density at neighbouring cells. Positions are in cells."""

from typing import NamedTuple

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.inference.lattice.lanes import Lanes, inline, kernel, load, splat, step
from covertrack.tracker.inference.lattice.levels import MOST_DIMENSIONS, Indices, Level, Singles

TERMS = 5
SIZES = TERMS ** np.arange(MOST_DIMENSIONS + 1)
# Beside a cliff a polynomial overshoots, so it may rise only this far above the values it joins.
OVERSHOOT = 1.0
_FARTHEST = 3.0


def _lagrange_table() -> Floats:
    """``[before, count, j, p]``: what the j-th of ``count`` values in a row adds to the coefficient of x^p."""
    table = np.zeros((TERMS, TERMS + 1, TERMS, TERMS))
    for count in range(1, TERMS + 1):
        for before in range(count):
            powers = np.vander(np.arange(count) - before, increasing=True)
            table[before, count, :count, :count] = np.linalg.inv(powers).T
    return table


LAGRANGE = _lagrange_table()


class Patch(NamedTuple):
    """Room for the polynomial around one cell of one lane, of degree four along each direction."""

    coefficients: Floats
    partial: Floats
    members: Integers
    stencils: Integers
    offset: Floats


def new_patch() -> Patch:
    size = SIZES[-1]
    members, stencils = np.zeros(2 * size, dtype=np.int64), np.zeros((size, 2), dtype=np.int64)
    return Patch(np.zeros(size), np.zeros(2 * size), members, stencils, np.zeros(MOST_DIMENSIONS))


@inline
def differences(values: Singles, neighbours: Indices, cell: int, direction: int) -> tuple[Lanes, Lanes]:
    """The first and second derivative along one direction, one-sided where they must be."""
    before, after = neighbours[cell, direction, 0], neighbours[cell, direction, 1]
    here = load(values, cell)
    if before >= 0 and after >= 0:
        low, high = load(values, before), load(values, after)
        return (high - low) * 0.5, (high - here) + (low - here)
    near, side = (after, 1) if after >= 0 else (before, 0)
    if near < 0:
        return splat(0), splat(0)
    rise, far = load(values, near) - here, neighbours[near, direction, side]
    bend = load(values, far) - load(values, near) - rise if far >= 0 else splat(0)
    return (rise - bend * 0.5) * (2 * side - 1), bend


@inline
def stencil(neighbours: Indices, cell: int, direction: int) -> tuple[int, int, int]:
    """Up to five cells in a row around one: the first, how many precede this one, and how many in all."""
    earlier, later = neighbours[cell, direction, 0], neighbours[cell, direction, 1]
    if min(earlier, later) >= 0 and min(neighbours[earlier, direction, 0], neighbours[later, direction, 1]) >= 0:
        return neighbours[earlier, direction, 0], 2, TERMS
    first, last, before, after = cell, cell, 0, 0
    for _ in range(TERMS - 1):
        earlier, later = neighbours[first, direction, 0], neighbours[last, direction, 1]
        if earlier >= 0 and (before <= after or later < 0):
            first, before = earlier, before + 1
        elif later >= 0:
            last, after = later, after + 1
    return first, before, before + after + 1


@step
def locate(level: Level, position: Floats, offset: Floats) -> int:
    """The cell nearest a position, or -1 if none is near. Sets the offset from its centre."""
    cells, dimensions = level.cells, level.cells.shape[1]
    best, least = -1, _FARTHEST**2
    # A sheared step can cross the prior's edge, so beside one the nearest cell may lie in another row.
    for attempt in range(1 << (dimensions - 1)):
        cell, square = _search(level, position, attempt), 0.0
        for direction in range(dimensions):
            square += (position[level.first + direction] - cells[cell, direction]) ** 2
        if square < least:
            best, least = cell, square
        if least <= 0.25 * dimensions:
            break
    for direction in range(dimensions):
        offset[direction] = position[level.first + direction] - cells[best, direction]
    return best


@inline
def _search(level: Level, position: Floats, other_way: int) -> int:
    """Round each coordinate in turn to one that exists, the other way if its bit is set."""
    cells, low, high, found = level.cells, 0, len(level.cells), 0
    for direction in range(cells.shape[1]):
        x = position[level.first + direction]
        if other_way >> direction & 1:
            x += 1 if x > np.rint(x) else -1
        found = min(_first_from(cells, direction, low, high, x - 0.5), high - 1)
        if found > low and x - cells[found - 1, direction] < cells[found, direction] - x:
            found -= 1
        if direction < cells.shape[1] - 1:
            low = _first_from(cells, direction, low, found, cells[found, direction] - 0.5)
            high = _first_from(cells, direction, found, high, cells[found, direction] + 0.5)
    return found


@inline
def _first_from(cells: Indices, direction: int, low: int, high: int, x: float) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if cells[middle, direction] < x else (low, middle)
    return low


@step
def _grow_tree(level: Level, cell: int, patch: Patch) -> tuple[int, int]:
    """The children of member m, from 5 m + 1 on, are its stencil along the next direction.

    Returns where the leaves start, and how many there are.
    """
    members, stencils = patch.members, patch.stencils
    members[0], start, width = cell, 0, 1
    for direction in range(level.cells.shape[1]):
        for parent in range(start, start + width):
            member, stencils[parent, 0], count = stencil(level.neighbours, members[parent], direction)
            stencils[parent, 1] = count
            for j in range(TERMS):
                members[TERMS * parent + 1 + j] = member
                if j + 1 < count:
                    member = level.neighbours[member, direction, 1]
        start, width = start + width, width * TERMS
    return start, width


@step
def fit_patch(level: Level, values: Singles, lane: int, cell: int, patch: Patch) -> float:
    """Fit ln density, per unit of the parameters themselves, around a cell. Returns its ceiling."""
    members, stencils, coefficients = patch.members, patch.stencils, patch.coefficients
    dimensions = level.cells.shape[1]
    start, width = _grow_tree(level, cell, patch)
    ceiling = -np.inf
    for leaf in range(width):
        member = members[start + leaf]
        coefficients[leaf] = values[member, lane] - level.stretch[member]
        ceiling = max(ceiling, coefficients[leaf])
    stride = 1
    for _ in range(dimensions):
        width //= TERMS
        start -= width
        for line in range(width):
            for index in range(line * TERMS * stride, (line * TERMS + 1) * stride):
                _to_powers(coefficients, index, stride, stencils[start + line, 0], stencils[start + line, 1])
        stride *= TERMS
    return ceiling + OVERSHOOT


@inline
def _to_powers(values: Floats, start: int, stride: int, before: int, count: int) -> None:
    a, b, c, d, e = _five(values, start, stride)
    if before == 2 and count == TERMS:
        near, far = b + d - 2 * c, a + e - 2 * c
        values[start] = c
        values[start + stride] = (8 * (d - b) - (e - a)) * (1 / 12)
        values[start + 2 * stride] = (16 * near - far) * (1 / 24)
        values[start + 3 * stride] = ((e - a) - 2 * (d - b)) * (1 / 12)
        values[start + 4 * stride] = (far - 4 * near) * (1 / 24)
        return
    for power in range(TERMS):
        table = LAGRANGE[before, count, :, power]
        total = table[0] * a + table[1] * b + table[2] * c + table[3] * d + table[4] * e
        values[start + power * stride] = total


@step
def evaluate(patch: Patch, dimensions: int, offset: Floats) -> float:
    source = patch.coefficients
    for direction in range(dimensions - 1, -1, -1):
        x, width = offset[direction], SIZES[direction]
        for line in range(width):
            a, b, c, d, e = _five(source, TERMS * line, 1)
            patch.partial[line] = a + x * b + x * x * (c + x * d + x * x * e)
        source = patch.partial
    return float(patch.partial[0])


@step
def recentre(patch: Patch, dimensions: int, offset: Floats) -> None:
    """Expand the polynomial about another point, so that its low coefficients are the derivatives there."""
    values = patch.coefficients
    for direction in range(dimensions):
        x, stride = offset[direction], SIZES[dimensions - 1 - direction]
        for line in range(SIZES[direction]):
            for start in range(line * TERMS * stride, (line * TERMS + 1) * stride):
                a, b, c, d, e = _five(values, start, stride)
                ex = e * x
                values[start] = a + x * (b + x * (c + x * (d + ex)))
                values[start + stride] = b + x * (2 * c + x * (3 * d + 4 * ex))
                values[start + 2 * stride] = c + x * (3 * d + 6 * ex)
                values[start + 3 * stride] = d + 4 * ex


@inline
def _five(values: Floats, start: int, stride: int) -> tuple[float, float, float, float, float]:
    # Unsigned indices spare Numba's test for negative ones.
    at, by = np.uint64(start), np.uint64(stride)
    return (
        values[at],
        values[at + by],
        values[at + by + by],
        values[at + by * np.uint64(3)],
        values[at + by * np.uint64(4)],
    )


@step
def height_at(level: Level, values: Singles, position: Floats, patch: Patch) -> Lanes:
    """ln density at one position, per unit of the parameters; very low off the lattice."""
    cell = locate(level, position, patch.offset)
    if cell < 0:
        return splat(-1e6)
    start, width = _grow_tree(level, cell, patch)
    weights = patch.partial
    weights[0], first = 1, 0
    for direction in range(level.cells.shape[1]):
        x = patch.offset[direction]
        for parent in range(first, first + SIZES[direction]):
            table = LAGRANGE[patch.stencils[parent, 0], patch.stencils[parent, 1]]
            for j in range(TERMS):
                a, b, c, d, e = _five(table[j], 0, 1)
                weights[TERMS * parent + 1 + j] = weights[parent] * (a + x * b + x * x * (c + x * d + x * x * e))
        first += SIZES[direction]
    here = load(values, cell) - level.stretch[cell]
    rise = ceiling = splat(0)
    for leaf in range(start, start + width):
        change = load(values, patch.members[leaf]) - level.stretch[patch.members[leaf]] - here
        rise, ceiling = rise + change * weights[leaf], max(ceiling, change)
    return here + min(rise, ceiling + OVERSHOOT)


@kernel
def heights_at(level: Level, values: Singles, positions: Floats, patch: Patch, heights: Floats) -> None:
    """ln density of the first lane at many positions. Runs of them in one cell share its polynomial."""
    fitted, ceiling = -1, 0.0
    # Typed as the other caller's lane is, so that Numba compiles fit_patch once.
    lane = min(len(positions), 0)
    for row in range(len(positions)):
        cell = locate(level, positions[row], patch.offset)
        if cell >= 0 and cell != fitted:
            fitted, ceiling = cell, fit_patch(level, values, lane, cell, patch)
        heights[row] = min(evaluate(patch, level.cells.shape[1], patch.offset), ceiling) if cell >= 0 else -np.inf
