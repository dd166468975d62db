from dataclasses import replace

import numpy as np
import pytest

from covertrack.analysis.stats.cut_posteriors import Reweighted
from covertrack.analysis.stats.cutting import Cut, cheapest_cut, improved
from covertrack.analysis.stats.shifts import Allowance, Shift, largest_scale
from covertrack.tracker.errors import FitError
from support.linear_shifts import exact_cut, least_loss, random_problem


def scale_for(shift_of):
    asked = []

    def shift_at(scale):
        asked.append(scale)
        return Shift(np.array([2 * shift_of(scale)]), np.array([[4.0]]), [(0,)])

    return largest_scale(shift_at, 0.3), asked


@pytest.mark.parametrize(
    ("shift_of", "expected", "most_fits"),
    [
        (lambda s: -2 * s, 0.15, 3),
        (lambda s: 0.01 * s, 30, 4),
        (lambda s: 0.2 - s, 0.5, 3),
        (lambda s: np.tanh(3 * s), np.arctanh(0.3) / 3, 6),
        (lambda s: 0.1 * s + 0.02 * s**2, 2.1098, 6),
    ],
)
def test_the_largest_scale_meets_the_tolerance_in_few_fits(shift_of, expected, most_fits):
    found, asked = scale_for(shift_of)
    assert (found.is_limit, found.scale) == (True, pytest.approx(expected, rel=0.02))
    assert len(asked) <= most_fits


def test_a_scale_that_is_not_reached_is_only_a_bound():
    def failing(scale):
        if scale > 1:
            raise FitError("too far")
        return 0.1 * scale

    assert scale_for(lambda s: 0 * s)[0] == Allowance(100, is_limit=False)
    assert scale_for(failing)[0] == Allowance(1, is_limit=False)
    assert scale_for(lambda s: 0.4 + s)[0] == Allowance(0)


def test_updates_and_moves_equal_a_fit_of_the_points_that_are_left():
    problem, chains = random_problem(0)
    cut, rng = Cut.none(problem, chains), np.random.default_rng(0)
    for _ in range(20):
        cut = cut.at(rng.integers(4), rng.integers(4))
        assert (cut.shift, cut.loss) == pytest.approx(exact_cut(problem, chains, cut.depths), abs=1e-5)
        move = rng.integers(len(cut.moves.loss))
        expected = exact_cut(problem, chains, cut.moved(move).depths)
        assert (cut.moves.shift[move], cut.moves.loss[move]) == pytest.approx(expected, abs=1e-5)


def test_the_search_comes_close_to_the_best_of_all_cuts():
    gaps = []
    for problem, chains in map(random_problem, range(8)):
        shift, loss = exact_cut(problem, chains, cheapest_cut(problem, chains, 0.3).depths)
        assert shift <= 0.3
        gaps.append(loss - least_loss(problem, chains, 0.3))
    assert np.median(gaps) < 1e-9
    assert max(gaps) < 0.05


def test_the_search_bears_a_nearly_singular_covariance():
    problem, chains = random_problem(1, length=8)
    problem = replace(problem, covariance=problem.covariance + 1e8).in_units_of_errors()
    cut = cheapest_cut(problem, chains, 0.1)
    assert (cut.shift, cut.loss) == pytest.approx(exact_cut(problem, chains, cut.depths), abs=1e-4)


def test_reweighted_samples_of_one_cut_tell_of_others():
    problem, chains = random_problem(2)
    deep, slopes = Cut.none(problem, chains).down_to(np.full(4, 2)), problem.columns[:, :-1]
    covariance = np.linalg.inv(slopes.T @ deep.precision @ slopes + problem.prior_precision)
    theta = np.random.default_rng(0).multivariate_normal(np.zeros(3), covariance, 4000)
    residuals = -slopes @ theta.T
    chi2 = np.vecdot(residuals, deep.precision @ residuals, axis=0)
    columns = np.column_stack([residuals, problem.columns[:, -1]])
    sampled = replace(deep, problem=Reweighted(columns, problem.covariance, problem.places, theta[:, :2], chi2))
    for cut in (sampled.at(0, 1), sampled.at(3, 3), improved(sampled, 0.3)):
        assert (cut.shift, cut.loss) == pytest.approx(exact_cut(problem, chains, cut.depths), abs=0.04)
    assert cut.shift <= 0.3
    assert cut.loss < least_loss(problem, chains, 0.3) + 0.04
    columns[:, -1] *= 100
    assert sampled.at(0, 0).shift == np.inf
