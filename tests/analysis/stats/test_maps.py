from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from covertrack.analysis.coverage.map_check import held_out
from covertrack.analysis.stats.coverage import clopper_pearson
from covertrack.analysis.stats.maps import Atlas
from covertrack.analysis.stats.outlines import credibility_of
from covertrack.analysis.stats.stopping import growing_counts, map_error, simulations_for, widest_error
from covertrack.analysis.stats.surfaces import split_evenly
from support.biased_prior import atlas_of, credibilities, exact_coverage, truths_around


@pytest.mark.parametrize("k", [1, 2, 4])
def test_corrected_levels_cover_at_new_truths(k):
    rng = np.random.default_rng(k)
    truths = truths_around(60_000, k, rng)
    atlas, new = atlas_of(truths, credibilities(truths, rng)), truths_around(20, k, rng, sd=0.15)
    local = atlas.sheets[0].at(atlas.chart, new)
    for level in (0.68, 0.95):
        assert abs(exact_coverage(credibility_of(local.corrected_radius(level)), new) - level).max() < 0.02
        assert abs(local.coverage(level) - exact_coverage(level, new)).max() < 0.02


def test_the_map_follows_a_kink_at_the_priors_edge():
    def simulate(truths, rng):
        """A unit Gaussian measurement of a parameter that cannot be negative."""
        x = truths + rng.standard_normal(len(truths))
        reach = abs(truths - x)
        return (stats.norm.cdf(reach) - stats.norm.cdf(np.maximum(-reach, -x))) / stats.norm.cdf(x)

    rng = np.random.default_rng(0)
    truths = rng.uniform(0, 6, 100_000)
    bounds = np.array([[0, np.inf]])
    atlas = Atlas.fit(truths[:, None], simulate(truths, rng)[None], bounds, np.zeros(1, bool), np.ones(1))
    new = np.array([0.1, 0.3, 0.6, 1, 1.5, 2, 4])
    corrected = credibility_of(
        replace(atlas.sheets[0], shrinks=True).at(atlas.chart, new[:, None]).corrected_radius(0.68)
    )
    fresh = [simulate(np.full(40_000, truth), rng) for truth in new]
    assert np.ptp([np.mean(each <= 0.68) for each in fresh]) > 0.1
    assert max(abs(np.mean(each <= level) - 0.68) for each, level in zip(fresh, corrected, strict=True)) < 0.025


def test_a_correct_pipelines_level_is_seldom_lowered():
    rng = np.random.default_rng(0)
    lowered = []
    for _ in range(10):
        atlas = atlas_of(truths_around(1000, 2, rng), rng.random(1000))
        local = atlas.sheets[0].at(atlas.chart, truths_around(50, 2, rng))
        lowered.append(credibility_of(local.corrected_radius(0.68)) < 0.68 - 1e-9)
    assert np.mean(lowered) <= 0.05


def test_failed_fits_are_misses_where_they_happen():
    rng = np.random.default_rng(0)
    truths = rng.uniform(-1, 1, (9000, 1))
    values = np.where(rng.random(9000) < 0.2 * (truths[:, 0] > 0), np.nan, rng.random(9000))
    atlas = atlas_of(truths, values)
    local = atlas.sheets[0].at(atlas.chart, np.array([[-0.6], [0.6]]))
    np.testing.assert_allclose(local.coverage(0.68), [0.68, 0.8 * 0.68], atol=0.04)
    assert np.isinf(local.corrected_radius(0.9)).tolist() == [False, True]


def test_the_map_holds_neither_outside_nor_between_groups_of_truths():
    rng = np.random.default_rng(0)
    truths = rng.uniform(0, 1, (4000, 2)) + np.outer(rng.integers(2, size=4000), [3, 0])
    chart = atlas_of(truths, rng.random(4000)).chart
    points = np.array([[0.5, 0.5], [3.5, 0.99], [2, 0.5], [0.5, 1.05], [-0.1, 0.5]])
    assert chart.holds(points).tolist() == [True, True, False, False, False]


def test_sparse_outskirts_have_no_holes():
    rng = np.random.default_rng(0)
    truths = rng.uniform(-1, 1, (9000, 2)) * np.where(rng.random((9000, 1)) < 0.03, 5, 1)
    assert atlas_of(truths, rng.random(9000)).chart.holds(rng.uniform(-4, 4, (2000, 2))).all()


@given(st.lists(st.integers(0, 9), min_size=1, max_size=80), st.integers(1, 6))
def test_equal_truths_share_a_cell_and_cells_nest(values, depth):
    points = np.array(values, dtype=float)[:, None]
    cells = split_evenly(points, depth)
    assert all(len(set(cells[points[:, 0] == value])) == 1 for value in set(values))
    np.testing.assert_array_equal(cells >> 1, split_evenly(points, depth - 1))


@pytest.mark.parametrize("n_truths", [2, 5, 10, 13, 20])
def test_every_listed_truth_has_a_tenth_held_out(n_truths):
    shares = held_out(np.arange(1000 * n_truths)).reshape(-1, n_truths).mean(axis=0)
    np.testing.assert_allclose(shares, 0.1, atol=0.01)


@pytest.mark.parametrize("precision", [0.2, 0.05, 0.02])
def test_a_precision_at_one_truth_is_met_with_a_valid_interval_whatever_the_coverage(precision):
    n = simulations_for(precision)
    lower, upper = clopper_pearson(np.arange(n + 1), n)
    assert (upper - lower).max() / 2 <= precision < widest_error(n - 1)
    true = np.array([0.02, 0.3, 0.68, 0.95, 0.9975])
    counts = np.random.default_rng(0).binomial(n, true, (20_000, len(true)))
    assert ((lower[counts] <= true) & (true <= upper[counts])).mean(axis=0).min() > 0.945


def test_intervals_of_a_map_grown_to_a_precision_hold_in_repeats():
    rng = np.random.default_rng(0)
    held = []
    for _ in range(15):
        truths, new = truths_around(20_000, 2, rng), truths_around(10, 2, rng, sd=0.2)
        values = credibilities(truths, rng)
        for count in growing_counts(0.1, len(truths)):
            atlas = atlas_of(truths[:count], values[:count])
            if map_error(atlas.sheets[0].worth(atlas.chart, truths[:100])) <= 0.1:
                break
        assert count < len(truths)
        worth, local = atlas.sheets[0].worth(atlas.chart, new).round(), atlas.sheets[0].at(atlas.chart, new)
        for level in (0.68, 0.95):
            lower, upper = clopper_pearson((local.coverage(level) * worth).round(), worth)
            held.append((lower <= exact_coverage(level, new)) & (exact_coverage(level, new) <= upper))
    assert np.mean(held) >= 0.94
