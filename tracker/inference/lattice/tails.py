"""Posterior mass below a threshold, for sixteen fits at once.

A sharp threshold would make the answer jump as cells cross it. Each cell or subcell is instead shared
out by a smooth step as wide as the density's change across it, and the step is shifted to cancel the
bias of order spacing^2 that smoothing brings.
"""

import math

from covertrack.tracker.inference.lattice.interpolation import (
    LAGRANGE,
    OVERSHOOT,
    TERMS,
    differences,
    stencil,
)
from covertrack.tracker.inference.lattice.lanes import (
    Lanes,
    Mask,
    any_lane,
    exp,
    inline,
    inverse_root,
    load,
    splat,
    step,
    store,
    where,
)
from covertrack.tracker.inference.lattice.levels import END, Level, Singles

# The step's half-width, in cells, at which it is blind to the lattice's own period.
_WIDTH = 0.715
# Cells this far below the threshold, in ln density, need no subcells.
_MARGIN = 4.5
# Nor do cells this far below the peak, whatever the threshold.
_DEEPEST = -24.0
_UNRESOLVED = 8.0
_LINE_SUBCELLS = 4

_Numbers = tuple[float, ...]


@inline
def _share(gap: Lanes, square_width: Lanes) -> Lanes:
    """Rises from 0 to 1 as ``gap`` crosses the width. Its slope is a parabola of variance width^2 / 5."""
    x = min(max(gap * inverse_root(square_width + 1e-9), -1.0), 1.0)
    return 0.5 + x * (0.75 - 0.25 * x * x)


@inline
def _subcell_share(gap: Lanes, square_slope: Lanes, bend: Lanes) -> Lanes:
    shifted = gap - (square_slope + bend) * (_WIDTH**2 / 10)
    return _share(shifted, square_slope * _WIDTH**2)


@step
def line_summary(
    level: Level, values: Singles, threshold: Lanes, truth: Lanes, peak: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Tail, CDF at the truth, mean and sd of one parameter.

    ``truth`` and ``peak`` are positions. Moments are in cells from the peak, as wide as the peak's own.
    """
    total = below = left = first = second = splat(0)
    for cell in range(len(level.cells)):
        here = load(values, cell)
        active = here > _DEEPEST
        if not any_lane(active):
            continue
        member, before, count = stencil(level.neighbours, cell, 0)
        c1 = c2 = c3 = c4 = ceiling = splat(0)
        for j in range(count):
            rise, table = load(values, member + j) - here, LAGRANGE[before, count, j]
            c1, c2, ceiling = c1 + rise * table[1], c2 + rise * table[2], max(ceiling, rise)
            c3, c4 = c3 + rise * table[3], c4 + rise * table[TERMS - 1]
        quartic, centre = (here, c1, c2, c3, c4, ceiling + OVERSHOOT), level.cells[cell, 0]
        gap = threshold + level.stretch[cell] - here
        sums = _segments(level, cell, quartic, gap, truth - centre, centre - peak, _LINE_SUBCELLS)
        # A contour beside a summit is shorter than a subcell.
        summit = max(abs(gap), abs(c1 - level.tilt[0]) * 0.4) < abs(c2)
        if any_lane(summit):
            fine = _segments(level, cell, quartic, gap, truth - centre, centre - peak, 6 * _LINE_SUBCELLS)
            sums = (sums[0], where(summit, fine[1] / fine[0] * sums[0], sums[1]), sums[2], sums[3], sums[4])
        weight = where(active, 1, 0)
        total, below, left = total + sums[0] * weight, below + sums[1] * weight, left + sums[2] * weight
        first, second = first + sums[3] * weight, second + sums[4] * weight
    mean = first / total
    return below / total, left / total, mean, math.sqrt(max(second / total - mean * mean, 0.0))


@inline
def _segments(
    level: Level, cell: int, quartic: tuple[Lanes, ...], gap: Lanes, truth: Lanes, centre: Lanes, parts: int
) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes]:
    """A cell's mass, the parts of it below the threshold and before the truth, and its two moments."""
    here, c1, c2, c3, c4, ceiling = quartic
    tilt, low = level.tilt[0], -level.reach[cell, 0, 0]
    width = (level.reach[cell, 0, 1] - low) / parts
    total = below = left = first = second = splat(0)
    for part in range(parts):
        x = splat(low + (part + 0.5) * width)
        rise = min(x * (c1 + x * (c2 + x * (c3 + x * c4))), ceiling)
        slope = (c1 - tilt + x * (2 * c2 + x * (3 * c3 + x * 4 * c4))) * width
        mass = exp(here + rise) * width
        total += mass
        # On a line a straight ramp one subcell wide is exact to first order.
        shifted = gap + x * tilt - rise - (slope * slope + c2 * (2 * width * width)) * (1 / 24)
        below += mass * ramp(shifted * inverse_root(slope * slope + 1e-11))
        left += mass * ramp((truth - x) * (1 / width))
        distance = centre + x if tilt == 0 else _expm1((centre + x) * tilt) * (1 / tilt)
        first, second = first + mass * distance, second + mass * distance * distance
    return total, below, left, first, second


@inline
def ramp(x: Lanes) -> Lanes:
    return min(max(x + 0.5, 0.0), 1.0)


@inline
def _expm1(x: Lanes) -> Lanes:
    return where(abs(x) < 0.1, x * (1 + x * (0.5 + x * (1 / 6 + x * (1 / 24)))), exp(min(x, 40.0)) - 1)


@step
def plane_tail(level: Level, values: Singles, masses: Singles, threshold: Lanes, near_peak: Mask) -> Lanes:
    """The tail of two parameters, from quadratic subcells; more of them for a small contour near the peak."""
    total = below = splat(0)
    neighbours, reach, tilt = level.neighbours, level.reach, level.tilt
    tilts, plain = (float(tilt[0]), float(tilt[1])), tilt[0] == 0 and tilt[1] == 0
    for cell in range(len(level.cells)):
        here = load(values, cell)
        gap = threshold + level.stretch[cell] - here
        active = (gap < _MARGIN) & (here > _DEEPEST)
        whole = where(active, 0, load(masses, cell) * level.weights[cell])
        total, below = total + whole, below + whole
        if not any_lane(active):
            continue
        gx, cxx = differences(values, neighbours, cell, 0)
        gy, cyy = differences(values, neighbours, cell, 1)
        quadratic = (here, gx, gy, cxx, cyy, twist_at(level, values, cell, 0, 1, gy))
        left, right, down, up = reach[cell, 0, 0], reach[cell, 0, 1], reach[cell, 1, 0], reach[cell, 1, 1]
        sides = (float(left), float(right), float(down), float(up))
        if plain and left == right == down == up == 0.5:
            # The same sum, which compiles to half the instructions when these are constants.
            mass, under = _subcells(quadratic, gap, 2, (0.5, 0.5, 0.5, 0.5), (0.0, 0.0), False)
        else:
            mass, under = _subcells(quadratic, gap, 2, sides, tilts, True)
        summit = near_peak & (gap < 1.0)
        if any_lane(summit):
            finer = _subcells(quadratic, gap, 6, sides, tilts, True)
            mass, under = where(summit, finer[0], mass), where(summit, finer[1], under)
        total, below = total + where(active, mass, 0), below + where(active, under, 0)
    return below / total


@inline
def twist_at(level: Level, values: Singles, cell: int, first: int, second: int, slope: Lanes) -> Lanes:
    """A mixed derivative, given the slope along the second direction."""
    total, count = splat(0), 0
    for side in range(2):
        beside = level.neighbours[cell, first, side]
        if beside >= 0:
            total += (differences(values, level.neighbours, beside, second)[0] - slope) * (2 * side - 1)
            count += 1
    return total * (0.5 if count == 2 else 1.0)


@inline
def _subcells(
    quadratic: tuple[Lanes, ...], gap: Lanes, parts: int, reach: _Numbers, tilt: _Numbers, tilted: bool
) -> tuple[Lanes, Lanes]:
    """A cell's mass, and the part below the threshold, from ``parts`` subcells each way."""
    here, gx, gy, cxx, cyy, cxy = quadratic
    wx, wy = (reach[0] + reach[1]) / parts, (reach[2] + reach[3]) / parts
    ceiling = max(max(abs(gx) + cxx * 0.5, abs(gy) + cyy * 0.5), 0.0) + OVERSHOOT
    bend = cxx * (wx * wx) + cyy * (wy * wy)
    mass = under = splat(0)
    for i in range(parts):
        x = (i + 0.5) * wx - reach[0]
        across, along = x * (gx + cxx * (0.5 * x)), gy + cxy * x
        for j in range(parts):
            y = (j + 0.5) * wy - reach[2]
            rise = min(across + y * (along + cyy * (0.5 * y)), ceiling)
            sx, sy, left = gx + cxx * x + cxy * y, along + cyy * y, gap - rise
            if tilted:
                sx, sy, left = sx - tilt[0], sy - tilt[1], left + (x * tilt[0] + y * tilt[1])
            part = exp(here + rise)
            mass += part
            under += part * _subcell_share(left, sx * sx * (wx * wx) + sy * sy * (wy * wy), bend)
    return mass * (wx * wy), under * (wx * wy)


@step
def volume_tail(
    level: Level, values: Singles, masses: Singles, field: Singles, threshold: Lanes, width: Lanes
) -> Lanes:
    """The mass where a smooth field is below a threshold, in any dimension and without subcells."""
    total = below = splat(0)
    square = width * width * _WIDTH**2
    for cell in range(len(level.cells)):
        active = load(values, cell) > _DEEPEST
        if not any_lane(active):
            continue
        square_slope = product = bend = splat(0)
        for direction in range(level.cells.shape[1]):
            slope, curvature = differences(field, level.neighbours, cell, direction)
            rise, steepness = differences(values, level.neighbours, cell, direction)
            # Cells that a curved ridge crosses at random have no pattern to smooth away.
            slope = where(steepness > -_UNRESOLVED, slope, 0)
            square_slope, product = square_slope + slope * slope, product + slope * rise
            bend += where(steepness > -_UNRESOLVED, curvature, 0)
        shift = square * 0.1 * (product * inverse_root(1 + square * abs(product) * (1 / 35)) + bend)
        mass = where(active, load(masses, cell) * level.weights[cell], 0)
        total += mass
        below += mass * _share(threshold - load(field, cell) - shift, square * square_slope)
    return below / total


@step
def summit_mass(level: Level, values: Singles, threshold: Lanes, wanted: Mask, rows: Singles) -> Lanes:
    """The mass above a threshold, from quadratic subcells in any dimension.

    It is for contours only a cell or two across, and too slow for larger ones. ``rows`` is scratch.
    """
    size, total = level.cells.shape[1], splat(0)
    for cell in range(len(level.cells)):
        here = load(values, cell)
        gap = threshold + level.stretch[cell] - here
        active = wanted & (gap < 2.5)
        if not any_lane(active):
            continue
        # Row i holds the slope along direction i, and row size (i + 1) + j a second derivative.
        ceiling = splat(0)
        for i in range(size):
            slope, bend = differences(values, level.neighbours, cell, i)
            ceiling = max(ceiling, abs(slope) + bend * 0.5)
            store(rows, i, slope)
            store(rows, size * (i + 1) + i, bend)
            for j in range(i):
                twist = twist_at(level, values, cell, j, i, slope)
                store(rows, size * (i + 1) + j, twist)
                store(rows, size * (j + 1) + i, twist)
        for corner in range(1 << size):
            rise = square_slope = bend = splat(0)
            volume, shift = 1.0, 0.0
            for i in range(size):
                x, width = _half(level, cell, i, corner)
                slope = load(rows, i)
                for j in range(size):
                    slope += load(rows, size * (i + 1) + j) * _half(level, cell, j, corner)[0]
                rise += (slope + load(rows, i)) * (0.5 * x)
                slope = (slope - level.tilt[i]) * width
                square_slope, bend = square_slope + slope * slope, bend + load(rows, size * (i + 1) + i) * width * width
                volume, shift = volume * width, shift + x * level.tilt[i]
            rise = min(rise, ceiling + OVERSHOOT)
            above = 1 - _subcell_share(gap + shift - rise, square_slope, bend)
            total += where(active, exp(here + rise) * above * volume, 0)
    return total


@inline
def _half(level: Level, cell: int, direction: int, corner: int) -> tuple[float, float]:
    """The centre and width of the half of a cell that one bit of ``corner`` chooses."""
    before = level.reach[cell, direction, 0]
    width = 0.5 * (before + level.reach[cell, direction, 1])
    return ((corner >> direction & 1) + 0.5) * width - before, width


@step
def roughness(level: Level, values: Singles, masses: Singles, direction: int, limit: float) -> tuple[Lanes, Lanes]:
    """Two sums over the mass of how coarse the cells are along a direction.

    The first is of the fourth power of the second difference over its limit, so that a narrow part counts
    though it holds little mass. For a Gaussian that difference is (spacing / sd)^2. The second is over
    the cells where the lattice ends, which must also resolve the slope.
    """
    inside = ends = splat(0)
    for cell in range(len(level.cells)):
        active = load(values, cell) > -9.0
        if any_lane(active):
            slope, bend = differences(values, level.neighbours, cell, direction)
            mass, ratio = where(active, load(masses, cell), 0), min(abs(bend) * (1 / limit), 6.0)
            square = ratio * ratio
            inside += mass * (square * square)
            if level.neighbours[cell, direction, 0] == END or level.neighbours[cell, direction, 1] == END:
                ends += mass * min(abs(bend) + slope * slope, 20.0)
    return inside, ends
