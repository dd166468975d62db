"""The Neyman construction: keep each point whose credibility is within the level corrected at that point."""

from dataclasses import dataclass

import numpy as np

from covertrack.analysis.stats.maps import LARGEST_RADIUS, Chart, MarginalMap
from covertrack.analysis.stats.outlines import Outline, outline_where_negative, radius
from covertrack.analysis.stats.surfaces import squared_distances
from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.records.density import Density

# Nodes along each axis at which the map is read, and the values of the other parameters tried at each.
_NODES = {1: 96, 2: 48}
_NODES_WITH_OTHERS = {1: 64, 2: 20}
_TRIED = 32
SHARE_THAT_TOUCHES = 0.01
_NARROWEST_GAP = 0.03


@dataclass(frozen=True)
class NeymanOutline:
    """A region, its posterior mass, and whether it passes the simulated truths or has points with no level."""

    outline: Outline
    mass: float
    touches_edge: bool
    unresolved: bool


def observed_radii(density: Density, points: Floats) -> Floats:
    """The radius of (n, k) points in a marginal posterior."""
    from scipy.ndimage import map_coordinates

    indices = density.index(points)
    inside = ((indices >= -0.5) & (indices <= np.array(density.values.shape) - 0.5)).all(axis=1)
    radii = np.full(len(points), LARGEST_RADIUS)
    radii[inside] = map_coordinates(radius(density.tails), indices[inside].T, order=1, mode="nearest")
    return radii.clip(max=LARGEST_RADIUS)


def neyman_outlines(
    density: Density, chart: Chart, sheet: MarginalMap, axes: list[int], allowed: Floats, levels: list[float]
) -> list[NeymanOutline]:
    """The regions of one marginal, whose parameters are these axes of the map.

    A point is kept if it would be for any nearby values of the other parameters in the ``allowed`` truths.
    """
    from scipy.ndimage import map_coordinates

    observed = radius(density.tails).clip(max=LARGEST_RADIUS)
    has_others = len(axes) < allowed.shape[1]
    n_nodes = (_NODES_WITH_OTHERS if has_others else _NODES)[len(axes)]
    low, span = _occupied(observed)
    unit = np.indices((n_nodes,) * len(axes)).reshape(len(axes), -1).T / (n_nodes - 1)
    nodes = density.position(low + unit * span).clip(*chart.bounds[axes].T)
    truths = (
        _with_others(nodes, axes, allowed).clip(*chart.bounds.T) if has_others else nodes[:, None, np.argsort(axes)]
    )
    flat = truths.reshape(-1, truths.shape[-1])
    local, simulated = sheet.at(chart, flat), chart.holds(flat).reshape(truths.shape[:2])
    cells = ((np.indices(observed.shape).T - low) / span * (n_nodes - 1)).T

    def on_cells(values: Floats | Booleans) -> Floats:
        return map_coordinates(values.reshape((n_nodes,) * len(axes)).astype(float), cells, order=1, mode="nearest")

    outlines = []
    for level in levels:
        critical = _worst(local.corrected_radius(level).reshape(simulated.shape), simulated)
        score = observed - on_cells(critical.clip(max=LARGEST_RADIUS + 0.5))
        # A cell with no density at all is beyond the prior, or beyond what was computed.
        score = np.where(density.values > 0, score, np.maximum(score, 1))
        kept = score <= 0
        beyond = on_cells(np.asarray(simulated.any(axis=1)))[kept] < 0.5
        unresolved = bool((on_cells(np.isinf(critical))[kept] > 0).any())
        touches_edge = bool(beyond.sum() > SHARE_THAT_TOUCHES * kept.sum())
        outline = without_slivers(outline_where_negative(density, score))
        outlines.append(NeymanOutline(outline, float(density.mass[kept].sum()), touches_edge, unresolved))
    return outlines


def without_slivers(outline: Outline) -> Outline:
    """Intervals with the narrowest gaps filled: those are the map's noise, and filling one never costs coverage."""
    if len(outline.parts) < 2 or outline.parts[0].shape[1] > 1:
        return outline
    ends = np.sort(np.concatenate(outline.parts).ravel())
    wide = np.repeat(np.diff(ends)[1::2] > _NARROWEST_GAP * np.ptp(ends), 2)
    return Outline(tuple(ends[np.r_[True, wide, True]].reshape(-1, 2, 1)))


def _occupied(observed: Floats) -> tuple[Floats, Floats]:
    """The first index, and the extent, of the box of cells that a contour can hold."""
    indices = np.argwhere(observed < LARGEST_RADIUS).astype(float)
    return indices.min(axis=0), np.maximum(np.ptp(indices, axis=0), 1)


def _with_others(nodes: Floats, axes: list[int], allowed: Floats) -> Floats:
    """Shape (n_nodes, n_tried, k): the allowed truths nearest each node, slid on to it along the degeneracies."""
    centred = allowed - allowed.mean(axis=0)
    own, at = centred[:, axes], nodes - allowed.mean(axis=0)[axes]
    scale = own.std(axis=0) + 1e-300
    variances, rotation = np.linalg.eigh((own / scale).T @ (own / scale) / len(own))
    whitener = rotation / np.sqrt(variances.clip(1e-6)) / scale[:, None]
    tried = min(_TRIED, len(allowed))
    nearest = np.argpartition(squared_distances(at @ whitener, own @ whitener), tried - 1, axis=1)[:, :tried]
    slopes = np.linalg.lstsq(own / scale, centred)[0] / scale[:, None]
    truths = allowed[nearest] + (at[:, None] - own[nearest]) @ slopes
    truths[..., axes] = nodes[:, None]
    return np.asarray(truths, dtype=float)


def _worst(critical: Floats, simulated: Booleans) -> Floats:
    """The largest radius at each node. Past the simulated truths the map's guess is capped by what was measured."""
    measured = np.where(simulated, critical, 0).max(axis=1)
    cap = measured[np.isfinite(measured)].max(initial=0) or LARGEST_RADIUS
    return np.asarray(np.where(simulated.any(axis=1), measured, np.minimum(critical.max(axis=1), cap)))
