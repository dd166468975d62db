"""The search for peaks within a box, from many starts at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.inference.likelihoods import batches

_STEP_LENGTHS = np.array([1.0, 0.5, 0.2, 0.05, 0.005, 2.5])


@dataclass(frozen=True)
class Peaks:
    """Where each of m starts led.

    Attributes
    ----------
    points, values, precisions : (m, k), (m,) and (m, k, k)
        Each peak, its height, and the inverse covariance of a Gaussian that resembles it.
    blocked : (m,)
        Whether a wall stopped the climb: a constraint, or an unphysical region.
    """

    points: Floats
    values: Floats
    precisions: Floats
    blocked: Booleans


@dataclass(frozen=True)
class Optimiser:
    """Newton's method, until a step gains less than ``tolerance``. It evaluates nothing outside the box.

    Attributes
    ----------
    objective
        From points (n, k), and a row of any ``args`` for each, to ln density; minus infinity beyond a wall.
    bounds, widths : (2, k) and (k,)
        The box's lower and upper limits, which may be infinite; and lengths that no peak much exceeds.
    fineness
        How many standard deviations the differences span. They take k^2 + k + 1 values a step.
    derivatives
        In their place: from the same arguments to the gradients, and to minus the Hessians or something like them.
    thorough
        Steps turn along the edges that they meet, and are damped where they overshoot. Otherwise a climb may stall
        near an edge, which the lattice can afford.
    """

    objective: Callable[..., Floats]
    bounds: Floats
    widths: Floats
    tolerance: float = 1e-7
    fineness: float = 0.002
    derivatives: Callable[..., tuple[Floats, Floats]] | None = None
    thorough: bool = True

    @property
    def broadest(self) -> Floats:
        """It is added to each precision, so that even a flat peak has a shape."""
        return np.diag((6 / self.widths) ** 2)

    def climb(self, starts: Floats, *args: Floats) -> Peaks:
        """From each start, with its own row of ``args``. A few go at a time, so memory does not follow their number."""
        n, k = starts.shape
        parts = [self._climb(starts[rows], [each[rows] for each in args]) for rows in batches(n, k * (k**2 + k + 1))]
        return Peaks(*map(np.concatenate, zip(*parts, strict=True)))

    def curvatures(self, points: Floats, sd: Floats) -> Floats:
        """Minus the Hessians at points (m, k), in a peak of these conditional widths; zero beside a wall."""
        return self.slopes(points, self.fineness * sd)[1]

    def slopes(self, points: Floats, steps: Floats, *args: Floats) -> tuple[Floats, Floats]:
        """The gradients and minus the Hessians at points (m, k), by differences; zero beside a wall."""
        return self._derivatives(points, np.tile(steps, (len(points), 1)), list(args))[:2]

    def _climb(self, starts: Floats, args: list[Floats]) -> tuple[Floats, Floats, Floats, Booleans]:
        points, values, n = starts.copy(), self.objective(starts, *args), len(starts)
        broadest = self.broadest
        precisions, steps = np.tile(broadest, (n, 1, 1)), np.tile(self.widths * 1e-3 * self.fineness, (n, 1))
        damping, blocked, active = np.full(n, 1e-3), np.zeros(n, dtype=bool), np.arange(n)
        for iteration in range(300 if self.thorough else 80):
            here, own = points[active], [each[active] for each in args]
            gradient, curvature, valid = self._derivatives(here, steps[active], own)
            pinned = np.where(gradient > 0, here >= self.bounds[1], here <= self.bounds[0])
            free = _positive(_without(curvature, pinned), self.widths) + broadest * damping[active, None, None]
            move = self._move(here, gradient, free, pinned)
            trials = np.clip(here[:, None] + _STEP_LENGTHS[:, None] * move[:, None], *self.bounds)
            tried = self._around(trials, own)
            best, gain = tried.argmax(axis=1), tried.max(axis=1) - values[active]
            points[active[gain > 0]] = trials[np.arange(len(active)), best][gain > 0]
            values[active] += np.maximum(gain, 0)
            blocked[active] = ~valid | (tried[:, 0] == -np.inf)
            shape = _positive(curvature, self.widths) + _diagonal((gradient * pinned) ** 2) + broadest
            precisions[active[valid]] = shape[valid]
            wanted = np.minimum(self.fineness / np.sqrt(np.einsum("mii->mi", shape)), steps[active] * 30)
            # Differences are trusted once their steps suit the peak.
            unsettled = ((iteration == 0) | valid & (wanted < steps[active] / 10).any(axis=1)) & (not self.derivatives)
            steps[active] = np.where(valid[:, None], wanted, steps[active] / 30)
            if self.thorough:
                length = np.maximum(_STEP_LENGTHS[best] * (gain > 0), 0.1)
                overshot = (length < 1) & ~blocked[active]
                damping[active] = np.maximum(damping[active] * np.where(overshot, length**-2, 0.2), 1e-6)
                unsettled |= overshot & (np.vecdot(gradient, move) > self.tolerance)
            if not len(active := active[(gain > self.tolerance) | unsettled]):
                break
        return points, values, precisions, blocked

    def _around(self, points: Floats, args: list[Floats]) -> Floats:
        """The objective at n points for each of m starts."""
        m, n, k = points.shape
        return self.objective(points.reshape(-1, k), *(each.repeat(n, axis=0) for each in args)).reshape(m, n)

    def _derivatives(self, points: Floats, steps: Floats, args: list[Floats]) -> tuple[Floats, Floats, Booleans]:
        """The gradient and minus the Hessian, which are zero where they could not be measured."""
        if self.derivatives:
            return *self.derivatives(points, *args), np.ones(len(points), dtype=bool)
        size = points.shape[1]
        first, second = np.triu_indices(size, 1)
        forward = np.concatenate([np.eye(size), np.eye(size)[first] + np.eye(size)[second]])
        centres = np.clip(points, self.bounds[0] + 1.01 * steps, self.bounds[1] - 1.01 * steps)
        offsets = np.concatenate([forward, -forward, [np.zeros(size)]]) * steps[:, None]
        values = self._around(centres[:, None] + offsets, args)
        valid = np.asarray((values > -1e150).all(axis=1))
        values[~valid] = 0
        ahead, behind = np.split(values[:, :-1] - values[:, -1:], 2, axis=1)
        drops = -(ahead + behind)
        curvature = _diagonal(drops[:, :size])
        curvature[:, first, second] = (drops[:, size:] - drops[:, first] - drops[:, second]) / 2
        curvature[:, second, first] = curvature[:, first, second]
        curvature /= steps[:, None] * steps[:, :, None]
        gradient = (ahead - behind)[:, :size] / (2 * steps)
        return gradient - np.einsum("mij,mj->mi", curvature, points - centres), curvature, valid

    def _move(self, points: Floats, gradient: Floats, curvature: Floats, pinned: Booleans) -> Floats:
        """Newton's step, of at most half the widths."""
        move = np.asarray(np.linalg.solve(curvature, (gradient * ~pinned)[..., None])[..., 0], dtype=float)
        move = self._bent(points, move, curvature, pinned) if self.thorough else move
        return np.asarray(move / np.maximum(np.abs(move / self.widths).max(axis=1, keepdims=True) * 2, 1))

    def _bent(self, points: Floats, move: Floats, curvature: Floats, pinned: Booleans) -> Floats:
        """Go as far as the first edge, pin that coordinate, and aim again with the others, until no edge is met."""
        move, made, rows = move * ~pinned, np.zeros(move.shape), np.arange(len(move))
        while len(rows):
            gaps = np.where(move > 0, self.bounds[1], self.bounds[0]) - points[rows] - made[rows]
            room = np.divide(gaps, move, out=np.full(move.shape, np.inf), where=move != 0)
            share = room.min(axis=1, keepdims=True).clip(0, 1)
            made[rows] += share * move
            met = share[:, 0] < 1
            rows, pinned, left = rows[met], (pinned | (room <= share))[met], ((1 - share) * move)[met]
            slope = curvature[rows] @ left[..., None] * ~pinned[..., None]
            move = np.linalg.solve(_without(curvature[rows], pinned) + _diagonal(pinned * 1.0), slope)[..., 0] * ~pinned
        return made

    def evolve(self, start: Floats, precision: Floats, tolerance: float, *args: Floats) -> tuple[Floats, float]:
        """Climb without derivatives, by refitting a cloud to its highest points. It slides along any wall."""
        rng, own = np.random.default_rng(0), [each[None] for each in args]
        best, height = start, float(self.objective(start[None], *own)[0])
        centre, factor = start, np.linalg.inv(np.linalg.cholesky(precision))
        for _ in range(200):
            cloud = np.clip(centre + rng.standard_normal((24 * len(start), len(factor))) @ factor, *self.bounds)
            values = self._around(cloud[None], own)[0]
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

    def slide(self, peaks: Peaks, index: int, *args: Floats) -> None:
        """If a wall stopped one climb, move its peak along the wall. ``args`` are that start's own."""
        if peaks.blocked[index]:
            found = self.evolve(peaks.points[index], peaks.precisions[index], max(self.tolerance, 1e-5), *args)
            peaks.points[index], peaks.values[index] = found


def peak_near(objective: Callable[[Floats], Floats], bounds: Floats, start: Floats, sd: Floats) -> tuple[Floats, float]:
    """The peak and its height, from a point within a posterior of these standard deviations."""
    optimiser = Optimiser(objective, bounds, 100 * sd)
    optimiser.slide(peaks := optimiser.climb(start[None]), 0)
    return peaks.points[0], float(peaks.values[0])


def _diagonal(entries: Floats) -> Floats:
    return entries[:, None] * np.eye(entries.shape[1])


def _without(matrices: Floats, pinned: Booleans) -> Floats:
    return matrices * ~(pinned[:, None] | pinned[:, :, None])


def _positive(matrices: Floats, widths: Floats) -> Floats:
    """The matrices with their eigenvalues made positive, in units that give them a unit diagonal."""
    scales = np.sqrt(np.abs(np.einsum("mii->mi", matrices)) + widths**-2.0)
    outer = scales[:, None] * scales[:, :, None]
    sizes, vectors = np.linalg.eigh(matrices / outer)
    sizes = np.maximum(np.abs(sizes), 1e-12 * np.abs(sizes).max(axis=1, keepdims=True))
    return np.asarray((vectors * sizes[:, None]) @ vectors.transpose(0, 2, 1) * outer)
