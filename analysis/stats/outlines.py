"""The edges and the size of a region of a marginal posterior."""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.fits import Region

KIND_NAMES = {
    "nominal": "nominal",
    "corrected": "corrected",
    "guaranteed": "guaranteed",
    "single-truth": "corrected at the best fit",
    "neyman": "Neyman",
    "recentred": "recentred",
}
_SMALLEST_TAIL = 1e-300


@dataclass(frozen=True)
class Outline:
    """A region in the parameters' own units.

    Attributes
    ----------
    parts
        In one dimension, the two ends of each interval, of shape (2, 1). In two, closed polygons
        of shape (n, 2), where a hole winds against the polygon around it. A discrete parameter has a part
        for each of its values: the two ends of a line, or one point twice.
    """

    parts: tuple[Floats, ...]

    @property
    def has_area(self) -> bool:
        return any(len(part) > 2 for part in self.parts)

    @property
    def is_points(self) -> bool:
        """Whether it is a set of values of discrete parameters."""
        return bool(self.parts) and not any(np.ptp(part, axis=0).any() for part in self.parts)

    @property
    def is_solid(self) -> bool:
        """Whether it has an extent in each of its parameters, as one that is empty or discrete has not."""
        return self.has_area or (bool(self.parts) and self.parts[0].shape[1] == 1 and not self.is_points)

    @property
    def size(self) -> float:
        """The total area or length, or the number of points."""
        if self.is_points:
            return len(self.parts)
        if not self.has_area:
            return float(sum(np.ptp(part, axis=0).sum() for part in self.parts))
        centred = [part - part[0] for part in self.parts]
        return abs(float(sum(each[:-1, 0] @ each[1:, 1] - each[1:, 0] @ each[:-1, 1] for each in centred))) / 2


@dataclass(frozen=True)
class Contour:
    """One region of one marginal.

    Attributes
    ----------
    kind
        One of `KIND_NAMES`.
    level, credibility
        What the region is published as, and the posterior mass inside it.
    open
        Whether it goes on beyond its outline, since some truths there cannot be excluded.
    publish
        Whether it is of the kind to quote for its marginal.
    centre
        Of an interval: the value that its errors are counted from.
    bounds
        The hard limits of each parameter, infinite where it has none.
    """

    parameters: Region
    kind: str
    level: float
    credibility: float
    outline: Outline
    open: bool = False
    publish: bool = False
    centre: float | None = None
    bounds: tuple[tuple[float, ...], ...] = ()


def radius(tails: Floats | float) -> Floats:
    """A measure of how far out a tail lies that, unlike the tail, is nearly linear between cells."""
    return np.asarray(np.sqrt(-2 * np.log(np.clip(tails, _SMALLEST_TAIL, 1))), dtype=float)


def credibility_of(radii: Floats) -> Floats:
    return -np.expm1(-(radii**2) / 2)


def credible_outline(density: Density, credibility: float) -> Outline:
    """The region of highest density that holds this much of the posterior."""
    return outline_where_negative(density, radius(density.tails) - radius(1 - credibility))


def outline_where_negative(density: Density, score: Floats) -> Outline:
    """Where a score, given for each of a density's cells, is at most zero."""
    if density.spans is not None:
        blocks = product(*map(_unbroken_runs, density.spans_by_axis))
        return Outline(tuple(part for block in blocks for part in _parts_of_block(block, score)))
    indices = _parts([np.r_[-0.5, np.arange(length), length - 0.5] for length in score.shape], score)
    return Outline(tuple(density.position(each).clip(*density.bounds.T) for each in indices))


def _parts(axes: list[Floats], score: Floats) -> list[Floats]:
    """The axes hold each cell's centre, between the grid's two ends."""
    # The outer half of the last cell carries a region on to the prior's edge.
    padded = np.pad(score, 1, mode="edge")
    return _intervals(axes[0], padded) if score.ndim == 1 else _polygons(axes, padded)


def _unbroken_runs(spans: Floats) -> list[tuple[slice, Floats]]:
    """Each run of cells that touch, and its axis."""
    breaks = np.r_[0, 1 + np.flatnonzero(spans[1:, 0] != spans[:-1, 1]), len(spans)].tolist()
    return [
        (slice(first, end), np.r_[spans[first, 0], spans[first:end].mean(axis=1), spans[end - 1, 1]])
        for first, end in pairwise(breaks)
    ]


def _parts_of_block(block: tuple[tuple[slice, Floats], ...], score: Floats) -> list[Floats]:
    cells, axes = zip(*block, strict=True)
    corner, is_wide = np.array([axis[0] for axis in axes]), np.array([axis[-1] > axis[0] for axis in axes])
    if is_wide.all():
        return _parts(list(axes), score[cells])
    if not is_wide.any():
        return [np.array([corner, corner])] if score[cells].item() <= 0 else []
    return [np.where(is_wide, ends, corner) for ends in _parts([axes[is_wide.argmax()]], score[cells].ravel())]


def _intervals(axis: Floats, score: Floats) -> list[Floats]:
    inside = score <= 0
    before = np.flatnonzero(inside[1:] != inside[:-1])
    crossings = axis[before] + np.diff(axis)[before] * score[before] / (score[before] - score[before + 1])
    ends = np.concatenate([axis[:1][inside[:1]], crossings, axis[-1:][inside[-1:]]])
    return list(ends.reshape(-1, 2, 1))


def _polygons(axes: list[Floats], score: Floats) -> list[Floats]:
    from contourpy import contour_generator

    filled = contour_generator(axes[0], axes[1], score.T, fill_type="OuterOffset").filled(-np.inf, 0)
    return [ring for points, offsets in zip(*filled, strict=True) for ring in np.split(points, offsets[1:-1])]
