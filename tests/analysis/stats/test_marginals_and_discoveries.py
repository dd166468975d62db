import math

import numpy as np
import pytest
from scipy import stats

from covertrack.analysis.stats.discoveries import rate_reaching, threshold_for
from covertrack.analysis.stats.ellipses import ellipse, figure_of_merit
from covertrack.analysis.stats.marginals import Mixture, density_at, draw_from
from covertrack.tracker.inference.derivatives import fisher_matrix
from covertrack.tracker.records.density import Density

COVARIANCE = np.array([[4e-4, -1.6e-3], [-1.6e-3, 1e-2]])
OPEN = np.array([[-np.inf, np.inf]] * 2)


def test_fisher_matrix_of_a_curved_model_despite_a_vast_prior():
    x = np.linspace(0, 1, 7)

    def whitened(theta):
        return 100 * theta[:, :1] * np.exp(theta[:, 1:] * x)

    slopes = 100 * np.array([np.exp(-x), 2 * x * np.exp(-x)])
    found = fisher_matrix(whitened, np.array([2.0, -1.0]), OPEN, np.array([1e5, 1e5]))
    assert found == pytest.approx(slopes @ slopes.T, rel=1e-6)


def test_fisher_matrix_on_the_edge_of_the_prior():
    def whitened(theta):
        return np.where(theta >= 0, 3 * theta, np.nan)

    assert fisher_matrix(whitened, np.zeros(1), np.array([[0.0, 1]]), np.ones(1)) == pytest.approx(9)


def test_figure_of_merit_is_the_inverse_area():
    x, y = ellipse(COVARIANCE, 0.95).T
    area = abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2
    assert math.pi * stats.chi2.ppf(0.95, 2) / area == pytest.approx(figure_of_merit(COVARIANCE), rel=1e-3)


def test_failed_fits_widen_the_interval_of_a_rate():
    values = np.r_[np.arange(90.0), np.full(10, np.nan)]
    rate = rate_reaching(values, 81, 0.95)
    assert (rate.count, rate.n, rate.rate) == (9, 100, 0.1)
    assert rate.lower == pytest.approx(stats.binomtest(9, 100).proportion_ci().low)
    assert rate.upper == pytest.approx(stats.binomtest(19, 100).proportion_ci().high)


def test_threshold_for_a_false_discovery_rate():
    rng = np.random.default_rng(0)
    reached = [1 - threshold_for(rng.random(39), 0.05) for _ in range(4000)]
    assert np.mean(reached) == pytest.approx(0.05, abs=4 * 0.035 / math.sqrt(4000))
    assert threshold_for(rng.random(18), 0.05) == math.inf


def normal_marginal(mean, sd, step=0.05):
    values = np.exp(-0.5 * (np.arange(-120, 121) * step) ** 2)
    return Density(("x",), np.array([mean - 120 * step * sd]), np.array([[step * sd]]), (False,), OPEN[:1], values)


def test_values_and_draws_of_a_tilted_density():
    steps = np.linalg.cholesky(COVARIANCE) * 0.1
    values = np.exp(-0.005 * ((np.indices((101, 101)) - 50) ** 2).sum(axis=0))
    density = Density(("a", "b"), steps @ [-50, -50], steps, (False, False), OPEN, values)
    points = np.array([[0.013, 0.02], [-0.03, 0.1], [1, 1]])
    assert density_at(density, points) == pytest.approx(stats.multivariate_normal(cov=COVARIANCE).pdf(points), rel=5e-3)
    assert np.cov(draw_from(density, 8192, np.random.default_rng(0)).T) == pytest.approx(COVARIANCE, rel=0.02)


def test_a_mixture_with_a_point_mass():
    parts = [normal_marginal(1, 2), 0.0, normal_marginal(1, 2, step=-0.05)]
    mixture = Mixture(np.array([0.25, 0.5, 0.25]), parts)
    assert (mixture.mean, mixture.sd) == pytest.approx((0.5, math.sqrt(2.25)))
    expected = [stats.norm.ppf(0.1, 1, 2), 0, stats.norm.ppf(0.9, 1, 2)]
    assert mixture.quantiles([0.05, 0.5, 0.95]) == pytest.approx(expected, abs=2e-3)
    assert mixture.point_masses == {0.0: 0.5}
