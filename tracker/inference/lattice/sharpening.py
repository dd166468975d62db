"""From mass that was smoothed over the nodes to the density itself, for sixteen fits at once."""

from typing import NamedTuple

from covertrack.tracker.inference.lattice.interpolation import differences
from covertrack.tracker.inference.lattice.lanes import (
    Lanes,
    any_lane,
    exp,
    inline,
    load,
    log,
    splat,
    step,
    store,
    where,
)
from covertrack.tracker.inference.lattice.levels import Level, Singles
from covertrack.tracker.inference.lattice.nodes import Nodes, Rim
from covertrack.tracker.inference.lattice.tails import twist_at

_NEGLIGIBLE = -25.0


class Fields(NamedTuple):
    """A row of lanes for each node. The kernel leaves in them the last group's results, from narrow smoothing.

    Attributes
    ----------
    smoothed, logs, corrections
        Smoothed mass, its ln, and what that lacks to be ln of the true mass.
    heights, lifts
        ln density per unit of the parameters, and the part of it that a fold has added.
    doubts
        1 where a peak is narrower than the smoothing, and 2 at a lost node.
    """

    smoothed: Singles
    logs: Singles
    corrections: Singles
    heights: Singles
    lifts: Singles
    doubts: Singles
    masses: Singles
    earlier: Singles
    rows: Singles


@step
def sharpen(nodes: Nodes, wide: int, fields: Fields) -> None:
    """Fill the fields from the smoothed mass, which is first smoothed further if ``wide`` is one."""
    _take_logs(nodes.level, fields, wide)
    _undo_smoothing(nodes, nodes.rims[wide], (1 + wide) / 3, fields)
    _continue(nodes, nodes.rims[wide], fields)


@step
def _take_logs(level: Level, fields: Fields, wide: int) -> None:
    """Wide smoothing adds a variance of 1/3 along each direction."""
    logs, scratch = fields.logs, fields.heights
    for node in range(len(logs)):
        store(logs, node, load(fields.smoothed, node))
    for direction in range(level.cells.shape[1] * wide):
        for node in range(len(logs)):
            store(scratch, node, load(logs, node))
        for node in range(len(logs)):
            after = level.neighbours[node, direction, 1]
            if after >= 0:
                flow = (load(scratch, after) - load(scratch, node)) * (1 / 6)
                store(logs, node, load(logs, node) + flow)
                store(logs, after, load(logs, after) - flow)
    for node in range(len(logs)):
        store(logs, node, log(max(load(logs, node), 1e-26)))
        store(fields.masses, node, splat(0))
        store(fields.lifts, node, splat(0))


@step
def _undo_smoothing(nodes: Nodes, rim: Rim, variance: float, fields: Fields) -> None:
    """At inner nodes, find ln density per unit of the parameters, and the mass within half a step."""
    level, logs = nodes.level, fields.logs
    for node in range(len(logs)):
        if not rim.is_inner[node]:
            continue
        gx, cxx = differences(logs, level.neighbours, node, 0)
        gy = cyy = cxy = splat(0)
        if level.cells.shape[1] == 2:
            gy, cyy = differences(logs, level.neighbours, node, 1)
            cxy = twist_at(level, logs, node, 0, 1, gy)
        quadratic = (gx, gy, cxx, cyy, cxy)
        change, narrowing = _unsmoothed(quadratic, variance)
        store(fields.heights, node, load(logs, node) + change - nodes.stretch[node])
        # A node's own width has a variance of 1/12.
        change, _ = _unsmoothed(quadratic, variance - 1 / 12)
        store(fields.corrections, node, change)
        store(fields.masses, node, exp(load(logs, node) + change))
        store(fields.doubts, node, where(narrowing < 0.5, 1, 0))


@inline
def _unsmoothed(quadratic: tuple[Lanes, ...], variance: float) -> tuple[Lanes, Lanes]:
    """How ln density changes when a Gaussian loses some variance, and the share of its variance that is left."""
    gx, gy, cxx, cyy, cxy = quadratic
    xx, yy, xy = max(1 + cxx * variance, 0.25), max(1 + cyy * variance, 0.25), cxy * variance
    left = max(xx * yy - xy * xy, 0.25)
    return (log(left) + max(gx * gx * yy + gy * gy * xx - 2 * gx * gy * xy, 0.0) * variance / left) * -0.5, left


@step
def _continue(nodes: Nodes, rim: Rim, fields: Fields) -> None:
    """Give the rim the heights of the inner nodes, continued. It keeps its own mass, and so any singularity's."""
    inner = outer = splat(0)
    for node in range(len(nodes.homes)):
        inner += load(fields.masses, node)
    for place, node in enumerate(rim.nodes):
        own = load(fields.logs, node)
        height = own - nodes.stretch[node]
        if not rim.is_lost[place]:
            counts = max(own, load(fields.logs, rim.sources[place, rim.sources.shape[1] // 2])) > _NEGLIGIBLE
            continued, change = _continued(nodes, rim, place, fields) if any_lane(counts) else (height, own)
            continued, change = where(counts, continued, height), where(counts, change, 0)
            # More mass than was foreseen shows a fold, towards which the density diverges.
            lift = min(max(height + change - continued - 0.05, 0.0) + load(fields.lifts, rim.inwards[place]) * 1.5, 3.0)
            store(fields.lifts, node, lift)
            own, height = own + change, continued + lift
        store(fields.heights, node, height)
        store(fields.doubts, node, splat(2 * rim.is_lost[place]))
        store(fields.corrections, node, exp(own))
        outer += exp(own)
    # The rim holds what the inner nodes do not, unless that is so little as to be their error.
    scale = min(max((1 - inner) / outer, 0.85), 1.15)
    for node in rim.nodes:
        home = nodes.homes[node]
        store(fields.masses, home, load(fields.masses, home) + load(fields.corrections, node) * scale)


@inline
def _continued(nodes: Nodes, rim: Rim, place: int, fields: Fields) -> tuple[Lanes, Lanes]:
    """The height and the correction at one node of the rim."""
    height = change = splat(0)
    surplus = nodes.stretch[rim.nodes[place]] - 0.5
    for k in range(rim.weights.shape[1]):
        source, weight = rim.sources[place, k], rim.weights[place, k]
        if weight:
            height += load(fields.heights, source) * weight
            change += load(fields.corrections, source) * weight
            surplus -= nodes.stretch[source] * weight
    # Towards a pole the nodes widen faster than a quadratic foresees, and the density falls as fast.
    return height - max(surplus, 0.0), min(max(change, -6.0), 0.3)
