import numpy as np
import pytest
from scipy import stats

from covertrack.analysis.stats.independence import can_coincide, count_twins, stand_still, without_trend
from covertrack.analysis.stats.information import learning_of, unused_data_p_value

NOISE = 1000**-0.5


def normal(rng, n, k):
    return rng.standard_normal((n, k)), np.ones((n, k))


def on_a_ridge(rng, n, k):
    along = rng.standard_normal(n)
    return np.column_stack([along, 0.5 * along**2, -along])[:, :k] + 0.02 * rng.standard_normal((n, k)), np.ones((n, k))


def against_an_edge(rng, n, k):
    peak = rng.standard_normal((n, k))
    mean, variance = stats.truncnorm.stats(-peak, np.inf, loc=peak)
    return mean / variance.mean() ** 0.5, variance**0.5


def held_by_the_prior(rng, n, k):
    return rng.standard_normal((n, k)) * [0.3, 0.01, 0.01][:k], np.ones((n, k))


def mostly_undetected(rng, n, k):
    detected = rng.random((n, 1)) < 0.4
    return detected * (1 + 0.5 * rng.standard_normal((n, k))), np.where(detected, rng.uniform(0.2, 0.9, (n, k)), 1)


@pytest.mark.parametrize("make", [normal, on_a_ridge, against_an_edge, held_by_the_prior, mostly_undetected])
def test_independent_mocks_are_rarely_taken_for_copies(make):
    rng, alarms = np.random.default_rng(1), 0
    for n in [20, 100, 600] * 25:
        for k in (1, 2, 3):
            means, sd = make(rng, n, k)
            offsets, freedom = without_trend(means + NOISE * rng.standard_normal((n, k)), np.empty((n, 0)))
            alarms += stand_still(offsets, freedom, NOISE) or bool(count_twins(offsets, sd, NOISE))
    assert alarms <= 3


@pytest.mark.parametrize(
    ("distinct", "n", "k"), [(8, 80, 1), (8, 80, 2), (3, 30, 1), (50, 100, 3), (300, 330, 4), (1, 40, 2)]
)
def test_mocks_that_share_their_noise_are_found(distinct, n, k):
    rng, found = np.random.default_rng(2), 0
    for _ in range(20):
        noise = rng.standard_normal((distinct, k))[np.arange(n) % distinct]
        truths = rng.standard_normal((n, k)) * (distinct == 1)
        offsets, freedom = without_trend(
            truths + 0.1 * truths**2 + noise + NOISE * rng.standard_normal((n, k)), truths[:, truths.any(axis=0)]
        )
        found += stand_still(offsets, freedom, NOISE) or bool(count_twins(offsets, np.ones((n, k)), NOISE))
    assert found >= 18


def test_only_counts_and_coarsely_rounded_data_coincide_by_chance():
    rng = np.random.default_rng(3)
    counts, real = rng.poisson(5, (500, 40)).astype(float), rng.standard_normal((500, 40))
    assert all(
        can_coincide(each, 500) for each in (counts[:, :1], counts[:, :3], np.sqrt(counts[:, :2]), real[:, :1].round(3))
    )
    assert not any(
        can_coincide(each, 500) for each in (counts, real[:, :1], real[:8, :1].repeat(9, axis=0), real[:, :6].round(3))
    )


def test_contraction_and_following_equal_the_share_of_information_from_the_data():
    rng = np.random.default_rng(4)
    truths = rng.standard_normal(20_000)
    found = learning_of(0.8 * (truths + 0.5 * rng.standard_normal(20_000)), np.full(20_000, 0.2**0.5), truths, 1)
    assert (found.contraction, found.following, found.scatter) == pytest.approx((0.8, 0.8, 0.4 / 0.2**0.5), abs=0.015)
    assert found.following_error == pytest.approx(0.4 / 20_000**0.5, rel=0.03)


@pytest.mark.parametrize("n_data", [2, 150])
def test_ranks_are_predictable_only_from_data_that_the_posterior_left_out(n_data):
    rng, p_values = np.random.default_rng(5), []
    for used in [n_data] * 100 + [n_data // 2]:
        truths = rng.standard_normal((300, 1))
        data = truths + (n_data**0.5 / 3) * rng.standard_normal((300, n_data))
        weight = 9 * used / n_data
        mean = data[:, :used].mean(axis=1, keepdims=True) * weight / (1 + weight)
        p_values.append(unused_data_p_value(data, stats.norm.cdf((truths - mean) * (1 + weight) ** 0.5)))
    assert np.mean(np.array(p_values[:-1]) < 0.1) < 0.18
    assert p_values[-1] < (1e-9 if n_data == 2 else 0.01)
