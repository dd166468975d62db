import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from covertrack.tracker.inference.monte_carlo.marginals.tails import marginal_tails, tails_of_truths
from support.weighted_shapes import CASES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def unbounded(m):
    return np.tile([-np.inf, np.inf], (m, 1))


def tail_at(values, truth, weights=None, bounds=None):
    values = np.atleast_2d(values)
    weights = np.full(values.shape[1], 1 / values.shape[1]) if weights is None else weights
    bounds = unbounded(len(values)) if bounds is None else np.array(bounds, float)
    return marginal_tails(values, weights, np.array(truth, float, ndmin=1), bounds, [tuple(range(len(values)))])[0]


def exact_and_estimated(name, draws, rng):
    case = replace(CASES[name], reference_points=200_000)
    truths = np.hstack([case.truths(100, rng, width) for width in (1, 2)])
    regions = [tuple(range(case.k))]
    return case.tails(truths), np.vstack([tails_of_truths(*each, truths, case.bounds, regions) for each in draws])


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


# Where a peak is flat or lopsided, 8,000 samples cannot place it well, and every contour moves with it.
ILL_PLACED = {
    "skewed, 1": 0.035,
    "gamma, 1": 0.03,
    "cut near the peak, 1": 0.035,
    "broad in its prior, 1": 0.045,
    "cut by a circle, 2": 0.025,
    "two slopes, 2": 0.02,
    "ring, 2": 0.03,
}


@pytest.mark.parametrize("name", CASES)
def test_tails_are_accurate_and_unbiased(name, rng):
    exact, tails = exact_and_estimated(name, [CASES[name].worth(8000, rng) for _ in range(8)], rng)
    assert rms(tails - exact) < ILL_PLACED.get(name, 0.014)
    assert abs(np.mean(tails - exact)) < 0.005
    small = (exact > 0.003) & (exact < 0.05)
    assert rms(tails[:, small] / exact[small] - 1) < 0.3


@pytest.mark.parametrize(
    "name",
    ["Gaussian, 1", "slightly skewed, 1", "Gaussian, 2", "mildly curved, 2", "cosmic shear, 2", "cut on a slant, 2"],
)
def test_sobol_points_give_better_than_random_accuracy(name, rng):
    exact, tails = exact_and_estimated(name, [CASES[name].weighted(16_384, rng, sobol=True) for _ in range(6)], rng)
    assert rms(tails - exact) < 0.004


def test_every_marginal_of_a_gaussian_matches_its_closed_form(rng):
    factor, normal = rng.standard_normal((5, 5)), 1.15 * rng.standard_normal((5, 30_000))
    weights = np.exp(-(normal**2).sum(axis=0) * (1 - 1.15**-2) / 2)
    values, truth, covariance = factor @ normal, factor @ rng.standard_normal(5), factor @ factor.T
    regions = [*itertools.permutations(range(5), 2), *itertools.combinations(range(5), 1)]
    squares = [truth[[*r]] @ np.linalg.solve(covariance[np.ix_(r, r)], truth[[*r]]) for r in regions]
    given = values.copy(), weights / weights.sum(), truth, unbounded(5)
    tails = marginal_tails(*given, regions)
    np.testing.assert_allclose(tails, stats.chi2.sf(squares, [len(r) for r in regions]), atol=0.015)
    np.testing.assert_array_equal(tails, [marginal_tails(*given, [region])[0] for region in regions])
    np.testing.assert_array_equal(given[0], values)


def test_a_thousand_samples_do_not_bias_coverage(rng):
    case = CASES["curved, 2"]
    exact, tails = exact_and_estimated("curved, 2", [case.worth(1000, rng) for _ in range(60)], rng)
    for level in (0.05, 0.32):
        assert np.mean((tails - exact)[:, abs(exact - level) < level / 2]) == pytest.approx(0, abs=0.006)


@pytest.mark.parametrize("declared", [True, False])
def test_a_truth_in_the_corner_is_at_the_peak_and_one_past_it_is_a_miss(declared, rng):
    case = CASES["peak in a corner, 2"]
    values, weights = case.worth(8000, rng)
    bounds = case.bounds if declared else None
    assert tail_at(values, [0, 0], weights, bounds) > 0.97
    assert tail_at(values, [-1e-9 if declared else -0.3, 0.1], weights, bounds) == 0


def test_a_truth_where_points_pile_up_is_at_the_peak(rng):
    assert tail_at(stats.loguniform(1e-6, 1).rvs(8000, random_state=rng), 1e-6) > 0.99
    normal = 1.5 * rng.standard_normal(12_000)
    weights = np.exp(-(normal**2) * (1 - 1.5**-2) / 2)
    for truth in (0, 1e-6, 0.5, 4):
        tail = tail_at(normal**2, truth, weights / weights.sum())
        assert tail == pytest.approx(stats.chi2.sf(truth, 1), abs=0.015)


@pytest.mark.parametrize("name", ["gamma, 1", "Gaussian, 2", "curved, 2", "cosmic shear, 2", "two far peaks, 2"])
@pytest.mark.parametrize("far", [-1e30, -60, 60, 1e30])
def test_a_truth_beyond_the_points_is_a_miss(name, far, rng):
    values, weights = CASES[name].worth(4000, rng)
    assert tail_at(values, [far] * len(values), weights) < 1e-4


@pytest.mark.parametrize(("name", "truth"), [("ring, 2", [0, 0]), ("two far peaks, 2", [15, 7.5])])
def test_a_truth_in_a_void_is_a_miss(name, truth, rng):
    values, weights = CASES[name].worth(8000, rng)
    assert tail_at(values, truth, weights) < 0.003


def test_three_peaks_are_each_resolved(rng):
    centres, widths, shares = np.array([[0, 12, 3], [0, 0, 15]]), np.array([1, 0.7, 0.2]), np.array([0.5, 0.3, 0.2])
    peak = rng.choice(3, 16_000, p=shares)
    values = centres[:, peak] + widths[peak] * rng.standard_normal((2, 16_000))
    summits = shares / widths**2
    for each in range(3):
        exact = shares @ np.minimum(summits[each] * np.exp(-1) / summits, 1)
        assert tail_at(values, centres[:, each] + widths[each]) == pytest.approx(exact, abs=0.025)


@settings(max_examples=15)
@given(st.floats(-12, 12), st.floats(-12, 12), st.floats(-1e4, 1e4))
def test_units_do_not_matter(first, second, offset):
    (values, weights), truth = CASES["curved, 2"].worth(4000, np.random.default_rng(1)), np.array([1.0, 0.3])
    scales = 10 ** np.array([first, second])
    scaled = tail_at((values + offset) * scales[:, None], (truth + offset) * scales, weights)
    assert scaled == pytest.approx(tail_at(values, truth, weights), abs=0.02)


X, Y = np.random.default_rng(0).standard_normal((2, 8000))
UNRESOLVED = {
    "constant": [np.full(8000, 0.1)],
    "constant beside another": [X, np.full(8000, 0.1)],
    "whole numbers": [np.round(X)],
    "whole numbers beside another": [X, np.round(Y)],
    "clipped": [np.maximum(X, -0.5)],
    "one parameter twice": [X, 2 * X],
    "a parabola": [X, X**2],
    "a thin wave": [X, np.sin(4 * X) + 1e-3 * Y],
    "not a number": [np.r_[X[1:], np.nan]],
    "infinite": [X, np.r_[np.inf, Y[1:]]],
    "few points": [X[:300]],
}


@pytest.mark.parametrize("name", UNRESOLVED)
def test_what_cannot_be_resolved_is_refused(name):
    values = np.array(UNRESOLVED[name])
    assert np.isnan(tail_at(values, values[:, 5]))


def test_one_refusal_spoils_no_other_marginal():
    values, weights = np.array([X, np.round(Y), Y]), np.full(8000, 1 / 8000)
    tails = marginal_tails(values, weights, np.array([1, 1, np.nan]), unbounded(3), [(1,), (0, 1), (0, 2), (0,)])
    np.testing.assert_allclose(tails, [np.nan, np.nan, np.nan, 2 * stats.norm.sf(1)], atol=0.02)


@pytest.mark.parametrize(("n", "region"), [(7999, (0,)), (8000, (0, 1, 2)), (8000, ())])
def test_wrong_shapes_are_errors(n, region):
    with pytest.raises(ValueError, match="one weight"):
        marginal_tails(np.array([X, Y, X * Y]), np.full(n, 1 / n), np.zeros(3), unbounded(3), [region])
