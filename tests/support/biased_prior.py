"""The paper's example 3 in any number of dimensions, in closed form and without an engine."""

import numpy as np
from scipy import stats

from covertrack.analysis.stats.maps import Atlas

PRIOR_MEAN = np.array([1.45, 1.35, 0.5, 0.2])


def credibilities(truths, rng):
    k = truths.shape[1]
    means = (5 * (truths + 0.02**0.5 * rng.standard_normal(truths.shape)) + PRIOR_MEAN[:k]) / 6
    return stats.chi2.cdf(60 * ((means - truths) ** 2).sum(axis=1), k)


def exact_coverage(credibility, truths):
    truths = np.atleast_2d(truths)
    k = truths.shape[1]
    return stats.ncx2.cdf(1.2 * stats.chi2.ppf(credibility, k), k, 2 * ((PRIOR_MEAN[:k] - truths) ** 2).sum(axis=1))


def truths_around(n, k, rng, sd=0.3):
    return np.array([1, 0, 0, 0])[:k] + sd * rng.standard_normal((n, k))


def atlas_of(truths, values):
    k = truths.shape[1]
    return Atlas.fit(truths, values[None], np.tile([-np.inf, np.inf], (k, 1)), np.zeros(k, bool), np.full(k, 0.13))
