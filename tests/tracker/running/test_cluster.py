import os
import socket
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import covertrack
from covertrack.tracker.running import cluster
from covertrack.tracker.running.tasks import Lost
from covertrack.tracker.running.workers import Workers
from support.faults import assert_sound, committed, processes_marked, results, wait_until, write_experiment

pytest.importorskip("distributed")


class Dask:
    """A scheduler and two workers on loopback, started as on a cluster, in a folder without the user's code."""

    def __init__(self, folder):
        self.file, self.mark = folder / "scheduler.json", uuid.uuid4().hex
        self.scheduler = self._start("dask_scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0")
        options = ("--nthreads", "2", "--no-nanny", "--dashboard-address", "127.0.0.1:0")
        self.workers = [self._start("dask_worker", *options) for _ in range(2)]

    def _start(self, program, *options):
        common = ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", self.file]
        return subprocess.Popen(
            [sys.executable, "-m", f"distributed.cli.{program}", *common, *options],
            cwd=self.file.parent,
            env=os.environ | {"COVERTRACK_TEST_MARK": self.mark},
            stderr=subprocess.DEVNULL,
        )

    def stop(self):
        for process in (self.scheduler, *self.workers):
            process.kill()
            process.wait()
        wait_until(lambda: not processes_marked(self.mark), seconds=20)


@pytest.fixture
def dask(tmp_path_factory):
    started = Dask(tmp_path_factory.mktemp("dask"))
    try:
        wait_until(lambda: started.file.exists() and started.file.stat().st_size)
        yield started
    finally:
        started.stop()


def children(worker):
    """Its processes for the user's code."""
    return [child for child in psutil.Process(worker.pid).children() if "popen_loky" in " ".join(child.cmdline())]


def test_a_cluster_that_loses_a_worker_and_then_its_scheduler(dask, monkeypatch):
    file = write_experiment(300, simulator=True)
    covertrack.run(file, workers=1, store="local.db")
    Path("trouble").write_text("time.sleep(0.05)")
    with ThreadPoolExecutor(1) as background:
        running = background.submit(covertrack.run, file, scheduler=str(dask.file))
        # From here the workers can have the user's code only from us.
        wait_until(lambda: running.done() or Path("covertrack.db").exists())
        Path("halves.py").unlink()
        wait_until(lambda: running.done() or (committed() and all(map(children, dask.workers))))
        assert not running.done(), running.result()
        dask.workers[0].kill()
        Path("trouble").unlink()
        running.result()
    assert_sound()
    assert results() == results("local.db")
    wait_until(lambda: not children(dask.workers[1]), seconds=20)

    monkeypatch.setattr(cluster, "_SECONDS_TO_CONNECT", 2)
    with Workers(scheduler=str(dask.file)) as workers:
        batches = workers.map(time.sleep, [(0, 60)], in_threads=False, timeout=0.1)
        assert list(batches) == [[(0, Lost("it did not finish within the timeout of 0.1 s"))]]
        assert dask.workers[1].poll() is None
        batches = workers.map(lambda pid: os.kill(pid, 9) or time.sleep(60), [(0, dask.scheduler.pid)], in_threads=True)
        with pytest.raises(covertrack.CovertrackError, match="scheduler was lost"):
            list(batches)


def test_an_address_that_does_not_answer(cli, monkeypatch):
    monkeypatch.setattr(cluster, "_SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        outcome = cli("run", write_experiment(10), "--scheduler", f"tcp://127.0.0.1:{not_listening.getsockname()[1]}")
    assert outcome.status == 1
    assert "No Dask scheduler answers" in outcome.err
    assert not Path("covertrack.db").exists()


@pytest.mark.parametrize("address", ["tcp://ada:s3cret@127.0.0.1:1", "", "absent.json"])
def test_a_bad_address_is_refused_without_repeating_it(cli, address):
    outcome = cli("run", write_experiment(10), "--scheduler", address)
    assert outcome.status == 2
    assert "s3cret" not in outcome.err
