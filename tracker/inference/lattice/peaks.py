"""The peak of the interpolated posterior, by Newton's method within the prior's box."""

from typing import NamedTuple

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.lattice.interpolation import SIZES, Patch, evaluate, fit_patch, locate, recentre
from covertrack.tracker.inference.lattice.lanes import step
from covertrack.tracker.inference.lattice.levels import Level, Singles


class Box(NamedTuple):
    """The prior's edges, ``low <= basis @ position <= high``, and room for the linear algebra."""

    basis: Floats
    inverse: Floats
    low: Floats
    high: Floats
    system: Floats
    scratch: Floats


@step
def climb(level: Level, values: Singles, lane: int, box: Box, patch: Patch, position: Floats) -> float:
    """Move a position from the highest cell to the peak, and return ln density there."""
    dimensions, offset, move = len(position), patch.offset, box.scratch[0]
    height, ceiling, refit = -np.inf, 0.0, True
    for _ in range(30):
        if refit:
            cell = locate(level, position, offset)
            if cell < 0:
                break
            ceiling = fit_patch(level, values, lane, cell, patch)
            recentre(patch, dimensions, offset)
            height = patch.coefficients[0]
        else:
            recentre(patch, dimensions, move)
        _newton_step(box, patch, position)
        gain = evaluate(patch, dimensions, move) - height
        for _ in range(5):
            if not gain >= 0:
                for k in range(dimensions):
                    move[k] *= 0.3
                gain = evaluate(patch, dimensions, move) - height
        if not gain >= 0:
            break
        height, refit = height + gain, False
        for k in range(dimensions):
            position[k] += move[k]
            offset[k] += move[k]
            refit |= abs(offset[k]) > 1.2
        if gain < 1.5e-3:
            break
    return min(height, ceiling)


@step
def _newton_step(box: Box, patch: Patch, position: Floats) -> None:
    """Leave in the first row of the scratch a step of at most one cell that stays in the box."""
    size, system, scratch = len(position), box.system, box.scratch
    # Work along the parameters' own axes, where an edge pins one coordinate.
    for a in range(size):
        for b in range(size + 1):
            system[a, b] = 0
    for i in range(size):
        slope = patch.coefficients[SIZES[size - 1 - i]]
        for a in range(i + 1):
            system[a, size] += box.inverse[i, a] * slope
        for j in range(i + 1):
            bend = patch.coefficients[SIZES[size - 1 - i] + SIZES[size - 1 - j]]
            for a in range(i + 1):
                for b in range(j + 1):
                    term = box.inverse[i, a] * bend * box.inverse[j, b]
                    system[a, b] -= term
                    system[b, a] -= term
    for a in range(size):
        at = 0.0
        for k in range(a + 1):
            at += box.basis[a, k] * position[k]
        scratch[1, a] = at
        if (box.high[a] - at if system[a, size] > 0 else at - box.low[a]) < 1e-3:
            system[a, a] = 1e30
    for a in range(size - 1, -1, -1):
        system[a, a] = max(abs(system[a, a]), 1e-6)
        for b in range(a):
            ratio = system[b, a] / system[a, a]
            system[b, size] -= ratio * system[a, size]
            for c in range(a):
                system[b, c] -= ratio * system[a, c]
    scale = 1.0
    for a in range(size):
        change = system[a, size]
        for b in range(a):
            change -= system[a, b] * scratch[2, b]
        change /= system[a, a]
        room = max(box.high[a] - scratch[1, a] if change > 0 else scratch[1, a] - box.low[a], 0.0)
        scratch[2, a] = change if room >= 1e-3 else 0.0
        if room >= 1e-3:
            scale = min(scale, room / abs(change))
        scratch[0, a] = 0
        for b in range(a + 1):
            scratch[0, a] += box.inverse[a, b] * scratch[2, b]
        scale = min(scale, 1 / abs(scratch[0, a]))
    for a in range(size):
        scratch[0, a] *= scale
