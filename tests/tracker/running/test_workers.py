import builtins
import os
import sys
from pathlib import Path

import pytest

from covertrack.tracker.running.workers import Workers


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(("limit", "expected"), [("max 100000", 48), ("250000 100000", 3)])
def test_the_default_count_is_within_a_containers_limit(monkeypatch, limit, expected):
    Path("cpu.max").write_text(limit)
    moved, opened, exists = {"/sys/fs/cgroup/cpu.max": "cpu.max"}, builtins.open, os.path.exists
    monkeypatch.setattr(builtins, "open", lambda path, *rest, **keys: opened(moved.get(path, path), *rest, **keys))
    monkeypatch.setattr(os.path, "exists", lambda path: exists(moved.get(path, path)))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(48)))
    assert Workers().count == expected
