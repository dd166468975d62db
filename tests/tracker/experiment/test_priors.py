"""SciPy's priors and correlated ones: in fits, in truths, and in the analyses that need a prior."""

import math

import numpy as np
import pytest
from scipy import stats

import covertrack
from covertrack.tracker.experiment.planning import plan_run
from covertrack.tracker.running.fitting import fit_observed
from support.priors import (
    COVARIANCE,
    MEAN,
    by_quadrature,
    correlated,
    fitted,
    frozen,
    gaussian_posterior,
    gaussian_prior,
    shaped,
)

HALF_CAUCHY = {"scipy": "halfcauchy", "scale": 2}
FROM_PRIOR = {"count": 16, "truths": "prior"}
NESTED = [{"name": "free"}, {"name": "null", "fixed": {"a": 0}}]


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize(
    ("prior", "observed", "error", "size", "engine"),
    [
        (HALF_CAUCHY, 1, 0.5, 1, "lattice"),
        ({"scipy": "cauchy", "loc": 1.3, "scale": 0.003}, 6, 1, 1, "lattice"),
        ({"scipy": "wald"}, 1, 0.5, 2, "lattice"),
        ({"scipy": "lognorm", "s": 3}, 4, 1, 1, "sampler"),
        ({"scipy": "gamma", "a": 0.5}, 1, 0.5, 2, "sampler"),
        ({"scipy": "gamma", "a": 1.5}, 0.2, 0.5, 5, "sampler"),
        (HALF_CAUCHY, 1, 0.5, 5, "sampler"),
    ],
)
def test_fits_agree_with_quadrature(prior, observed, error, size, engine):
    name, simulations, fits = fitted(shaped(prior, observed, error, size, simulations={"count": 16}), 16)
    exact = np.array([by_quadrature(frozen(prior), data, error, observed) for data in simulations.data])
    assert name == engine
    np.testing.assert_allclose(fits.log_evidence + fits.log_normalisation, exact[:, 0], atol=0.03)
    assert rms(fits.tail[:, 0] - exact[:, 1]) < (0.003 if engine == "lattice" else 0.02)


def test_a_pair_is_measured_where_a_prior_is_too_sharp_for_the_lattice():
    experiment = shaped(prior := {"scipy": "lognorm", "s": 3}, 4, 1, 2, measure=["a", "n0"], simulations={"count": 4})
    _, simulations, fits = fitted(experiment, 4)
    exact = [by_quadrature(frozen(prior), data, 1, 4)[1] for data in simulations.data]
    assert fits.regions == (("a", "n0"), ("a",), ("n0",))
    np.testing.assert_allclose(fits.tail[:, 1], exact, atol=0.03)


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize(("observed", "error"), [(300, 1), (0, 100)])
def test_a_heavy_tail_is_followed_as_far_as_the_data_allow(size, observed, error):
    experiment = shaped({"scipy": "cauchy"}, observed, error, size)
    summary = fit_observed(plan_run(experiment)).summary
    exact, _ = by_quadrature(stats.cauchy(), experiment["data"]["observed"], error)
    assert summary.log_evidence[0] + summary.log_normalisation[0] == pytest.approx(exact, abs=0.02)


def test_truths_follow_the_prior_of_the_scenario_that_makes_them():
    scenarios = [{"name": "own"}, {"name": "other", "priors": {"a": {"scipy": "beta", "a": 2, "b": 5}}}]
    experiment = shaped(HALF_CAUCHY, scenarios=scenarios, simulations=FROM_PRIOR)
    assert stats.kstest(plan_run(experiment).source(range(4000)).truths[:, 0], frozen(HALF_CAUCHY).cdf).pvalue > 1e-3
    assert [plan_run(experiment, name).plan.truths_from_fitted_prior for name in ("own", "other")] == [True, False]
    other = plan_run(experiment | {"simulations": FROM_PRIOR | {"model": "other"}}, "other")
    assert stats.kstest(other.source(range(4000)).truths[:, 0], stats.beta(2, 5).cdf).pvalue > 1e-3
    summary = fit_observed(other).summary
    exact, _ = by_quadrature(stats.beta(2, 5), [1.0], 0.5)
    assert summary.log_evidence[0] + summary.log_normalisation[0] == pytest.approx(exact, abs=0.005)


def test_a_prior_with_no_end_is_cut_to_the_model_and_renormalised():
    axis = np.linspace(0, 4, 9)
    np.savez("table.npz", a=axis, theory=axis[:, None])
    planned = plan_run(shaped(HALF_CAUCHY, model={"kind": "table", "file": "table.npz"}))
    summary, kept = fit_observed(planned).summary, frozen(HALF_CAUCHY).cdf(4)
    exact = by_quadrature(frozen(HALF_CAUCHY), [1.0], 0.5)[0] - math.log(kept)
    assert summary.log_evidence[0] + summary.log_normalisation[0] == pytest.approx(exact, abs=0.005)
    assert f"removes {1 - kept:.1%}" in planned.plan.notes[0]


def test_an_argument_is_part_of_the_identity():
    first, again, other = (plan_run(shaped(HALF_CAUCHY | {"scale": each})).plan.identity for each in (2, 2.0, 3))
    assert first == again != other


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"scipy": "halfcauchi"}, "no continuous distribution 'halfcauchi'.*halfcauchy"),
        ({"scipy": "poisson", "mu": 2}, "discrete"),
        ({"scipy": "gamma"}, "needs a value for 'a'"),
        ({"scipy": "gamma", "a": 2, "sigma": 1}, "no argument 'sigma'"),
        ({"scipy": "gamma", "a": -1}, "not defined for a = -1"),
        ({"scipy": "expon", "scale": 0}, "not defined for scale = 0"),
        ({"scipy": "expon", "scale": "wide"}, "scale"),
        ({"scipy": "expon", "scale": math.inf}, "scale"),
        ({"scipy": "expon", "scale": True}, "no switch"),
        ({"scipy": "expon", "uniform": [0, 1]}, "exactly one"),
        ({"uniform": [0, 2], "scale": 1}, "unknown key 'scale'"),
        ({"scipy": "gamma", "a": 0.01}, "within rounding error"),
        ({"scipy": "beta", "a": 0.5, "b": 0.5}, "infinite at 1"),
        ({"scipy": "dgamma", "a": 0.5}, "infinite at 0"),
        ({"scipy": "beta", "a": 2, "b": 2, "scale": 0.5}, "outside its prior"),
    ],
)
def test_a_prior_that_cannot_serve_is_refused(prior, message):
    with pytest.raises(covertrack.InputError, match=message):
        plan_run(shaped(prior, simulations={"count": 5}))


def test_bayes_factors_under_a_half_cauchy_prior():
    experiment = shaped(HALF_CAUCHY, scenarios=NESTED)
    covertrack.run(experiment, workers=1)

    def exact(scale):
        return by_quadrature(stats.halfcauchy(scale=2 * scale), [1.0], 0.5)[0] - stats.norm.logpdf(1, 0, 0.5)

    assert covertrack.savage_dickey("shaped/free", at={"a": 0}).metrics["log_bayes_factor"] == pytest.approx(
        exact(1), abs=0.03
    )
    rows = covertrack.prior_width(experiment, "null", "free", scales=[0.2, 5]).rows()
    np.testing.assert_allclose([row["log_bayes_factor"] for row in rows], [exact(0.2), exact(5)], atol=0.01)
    with pytest.raises(covertrack.InputError, match="cannot be stretched by reweighting"):
        covertrack.future_odds("shaped/free", at={"a": 0}, surveys={"next": [0.1]}, prior_scales=[2])


def test_analyses_refuse_a_prior_that_they_cannot_use():
    experiment = shaped({"scipy": "gamma", "a": 2}, size=2)
    covertrack.run(experiment, workers=1)
    with pytest.raises(covertrack.InputError, match="zero at the null value"):
        covertrack.savage_dickey(1, at={"a": 0})
    with pytest.raises(covertrack.InputError, match="no one precision"):
        covertrack.fisher(experiment)


@pytest.mark.parametrize(
    ("size", "fixed", "engine"), [(3, None, "lattice"), (3, 1.5, "lattice"), (6, None, "sampler"), (6, 1.5, "sampler")]
)
def test_fits_under_a_correlated_prior_agree_with_the_closed_form(size, fixed, engine):
    scenario = {"name": "only", "fixed": {} if fixed is None else {"a": fixed}}
    experiment = correlated(size, scenarios=[scenario], simulations=FROM_PRIOR | {"model": "only"})
    name, simulations, fits = fitted(experiment, 16)
    mean, covariance, log_evidence = gaussian_posterior(*gaussian_prior(size, fixed), simulations.data)
    free, sd = slice(0 if fixed is None else 1, None), np.sqrt(covariance.diagonal().clip(0))
    assert name == engine
    np.testing.assert_allclose(fits.log_evidence + fits.log_normalisation, log_evidence, atol=0.04)
    assert rms((fits.mean - mean[:, free]) / sd[free]) < 0.02
    np.testing.assert_allclose(fits.sd.mean(axis=0), sd[free], rtol=0.01)
    exact = 2 * stats.norm.sf(abs(simulations.truths - mean)[:, 1] / sd[1])
    assert rms(fits.tail[:, fits.regions.index(("b",))] - exact) < 0.015
    truths, (centre, spread) = plan_run(experiment).source(range(10_000)).truths, gaussian_prior(size, fixed)
    np.testing.assert_allclose(truths.mean(axis=0), centre, atol=0.04)
    np.testing.assert_allclose(np.cov(truths.T), spread, atol=0.06)


def test_a_scenario_s_own_prior_takes_a_parameter_out_of_the_correlated_one():
    prior = plan_run(correlated(scenarios=[{"name": "flat", "priors": {"a": {"uniform": [-2, 2]}}}])).assumptions.prior
    points = np.random.default_rng(0).uniform(-1, 1, (5, 3))
    exact = stats.multivariate_normal(MEAN[1:], COVARIANCE[1:, 1:]).logpdf(points[:, 1:]) - math.log(4)
    np.testing.assert_allclose(prior.log_density(points), exact)


def test_a_constraint_renormalises_a_correlated_prior():
    prior = plan_run(correlated(constraints=["a > b"])).assumptions.prior
    kept = stats.norm.cdf((MEAN[0] - MEAN[1]) / math.sqrt(COVARIANCE[0, 0] + COVARIANCE[1, 1] - 2 * COVARIANCE[0, 1]))
    exact = stats.multivariate_normal(MEAN, COVARIANCE).logpdf(MEAN) - math.log(kept)
    assert prior.log_density(MEAN[None])[0] == pytest.approx(exact, abs=0.002)


def test_analyses_under_a_correlated_prior():
    experiment = correlated(scenarios=NESTED)
    data, (mean, covariance) = experiment["data"]["observed"], gaussian_prior(3)
    covertrack.run(experiment, workers=1)

    def exact(scale):
        factors = np.array([scale, 1, 1])
        stretched = gaussian_posterior(mean * factors, covariance * np.outer(factors, factors), data)
        return stretched[2] - gaussian_posterior(*gaussian_prior(3, 0), data)[2]

    assert covertrack.savage_dickey("tied/free", at={"a": 0}).metrics["log_bayes_factor"] == pytest.approx(
        exact(1), abs=0.02
    )
    rows = covertrack.prior_width(experiment, "null", "free", scales=[3]).rows()
    assert rows[0]["log_bayes_factor"] == pytest.approx(exact(3), abs=0.01)
    (survey,) = covertrack.fisher(experiment, at={"a": 0, "b": 0}).whole["surveys"]
    np.testing.assert_allclose(survey["covariance"], gaussian_posterior(mean, covariance, data)[1], rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parameters": ["a", "b", "z"]}, "no parameter 'z'"),
        ({"parameters": ["a", "b", "b"]}, "'b' is listed twice"),
        ({"parameters": ["a", "b", "c", "n0"]}, "in correlated_priors too"),
        ({"parameters": ["a", "b"]}, "'prior' is missing"),
        ({"mean": [0, 0]}, "mean has 2 values"),
        ({"covariance": np.eye(2)}, "covariance"),
        ({"covariance": np.ones((3, 3))}, "positive definite|singular"),
        ({"covariance": np.tri(3)}, "symmetric"),
    ],
)
def test_a_bad_correlated_prior_is_refused(change, message):
    experiment = correlated(4)
    experiment["correlated_priors"][0] |= change
    with pytest.raises(covertrack.InputError, match=message):
        plan_run(experiment)
