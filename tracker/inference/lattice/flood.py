"""Grow a sheet from seeds until every data set's density has fallen far enough."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.lattice.grid import Grid
from covertrack.tracker.inference.lattice.kernel import Layout
from covertrack.tracker.inference.lattice.levels import (
    END,
    MOST_DIMENSIONS,
    Indices,
    Singles,
    build_levels,
    find,
    key_steps,
    keys_of,
    neighbours_of,
)
from covertrack.tracker.inference.lattice.target import Target
from covertrack.tracker.inference.likelihoods import batches

# A sheet that covers the whole prior ends where that has fallen this far.
_PRIOR_DEPTH = 24.0
_BISECTIONS = 9


class TooManyCellsError(FitError):
    def __init__(self) -> None:
        super().__init__(
            "The posterior needs more cells than the lattice may have: it is very thin and curved, has heavy "
            "tails in a wide prior, or has narrow modes far apart. Narrow the priors, change to parameters "
            "in which it is straighter, or use the sampler."
        )


class NoCellsError(FitError):
    def __init__(self) -> None:
        super().__init__("The likelihood is zero except in a region too small to integrate. Narrow the priors.")


@dataclass(frozen=True)
class Sheet:
    """The cells of one grid that carry mass.

    Attributes
    ----------
    log_prior_peak
        What ``layout.log_prior`` is relative to.
    log_likelihood
        Of the first data set, at each cell.
    depth
        The least by which any data set's ln density there is below its peak.
    walls : (m, 2, k)
        Points just inside and just outside each place where a constraint or the model ends the sheet.
    """

    grid: Grid
    layout: Layout
    log_prior_peak: float
    log_likelihood: Floats
    depth: Floats
    walls: Floats

    def __len__(self) -> int:
        return len(self.log_likelihood)

    @cached_property
    def points(self) -> Floats:
        return self.grid.points(self.layout.levels[0].cells.astype(float))


@dataclass(frozen=True)
class _Visited:
    """Cells in the prior's box. ``depth`` is the least by which any data set's density is below its peak."""

    cells: Integers
    log_prior: Floats
    log_likelihood: Floats
    depth: Floats


def flood(grid: Grid, target: Target, seeds: Floats, depth: float, most_cells: int) -> Sheet:
    """The cells within ``depth`` of any data set's peak, in ln density, and their neighbours.

    An infinite depth covers the prior.
    """
    visited = _visit(grid, target, seeds, depth, most_cells)
    alive = visited.depth < np.inf
    inner = visited.depth < (depth if depth < np.inf else _PRIOR_DEPTH)
    if not inner.any():
        raise NoCellsError
    beside = neighbours_of(visited.cells).reshape(len(alive), -1)
    kept = alive & (inner | (inner[beside] & (beside >= 0)).any(axis=1))
    cells, log_prior = visited.cells[kept], visited.log_prior[kept]
    neighbours = np.where(kept[beside] & (beside >= 0), np.cumsum(kept)[beside] - 1, -1)[kept]
    neighbours = neighbours.astype(np.int32).reshape(*cells.shape, 2)
    reach = np.full(neighbours.shape, 0.5, dtype=np.float32)
    _mark_edges(grid, target, cells, neighbours)
    against_wall = (~alive[beside] & (beside >= 0))[kept].reshape(neighbours.shape)
    ask_model = bool((visited.log_prior[~alive] > -np.inf).any())
    walls = _mark_walls(grid, target, cells, against_wall, ask_model, neighbours, reach)
    stretch = grid.steps * target.space.logarithmic[list(grid.order), None]
    levels = build_levels(cells, neighbours, reach, stretch, grid.upright)
    outer = ~inner[kept]
    layout = Layout(
        levels + levels[-1:] * (MOST_DIMENSIONS - len(levels)),
        len(levels),
        (log_prior - log_prior.max()).astype(np.float32),
        np.flatnonzero(outer).astype(np.int32),
        np.flatnonzero(~outer & (outer[neighbours.clip(0)] & (neighbours >= 0)).any(axis=(1, 2))).astype(np.int32),
    )
    return Sheet(grid, layout, float(log_prior.max()), visited.log_likelihood[kept], visited.depth[kept], walls)


def _visit(grid: Grid, target: Target, seeds: Floats, depth: float, most_cells: int) -> _Visited:
    space, size = target.space, target.space.dimensions
    moves = np.concatenate([np.eye(size, dtype=np.int64), -np.eye(size, dtype=np.int64)])
    farthest = 2 ** (min(60 // size, 23) - 1) - 2
    peaks = np.full(len(target), -np.inf)
    seen = np.empty(0, dtype=np.int64)
    waves: list[tuple[Integers, Floats, Floats, Floats]] = []
    front = grid.nearest(seeds, space)
    keys, sources = np.unique(keys_of(front), return_index=True)
    cells = front[sources]
    while len(keys):
        if len(seen) + len(keys) > most_cells or np.abs(cells).max() > farthest:
            raise TooManyCellsError
        seen = np.insert(seen, np.searchsorted(seen, keys), keys)
        points = grid.points(cells)
        inside = space.contains(points)
        log_prior, log_likelihood, below = _measure(target, points[inside], peaks, depth == np.inf)
        waves.append((cells[inside], log_prior, log_likelihood, below))
        front = cells[inside][below < (depth if depth < np.inf else _PRIOR_DEPTH)]
        keys, sources = np.unique(keys_of(front) + (moves @ key_steps(size))[:, None], return_index=True)
        new = find(seen, keys) < 0
        move, parent = np.divmod(sources[new], max(len(front), 1))
        keys, cells = keys[new], front[parent] + moves[move]
    order = np.argsort(np.concatenate([keys_of(wave[0]) for wave in waves]), kind="stable")
    cells, log_prior, log_likelihood, below = (np.concatenate(part)[order] for part in zip(*waves, strict=True))
    if len(target) == 1 and depth < np.inf and peaks[0] > -np.inf:
        below = peaks[0] - log_prior - log_likelihood
    return _Visited(cells, log_prior, log_likelihood, below)


def _measure(target: Target, points: Floats, peaks: Floats, whole_prior: bool) -> tuple[Floats, Floats, Floats]:
    """ln prior, the first ln L, and the depth at each point. Raises ``peaks`` to the highest values seen."""
    log_prior = target.space.log_prior(points)
    first, below = np.full(len(points), -np.inf), np.full(len(points), np.inf)
    allowed = np.flatnonzero(log_prior > -np.inf)
    for batch in batches(len(allowed), len(target)):
        rows = allowed[batch]
        table = target.log_likelihoods(points[rows])
        first[rows] = table[0]
        if whole_prior:
            table = np.where(table > -np.inf, 0.0, -np.inf)
        table += log_prior[rows]
        np.maximum(peaks, table.max(axis=1), out=peaks)
        table -= np.maximum(peaks, -1e300)[:, None]
        below[rows] = -table.max(axis=0)
    return log_prior, first, below


def _mark_edges(grid: Grid, target: Target, cells: Integers, neighbours: Indices) -> None:
    """An edge of the prior ends the lines of the last direction that crosses it, which is its own."""
    along_axes = cells @ grid.basis.T.astype(float)
    for side, limit in enumerate(grid.limits(target.space)):
        neighbours[..., side][np.abs(along_axes - limit) < 0.75] = END


def _mark_walls(
    grid: Grid,
    target: Target,
    cells: Integers,
    against_wall: Booleans,
    ask_model: bool,
    neighbours: Indices,
    reach: Singles,
) -> Floats:
    """Find where each line meets a wall, and end it there unless a later direction also crosses that wall."""
    rows, directions, sides = np.nonzero(against_wall)
    unit = np.eye(cells.shape[1])
    moves, low = unit[directions] * (2 * sides - 1)[:, None], np.zeros((len(rows), 1))
    if not len(rows):
        return np.empty((0, 2, len(unit)))
    for width in 0.5 ** np.arange(1, _BISECTIONS + 1):
        low[target.supports(grid.points(cells[rows] + (low + width) * moves), ask_model)] += width
    inside, outside = cells[rows] + low * moves, cells[rows] + (low + width) * moves
    owned = np.ones(len(rows), dtype=bool)
    for later in range(1, len(unit)):
        for sign in (-1, 1):
            asked = np.flatnonzero(owned & (directions < later))
            owned[asked] = ~target.supports(grid.points(outside[asked] + sign * unit[later]), ask_model)
    ends = (rows[owned], directions[owned], sides[owned])
    neighbours[ends], reach[ends] = END, low[owned, 0] + width / 2
    return grid.points(np.stack([inside, outside], axis=1))
