"""A nuisance parameter with a normal prior and no truth is drawn for each simulation."""

import numpy as np
import pytest
from scipy import stats

import covertrack
from covertrack.tracker.experiment.planning import plan_run
from support.experiments import assert_covers
from support.priors import correlated, gaussian_prior


def calibrated(count=2000, nuisance=(), **tables):
    """One datum of a + m with unit error. Ignoring m halves the variance."""
    return {
        "name": "drawn",
        "data": {"observed": [1.0], "covariance": [[1.0]]},
        "model": {"kind": "linear", "design": [[1.0, 1.0]]},
        "parameters": {
            "a": {"prior": {"uniform": [-20, 20]}, "truth": 1},
            "m": {"prior": {"normal": [0.5, 1]}, "nuisance": True} | dict(nuisance),
        },
        "simulations": {"count": count},
        "scenarios": [{"name": "marginalised"}, {"name": "ignored", "fixed": {"m": 0.5}}],
    } | tables


def truths(experiment, count=4000):
    return plan_run(experiment).source(range(count)).truths


def test_the_run_has_one_truth_and_its_corrected_contours_hold_the_nuisance_s_scatter():
    marginalised, ignored = covertrack.run(calibrated(), workers=1).runs
    assert (ignored.truths, ignored.truth, ignored.drawn) == ("fixed", {"a": 1}, ("m",))
    assert marginalised.simulation_set_id == ignored.simulation_set_id
    for run, ratio in ((marginalised, 1), (ignored, 2**-0.5)):
        (row,) = covertrack.coverage(run, levels=[0.68]).rows()
        assert_covers(row["coverage"], 2 * stats.norm.cdf(ratio * stats.norm.ppf(0.84)) - 1, run.n)
    contours = covertrack.contours(ignored, levels=[0.68])
    (corrected,) = (each for each in contours.contours if each.kind == "corrected")
    assert_covers(2 * stats.norm.cdf(stats.norm.ppf(0.5 + corrected.credibility / 2) / 2**0.5) - 1, 0.68, 2000)
    assert "a = 1, on average over the prior of m" in contours.words


def test_draws_depend_neither_on_workers_nor_on_resuming():
    covertrack.run(calibrated(100), scenarios=["ignored"], workers=1, store="resumed")
    found = []
    for store, workers in (("resumed", 1), ("whole", 2)):
        (run,) = covertrack.run(calibrated(600), scenarios=["ignored"], workers=workers, store=store).runs
        simulations = covertrack.simulations(run, store=store)
        found.append(np.hstack([simulations.truths, simulations.data, covertrack.fits(run, store=store).fits.tail]))
    np.testing.assert_array_equal(*found)
    assert (found[0][:, 0] == 1).all() and len(np.unique(found[0][:, 1])) == 600


def test_correlated_nuisances_are_drawn_given_the_truths():
    experiment = correlated(4, measure=["a"], simulations={"count": 5})
    experiment["parameters"]["a"]["truth"] = 2
    drawn, (mean, covariance) = truths(experiment, 10_000), gaussian_prior(4, 2)
    np.testing.assert_allclose(drawn.mean(axis=0), mean, atol=0.04)
    np.testing.assert_allclose(np.cov(drawn.T), covariance, atol=0.06)


def test_draws_keep_to_the_constraints_and_serve_listed_truths():
    drawn = truths(calibrated(constraints=["m > a"], simulations={"count": 5, "truths": [{"a": 0}, {"a": 1}]}))
    for a in (0, 1):
        assert (drawn[a::2, 0] == a).all()
        assert stats.kstest(drawn[a::2, 1], stats.truncnorm(a - 0.5, np.inf, 0.5).cdf).pvalue > 1e-3


def test_a_parameter_that_hardly_moves_what_is_measured_is_drawn():
    experiment = calibrated(nuisance={"nuisance": False}, derived={"emulated": "a + 0.01 * m"}, measure=["emulated"])
    assert plan_run(experiment).plan.drawn == ("m",)


def test_a_truth_stops_the_draws_and_the_prior_is_part_of_their_identity():
    assert (truths(calibrated(nuisance={"truth": 0.2})) == [1, 0.2]).all()
    assert (truths(calibrated(scenarios=[{"name": "off", "truth": {"m": 2}}])) == [1, 2]).all()
    wider = calibrated(nuisance={"prior": {"normal": [0.5, 2]}})
    assert plan_run(wider).simulation_set.identity != plan_run(calibrated()).simulation_set.identity


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nuisance": {"prior": {"uniform": [0, 1]}}}, "m has no truth"),
        ({"nuisance": {"nuisance": False}}, "m has no truth"),
        ({"nuisance": {"nuisance": False}, "derived": {"total": "a + 9 * m"}, "measure": ["total"]}, "m has no truth"),
        ({"simulations": {"file": [[1.0], [2.0]]}}, "m has no truth"),
        ({"constraints": ["m > 6 * a"]}, "none of 3,000 draws of m"),
        ({"simulations": {"count": 5, "truths": [{"a": 30}]}}, "a = 30 is outside its prior"),
    ],
)
def test_what_cannot_be_drawn_is_refused(changes, message):
    with pytest.raises(covertrack.InputError, match=message):
        plan_run(calibrated(**changes))
