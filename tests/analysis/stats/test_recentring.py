"""Recentred regions from made-up summaries, whose distributions are known."""

import numpy as np
import pytest
from scipy import stats

from covertrack.analysis.stats.expected_sizes import Summaries, expected_sizes
from covertrack.analysis.stats.maps import Atlas
from covertrack.analysis.stats.outlines import radius
from covertrack.analysis.stats.pivots import Layout
from covertrack.analysis.stats.recentring import Observation, Recentring, recentred_outlines, worst_radii
from covertrack.analysis.stats.trends import Trend
from covertrack.tracker.records.density import Density
from support.experiments import assert_covers

Z = stats.norm.ppf(0.84)


class Fitted:
    def __init__(self, truths, means, own, bounds=None, credibilities=None):
        (n, k), self.truths, self.own = truths.shape, truths, own
        self.bounds = np.tile([-np.inf, np.inf], (k, 1)) if bounds is None else np.array(bounds, dtype=float)
        credibilities = np.random.default_rng(1).random(n) if credibilities is None else credibilities
        self.atlas = Atlas.fit(truths, credibilities[None], self.bounds, np.zeros(k, bool), np.ones(k))
        others, self.chart = [axis for axis in range(k) if axis not in own], self.atlas.chart
        axes = [np.array(each, dtype=int) for each in (own, [], others, [*own, *others])]
        layout = Layout(*axes, np.zeros(k, bool), self.bounds)
        self.test = Recentring.fit(self.chart, layout, truths, means, np.ones(k))

    def region(self, means):
        d, bounds = len(self.own), self.bounds[self.own]
        seen = Observation(self.test, self.chart, np.array(means), self.truths[0], bounds, lambda x: x[:, 0] == x[:, 0])
        density = Density(("a", "b")[:d], np.zeros(d), np.eye(d), (False,) * d, bounds, np.ones((2,) * d))
        centre, (found,) = recentred_outlines(seen, density, self.truths[:2000], [0.68])
        return centre, found

    def assert_covers(self, truth, means, error=0.01):
        truths = np.tile(truth, (len(means), 1)).astype(float)
        critical = worst_radii(self.chart, self.test.sheet, self.test.pivot.tried(truths, means), [0.68, 0.95])
        assert_covers((self.test.radii(truths, means) <= critical).mean(axis=1), [0.68, 0.95], len(means), error)


def test_scores_are_normal_where_the_scatter_and_the_skew_vary():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (20_000, 1))
    values = np.sin(2 * x[:, 0]) + np.exp(x[:, 0] / 2) * stats.skewnorm.rvs(3 * x[:, 0], random_state=rng)
    trend = Trend.fit(x, values).with_quantiles(x, values)
    for at in (-0.8, 0, 0.7):
        quantiles = np.sin(2 * at) + np.exp(at / 2) * stats.skewnorm.ppf([0.05, 0.16, 0.5, 0.84, 0.95], 3 * at)
        found = stats.norm.cdf(trend.scores(np.full((5, 1), at), quantiles))
        np.testing.assert_allclose(found, [0.05, 0.16, 0.5, 0.84, 0.95], atol=0.025)


@pytest.mark.parametrize("own", [[0], [0, 1]])
def test_a_bias_that_mixes_three_parameters_is_undone_exactly(own):
    rng, mixing = np.random.default_rng(0), np.array([[0.6, 0.3, -0.2], [0.1, 0.8, 0.2], [-0.2, 0.1, 0.5]])
    noise, truths = np.array([[1, 0.6, 0.3], [0.6, 1, -0.2], [0.3, -0.2, 1]]), 3 * rng.standard_normal((4000, 3))
    means = rng.multivariate_normal(np.zeros(3), noise, 4000) @ mixing.T + truths @ mixing.T + 2
    centre, found = Fitted(truths, means, own).region(mixing @ [0.5, -1, 1] + 2)
    np.testing.assert_allclose(centre, [0.5, -1][: len(own)], atol=0.12)
    exact = 2 * Z if len(own) == 1 else np.pi * stats.chi2.ppf(0.68, 2) * 0.8
    assert found.outline.size == pytest.approx(exact, rel=0.07)
    assert not found.touches_edge
    assert not found.unresolved


def test_a_bias_from_a_parameter_that_the_means_cannot_tell_is_covered_at_its_worst():
    rng = np.random.default_rng(0)
    truths = rng.uniform(-1, 1, (3000, 2)) * [8, 1]

    def means(at):
        return np.column_stack([at @ [1, 1.5], np.zeros(len(at))]) + rng.standard_normal(at.shape)

    fitted, at = Fitted(truths, means(truths), [0]), np.tile([0, 0.9], (1500, 1))
    fresh = means(at)
    critical = worst_radii(fitted.chart, fitted.test.sheet, fitted.test.pivot.tried(at, fresh), [0.68])
    assert np.mean(fitted.test.radii(at, fresh) <= critical) > 0.64


def test_at_a_hard_limit_it_covers_and_is_never_empty():
    rng = np.random.default_rng(0)

    def means(truths):
        data = truths + rng.standard_normal(truths.shape)
        return data + stats.norm.pdf(data) / stats.norm.cdf(data)

    truths = rng.uniform(0, 8, (12_000, 1))
    fitted = Fitted(truths, means(truths), [0], [[0, np.inf]])
    for truth in (0.05, 0.7, 1.5, 4):
        fitted.assert_covers([truth], means(np.full((3000, 1), truth)))
    # The posterior mean of data three sd below the limit.
    (ends,) = fitted.region([0.283])[1].outline.parts
    assert ends.min() == 0
    assert 0.2 < ends.max() < 1


def test_failed_fits_are_misses():
    rng = np.random.default_rng(0)
    truths = rng.uniform(-6, 6, (4000, 1))
    means = np.where(rng.random((4000, 1)) < 0.15, np.nan, truths + rng.standard_normal((4000, 1)))
    size = Fitted(truths, means, [0]).region([0.0])[1].outline.size
    assert size == pytest.approx(2 * stats.norm.ppf((1 + 0.68 / 0.85) / 2), rel=0.08)


def test_means_beyond_the_simulated_truths_are_said_to_be():
    rng = np.random.default_rng(0)
    truths = rng.uniform(-4, 4, (500, 1))
    centre, found = Fitted(truths, truths + rng.standard_normal((500, 1)), [0]).region([7.0])
    assert centre.item() == pytest.approx(7, abs=0.4)
    assert found.touches_edge


def test_expected_sizes_are_those_of_the_closed_form():
    """Each data set has its own error, which its posterior gets right."""
    rng = np.random.default_rng(0)
    truths, sd = rng.uniform(-60, 60, (10_000, 1)), rng.uniform(0.6, 1.4, (10_000, 1))
    means = truths + sd * (scores := rng.standard_normal(truths.shape))
    tails = 2 * stats.norm.sf(abs(scores[:, 0]))
    fitted = Fitted(truths, means, [0], credibilities=1 - tails)
    summaries = Summaries(truths, means, sd, radius(tails))
    sizes = expected_sizes(fitted.chart, fitted.atlas.sheets[0], fitted.test, summaries, [0.68, 0.95])
    np.testing.assert_allclose(sizes.nominal, [2 * Z, 2 * 1.96], rtol=0.1)
    exact = 2 * np.quantile(abs(means - truths), [0.68, 0.95]) / [2 * Z, 2 * 1.96]
    np.testing.assert_allclose(sizes.recentred / sizes.nominal, exact, rtol=0.1)
