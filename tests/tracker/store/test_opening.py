import os
import shutil
import signal
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest

import covertrack
from covertrack import migrations
from covertrack.tracker.store import connection, opening, upgrade
from support.experiments import two_means
from support.faults import assert_sound, results


def files():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def execute(script, path="covertrack.db"):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


@pytest.fixture
def stored():
    covertrack.run(two_means(30))


@pytest.fixture
def next_format(stored, monkeypatch):
    """Pretends that this covertrack has one more migration, which runs the given code."""

    def add(body):
        shutil.copytree(Path(migrations.__file__).parent, "scripts")
        Path("scripts/versions/next.py").write_text(
            "import sqlalchemy as sa\nfrom alembic import op\n"
            f"revision, down_revision = 'next', {opening.REVISION!r}\ndef upgrade():\n    {body}\n"
        )
        monkeypatch.setattr(upgrade, "SCRIPT_LOCATION", "scripts")
        for module in (upgrade, opening):
            monkeypatch.setattr(module, "REVISION", "next")

    return add


def test_an_older_store_is_backed_up_and_then_migrated(next_format, monkeypatch):
    before = results()
    # Rebuilding a parent table is what would delete its children if foreign keys were on.
    next_format("with op.batch_alter_table('runs', recreate='always') as runs: runs.create_index('by_n', ['n'])")
    assert results() == before
    assert_sound()
    (backup,) = Path().glob("*.backup")
    with closing(sqlite3.connect(backup)) as old:
        query = "SELECT version_num = 'next', (SELECT count(*) FROM fits) FROM alembic_version"
        assert old.execute(query).fetchall() == [(0, 30)]
    assert covertrack.sql("SELECT version_num FROM alembic_version").rows() == [{"version_num": "next"}]


def test_a_migration_that_fails_changes_nothing(next_format):
    before = Path("covertrack.db").read_bytes()
    next_format("op.execute('DELETE FROM runs')")
    with pytest.raises(covertrack.StoreError, match="left as it is"):
        covertrack.runs()
    assert Path("covertrack.db").read_bytes() == before


def newer():
    covertrack.run(two_means(3), store="other.db")
    execute("UPDATE alembic_version SET version_num = 'future'", "other.db")


def with_unwritten_log():
    with closing(sqlite3.connect("live.db")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE theirs (x); INSERT INTO theirs VALUES (1)")
        for suffix in ("", "-wal"):
            shutil.copy(f"live.db{suffix}", f"other.db{suffix}")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (newer, "newer covertrack"),
        (lambda: execute("CREATE TABLE alembic_version (version_num); CREATE TABLE runs (x)", "other.db"), "another"),
        (with_unwritten_log, "another program"),
        (lambda: Path("other.db").write_text("1 2 3\n" * 100), "not a covertrack store"),
    ],
)
def test_what_is_not_ours_to_open_is_refused_untouched(cli, make, words):
    make()
    before = files()
    for command in (["runs"], ["db", "check"], ["db", "backup"], ["delete", "1", "--yes"]):
        outcome = cli(*command, "--store", "other.db")
        assert (outcome.status, words in outcome.err) == (2, True)
    assert cli("db", "merge", "other.db").status == 2
    with pytest.raises(covertrack.InputError, match=words):
        covertrack.run(two_means(3), store="other.db")
    assert files() == before


def test_sql_cannot_write(stored, cli):
    before = files()
    for statement in (
        "DELETE FROM runs",
        "WITH x AS (SELECT 1) UPDATE runs SET n = 0 RETURNING n",
        "SELECT 1; DROP TABLE fits",
        "CREATE TEMP TABLE t (x)",
        "ATTACH 'new.db' AS new",
        "VACUUM INTO 'copy.db'",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = WAL",
        "UPDATE sqlite_master SET sql = ''",
        "SELECT load_extension('absent')",
        "COMMIT",
        "",
    ):
        assert cli("sql", statement).status == 2, statement
    assert files() == before


def interrupted(call):
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        call()
    return True


def test_ctrl_c_stops_an_endless_query_and_a_wait_for_the_store(stored):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
    assert interrupted(lambda: covertrack.sql(endless))
    with closing(sqlite3.connect("covertrack.db", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert interrupted(covertrack.runs)


def test_a_writer_waits_for_a_slow_reader(stored, monkeypatch):
    monkeypatch.setattr(connection, "_SECONDS_PER_TRY", 0.01)
    reader = sqlite3.connect("covertrack.db", isolation_level=None, check_same_thread=False)
    reader.executescript("BEGIN; SELECT * FROM runs")
    threading.Timer(0.3, reader.close).start()
    assert covertrack.annotate(1, note="patient").runs[0].note == "patient"


def test_a_moved_store_works_with_its_mirror(monkeypatch):
    monkeypatch.delenv("COVERTRACK_MIRROR")
    covertrack.run(two_means(30), store="old/s.db")
    Path("old").rename("new")
    assert covertrack.sync(store="new/s.db").rows()[0]["runs"] == 0
    covertrack.run(two_means(60), store="new/s.db")
    assert_sound("new/s.db")
    assert len({figure.parent for figure in Path("new/s.mlflow").rglob("*.png")}) == 1
    covertrack.delete("means", store="new/s.db")
    assert list(Path().rglob("*.png")) == []
    assert os.listdir() == ["new"]
