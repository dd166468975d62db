"""Spread truths among many parameters lie around the measured ones."""

import numpy as np
import pytest
from scipy import stats

import covertrack
from covertrack.tracker.experiment.planning import plan_run
from covertrack.tracker.running.spreading import placed_source

ERROR = 0.03


def survey(size, **tables):
    """Each datum measures one parameter. S depends on a and b, h has a truth, and each n a normal prior."""
    flat = {"prior": {"uniform": [0.1, 3]}}
    parameters = {"a": flat, "b": flat | {"truth": 2}, "h": flat | {"truth": 1.2}, "f": flat}
    parameters |= {f"n{i}": {"prior": {"normal": [1, 0.1]}} for i in range(size - 4)}
    return {
        "name": "survey",
        "measure": ["S", "a"],
        "derived": {"S": "b * a^0.5"},
        "data": {"observed": np.ones(size), "covariance": ERROR**2 * np.eye(size)},
        "model": {"kind": "linear", "design": np.eye(size)},
        "parameters": parameters,
        "simulations": {"count": 150, "truths": "spread"},
    } | tables


def placed(experiment, count=4000):
    return placed_source(plan_run(experiment)).truths.at(range(count))


def assert_spread(offsets):
    """In posterior standard deviations: on both sides, and far beyond the posterior."""
    assert abs(np.median(offsets)) < 0.25
    assert (np.quantile(offsets, [0.005, 0.995]) * [-1, 1] > 4).all()
    assert np.mean(abs(offsets) < 3) > 0.6


@pytest.mark.parametrize("size", [5, 30])
def test_measured_parameters_are_spread_and_the_rest_held_or_drawn(size):
    a, b, h, f, *normal = placed(survey(size)).T
    assert_spread((a - 1) / ERROR)
    assert_spread((b * a**0.5 - 1) / (ERROR * 1.25**0.5))
    assert (h == 1.2).all()
    assert f.std() == pytest.approx(ERROR, rel=0.15)
    assert stats.kstest(np.ravel(normal), stats.norm(1, 0.1).cdf).pvalue > 1e-3


def test_each_of_many_measured_parameters_is_spread():
    for column in placed(survey(6, measure=None, derived={})).T:
        assert_spread((column - 1) / ERROR)


def test_nuisances_keep_the_experiment_s_prior_whatever_a_scenario_assumes():
    scenarios = [{"name": "sure", "priors": {"n0": {"normal": [1, 0.001]}}, "fixed": {"n1": 1}}]
    truths = placed(survey(6, scenarios=scenarios))
    assert stats.kstest(truths[:, 4:].ravel(), stats.norm(1, 0.1).cdf).pvalue > 1e-3


def test_a_held_truth_must_lie_in_every_prior():
    with pytest.raises(covertrack.InputError, match=r"h = 1\.2 is outside its prior"):
        plan_run(survey(5, scenarios=[{"name": "tight", "priors": {"h": {"uniform": [0.5, 1.1]}}}]))


def test_the_neyman_interval_of_a_derived_parameter_undoes_a_covariance_that_is_too_small():
    experiment = survey(5, measure=["S"], scenarios=[{"name": "narrow", "covariance_scale": 0.3}])
    (run,) = covertrack.run(experiment, workers=1).runs
    lengths = {each.kind: each.outline.size for each in covertrack.calibrate(run, levels=[0.68]).contours}
    exact = 2 * stats.norm.ppf(0.84) * ERROR * 1.25**0.5
    assert lengths["nominal"] == pytest.approx(exact * 0.3**0.5, rel=0.03)
    assert lengths["neyman"] == pytest.approx(exact, rel=0.3)


def test_a_drawn_nuisance_that_the_fit_ignores_widens_the_neyman_interval():
    """The datum is a + m, with as much variance in m as in the noise."""
    experiment = {
        "name": "drawn",
        "measure": ["a"],
        "data": {"observed": [1.0], "covariance": [[1.0]]},
        "model": {"kind": "linear", "design": [[1.0, 1.0]]},
        "parameters": {"a": {"prior": {"uniform": [-30, 30]}}, "m": {"prior": {"normal": [0, 1]}}},
        "simulations": {"count": 3000},
        "scenarios": [{"name": "ignored", "fixed": {"m": 0}}],
    }
    regions = covertrack.calibrate(covertrack.run(experiment, workers=1).runs[0], levels=[0.68])
    (neyman,) = (each for each in regions.contours if each.kind == "neyman")
    assert neyman.outline.size == pytest.approx(2 * stats.norm.ppf(0.84) * 2**0.5, rel=0.08)
    assert "draws m from the prior" in regions.words
