import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from covertrack.analysis.stats.odds import BAND_EDGES, gaussian_posterior, probability
from covertrack.analysis.stats.predictive_odds import (
    Belief,
    GaussianOutlook,
    log_bayes_factor_on_null,
    precision_needed,
    sample_outlook,
)


def planck(prior_sd, combined=False):
    return GaussianOutlook(-0.05, 0.015, prior_sd, 0.004, combined)


def strong(outlook):
    return outlook.chance_below(np.array([-5.0]))[0]


@pytest.mark.parametrize(
    ("prior_sd", "today", "null", "against", "in_favour", "largest"),
    [
        (0.1, -3.525, 0.0286, 0.9551, 0.0238, 3.220),
        (0.2, -2.931, 0.0506, 0.9333, 0.0484, 3.912),
        (1, -1.354, 0.2051, 0.7784, 0.2061, 5.521),
    ],
)
def test_spectral_index_with_planck(prior_sd, today, null, against, in_favour, largest):
    outlook = planck(prior_sd)
    assert (outlook.log_bayes_factor_today, outlook.largest) == pytest.approx((today, largest), abs=6e-4)
    found = (probability(outlook.log_bayes_factor_today), *outlook.chance_below(np.array([-5, 2.5])))
    assert found == pytest.approx((null, against, 1 - in_favour), abs=6e-5)


def test_chance_of_each_band():
    bands = np.diff([0, *planck(0.2).chance_below(BAND_EDGES), 1])
    assert bands == pytest.approx([0.9333, 0.0056, 0.0029, 0.0039, 0.0059, 0.0484, 0], abs=6e-5)


def test_the_priors_for_which_the_ninety_per_cent_claim_holds():
    assert [strong(planck(sd)) > 0.9 for sd in (0.022, 0.024, 0.34, 0.36)] == [False, True, True, False]
    assert strong(GaussianOutlook(-0.027, 0.019, 0.2, 0.004)) == pytest.approx(0.145, abs=6e-4)


def test_a_wider_prior_adds_its_logarithm():
    assert planck(30).log_bayes_factor_today - planck(3).log_bayes_factor_today == pytest.approx(np.log(10), abs=1e-3)
    assert planck(30).largest - planck(3).largest == pytest.approx(np.log(10), abs=1e-3)


def test_combined_data_and_the_mean_future_probability():
    outlook = planck(0.2, combined=True)
    assert strong(outlook) == pytest.approx(0.940, abs=1e-3)
    edges = np.linspace(-30, outlook.largest, 20_000)
    mean = np.diff(outlook.chance_below(edges)) @ (1 / (1 + np.exp(-(edges[1:] + edges[:-1]) / 2)))
    assert mean == pytest.approx(probability(outlook.log_bayes_factor_today), rel=1e-4)


@pytest.mark.parametrize("combined", [False, True])
@pytest.mark.parametrize("future_error", [0.004, 0.03, 0.5])
def test_sampling_agrees_with_the_closed_form(future_error, combined):
    exact = GaussianOutlook(-0.04, 0.015, 0.2, future_error, combined)
    rng = np.random.default_rng(3)

    def belief(mean, sd):
        draws = stats.norm.ppf(stats.qmc.Sobol(1, seed=1).random(4096), mean, sd)
        return Belief(
            lambda points: np.exp(-0.5 * ((points[..., 0] - mean) / sd) ** 2) / sd / np.sqrt(2 * np.pi), draws
        )

    posterior = belief(*gaussian_posterior(-0.04, 0.015, 0.2))
    sampled = sample_outlook(
        np.zeros(1),
        belief(0, 0.2),
        posterior,
        exact.log_bayes_factor_today,
        np.array([[future_error**2]]),
        combined,
        rng,
    )
    assert sampled.chance_below(BAND_EDGES) == pytest.approx(exact.chance_below(BAND_EDGES), abs=0.015)


@pytest.mark.parametrize(
    ("above", "below", "errors", "at_a_tenth"),
    [
        (0, 10, (0.6549, 0.3972, 0.05376), 4.379),
        (2 / 3, 0, (0.04366, 0.02648, 0.003584), 1.671),
        (0.01, 0.01, (6.549e-4, 3.972e-4, 5.376e-5), 0.0017),
    ],
)
def test_precision_needed_to_support_a_cosmological_constant(above, below, errors, at_a_tenth):
    assert [precision_needed(log_b, above, below) for log_b in (2.5, 3, 5)] == pytest.approx(errors, rel=2e-4)
    assert log_bayes_factor_on_null(0.1, above, below) == pytest.approx(at_a_tenth, rel=3e-4, abs=5e-5)


@given(st.floats(0.01, 50), st.floats(1e-6, 1e6), st.floats(0, 1e6))
def test_precision_needed_inverts_the_bayes_factor(log_b, above, below):
    assert log_bayes_factor_on_null(precision_needed(log_b, above, below), above, below) == pytest.approx(log_b)
