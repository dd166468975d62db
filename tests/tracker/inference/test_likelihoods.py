import numpy as np
import pytest
from scipy import stats

from covertrack.tracker.errors import InputError
from covertrack.tracker.inference.likelihoods import bind
from covertrack.tracker.inference.problem import CustomLikelihood, DataSets, GaussianLikelihood
from covertrack.tracker.models.factors import Factors
from support.posteriors import Formula

MODEL = Formula(lambda a: (a, 2 * a, np.sqrt(a)))
COVARIANCE = np.array([[1.0, 0.3, 0.1], [0.3, 2.0, -0.4], [0.1, -0.4, 0.5]])
DATA = np.array([0.7, 2.5, 0.2])
THETA = np.array([[0.5], [1.5]])
SCALES = np.array([1.2, -0.7, 0.9])


def one(seed=0, scales=None):
    return DataSets(DATA[None], np.array([seed]), scales=None if scales is None else scales[None])


@pytest.mark.parametrize(
    ("options", "scales", "density"),
    [
        ({}, None, stats.multivariate_normal(DATA, COVARIANCE)),
        ({}, SCALES, stats.multivariate_normal(DATA, COVARIANCE / np.outer(SCALES, SCALES))),
        ({"n_mocks": 10, "form": "hartlap"}, None, stats.multivariate_normal(DATA, COVARIANCE * 9 / 5)),
        ({"n_mocks": 10, "form": "t"}, None, stats.multivariate_t(DATA, COVARIANCE * 9 / 7, df=7)),
    ],
)
def test_each_form_is_a_normalised_density(options, scales, density):
    function = bind(GaussianLikelihood(MODEL, COVARIANCE, **options), one(scales=scales))
    assert function(THETA) + function.log_normalisation == pytest.approx(density.logpdf(MODEL.predict(THETA)))


def test_redrawn_covariances_are_wishart():
    likelihood, n = GaussianLikelihood(MODEL, COVARIANCE, n_mocks=8, redraw=True), 3000
    whiteners = np.array([bind(likelihood, one(seed)).whitener for seed in range(n)])
    estimates = np.linalg.inv(whiteners.transpose(0, 2, 1) @ whiteners)
    expected = stats.wishart(7, COVARIANCE / 7)
    assert (np.abs(estimates.mean(axis=0) - COVARIANCE) < 4 * np.sqrt(expected.var() / n)).all()
    assert estimates.var(axis=0) == pytest.approx(expected.var(), rel=0.15)


def test_an_unphysical_point_has_no_likelihood():
    assert bind(GaussianLikelihood(MODEL, COVARIANCE), one())(np.array([[-1.0]])) == -np.inf
    assert bind(CustomLikelihood(lambda theta, data: theta[:, 0] * np.nan), one())(THETA).tolist() == [-np.inf] * 2


def test_a_factored_model_gives_the_same_likelihood():
    basis = np.array([[1.0, 2.0, -1.0]])
    plain, factored = (Formula(lambda a: basis.T * a**2) for _ in range(2))
    factored.factors = Factors(np.square, basis)
    expected = bind(GaussianLikelihood(plain, COVARIANCE), one())(THETA)
    assert bind(GaussianLikelihood(factored, COVARIANCE), one())(THETA) == pytest.approx(expected)


def test_a_likelihood_of_the_wrong_shape_is_refused():
    with pytest.raises(InputError, match="one ln L for each row"):
        bind(CustomLikelihood(lambda theta, data: 0.0), one())(THETA)
