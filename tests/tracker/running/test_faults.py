"""A few of each fault. benchmarks/faults.py has the full count."""

import os
import resource
import signal
from pathlib import Path

import pytest

import covertrack
from support.faults import Command, assert_sound, committed, results, wait_until, write_experiment


def resumes_exactly(file):
    assert_sound()
    covertrack.run(file)
    covertrack.run(file, workers=1, store="undisturbed.db")
    return results() == results("undisturbed.db")


def test_each_signal_leaves_an_interrupted_run_that_resumes_exactly():
    file = write_experiment(400, simulator=True)
    # Deaf to signals, holding the GIL, and with a program of its own: the hardest worker to get rid of.
    Path("trouble").write_text(
        "if pathlib.Path('hang').exists():\n"
        "    import ctypes, subprocess\n"
        "    subprocess.Popen(['sleep', '300']); pathlib.Path('hung').touch(); ctypes.PyDLL(None).sleep(300)\n"
        "time.sleep(0.02)"
    )
    for number, send in ((signal.SIGINT, os.killpg), (signal.SIGTERM, os.killpg), (signal.SIGKILL, os.kill)):
        before = committed()
        with Command("run", file, "--workers", 2) as command:
            seen = wait_until(lambda before=before: committed() > before and committed())
            Path("hang").touch()
            wait_until(Path("hung").exists)
            assert [run.state for run in covertrack.runs()] == ["running"]
            with pytest.raises(covertrack.StoreError, match="is running"):
                covertrack.delete("means")
            send(command.pid, number)
            status, messages = command.outcome()
        assert status == -number if number == signal.SIGKILL else (status, messages) == (128 + number, "")
        assert [run.state for run in covertrack.runs()] == ["interrupted"]
        assert committed() >= seen
        Path("hang").unlink()
        Path("hung").unlink()
    Path("trouble").unlink()
    assert resumes_exactly(file)


def test_a_kill_in_the_middle_of_a_commit_loses_nothing_committed():
    file = write_experiment(20_000)
    with Command("run", file) as command:
        seen = wait_until(lambda: {chunk for chunk in committed() if chunk[0] == "fits"})
        wait_until(Path("covertrack.db-journal").exists)
        command.kill()
        command.outcome()
    assert committed() >= seen
    assert resumes_exactly(file)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_gets_one_message_and_loses_nothing_committed():
    file = write_experiment(10_000)
    with Command("run", file, largest_file=5_000_000) as command:
        status, message = command.outcome()
    assert (status, message.count("\n")) == (1, 1)
    assert "may be full" in message
    assert committed()
    assert resumes_exactly(file)


def test_a_worker_that_is_killed_once_costs_nothing():
    file = write_experiment(40, simulator=True)
    Path("trouble").write_text("os.remove(trouble); os.kill(os.getpid(), 9)")
    covertrack.run(file, workers=1)
    assert not Path("trouble").exists()
    assert resumes_exactly(file)


def test_processes_that_race_on_a_new_store_and_mirror_all_succeed(monkeypatch):
    file = write_experiment(3000)
    monkeypatch.delenv("COVERTRACK_MIRROR")
    commands = [Command("run", file, "--scenario", "correct") for _ in range(3)]
    assert [command.outcome()[0] for command in commands] == [0, 0, 0]
    assert_sound()
    assert [(run.state, run.n) for run in covertrack.runs()] == [("complete", 3000)]
    assert covertrack.sync().rows()[0]["runs"] == 0
