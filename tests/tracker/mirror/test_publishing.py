import math
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from covertrack.tracker.mirror import process
from covertrack.tracker.mirror.client import Mirror
from covertrack.tracker.mirror.entry import MirrorError
from support.faults import wait_until
from support.mirrors import entry, has_ended, mlflow_rows


@pytest.fixture
def mirror():
    return Mirror(Path("covertrack.db"))


@pytest.fixture
def figure():
    Path("figure.png").write_bytes(b"picture")
    return Path("figure.png")


def helper_of(parent):
    return [child for child in parent.children() if "covertrack.tracker.mirror.helper" in child.cmdline()]


def test_a_missing_mirror_is_empty_and_is_not_created_by_asking(mirror):
    mirror.remove(["a"])
    mirror.publish([])
    assert mirror.versions() == {}
    assert os.listdir() == []


def test_publishing_twice_changes_nothing(mirror, figure):
    for _ in range(2):
        mirror.publish([entry(files=[figure]), entry("b", state="interrupted")])
    assert mirror.versions() == {"a": "1", "b": "1"}
    assert mlflow_rows(mirror, "SELECT name, status FROM runs") == [("a", "FINISHED"), ("b", "KILLED")]
    assert mlflow_rows(mirror, "SELECT count(*) FROM metrics") == [(200,)]
    assert [file.read_bytes() for file in mirror.folder.rglob("*.png")] == [b"picture"]
    assert sorted(os.listdir()) == ["covertrack.mlflow", "figure.png"]


def test_the_mirror_of_a_private_store_is_private(mirror):
    Path("covertrack.db").touch(0o600)
    mirror.publish([entry()])
    assert mirror.folder.stat().st_mode & 0o777 == 0o700


def test_new_numbers_replace_the_old_and_keep_tags_added_in_mlflow(mirror, figure):
    mirror.publish([entry(files=[figure], tags={"old": "x"})])
    mlflow_rows(mirror, "INSERT INTO tags (key, value, run_uuid) SELECT 'mine', 'y', run_uuid FROM runs")
    mirror.publish([entry(power=2, version="2", params={"seed": "2"}, files=[figure])])
    assert mlflow_rows(mirror, "SELECT value FROM metrics WHERE step = 50") == [(0.25,)]
    assert mlflow_rows(mirror, "SELECT value FROM params") == [("2",)]
    assert mlflow_rows(mirror, "SELECT key FROM tags WHERE key IN ('old', 'mine')") == [("mine",)]
    assert len(list(mirror.folder.rglob("*.png"))) == 1


def test_new_tags_keep_the_run_and_so_its_links(mirror):
    mirror.publish([entry(tags={"old": "x"})])
    (before,) = mirror.runs()
    mirror.publish([entry(version="2", name="renamed", tags={"new": "y"})])
    assert [(run.run_id, run.version) for run in mirror.runs()] == [(before.run_id, "2")]
    assert mlflow_rows(mirror, "SELECT key FROM tags WHERE key IN ('old', 'new')") == [("new",)]
    assert mlflow_rows(mirror, "SELECT name FROM runs") == [("renamed",)]


def test_mlflow_accepts_any_text_and_any_number(mirror):
    names = [
        "theta[0]",
        "theta(0)",
        "<b>x</b>",
        "=1+1",
        "a_b%",
        r"$\Omega$",
        "",
        " ",
        "../x",
        "/x",
        "a//b",
        ".",
    ]
    names += ["a/", "a/..", "x" * 600, "mlflow.runName", "mlflow.covertrack.key", "日本語", "a\nb", "it's"]
    texts = {name: name * 20 for name in names}
    numbers = dict.fromkeys(names, np.float32(0.5)) | {"nan": math.nan, "infinite": -math.inf}
    mirror.publish([entry(params=texts, tags=texts, metrics=numbers, curves={"nan": [(np.int64(1), 2)]})])
    mirror.publish(entry(f"k{name}", experiment=name, name=name, curves={}) for name in names[2:8] + names[14:15])
    assert mlflow_rows(mirror, "SELECT count(*) FROM params WHERE key != 'seed'") == [(len(names),)]
    assert len(mlflow_rows(mirror, "SELECT DISTINCT key FROM metrics WHERE key != 'coverage_68'")) == 23
    assert list(mirror.versions().values()) == ["1"] * 8


def test_removing_frees_the_run_and_its_files(mirror, figure):
    mirror.publish([entry(files=[figure]), entry("b")])
    mirror.remove(["a", "unknown"])
    assert mirror.versions() == {"b": "1"}
    assert mlflow_rows(mirror, "PRAGMA foreign_key_check") == []
    assert not list(mirror.folder.rglob("*.png"))


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_mirror_keeps_to_its_new_folder(transfer, figure):
    Path("old").mkdir()
    Mirror(Path("old/s.db")).publish([entry(files=[figure])])
    new = Path("50% off? #1 é")
    transfer("old", new)
    mirror = Mirror(new / "s.db")
    mirror.publish([entry("b", files=[figure])])
    assert len(list(new.rglob("*.png"))) == 2
    assert len(list(Path("old").rglob("*.png"))) == (transfer is shutil.copytree)
    assert all(
        uri.startswith(mirror.folder.as_uri()) for (uri,) in mlflow_rows(mirror, "SELECT artifact_uri FROM runs")
    )
    assert set(os.listdir()) <= {"old", new.name, figure.name}


def all_that_mlflow_shows(mirror):
    joined = "FROM runs JOIN experiments USING (experiment_id)"
    queries = [
        f"SELECT experiments.name, runs.name, status, start_time {joined}",
        "SELECT name, key, value FROM experiment_tags JOIN experiments USING (experiment_id)",
        "SELECT name, key, value FROM tags JOIN runs USING (run_uuid)",
        "SELECT name, key, value FROM params JOIN runs USING (run_uuid)",
        "SELECT name, key, value, step, timestamp, is_nan FROM metrics JOIN runs USING (run_uuid)",
    ]
    files = {
        run.key: [file.read_bytes() for file in (mirror.folder / "artifacts" / run.run_id).rglob("*.png")]
        for run in mirror.runs()
    }
    return [files, *(sorted(mlflow_rows(mirror, query)) for query in queries)]


@pytest.mark.parametrize("experiment", ["survey", "Default"])
def test_a_copy_keeps_what_was_added_in_mlflow_and_leaves_the_original_alone(experiment, figure):
    Path("old").mkdir()
    original = Mirror(Path("old/s.db"))
    first = entry(experiment=experiment, files=[figure], metrics={"nan": math.nan, "low": -math.inf})
    original.publish([first, entry("b", experiment=experiment, state="failed")])
    mlflow_rows(original, "INSERT INTO tags (key, value, run_uuid) SELECT 'mine', name, run_uuid FROM runs")
    mlflow_rows(original, "INSERT INTO experiment_tags (key, value, experiment_id) VALUES ('note', 'mine', 1)")
    before = all_that_mlflow_shows(original)
    assert before[0] == {"a": [b"picture"], "b": []}
    copy = Mirror(shutil.copytree("old", Path("new 50%?")) / "s.db")
    copy.publish([first])
    assert all_that_mlflow_shows(copy) == before
    copy.remove(["a"])
    assert not list(copy.folder.rglob("*.png"))
    assert all_that_mlflow_shows(original) == before


def test_a_move_that_fails_half_way_is_finished_later(figure):
    Path("old").mkdir()
    Mirror(Path("old/s.db")).publish([entry(files=[figure]), entry("b", files=[figure])])
    last = Mirror(Path("old/s.db")).runs()[-1].run_id
    mirror = Mirror(Path("old").rename("new") / "s.db")
    obstacle = mirror.folder / "artifacts" / last / "artifacts" / "unreadable"
    obstacle.symlink_to("absent")
    with pytest.raises(MirrorError, match="unreadable"):
        mirror.publish([entry()])
    obstacle.unlink()
    mirror.publish([entry()])
    assert all_that_mlflow_shows(mirror)[0] == {"a": [b"picture"], "b": [b"picture"]}
    assert len(list(mirror.folder.rglob("*.png"))) == 2


@pytest.mark.parametrize("tables", [["runs"], ["runs", "experiments"]])
def test_what_was_deleted_in_mlflow_comes_back_once(mirror, figure, tables):
    mirror.publish([entry(files=[figure])])
    for table in tables:
        mlflow_rows(mirror, f"UPDATE {table} SET lifecycle_stage = 'deleted'")
    mlflow_rows(mirror, "UPDATE runs SET deleted_time = 1")
    assert mirror.versions() == {}
    mirror.publish([entry(files=[figure])])
    assert mlflow_rows(mirror, "SELECT lifecycle_stage FROM runs") == [("active",)]
    assert len(list(mirror.folder.rglob("*.png"))) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda mirror: shutil.rmtree(mirror.folder),
        lambda mirror: (mirror.folder / "mlflow.db").write_bytes(b"not a database" * 100),
        lambda mirror: os.truncate(mirror.folder / "mlflow.db", 0),
        lambda mirror: os.truncate(mirror.folder / "mlflow.db", 20000),
        lambda mirror: (mirror.folder / "mlflow.db").rename(mirror.folder / "mlflow.partial"),
        lambda mirror: mlflow_rows(mirror, "UPDATE experiments SET lifecycle_stage = 'deleted'"),
        lambda mirror: mlflow_rows(mirror, "DELETE FROM tags WHERE key = 'mlflow.covertrack.version'"),
    ],
    ids=["deleted", "overwritten", "emptied", "cut", "half made", "experiment deleted", "half written"],
)
def test_a_damaged_mirror_is_mended_by_publishing(mirror, damage):
    mirror.publish([entry()])
    damage(mirror)
    assert mirror.versions().get("a") != "1"
    mirror.publish([entry()])
    assert mirror.versions() == {"a": "1"}
    assert mlflow_rows(mirror, "SELECT count(*) FROM metrics") == [(100,)]


def test_a_failure_names_its_cause_and_leaves_the_mirror_usable(mirror):
    with pytest.raises(MirrorError, match=r"absent\.png.*covertrack sync"):
        mirror.publish([entry(files=[Path("absent.png")])])
    mirror.publish([entry()])
    assert mirror.versions() == {"a": "1"}


def test_a_helper_that_hangs_is_replaced(mirror, monkeypatch):
    mirror.start()
    (helper,) = helper_of(psutil.Process())
    helper.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch, pytest.raises(MirrorError, match="stopped answering"):
        patch.setattr(process, "SILENCE_SECONDS", 0.2)
        mirror.publish([entry()])
    mirror.publish([entry()])
    assert mirror.versions() == {"a": "1"}


def test_the_helper_ignores_the_users_modules_and_dies_with_its_parent(mirror):
    for name in ("mlflow", "analysis", "filelock"):
        Path(f"{name}.py").write_text("raise SystemExit('the wrong module')")
    script = """
import os, pathlib, sys, time
from covertrack.tracker.mirror.client import Mirror, MirrorEntry
mirror = Mirror(pathlib.Path("covertrack.db"))
mirror.publish([MirrorEntry(key, "e", "n", "1", "finished") for key in "ab"])
mirror.remove(["b"])
if os.fork() == 0:  # It outlives the parent.
    print("mlflow" in sys.modules, flush=True)
    os._exit(len(sys.stdin.read()))
time.sleep(100)
"""
    # The last two are for the user's other servers.
    settings = {"PYTHONPATH": ".", "MLFLOW_WORKSPACE": "team", "MLFLOW_TRACE_STORE_URI": "sqlite:///absent/traces.db"}
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | settings}
    with subprocess.Popen([sys.executable, "-c", script], **options) as parent:
        try:
            assert parent.stdout.readline() == b"False\n"
            (helper,) = helper_of(psutil.Process(parent.pid))
            helper.send_signal(signal.SIGSTOP)  # As deaf as it would be in compiled code.
        finally:
            parent.kill()
        wait_until(lambda: has_ended(helper), seconds=20)
    assert mirror.versions() == {"a": "1"}
