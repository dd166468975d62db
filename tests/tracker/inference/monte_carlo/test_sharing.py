"""Work that mocks and scenarios share changes the cost of a fit, and not its answer."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import covertrack
from covertrack.tracker.inference.monte_carlo import sharing
from covertrack.tracker.inference.monte_carlo.draws import FEWEST_EFFECTIVE, Draws
from covertrack.tracker.inference.monte_carlo.engine import SamplerEngine
from covertrack.tracker.records.fits import ARRAYS
from covertrack.tracker.running import workers
from support.many_parameters import Extended, as_function, rms
from support.posteriors import PROBLEMS

DESIGN = np.random.default_rng(1).standard_normal((30, 5))


def prepared(problem, custom=False):
    likelihood = as_function(problem.likelihood) if custom else problem.likelihood
    return SamplerEngine(problem.prior, likelihood, problem.measures).prepared(problem.simulate(256, 0))


@pytest.mark.parametrize(
    ("shape", "size", "route"),
    [
        ("cut by an edge", 5, "pool"),
        ("two modes", 5, "pool"),
        ("curved", 12, "moved"),
        ("two modes of 1 parameter", 12, "moved"),
        ("cut by a constraint", 25, "moved"),
        ("cut by an edge", 50, "moved"),
        ("cut by an edge", 8, "alone"),
    ],
)
def test_credibilities_and_evidence_match_closed_forms(shape, size, route):
    problem = Extended(PROBLEMS[shape], size)
    engine, data_sets = prepared(problem, custom=route == "alone"), problem.simulate(12, 1)
    assert route == ("alone" if engine.shared is None else "pool" if engine.shared.pool else "moved")
    fits = engine.fit(data_sets)
    errors = problem.errors(fits, data_sets)
    assert max(errors["marginals"], errors["joint"]) < 0.015
    assert errors["ln Z"] < 0.05
    assert errors["chi2"] < 0.1
    assert fits.effective_samples.min() >= FEWEST_EFFECTIVE


def test_mocks_far_from_the_pool_get_points_of_their_own():
    problem = Extended(PROBLEMS["cut by an edge"], 5)
    engine, data_sets = prepared(problem), problem.simulate(6, 1)
    moves = np.outer([2, 4, 6, 8, 12, 30], [0, 0, 1, 0, 0])
    truths = data_sets.truths + moves
    data = data_sets.data + problem.predict(truths) - problem.predict(data_sets.truths)
    fits = engine.fit(data_sets := replace(data_sets, data=data, truths=truths))
    errors = problem.errors(fits, data_sets)
    assert fits.effective_samples.min() >= FEWEST_EFFECTIVE
    # 1,000 samples give 0.016.
    assert errors["joint"] < 0.03
    assert errors["ln Z"] < 0.05


def test_one_heavy_point_is_cut_down_and_a_missed_peak_is_not():
    log_weights = np.random.default_rng(0).standard_normal(5000) / 2
    for share, is_mended in ((0.035, True), (0.1, False)):
        log_weights[0] = np.log(share * np.exp(log_weights[1:]).sum())
        draws = Draws(np.zeros((5000, 1)), log_weights, log_weights, 5000)
        assert not draws.is_enough
        assert draws.truncated().is_enough == is_mended


def test_a_pool_of_many_directions_is_refitted_and_made_on_the_workers(monkeypatch):
    design = np.random.default_rng(3).standard_normal((120, 20)) * np.geomspace(0.3, 0.01, 20)
    weak = experiment(70) | {
        "data": {"covariance": np.eye(120), "observed": design.sum(axis=1)},
        "model": {"kind": "linear", "design": design * (np.arange(20) < 3) + design / 10},
        "parameters": {f"p{i}": {"prior": {"normal": [0, 1]}, "truth": 0.5} for i in range(20)},
    }
    monkeypatch.setattr(workers, "_SECONDS_WORTH_SENDING", 0)
    for count in (1, 2):
        covertrack.run(weak, mirror=False, workers=count, store=f"{count}.db")
    here, there = (covertrack.fits("five/a", store=store).fits for store in ("1.db", "2.db"))
    np.testing.assert_array_equal(here.tail, there.tail)
    assert FEWEST_EFFECTIVE <= here.effective_samples.min() <= np.median(here.effective_samples) < 8000
    model = weak["model"]["design"]
    covariance = np.linalg.inv(model.T @ model + np.eye(20))
    means = covertrack.simulations("five/a", store="2.db").data @ model @ covariance
    assert rms(there.tail[:, 1] - stats.chi2.sf((means[:, 0] - 0.5) ** 2 / covariance[0, 0], 1)) < 0.015
    observed = covertrack.posterior("five/a", store="2.db").summary.mean[0, 0]
    assert observed == pytest.approx((design.sum(axis=1) @ model @ covariance)[0], abs=0.05 * covariance[0, 0] ** 0.5)


def experiment(count, scenarios=({"name": "a"},)):
    return {
        "name": "five",
        "measure": ["p0", "total"],
        "derived": {"total": "p0 + 2 * p1"},
        "data": {"covariance": np.eye(30)},
        "model": {"kind": "linear", "design": DESIGN},
        "parameters": {f"p{i}": {"prior": {"uniform": [-5, 5]}, "truth": 0.5} for i in range(5)},
        "simulations": {"count": count},
        "scenarios": list(scenarios),
    }


def test_scenarios_share_one_survey_and_each_gets_its_own_answer(monkeypatch):
    surveys, survey = [], sharing.Survey
    monkeypatch.setattr(sharing, "Survey", lambda *given: surveys.append(1) or survey(*given))
    scales = {"a": 1.0, "b": 0.7, "c": 1.5}
    scenarios = [{"name": name, "covariance_scale": scale} for name, scale in scales.items()]
    covertrack.run(experiment(20, scenarios), mirror=False, workers=1)
    assert len(surveys) == 1
    pair = np.array([[1, 0, 0, 0, 0], [1, 2, 0, 0, 0]])
    covariance = pair @ np.linalg.inv(DESIGN.T @ DESIGN) @ pair.T
    for name, scale in scales.items():
        offsets = (covertrack.simulations(f"five/{name}").data @ np.linalg.pinv(DESIGN).T - 0.5) @ pair.T
        exact = np.exp(-np.vecdot(offsets @ np.linalg.inv(scale * covariance), offsets) / 2)
        assert rms(covertrack.fits(f"five/{name}").fits.tail[:, 0] - exact) < 0.01


def test_results_do_not_depend_on_workers_resuming_or_other_scenarios():
    covertrack.run(experiment(40), mirror=False, workers=1, store="once.db")
    for count in (7, 40):
        scenarios = [{"name": "first", "covariance_scale": 0.8}, {"name": "a"}]
        covertrack.run(experiment(count, scenarios), mirror=False, workers=2, store="twice.db")
    once, twice = (covertrack.fits("five/a", store=store).fits for store in ("once.db", "twice.db"))
    for name in ARRAYS:
        # Mocks climb to their best fits together, so a model's rounding can follow their number.
        rounding = 1e-9 * (name in ("best", "chi2"))
        np.testing.assert_allclose(getattr(once, name), getattr(twice, name), rtol=0, atol=rounding, err_msg=name)
