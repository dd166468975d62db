"""What posteriors have learnt from their data. One that returns its prior passes every test of coverage."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtri

from covertrack.tracker.arrays import Floats


@dataclass(frozen=True)
class Learning:
    """One parameter over many mocks. NaN marks what its truths or its prior do not tell.

    Attributes
    ----------
    contraction
        One less the posterior variance over the prior's: 0 if nothing was learnt, and 1 at best (Schad et al. 2021).
    following, following_error
        The slope of the posterior mean against the truth, on the same scale.
    scatter
        The sd of the posterior mean about that line, over the posterior's own.
    """

    contraction: float
    following: float
    following_error: float
    scatter: float


def learning_of(mean: Floats, sd: Floats, truths: Floats, prior_variance: float) -> Learning:
    offsets, variance = truths - truths.mean(), float(np.mean(sd**2))
    slope = error = np.nan
    if np.ptp(truths) and len(truths) > 2:
        slope = offsets @ mean / (offsets @ offsets)
        mean = mean - slope * offsets
        error = mean.std(ddof=2) / np.sqrt(offsets @ offsets)
    return Learning(1 - variance / prior_variance, slope, error, mean.std() / variance**0.5 if variance else np.nan)


def unused_data_p_value(data: Floats, ranks: Floats) -> float:
    """The chance that ranks (n, k) could be predicted this well from the data (n, n_data) that they came from.

    If truths come from the prior, the rank of each in a correct posterior is independent of its data. So the part of
    its normal score along any m directions of the data has a chi2 of m degrees of freedom. The directions are the
    leading ones of the data and of their squares, as many as the mocks can test.
    """
    n, varying = len(data), data[:, np.ptp(data, axis=0) > 0]
    standard = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    scores = ndtri((ranks.argsort(axis=0).argsort(axis=0) + 0.5) / n)
    smallest = 1.0
    for features in (standard, standard**2 - 1):
        directions, sizes, _ = np.linalg.svd(features, full_matrices=False)
        m = min(int((sizes > 1e-8 * n**0.5).sum()), n // 4)
        if m:
            smallest = min(smallest, chdtrc(m, ((directions[:, :m].T @ scores) ** 2).sum(axis=0).max()))
    return float(min(2 * ranks.shape[1] * smallest, 1))
