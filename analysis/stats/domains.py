"""The part of parameter space that some truths cover, and coordinates on it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.analysis.stats.surfaces import squared_distances
from covertrack.tracker.arrays import Booleans, Floats

_LANDMARKS = 1024
_NEIGHBOURS = 16
_RANDOM_DIRECTIONS = 48
_BLOCK = 256


@dataclass(frozen=True)
class TruthFrame:
    """Coordinates in which the truths have zero mean and unit covariance."""

    logarithmic: Booleans
    centre: Floats
    whitener: Floats

    @classmethod
    def of(cls, truths: Floats, logarithmic: Booleans) -> Self:
        values = np.log(truths, out=truths.copy(), where=logarithmic)
        centre, sd = values.mean(axis=0), values.std(axis=0)
        standard = (values - centre) / sd
        variances, axes = np.linalg.eigh(standard.T @ standard / len(values))
        # Truths along a line have no width, and would otherwise have their rounding magnified.
        return cls(logarithmic, centre, axes / np.sqrt(variances.clip(1e-6)) / sd[:, None])

    def unwhitened(self, points: Floats) -> Floats:
        return np.where(self.logarithmic, np.log(points.clip(1e-300)), points)

    def __call__(self, points: Floats) -> Floats:
        return (self.unwhitened(points) - self.centre) @ self.whitener


@dataclass(frozen=True)
class Domain:
    """Where there are truths on all sides and some nearby, in the coordinates of a `TruthFrame`.

    Attributes
    ----------
    directions, extents : (m, k) and (m,)
        The faces of a polytope around the truths.
    landmarks, radii : (l, k) and (l,)
        Balls around some of the truths, which leave out the gaps between separate groups.
    """

    directions: Floats
    extents: Floats
    landmarks: Floats
    radii: Floats

    @classmethod
    def of(cls, points: Floats, frame: TruthFrame) -> Self:
        k = points.shape[1]
        others = np.random.default_rng(0).standard_normal((_RANDOM_DIRECTIONS, k))
        directions = np.vstack([np.linalg.inv(frame.whitener).T, np.eye(k), others])
        directions = np.vstack([directions, -directions])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        extents = np.array([_extent(points @ direction) for direction in directions])
        # The first few truths of a random spread are a fair sample of it; those of a sorted list are not.
        sample = points[np.random.default_rng(0).permutation(len(points))[: 8 * _LANDMARKS]]
        landmarks = np.unique(sample[:_LANDMARKS], axis=0)
        # Where truths are sparse a fair sample leaves holes, which the truths inside them fill.
        missed = sample[~_in_balls(sample, landmarks, _radii(landmarks))]
        landmarks = np.unique(np.vstack([landmarks, missed[:_LANDMARKS]]), axis=0)
        return cls(directions, extents, landmarks, _radii(landmarks))

    def holds(self, points: Floats) -> Booleans:
        inside = np.asarray((points @ self.directions.T <= self.extents).all(axis=1))
        inside[inside] = _in_balls(points[inside], self.landmarks, self.radii)
        return inside


def _radii(landmarks: Floats) -> Floats:
    neighbour = min(_NEIGHBOURS, 1 + len(landmarks) // 8)
    squares: Floats = np.partition(squared_distances(landmarks, landmarks), neighbour, axis=1)[:, neighbour]
    return np.sqrt(squares)


def _in_balls(points: Floats, centres: Floats, radii: Floats) -> Booleans:
    blocks = np.split(points, range(_BLOCK, len(points), _BLOCK))
    spare = (radii**2 - (centres**2).sum(axis=1)) / 2
    return np.concatenate([(each @ centres.T + spare).max(axis=1) >= (each**2).sum(axis=1) / 2 for each in blocks])


def _extent(values: Floats) -> float:
    """Random truths stop short of their region's edge, by about the spacing of the outermost few."""
    few = min(8, 1 + len(values) // 50)
    outermost = np.partition(values, -few)[-few:]
    return float(outermost.max() + np.ptp(outermost) + 1e-9)
