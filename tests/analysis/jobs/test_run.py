"""From an experiment to corrected contours, against closed forms."""

import numpy as np
import pytest
from matplotlib.path import Path as Polygon
from scipy import optimize, stats

import covertrack
from covertrack.analysis.levels import CURVE_LEVELS
from covertrack.tracker.errors import InputError
from support.experiments import PAPER_SCENARIOS, assert_covers, paper_coverage, two_means

N = 20_000
NAMES = [scenario["name"] for scenario in PAPER_SCENARIOS]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("paper") / "store.db"
    covertrack.run(two_means(N, PAPER_SCENARIOS), store=path)
    return path


def joint(result, column):
    return np.array([row[column] for row in result.rows() if len(row["parameters"]) == 2], dtype=float)


@pytest.mark.parametrize(
    ("scenario", "verdict"), [("correct", "covers"), ("approximate", "too narrow"), ("prior", "too narrow")]
)
def test_the_papers_examples_match_their_closed_forms(store, scenario, verdict):
    result = covertrack.coverage(f"means/{scenario}", store=store)
    assert_covers(joint(result, "coverage"), paper_coverage(scenario, CURVE_LEVELS), N)
    assert result.verdict == verdict


@pytest.mark.parametrize("scenario", NAMES)
def test_corrected_levels_restore_the_coverage(store, scenario):
    levels = [0.6, 0.68, 0.9, 0.9545]
    result = covertrack.coverage(f"means/{scenario}", levels=levels, store=store)
    assert_covers(paper_coverage(scenario, joint(result, "corrected_level")), levels, N)
    assert (joint(result, "guaranteed_level") >= joint(result, "corrected_level")).all()


def test_a_marginal_has_its_own_coverage(store):
    (row,) = covertrack.coverage("means/prior", params=["p1"], levels=[0.68], store=store).rows()
    # The posterior has precision 60 and a mean of 5/6 of the data's plus 1/6 of the prior's.
    half_width, scatter = stats.norm.ppf(0.84) / np.sqrt(60), 5 / 6 / np.sqrt(50)
    assert_covers(row["coverage"], np.ptp(stats.norm.cdf([-half_width, half_width], 1.35 / 6, scatter)), N)


def test_the_answer_comes_first_in_words(store):
    first_line = str(covertrack.coverage("means/approximate", store=store)).splitlines()[0]
    assert first_line.startswith("The 68% contour of p0, p1 covers 5")
    assert "For 68% draw the 8" in first_line
    assert first_line.endswith("at the truth p0 = 1, p1 = 0.")


def test_observed_contours_are_the_exact_circles(store):
    centre = two_means()["data"]["observed"].reshape(2, 50).mean(axis=1)
    for contour in covertrack.contours("means/correct", params=["p1", "p0"], store=store).contours:
        radius = np.sqrt(-2 * np.log(1 - contour.credibility) / 50)
        (polygon,) = contour.outline.parts
        assert np.hypot(*(polygon - centre).T) == pytest.approx(radius, rel=0.01)
        assert contour.outline.size == pytest.approx(np.pi * radius**2, rel=0.015)
        assert Polygon(polygon).contains_point(centre)


def test_observed_intervals_are_the_exact_ones(store):
    mean = (5 * two_means()["data"]["observed"][50:].mean() + 1.35) / 6
    contours = covertrack.contours("means/prior", params=["p1"], store=store).contours
    assert {contour.kind for contour in contours} == {"nominal", "corrected", "guaranteed"}
    for contour in contours:
        expected = stats.norm.interval(contour.credibility, mean, 60**-0.5)
        assert contour.outline.parts[0].ravel() == pytest.approx(expected, abs=0.015 * 60**-0.5)


def test_scenarios_are_compared_pair_by_pair(store):
    comparison = covertrack.compare("means", levels=[0.68], store=store)
    first, approximate, _ = comparison.rows()
    hits = [covertrack.fits(f"means/{name}", store=store).fits.tail[:, 0] >= 0.32 for name in NAMES[:2]]
    differences = hits[1].astype(float) - hits[0]
    assert first["difference"] is None
    assert approximate["paired"]
    assert approximate["difference"] == pytest.approx(differences.mean())
    assert approximate["difference_error"] == pytest.approx(stats.sem(differences, ddof=0))
    exact = optimize.brentq(lambda level: paper_coverage("approximate", level) - 0.68, 0.1, 0.99)
    assert approximate["area_ratio"] == pytest.approx(np.log(1 - exact) / np.log(0.32), rel=0.04)
    shift = next(row for row in comparison.best_fits if (row["run"], row["parameter"]) == ("means/prior", "p1"))
    assert shift["mean_shift_from_truth"] == pytest.approx(1.35 / 6, abs=0.004)


def test_summaries_are_those_of_the_stored_data(store):
    data = covertrack.simulations("means/correct", store=store).data
    fits = covertrack.fits("means/correct", store=store).fits
    means = data.reshape(N, 2, 50).mean(axis=2)
    chi2 = ((data - np.repeat(means, 50, axis=1)) ** 2).sum(axis=1)
    np.testing.assert_allclose(fits.mean, means, atol=1e-3)
    np.testing.assert_allclose(fits.chi2, chi2, atol=0.02)
    np.testing.assert_allclose(fits.log_evidence, -chi2 / 2 + np.log(2 * np.pi / 50 / 400), atol=0.01)
    np.testing.assert_allclose(fits.cdf, stats.norm.cdf([1, 0], means, 50**-0.5), atol=0.005)


def test_sql_sees_the_same_numbers(store):
    fits = covertrack.fits("means/prior", store=store).fits
    query = "SELECT f.tail, f.chi2, m.mean, m.tail AS own FROM fits f JOIN marginals m USING (run_id, simulation) "
    rows = covertrack.sql(query + "WHERE run_id = 3 AND parameters = 'p1' ORDER BY simulation", store=store)
    expected = np.column_stack([fits.tail[:, 0], fits.chi2, fits.mean[:, 1], fits.tail[:, 2]])
    np.testing.assert_array_equal(rows.to_pandas().to_numpy(), expected)


def test_a_small_run_says_how_many_simulations_it_takes():
    covertrack.run(two_means(5))
    result = covertrack.coverage("means", levels=[0.95, 0.68])
    assert [(row["corrected_level"] is None, row["guaranteed_level"]) for row in result.rows()[:2]] == [
        (True, None),
        (False, None),
    ]
    assert "takes 19 simulations" in result.summary()
    assert "shown as a dash" in result.summary()


def test_runs_on_other_simulations_are_compared_unpaired():
    shifted = {"name": "shifted", "systematic": np.full(100, 0.1)}
    row = covertrack.run(two_means(400, [{"name": "correct"}, shifted])).rows()[3]
    assert row["paired"] is False
    assert row["difference_error"] == pytest.approx(np.sqrt((0.68 * 0.32 + 0.52 * 0.48) / 400), rel=0.1)


@pytest.mark.parametrize(("name", "measured"), [("p0", [True, False]), ("p1", [False, True])])
def test_any_runs_parameter_can_be_compared(name, measured):
    scenarios = [{"name": "first", "fixed": {"p1": 0}}, {"name": "second", "fixed": {"p0": 1}}]
    covertrack.run(two_means(20, scenarios, 10))
    rows = covertrack.compare("means", params=[name], levels=[0.68]).rows()
    assert [row["coverage"] is not None for row in rows] == measured


def test_a_chain_with_no_evidence_is_shown_without_one():
    for name, values in zip(("mock", "real"), np.random.default_rng(0).standard_normal((2, 500)), strict=True):
        table = np.column_stack([values, -(values**2) / 2 - 5, -(values**2) / 2 - 5])
        np.savetxt(f"{name}.csv", table, delimiter=",", header="a,loglike,logpost", comments="")
    covertrack.ingest("survey/first", ["mock.csv"], truth={"a": 0}, observed=["real.csv"], workers=1, mirror=False)
    assert "The observed data have chi2 = 10.00." in covertrack.show("survey/first").summary().splitlines()


def test_a_prediction_never_ignores_a_value_that_was_given():
    experiment = two_means(0, [{"name": "nested", "fixed": {"p1": 0.5}}], 10)
    assert covertrack.predict(experiment, {"p0": 2, "p1": 0.5}, scenario="nested").point == {"p0": 2, "p1": 0.5}
    with pytest.raises(InputError, match=r"fixes p1 at 0\.5"):
        covertrack.predict(experiment, {"p1": 3}, scenario="nested")
