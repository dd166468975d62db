"""Telling a change from noise, with few false alarms."""

import numpy as np
import pytest

from covertrack.tracker.records.fits import Fits
from covertrack.tracker.running.repeats import compare_data, compare_fits, same_data


def sampled(rng, n_fits, error_bar=1.0, shift=0.0, n_samples=500, claimed=500):
    """Summaries of chains that have ``n_samples`` independent points, and claim more or as many."""
    samples = rng.normal(shift, error_bar, (n_fits, 2, n_samples))
    fits = Fits.blank("ab", [("a",), ("b",)], n_fits)
    fits.mean[:], fits.sd[:], fits.effective_samples[:] = samples.mean(axis=2), samples.std(axis=2), claimed
    fits.tail[:] = (abs(samples) > 1).mean(axis=2)
    return fits


def alarms(n_fits, n_trials, stored=(), now=()):
    rng = np.random.default_rng(0)
    triples = ([sampled(rng, n_fits, **dict(each)) for each in (stored, now, now)] for _ in range(n_trials))
    return sum(compare_fits(*triple, may_wander=False).differs for triple in triples)


@pytest.mark.parametrize(("n_fits", "n_samples", "most"), [(1, 500, 0), (8, 500, 0), (3, 30, 3)])
def test_sampling_noise_is_no_change_even_where_a_chain_overstates_its_size(n_fits, n_samples, most):
    assert alarms(n_fits, 1000, {"n_samples": n_samples}, {"n_samples": n_samples}) <= most


@pytest.mark.parametrize(("n_fits", "change"), [(1, {"error_bar": 0.5}), (8, {"error_bar": 0.8}), (3, {"shift": 0.6})])
def test_a_change_shows_through_sampling_noise(n_fits, change):
    assert alarms(n_fits, 100, now=change) >= 95


@pytest.mark.parametrize(
    ("factor", "may_wander", "differs"), [(1 + 1e-7, False, False), (1.01, False, True), (1.01, True, False)]
)
def test_a_seeded_pipeline_must_repeat_itself_unless_rounding_may_have_led_it_astray(factor, may_wander, differs):
    stored, now = (sampled(np.random.default_rng(1), 1, error_bar) for error_bar in (1, factor))
    assert compare_fits(stored, now, now, may_wander=may_wander).differs == differs


@pytest.mark.parametrize("one_truth", [True, False])
@pytest.mark.parametrize(("scale", "shift", "expected"), [(1, 0, 0), (2, 0, 100), (0.5, 0, 100), (1, 0.6, 100)])
def test_simulations_that_never_repeat_are_compared_as_a_population(one_truth, scale, shift, expected):
    rng = np.random.default_rng(2)
    truths = 0 if one_truth else rng.uniform(-50, 50, (1000, 1))
    noises = (
        rng.standard_t(3, (100, 3, 1000, 3)) * np.c_[[1, scale, scale]][..., None] + np.c_[[0, shift, shift]][..., None]
    )
    assert sum(compare_data(*(truths + each), one_truth=one_truth).differs for each in noises) == expected


def test_rounding_is_no_change_but_the_noise_on_a_large_mean_counts():
    noise = np.random.default_rng(3).standard_normal((16, 4))
    assert same_data(noise, noise.astype(np.float32))
    assert same_data(1e7 + noise, (1e7 + noise) * (1 + 1e-12))
    assert not same_data(1e7 + noise, 1e7 + 1.1 * noise)
