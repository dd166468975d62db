import numpy as np
import pytest

from covertrack.tracker.inference.lattice.engine import fit_observed
from covertrack.tracker.inference.likelihoods import bind
from covertrack.tracker.inference.peak_values import peak_values_of
from covertrack.tracker.inference.priors import Normal, Uniform
from covertrack.tracker.inference.problem import DataSets, GaussianLikelihood
from support.posteriors import Formula, measures_of, prior_of


def test_the_least_chi2_is_the_likelihoods_own_where_the_posterior_peaks_on_an_edge():
    prior, likelihood = prior_of(Uniform(0, 9), Normal(0, 1)), GaussianLikelihood(Formula(lambda *x: x), np.eye(2))
    data = DataSets(np.array([[-1.0, 3.0]]), np.array([0]))
    posterior = fit_observed(prior, likelihood, measures_of(prior), data)
    assert posterior.summary.chi2[0] == pytest.approx(1 + 1.5**2, abs=1e-4)
    found = peak_values_of(prior, bind(likelihood, data), posterior, 2)
    assert found.least_chi2 == pytest.approx(1, abs=1e-6)
    assert np.isnan(found.laplace)
