"""The cells of a lattice, and of the marginals that summing it gives."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker.arrays import Floats, Integers

Singles = NDArray[np.float32]
Indices = NDArray[np.int32]

MOST_DIMENSIONS = 4
# In place of a neighbour: none was kept, or the prior or the model ends in this direction.
ABSENT, END = -1, -2


class Level(NamedTuple):
    """The n cells of the joint posterior or of one marginal, in k dimensions and lexical order.

    Attributes
    ----------
    cells : (n, k)
    neighbours, reach : (n, k, 2)
        The cell before and after along each direction, and how far this one extends towards it.
    weights : (n,)
        Quadrature weights, which are one away from the ends.
    stretch, tilt : (n,) and (k,)
        ln of a cell's volume in the parameters themselves, and its change per step.
    first
        Which of the lattice's directions is this level's first.
    source, parents, shares
        The level that is summed to give this one; for each of its cells, the cell here and a weight.
    """

    cells: Indices
    neighbours: Indices
    reach: Singles
    weights: Singles
    stretch: Singles
    tilt: Singles
    first: int
    source: int
    parents: Indices
    shares: Singles


def key_steps(dimensions: int) -> Integers:
    """What a step along each direction adds to a cell's key. Keys sort as their cells do."""
    return np.asarray(2 ** (60 // dimensions * np.arange(dimensions - 1, -1, -1)), dtype=np.int64)


def keys_of(cells: NDArray[np.integer]) -> Integers:
    return np.asarray(cells @ key_steps(cells.shape[1]), dtype=np.int64)


def find(keys: Integers, wanted: Integers) -> Integers:
    """Where each wanted key lies among sorted ones, or ABSENT."""
    if not len(keys):
        return np.full(wanted.shape, ABSENT)
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[places] == wanted, places, ABSENT)


def neighbours_of(cells: NDArray[np.integer]) -> Indices:
    keys = keys_of(cells)
    neighbours = np.full((*cells.shape, 2), ABSENT, dtype=np.int32)
    for direction, step in enumerate(key_steps(cells.shape[1])):
        after = neighbours[:, direction, 1] = find(keys, keys + step)
        linked = np.flatnonzero(after >= 0)
        neighbours[after[linked], direction, 0] = linked
    return neighbours


def line_weights(neighbours: Indices, reach: Singles, direction: int) -> Floats:
    """The midpoint rule along one direction, corrected at its ends to fourth order (Euler-Maclaurin)."""
    weights = np.ones(len(neighbours))
    for side in (0, 1):
        inward = neighbours[:, direction, 1 - side]
        last = np.flatnonzero(neighbours[:, direction, side] == END)
        second = inward[last]
        third = np.where(second >= 0, inward[second], ABSENT)
        extent = reach[last, direction, side].astype(float)
        # The correction is a f + b f' + c f'' at the last cell, with derivatives taken inwards.
        a = extent - 0.5
        b = np.where(second >= 0, (0.25 - extent**2) / 2 - 1 / 24, 0)
        c = np.where(third >= 0, (extent**3 - 0.125) / 6 + 1 / 48 - b / 2, 0)
        for cells, change in ((last, a - b + c), (second, b - 2 * c), (third, c)):
            weights[cells[cells >= 0]] += change[cells >= 0]
    return weights


def build_levels(
    cells: Integers, neighbours: Indices, reach: Singles, stretch: Floats, both_margins: bool
) -> tuple[Level, ...]:
    """The joint level, then the marginals of ever fewer leading directions.

    Parameters
    ----------
    stretch : (k, k)
        For each parameter, how ln of its Jacobian changes per step along each direction.
    both_margins
        Also the marginal of the second of two directions, which must not be sheared.
    """
    dimensions = cells.shape[1]
    unused = np.empty(0)
    levels = [_level(cells, neighbours, reach, stretch, 0, 0, unused, unused)]
    for kept in range(dimensions - 1, 0, -1):
        levels.append(_marginal(levels, len(levels) - 1, slice(0, kept), kept, stretch))
    if both_margins:
        levels.append(_marginal(levels, 0, slice(1, 2), 0, stretch))
    # A cell weighs what it passes on to its marginal, times what that one weighs.
    for index in range(dimensions - 1, 0, -1):
        below = levels[index]
        levels[index - 1].weights[:] = below.shares * below.weights[below.parents]
    return tuple(levels)


def plain_level(cells: NDArray[np.integer]) -> Level:
    """Cells in lexical order, of equal volume and with no ends."""
    neighbours, unused = neighbours_of(cells), np.empty(0)
    reach, flat = np.full(neighbours.shape, 0.5, dtype=np.float32), np.zeros((cells.shape[1],) * 2)
    return _level(cells, neighbours, reach, flat, 0, 0, unused, unused)


def _marginal(levels: list[Level], source: int, kept: slice, summed: int, stretch: Floats) -> Level:
    above = levels[source]
    _, examples, parents = np.unique(keys_of(above.cells[:, kept]), return_index=True, return_inverse=True)
    cells = above.cells[examples, kept]
    neighbours = neighbours_of(cells)
    reach = np.full(neighbours.shape, 0.5, dtype=np.float32)
    rows, directions, sides = np.nonzero(above.neighbours[:, kept] == END)
    ends = (parents[rows], directions, sides)
    is_open = neighbours[ends] < 0
    reach[ends] = np.where(is_open, above.reach[:, kept][rows, directions, sides], 0.5)
    neighbours[ends] = np.where(is_open, END, neighbours[ends])
    shares = line_weights(above.neighbours, above.reach, summed)
    return _level(cells, neighbours, reach, stretch, kept.start, source, parents, shares)


def _level(
    cells: NDArray[np.integer],
    neighbours: Indices,
    reach: Singles,
    stretch: Floats,
    first: int,
    source: int,
    parents: NDArray[np.number],
    shares: Floats,
) -> Level:
    kept = slice(first, first + cells.shape[1])
    tilt = stretch[kept, kept].sum(axis=0)
    weights = line_weights(neighbours, reach, 0) if cells.shape[1] == 1 else np.ones(len(cells))
    return Level(
        np.ascontiguousarray(cells, dtype=np.int32),
        neighbours,
        reach,
        weights.astype(np.float32),
        (cells @ tilt).astype(np.float32),
        tilt.astype(np.float32),
        first,
        source,
        parents.astype(np.int32),
        shares.astype(np.float32),
    )
