"""Summaries of many fits on one sheet of a lattice, without the GIL."""

import math
from typing import NamedTuple

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.lattice.interpolation import Patch, height_at
from covertrack.tracker.inference.lattice.lanes import (
    LANES,
    Lanes,
    exp,
    inline,
    kernel,
    load,
    log,
    splat,
    step,
    store,
    where,
)
from covertrack.tracker.inference.lattice.levels import MOST_DIMENSIONS, Indices, Level, Singles
from covertrack.tracker.inference.lattice.peaks import Box, climb
from covertrack.tracker.inference.lattice.tails import line_summary, plane_tail, roughness, summit_mass, volume_tail

# Rows of the output. From TAIL on there is one for each level, or each direction.
PEAK, TOTAL, LEAK, BEST_HEIGHT, TARP = range(5)
TAIL, CDF, MEAN, SD, CENTRE, BEST, ROUGHNESS, OUTPUTS = range(5, 6 + 7 * MOST_DIMENSIONS, MOST_DIMENSIONS)

# The largest second difference of ln density that a level of each dimension should have. With three or
# four that holds along the direction that is summed next; the others need only keep a ridge connected.
_SMOOTH_ENOUGH = np.array([np.nan, 0.6, 1.2, 1.7, 1.7])
_CONNECTED = 12.0
_END_PENALTY = 6.0


class Source(NamedTuple):
    """ln L of g groups of fits at n cells: a table, or else a function of chi2 = |mixing @ feature - target|^2.

    Attributes
    ----------
    table : (g, n, LANES), or empty
    features : (n, rank), with n rounded up to a multiple of four
    targets : (g, rank, LANES)
    mixing : (g, rank (rank + 1) / 2, LANES)
        Upper triangles by rows; empty for the identity.
    softness : (g, LANES)
        For the t distribution, ln L = -mocks / 2 ln(1 + softness chi2). ``mocks`` is zero otherwise.
    """

    table: Singles
    features: Singles
    targets: Singles
    mixing: Singles
    softness: Singles
    mocks: float


class Layout(NamedTuple):
    """One sheet. There are always four levels, so that one compilation serves; the spare ones repeat."""

    levels: tuple[Level, ...]
    n_levels: int
    log_prior: Singles
    # The outermost cells, and those just inside them.
    frontier: Indices
    border: Indices


class Questions(NamedTuple):
    """What is asked of each fit.

    Attributes
    ----------
    truths : (n_fits, k)
        Positions, in cells.
    points, references, radii : (n, k), (g, k, LANES) and (g, LANES)
        For TARP, or empty: the cells, each fit's reference point, and its distance from the truth.
    find_peak
        Whether this sheet reports the best fit.
    """

    truths: Floats
    points: Singles
    references: Singles
    radii: Singles
    find_peak: bool


class Workspace(NamedTuple):
    """ln density and density at each level, relative to the highest cell, and room to work."""

    values: tuple[Singles, ...]
    masses: tuple[Singles, ...]
    field: Singles
    rows: Singles
    position: Floats
    patch: Patch
    box: Box


@kernel
def summarise(layout: Layout, source: Source, questions: Questions, work: Workspace, output: Singles) -> None:
    """Fill ``output``, of shape (g, OUTPUTS, LANES)."""
    for group in range(len(output)):
        out = output[group]
        fill_levels(layout, source, group, work, out)
        for index in range(layout.n_levels):
            level = layout.levels[index]
            _summarise_level(level, index, questions.truths[group * LANES : (group + 1) * LANES], work, out)
        if questions.find_peak:
            _find_peaks(layout.levels[0], work, out)
        if len(questions.points):
            _tarp(layout.levels[0], questions, group, work, out)


@step
def fill_levels(layout: Layout, source: Source, group: int, work: Workspace, out: Singles) -> None:
    """Leave one group's posteriors and all their marginals in the workspace."""
    if len(source.table):
        for cell in range(len(layout.log_prior)):
            store(work.values[0], cell, load(source.table[group], cell))
    else:
        _log_likelihoods(source, group, work.values[0])
    _weigh(layout, work, out)
    for index in range(1, layout.n_levels):
        level = layout.levels[index]
        _marginalise(level, work.masses[level.source], work.values[index], work.masses[index])


@step
def _log_likelihoods(source: Source, group: int, values: Singles) -> None:
    features, targets, rank = source.features, source.targets[group], source.features.shape[1]
    # Four cells at a time hide the latency of each sum.
    for cell in range(0, len(features), 4):
        f0, f1, f2, f3 = features[cell], features[cell + 1], features[cell + 2], features[cell + 3]
        s0 = s1 = s2 = s3 = splat(0)
        entry = 0
        for k in range(rank):
            r0 = r1 = r2 = r3 = load(targets, k)
            if len(source.mixing):
                for j in range(k, rank):
                    mix, entry = load(source.mixing[group], entry), entry + 1
                    r0, r1, r2, r3 = r0 - mix * f0[j], r1 - mix * f1[j], r2 - mix * f2[j], r3 - mix * f3[j]
            else:
                r0, r1, r2, r3 = r0 - f0[k], r1 - f1[k], r2 - f2[k], r3 - f3[k]
            s0, s1, s2, s3 = s0 + r0 * r0, s1 + r1 * r1, s2 + r2 * r2, s3 + r3 * r3
        store(values, cell, s0 * -0.5)
        store(values, cell + 1, s1 * -0.5)
        store(values, cell + 2, s2 * -0.5)
        store(values, cell + 3, s3 * -0.5)
    if source.mocks:
        softness = load(source.softness, group) * -2
        for cell in range(len(features)):
            store(values, cell, _log1p(load(values, cell) * softness) * (-0.5 * source.mocks))


@inline
def _log1p(x: Lanes) -> Lanes:
    rounded = x + 1
    return log(rounded) + (x - (rounded - 1)) / rounded


@step
def _weigh(layout: Layout, work: Workspace, out: Singles) -> None:
    """Apply the prior, and find the highest cell, the total mass, and the share that the lattice misses."""
    values, masses, level = work.values[0], work.masses[0], layout.levels[0]
    peak = highest = splat(-np.inf)
    top = total = outer = inner = splat(0)
    for cell in range(len(layout.log_prior)):
        value = load(values, cell) + layout.log_prior[cell]
        height = value - level.stretch[cell]
        top = where(height > highest, cell, top)
        peak, highest = max(peak, value), max(highest, height)
    # Summing in runs keeps float32 accurate over a million cells.
    for start in range(0, len(layout.log_prior), 1024):
        run = splat(0)
        for cell in range(start, min(start + 1024, len(layout.log_prior))):
            value = load(values, cell) + layout.log_prior[cell] - peak
            mass = exp(value)
            store(values, cell, value)
            store(masses, cell, mass)
            run += mass * level.weights[cell]
        total += run
    for cell in layout.frontier:
        outer += load(masses, cell)
    for cell in layout.border:
        inner += load(masses, cell)
    # Beyond the lattice the mass falls, layer by layer, as it does over the last two.
    leak = outer * (0.3 + outer / max(inner - outer, 0.03 * outer + 1e-30))
    store(out, PEAK, peak)
    store(out, TOTAL, total)
    store(out, LEAK, leak / total)
    store(work.rows, 0, top)
    for lane in range(LANES):
        for k in range(level.cells.shape[1]):
            out[CENTRE + k, lane] = level.cells[int(work.rows[0, lane]), k]


@step
def _marginalise(level: Level, above: Singles, values: Singles, masses: Singles) -> None:
    for cell in range(len(level.cells)):
        store(masses, cell, splat(0))
    run, parent = splat(0), 0
    for cell in range(len(level.parents)):
        if level.parents[cell] != parent:
            store(masses, parent, run)
            parent = level.parents[cell]
            run = load(masses, parent)
        run += load(above, cell) * level.shares[cell]
    store(masses, parent, run)
    for cell in range(len(level.cells)):
        store(values, cell, log(max(load(masses, cell), 1e-26)))


@step
def _summarise_level(level: Level, index: int, truths: Floats, work: Workspace, out: Singles) -> None:
    values, masses, rows = work.values[index], work.masses[index], work.rows
    dimensions, total = level.cells.shape[1], load(out, TOTAL)
    for direction in range(dimensions):
        summed_later = dimensions > 2 and direction < dimensions - 1
        limit = _CONNECTED if summed_later else _SMOOTH_ENOUGH[dimensions]
        inside, ends = roughness(level, values, masses, direction, limit)
        rough = math.sqrt(math.sqrt(inside / total))
        if direction == dimensions - 1:
            rough = max(rough, ends * _END_PENALTY / total)
        row = ROUGHNESS + level.first + direction
        store(out, row, max(load(out, row), rough))
    if index and dimensions > 2:
        return
    for lane in range(LANES):
        moved = lane == 0
        for k in range(level.first, level.first + dimensions):
            moved = moved or truths[lane, k] != truths[lane - 1, k]
        if moved:
            store(rows, 0, height_at(level, values, truths[lane], work.patch))
        rows[1, lane] = rows[0, lane]
        rows[2, lane] = truths[lane, level.first]
    threshold = load(rows, 1)
    if dimensions == 1:
        tail, cdf, mean, sd = line_summary(level, values, threshold, load(rows, 2), load(out, CENTRE + level.first))
        store(out, CDF + level.first, cdf)
        store(out, MEAN + level.first, mean)
        store(out, SD + level.first, sd)
    else:
        depth = splat(0)
        for cell in range(len(level.cells)):
            depth = max(depth, load(values, cell) - level.stretch[cell] - threshold)
        if dimensions == 2:
            tail = plane_tail(level, values, masses, threshold, depth < 0.12)
        else:
            for cell in range(len(level.cells)):
                store(work.field, cell, load(values, cell) - level.stretch[cell])
            # A deep contour crosses so many cells that it needs less smoothing.
            tail = volume_tail(level, values, masses, work.field, threshold, 0.85 / (1 + 0.05 * depth))
            tail = where(depth < 1.0, 1 - summit_mass(level, values, threshold, depth < 1.0, rows) / total, tail)
    store(out, TAIL + index, tail)


@step
def _find_peaks(level: Level, work: Workspace, out: Singles) -> None:
    position = work.position
    for lane in range(LANES):
        for k in range(len(position)):
            position[k] = out[CENTRE + k, lane]
        out[BEST_HEIGHT, lane] = climb(level, work.values[0], lane, work.box, work.patch, position)
        for k in range(len(position)):
            out[BEST + k, lane] = position[k] - out[CENTRE + k, lane]


@step
def _tarp(level: Level, questions: Questions, group: int, work: Workspace, out: Singles) -> None:
    points, references = questions.points, questions.references[group]
    for cell in range(len(points)):
        square = splat(0)
        for k in range(points.shape[1]):
            gap = load(references, k) - points[cell, k]
            square += gap * gap
        store(work.field, cell, square)
    radius = load(questions.radii, group)
    store(out, TARP, volume_tail(level, work.values[0], work.masses[0], work.field, radius * radius, splat(1)))
