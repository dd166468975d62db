"""Where a posterior's mass is, and roughly what shape it has there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.lattice.target import Space, Target
from covertrack.tracker.streams import even_points

Objective = Callable[[Floats], Floats]

_MOST_STARTS = 24
_STEP_LENGTHS = np.array([1.0, 0.5, 0.2, 0.05, 0.005, 2.5])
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
    points, values, precisions, blocked = newton(space, objective, starts, tolerance=0.02)
    for index in np.argsort(-values)[:2]:
        if blocked[index]:
            points[index], values[index] = evolve(space, objective, points[index], precisions[index], 0.02)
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


def newton(
    space: Space, objective: Objective, starts: Floats, tolerance: float, fineness: float = 0.1
) -> tuple[Floats, Floats, Floats, Booleans]:
    """Climb from each start until a step gains less than the tolerance.

    Differences span ``fineness`` standard deviations. Returns the points, their values and precisions,
    and which of them a constraint or an unphysical region stopped.
    """
    points, values = starts.copy(), objective(starts)
    # No posterior counts as wider than this, so that even a flat one gets several cells.
    broadest = np.diag((6 / space.widths) ** 2)
    precisions = np.tile(broadest, (len(points), 1, 1))
    steps = np.tile(space.widths * 1e-3 * fineness, (len(points), 1))
    blocked, active = np.zeros(len(points), dtype=bool), np.arange(len(points))
    for iteration in range(80):
        here = points[active]
        gradient, curvature, valid = _derivatives(space, objective, here, steps[active])
        pinned = np.where(gradient > 0, here >= space.bounds[1], here <= space.bounds[0])
        free = _positive(curvature * ~(pinned[:, None] | pinned[:, :, None]), space.widths)
        move = np.linalg.solve(free + broadest * 1e-3, (gradient * ~pinned)[..., None])[..., 0]
        move /= np.maximum(np.abs(move / space.widths).max(axis=1, keepdims=True) * 2, 1)
        trials = np.clip(here[:, None] + _STEP_LENGTHS[:, None] * move[:, None], *space.bounds)
        tried = objective(trials)
        best, gain = tried.argmax(axis=1), tried.max(axis=1) - values[active]
        points[active[gain > 0]] = trials[np.arange(len(active)), best][gain > 0]
        values[active] += np.maximum(gain, 0)
        blocked[active] = ~valid | (tried[:, 0] == -np.inf)
        shape = _positive(curvature, space.widths) + _diagonal((gradient * pinned) ** 2) + broadest
        precisions[active[valid]] = shape[valid]
        wanted = np.minimum(fineness / np.sqrt(np.einsum("mii->mi", shape)), steps[active] * 30)
        unsettled = valid & (wanted < steps[active] / 10).any(axis=1)
        steps[active] = np.where(valid[:, None], wanted, steps[active] / 30)
        active = active[(gain > tolerance) | unsettled | (iteration == 0)]
        if not len(active):
            break
    return points, values, precisions, blocked


def _derivatives(space: Space, objective: Objective, points: Floats, steps: Floats) -> tuple[Floats, Floats, Booleans]:
    """The gradient and minus the Hessian, which are zero where they could not be measured."""
    size = space.dimensions
    first, second = np.array(list(combinations(range(size), 2)), dtype=int).reshape(-1, 2).T
    forward = np.concatenate([np.eye(size), np.eye(size)[first] + np.eye(size)[second]])
    centres = np.clip(points, space.bounds[0] + 1.01 * steps, space.bounds[1] - 1.01 * steps)
    values = objective(centres[:, None] + np.concatenate([forward, -forward, [np.zeros(size)]]) * steps[:, None])
    valid = np.asarray((values > -1e150).all(axis=1))
    values[~valid] = 0
    ahead, behind = np.split(values[:, :-1] - values[:, -1:], 2, axis=1)
    bends = -(ahead + behind)
    curvature = _diagonal(bends[:, :size])
    curvature[:, first, second] = (bends[:, size:] - bends[:, first] - bends[:, second]) / 2
    curvature[:, second, first] = curvature[:, first, second]
    curvature /= steps[:, None] * steps[:, :, None]
    gradient = (ahead - behind)[:, :size] / (2 * steps)
    return gradient - np.einsum("mij,mj->mi", curvature, points - centres), curvature, valid


def _diagonal(entries: Floats) -> Floats:
    return entries[:, None] * np.eye(entries.shape[1])


def _positive(matrices: Floats, widths: Floats) -> Floats:
    """The matrices with their eigenvalues made positive, in units that give them a unit diagonal."""
    scales = np.sqrt(np.abs(np.einsum("mii->mi", matrices)) + widths**-2.0)
    outer = scales[:, None] * scales[:, :, None]
    sizes, vectors = np.linalg.eigh(matrices / outer)
    sizes = np.maximum(np.abs(sizes), 1e-12 * np.abs(sizes).max(axis=1, keepdims=True))
    return np.asarray((vectors * sizes[:, None]) @ vectors.transpose(0, 2, 1) * outer)


def evolve(
    space: Space, objective: Objective, start: Floats, precision: Floats, tolerance: float
) -> tuple[Floats, float]:
    """Climb without derivatives, by refitting a cloud to its highest points. It slides along any boundary."""
    rng = np.random.default_rng(0)
    best, height = start, float(objective(start[None])[0])
    centre, factor = start, np.linalg.inv(np.linalg.cholesky(precision))
    for _ in range(200):
        cloud = np.clip(centre + rng.standard_normal((24 * len(start), len(factor))) @ factor, *space.bounds)
        values = objective(cloud)
        elite = np.argsort(-values)[: 5 * len(start)]
        if values[elite[0]] > height:
            best, height = cloud[elite[0]], float(values[elite[0]])
        if values[elite[-1]] == -np.inf:
            centre, factor = best, factor / 2
            continue
        if height - values[elite[-1]] < tolerance:
            break
        centre, factor = cloud[elite].mean(axis=0), (cloud[elite] - centre) * np.sqrt(1.3 / len(elite))
    return best, height
