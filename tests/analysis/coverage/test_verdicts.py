"""What a verdict and its headline may say."""

import re
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, norm

import covertrack
from covertrack.analysis.coverage.verdicts import judge
from covertrack.analysis.levels import CURVE_LEVELS, percent
from covertrack.analysis.results.tables import cell_text
from covertrack.analysis.stats.coverage import rules_out_low_coverage, simulations_to_decide, verdict_of
from support.showcase import unit_gaussian

WIDE = [{"name": "wide", "covariance_scale": 4}]


def levels_of(result):
    return [row[key] for row in result.rows() for key in ("corrected_level", "guaranteed_level")]


def test_no_level_is_lowered_unless_asked(cli):
    compared = covertrack.run(unit_gaussian("a", WIDE, count=4000))
    assert "too wide" in compared.summary()
    for ask in (covertrack.coverage, covertrack.compare):
        assert levels_of(ask("unit", levels=[0.68])) == [0.68, 0.68]
        lowered = levels_of(ask("unit", levels=[0.68], shrink=True))
        assert lowered == pytest.approx([2 * norm.cdf(norm.ppf(0.84) / 2) - 1] * 2, abs=0.025)
    assert covertrack.diagnose("unit", levels=[0.68]).rows()[0]["corrected_level"] == 0.68
    kept, shrunk = (
        cli("contours", "unit", "--levels", 0.68, "--format", "json", *more).json for more in ([], ["--shrink"])
    )
    assert [each["size"] for each in kept] == pytest.approx([4 * norm.ppf(0.84)] * 3, rel=0.01)
    assert shrunk[1]["size"] == pytest.approx(2 * norm.ppf(0.84), rel=0.06)


def test_no_neyman_region_is_smaller_than_the_nominal_one_unless_asked():
    covertrack.run(unit_gaussian("a", WIDE, simulations={"count": 3000, "truths": "spread"}))
    for shrink, ratio in ((False, 1), (True, 0.5)):
        sizes = {
            each.kind: each.outline.size for each in covertrack.calibrate("unit", levels=[0.68], shrink=shrink).contours
        }
        assert sizes["neyman"] / sizes["nominal"] == pytest.approx(ratio, abs=0.07 if shrink else 0.002)
    assert min(row["corrected_level"] - row["level"] for row in covertrack.coverage_map("unit").rows()) == 0


@pytest.mark.parametrize("question", ["runs", "coverage", "sql"])
def test_a_run_that_earlier_rules_judged_is_judged_again(question):
    covertrack.run(unit_gaussian("a", WIDE, count=30))
    with closing(sqlite3.connect("covertrack.db")) as connection, connection:
        connection.execute("DELETE FROM run_arrays WHERE name = 'assessment'")
        connection.execute("UPDATE coverage SET corrected_level = level / 2")
        connection.execute("UPDATE metrics SET value = 0.34 WHERE key = 'corrected_level_68'")
        connection.execute("UPDATE measurements SET verdict = 'covers'")
    query = "SELECT verdict, corrected_level FROM coverage JOIN measurements ON id = measurement_id WHERE level = 0.68"
    asked = {"runs": ["unit"], "coverage": ["unit"], "sql": [query]}[question]
    (row,) = [row for row in getattr(covertrack, question)(*asked).rows() if row.get("level", 0.68) == 0.68]
    assert row.get("corrected_level", row.get("corrected_level_68")) == 0.68
    assert row["verdict"] != "covers"


def test_a_pipeline_that_covers_58_per_cent_is_said_to_cover_at_most_one_time_in_twenty():
    for n in (1, 2, 5, 8, 13, 30, 100, 200, 450, 1000):
        counts = np.arange(n + 1)
        assert binom.pmf(counts, n, 0.58) @ [rules_out_low_coverage(each, n) for each in counts] <= 0.05
    rng = np.random.default_rng(0)
    for n in (5, 30, 200):
        # Correct but for the mass that it moves from just inside the 68% contour to just outside.
        draws = rng.random((400, n))
        short = np.sort(np.where((draws > 0.58) & (draws <= 0.68), 0.6801, draws))
        assert np.mean([verdict_of([each], CURVE_LEVELS) == "covers" for each in short]) < 0.08


@pytest.mark.parametrize("n_marginals", [1, 3, 11, 465])
def test_the_number_of_simulations_that_is_asked_for_leaves_no_count_undecided(n_marginals):
    even = (np.arange(5) + 0.5) / 5
    verdict, words = judge([(str(each),) for each in range(n_marginals)], [even] * n_marginals)
    n = 5 + int(re.search(r"At most ([\d,]+) more", words)[1].replace(",", ""))
    assert (verdict, n) == ("undecided", simulations_to_decide(n_marginals))
    least = next(count for count in range(n) if rules_out_low_coverage(count, n))
    exact = (np.arange(n) + 0.5) / n
    for count in (least - 1, least):
        own = np.where((np.arange(n) >= count) & (exact <= 0.68), 0.6801, exact)
        assert verdict_of([own, *[exact] * (n_marginals - 1)], CURVE_LEVELS) != "undecided"


def test_five_simulations_decide_nothing():
    scenario = [{"name": "half-errors", "covariance_scale": 0.25}]
    words = covertrack.run(unit_gaussian("a", scenario, count=5, seed=0)).summary()
    assert words.startswith("unit/half-errors: undecided.")
    assert "more would settle it" in words
    assert "draw" not in words


def test_the_headline_names_the_worst_marginal_that_can_be_drawn():
    shifted = [{"name": "shifted", "systematic": [0, 0, 1.0]}]
    compared = covertrack.run(unit_gaussian("abc", shifted, count=1000))
    exact = norm.cdf(norm.ppf(0.84) - 1) - norm.cdf(-norm.ppf(0.84) - 1)
    for words in (compared.summary(), covertrack.coverage("unit").summary()):
        assert float(re.search(r"The 68% interval of c covers ([\d.]+)%", words)[1]) == pytest.approx(
            100 * exact, abs=5
        )
    assert compared.rows()[0]["parameters"] == ["c"]
    assert covertrack.show("unit").run.metrics["coverage_68"] == compared.rows()[0]["coverage"]


def test_a_sweep_leads_with_its_worst_in_either_direction():
    sweep = [{"name": "s", "sweep": {"covariance_scale": [0.6, 0.8, 0.9, 1, 1.1, 1.2, 1.5, 2, 9]}}]
    lines = covertrack.run(unit_gaussian("a", sweep, count=1500)).summary().splitlines()
    assert [line.split(".")[0] for line in lines[1:2]] == ["unit/s-9: too wide"]
    assert lines[2].startswith("unit/s-0.6: too narrow")
    assert covertrack.runs(sort="-gap_68").runs[0].scenario == "s-9"
    ranking = covertrack.figures("unit")["unit-ranking"].axes[0]
    assert (
        min(zip(ranking.get_yticks(), (each.get_text() for each in ranking.get_yticklabels()), strict=True))[1] == "s-9"
    )


@pytest.mark.parametrize(("scale", "blamed"), [(1, True), (0.4, False)])
def test_an_edge_is_named_where_it_is_the_cause(scale, blamed):
    box = {"a": {"prior": {"uniform": [0.5, 40]}}}
    scenario = [{"name": "boxed", "covariance_scale": scale}]
    words = covertrack.run(unit_gaussian("a", scenario, count=8000, parameters=box)).summary()
    assert "too narrow" in words
    assert ("The prior's edge in a is the cause" in words, "edge" in words) == (blamed, blamed)


def test_a_truth_on_an_edge_keeps_its_label_and_is_explained():
    corner = {name: {"prior": {"uniform": [1, 50]}, "truth": 1} for name in "ab"}
    words = covertrack.run(unit_gaussian("ab", [{"name": "null"}], count=1000, parameters=corner)).summary()
    assert "for 68% draw the 68% contour. The truth lies near the prior's edge in a, b" in words


@given(st.floats(1e-300, 1, exclude_max=True))
def test_no_fraction_is_rounded_to_either_end(fraction):
    for each in (fraction, 1 - fraction / 1e6):
        if 0 < each < 1:
            assert float(percent(each)[:-1]) == pytest.approx(100 * each, rel=0.06)
            assert percent(each) not in ("0%", "100%")
            assert cell_text(each) not in ("0", "1")


def test_a_count_of_none_is_given_as_a_count():
    far = [{"name": "far", "systematic": [6.0]}]
    assert "holds the truth in none of 50 simulations" in covertrack.run(unit_gaussian("a", far, count=50)).summary()
