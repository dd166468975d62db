"""Fitting a mixture to weighted points, by expectation and maximisation."""

import math
from dataclasses import replace

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.derivatives import weighted_moments
from covertrack.tracker.inference.monte_carlo.charts import Chart
from covertrack.tracker.inference.monte_carlo.draws import thinned
from covertrack.tracker.inference.monte_carlo.proposal import Mixture, Proposal, Singles, log_sum
from covertrack.tracker.weights import kish_count

_MOST_ITERATIONS = 8
_MOST_COMPONENTS = 48
_LEAST_FIXED_SHARE = 0.04


def points_to_fix(size: int) -> int:
    """The effective samples that one component needs."""
    return 60 + 25 * size


def refitted(proposal: Proposal, theta: Floats, weights: Floats, split: bool = True) -> Proposal:
    """With its first part fitted to the points, and its worst components ``split``. The other parts keep their shapes.

    Raises
    ------
    LinAlgError
        If the points are thinner than a covariance can express.
    """
    effective, size = kish_count(weights), theta.shape[1]
    least = 1 / min(2 * effective, 4 * (len(proposal.parts[0]) + 2) * points_to_fix(size))
    rows = thinned(weights, least, 0.5)
    theta, excess, weights = theta[rows], weights[rows], np.maximum(weights[rows], least)
    weights /= weights.sum()
    smallest = min(points_to_fix(size) / 5 / kish_count(weights), 0.5)

    learnt, *fixed = proposal.parts
    tables = [_log_components(part, theta) for part in proposal.parts]
    total = log_sum(np.vstack(tables))
    memberships = _pooled(np.exp((tables[0] - log_sum(tables[0])).clip(min=-60)), weights, smallest)
    fixed = [_reweighted(part, np.exp(table - total) @ weights) for part, table in zip(fixed, tables[1:], strict=True)]
    chart = Chart.best(proposal.prior, theta, weights, memberships.argmax(axis=0))
    points, log_stretch = chart.coordinates(theta)
    others = np.array([part.log_density(theta) - log_stretch for part in fixed], dtype=np.float32).reshape(
        -1, len(theta)
    )

    if split:
        memberships = _split(points, weights, excess, memberships, smallest)
    fit = -math.inf
    for _ in range(_MOST_ITERATIONS):
        learnt = _maximised(chart, points, memberships * weights)
        table = learnt.log_components(points, tails=False)
        total = log_sum(np.vstack([table, others]))
        memberships = np.exp((table - total).clip(min=-60))
        masses = memberships @ weights
        memberships = memberships[masses >= min(smallest / 2, masses.max())]
        fit, previous = float(total @ weights), fit
        if abs(fit - previous) < 3e-3:
            break
    return Proposal((learnt.with_share(1 - sum(part.shares.sum() for part in fixed)), *fixed))


def _log_components(mixture: Mixture, theta: Floats) -> Singles:
    points, log_stretch = mixture.chart.coordinates(theta)
    return mixture.log_components(points) + log_stretch.clip(min=-1e30).astype(np.float32)


def _pooled(memberships: Singles, weights: Floats, smallest: float) -> Singles:
    """Components with too few points to fix them become one, if together they have enough."""
    masses = memberships @ weights
    large = masses >= min(smallest, masses.max())
    rest = memberships[~large].sum(axis=0, keepdims=True)
    return np.vstack([memberships[large], rest[rest @ weights > smallest]])


def _reweighted(part: Mixture, masses: Floats) -> Mixture:
    """No component is ever dropped, since it may guard a peak that these points missed."""
    share = float(np.clip(masses.sum(), _LEAST_FIXED_SHARE, 0.4))
    return replace(part, shares=masses + 0.3 * share * part.shares / part.shares.sum() + 1e-9).with_share(share)


def _split(points: Floats, weights: Floats, excess: Floats, memberships: Singles, smallest: float) -> Singles:
    """Halve the components that hold the heaviest weights, across the direction in which those lie."""
    variances, added = memberships @ (weights * excess), []
    memberships = memberships.copy()
    divisible = [each for each in np.argsort(-variances) if memberships[each] @ weights > 5 * smallest]
    for each in divisible[: max(min(_MOST_COMPONENTS - len(memberships), len(memberships) // 2 + 1), 0)]:
        mean, covariance = weighted_moments(points, memberships[each] * weights)
        white = (points - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
        heavy = memberships[each] * weights * np.minimum(excess, np.quantile(excess, 0.99))
        direction = np.linalg.eigh((white.T * heavy) @ white)[1][:, -1]
        side = (1 + np.tanh(2 * white @ direction)) / 2
        added.append(memberships[each] * side)
        memberships[each] *= 1 - side
    return np.vstack([memberships, *added], dtype=np.float32)


def _maximised(chart: Chart, points: Floats, weights: Floats) -> Mixture:
    """A component for each row of weights."""
    moments, counts = [], []
    for row in weights:
        near = np.flatnonzero(row > 0.02 * row.mean())
        moments.append(weighted_moments(points[near], row[near]))
        counts.append(kish_count(row[near]))
    means, covariances = map(np.array, zip(*moments, strict=True))
    shares = weights.sum(axis=1)
    # In most directions the components differ from their average by noise alone, which is taken out.
    average = np.linalg.cholesky(np.tensordot(shares / shares.sum(), covariances, 1))
    inverse = np.linalg.inv(average)
    sizes, directions = np.linalg.eigh(inverse @ covariances @ inverse.T)
    noise = np.sqrt(points.shape[1] / np.array(counts))[:, None].clip(max=0.7)
    sizes = np.where(np.abs(np.sqrt(sizes.clip(1e-14)) - 1) < noise, sizes.clip(1e-14) ** 0.25, sizes.clip(1e-14))
    return Mixture(chart, shares, means, average @ directions * np.sqrt(sizes * (1 + noise**2))[:, None])
