"""Marginals of parameters whose prior has a shape of its own, such as a spike, a kink or a steep edge.

A smooth density would blur that shape. It is fitted to the prior's probit instead, in which the prior is a plain
normal, and the prior's exact density is put back.
"""

from collections.abc import Sequence

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.samples.axes import Axis
from covertrack.tracker.inference.samples.marginal import Marginal, share_below
from covertrack.tracker.inference.samples.troughs import find_trough
from covertrack.tracker.inference.scipy_prior import Scipy
from covertrack.tracker.weights import kish_count


def tail_by_probits(
    values: Floats, weights: Floats, truth: Floats, bounds: Floats, priors: Sequence[object], rng: np.random.Generator
) -> float:
    """The mass where the density is below the truth's, from independent points (k, n) within ``bounds`` (k, 2)."""
    points, bounds = np.column_stack([truth, values]), bounds.copy()
    log_slopes = np.zeros(points.shape[1])
    for row, prior in enumerate(priors):
        if isinstance(prior, Scipy):
            probits = prior.probit(points[row])
            log_slopes += prior.log_density(points[row]) + probits**2 / 2
            points[row], bounds[row] = probits, prior.probit(bounds[row])
    counts = weights * kish_count(weights)
    axes = [
        Axis(ends, has_trough=find_trough(row, counts) is not None)
        for row, ends in zip(points[:, 1:], bounds, strict=True)
    ]
    try:
        marginal = Marginal(points[:, 1:], counts, axes)
    except np.linalg.LinAlgError as error:
        raise FitError("the samples crowd too closely to have a density") from error
    height = marginal.log_density(points[:, :1])[0] + log_slopes[0]
    return share_below(marginal.heights + log_slopes[1:], counts, height, rng)
