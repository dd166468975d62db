import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from covertrack.tracker.inference.optimiser import Optimiser, peak_near


def cube(size):
    return np.outer([-1.0, 1.0], np.ones(size)), np.full(size, 2.0)


@given(st.sampled_from([1, 2, 5, 12, 25]), st.integers(0, 1000))
def test_a_thin_gaussian_cut_by_many_edges(size, seed):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(size + 3, size)) * np.geomspace(1, 100, size) @ rng.normal(size=(size, size))
    data = design @ rng.normal(size=size)

    def objective(theta):
        assert (np.abs(theta) <= 1).all()
        return -((theta @ design.T - data) ** 2).sum(axis=1) / 2

    peaks = Optimiser(objective, *cube(size), tolerance=1e-9).climb(rng.uniform(-1, 1, (2, size)))
    assert peaks.values == pytest.approx(-lsq_linear(design, data, (-1, 1), method="bvls", tol=1e-14).cost, abs=1e-6)


def test_many_starts_in_fifty_parameters_take_little_memory():
    centres = np.random.default_rng(0).uniform(-2, 2, (40, 50))
    optimiser = Optimiser(lambda theta, centre: -50 * ((theta - centre) ** 2).sum(axis=1), *cube(50))
    tracemalloc.start()
    peaks = optimiser.climb(np.zeros((40, 50)), centres)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(peaks.points, centres.clip(-1, 1), atol=1e-5)
    assert most < 60e6


def test_a_peak_behind_a_wall_is_found_on_the_wall():
    def objective(theta):
        return np.where(theta.sum(axis=1) < 0, -((theta - [2, 1, 0]) ** 2).sum(axis=1) / 2, -np.inf)

    point, height = peak_near(objective, np.outer([-np.inf, np.inf], np.ones(3)), np.array([-3.0, 1, 1]), np.ones(3))
    np.testing.assert_allclose(point, [1, 0, -1], atol=0.01)
    assert height == pytest.approx(-1.5, abs=1e-4)
