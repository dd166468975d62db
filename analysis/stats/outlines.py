"""The edges and the size of a region of a marginal posterior."""

from dataclasses import dataclass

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
}
_SMALLEST_TAIL = 1e-300


@dataclass(frozen=True)
class Outline:
    """A region in the parameters' own units.

    Attributes
    ----------
    parts
        In one dimension, the two ends of each interval, of shape (2, 1). In two, closed polygons
        of shape (n, 2), where a hole winds against the polygon around it.
    """

    parts: tuple[Floats, ...]

    @property
    def size(self) -> float:
        """The total length or area."""
        if all(part.shape[1] == 1 for part in self.parts):
            return float(sum(np.ptp(part) for part in self.parts))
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
    """

    parameters: Region
    kind: str
    level: float
    credibility: float
    outline: Outline
    open: bool = False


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
    # The outer half of the last cell carries a region on to the prior's edge.
    padded = np.pad(score, 1, mode="edge")
    axes = [np.r_[-0.5, np.arange(length), length - 0.5] for length in score.shape]
    indices = _intervals(axes[0], padded) if score.ndim == 1 else _polygons(axes, padded)
    return Outline(tuple(density.position(each).clip(*density.bounds.T) for each in indices))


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
