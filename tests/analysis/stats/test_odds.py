import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from covertrack.analysis.stats import odds
from covertrack.analysis.stats.significance import calibrated_sigma


@pytest.mark.parametrize(
    ("log_b", "expected"),
    [(1, (2.718, 0.7311, 1.106)), (2.5, (12.18, 0.9241, 1.775)), (5, (148.4, 0.9933, 2.712))],
)
def test_jeffreys_table(log_b, expected):
    found = (odds.odds(log_b), odds.probability(log_b), calibrated_sigma(log_b))
    assert found == pytest.approx(expected, rel=5e-4)


@pytest.mark.parametrize(
    ("log_b", "words"),
    [
        (0.99, "inconclusive between new and old"),
        (-0.99, "inconclusive between new and old"),
        (1, "weak evidence for new over old"),
        (-2.49, "weak evidence for old over new"),
        (-2.5, "moderate evidence for old over new"),
        (5.1, "strong evidence for new over old"),
    ],
)
def test_verdict_names_the_favoured_model(log_b, words):
    assert odds.verdict(log_b, "new", "old") == words


@given(st.lists(st.floats(-1e4, 1e4), min_size=2, max_size=2), st.floats(0.01, 100))
def test_model_probabilities_follow_the_odds(log_evidences, weight):
    found = odds.model_probabilities(log_evidences, [weight, 1])
    assert found.sum() == pytest.approx(1)
    assert found[0] == pytest.approx(odds.probability(log_evidences[0] - log_evidences[1] + math.log(weight)))


@given(st.floats(-5, 5), st.floats(0.01, 100))
def test_savage_dickey_is_the_ratio_of_evidences_and_of_densities(sigmas, prior_sd):
    found = odds.gaussian_log_bayes_factor(sigmas, 1 / prior_sd)
    evidences = stats.norm.logpdf(sigmas) - stats.norm.logpdf(sigmas, scale=math.hypot(1, prior_sd))
    mean, sd = odds.gaussian_posterior(sigmas, 1, prior_sd)
    densities = stats.norm.logpdf(0, mean, sd) - stats.norm.logpdf(0, scale=prior_sd)
    assert (found, found) == pytest.approx((evidences, densities), abs=1e-9)


def test_the_prior_fades_as_data_accumulate():
    for n in (1, 100):
        mean, sd = odds.gaussian_posterior(3, 2 / math.sqrt(n), 0.5)
        assert sd**-2 == pytest.approx(n / 4 + 4)
        assert mean == pytest.approx(3 * n / (n + 16))
