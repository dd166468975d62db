"""Discrete parameters, and the rounded samples and grids that look like them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from covertrack.analysis.stats.outlines import credible_outline
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.samples.summary import posterior_of
from support.shapes import NAMES, samples_of, summary_of

CHANCES = np.array([0.08, 0.45, 0.02, 0.3, 0.15])
TAILS = [0.1, 1, 0.02, 0.55, 0.25]


@pytest.fixture
def rng():
    return np.random.default_rng(3)


@pytest.mark.parametrize(
    "values", [np.arange(5), np.arange(5) / 2 - 1, np.arange(5) / 3, np.array([0.06, 0.1, 0.35, 0.72, 1.9])]
)
def test_a_values_tail_is_the_chance_of_those_no_likelier(values, rng):
    samples = samples_of(rng.choice(values, 8000, p=CHANCES).astype(np.float32))
    assert [summary_of(samples, [each]).tail.item() for each in values] == pytest.approx(TAILS, abs=0.02)
    region = credible_outline(posterior_of(samples, "x").densities["x",], 0.8)
    assert [part.item(0) for part in region.parts] == pytest.approx(values[[1, 3, 4]])
    assert region.size == 3


@pytest.mark.parametrize(("values", "truth"), [([0, 1], 2), ([0, 1, 3, 4, 5], 2), ([0.06, 0.35, 1.9], 0.1), ([2], 3)])
def test_a_value_that_was_never_sampled_is_a_miss(values, truth, rng):
    samples = samples_of(np.column_stack([rng.choice(values, 1000), rng.standard_normal(1000)]))
    assert summary_of(samples, [truth, 0]).tail[0, :2].tolist() == [0, 0]


@pytest.mark.parametrize("others", [0, 2])
def test_all_or_nearly_all_the_weight_on_one_value(others, rng):
    k = np.r_[np.ones(1000), np.zeros(others), np.ones(1000)]
    assert summary_of(samples_of(k), [1]).tail.item() == 1
    fits = summary_of(samples_of(np.column_stack([k, rng.standard_normal(len(k))])), [1, 1])
    assert fits.tail[0] == pytest.approx([0.317, 1, 0.317], abs=0.04)
    assert np.isfinite(fits.tarp)
    assert [
        part.item(0) for part in credible_outline(posterior_of(samples_of(k), "x").densities["x",], 0.95).parts
    ] == [1]


def test_a_discrete_parameter_beside_a_continuous_one(rng):
    k, centres, widths = rng.choice(5, 20_000, p=CHANCES), np.array([0, 5, 1, -3, 2]), np.array([1, 2, 1, 0.5, 1])
    samples = samples_of(np.column_stack([k, rng.normal(centres[k], widths[k])]))
    heights = CHANCES[k] * stats.norm.pdf(samples.values[:, 1], centres[k], widths[k])
    for value, at in ((1, 7), (3, -2.5), (0, 0.3), (3, 5)):
        exact = np.mean(heights < CHANCES[value] * stats.norm.pdf(at, centres[value], widths[value]))
        assert summary_of(samples, [value, at]).tail[0, 0] == pytest.approx(exact, abs=0.03)
    region = credible_outline(posterior_of(samples, NAMES).densities[NAMES], 0.68)
    y = samples.values[:, 1]
    inside = sum((k == part[0, 0]) & (y >= part[0, 1]) & (y <= part[1, 1]) for part in region.parts)
    assert inside.mean() == pytest.approx(0.68, abs=0.01)
    assert region.size == pytest.approx(sum(part[1, 1] - part[0, 1] for part in region.parts))


def test_a_parameter_that_one_model_holds_at_a_point(rng):
    k = rng.random(5000) < 0.6
    samples = samples_of(np.column_stack([k, k * rng.standard_normal(5000)]))
    tails = [summary_of(samples, truth).tail[0, 0] for truth in ([0, 0], [0, 0.1], [1, 1])]
    assert tails == pytest.approx([1, 0, 0.6 * 0.317], abs=0.02)


@settings(max_examples=20)
@given(st.integers(0, 1000), st.floats(0.05, 0.99))
def test_a_discrete_region_holds_just_the_truths_that_are_judged_covered(seed, level):
    rng = np.random.default_rng(seed)
    pairs = np.indices((3, 2)).reshape(2, -1).T * [1, 0.5]
    samples = samples_of(pairs[rng.choice(6, 300, p=rng.dirichlet(np.ones(6)))])
    covered = [pair for pair in pairs.tolist() if 1 - summary_of(samples, pair).tail[0, 0] <= level - 1e-9]
    region = credible_outline(posterior_of(samples, NAMES).densities[NAMES], level - 1e-9)
    assert [part[0].tolist() for part in region.parts] == covered
    assert np.mean([row in covered for row in samples.values.tolist()]) >= level - 1e-9


def test_a_count_with_many_values(rng):
    law = stats.poisson(60.4)
    samples, every = samples_of(law.rvs(3000, random_state=rng)), law.pmf(np.arange(200))
    for truth in (45, 54, 60, 68):
        assert summary_of(samples, [truth]).tail.item() == pytest.approx(every[every <= every[truth]].sum(), abs=0.07)
    region = credible_outline(posterior_of(samples, "x").densities["x",], 0.68)
    assert region.is_points
    assert region.size == pytest.approx(16, abs=1)


def test_ranks_of_discrete_truths_from_the_posterior_are_uniform(rng):
    def draw(n):
        return rng.choice(np.arange(5) / 3, (n, 2), p=CHANCES)

    fits = [summary_of(samples_of(draw(300).astype(np.float32)), draw(1)[0], seed, regions=()) for seed in range(300)]
    assert stats.kstest([each.cdf[0, 0] for each in fits], "uniform").pvalue > 0.01
    assert stats.kstest([each.tarp[0] for each in fits], "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    ("save", "truth", "sd"),
    [
        (lambda x: x.round(2), 0.3, 0.012),
        (lambda x: x.round(2).astype(np.float32), 0.304, 0.03),
        (np.round, 67.4, 1.5),
        (np.vectorize(lambda x: float(f"{x:.2g}")), 1.0, 0.08),
    ],
    ids=["decimals", "single precision", "whole numbers", "two figures"],
)
def test_rounded_samples_are_continuous(save, truth, sd, rng):
    offsets = np.array([0.9, -0.6])
    samples = samples_of(save(truth + sd * (offsets + rng.standard_normal((8000, 2)))))
    fits = summary_of(samples, [truth, truth])
    assert fits.tail[0] == pytest.approx(stats.chi2.sf([offsets @ offsets, *offsets**2], [2, 1, 1]), abs=0.04)
    assert fits.cdf[0] == pytest.approx(stats.norm.cdf(-offsets), abs=0.025)
    (ends,) = credible_outline(posterior_of(samples, NAMES, truth=np.full(2, truth)).densities["x",], 0.6827).parts
    assert (ends.ravel() - truth) / sd == pytest.approx([-0.1, 1.9], abs=0.12)


@pytest.mark.parametrize("side", [np.linspace(-7, 7, 21), np.linspace(-7, 7, 29), np.linspace(0, 7, 30)])
def test_a_grids_points_are_continuous_and_resolve_far_tails(side, rng):
    points, centre = np.reshape(np.meshgrid(side, side), (2, -1)).T, np.array([2.2, 1.4])
    samples = samples_of(points, np.exp(-((points - centre) ** 2).sum(axis=1) / 2))
    exact = centre + rng.standard_normal((200_000, 2))
    exact = exact[(exact > side[0]).all(axis=1)]
    for truth in ([0, 0], [1.5, 2.5]):
        fits, beyond = summary_of(samples, truth), ((exact - centre) ** 2).sum(axis=1) > ((truth - centre) ** 2).sum()
        assert fits.tail[0, 0] == pytest.approx(beyond.mean(), rel=0.05, abs=0.005)
        assert fits.resolution < 1e-4


def test_a_grid_that_is_coarser_than_its_posterior_fails():
    side = np.linspace(-7, 7, 12)
    with pytest.raises(FitError, match="finer grid"):
        summary_of(samples_of(side, np.exp(-2 * side**2)), [0])
