from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cloudpickle
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.lattice import refinement
from covertrack.tracker.inference.lattice.engine import LatticeEngine, fit_observed
from covertrack.tracker.inference.priors import LogUniform, Uniform
from covertrack.tracker.inference.problem import CustomLikelihood, DataSets, GaussianLikelihood
from covertrack.tracker.records.fits import ARRAYS
from support.derived_posteriors import with_derived_truths
from support.posteriors import PROBLEMS, Formula, Gaussian, measures_of, prior_of


def observed(*data):
    return DataSets(np.array([data], dtype=float), np.zeros(1, dtype=int))


def engine_of(prior, likelihood, pilot):
    return LatticeEngine(prior, likelihood, measures_of(prior), pilot)


def posterior_of(prior, likelihood, data_set, **options):
    return fit_observed(prior, likelihood, measures_of(prior), data_set, **options)


def assert_identical(first, second):
    for name in ARRAYS:
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), err_msg=name)


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("curved", {}),
        ("log-uniform and normal", {}),
        ("3 parameters, correlation 0.995", {}),
        ("cut by an edge", {"x": "b + a^2"}),
    ],
)
def test_a_result_does_not_depend_on_later_rows_history_threads_or_pickling(name, rules):
    problem = PROBLEMS[name]
    measures = measures_of(problem.prior, rules, [*problem.prior.parameters, *rules])
    engine = problem.engine(measures=measures)
    copy = cloudpickle.loads(cloudpickle.dumps(engine))
    data_sets = with_derived_truths(problem.simulate(200, seed=1), measures)
    data_sets.data[[3, 20, 150]] += [[3.0], [9.0], [-4.0]]
    whole = engine.fit(data_sets)
    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(lambda n: copy.fit(data_sets.take(slice(n))), [1, 5, 37, 200]))
    for part in parts:
        assert_identical(part, whole.take(np.arange(len(part))))


def test_the_model_is_never_evaluated_outside_the_prior():
    prior = prior_of(LogUniform(0.1, 3), Uniform(0, 2), constraint=lambda theta: theta.sum(axis=1) < 2)

    def predict(a, b):
        assert prior.allows(np.stack([a, b], axis=1)).all()
        return a, b

    likelihood, rng = GaussianLikelihood(Formula(predict), np.eye(2)), np.random.default_rng(0)
    data_sets = DataSets(rng.normal(1, 1, (40, 2)), np.arange(40), np.tile([1.5, 1.5], (40, 1)))
    fits = engine_of(prior, likelihood, data_sets).fit(data_sets)
    assert not fits.failures
    assert (fits.tail[:, 0] == 0).all()
    assert (fits.tail[:, 1:] > 0).all()
    assert prior.allows(posterior_of(prior, likelihood, observed(3, 3)).summary.best).all()


def test_a_truth_outside_the_prior_misses_only_in_the_regions_that_hold_it():
    problem = replace(PROBLEMS["cut by an edge"], truth=(-0.01, 0))
    data_sets = problem.simulate(20, seed=1)
    fits = engine_of(problem.prior, problem.likelihood, data_sets).fit(data_sets)
    assert (fits.tail[:, :2] == 0).all()
    assert (fits.tail[:, 2] > 0).all()
    assert fits.cdf[:, 0] == pytest.approx(0)


def test_without_parameters_the_evidence_is_the_likelihood():
    class Constant:
        def predict(self, theta):
            return np.ones((len(theta), 2))

    likelihood, data_sets = GaussianLikelihood(Constant(), 4 * np.eye(2)), observed(3, 5)
    for fits in (
        engine_of(prior_of(), likelihood, data_sets).fit(data_sets),
        posterior_of(prior_of(), likelihood, data_sets).summary,
    ):
        assert fits.chi2 == pytest.approx(5)
        assert fits.log_evidence + fits.log_normalisation == pytest.approx(stats.norm.logpdf([3, 5], 1, 2).sum())


def test_a_fit_that_cannot_be_made_keeps_no_number():
    likelihood = CustomLikelihood(lambda theta, data: -0.5 * (theta[:, 0] - data[0]) ** 2)
    data = np.random.default_rng(0).normal(size=(20, 1))
    data[17] = np.nan
    data_sets = DataSets(data, np.arange(20), np.zeros((20, 1)))
    fits = engine_of(prior_of(Uniform(-9, 9)), likelihood, data_sets.take(slice(16))).fit(data_sets)
    assert list(fits.failures) == [17]
    assert "zero or not finite" in fits.failures[17]
    assert np.isnan(fits.tail[:, 0]).tolist() == fits.failed.tolist()


def test_a_posterior_too_intricate_for_the_lattice_is_refused(monkeypatch):
    monkeypatch.setattr(refinement, "MOST_CELLS", 20_000)
    ring = CustomLikelihood(lambda theta, data: -0.5 * ((np.hypot(*theta.T) - 1) / 1e-4) ** 2)
    with pytest.raises(FitError, match="more cells"):
        posterior_of(prior_of(Uniform(-2, 2), Uniform(-2, 2)), ring, observed(0))


def test_the_models_own_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        posterior_of(prior_of(Uniform(0, 1)), GaussianLikelihood(Formula(lambda a: 1 / 0), np.eye(1)), observed(0))


def test_a_hint_finds_a_mode_that_no_search_would():
    def spike_and_slab(theta, data):
        return np.logaddexp(stats.norm.logpdf(theta[:, 0]), stats.norm.logpdf(theta[:, 0], 20.01, 1e-3))

    prior, likelihood = prior_of(Uniform(-50, 50)), CustomLikelihood(spike_and_slab)
    summary = posterior_of(prior, likelihood, observed(0), hints=np.array([[20.012]])).summary
    assert summary.log_evidence == pytest.approx(np.log(2 / 100), abs=1e-3)
    assert summary.best == pytest.approx(20.01)


@pytest.mark.parametrize(("size", "correlation"), [(1, 0), (2, 0.5), (2, 0.999), (4, 0.9)])
def test_the_observed_posterior_of_a_gaussian(size, correlation):
    problem = Gaussian.correlated(size, correlation)
    data_sets = problem.simulate(1, seed=1)
    posterior, exact = posterior_of(problem.prior, problem.likelihood, data_sets), problem.exact(data_sets)
    assert np.isnan(posterior.summary.tail).all()
    assert posterior.summary.best == pytest.approx(exact.best, abs=1e-4)
    assert list(posterior.densities) == [region for region in exact.regions if len(region) <= 2]
    for region, density in posterior.densities.items():
        axes = [exact.parameters.index(name) for name in region]
        gaps = density.points - data_sets.data[0, axes]
        chi2 = np.einsum("...i,ij,...j->...", gaps, np.linalg.inv(problem.covariance[np.ix_(axes, axes)]), gaps)
        tails = stats.chi2.sf(chi2, len(axes))
        assert density.tails[tails > 1e-4] == pytest.approx(tails[tails > 1e-4], rel=0.1)
        assert np.abs(density.tails - tails).max() < 0.005
    samples = posterior.samples
    assert len(samples.weights) <= 20_100
    covariance = np.atleast_2d(np.cov(samples.values.T, aweights=samples.weights, ddof=0))
    assert covariance == pytest.approx(problem.covariance, rel=0.01)
    assert np.average(samples.log_likelihood, weights=samples.weights) == pytest.approx(-size / 2, abs=0.01)
    assert samples.log_posterior - samples.log_likelihood == pytest.approx(-size * np.log(6900))
    assert samples.evidence.log_evidence == pytest.approx(exact.log_evidence[0], abs=1e-3)


@pytest.mark.parametrize("name", ["log-uniform and normal", "cut by a constraint", "thin ridge cut by edges"])
def test_observed_densities_and_samples_have_the_posteriors_moments(name):
    problem = PROBLEMS[name]
    data_sets = problem.simulate(1, seed=1)
    posterior, exact = posterior_of(problem.prior, problem.likelihood, data_sets), problem.exact(data_sets)
    joint, samples = posterior.densities["a", "b"], posterior.samples
    lines = [posterior.densities[name,] for name in "ab"]
    means = [
        np.tensordot(joint.mass, joint.points, 2),
        [line.mass @ line.points[:, 0] for line in lines],
        np.average(samples.values, axis=0, weights=samples.weights),
    ]
    assert np.abs((means - exact.mean) / exact.sd).max() < 0.01
    assert problem.prior.allows(samples.values).all()
    residuals = samples.values - data_sets.data
    chi2 = np.einsum("ni,ij,nj->n", residuals, np.linalg.inv(problem.covariance), residuals)
    assert np.average(np.abs(samples.log_likelihood + chi2 / 2), weights=samples.weights) < 0.005


@settings(max_examples=25)
@given(st.floats(-25, 25), st.floats(-3, 8), st.floats(-6, 6))
def test_the_evidence_of_a_cut_gaussian_in_any_units(log_unit, edge, log_width):
    unit, low, high = 10.0**log_unit, edge, edge + np.exp(log_width)
    likelihood = GaussianLikelihood(Formula(lambda a: (a / unit,)), np.eye(1))
    summary = posterior_of(prior_of(Uniform(low * unit, high * unit)), likelihood, observed(0)).summary
    mass = stats.norm.sf(low) - stats.norm.sf(high)
    assert summary.log_evidence == pytest.approx(np.log(mass * np.sqrt(2 * np.pi) / (high - low)), abs=0.005)
    assert summary.sd / unit == pytest.approx(stats.truncnorm.std(low, high), rel=0.01)


@pytest.mark.parametrize(
    ("prior", "log_likelihood", "integral"),
    [
        (
            prior_of(Uniform(0, 60 * np.pi)),
            lambda a: -0.5 * (np.cos(a) / 0.02) ** 2,
            60 * 0.02 * np.sqrt(2 * np.pi),
        ),
        (prior_of(*[Uniform(-5, 5)] * 2), lambda a, b: np.where(np.maximum(abs(a), abs(b)) < 1, 0, -np.inf), 4),
        (prior_of(*[Uniform(-500, 500)] * 2), lambda a, b: -0.5 * ((abs(a) - 200) ** 2 + b**2), 4 * np.pi),
        (
            prior_of(*[Uniform(0, 1)] * 3),
            lambda a, b, c: -0.5 * ((a + b + c - 1.5) / 0.02) ** 2,
            0.75 * 0.02 * np.sqrt(2 * np.pi),
        ),
    ],
    ids=["sixty modes", "top hat", "distant modes", "exact degeneracy"],
)
def test_the_evidence_of_awkward_shapes(prior, log_likelihood, integral):
    likelihood = CustomLikelihood(lambda theta, data: log_likelihood(*theta.T))
    expected = np.log(integral / np.ptp(prior.bounds, axis=1).prod())
    assert posterior_of(prior, likelihood, observed(0)).summary.log_evidence == pytest.approx(expected, abs=0.003)
