"""Mocks that cannot measure coverage, and posteriors that learn nothing."""

import numpy as np
import pytest

import covertrack
from support.showcase import unit_gaussian

ONE = [{"name": "run"}]


def ingest(centres, truths=(0, 0), sd=1.0, **options):
    rng = np.random.default_rng(0)
    samples = [each + sd * rng.standard_normal((800, 2)) for each in centres]
    return covertrack.ingest_samples("unit/run", samples, truths, observed=rng.standard_normal((3000, 2)), **options)


def assert_nothing_is_corrected(cause):
    found = covertrack.coverage("unit/run")
    assert found.verdict == "undecided"
    assert cause in found.summary()
    assert {row[key] for row in found.rows() for key in ("corrected_level", "guaranteed_level")} == {None}
    regions = covertrack.contours("unit/run")
    assert {each.kind for each in regions.contours} == {"nominal"}
    assert all(
        cause in each.summary()
        for each in (
            regions,
            covertrack.diagnose("unit/run"),
            covertrack.compare("unit"),
            covertrack.health("unit/run"),
        )
    )


@pytest.mark.parametrize("centre", [0, [0.5, 0.4]])
def test_chains_of_one_data_vector(centre):
    ingest([centre] * 12)
    assert_nothing_is_corrected("noiseless or share one draw of noise")


def test_chains_of_a_few_data_vectors():
    ingest(np.tile(np.random.default_rng(1).standard_normal((6, 2)), (5, 1)))
    assert_nothing_is_corrected("the same data were fitted again")


def test_chains_of_counts_can_be_declared_independent():
    counts = np.tile(np.random.default_rng(1).standard_normal((6, 2)), (5, 1))
    assert "the same data" in ingest(counts).summary()
    declared = ingest(counts, independent=True)
    assert "the same data" not in declared.summary()
    assert None not in {row["corrected_level"] for row in declared.rows() if row["level"] == 0.68}


def test_mocks_at_many_truths_that_share_one_draw_of_noise():
    truths = 3 * np.random.default_rng(1).standard_normal((60, 2))
    ingest(0.9 * truths + [0.5, 0.4], truths)
    assert_nothing_is_corrected("noiseless or share one draw of noise")
    with pytest.raises(covertrack.InputError, match="noiseless"):
        covertrack.calibrate("unit/run")


def test_a_file_that_repeats_its_simulations():
    rows = 1 + np.random.default_rng(1).standard_normal((300, 2))
    covertrack.run(unit_gaussian("ab", ONE, simulations={"file": np.vstack([rows, rows[:100]])}))
    assert_nothing_is_corrected("Only 300 of the 400 simulations are distinct")


def test_a_simulator_that_seeds_itself():
    def simulate(truth, _):
        return truth + np.random.default_rng(0).standard_normal(1)

    covertrack.run(
        unit_gaussian("a", ONE, simulations={"simulator": simulate, "count": 60, "truths": "spread"}), workers=1
    )
    assert_nothing_is_corrected("noiseless or share one draw of noise")


def test_counts_may_coincide():
    rows = np.random.default_rng(1).poisson(100, (800, 1)) / 10 - 9
    assert covertrack.run(unit_gaussian("a", ONE, simulations={"file": rows})).runs[0].assessment.obstacle == ""


def test_a_posterior_that_returns_its_prior():
    truths = np.random.default_rng(1).standard_normal((60, 2))
    ingest([0] * 60, truths, from_prior=True)
    assert_nothing_is_corrected("The posteriors ignore their data")
    for row in covertrack.diagnose("unit/run").to_json()["learning"]:
        assert row["following"] == pytest.approx(0, abs=0.02)
        assert row["contraction"] == pytest.approx(0, abs=0.5)


def test_posteriors_that_belong_to_other_truths():
    truths = 4 * np.random.default_rng(1).standard_normal((80, 2))
    assert "hardly follow their truths" in ingest(truths[::-1], truths).summary()


@pytest.mark.parametrize(("scenario", "verdict"), [({}, "passes"), ({"keep": "1"}, "fails")])
def test_a_posterior_that_covers_from_half_of_its_data_is_caught(scenario, verdict):
    experiment = {
        "name": "unit",
        "data": {"covariance": np.eye(2)},
        "model": {"kind": "linear", "design": [[1], [1]]},
        "parameters": {"a": {"prior": {"normal": [0, 1]}}},
        "simulations": {"count": 800, "truths": "prior"},
        "scenarios": [{"name": "run"} | scenario],
    }
    words = covertrack.run(experiment).summary()
    assert words.startswith("unit/run: covers.")
    assert ("ignore or misuse part of their data" in words) == (verdict == "fails")
    assert covertrack.diagnose("unit").to_json()["data_test"]["verdict"] == verdict


def test_samples_that_are_not_stored_are_checked_too():
    rng = np.random.default_rng(1)
    found = covertrack.diagnose_samples(
        rng.standard_normal((300, 400, 2)), rng.standard_normal((300, 2)), from_prior=True
    )
    assert "ignore their data" in found.summary()
    assert {test.verdict for test in found.tests} == {"undecided"}


def test_mocks_that_are_sure_of_a_discrete_value_all_count():
    rng = np.random.default_rng(0)
    samples = [np.full((500, 1), 3.0)] * 16 + [2.0 + (rng.random((500, 1)) < 0.02) for _ in range(4)]
    for _ in range(2):
        rows = covertrack.ingest_samples("unit/run", samples, [3], independent=True).rows()
        assert {(row["n"], row["coverage"]) for row in rows if row["level"] == 0.68} == {(20, 0.8)}
