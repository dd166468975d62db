"""From calls to an emulator that is most exact where the posteriors lie."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack, solve_triangular
from scipy.spatial import KDTree

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.emulation.emulator import Emulator
from covertrack.tracker.emulation.kernel import Kernel
from covertrack.tracker.emulation.walls import Walls
from covertrack.tracker.models.slow.library import Calls

# The mean chi2 that the directions may leave out.
_LEFT_OUT, _MOST_DIRECTIONS = 2e-5, 160
# Calls within this chi2 of a posterior's predictions count in full.
_NEAR = 25.0
_NODES_FOR_A_PARAMETER, _MOST_NODES = 100, 3000
_LEARNING_ITERATIONS = 70
_BEYOND_THE_CALLS, _ABOVE_THE_CALLS = 0.25, 5.0
_MOST_CALLS, _ROWS_AT_ONCE = 60_000, 4000


@dataclass(frozen=True)
class Regression:
    """What stays the same from round to round.

    Attributes
    ----------
    colouring : the Cholesky factor of the covariance in which errors are weighed.
    slow, positive : (k,)
    wanted : which of the answers beyond the predictions must be exact.
    """

    colouring: Floats
    slow: Booleans
    positive: Booleans
    wanted: Booleans

    def fitted(self, calls: Calls, typical: Floats, rng: np.random.Generator) -> Emulator:
        """``typical`` are predictions within the posteriors, of shape (m, n_data)."""
        calls = calls.take(np.flatnonzero((calls.theta[:, self.positive] > 0).all(axis=1)))
        good, n_data = calls.take(~calls.failed), len(self.colouring)
        white = self._whitened(good.rows[:, :n_data])
        slack = _slack(white, self._whitened(typical))
        rows = np.sort(np.argsort(slack * rng.exponential(size=len(slack)))[:_MOST_CALLS])
        good, white, slack = good.take(rows), white[rows], slack[rows]
        shares = 1 / slack / np.sum(1 / slack)

        mean, directions = _directions(white, shares)
        extra_mean, extra_sd = _mean_and_sd(extras := _filled(good.theta, good.rows[:, n_data:]), shares)
        values = np.column_stack([(white - mean) @ directions.T, (extras - extra_mean) / extra_sd])
        # One that is undefined in places has a kink, to which the kernel would bend.
        shaping = np.append(
            np.ones(len(directions), bool), self.wanted & np.isfinite(good.rows[:, n_data:]).all(axis=0)
        )
        kernel = self._kernel(good.theta, values[:, shaping], slack, rng)
        z = kernel.standard(good.theta)
        in_half = (rng.permutation((groups := good.groups(self.slow)).max() + 1) % 2 == 0)[groups]
        nodes, whole, half = _solved(kernel, z, values, slack, in_half, rng)

        constant = np.eye(len(whole), 1, 1 - len(whole))
        low, high = good.theta.min(axis=0), good.theta.max(axis=0)
        return Emulator(
            kernel,
            Walls.between(kernel.standard(calls.theta), calls.failed),
            nodes,
            basis=np.vstack([directions, mean]) @ self.colouring.T,
            weights=np.hstack([whole[:, : len(directions)], constant]),
            extra_weights=whole[:, len(directions) :] * extra_sd + constant * extra_mean,
            doubt_weights=(whole - half)[:, : len(directions)],
            box=np.array([low, high]) + _BEYOND_THE_CALLS * np.array([low - high, high - low]),
            ceiling=float(extras[:, -1].max()) + _ABOVE_THE_CALLS,
        )

    def _whitened(self, predictions: Floats) -> Floats:
        return np.asarray(solve_triangular(self.colouring, predictions.T, lower=True).T, dtype=float)

    def _kernel(self, theta: Floats, values: Floats, slack: Floats, rng: np.random.Generator) -> Kernel:
        """Learnt on a sample, since each step costs the cube of its size."""
        size = theta.shape[1]
        rows = np.argsort(np.sqrt(slack) * rng.exponential(size=len(slack)))[: np.clip(55 * size, 300, 1500)]
        first = Kernel.first(*_mean_and_sd(theta, 1 / slack / np.sum(1 / slack)), self.positive)
        return first.learnt(theta[rows], values[rows], slack[rows], _LEARNING_ITERATIONS)


def _filled(theta: Floats, extras: Floats) -> Floats:
    """A value that is not finite takes the nearest that is. The check finds whether the posteriors reach there."""
    extras, points = extras.copy(), theta / (theta.std(axis=0) + 1e-300)
    for column in extras.T:
        if not (known := np.isfinite(column)).all():
            column[~known] = column[known][KDTree(points[known]).query(points[~known])[1]] if known.any() else 0
    return extras


def _mean_and_sd(values: Floats, shares: Floats) -> tuple[Floats, Floats]:
    mean = shares @ values
    sd = np.sqrt(shares @ (values - mean) ** 2)
    return mean, np.where(sd > 1e-12 * np.abs(mean), sd, 1)


def _slack(white: Floats, typical: Floats) -> Floats:
    """By how much a call's variance may exceed a near one's. Far ones need only be known to fit badly."""
    centre = typical.mean(axis=0)
    white, typical = white - centre, typical - centre

    def squares(points: Floats) -> Floats:
        return np.asarray(np.vecdot(points, points)[:, None] - 2 * points @ typical.T + np.vecdot(typical, typical))

    among_typical = np.sort(squares(typical), axis=1)[:, min(1, len(typical) - 1)]
    near, distances = max(_NEAR, 4 * np.median(among_typical)), squares(white).min(axis=1).clip(0)
    slack = 1 + distances**2 / (near * (near + distances / 100))
    return np.asarray(slack / slack.min())


def _directions(white: Floats, shares: Floats) -> tuple[Floats, Floats]:
    mean = shares @ white
    weighted = (white - mean) * np.sqrt(shares)[:, None]
    sizes, directions = np.linalg.svd(np.linalg.qr(weighted, mode="r"), full_matrices=False)[1:]
    remainders = np.cumsum(sizes[::-1] ** 2)[::-1]
    return mean, directions[: np.clip(np.count_nonzero(remainders > _LEFT_OUT), 1, _MOST_DIRECTIONS)]


def _solved(
    kernel: Kernel, z: Floats, values: Floats, slack: Floats, in_half: Booleans, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """The nodes, and their weights from all the calls and from half (Rasmussen & Williams 2006, sec. 8.3.1)."""
    most = min(_NODES_FOR_A_PARAMETER * (z.shape[1] + 1), _MOST_NODES)
    rows = np.argsort(np.sqrt(slack) * rng.exponential(size=len(z)))[: 2 * most]
    # Pivoting takes next the call that the nodes so far explain worst.
    pivoted, order, rank, _ = lapack.dpstrf(kernel.bells(z[rows], z[rows]), lower=True, tol=1e-12)
    count = min(most, rank)
    nodes, factor, plane = z[rows[order[:count] - 1]], np.tril(pivoted[:count, :count]), np.sqrt(kernel.plane)

    def moments(which: Booleans) -> Floats:
        total = np.zeros((count + z.shape[1] + 1, count + z.shape[1] + 1 + values.shape[1]))
        for part in np.array_split(np.flatnonzero(which), which.sum() // _ROWS_AT_ONCE + 1):
            bells = solve_triangular(factor, kernel.bells(z[part], nodes).T, lower=True, check_finite=False).T
            table = np.column_stack([bells, plane * z[part], np.full(len(part), plane), values[part]])
            table /= np.sqrt(slack[part])[:, None]
            total += (table.T @ table)[: len(total)]
        return total

    def weights(total: Floats) -> Floats:
        normal = total[:, : len(total)]
        normal = normal + np.diag(kernel.noise + 1e-13 * normal.diagonal())
        found = cho_solve(cho_factor(normal), total[:, len(total) :])
        return np.vstack([solve_triangular(factor, found[:count], lower=True, trans="T"), plane * found[count:]])

    half = moments(in_half)
    return nodes, weights(half + moments(~in_half)), weights(half)
