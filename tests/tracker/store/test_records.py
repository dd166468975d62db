import sqlite3

import numpy as np
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis.extra import numpy as arrays

import covertrack
from covertrack.analysis.coverage.assessment import assessed
from covertrack.tracker.records.fits import Fits, standard_regions
from covertrack.tracker.records.measurements import Finding
from covertrack.tracker.records.runs import RunPlan
from covertrack.tracker.records.simulations import SimulationSet
from covertrack.tracker.store import blobs, findings, mocks, runs, schema, simulations
from covertrack.tracker.store.opening import open_store
from support.experiments import two_means


def test_the_migrations_build_todays_tables():
    open_store(create=True)
    with sa.create_engine("sqlite:///covertrack.db", poolclass=sa.NullPool).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


@given(arrays.arrays(float, arrays.array_shapes(min_dims=2, max_dims=2)))
def test_arrays_come_back_bit_for_bit(values):
    assert blobs.unpack(blobs.pack(values), len(values)).tobytes() == values.tobytes()


def test_a_changed_bit_is_never_served():
    covertrack.run(two_means(10))
    with sqlite3.connect("covertrack.db") as connection, connection.blobopen("fit_chunks", "summaries", 1) as blob:
        blob[20] ^= 1
    with pytest.raises(covertrack.StoreError, match="checksum"):
        covertrack.fits(1)


def test_a_seed_of_any_size_is_kept():
    (run,) = covertrack.run(two_means(3, seed=2**100 + 1)).runs
    assert run.settings["seed"] == 2**100 + 1


def stored_credibilities(credibilities):
    """A run of one parameter with the given credibilities; NaN is a failed fit."""
    store = open_store(create=True)
    regions = standard_regions(["a"])
    plan = RunPlan(
        experiment="e", scenario="s", identity="i", source="arrays", parameters=("a",), regions=regions,
        truths="fixed", truth={"a": 0.0},
    )  # fmt: skip
    fits = Fits.blank(["a"], regions, len(credibilities))
    fits.tail[:, 0], fits.resolution[:] = 1 - credibilities, 1e-4
    for row in np.flatnonzero(np.isnan(credibilities)).tolist():
        fits.fail(row, "it broke")
    with runs.working_on(store, plan, simulations.register_set(store, SimulationSet("i", ("a",), 0)), len(fits)) as run:
        labels = [mocks.Mock(str(row), str(row)) for row in range(len(fits))]
        mocks.add_mocks(store, run, labels, np.zeros((len(fits), 1)), fits)
    assessed(store, runs.find_run(store, 1))
    return covertrack.coverage(1)


def with_failures(credibilities, n_failed):
    return np.r_[credibilities, np.full(n_failed, np.nan)]


EVEN = (np.arange(200) + 0.5) / 200


@pytest.mark.parametrize("n_failed", [0, 5])
def test_a_comparison_says_when_failed_fits_count_as_misses(n_failed):
    stored_credibilities(with_failures(EVEN, n_failed))
    assert (f"{n_failed} of {200 + n_failed} fits failed" in covertrack.compare(1).summary()) == (n_failed > 0)


def test_failures_that_would_change_the_verdict_leave_it_undecided():
    result = stored_credibilities(with_failures(EVEN, 50))
    assert result.verdict == "undecided"
    assert "50 of 250 fits failed" in result.summary()
    row = result.rows()[68]
    assert (row["coverage"], row["coverage_without_failed"]) == pytest.approx((136 / 250, 0.68))
    assert row["corrected_level"] == pytest.approx(EVEN[170])
    assert result.rows()[90]["corrected_level"] is None
    assert covertrack.show(1).failures == {"it broke": 50}


def test_failures_that_change_nothing_leave_the_verdict():
    assert stored_credibilities(with_failures(EVEN**0.2, 5)).verdict == "too narrow"


def test_a_truth_beyond_the_resolution_is_a_miss_and_no_failure():
    result = stored_credibilities(np.full(50, 1 - 1e-5))
    assert (result.verdict, result.run.n_failed) == ("too narrow", 0)
    assert "beyond what the posterior resolves" in result.summary()


def test_a_finding_stands_once():
    (run,) = covertrack.run(two_means(3)).runs
    store = open_store()
    for value in (1.0, np.float32(2)):
        findings.save_finding(store, Finding("kind", "title", {"p": 1}, {"value": value, "gap": np.nan}, {}, (run.id,)))
    (stored,) = findings.load_findings(store, "kind", run.id)
    assert stored.finding.values == {"value": 2.0, "gap": None}
    assert not findings.load_findings(store, "other")


def test_a_joint_region_of_a_chain_has_its_rows_beside_a_derived_parameter():
    samples = np.random.default_rng(0).standard_normal((2, 500, 3))
    densities = {"log_posteriors": -(samples**2).sum(axis=2) / 2, "log_posteriors_at_truths": [-1.5, -1.5]}
    covertrack.ingest_samples("e/s", samples, [1, 1, 1], mock_axis=0, derived={"d": "p1 + p2"}, **densities)
    assert covertrack.sql("SELECT count(tail) AS n FROM fits").rows() == [{"n": 2}]
    assert covertrack.check_store().to_json()["sound"]
