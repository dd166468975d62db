"""Truths on hard edges and at periodic seams, against the exact credibility of each mock."""

import numpy as np
import pytest
from scipy import stats

from covertrack.analysis.stats.marginals import Mixture, density_at, draw_from
from covertrack.analysis.stats.outlines import credible_outline
from covertrack.tracker.inference.samples.summary import posterior_of
from support.shapes import NAMES, SHAPES, our_tails, rms, samples_of, summary_of


@pytest.fixture
def rng():
    return np.random.default_rng(2)


def cut_gaussian(centre, allows, n, rng):
    points = np.empty((0, len(centre)))
    while len(points) < n:
        drawn = centre + rng.standard_normal((20_000, len(centre)))
        points = np.vstack([points, drawn[allows(*drawn.T)]])
    return points[:n]


def errors_at_origin(allows, rng, n=2000, pull=0.0, place=lambda points: points + 3.3, **more):
    """Of the tail of a truth at the origin, in unit Gaussians about data that are drawn there."""
    found, exact = [], []
    for centre in pull + 0.8 * rng.standard_normal((25, 2)):
        exact.append(np.mean(((cut_gaussian(centre, allows, 5000, rng) - centre) ** 2).sum(axis=1) > centre @ centre))
        samples = samples_of(place(cut_gaussian(centre, allows, n, rng)), **more)
        found.append(summary_of(samples, place(np.zeros(2)), regions=[NAMES]).tail.item())
    found, exact = np.array(found), np.array(exact)
    assert found[exact > 0.03].min() > 0
    return found - exact


def corner(x, y):
    return (x > 0) & (y > 0)


@pytest.mark.parametrize(
    ("allows", "more"),
    [
        (corner, {}),
        (corner, {"pull": 1.2}),
        (corner, {"place": lambda points: 7 - points, "bounds": dict.fromkeys(NAMES, (-50, 7))}),
        (lambda x, y: x + 0.7 * y < 0, {}),
        (lambda x, y: (x > y) & (y > 0), {"pull": 0.5}),
        (lambda x, y: (x - 3) ** 2 + y**2 < 9, {}),
    ],
    ids=["corner", "corner where the density falls", "declared upper corner", "slant", "wedge", "circle"],
)
def test_a_truth_on_an_edge_of_two_parameters(allows, more, rng):
    errors = errors_at_origin(allows, rng, **more)
    assert rms(errors) < 0.12
    assert abs(errors.mean()) < 0.05


def test_a_short_chain_shows_its_corner(rng):
    assert abs(errors_at_origin(corner, rng, n=100).mean()) < 0.13


def test_a_corner_of_weighted_samples_on_a_log_axis(rng):
    logs = cut_gaussian(np.zeros(2), corner, 8000, rng) * 2
    centre = np.array([2.5, 1.0])
    weights = np.exp((logs**2).sum(axis=1) / 8 - ((logs - centre) ** 2).sum(axis=1) / 2)
    exact = cut_gaussian(centre, corner, 20_000, rng)
    tail = np.mean(((exact - centre) ** 2).sum(axis=1) / 2 + exact[:, 0] > centre @ centre / 2)
    samples = samples_of(np.column_stack([1e-3 * np.exp(logs[:, 0]), logs[:, 1]]), weights)
    assert summary_of(samples, [1e-3, 0]).tail[0, 0] == pytest.approx(tail, abs=0.12)


def test_zero_is_the_peak_of_a_half_cauchy_and_beyond_a_log_normal(rng):
    amplitudes = samples_of(np.abs(rng.standard_cauchy(5000)))
    assert summary_of(amplitudes, [0]).tail.item() > 0.75
    (ends,) = credible_outline(posterior_of(amplitudes, "x").densities["x",], 0.68).parts
    assert ends.ravel().tolist() == [0, pytest.approx(stats.halfcauchy.ppf(0.68), rel=0.1)]
    assert summary_of(samples_of(rng.lognormal(size=5000)), [0]).tail.item() == 0


@pytest.mark.parametrize("truth", [(-0.2, -0.2), (-0.1, 1), (6, 0), (7, 7)])
def test_a_truth_past_a_corner_or_far_along_its_edge_is_a_miss(truth, rng):
    fits = summary_of(samples_of(cut_gaussian(np.zeros(2), corner, 3000, rng) + 3.3), np.add(truth, 3.3))
    assert fits.tail[0, 0] < fits.resolution


def test_a_truth_that_misses_a_declared_limit_only_as_printed_is_on_it(rng):
    samples = samples_of(0.333333 - np.abs(rng.standard_normal(3000)), bounds={"x": (-9, 0.333333)})
    assert summary_of(samples, [1 / 3]).tail.item() > 0.7


def test_regions_reach_a_declared_corner(rng):
    samples = samples_of(cut_gaussian(np.ones(2), corner, 5000, rng) + 2, bounds=dict.fromkeys(NAMES, (2, 50)))
    densities = posterior_of(samples, NAMES).densities
    assert credible_outline(densities["x",], 0.95).parts[0].min() == pytest.approx(2, abs=1e-12)
    assert np.abs(credible_outline(densities[NAMES], 0.95).parts[0] - 2).sum(axis=1).min() < 1e-12


def test_a_flat_posterior_is_drawn_and_keeps_its_mean(rng):
    for _ in range(10):
        posterior = posterior_of(samples_of(rng.random(5000)), "x")
        assert ("x",) in posterior.densities
        assert posterior.summary.mean.item() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("name", ["two peaks", "two far peaks"])
def test_separate_peaks_are_as_accurate_as_one(name, rng):
    shape, truths = SHAPES[name], SHAPES[name].draw(300, rng)
    assert rms([our_tails(shape.samples(2000, rng), truths) - shape.tail(truths) for _ in range(8)]) < 0.025


@pytest.mark.parametrize("end", [0, 1])
@pytest.mark.parametrize(
    ("low", "period", "width"),
    [(0, 2 * np.pi, 0.3), (-np.pi, 2 * np.pi, 0.7), (0, 360, 0.5), (0, 1, 0.05), (1.7, 3.5, 0.2)],
)
def test_a_truth_at_a_periodic_seam(low, period, width, end, rng):
    truth = low + end * period
    for offsets in ([-2.3, 0.4], [-0.9, -1.2], [0.5, 0.3], [1.6, 0.9]):
        u, v = (offsets + rng.standard_normal((4000, 2))).T
        fits = summary_of(samples_of(np.column_stack([low + width * u % period, u + v])), [truth, 0])
        exact = stats.chi2.sf([np.dot(offsets, offsets), offsets[0] ** 2], [2, 1])
        assert fits.tail[0, :2] == pytest.approx(exact, abs=0.045)
        assert fits.cdf[0, 0] == pytest.approx(stats.norm.cdf(-offsets[0]), abs=0.03)
        assert (fits.mean[0, 0] - truth, fits.sd[0, 0]) == pytest.approx((width * offsets[0], width), abs=0.06 * width)


def test_tarp_measures_distances_across_the_seam(rng):
    angles = 0.2 + 0.3 * rng.standard_normal(3000)
    rolled, unrolled = (summary_of(samples_of(each), [0]).tarp for each in (angles % (2 * np.pi), angles))
    assert rolled == pytest.approx(unrolled, abs=1e-3)


def test_a_periodic_region_has_two_parts_however_narrow(rng):
    u, v = rng.standard_normal((2, 20_000))
    densities = posterior_of(samples_of(np.column_stack([(0.05 + 0.1 * u) % 360, v])), NAMES).densities
    line = densities["x",]
    ends = np.ravel(credible_outline(line, 0.6827).parts)
    assert ends.tolist() == [0, pytest.approx(0.15, abs=0.005), pytest.approx(359.95, abs=0.005), 360]
    contour = credible_outline(densities[NAMES], 0.68)
    assert len(contour.parts) == 2
    assert contour.size == pytest.approx(0.1 * np.pi * stats.chi2.ppf(0.68, 2), rel=0.04)
    expected = [stats.norm.pdf(0, 0.05, 0.1), 0, stats.norm.pdf(-0.1, 0.05, 0.1)]
    assert density_at(line, np.array([[0], [180], [359.9]])) == pytest.approx(expected, rel=0.04)
    assert (draw_from(line, 4000, rng) > 180).mean() == pytest.approx(stats.norm.cdf(-0.5), abs=0.015)
    assert Mixture(np.ones(1), [line]).quantiles([0.5]) == pytest.approx(0.05 + 0.1 * stats.norm.ppf(0.8085), abs=0.005)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.beta(0.5, 0.5, n),
        lambda rng, n: rng.beta(0.8, 0.8, n),
        lambda rng, n: rng.beta(2, 2, n),
        lambda rng, n: rng.choice([0.15, 0.85], n) + 0.04 * rng.standard_normal(n),
        lambda rng, n: np.abs((rng.random(n) < 0.25) - np.abs(0.1 * rng.standard_normal(n))),
    ],
    ids=["cusps", "shallow", "dome", "two peaks", "unequal ends"],
)
def test_a_posterior_that_only_reaches_both_ends_is_not_periodic(draw, rng):
    values = draw(rng, 4000)
    fits = summary_of(samples_of(values), [0.3])
    assert (fits.mean.item(), fits.cdf.item()) == pytest.approx((values.mean(), (values < 0.3).mean()))
