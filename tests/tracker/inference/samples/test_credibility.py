from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from covertrack.tracker.errors import FitError, InputError
from covertrack.tracker.inference.samples import summary
from covertrack.tracker.inference.samples.summary import posterior_of, summarise
from covertrack.tracker.markov.health import effective_samples, split_r_hat
from covertrack.tracker.records.posterior import Samples
from support.shapes import NAMES, SHAPES, getdist_tails, our_tails, rms


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def line(values, weights=None, **more):
    return Samples(
        ("x",), np.asarray(values, float)[:, None], np.ones(len(values)) if weights is None else weights, **more
    )


def tail_at(samples, *truth, seed=0):
    return summarise(samples, samples.names, np.array(truth, float), np.random.default_rng(seed)).tail[0, 0]


def autoregressive(n, correlation, rng):
    from scipy.signal import lfilter

    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.standard_normal(n + 500))[500:]


@pytest.mark.parametrize("name", SHAPES)
def test_credibility_is_accurate_and_unbiased_with_no_edge_declared(name, rng):
    shape = SHAPES[name]
    truths = shape.draw(500, rng)
    errors = our_tails(shape.samples(10_000, rng, declared=False), truths) - shape.tail(truths)
    assert rms(errors) < 0.04
    assert abs(errors.mean()) < 0.012


@pytest.mark.parametrize("name", ["Gaussian", "curved", "cosmic shear", "cut at the peak", "cut in the tail"])
def test_credibility_is_at_least_as_accurate_as_getdists(name, rng):
    shape, ours, theirs = SHAPES[name], [], []
    for _ in range(5):
        samples, truths = shape.samples(4000, rng), shape.draw(300, rng)
        ours.append(our_tails(samples, truths) - shape.tail(truths))
        theirs.append(getdist_tails(samples, truths) - shape.tail(truths))
    assert rms(ours) < rms(theirs)


@pytest.mark.parametrize(
    "name", ["Gaussian", "thin and tilted", "cosmic shear", "cut on a slant", "Cauchy", "log-normal"]
)
def test_the_observed_contour_is_the_one_that_mocks_are_judged_by(name, rng):
    shape = SHAPES[name]
    samples = shape.samples(3000, rng)
    density = posterior_of(samples, NAMES).densities[NAMES]
    cells = rng.choice(density.mass.size, 6, p=density.mass.ravel())
    judged = [tail_at(samples, *point) for point in density.points.reshape(-1, 2)[cells]]
    np.testing.assert_allclose(density.tails.ravel()[cells], judged, atol=1 / 3000)
    index = np.rint(density.index(shape.draw(20_000, rng))).astype(int)
    on_grid = ((index >= 0) & (index < len(density.values))).all(axis=1)
    assert (density.tails[tuple(index[on_grid].T)] >= 0.32).sum() / 20_000 == pytest.approx(0.68, abs=0.035)


def test_a_very_long_chain_is_thinned_by_its_weights(rng, monkeypatch):
    monkeypatch.setattr(summary, "_MOST_FOR_CONTOURS", 5000)
    values = rng.uniform(-6, 6, 100_000)
    fits = summarise(line(values, np.exp(-(values**2) / 2)), ["x"], np.ones(1), rng)
    assert fits.tail.item() == pytest.approx(0.317, abs=0.025)
    assert fits.resolution.item() == 1 / 5000


def test_short_chains_do_not_look_too_narrow(rng):
    shape = SHAPES["Gaussian"]
    tails = np.array([our_tails(shape.samples(100, rng), shape.draw(300, rng)) for _ in range(120)])
    assert (tails >= 0.32).mean() == pytest.approx(0.68, abs=0.015)


@pytest.mark.parametrize(
    ("law", "exact"),
    [
        (stats.norm(), lambda x: 2 * stats.norm.sf(abs(x))),
        (stats.halfnorm(), stats.halfnorm.sf),
        (stats.expon(), stats.expon.sf),
        (stats.cauchy(), lambda x: 2 * stats.cauchy.sf(abs(x))),
        (stats.loguniform(1e-4, 1), stats.loguniform(1e-4, 1).sf),
    ],
)
def test_one_dimension(law, exact, rng):
    samples = line(law.rvs(10_000, random_state=rng))
    truths = law.ppf(np.linspace(0.02, 0.98, 13))
    assert rms([tail_at(samples, truth) for truth in truths] - exact(truths)) < 0.02


def test_a_truth_on_an_undeclared_edge_is_at_the_peak_and_one_past_it_is_a_miss(rng):
    samples = SHAPES["cut in the tail"].samples(5000, rng, declared=False)
    assert tail_at(samples, 0.75, 1.5) > 0.97
    assert tail_at(samples, 0.75, 1.4) == 0
    assert tail_at(line(samples.values[:, 1]), 1.5) > 0.99
    assert tail_at(line(samples.values[:, 1], bounds={"x": (1.5, 9)}), 1.4999) == 0


@pytest.mark.parametrize("far", [7, 1e3, 1e30])
def test_a_truth_beyond_the_samples_is_a_miss(far, rng):
    fits = summarise(SHAPES["curved"].samples(2000, rng), NAMES, np.array([-far, -far]), rng)
    assert not fits.failures
    assert (fits.tail < fits.resolution).all()


def test_weights_are_used_and_weightless_points_ignored(rng):
    values = rng.uniform(-8, 8, (60_000, 2))
    weights = np.exp(-(values**2).sum(axis=1) / 2) * 1e-200
    values[:10], weights[:10] = np.nan, 0
    fits = summarise(Samples(NAMES, values, weights), NAMES, np.array([1.0, -1.0]), rng)
    np.testing.assert_allclose(fits.tail[0], [np.exp(-1), *[2 * stats.norm.sf(1)] * 2], atol=0.03)
    np.testing.assert_allclose(fits.cdf[0], stats.norm.cdf([1, -1]), atol=0.02)
    assert fits.effective_samples[0] == pytest.approx(60_000 * 4 * np.pi / 256, rel=0.1)


@settings(max_examples=15)
# The offsets left out make y positive and skewed, so that it gets a log axis.
@given(st.floats(-12, 12), st.floats(-12, 12), st.floats(-1e4, 1e4).filter(lambda offset: not 1.3 < offset < 3))
def test_units_do_not_matter(first, second, offset):
    samples, truth = SHAPES["curved"].samples(1000, np.random.default_rng(1)), np.array([1.0, 0.3])
    scales = 10 ** np.array([first, second])
    scaled = replace(samples, values=(samples.values + offset) * scales)
    assert tail_at(scaled, *(truth + offset) * scales) == pytest.approx(tail_at(samples, *truth), abs=0.02)


def test_joint_credibility_counts_the_log_posterior(rng):
    values = rng.standard_normal((20_000, 6))
    samples = Samples(tuple("abcdef"), values, np.ones(len(values)), log_posterior=-(values**2).sum(axis=1) / 2)
    fits = summarise(samples, "ab", np.ones(2), rng, log_posterior_at_truth=-3.0)
    assert fits.regions[:2] == (tuple("abcdef"), ("a", "b"))
    assert fits.tail[0, 0] == pytest.approx(stats.chi2.sf(6, 6), abs=0.012)
    with pytest.raises(FitError, match="normalised otherwise"):
        summarise(samples, "ab", np.ones(2), rng, log_posterior_at_truth=100.0)


def test_samples_equal_to_the_truth_are_ranked_at_random_by_the_seed(rng):
    samples = line(rng.integers(0, 4, 4000))

    def rank(seed):
        return summarise(samples, ["x"], np.ones(1), np.random.default_rng(seed), regions=()).cdf.item()

    ranks = [rank(seed) for seed in range(200)]
    low, width = (samples.values < 1).mean(), (samples.values == 1).mean()
    assert stats.kstest(ranks, stats.uniform(low, width).cdf).pvalue > 0.01
    assert rank(3) == ranks[3]


def test_parameters_that_follow_from_one_another_do_not_crash(rng):
    x = rng.standard_normal(3000)
    for y, at in ((2 * x, 2.0), (x**2, 1.0), (np.round(x), 1.0)):
        fits = summarise(Samples(NAMES, np.column_stack([x, y]), np.ones(3000)), NAMES, np.array([1.0, at]), rng)
        assert np.isfinite(fits.tail).all()
        assert fits.tail[0, 1] == pytest.approx(0.317, abs=0.04)


def test_a_posterior_too_thin_for_its_grid_is_not_drawn(rng):
    x = rng.standard_normal(3000)
    posterior = posterior_of(Samples(NAMES, np.column_stack([x, x**2 + 1e-6 * x[::-1]]), np.ones(3000)), NAMES)
    assert NAMES not in posterior.densities
    assert ("x",) in posterior.densities
    assert "x, y is too thin to draw" in posterior.samples.notes[0]


@pytest.mark.parametrize("correlation", [0, 0.5, 0.95])
def test_effective_samples_of_a_correlated_chain(correlation, rng):
    n = 100_000
    values = autoregressive(n, correlation, rng)[None]
    expected = n * (1 - correlation) / (1 + correlation)
    assert effective_samples(values, np.ones(n), [n]) == pytest.approx(expected, rel=0.25)


def test_repeated_rows_are_worth_what_their_multiplicities_are(rng):
    values, counts = autoregressive(20_000, 0.8, rng), rng.geometric(0.3, 20_000)
    repeated = np.repeat(values, counts)[None]
    for lengths, long_lengths in (((), ()), ([len(values)], [counts.sum()])):
        expected = effective_samples(values[None], counts * 1.0, lengths)
        assert effective_samples(repeated, np.ones(counts.sum()), long_lengths) == pytest.approx(expected, rel=0.15)


def test_split_r_hat_is_gelman_and_rubins(rng):
    chains = rng.standard_normal((4, 1000)) + np.array([[0], [0], [0], [1]])
    halves = chains.reshape(8, 500)
    expected = np.sqrt(499 / 500 + halves.mean(axis=1).var(ddof=1) / halves.var(axis=1, ddof=1).mean())
    assert split_r_hat(chains.reshape(1, -1), np.ones(4000), [1000] * 4) == pytest.approx(expected)
    assert np.isnan(split_r_hat(chains.reshape(1, -1), np.ones(4000), ()))


NOISE = np.random.default_rng(0).standard_normal(2000)


@pytest.mark.parametrize(
    ("samples", "reason"),
    [
        (line([]), "no samples"),
        (line([0.5]), "size is 1,"),
        (line(np.r_[NOISE, np.nan]), "nan in sample 2001"),
        (line(NOISE, np.r_[1.0, np.full(1999, 1e-12)]), "size is 1,"),
        (line(NOISE, np.zeros(2000)), "not all zero"),
        (line(NOISE, NOISE), "not negative"),
        (line(np.repeat(NOISE[:4], 500)), "stuck"),
        (line(NOISE + np.repeat([0, 5], 1000), chain_lengths=(1000, 1000)), "size is|not converged"),
        (line(NOISE + 3 * np.repeat(NOISE[:100], 20), chain_lengths=(20,) * 100), "not converged"),
        (Samples(NAMES, np.column_stack([NOISE, 0 * NOISE + 0.3]), np.ones(2000)), "'y' is 0.3 in every sample"),
        (Samples(NAMES, np.zeros((2000, 2)), np.ones(2000), log_posterior=np.zeros(2000)), "size is 1,"),
    ],
)
def test_a_broken_chain_fails_with_its_reason(samples, reason):
    with pytest.raises(FitError, match=reason):
        tail_at(samples, *np.zeros(len(samples.names)))


def test_a_misspelt_parameter_is_the_users_error(rng):
    with pytest.raises(InputError, match="Did you mean 'x'"):
        summarise(line(NOISE), ["X"], np.zeros(1), rng)
