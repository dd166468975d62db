"""The marginal of derived parameters, for sixteen fits at once.

Each point's mass is spread over the nodes near its image by a cubic B-spline, which hides the lattice's period.
The smoothing is then undone as if ln density were quadratic around each node. Doing the same with twice the
smoothing gives a second answer, whose distance from the first measures the error.
"""

import math
from typing import NamedTuple

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.lattice.interpolation import Patch, differences, height_at
from covertrack.tracker.inference.lattice.kernel import Layout, Source, Workspace, fill_levels
from covertrack.tracker.inference.lattice.lanes import (
    LANES,
    Lanes,
    any_lane,
    exp,
    inline,
    inverse_root,
    kernel,
    load,
    splat,
    step,
    store,
    where,
)
from covertrack.tracker.inference.lattice.levels import Indices, Level, Singles
from covertrack.tracker.inference.lattice.nodes import Nodes
from covertrack.tracker.inference.lattice.polynomials import fit_lanes, rise_at
from covertrack.tracker.inference.lattice.sharpening import Fields, sharpen
from covertrack.tracker.inference.lattice.tails import ramp

# Rows of the output. The last three have one for narrow smoothing, then one for wide.
UNDEFINED, OMITTED, CENTRE, MEAN, SD, FAINT_VARIANCE, MOVED, RIM_MASS, RIM_VARIANCE = range(9)
TAIL, CDF, DOUBT, OUTPUTS = range(9, 16, 2)

_DEEPEST, _FAINT = -19.0, -11.0
_NO_MASS = 1e-10
# Smoothing lowers ln density by less than this, even in a corner of the support.
_MOST_LOST = 4.0


class Points(NamedTuple):
    """Subcells in the order of their hosts. Those of cell c are from ``starts[c]`` to ``starts[c + 1]``.

    Attributes
    ----------
    offsets
        With no rows if the cells are whole.
    positions : (n, m)
        Among the nodes, or NaN where a derived parameter is not finite.
    values
        Of a single parameter, for its moments.
    """

    starts: Indices
    offsets: Singles
    volumes: Singles
    positions: Singles
    values: Singles


@kernel
def summarise_image(
    layout: Layout,
    source: Source,
    index: int,
    points: Points,
    nodes: Nodes,
    truths: Floats,
    work: Workspace,
    fields: Fields,
    output: Singles,
) -> None:
    """Fill ``output``, of shape (g, OUTPUTS, LANES), from one level. ``truths`` are positions among the nodes."""
    for group in range(len(output)):
        out, own = output[group], truths[group * LANES : (group + 1) * LANES]
        fill_levels(layout, source, group, work, fields.rows)
        _spread(layout.levels[index], work.values[index], points, nodes.numbers, fields, out)
        for wide in range(1, -1, -1):
            sharpen(nodes, wide, fields)
            tail, cdf, doubt = _below(nodes, fields, _threshold(nodes, own, work.patch, fields))
            store(out, TAIL + wide, tail)
            store(out, CDF + wide, cdf)
            store(out, DOUBT + wide, doubt)
            _compare(nodes, fields, out)


@step
def _spread(level: Level, values: Singles, points: Points, numbers: Indices, fields: Fields, out: Singles) -> None:
    """Spread the mass over the nodes, and sum its moments about the value at the highest cell."""
    starts, offsets, volumes, positions, amounts = points
    rows, smoothed, is_divided = fields.rows, fields.smoothed, len(offsets) > 0
    for node in range(len(smoothed)):
        store(smoothed, node, splat(0))
    highest, centre = splat(-np.inf), splat(0)
    for cell in range(len(level.cells)):
        centre = where(load(values, cell) > highest, amounts[min(starts[cell], len(amounts) - 1)], centre)
        highest = max(highest, load(values, cell))
    total = undefined = omitted = first = second = faint = splat(0)
    for cell in range(len(level.cells)):
        here = load(values, cell) - highest
        active = here > _DEEPEST
        if not any_lane(active):
            continue
        omitted += where(active, exp(here), 0) if starts[cell] == starts[cell + 1] else splat(0)
        ceiling = fit_lanes(level, values, cell, rows) if is_divided else splat(0)
        # Summing by cells keeps float32 accurate over a million points.
        own = moment = square = splat(0)
        for point in range(starts[cell], starts[cell + 1]):
            rise = min(rise_at(rows, offsets[point]), ceiling) if is_divided else ceiling
            mass = where(active, exp(here + rise) * volumes[point], 0)
            if math.isnan(positions[point, 0]):
                undefined += mass
                continue
            _deposit(mass, positions[point], numbers, smoothed)
            distance = amounts[point] - centre
            own, moment, square = own + mass, moment + mass * distance, square + mass * distance * distance
        total, first, second = total + own, first + moment, second + square
        faint += where(here < _FAINT, square, 0)
    mean = first / total
    store(out, UNDEFINED, undefined / (total + undefined))
    store(out, OMITTED, omitted / (total + omitted))
    store(out, FAINT_VARIANCE, faint / second)
    store(out, CENTRE, centre)
    store(out, MEAN, mean)
    store(out, SD, math.sqrt(max(second / total - mean * mean, 0.0)))
    share = 1 / total
    for node in range(len(smoothed)):
        store(smoothed, node, load(smoothed, node) * share)


@inline
def _deposit(mass: Lanes, position: Singles, numbers: Indices, smoothed: Singles) -> None:
    column, along = _spline(position[len(position) - 1])
    if len(position) == 1:
        _add(smoothed, numbers[0, column], mass, along)
        return
    row, across = _spline(position[0])
    for i in range(4):
        _add(smoothed, numbers[row + i, column], mass * across[i], along)


@inline
def _add(smoothed: Singles, node: int, mass: Lanes, shares: tuple[float, ...]) -> None:
    for j in range(4):
        store(smoothed, node + j, load(smoothed, node + j) + mass * shares[j])


@inline
def _spline(position: float) -> tuple[int, tuple[float, ...]]:
    """The first of four nodes, and their shares."""
    x = position - int(position)
    y = 1 - x
    middle = 2 / 3 - x * x * (1 - 0.5 * x), 2 / 3 - y * y * (1 - 0.5 * y)
    return int(position) - 1, (y * y * y * (1 / 6), middle[0], middle[1], x * x * x * (1 / 6))


@step
def _compare(nodes: Nodes, fields: Fields, out: Singles) -> None:
    """How much mass has moved since the last call, and how much of it and of the variance lies on the rim."""
    moved = on_rim = variance = splat(0)
    for node in range(len(nodes.homes)):
        moved += abs(load(fields.masses, node) - load(fields.earlier, node))
        store(fields.earlier, node, load(fields.masses, node))
    for node in nodes.rims[0].nodes:
        mass = where(load(fields.masses, node) > _NO_MASS, load(fields.masses, node), 0)
        on_rim, variance = on_rim + mass, variance + mass * exp(splat(min(2 * nodes.stretch[node], 80.0)))
    store(out, MOVED, moved)
    store(out, RIM_MASS, on_rim)
    store(out, RIM_VARIANCE, variance / (load(out, SD) * load(out, SD)))


@step
def _threshold(nodes: Nodes, truths: Floats, patch: Patch, fields: Fields) -> tuple[Lanes, Lanes]:
    """Each truth's height, and its position along the first direction."""
    rows, numbers = fields.rows, nodes.numbers
    for lane in range(LANES):
        truth, end = truths[lane], truths.shape[1] - 1
        if lane == 0 or truth[0] != truths[lane - 1, 0] or truth[end] != truths[lane - 1, end]:
            row, column = round(truth[0]) * end, round(truth[end])
            store(rows, 0, splat(-1e6))
            if 0 <= row < len(numbers) and 0 <= column < numbers.shape[1] and numbers[row, column] >= 0:
                node = numbers[row, column]
                most = load(fields.logs, node) - nodes.stretch[node] + _MOST_LOST
                store(rows, 0, min(height_at(nodes.level, fields.heights, truth, patch), most))
        rows[1, lane], rows[2, lane] = rows[0, lane], truth[0]
    return load(rows, 1), load(rows, 2)


@step
def _below(nodes: Nodes, fields: Fields, truth: tuple[Lanes, Lanes]) -> tuple[Lanes, Lanes, Lanes]:
    """The mass lower than the truth, that before it, and that which may be on the wrong side."""
    level, (threshold, position) = nodes.level, truth
    total = below = left = doubt = splat(0)
    for node in range(len(level.cells)):
        mass = where(load(fields.masses, node) > _NO_MASS, load(fields.masses, node), 0)
        if not any_lane(mass > 0):
            continue
        gap, ahead, span = threshold - load(fields.heights, node), position - level.cells[node, 0], splat(1e-3)
        for direction in range(level.cells.shape[1]):
            slope, bend = differences(fields.heights, level.neighbours, node, direction)
            span += abs(slope) * 0.6 + abs(bend) * 0.3
        lower, before = where(gap > 0, 1, 0), where(ahead > 0, 1, 0)
        crossed = (min(abs(gap) - span, abs(ahead) - 0.5 + len(level.tilt) - 1) < 0) & (mass > 0)
        if any_lane(crossed):
            shares = _shares(nodes, fields, node, gap, ahead)
            lower, before = where(crossed, shares[0], lower), where(crossed, shares[1], before)
        total, below, left = total + mass, below + mass * lower, left + mass * before
        # A peak narrower than the smoothing is only higher than it seems; a lost node may be either.
        doubt += mass * min(load(fields.doubts, node) * max(lower, load(fields.doubts, node) - 1), 1.0)
    return below / total, left / total, doubt / total


@step
def _shares(nodes: Nodes, fields: Fields, node: int, gap: Lanes, ahead: Lanes) -> tuple[Lanes, Lanes]:
    """The shares of one node's mass that are lower than the truth, and before it."""
    level, size = nodes.level, nodes.level.cells.shape[1]
    gx, cxx = differences(fields.heights, level.neighbours, node, 0)
    gy, cyy = differences(fields.heights, level.neighbours, node, 1) if size == 2 else (splat(0), splat(0))
    ceiling, parts = fit_lanes(level, fields.heights, node, fields.rows), 12 if size == 1 else 3
    offset, tilt = fields.rows[len(fields.rows) - 1, :size], nodes.tilts[node]
    total = below = left = splat(0)
    for part in range(parts**size):
        y, x = (part // parts + 0.5) / parts - 0.5, (part % parts + 0.5) / parts - 0.5
        offset[size - 1] = y
        offset[0] = x
        rise = min(rise_at(fields.rows, offset), ceiling)
        mass = exp(min(rise + (x * tilt[0] + y * tilt[size - 1] * (size - 1)), 20.0))
        sx, sy = gx + cxx * x, gy + cyy * y
        square = (sx * sx + sy * sy) * (1 / parts**2)
        shifted = gap - rise - (square + (cxx + cyy) * (1 / parts**2)) * (1 / 24)
        total += mass
        below += mass * ramp(shifted * inverse_root(square + 1e-9))
        left += mass * ramp((ahead - x) * parts)
    return below / total, left / total
