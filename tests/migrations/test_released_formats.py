"""A store of every released format opens, whole."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

import covertrack
from covertrack.tracker.store.arrays import load_bundle
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.opening import open_store
from covertrack.tracker.store.runs import list_runs
from covertrack.tracker.store.schema import REVISION, metadata
from support.saved_store import contents_of

FORMATS = Path(__file__).parents[1] / "store" / "formats"


def restore(revision):
    Path("covertrack.db").write_bytes(gzip.decompress((FORMATS / f"{revision}.db.gz").read_bytes()))


def assert_holds(found, saved):
    """A later release may add keys, but loses and changes nothing."""
    if isinstance(saved, dict):
        for key, value in saved.items():
            assert_holds(found[key], value)
    elif isinstance(saved, list):
        for pair in zip(found, saved, strict=True):
            assert_holds(*pair)
    else:
        assert found == saved


@pytest.mark.parametrize("revision", sorted(path.stem for path in FORMATS.glob("*.json")))
def test_a_saved_store_opens_whole_and_can_be_used(revision, cli):
    restore(revision)
    assert_holds(contents_of("covertrack.db"), json.loads((FORMATS / f"{revision}.json").read_text()))
    for command in ("db check", "compare line", "bayes compare line", "calibrate spread", "show 1", "report chains"):
        outcome = cli(*command.split())
        assert outcome.status == 0, outcome.err


def test_todays_format_is_saved_with_a_row_in_every_table():
    restore(REVISION)
    assert [name for name in metadata.tables if not covertrack.sql(f"SELECT 1 FROM {name} LIMIT 1").rows()] == []


def test_a_run_of_the_first_format_is_known_again_and_repeats():
    restore("0001")
    # Another processor may round in another way.
    assert max(covertrack.rerun("line/flat").differences.values()) < 1e-4


def stored_map():
    store = open_store("covertrack.db")
    (run,) = (each for each in list_runs(store) if each.experiment == "spread")
    return dict(load_bundle(store, run, "coverage_map").arrays)


def test_judging_the_first_formats_runs_again_changes_no_fit_and_no_level():
    restore("0001")
    saved_map = stored_map()
    runs = covertrack.runs().runs
    assert [run.verdict for run in runs] == ["too narrow", *["undecided"] * 3, "covers", "undecided"]
    assert [run.id for run in runs if "random draw" in run.assessment.outlier] == [1]
    saved, found = json.loads((FORMATS / "0001.json").read_text()), contents_of("covertrack.db")
    for before, after in zip(saved["runs"], found["runs"], strict=True):
        assert after["metrics"] == pytest.approx(after["metrics"] | before["metrics"], rel=1e-9)
        before["arrays"].pop("coverage_map", None)
        assert_holds(
            after, {key: value for key, value in before.items() if key not in ("verdict", "metrics", "coverage")}
        )
    # The map is fitted again, which may round in another way.
    for name, values in stored_map().items():
        np.testing.assert_allclose(values.astype(float), saved_map.pop(name).astype(float), rtol=1e-9, atol=1e-12)
    assert not saved_map


def test_a_store_that_cannot_be_written_is_judged_in_memory(monkeypatch):
    def refuse(_):
        raise covertrack.StoreError("attempt to write a readonly database")

    restore("0001")
    before = Path("covertrack.db").read_bytes()
    monkeypatch.setattr(Store, "writing", refuse)
    assert covertrack.runs().runs[1].verdict == covertrack.coverage("line/flat").verdict == "undecided"
    assert covertrack.calibrate("spread").of_kind("neyman")
    assert Path("covertrack.db").read_bytes() == before
