"""A spike in b that no search finds, unless it starts from the nested model, which fixes b on the spike."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import covertrack
from covertrack.analysis.bayes import missed_peaks
from covertrack.tracker.errors import FitError

PLACE, WIDTH, HEIGHT = 0.37, 1e-5, 2.0
NULL, FREE = {"name": "null", "fixed": {"b": PLACE}}, {"name": "free"}


def model(theta):
    a, b = theta.T
    return np.column_stack([a, b, HEIGHT * np.exp(-0.5 * ((b - PLACE) / WIDTH) ** 2)])


def spike(scenarios, on_spike=HEIGHT, count=0):
    return {
        "name": "spike",
        "data": {"observed": [0, 0, on_spike], "covariance": np.eye(3)},
        "model": {"kind": "python", "function": model},
        "parameters": {name: {"prior": {"uniform": [-8, 8]}, "truth": 0} for name in "ab"},
        "simulations": {"count": count} if count else None,
        "scenarios": scenarios,
    }


def run_apart(**settings):
    """The wider model is fitted before the nested one is in the file."""
    for scenarios in ([FREE], [NULL, FREE]):
        covertrack.run(spike(scenarios, **settings), workers=1)


def test_no_command_gives_a_number_and_the_report_says_why(cli):
    run_apart(count=20)
    for command in (
        "bayes compare spike/null spike/free",
        "bayes compare spike/free spike/null",
        "bayes evidence spike",
        "bayes evidence spike/free",
        "bayes average spike",
        "bayes calibrate spike/null spike/free",
        f"bayes savage-dickey spike/free --at b={PLACE}",
    ):
        outcome = cli(*command.split())
        assert (outcome.status, outcome.out) == (1, ""), command
        assert "spike/null is nested in spike/free, yet fits the observed data better" in outcome.err
        assert f"chi2 = {PLACE**2:.2f} against {HEIGHT**2:.2f}" in outcome.err
    assert covertrack.findings().rows() == []
    assert cli("bayes", "evidence", "spike/null").status == 0
    assert cli("report", "spike", "-o", "report.html").status == 0
    assert "missed a peak" in Path("report.html").read_text()
    assert "ln B" not in Path("report.html").read_text()


def test_the_report_withholds_a_bayes_factor_that_was_stored_unchecked(cli, monkeypatch):
    run_apart()
    with monkeypatch.context() as patch:
        patch.setattr(missed_peaks, "is_nested", lambda inner, outer: False)
        covertrack.compare_models(["spike/null", "spike/free"])
    assert cli("report", "spike", "-o", "report.html").status == 0
    assert "Finding 1 is withheld" in Path("report.html").read_text()


def test_the_advice_leads_to_the_right_bayes_factor():
    run_apart(on_spike=25)
    with pytest.raises(FitError, match="covertrack delete 1"):
        covertrack.compare_models("spike")
    covertrack.delete(1)
    covertrack.run(spike([NULL, FREE], on_spike=25), workers=1)

    def likelihood(b):
        return np.exp(-0.5 * ((model(np.column_stack([0 * b, b])) - [0, 0, 25]) ** 2).sum(axis=1))

    b = np.sort(np.r_[np.linspace(-8, 8, 1600), PLACE + WIDTH * np.linspace(-9, 9, 1001)])
    exact = np.log(np.trapezoid(likelihood(b), b) / 16 / likelihood(np.array([PLACE]))).item()
    compared = covertrack.compare_models(["spike/null", "spike/free"]).rows()[1]
    (widened,) = covertrack.prior_width(spike([NULL, FREE], on_spike=25), "null", "free", scales=[1]).rows()
    assert [compared["log_bayes_factor"], widened["log_bayes_factor"]] == pytest.approx([exact] * 2, abs=0.02)


def test_simulations_that_missed_the_peak_count_as_failed():
    run_apart(on_spike=0, count=300)
    data = covertrack.simulations("spike/free").data
    gain = data[:, 2] ** 2 - (data[:, 2] - HEIGHT) ** 2 - (data[:, 1] - PLACE) ** 2
    result = covertrack.calibrate_bayes_factors(["spike/null", "spike/free"])
    assert result.rows()[0]["n_failed"] == (gain > 1).sum() > 5
    assert "missed a peak" in result.summary()


def test_a_correlated_prior_can_explain_a_worse_best_fit():
    """The data lie across a narrow ridge of the prior, which the free fit rightly keeps to."""
    experiment = {
        "name": "ridge",
        "data": {"observed": [0, 4], "covariance": np.diag([1e-2, 1])},
        "model": {"kind": "linear", "design": np.eye(2)},
        "parameters": {"a": {}, "b": {}},
        "correlated_priors": [{"parameters": ["a", "b"], "mean": [0, 0], "covariance": [[25, 24.9], [24.9, 25]]}],
        "scenarios": [{"name": "null", "fixed": {"b": 4}}, FREE],
    }
    covertrack.run(experiment, workers=1)
    null, free = covertrack.evidence("ridge").rows()
    exact = stats.multivariate_normal.logpdf([0, 4], cov=[[25.01, 24.9], [24.9, 26]])
    assert free["log_evidence"] + free["log_normalisation"] == pytest.approx(exact, abs=0.02)
    assert null["n_parameters"] == 1
