"""Eight processes start at once on a store and a mirror that do not exist, while a ninth asks questions.

python -m benchmarks.races [ROUNDS]
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import covertrack
from benchmarks.harness import scratch
from covertrack.tracker.mirror.client import Mirror
from tests.support.faults import Command, assert_sound, results, write_experiment

_SCENARIOS = ([], ["--scenario", "correct"], ["--scenario", "narrow"], []) * 2


def race(file: Path, store: Path) -> int:
    """Returns how many times the store was listed and checked during the race."""
    commands = [Command("run", file, *scenarios, "--store", store) for scenarios in _SCENARIOS]
    n_queries = 0
    while any(command.poll() is None for command in commands):
        time.sleep(0.3)
        with suppress(covertrack.InputError):  # Until there is a store.
            states = {run.state for run in covertrack.runs(store=store)}
            assert states <= {"running", "complete"}, states
            assert_sound(store)
            n_queries += 1
    for command in commands:
        status, messages = command.outcome()
        assert status == 0 and "MLflow" not in messages, messages
    return n_queries


def main(n_rounds: int = 20) -> None:
    with scratch() as folder:
        file = write_experiment(5000)
        covertrack.run(file, mirror=False, store="alone.db")
        n_queries = 0
        for number in range(n_rounds):
            store = folder / f"round-{number}" / "covertrack.db"
            # Every fourth round starts without MLflow's cached empty database, too.
            os.environ["COVERTRACK_CACHE"] = str(folder / f"cache-{number // 4}")
            n_queries += race(file, store)
            assert_sound(store)
            assert results(store) == results("alone.db")
            assert len(Mirror(store).runs()) == 2
            assert covertrack.sync(store=store).rows()[0]["runs"] == 0
        print(f"{n_rounds} of {n_rounds} rounds: all 8 succeeded with a lone run's results, beside {n_queries} queries")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
