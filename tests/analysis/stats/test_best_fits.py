import numpy as np
from scipy.optimize import least_squares

from covertrack.analysis.stats.best_fits import Chi2Surface
from covertrack.tracker.inference.priors import LogUniform, Prior, Uniform
from support.posteriors import prior_of


def test_best_fits_converge_where_the_parameters_are_nearly_degenerate():
    times, rng = np.linspace(0, 5, 60), np.random.default_rng(0)

    def decays(theta):
        return (theta[:, ::2, None] * np.exp(-theta[:, 1::2, None] * times)).sum(axis=1)

    prior = Prior(tuple("abcdefghijkl"), (Uniform(0, 3), LogUniform(0.05, 8)) * 6)
    data = decays(np.array([[1, 0.3, 1, 1, 2, 3, 0.5, 0.1, 1, 2, 1, 5]]))[0] + 0.02 * rng.normal(size=60)
    scales = 1 + 0.25 * rng.normal(size=(4, 60))
    found = Chi2Surface(decays, prior, data, 50 * np.eye(60)).best_fits(scales)
    for point, chi2, b in zip(found.points, found.chi2, scales, strict=True):
        further = least_squares(lambda x, b=b: 50 * b * (data - decays(x[None])[0]), point, bounds=prior.bounds.T)
        assert abs(chi2 - 2 * further.cost) < 1e-5


def test_best_fits_slide_along_a_constraint():
    prior = prior_of(Uniform(-5, 5), Uniform(-5, 5), constraint=lambda theta: theta.sum(axis=1) < 0)
    found = Chi2Surface(lambda theta: theta, prior, np.array([2.0, 1]), np.eye(2)).best_fits(np.array([[1, 1], [1, 2]]))
    np.testing.assert_allclose(found.points, [[0.5, -0.5], [-0.4, 0.4]], atol=0.01)
    np.testing.assert_allclose(found.chi2, [4.5, 7.2], atol=1e-4)
