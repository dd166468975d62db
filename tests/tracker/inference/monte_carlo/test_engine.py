import pickle

import numpy as np
import pytest
from scipy import stats

import covertrack
from covertrack.tracker.inference.derived import Derived
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.monte_carlo import alone, ensemble
from covertrack.tracker.inference.monte_carlo.engine import SamplerEngine
from covertrack.tracker.inference.priors import LogUniform, Normal, Prior, Uniform
from covertrack.tracker.inference.problem import CustomLikelihood, DataSets
from covertrack.tracker.records.fits import ARRAYS
from support.experiments import assert_covers
from support.many_parameters import biased_coverage, exact_pair_tails, linear_experiment

NAMES = tuple("abcde")
BOX = Prior(NAMES, (Uniform(-8, 8),) * 5)


def gaussian(theta, data):
    return -((theta - data) ** 2).sum(axis=1) / 2


def engine_of(log_likelihood, measured, prior=BOX):
    return SamplerEngine(prior, CustomLikelihood(log_likelihood), Measures.of(prior, Derived(), measured, (), True))


def fit(log_likelihood, truth, prior=BOX, measured=("a", "b"), data=(0,) * 5):
    engine = engine_of(log_likelihood, measured, prior)
    return engine.fit(DataSets(np.array([data], float), np.array([1]), np.array([truth], float)))


def assert_evidence(fits, expected):
    assert fits.log_evidence_error[0] < 0.05
    assert fits.log_evidence[0] == pytest.approx(expected, abs=4 * fits.log_evidence_error[0])


def test_twelve_parameters_give_the_right_marginal_coverage():
    covertrack.run(linear_experiment(count=40, covariance_scale=0.5), workers=1)
    rows = covertrack.coverage("many/default", levels=[0.68]).rows()
    assert [row["parameters"] for row in rows] == [["p0", "p1"], ["p0"], ["p1"]]
    assert_covers([row["coverage"] for row in rows], biased_coverage(0.68, 0.5, np.array([2, 1, 1])), 40)
    pairs = covertrack.sql("select tail from marginals where parameters = 'p0,p1' order by simulation").rows()
    errors = [row["tail"] for row in pairs] - exact_pair_tails("many/default", 0.5)
    assert np.sqrt(np.mean(errors**2)) < 0.015


def test_every_summary_of_a_gaussian():
    data = np.array([1.0, 0, 0, -1, 2])
    fits = fit(gaussian, np.zeros(5), measured=NAMES, data=data)
    assert fits.regions[:2] == (NAMES, ("a", "b"))
    np.testing.assert_allclose(fits.tail[0, :2], [stats.chi2.sf(6, 5), np.exp(-0.5)], atol=0.03)
    np.testing.assert_allclose(fits.mean[0], data, atol=0.06)
    np.testing.assert_allclose(fits.cdf[0], stats.norm.cdf(-data), atol=0.03)
    np.testing.assert_allclose(fits.best[0], data, atol=1e-3)
    assert fits.chi2[0] == pytest.approx(0, abs=1e-5)
    assert_evidence(fits, 5 * np.log(np.sqrt(2 * np.pi) / 16))


def test_each_kind_of_prior_and_a_constraint():
    distributions = (Uniform(-8, 8), Uniform(-8, 8), Normal(1, 1), Normal(0, 2, low=0), LogUniform(1e-3, 10))
    prior = Prior(NAMES, distributions, constraint=lambda theta: theta[:, 0] + theta[:, 1] < 0)
    fits = fit(lambda theta, data: gaussian(theta[:, :3], 0), [-1, -1, 0, 1, 0.1], prior)
    assert fits.tail[0, 0] == pytest.approx(np.exp(-1), abs=0.04)
    np.testing.assert_allclose(fits.cdf[0, 2:], [stats.norm.cdf(-(0.5**0.5)), stats.halfnorm.cdf(0.5), 0.5], atol=0.03)
    assert_evidence(fits, np.log(2 * np.pi / 256) - 0.25 - np.log(2) / 2)


@pytest.mark.parametrize("by_importance", [True, False])
def test_a_curved_posterior_is_followed(monkeypatch, by_importance):
    def banana(theta, data):
        return gaussian(theta[:, [0, 2, 3, 4]], 0) - ((theta[:, 1] - theta[:, 0] ** 2 / 2) / 0.4) ** 2 / 2

    if not by_importance:
        monkeypatch.setattr(alone, "first_proposals", lambda *_: ())
    fits = fit(banana, [1.5, 1.125, 0, 0, 0], Prior(NAMES, (Uniform(-12, 12),) * 5))
    assert np.isnan(fits.r_hat[0]) if by_importance else fits.r_hat[0] < 1.1
    assert fits.tail[0, 0] == pytest.approx(np.exp(-1.125), abs=0.05)
    assert_evidence(fits, np.log(0.4) + 5 * np.log(np.sqrt(2 * np.pi) / 24))


def test_two_peaks_keep_their_shares():
    def peaks(theta, data):
        return np.logaddexp(np.log(0.7) + 4 * gaussian(theta, 2), np.log(0.3) + 4 * gaussian(theta, -2))

    assert fit(peaks, np.zeros(5)).cdf[0, 0] == pytest.approx(0.3, abs=0.03)


def test_a_fit_that_does_not_converge_fails_with_its_reason(monkeypatch):
    monkeypatch.setattr(ensemble, "_MOST_STEPS", 300)
    monkeypatch.setattr(alone, "first_proposals", lambda *_: ())
    ring = fit(lambda theta, data: -(((np.hypot(theta[:, 0], theta[:, 1]) - 5) / 0.003) ** 2), np.ones(5))
    assert "could not be weighed" in ring.failures[0] or "did not converge" in ring.failures[0]
    assert np.isnan(ring.tail).all()
    assert "likelihood is zero" in fit(lambda theta, data: np.full(len(theta), -np.inf), np.ones(5)).failures[0]


def test_a_result_depends_on_its_own_row_and_seed_alone():
    engine = engine_of(gaussian, ["a"])
    data_sets = DataSets(np.eye(5)[:3], np.arange(3), np.zeros((3, 5)))
    together, alone = engine.fit(data_sets), engine.fit(data_sets.take(slice(2, 3)))
    for name in ARRAYS:
        np.testing.assert_array_equal(getattr(together, name)[2:], getattr(alone, name))
    assert pickle.loads(pickle.dumps(engine_of(np.dot, ["a"]))).measures.regions == (("a",),)
