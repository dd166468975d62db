import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from covertrack.analysis.levels import CURVE_LEVELS, percent
from covertrack.analysis.stats import coverage

LEVELS = np.array([0.68, 0.9, 0.95])
# True coverage of the contour of each credibility, and a way to draw credibilities.
PIPELINES = {
    "correct": (lambda c: c, lambda u: u),
    "narrow": (lambda c: 1 - (1 - c) ** 0.5, lambda u: 1 - (1 - u) ** 2),
    "wide": (lambda c: 1 - (1 - c) ** 3, lambda u: 1 - (1 - u) ** (1 / 3)),
}


def test_the_curve_has_the_authors_levels():
    assert len(CURVE_LEVELS) == 120
    assert CURVE_LEVELS[[0, 68, 90, 91, 100, 101, -1]].tolist() == [0, 0.68, 0.9, 0.905, 0.95, 0.9525, 0.9975]


@given(st.integers(1, 500), st.data(), st.floats(0.5, 0.999))
def test_intervals_are_scipys_exact_ones(n, data, confidence):
    k = data.draw(st.integers(0, n))
    expected = stats.binomtest(k, n).proportion_ci(confidence)
    assert coverage.clopper_pearson(k, n, confidence) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("n", "ranks"), [(25, [22, 26, 26]), (49, [40, 48, 50]), (100, [77, 96, 99]), (625, [445, 576, 603])]
)
def test_guaranteed_ranks(n, ranks):
    assert [coverage.guaranteed_rank(n, level) for level in LEVELS] == ranks


@given(st.floats(0.05, 0.999), st.floats(0.5, 0.99))
def test_the_simulations_said_to_be_needed_are_the_fewest(level, confidence):
    n = coverage.simulations_for_guaranteed(level, confidence)
    assert coverage.guaranteed_rank(n + 1, level, confidence) <= n + 1
    assert coverage.guaranteed_rank(n - 1, level, confidence) > n - 1
    n = coverage.simulations_for_corrected(level)
    assert coverage.corrected_rank(n, level) <= n
    assert coverage.corrected_rank(n - 1, level) > n - 1


def test_a_whole_product_is_not_rounded_up():
    assert coverage.corrected_rank(24, 0.68) == 17


@pytest.mark.parametrize("pipeline", PIPELINES)
@pytest.mark.parametrize("n", [25, 100])
def test_corrected_levels_cover_on_average_and_guaranteed_ones_with_confidence(pipeline, n):
    true_coverage, draw = PIPELINES[pipeline]
    repeats = np.sort(draw(np.random.default_rng(n).random((1500, n))))
    on_average = np.array([coverage.corrected_rank(n, level) for level in LEVELS])
    sure = np.array([coverage.guaranteed_rank(n, level) for level in LEVELS])
    corrected = true_coverage(np.array([coverage.relabel(each, on_average, LEVELS) for each in repeats]))
    guaranteed = true_coverage(np.array([coverage.relabel(each, sure, LEVELS) for each in repeats]))
    assert (corrected.mean(axis=0) > LEVELS - 3 * corrected.std(axis=0) / np.sqrt(len(repeats))).all()
    assert (np.isnan(guaranteed) == (sure > n)).all()
    shortfalls = (guaranteed < LEVELS - 1e-12).mean(axis=0)
    assert (shortfalls < 0.05 + 3 * np.sqrt(0.05 * 0.95 / len(repeats))).all()


@pytest.mark.parametrize("n", [25, 100, 1000])
@pytest.mark.parametrize("n_marginals", [1, 11])
def test_a_correct_pipeline_is_flagged_at_most_one_time_in_twenty(n, n_marginals):
    repeats = np.sort(np.random.default_rng(n).random((400, n_marginals, n)))
    verdicts = [coverage.verdict_of(list(each), CURVE_LEVELS) for each in repeats]
    assert np.isin(verdicts, ["too narrow", "too wide"]).mean() <= coverage.VERDICT_RATE
    assert n < 1000 or verdicts.count("covers") > 0.95 * len(verdicts)


@pytest.mark.parametrize(("pipeline", "verdict"), [("narrow", "too narrow"), ("wide", "too wide")])
def test_a_wrong_width_is_flagged(pipeline, verdict):
    ordered = np.sort(PIPELINES[pipeline][1](np.random.default_rng(1).random(100)))
    assert coverage.verdict_of([ordered], CURVE_LEVELS) == verdict


def test_a_gap_in_the_far_tail_alone_is_flagged():
    ordered = np.minimum(np.linspace(0, 1.02, 1000), 1)
    assert coverage.verdict_of([ordered], CURVE_LEVELS) == "too narrow"


def test_a_level_is_lowered_only_if_asked_and_for_significant_over_coverage():
    level = np.array([0.68])
    slightly, clearly = np.linspace(0, 0.95, 100), np.linspace(0, 0.5, 100)
    assert (
        coverage.relabel(slightly, np.array([69]), level, 0.05)
        == coverage.relabel(clearly, np.array([69]), level)
        == 0.68
    )
    assert coverage.relabel(clearly, np.array([69]), level, 0.05) == clearly[68]


@pytest.mark.parametrize("last", [1.0, np.nan])
def test_no_level_rests_on_a_failed_or_unresolved_fit(last):
    assert np.isnan(coverage.relabel(np.array([0.2, 0.5, last]), np.array([3]), np.array([0.68])))


def test_the_paired_error_is_that_of_the_differences():
    before, after = np.random.default_rng(1).random((2, 500)) < [[0.6], [0.7]]
    result = coverage.paired_difference((after > before).sum(), (before > after).sum(), 500)
    differences = after.astype(float) - before
    assert (result.difference, result.error) == pytest.approx((differences.mean(), stats.sem(differences, ddof=0)))


@pytest.mark.parametrize(
    ("fraction", "text"),
    [(0.68, "68%"), (0.8093, "80.9%"), (0.99932, "99.932%"), (0.9975, "99.75%"), (0, "0%"), (1, "100%")],
)
def test_percentages_keep_what_is_left_outside(fraction, text):
    assert percent(fraction) == text
