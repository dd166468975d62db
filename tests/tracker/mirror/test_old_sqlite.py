import sqlite3
from pathlib import Path

import covertrack
from support.experiments import two_means


def test_an_old_sqlite_is_named_and_costs_no_run(monkeypatch, caplog, cli):
    monkeypatch.delenv("COVERTRACK_MIRROR")
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.26.0")
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    message = "MLflow needs SQLite 3.31 or newer, and this Python has 3.26.0"
    assert covertrack.run(two_means(count=20), workers=1).runs[0].n == 20
    assert message in caplog.text
    for command in ("sync", "ui"):
        outcome = cli(command)
        assert outcome.status == 1
        assert message in outcome.err
    assert not Path("covertrack.mlflow").exists()
