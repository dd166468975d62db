import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from covertrack.analysis.stats.coverage import simulations_for_guaranteed
from covertrack.analysis.stats.simulations_needed import (
    exact_rule,
    merit_loss,
    paper_rule,
    rounded_as_in_paper,
    simulations_for_loss,
)

LEVELS = (0.68, 0.9, 0.95)
# N: contours, printed contours, loss at the exact and at the printed 68% contour, failure probabilities.
TABLE_2 = {
    625: ((69.84, 91.14, 95.80), (70, 91.5, 96), (4.93, 5.36), (0.162, 0.176, 0.193)),
    400: ((70.29, 91.40, 95.98), (71, 92, 96), (6.10, 7.95), (0.154, 0.180, 0.214)),
    225: ((71.02, 91.83, 96.26), (72, 92.5, 96.5), (8.01, 10.49), (0.177, 0.189, 0.204)),
    100: ((72.47, 92.62, 96.77), (73, 93, 97), (11.66, 12.98), (0.168, 0.206, 0.258)),
    49: ((74.25, 93.52, 97.31), (75, 94, 97.5), (16.01, 17.81), (0.165, 0.265, 0.290)),
    25: ((76.48, 94.54, 97.88), (77, 95, 98), (21.28, 22.47), (0.141, 0.271, 0.277)),
}


@pytest.mark.parametrize("n", TABLE_2)
def test_the_papers_table(n):
    contours, printed, losses, failures = TABLE_2[n]
    rules = [paper_rule(n, level) for level in LEVELS]
    assert [100 * rule.contour for rule in rules] == pytest.approx(contours, abs=0.006)
    assert [rule.failure for rule in rules] == pytest.approx(failures, abs=6e-4)
    assert (100 * rules[0].loss, 100 * merit_loss(0.68, printed[0] / 100)) == pytest.approx(losses, abs=0.006)
    rounded = [100 * rounded_as_in_paper(level, rule.contour) for level, rule in zip(LEVELS, rules, strict=True)]
    misprint = (0, 0.5 if n in (400, 225) else 0, 0)
    assert np.add(rounded, misprint) == pytest.approx(printed)


@pytest.mark.parametrize(
    ("n", "one_sigma", "ninety_five", "loss"),
    [
        (25, (20, 25, None), (22, None, None), 39.1),
        (49, (38, 47, 49), (40, 48, None), 29.2),
        (100, (74, 94, 98), (77, 96, 99), 20.7),
        (225, (161, 208, 218), (165, 211, 220), 13.0),
        (400, (282, 367, 385), (288, 371, 388), 10.0),
        (625, (438, 571, 600), (445, 576, 603), 8.2),
    ],
)
def test_the_exact_rule(n, one_sigma, ninety_five, loss):
    for confidence, ranks in ((stats.norm.cdf(1), one_sigma), (0.95, ninety_five)):
        rules = [exact_rule(n, level, confidence) for level in LEVELS]
        assert tuple(rule and rule.rank for rule in rules) == ranks
    assert 100 * exact_rule(n, 0.68, 0.95).loss == pytest.approx(loss, abs=0.06)


def test_the_fewest_simulations_for_any_guarantee():
    assert [simulations_for_guaranteed(level) for level in LEVELS] == [8, 29, 59]


def test_failure_rates_by_simulation():
    credibilities = np.sort(np.random.default_rng(0).random((20_000, 49)), axis=1)
    for rule in (paper_rule(49, 0.9), exact_rule(49, 0.9, 0.95)):
        failed = (credibilities[:, rule.rank - 1] < 0.9).mean()
        assert failed == pytest.approx(rule.failure, abs=4 * math.sqrt(rule.failure / 20_000))


@given(st.floats(0.1, 0.95), st.sampled_from(LEVELS), st.sampled_from([0.84, 0.95]))
def test_simulations_for_a_loss_are_the_fewest(loss, level, confidence):
    rules = ((n, exact_rule(n, level, confidence)) for n in range(1, 5000))
    assert simulations_for_loss(loss, level, confidence) == next(n for n, rule in rules if rule and rule.loss <= loss)


def test_euclids_gain_is_not_twenty_five_fold():
    contour = rounded_as_in_paper(0.95, paper_rule(25, 0.95).contour)
    radii = np.sqrt(stats.chi2.ppf(contour, [1, 2]))
    assert 1.6 / (2 * 0.02 * radii) == pytest.approx([17.2, 14.3], abs=0.05)
