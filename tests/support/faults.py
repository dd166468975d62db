"""Real `covertrack run` processes to disturb, and the means to tell that nothing was lost."""

import hashlib
import os
import resource
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil

import covertrack
from covertrack.tracker.records.fits import ARRAYS

_EXPERIMENT = """
name = "means"
seed = 5
data = {{ observed = "observed.txt", covariance = "covariance.txt" }}
model = {{ kind = "python", function = "theory.py:predict" }}
parameters.p0 = {{ prior = {{ uniform = [-9, 11] }}, truth = 1 }}
parameters.p1 = {{ prior = {{ uniform = [-10, 10] }}, truth = 0 }}
scenarios = [{{ name = "correct" }}, {{ name = "narrow", covariance_scale = 0.5 }}]

[simulations]
count = {count}
"""
# The file `trouble`, where there is one, is run before each simulation. It changes no number, and a program reads
# it, so that it is no input.
_THEORY = """
import os, pathlib, subprocess, time
import numpy as np
from halves import HALF

def predict(theta):
    return np.repeat(theta, HALF, axis=1)

def simulate(truth, rng):
    noise = rng.standard_normal(2 * HALF)
    if (trouble := pathlib.Path({trouble!r})).exists():
        exec(subprocess.run(["cat", trouble], capture_output=True).stdout)
    return np.repeat(truth, HALF) + noise
"""


def write_experiment(count, simulator=False, timeout=None, n_data=20):
    """Two scenarios. With a simulator the work goes to processes, and otherwise to threads."""
    np.savetxt("covariance.txt", np.eye(n_data))
    np.savetxt("observed.txt", np.repeat([1.1, -0.1], n_data // 2))
    Path("halves.py").write_text(f"HALF = {n_data // 2}\n")
    Path("theory.py").write_text(_THEORY.format(trouble=str(Path("trouble").absolute())))
    extras = ['simulator = "theory.py:simulate"\n'] * simulator + [f"timeout = {timeout}\n"] * bool(timeout)
    Path("experiment.toml").write_text("".join([_EXPERIMENT.format(count=count), *extras]))
    return Path("experiment.toml").absolute()


def wait_until(condition, seconds=120):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.01)
    return result


def processes_marked(mark):
    """The live descendants of whatever was started with this in COVERTRACK_TEST_MARK, orphans included."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("COVERTRACK_TEST_MARK") == mark:
                found.append(process)
    return found


class Command(subprocess.Popen):
    """One covertrack command in a process group of its own, as a shell or a batch system would start it."""

    def __init__(self, *arguments, largest_file=None):
        self.mark = uuid.uuid4().hex
        super().__init__(
            [sys.executable, "-m", "covertrack", *map(str, arguments)],
            env=os.environ | {"COVERTRACK_TEST_MARK": self.mark},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        if largest_file:
            resource.prlimit(self.pid, resource.RLIMIT_FSIZE, (largest_file, largest_file))

    def __exit__(self, *details):
        self.kill()
        super().__exit__(*details)

    def outcome(self):
        """Its status and messages, once it and everything that it started have ended."""
        messages = self.communicate(timeout=300)[1]
        wait_until(lambda: not processes_marked(self.mark), seconds=20)
        return self.returncode, messages


def committed(store="covertrack.db"):
    """Each chunk that a reader can see now, with the checksum that ends it."""
    query = """
        SELECT 'fits', run_id, first, count, substr(summaries, -4) FROM fit_chunks UNION ALL
        SELECT 'simulations', set_id, first, count, substr(truths, -4) FROM simulation_chunks
    """
    try:
        with closing(sqlite3.connect(f"file:{store}?mode=rw", uri=True, timeout=60)) as connection:
            return set(connection.execute(query))
    except sqlite3.OperationalError:
        return set()


def results(store="covertrack.db"):
    """Everything that the runs found, down to the last bit."""
    found = {}
    for run in covertrack.runs(store=store):
        fits, made = covertrack.fits(run, store=store).fits, covertrack.simulations(run, store=store)
        observed = covertrack.posterior(run, store=store).summary
        arrays = [made.data, made.truths, observed.mean, *(getattr(fits, name) for name in ARRAYS)]
        numbers = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
        found[run.name] = (run.state, run.n, run.n_failed, run.verdict, run.metrics, numbers)
    return found


def assert_sound(store="covertrack.db"):
    assert covertrack.check_store(store=store).problems == ()
