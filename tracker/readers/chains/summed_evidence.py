"""ln Z as a sum of weights: over points that fill the prior, or over a nested run that was reweighted."""

import math
from collections.abc import Sequence

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.readers.chains.output import Output, Terms, read_columns
from covertrack.tracker.records.posterior import Evidence
from covertrack.tracker.weights import kish_count

_FEWEST_EFFECTIVE = 30
# Along each axis of a grid. A normal posterior then has a step of 1.2 sd, and its sum is exact to 1e-5.
_FEWEST_EFFECTIVE_STEPS = 3


def log_weights_of(output: Output, terms: Terms) -> Floats:
    """Of the rows that count in the first part: its `weight` columns, times the exponential of these terms."""
    table = read_columns(output.parts[0], [output.columns[0], *output.weight, *terms])[-(output.last_rows or 0) :, 1:]
    with np.errstate(all="ignore"):
        total = np.log(table[:, : len(output.weight)]).sum(axis=1) + table[:, len(output.weight) :] @ [*terms.values()]
    return np.where(total < np.inf, total, -np.inf)


def _total(log_weights: Floats) -> tuple[float, Floats]:
    """ln of the sum, and each weight's share of it."""
    if not np.isfinite(log_weights).any():
        return -math.inf, np.ones(1)
    weights = np.exp(log_weights - log_weights.max())
    return float(log_weights.max() + np.log(weights.sum())), weights / weights.sum()


def mean_evidence(log_weights: Floats, log_volume: float = 0.0) -> Evidence | None:
    """From random points, with the error of their mean."""
    total, shares = _total(log_weights)
    if (effective := kish_count(shares)) < _FEWEST_EFFECTIVE:
        return None
    error = math.sqrt(max(1 / effective - 1 / len(shares), 0))
    return Evidence(total - math.log(len(shares)) + log_volume, error, "the mean over points that fill the prior")


def even_evidence(points: Floats, log_posterior: Floats) -> Evidence | None:
    """From a Latin hypercube, or from a whole grid by the trapezium rule."""
    axes = [np.unique(column, return_inverse=True) for column in points.T]
    counts = np.array([len(values) for values, _ in axes])
    if counts.min() < 2:
        return None
    log_steps = np.log(np.ptp(points, axis=0) / (counts - 1))
    if (counts == len(points)).all() and len(axes) > 1:
        return mean_evidence(log_posterior, float((log_steps + np.log(counts)).sum()))
    edges = sum(np.isin(places, [0, len(values) - 1]) for values, places in axes)
    total, shares = _total(log_posterior - math.log(2) * edges)
    if math.prod(counts.tolist()) != len(points) or len(shares) != len(points):
        return None
    if min(kish_count(np.bincount(places, shares).astype(float)) for _, places in axes) < _FEWEST_EFFECTIVE_STEPS:
        return None
    return Evidence(total + float(log_steps.sum()), None, "the sum over the grid")


def reweighted_evidence(parent: Evidence | None, old: Floats, new: Floats) -> Evidence | None:
    """From the log weights before and after, which must have one normalisation."""
    total, shares = _total(new)
    if parent is None or (effective := kish_count(shares)) < _FEWEST_EFFECTIVE:
        return None
    before, old_shares = _total(old)
    error = math.hypot(parent.error or 0, math.sqrt(abs(1 / effective - 1 / kish_count(old_shares))))
    return Evidence(parent.log_evidence + total - before, error, f"{parent.origin}, times the mean reweighting")


def post_processed_evidence(parent: Output, output: Output, sampled: Sequence[str]) -> Evidence | None:
    """Of a copy whose weights were rescaled. A point that both hold gives the scale."""
    if not sampled or not set(sampled) <= set(parent.names) & set(output.names):
        return None
    (old, old_heights, old_points), (new, new_heights, new_points) = (
        (
            log_weights_of(each, {}),
            log_weights_of(each, each.log_posterior),
            read_columns(each.parts[0], [each.columns[each.names.index(name)] for name in sampled]),
        )
        for each in (parent, output)
    )
    best = int(new.argmax())
    for row in np.flatnonzero((old_points == new_points[best]).all(axis=1))[:1]:
        gain = (new_heights[best] - new[best]) - (old_heights[row] - old[row])
        return reweighted_evidence(parent.evidence, old, new + old[row] + gain - new[best])
    return None
