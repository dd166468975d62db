"""The rule for burn-in and the order of rows, on samples of a unit Gaussian."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from covertrack.tracker.markov.health import effective_samples
from covertrack.tracker.markov.settling import settle, without_burn_in
from covertrack.tracker.records.posterior import Samples
from support.markov import ensemble, log_density, metropolis, settled_chains

LAYOUTS = ("labelled", "interleaved", "end to end")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def flat(values, weights=None, lengths=(), density=False):
    weights = np.ones(len(values)) if weights is None else weights
    heights = log_density(values) if density else None
    return Samples(tuple("abcde")[: values.shape[1]], values, weights, None, heights, lengths)


def laid_out(chains, layout="labelled", density=False):
    steps, count, _ = chains.shape
    values = (chains if layout == "interleaved" else chains.swapaxes(0, 1)).reshape(-1, 2)
    return flat(values, lengths=(steps,) * count if layout == "labelled" else (), density=density)


def worth(samples):
    return effective_samples(samples.values.T, samples.weights, samples.chain_lengths)


def assert_is_the_posterior(samples, fewest):
    assert not samples.failure
    assert worth(samples) > fewest
    mean = np.average(samples.values, axis=0, weights=samples.weights)
    square = np.average(samples.values**2, axis=0, weights=samples.weights)
    np.testing.assert_allclose(mean, 0, atol=3.5 / worth(samples) ** 0.5)
    np.testing.assert_allclose(square, 1, atol=3.5 * (2 / worth(samples)) ** 0.5)
    assert abs(samples.values).max() < 5


@pytest.mark.parametrize("density", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("ball", [(10, 1e-3), (0.8, 1e-4), (0, 1e-6), (0, 20)])
def test_an_ensemble_loses_its_approach_and_its_narrow_start(ball, layout, density):
    kept = without_burn_in(laid_out(ensemble(*ball), layout, density), None)
    assert_is_the_posterior(kept, fewest=300)
    firsts = kept.values[np.cumsum(kept.chain_lengths) - kept.chain_lengths]
    assert len(firsts) == 32
    np.testing.assert_allclose(firsts.std(axis=0), 1, atol=0.45)


@pytest.mark.parametrize("density", [False, True])
@pytest.mark.parametrize("scale", [1, 1 / 7])
def test_rows_with_multiplicities(rng, density, scale):
    steps = metropolis(rng, [[30, -20]], 6000)[:, 0]
    moved = np.flatnonzero(np.diff(steps[:, 0], prepend=np.nan))
    kept = without_burn_in(flat(steps[moved], scale * np.diff(moved, append=6000), density=density), None)
    assert_is_the_posterior(kept, fewest=400)


def test_a_first_row_that_the_chain_took_long_to_leave(rng):
    values, weights = settled_chains(rng, 5000, correlation=0.5)[:, 0], np.ones(5000)
    values[0], weights[0] = 2, 1500
    assert_is_the_posterior(without_burn_in(flat(values, weights, (5000,)), None), fewest=1000)


@pytest.mark.parametrize("late", [20, 600, 1600])
def test_one_late_chain_is_cut_and_the_others_are_not(rng, late):
    chains = settled_chains(rng, 2000, 4)
    chains[:late, 2] += 8
    kept = without_burn_in(laid_out(chains), None)
    assert_is_the_posterior(kept, fewest=200)
    assert kept.chain_lengths[:2] + kept.chain_lengths[3:] == (2000,) * 3


def test_a_chain_that_was_stopped_on_its_way_is_dropped_whole(rng):
    chains = metropolis(rng, [[1, 0], [0, 1], [100, 100]], 3000)
    values = np.concatenate([chains[:, 0], chains[:50, 2], chains[:, 1]])
    kept = without_burn_in(flat(values, lengths=(3000, 50, 3000)), None)
    assert_is_the_posterior(kept, fewest=400)
    assert kept.chain_lengths == (3000, 3000)


def test_chains_of_unequal_length_joined_without_labels(rng):
    chains = metropolis(rng, [[20, 0], [0, -30], [25, 25]], 3000)
    values = np.concatenate([chains[:length, number] for number, length in enumerate([3000, 2111, 2600])])
    assert_is_the_posterior(without_burn_in(flat(values), None), fewest=500)


def test_walkers_that_start_outside_the_prior(rng):
    samples = laid_out(ensemble(10, 1e-3), density=True)
    samples.weights[:5], samples.log_posterior[:5], samples.values[:5] = 0, -np.inf, np.nan
    assert_is_the_posterior(without_burn_in(samples, None), fewest=300)


@pytest.mark.parametrize(
    ("layout", "chains"), [("labelled", 1), ("labelled", 4), ("interleaved", 16), ("end to end", 1)]
)
@pytest.mark.parametrize("correlation", [0, 0.9])
def test_settled_chains_lose_next_to_nothing(rng, layout, chains, correlation):
    offered = [laid_out(settled_chains(rng, 4000 // chains, chains, correlation), layout, True) for _ in range(60)]
    kept = [without_burn_in(each, None) for each in offered]
    assert not any(each.failure for each in kept)
    assert np.mean([len(each.weights) for each in kept]) > 0.99 * 4000


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_chains_that_never_settle(rng, layout):
    drifting = settled_chains(rng, 600, 16) + np.linspace(0, 8, 600)[:, None, None]
    stuck = settled_chains(rng, 600, 32)
    stuck[:, 3] = 5 + stuck[:, 3] / 10
    climbing = metropolis(rng, [[5000, 5000]], 1000)
    for chains in (drifting, stuck, climbing, ensemble(0, 1e-9, steps=50)):
        kept = without_burn_in(laid_out(chains, layout, density=chains is climbing), None)
        assert "never settles" in kept.failure
        assert len(kept.weights) == chains.size // 2


def test_a_long_stay_at_another_peak_is_not_burn_in(rng):
    values = settled_chains(rng, 4000)[:, 0]
    heights = log_density(values)
    values[:1200, 0] += 12
    assert "never settles" in settle(values, heights, np.ones(4000), (4000,), find=True).failure


@pytest.mark.parametrize("lengths", [(), (3000,)])
@pytest.mark.parametrize("density", [False, True])
@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("key", [log_density, lambda x: -log_density(x), lambda x: x[:, -1]])
def test_sorted_draws_are_kept_whole_and_count_in_full(rng, key, size, density, lengths):
    values = rng.standard_normal((3000, size))
    kept = without_burn_in(flat(values[np.argsort(key(values))], lengths=lengths, density=density), None)
    assert (kept.failure, worth(kept)) == ("", pytest.approx(3000))


@pytest.mark.parametrize("correlation", [0.1, 0.3, 0.6, 0.95])
def test_draws_sorted_by_an_absent_column_are_kept_whole_or_fail(rng, correlation):
    values = rng.standard_normal((3000, 2))
    key = correlation * values[:, 0] + (1 - correlation**2) ** 0.5 * rng.standard_normal(3000)
    assert len(without_burn_in(flat(values[np.argsort(key)]), None).weights) == 3000


def test_weighted_samples_in_any_order_keep_their_worth(rng):
    wide = 4 * rng.standard_normal((4000, 2))
    nested = wide[np.argsort(log_density(wide))]
    grid = np.stack(np.meshgrid(np.linspace(-4, 4, 60), np.linspace(-4, 4, 11)), axis=-1).reshape(-1, 2)
    for values, power in ((wide, 15 / 16), (nested, 15 / 16), (grid, 1)):
        weights = np.exp(power * log_density(values))
        for lengths in ((), (len(values),)):
            kept = without_burn_in(flat(values, weights, lengths), None)
            assert (len(kept.weights), kept.failure) == (len(values), "")
            assert worth(kept) == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


@pytest.mark.parametrize("size", [1, 2])
def test_independent_and_quasi_random_draws_count_in_full(rng, size):
    even = [stats.norm.ppf(kind(size, seed=1).random(2048)) for kind in (stats.qmc.Sobol, stats.qmc.Halton)]
    for values in (*even, *rng.standard_normal((20, 2048, size))):
        assert worth(without_burn_in(flat(values), None)) == pytest.approx(2048)


@pytest.mark.parametrize("burn_in", [None, 0])
@pytest.mark.parametrize(("layout", "chains"), [("end to end", 1), ("end to end", 10), ("interleaved", 10)])
def test_autocorrelation_is_measured_without_labels(rng, layout, chains, burn_in):
    offered = [laid_out(settled_chains(rng, 6000 // chains, chains), layout) for _ in range(20)]
    assert np.mean([worth(without_burn_in(each, burn_in)) for each in offered]) == pytest.approx(6000 / 19, rel=0.15)


def test_a_counter_a_last_short_step_and_importance_weights_hide_no_correlation(rng):
    values = settled_chains(rng, 600, 10).reshape(-1, 2)[:-3]
    counted = np.column_stack([np.arange(len(values)) // 10, np.arange(len(values)) % 10, values])
    assert len(without_burn_in(flat(counted), None).chain_lengths) == 10
    for each in (values, settled_chains(rng, 6000)[:, 0]):
        assert worth(without_burn_in(flat(each, np.exp(0.1 * each[:, 0])), None)) < 1.3 * 6000 / 19


def test_a_slow_chain_is_worth_as_little_as_it_is(rng):
    found = [
        worth(without_burn_in(laid_out(settled_chains(rng, 3000, 1, 0.997), "end to end"), None)) for _ in range(60)
    ]
    assert np.mean(found) == pytest.approx(4.5, abs=1)


def test_a_given_fraction_is_dropped_and_no_more():
    samples = laid_out(ensemble(10, 1e-3))
    assert without_burn_in(samples, 0).chain_lengths == (600,) * 32
    assert without_burn_in(samples, 0.01).chain_lengths == (594,) * 32


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    arrays(float, st.tuples(st.integers(40, 200), st.integers(1, 3)), elements=st.floats() | st.integers(-3, 3)),
    st.lists(st.sampled_from([0, 1, 1, 2, 0.3, 1e9]), min_size=1, max_size=50),
    st.sets(st.integers(1, 39), max_size=4),
    st.booleans(),
)
def test_any_samples_give_chains_that_hold_each_row_at_most_once(values, weights, joints, labelled):
    n = len(values)
    lengths = tuple(np.diff([0, *sorted(joints), n]).tolist()) if labelled else ()
    found = settle(values, values[:, 0], np.resize(np.array(weights, float), n), lengths, find=True)
    rows = np.arange(n)[found.rows]
    assert 0 < len(rows) == len(set(rows))
    assert sum(found.chain_lengths) in (0, len(rows))
