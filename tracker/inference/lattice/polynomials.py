"""Polynomials around a cell for all lanes at once: quartic along each direction, and bilinear in each pair."""

import numpy as np

from covertrack.tracker.inference.lattice.interpolation import LAGRANGE, OVERSHOOT, stencil
from covertrack.tracker.inference.lattice.lanes import Lanes, inline, load, splat, store
from covertrack.tracker.inference.lattice.levels import MOST_DIMENSIONS, Level, Singles
from covertrack.tracker.inference.lattice.tails import twist_at

_LAGRANGE = LAGRANGE.astype(np.float32)
# Direction i has four rows of powers, and then its twist with each earlier direction.
_ROWS_EACH = 4 + MOST_DIMENSIONS
ROWS = _ROWS_EACH * MOST_DIMENSIONS


@inline
def fit_lanes(level: Level, values: Singles, cell: int, rows: Singles) -> Lanes:
    """Leave in ``rows`` the polynomial for the rise of the values from a cell. Returns the most that it may rise."""
    here, ceiling = load(values, cell), splat(OVERSHOOT)
    for i in range(level.cells.shape[1]):
        member, before, count = stencil(level.neighbours, cell, i)
        c1 = c2 = c3 = c4 = highest = splat(0)
        for j in range(count):
            rise, table = load(values, member) - here, _LAGRANGE[before, count, j]
            c1, c2, c3, c4 = c1 + rise * table[1], c2 + rise * table[2], c3 + rise * table[3], c4 + rise * table[4]
            member, highest = level.neighbours[member, i, 1], max(highest, rise)
        for power, coefficient in enumerate((c1, c2, c3, c4)):
            store(rows, _ROWS_EACH * i + power, coefficient)
        for j in range(i):
            store(rows, _ROWS_EACH * i + 4 + j, twist_at(level, values, cell, j, i, c1))
        ceiling += highest
    return ceiling


@inline
def rise_at(rows: Singles, offset: Singles) -> Lanes:
    rise = splat(0)
    # A fixed count lets the compiler unroll both loops.
    for i in range(MOST_DIMENSIONS):
        if i < len(offset):
            x, at = splat(offset[i]), _ROWS_EACH * i
            slope = load(rows, at) + x * (load(rows, at + 1) + x * (load(rows, at + 2) + x * load(rows, at + 3)))
            for j in range(i):
                slope += load(rows, at + 4 + j) * offset[j]
            rise += slope * x
    return rise
