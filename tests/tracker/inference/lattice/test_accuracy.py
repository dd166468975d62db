from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from covertrack.tracker.inference.lattice.engine import LatticeEngine
from covertrack.tracker.inference.priors import Uniform
from covertrack.tracker.inference.problem import CustomLikelihood, DataSets, GaussianLikelihood
from support.posteriors import PROBLEMS, Formula, Gaussian, errors, measures_of, prior_of

# The benchmark runs these too.
SLOW = {"4 parameters: edge, constraint", "curved, 40 times thinner than long"}


def assert_accurate(fits, exact):
    # A few simulations can have twice the error that all have in the mean.
    limits = {"credibility": 0.008, "relative tail": 0.1, "cdf": 0.003, "mean": 0.01, "sd": 0.01, "ln Z": 0.005}
    found = errors(fits, exact)
    assert not fits.failures
    assert {kind: found[kind] for kind, limit in limits.items() if not found[kind] < limit} == {}


@pytest.mark.parametrize("name", [name for name in PROBLEMS if name not in SLOW])
def test_hard_posteriors_match_an_independent_answer(name):
    problem = PROBLEMS[name]
    data_sets = problem.simulate(8, seed=2)
    assert_accurate(problem.engine().fit(data_sets), problem.exact(data_sets))


@pytest.mark.parametrize("name", ["two modes", "in a corner", "4 parameters: edge, constraint"])
def test_a_lattice_of_its_own_is_as_accurate(name):
    problem = PROBLEMS[name]
    data_sets = problem.simulate(2, seed=3)
    assert_accurate(problem.engine(n_pilots=1).fit(data_sets), problem.exact(data_sets))


@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_whole_calibration_curve_is_unbiased(size):
    problem = Gaussian.correlated(size, 0.4)
    data_sets = problem.simulate(20_000 if size < 3 else 2000, seed=1)
    fits, exact = problem.engine().fit(data_sets), problem.exact(data_sets)
    found = errors(fits, exact)
    assert found["credibility"] < 0.003
    assert found["chi2"] < 1e-3
    assert np.abs((fits.best - exact.best) / exact.sd).max() < 0.01
    ranked, expected = np.sort(fits.tail, axis=0), np.sort(exact.tail, axis=0)
    # The curve's first level is 0.01.
    assert np.abs(ranked - expected)[expected < 0.99].max() < 0.003


@pytest.mark.parametrize("size", [1, 2, 3])
def test_simulations_far_from_the_pilots_keep_their_small_tails(size):
    problem = Gaussian.correlated(size, 0.0)
    distances = np.array([3.5, 4.0, 4.5, 5.0, 9.0, 300.0])
    data_sets = replace(problem.simulate(6, seed=1), data=np.outer(distances, np.eye(size)[0]))
    fits, exact = problem.engine().fit(data_sets), problem.exact(data_sets)
    assert (np.abs(fits.tail - exact.tail) < 0.1 * np.maximum(exact.tail, fits.resolution[:, None])).all()
    assert fits.mean == pytest.approx(exact.mean, abs=1e-3)


@pytest.mark.parametrize("name", ["in a corner", "cut by a constraint"])
def test_the_best_fit_lies_on_the_boundary_that_cuts_it_off(name):
    problem = PROBLEMS[name]
    data_sets = problem.simulate(12, seed=1)
    fits, exact = problem.engine().fit(data_sets), problem.exact(data_sets)
    assert problem.prior.allows(fits.best).all()
    # The grid's own best point is up to half a cell from the boundary.
    assert fits.chi2 == pytest.approx(exact.chi2, abs=0.06)


def test_tarp_is_the_mass_nearer_the_reference():
    problem = replace(Gaussian.correlated(2, 0.0, half_width=10), covariance=np.eye(2))
    data_sets = problem.simulate(200, seed=1)
    references = problem.prior.draw(200, np.random.default_rng(2)) / 3
    fits = problem.engine().fit(replace(data_sets, references=references))
    radii, offsets = (((each - references) ** 2).sum(axis=1) for each in (data_sets.truths, data_sets.data))
    assert np.sqrt(np.mean((fits.tarp - stats.ncx2.cdf(radii, 2, offsets)) ** 2)) < 0.005


@pytest.mark.parametrize(
    ("options", "scaled"),
    [
        ({}, True),
        ({"n_mocks": 90, "form": "t"}, False),
        ({"n_mocks": 120, "redraw": True, "form": "hartlap"}, False),
        ({"n_mocks": 90, "redraw": True, "form": "t"}, True),
    ],
)
def test_shared_features_agree_with_fitting_each_alone(options, scaled):
    x = np.linspace(0, 1, 60)[:, None]
    model, prior = Formula(lambda a, b: a * np.exp(-b * x)), prior_of(Uniform(0, 10), Uniform(-2, 5))
    covariance = 0.2 * (np.eye(60) + 0.5 * np.exp(-5 * np.abs(x - x.T)))
    likelihood, rng, truths = (
        GaussianLikelihood(model, covariance, **options),
        np.random.default_rng(0),
        [[5, 1.0]] * 54,
    )
    data = model.predict(np.array(truths)) + rng.multivariate_normal(np.zeros(60), covariance, 54)
    scales = rng.normal(1, 0.2, data.shape) if scaled else None
    data_sets = DataSets(data, np.arange(54), np.array(truths), scales)
    tested = data_sets.take(slice(48, None))
    shared, alone = (LatticeEngine(prior, likelihood, measures_of(prior), data_sets.take(slice(n))) for n in (48, 1))
    assert shared.releases_gil
    assert not alone.releases_gil
    fits, expected = shared.fit(tested), alone.fit(tested)
    assert_accurate(fits, expected)
    assert fits.log_normalisation == pytest.approx(expected.log_normalisation)
    assert fits.chi2 == pytest.approx(expected.chi2, abs=0.02)


@pytest.mark.parametrize(
    ("log_likelihood", "noise", "tail"),
    [
        (lambda theta, data: -np.abs(theta[:, 0] - data[0]), stats.laplace, lambda x: np.exp(-np.abs(x))),
        (lambda theta, data: stats.t.logpdf(theta[:, 0] - data[0], 3), stats.t(3), lambda x: 2 * stats.t.sf(abs(x), 3)),
        (
            lambda theta, data: np.where(theta[:, 0] < data[0], theta[:, 0] - data[0], -np.inf),
            stats.expon,
            lambda x: np.exp(-x),
        ),
    ],
    ids=["cusp", "heavy tails", "support set by the data"],
)
def test_likelihoods_that_are_not_gaussian(log_likelihood, noise, tail):
    data = noise.rvs(size=(64, 1), random_state=np.random.default_rng(0))
    data_sets = DataSets(data, np.arange(64), np.zeros((64, 1)))
    prior = prior_of(Uniform(-300, 400))
    engine = LatticeEngine(prior, CustomLikelihood(log_likelihood), measures_of(prior), data_sets.take(slice(48)))
    fits = engine.fit(data_sets.take(slice(48, None)))
    assert np.sqrt(np.mean((fits.tail - tail(data[48:])) ** 2)) < 0.005
    assert fits.log_normalisation.tolist() == [0] * 16
