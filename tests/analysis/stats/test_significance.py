import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from covertrack.analysis.stats import significance as s
from covertrack.analysis.stats.odds import probability

P_VALUES = (0.05, 0.01, 0.001)


def bound(log_p):
    return math.exp(s.log_bound(log_p))


@pytest.mark.parametrize(
    ("p", "largest", "log_largest", "sigma"),
    [
        (0.05, 2.456, 0.899, 1.960),
        (0.04, 2.857, 1.050, 2.054),
        (0.01, 7.988, 2.078, 2.576),
        (0.006, 11.98, 2.484, 2.748),
        (0.003, 21.11, 3.050, 2.968),
        (0.001, 53.26, 3.975, 3.291),
        (0.0003, 151.2, 5.018, 3.615),
        (6e-7, 42798, 10.664, 4.991),
    ],
)
def test_conversion_table(p, largest, log_largest, sigma):
    assert bound(math.log(p)) == pytest.approx(largest, rel=5e-4)
    assert (s.log_bound(math.log(p)), s.sigma_of(math.log(p))) == pytest.approx((log_largest, sigma), abs=6e-4)


def test_a_large_p_value_allows_no_evidence():
    assert bound(math.log(0.37)) == bound(0) == 1


def test_p_values_needed_for_each_strength():
    assert [s.p_for_log_bound(x) for x in (1, 2.5, 5)] == pytest.approx([0.04302, 0.005879, 0.0003064], rel=2e-4)


def test_subtract_one_sigma():
    found = [s.calibrated_sigma(s.log_bound(s.log_p_of_sigma(sigma))) for sigma in (2, 3, 4, 5)]
    assert found == pytest.approx([1.088, 2.037, 3.145, 4.240], abs=6e-4)


def test_bounds_for_families_of_priors():
    sigmas = np.array([s.sigma_of(math.log(p)) for p in P_VALUES])
    symmetric = np.exp([s.log_bound_for_symmetric_priors(z) for z in sigmas])
    gaussian = np.exp([s.log_bound_for_gaussian_priors(z) for z in sigmas])
    assert symmetric == pytest.approx([2.443, 8.137, 55.44], rel=3e-4)
    assert gaussian == pytest.approx([2.112, 6.497, 41.38], rel=3e-4)
    assert np.exp(sigmas**2 / 2) == pytest.approx([6.826, 27.59, 224.5], rel=3e-4)
    assert symmetric[1] > bound(math.log(0.01))


@given(st.floats(0, 200))
def test_wider_families_of_priors_allow_more(sigma):
    assert s.sigma_of(s.log_p_of_sigma(sigma)) == pytest.approx(sigma, abs=1e-6)
    symmetric = s.log_bound_for_symmetric_priors(sigma)
    assert s.log_bound_for_gaussian_priors(sigma) - 1e-6 <= symmetric <= sigma**2 / 2 + 1e-9


def test_hemispherical_asymmetry_is_not_nine_to_one():
    log_p = s.log_p_of_improvement(9, 3)
    assert (math.exp(log_p), s.sigma_of(log_p), bound(log_p)) == pytest.approx((0.02929, 2.180, 3.557), rel=3e-4)
    assert s.p_for_log_bound(math.log(9)) == pytest.approx(0.00859, rel=1e-3)
    assert bound(s.log_p_of_improvement(11.67, 3)) == pytest.approx(9, rel=3e-3)
    assert bound(s.log_p_of_improvement(9, 1)) == pytest.approx(23.04, rel=3e-4)


def test_improvements_beyond_underflow():
    assert s.sigma_of(s.log_p_of_improvement(10_000, 1)) == pytest.approx(100, abs=1e-6)
    assert s.log_p_of_improvement(5000, 2) == pytest.approx(-2500)


@pytest.mark.parametrize(
    ("alternative", "fractions"),
    [
        (s.Alternative("normal", 2), (0.3248, 0.1360, 0.02857)),
        (s.Alternative("normal", 7), (0.5184, 0.2150, 0.03391)),
        (s.Alternative("uniform", 8), (0.4832, 0.1879, 0.02765)),
    ],
)
def test_fraction_of_true_nulls(alternative, fractions):
    assert [s.null_fraction_at(p, alternative) for p in P_VALUES] == pytest.approx(fractions, rel=4e-4)
    nulls, kept = s.simulate_true_nulls(0.05, alternative, 0.5, 400_000, np.random.default_rng(1))
    assert nulls / kept == pytest.approx(fractions[0], abs=4 * 0.5 / math.sqrt(kept))


def test_lower_bound_on_true_nulls():
    found = [probability(-s.log_bound(math.log(p))) for p in P_VALUES]
    assert found == pytest.approx([0.2893, 0.1113, 0.01843], rel=5e-4)


def test_the_printed_true_nulls_need_a_density_that_rises_away_from_the_null():
    needed = [
        stats.norm.pdf(s.sigma_of(math.log(p))) * (1 / f - 1) for p, f in zip(P_VALUES, (0.51, 0.2, 0.024), strict=True)
    ]
    assert needed == pytest.approx([0.056, 0.058, 0.072], abs=6e-4)


def test_true_nulls_at_or_below_a_threshold():
    found = [s.null_fraction_below(p, s.Alternative("normal", 2)) for p in P_VALUES]
    assert found == pytest.approx([0.1161, 0.03856, 0.00704], rel=8e-4)
    effects = np.linspace(-8, 8, 20_001)
    assert s.Alternative("uniform", 8).tail(2) == pytest.approx(2 * stats.norm.sf(2 - effects).mean(), rel=1e-4)
