"""Geyer's initial sequence, beside its definition."""

import math

import numpy as np
import pytest
from scipy.signal import lfilter

from covertrack.tracker.markov.health import variance_of_sum


@pytest.mark.parametrize("memory", [-0.5, 0, 0.9, 0.999])
@pytest.mark.parametrize("n", [1, 2, 31, 2048, 2049, 10_003])
def test_short_and_long_memories_follow_the_definition(n, memory):
    series = lfilter([1], [1, -memory], np.random.default_rng(n).standard_normal(n))
    size = math.ceil(n / 2048)
    batches = np.array([series[start : start + size].sum() for start in range(0, n, size)])
    covariances = np.r_[np.correlate(batches, batches, "full")[len(batches) - 1 :], 0]
    expected, pair = -covariances[0], math.inf
    for lag in range(0, len(batches), 2):
        pair = min(pair, covariances[lag] + covariances[lag + 1])
        expected += 2 * max(pair, 0)
    assert variance_of_sum(series) == pytest.approx(expected, rel=1e-9)
