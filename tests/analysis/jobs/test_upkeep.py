"""Checking, backing up and deleting."""

import io
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import covertrack
from covertrack.tracker.records.measurements import Finding
from covertrack.tracker.store.findings import save_finding
from covertrack.tracker.store.opening import open_store
from support.experiments import PAPER_SCENARIOS, two_means
from support.faults import assert_sound, results


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "covertrack.db"
    covertrack.run(two_means(5000, PAPER_SCENARIOS[:2]), store=path)
    save_finding(open_store(path), Finding("odds", "Of both", {}, {}, {"x": 1.0}, (1, 2)))
    return path


@pytest.fixture(autouse=True)
def _copy(original, _own_folder):
    shutil.copy(original, "covertrack.db")


def test_a_sound_store_passes(cli):
    assert cli("db", "check", "--format", "json").json["sound"] is True


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("UPDATE simulation_chunks SET data = zeroblob(length(data)) WHERE first > 0", "4096 to 4999"),
        ("UPDATE fit_chunks SET summaries = substr(summaries, 9)", "checksum"),
        ("UPDATE run_arrays SET arrays = substr(arrays, 1, 99)", "checksum"),
        ("DELETE FROM simulation_chunks WHERE first = 0", "0 to 4095 are missing"),
        ("DELETE FROM fit_chunks WHERE first = 0", "but holds 904"),
        ("UPDATE simulation_chunks SET first = 2000 WHERE first > 0", "stored twice"),
        ("UPDATE fits SET tail = tail + 0.01 WHERE simulation = 7", "table fits"),
        ("DELETE FROM marginals WHERE simulation = 0", "table marginals"),
        ("DELETE FROM runs WHERE id = 1", "missing runs"),
        ("DELETE FROM coverage", "means/correct"),
        ("UPDATE runs SET settings = '{'", "the file"),
        ("UPDATE runs SET scenario = 'same'", "2 runs have this name"),
        ("DROP TABLE tags", "tags"),
    ],
)
def test_damage_is_found_and_placed(cli, damage, words):
    with closing(sqlite3.connect("covertrack.db")) as database:
        database.executescript(damage)
    outcome = cli("db", "check")
    assert outcome.status == 1
    assert words in outcome.out


def test_a_file_cut_short_fails_the_check(cli):
    os.truncate("covertrack.db", Path("covertrack.db").stat().st_size // 2)
    outcome = cli("db", "check")
    assert (outcome.status, "malformed" in outcome.out) == (1, True)


def test_a_backup_is_whole_as_private_as_the_store_and_overwrites_nothing(cli):
    Path("covertrack.db").chmod(0o600)
    first, second = covertrack.backup(), covertrack.backup()
    assert first != second
    assert results(first) == results()
    assert first.stat().st_mode & 0o777 == 0o600
    assert cli("db", "backup", "safe/copy.db").status == 0
    assert [cli("db", "backup", taken).status for taken in ("safe/copy.db", "covertrack.db")] == [2, 2]
    assert os.listdir("safe") == ["copy.db"]


@pytest.mark.parametrize(("answer", "n_left"), [("y\n", 1), ("\n", 2), ("", 2), ("no\n", 2)])
def test_delete_asks_first(cli, monkeypatch, answer, n_left):
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    outcome = cli("delete", "means/correct")
    assert "1 run, 0 simulations and 1 finding. Kept for other runs: 5,000" in outcome.err
    assert (outcome.status, len(covertrack.runs())) == (n_left - 1, n_left)


def test_simulations_go_only_with_their_last_run_and_the_file_shrinks(cli):
    before, size = results(), Path("covertrack.db").stat().st_size
    covertrack.delete("means/correct")
    assert results() == {"means/approximate": before["means/approximate"]}
    assert covertrack.findings().rows() == []
    assert_sound()
    assert "5,000 simulations" in cli("delete", "means", "--yes").out
    assert Path("covertrack.db").stat().st_size < size / 5
    covertrack.run(two_means(5000, PAPER_SCENARIOS[:2]))
    assert results() == before


def test_superseded_runs_can_be_deleted_alone_or_with_their_experiment():
    covertrack.run(two_means(10, seed=2))
    assert [run.id for run in covertrack.delete("means", dry_run=True).runs] == [1, 2, 3]
    assert [run.id for run in covertrack.delete("means", superseded=True).runs] == [1]
    assert [run.id for run in covertrack.runs()] == [2, 3]
    with pytest.raises(covertrack.InputError, match="no run 'mean'"):
        covertrack.delete(["means", "mean"])
    assert len(covertrack.runs()) == 2
