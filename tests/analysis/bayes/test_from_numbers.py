"""The commands that need no run."""

import math
from pathlib import Path

import numpy as np
import pytest

import covertrack
from covertrack.tracker.store.findings import load_findings
from covertrack.tracker.store.opening import open_store

PLANCK = ("forecast", "ppod", "--at", "n_s=1", "--today", "0.95,0.015", "--prior-sd", 0.2)


def test_the_bound_from_each_kind_of_significance_is_stored_once(cli):
    open_store(create=True)
    asked = [("--p", 0.05), ("--sigma", 3), ("--delta-chi2", 9, "--extra-parameters", 3), ("--p", 0.05), ("--p", 1)]
    found = [cli("bayes", "bound", *each, "--format", "json").json["bound"] for each in asked]
    assert found == pytest.approx([2.456, 23.04, 3.557, 2.456, 1], rel=3e-4)
    stored = [each.finding.values["bound"] for each in load_findings(open_store(None))]
    assert stored == pytest.approx([2.456, 23.04, 3.557, 1], rel=3e-4)
    assert "at most 2.46:1 against the null" in cli("bayes", "bound", "--p", 0.05).out


def test_a_bound_past_the_largest_float(cli):
    found = cli("bayes", "bound", "--sigma", 50, "--format", "json").json
    assert found["bound"] is None
    assert found["log_bound"] == pytest.approx(1250 + math.log(50 * math.sqrt(math.pi / 2) / 1254.1) - 1, abs=0.01)


@pytest.mark.parametrize(
    ("sigma", "width", "information", "log_b01"),
    [(1.96, 5, 1.6094, -0.2179), (1.96, 100, 4.6052, 2.6846), (3, 10, 2.3026, -2.1479), (0, 10, 2.3026, 2.3076)],
)
def test_lindleys_paradox(sigma, width, information, log_b01):
    (row,) = covertrack.lindley([sigma], widths=[width]).rows()
    assert (row["information"], -row["log_bayes_factor"]) == pytest.approx((information, log_b01), abs=1e-4)
    assert row["complexity"] == pytest.approx(1 / (1 + width**-2))
    assert row["favours"] == ("the null" if log_b01 > 0 else "the parameter")


def test_true_nulls_with_uneven_prior_odds(cli):
    rows = cli("bayes", "nulls", "--null-share", 0.9, "--experiments", 1_200_000, "--format", "json").json
    assert rows[0]["fraction"] == pytest.approx(1 / (1 + (1 / 0.3248 - 1) / 9), rel=1e-3)
    for row in rows:
        assert row["lower_bound"] < row["fraction"]
        assert row["simulated"] == pytest.approx(row["fraction"], abs=row["upper"] - row["lower"])


def test_surveys_are_ranked_for_each_prior(cli):
    surveys = ("--survey", "poor=0.02", "--survey", "planck=4e-3")
    rows = cli(*PLANCK, *surveys, "--prior-scales", "1,5", "--format", "json").json
    assert [(row["rank"], row["survey"]) for row in rows] == [(1, "planck"), (2, "poor")] * 2
    assert [rows[0]["strong_against"], rows[2]["strong_against"]] == pytest.approx([0.9333, 0.7784], abs=1e-4)
    assert rows[2]["moderate_for"] + rows[2]["strong_for"] == pytest.approx(0.2061, abs=1e-4)


def test_precision_needed(cli):
    rows = cli("forecast", "precision", "--below", 10, "--log-b", 5, "--error", 0.1, "--format", "json").json
    assert (rows[0]["error_needed"], rows[0]["log_b01_at_error"]) == pytest.approx((0.05376, 4.379), rel=2e-4)


def test_simulations_for_euclid_default_to_the_exact_rule(cli):
    found = cli("forecast", "simulations", "--format", "json").json
    rows = {(row["n"], row["level"]): row for row in found["rows"]}
    assert [each["fewest"] for each in found["needed"]] == [8, 29, 59]
    assert (rows[100, 0.68]["rank"], rows[100, 0.68]["paper_rounded_contour"]) == (77, 0.73)
    assert rows[100, 0.68]["figure_of_merit"] == pytest.approx(500 * (1 - 0.207), abs=0.3)
    assert rows[25, 0.9]["contour"] is None
    assert max(row["failure"] or 0 for row in rows.values()) <= 0.05


def test_figure_nine_draws_each_guaranteed_contour():
    figure = covertrack.simulations_needed([100, 25], levels=[0.68, 0.9]).figures()["simulations-needed"]
    assert [len(panel.lines) for panel in figure.axes] == [2, 1, 2, 2]
    reach = figure.axes[0].lines[0].get_xdata().max() + 1
    assert reach == pytest.approx(0.02 * math.sqrt(-2 * math.log(1 - 77 / 101)))


@pytest.mark.parametrize(
    "command",
    [
        ("bayes", "table"),
        ("bayes", "nulls", "--experiments", 100),
        ("bayes", "lindley"),
        ("forecast", "precision"),
        (*PLANCK, "--survey", r"$\nothing$=0.004"),
    ],
)
def test_each_figure_is_written(cli, command):
    assert cli(*command, "--plot", "out").status == 0
    assert np.size(list(Path("out").glob("*.png"))) == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (("bayes", "bound"), "exactly one of"),
        (("bayes", "bound", "--p", 0), "above 0"),
        (("bayes", "bound", "--p", 5), "p-value is 5"),
        (("bayes", "bound", "--p", "nan"), "p-value is nan"),
        (("bayes", "bound", "--sigma", -2), "sigma is -2"),
        (("bayes", "bound", "--delta-chi2", 4, "--extra-parameters", 0), "extra parameters"),
        (("bayes", "nulls", "--experiments", 10**12), "number of experiments"),
        (("bayes", "lindley", "--widths", 0), "width is 0"),
        (("forecast", "precision", "--above", -1), "reach of the prior is -1"),
        (("forecast", "precision", "--above", 0), "reach of the prior"),
        (("forecast", "simulations", "--levels", 68), "level is 68"),
        (("forecast", "simulations", "--n", 2.5), "whole numbers"),
        (("forecast", "simulations", "--errors", "0.02,0.1,1"), "correlation"),
        ((*PLANCK, "--survey", "a=0.1,0.2"), "an error for each"),
        ((*PLANCK, "--survey", "a=0.1", "--survey", "a=0.2"), "two are named"),
        (("forecast", "ppod", "--at", "a=1", "--survey", "a=1"), "one way"),
    ],
)
def test_bad_numbers_store_nothing(cli, command, message):
    outcome = cli(*command)
    assert outcome.status == 2
    assert message in outcome.err
    assert not Path("covertrack.db").exists()
