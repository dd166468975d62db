"""A scenario's own observed data."""

import numpy as np
import pytest

import covertrack
from covertrack.tracker.experiment.planning import plan_run
from covertrack.tracker.store.arrays import load_bundle
from support.described import ANGLE, BARYONS, COVARIANCE, DESIGN, described
from support.linear_shifts import gaussian_fit

OBSERVED = described()["data"]["observed"]


def with_observed(observed, baryons=BARYONS, **changes):
    scenarios = {"name": "clean"}, {"name": "baryons", "systematic": baryons}, {"name": "other", "observed": observed}
    return described(*scenarios, **changes)


@pytest.mark.parametrize(
    ("observed", "expected"),
    [
        (ANGLE, ANGLE),
        ({"subtract": BARYONS}, OBSERVED - BARYONS),
        ({"file": ANGLE, "subtract": {"offset": 2, "points": {"angle": 1}}}, ANGLE - 2 * (ANGLE == 1)),
        ({"subtract": {"scenario": "baryons", "scale": 0.5}}, OBSERVED - BARYONS / 2),
    ],
)
def test_each_form_gives_its_vector(observed, expected):
    prediction = covertrack.predict(with_observed(observed), scenario="other")
    residuals = expected - DESIGN[:, 0]
    np.testing.assert_allclose(prediction.observed, expected, atol=1e-12)
    assert prediction.chi2 == pytest.approx(residuals @ np.linalg.solve(COVARIANCE, residuals))


def test_a_systematic_taken_off_moves_the_real_result_and_no_simulation():
    compared = covertrack.run(with_observed({"subtract": {"scenario": "baryons"}}), scenarios=["clean", "other"])
    clean, other = compared.runs
    shift, posterior = gaussian_fit(DESIGN, COVARIANCE, -BARYONS)
    moved = [row["observed_shift_sigma"] for row in compared.mean_shifts if row["run"] == other.title]
    assert moved == pytest.approx(shift / np.sqrt(np.diag(posterior)), abs=0.01)
    assert clean.simulation_set_id == other.simulation_set_id
    assert clean.observed_identity != other.observed_identity
    np.testing.assert_allclose(load_bundle(other.store, other, "inputs").arrays["observed"], OBSERVED - BARYONS)
    assert covertrack.rerun(other).is_exact


def test_the_run_changes_with_the_systematic_that_it_takes_off():
    experiments = (with_observed({"subtract": {"scenario": "baryons"}}, each) for each in (BARYONS, 2 * BARYONS))
    assert len({plan_run(each, "other").plan.identity for each in experiments}) == 2


@pytest.mark.parametrize(
    ("observed", "changes", "message"),
    [
        ({}, {}, "give a file, or a systematic"),
        ([1, 2], {}, "observed has 2 values"),
        (ANGLE, {"data": {"covariance": COVARIANCE}}, "Give data.observed"),
        ({"subtract": {"scenario": "clean"}}, {}, "no scenario after the first"),
        ({"subtract": {"scenario": "baryons"}}, {"simulations": {"count": 9, "truths": "spread"}}, "spread truths"),
    ],
)
def test_bad_input_is_refused(observed, changes, message):
    with pytest.raises(covertrack.InputError, match=message):
        plan_run(with_observed(observed, **changes), "other")
