import numpy as np
import pytest
from scipy import stats

import covertrack
from covertrack.analysis.figures.every_truth import FINDING_FIGURES
from covertrack.tracker.errors import InputError
from covertrack.tracker.store.findings import load_findings
from covertrack.tracker.store.opening import open_store
from support.biased_prior import PRIOR_MEAN
from support.experiments import PAPER_SCENARIOS, assert_covers, two_means

EXAMPLE_3 = two_means(scenarios=PAPER_SCENARIOS[2:])
OBSERVED_MEANS = EXAMPLE_3["data"]["observed"].reshape(2, -1).mean(axis=1)
PEAK = (5 * OBSERVED_MEANS + PRIOR_MEAN[:2]) / 6


def widest(**at):
    rows = covertrack.coverage("means", at=at or None).rows()
    return max(row["upper"] - row["lower"] for row in rows) / 2


def test_one_truth_is_run_to_its_precision_and_no_further():
    covertrack.run(two_means(simulations={"precision": 0.03}))
    assert 0.0295 < widest() <= 0.03


def test_the_argument_replaces_the_files_count():
    covertrack.run(two_means(count=10), precision=0.05)
    assert 0.049 < widest() <= 0.05


def test_each_listed_truth_gets_the_precision():
    covertrack.run(two_means(simulations={"precision": 0.05, "truths": [{"p0": 1}, {"p0": 1.2}]}))
    assert 0.049 < widest(p0=1.2) <= 0.05


def test_a_count_limits_it_with_a_warning(caplog):
    assert covertrack.run(two_means(simulations={"precision": 0.01, "count": 100})).runs[0].n == 100
    assert "precision of 0.1 and not 0.01" in caplog.text


def test_a_map_grows_until_it_is_precise_and_a_repeat_adds_nothing():
    experiment = EXAMPLE_3 | {"simulations": {"precision": 0.07, "truths": "spread"}}
    n = covertrack.run(experiment).runs[0].n
    assert n > 500
    assert widest(p0=1, p1=0) <= 0.07
    assert covertrack.run(experiment).runs[0].n == n


@pytest.mark.parametrize(("precision", "count", "message"), [(0, 5, "between"), (1e-9, 5, "limit"), (0.1, 0, "needs")])
def test_a_bad_precision_is_refused(precision, count, message):
    with pytest.raises(InputError, match=message):
        covertrack.run(two_means(count=count), precision=precision)


@pytest.mark.parametrize("at", [{"p0": 0.9, "p1": -0.3}, {"p1": -0.3}])
def test_tension_matches_the_closed_form(at):
    found = covertrack.tension(EXAMPLE_3, at, count=4000)
    point, axes = np.array(list(at.values())), slice(2 - len(at), 2)
    chi2 = 60 * ((point - PEAK[axes]) ** 2).sum()
    assert found.nominal_p == pytest.approx(stats.chi2.sf(chi2, len(at)), rel=0.03)
    assert_covers(found.p, stats.ncx2.sf(1.2 * chi2, len(at), 2 * ((point - PRIOR_MEAN[axes]) ** 2).sum()), 4000)
    assert found.truth["p0"] == pytest.approx(at.get("p0", PEAK[0]), abs=0.002)
    (row,) = found.rows()
    assert row["sigma_lower"] < row["sigma"] < row["sigma_upper"] < row["nominal_sigma"] - 1


def test_tension_is_a_limit_when_no_simulation_is_as_extreme_and_is_stored():
    for _ in range(2):
        (row,) = covertrack.tension(two_means(), {"p0": 0.4, "p1": 0}).rows()
    assert (row["n_extreme"], row["sigma"], row["sigma_upper"]) == (0, None, None)
    assert row["p_upper"] == pytest.approx(1 - 0.025 ** (1 / 200))
    (stored,) = load_findings(open_store(None), "tension")
    assert "more than 2.36 sigma" in stored.finding.title
    assert FINDING_FIGURES["tension"](stored.finding)["tension"].axes


def test_a_point_past_the_fits_resolution_is_a_nominal_limit():
    assert "nominally more than" in str(covertrack.tension(two_means(), {"p0": 3, "p1": 0}))


@pytest.mark.parametrize(
    ("experiment", "at", "message"),
    [
        (two_means(), {"q": 1}, "no parameter 'q'"),
        (two_means(), {}, "Give the point"),
        (two_means(), {"p0": 20}, "excludes 20"),
        (two_means(observed=False), {"p0": 1}, "data.observed"),
        (two_means(simulations={"file": np.zeros((3, 100))}), {"p0": 1}, "from a file"),
    ],
)
def test_a_bad_tension_is_refused_with_nothing_stored(experiment, at, message, tmp_path):
    with pytest.raises(InputError, match=message):
        covertrack.tension(experiment, at, store=tmp_path / "new.db")
    assert not (tmp_path / "new.db").exists()
