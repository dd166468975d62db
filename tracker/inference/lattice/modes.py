"""Where a posterior's mass is, and roughly what shape it has there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.lattice.target import Space, Target
from covertrack.tracker.inference.optimiser import Optimiser
from covertrack.tracker.streams import even_points

Objective = Callable[[Floats], Floats]

_MOST_STARTS = 24
# In ln mass below a data set's greatest: modes that seed a lattice, and those that also shape it.
_WORTH_SEEDING, _WORTH_RESOLVING = 40.0, 9.0


@dataclass(frozen=True)
class Modes:
    """Local peaks in the coordinates u.

    Attributes
    ----------
    points, values, precisions : (m, k), (m,) and (m, k, k)
        Each peak, its ln posterior, and the inverse covariance of a Gaussian that resembles it.
    deficits : (m,)
        How far its ln mass falls short of the greatest of its data set.
    """

    points: Floats
    values: Floats
    precisions: Floats
    deficits: Floats

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def extra_depth(self) -> float:
        """How much lower the density may be in a broad mode than its mass suggests."""
        log_volumes = -0.5 * np.linalg.slogdet(self.precisions[self.deficits < 1.5 * _WORTH_RESOLVING])[1]
        return max(float(np.ptp(log_volumes)) - 2, 0.0)

    def seeds(self, radius: float) -> Floats:
        """The peaks, and points within a radius in standard deviations of those that matter."""
        dimensions = self.points.shape[1]
        cube = even_points(12 * 4**dimensions // min(len(self.points), 4), dimensions) * 2 - 1
        ball = cube[(cube**2).sum(axis=1) < 1] * radius
        main = self.deficits < _WORTH_RESOLVING
        clouds = self.points[main, None] + ball @ np.linalg.inv(np.linalg.cholesky(self.precisions[main]))
        return np.concatenate([self.points, clouds.reshape(-1, dimensions)])


def find_modes(target: Target, row: int, hints: Floats) -> Modes:
    """Climb from the hints and from an even scan of the prior. Several separate modes call for a finer scan."""
    space = target.space

    def objective(u: Floats) -> Floats:
        return target.log_posterior(u, row)

    modes, known = _climb(space, objective, _starts(space, objective, np.clip(hints, *space.bounds))), 2
    for effort in (6, 36, 216, 0):
        count = _count_separate(objective, modes)
        if count <= known:
            break
        if not effort:
            raise FitError(
                f"The posterior has more than {count} separate modes, and some may have been missed. "
                "Narrow the priors to one period or symmetry of the model."
            )
        scan = space.from_unit_cube(even_points(256 * effort, space.dimensions))
        values = objective(scan)
        highest = np.argsort(-values)[: min(_MOST_STARTS * effort, np.count_nonzero(values > -np.inf))]
        modes, known = _climb(space, objective, np.concatenate([modes.points, scan[highest]])), count
    return modes


def unfound(target: Target, hints: Floats) -> Floats:
    """The modes of the first data set to which only these hints lead. The rest must not change any digit of a fit."""
    if not len(hints := hints[target.log_posterior(hints) > -np.inf]):
        return hints
    hinted = _climb(target.space, target.log_posterior, hints)
    try:
        known = find_modes(target, 0, hints[:0])
    except FitError:
        return hinted.points
    gaps = hinted.points[:, None] - known.points
    is_apart = (np.einsum("hmi,mij,hmj->hm", gaps, known.precisions, gaps) > 9).all(axis=1)
    is_higher = hinted.values > known.values.max() + 1
    return np.asarray(hinted.points[(is_apart & (hinted.values > known.values.max() - _WORTH_RESOLVING)) | is_higher])


def _count_separate(objective: Objective, modes: Modes) -> int:
    """How many modes of some mass have a valley between them and the nearest other; points on a ridge have none."""
    main = modes.deficits < _WORTH_RESOLVING
    points, values = modes.points[main], modes.values[main]
    if len(points) < 3:
        return len(points)
    pairs = zip(points, modes.precisions[main], strict=True)
    nearest = [np.argsort((((points - point) @ shape) * (points - point)).sum(axis=1))[1] for point, shape in pairs]
    between = objective(0.6 * points + 0.4 * points[nearest])
    return int(np.count_nonzero(between < np.minimum(values, values[nearest]) - 8))


def _climb(space: Space, objective: Objective, starts: Floats) -> Modes:
    optimiser = Optimiser(objective, space.bounds, space.widths, tolerance=0.02, fineness=0.1, thorough=False)
    peaks = optimiser.climb(starts)
    for index in np.argsort(-peaks.values)[:2]:
        optimiser.slide(peaks, index)
    points, values, precisions = peaks.points, peaks.values, peaks.precisions
    masses = values - 0.5 * np.linalg.slogdet(precisions)[1]
    greatest = masses.max()
    kept: list[int] = []
    for index in np.argsort(-values).tolist():
        gaps = points[kept] - points[index]
        is_new = (np.einsum("mi,mij,mj->m", gaps, precisions[kept], gaps) > 1).all()
        if is_new and masses[index] > greatest - _WORTH_SEEDING:
            kept.append(index)
    kept = kept or [int(masses.argmax())]
    return Modes(points[kept], values[kept], precisions[kept], masses[kept].max() - masses[kept])


@cache
def _scan(dimensions: int) -> tuple[Floats, Integers]:
    """Even points in the unit cube, and the nearest others to each."""
    points = even_points(128 * max(dimensions, 2), dimensions)
    distances = (points**2).sum(axis=1) - 2 * points @ points.T
    return points, np.argpartition(distances, 2 * dimensions, axis=1)[:, : 2 * dimensions + 1]


def _starts(space: Space, objective: Objective, hints: Floats) -> Floats:
    cube, nearest = _scan(space.dimensions)
    points = np.concatenate([space.from_unit_cube(cube), hints])
    values = objective(points)
    scanned = values[: len(cube)]
    tops = np.flatnonzero(scanned >= scanned[nearest].max(axis=1))
    highest = tops[np.argsort(-scanned[tops], kind="stable")[:_MOST_STARTS]]
    chosen = np.unique(np.concatenate([highest, np.argsort(-scanned)[:3], np.arange(len(cube), len(points))]))
    if (values[chosen] == -np.inf).all():
        points = space.from_unit_cube(even_points(2**15, space.dimensions))
        values = objective(points)
        chosen = np.argsort(-values)[:_MOST_STARTS]
    if (values[chosen] == -np.inf).all():
        raise FitError(
            "The likelihood is zero or not finite wherever the prior was searched. "
            "Check the model and the data, or narrow the priors to where the model is physical."
        )
    return np.asarray(points[chosen[values[chosen] > -np.inf]])
