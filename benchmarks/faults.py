"""Kill `covertrack run` at random moments and fill its disk; each run must resume to the undisturbed result.

    python -m benchmarks.faults [--kills 100] [--small-disk FOLDER]

Without a folder on a small file system (up to 200 MB, and all of it is used), a file-size limit stands for the disk.
"""

import argparse
import os
import random
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

import covertrack
from benchmarks.harness import scratch
from covertrack.tracker.mirror.client import Mirror
from tests.support.faults import Command, assert_sound, committed, results, write_experiment

_SIGNALS = [signal.SIGKILL] * 8 + [signal.SIGTERM, signal.SIGINT]


def undisturbed(file: Path) -> tuple[dict[str, object], float]:
    """The results, and the seconds that they take once everything is compiled and cached."""
    covertrack.run(file, scenarios=["correct"], store="warm-up.db")
    started = time.monotonic()
    assert Command("run", file, "--store", "undisturbed.db").outcome()[0] == 0
    seconds = time.monotonic() - started
    return results("undisturbed.db"), seconds


def finish(file: Path, store: Path, expected: dict[str, object]) -> None:
    covertrack.run(file, store=store)
    assert_sound(store)
    assert results(store) == expected
    assert list(Mirror(store).versions().values()).count("") == 0
    assert len(Mirror(store).runs()) == len(expected)


def kill_once(file: Path, store: Path, seconds: float, rng: random.Random) -> str | None:
    """What the run was doing when it was killed, or None if it had finished."""
    number = rng.choice(_SIGNALS)
    with Command("run", file, "--store", store) as command:
        time.sleep(rng.uniform(0, seconds))
        seen = committed(store)
        # Reading waits for any commit to end, which would spare commits from the kill.
        time.sleep(rng.uniform(0, 0.1))
        if command.poll() is None:
            rng.choice([os.kill, os.killpg])(command.pid, number)
        if command.outcome()[0] == 0:
            return None
    in_commit = Path(f"{store}-journal").exists()
    assert committed(store) >= seen
    try:
        assert_sound(store)
    except covertrack.InputError:
        assert not seen
        return f"{number.name}, before there was a store"
    states = {run.state for run in covertrack.runs(store=store)}
    assert states <= {"interrupted", "complete"}, states
    moment = "inside a commit" if in_commit else "during a run" if "interrupted" in states else "before or after a run"
    return f"{number.name}, {moment}"


def kills(n_kills: int, rng: random.Random, *, simulator: bool) -> Counter[str]:
    """Each store takes up to three kills in a row before its run is left to finish."""
    file = write_experiment(6000 if simulator else 60_000, simulator=simulator)
    expected, seconds = undisturbed(file)
    tally: Counter[str] = Counter()
    while (left := n_kills - tally.total()) > 0:
        store = Path(f"killed-{rng.random()}", "covertrack.db").absolute()
        for _ in range(min(3, left)):
            if (moment := kill_once(file, store, seconds, rng)) is None:
                break
            tally[moment] += 1
        finish(file, store, expected)
        shutil.rmtree(store.parent)
    return tally


def full_disks(small_disk: Path | None) -> int:
    """Leaves ever more room, from too little for an empty store to nearly enough."""
    file = write_experiment(20_000)
    expected, _ = undisturbed(file)
    shares = (0.002, 0.05, 0.2, 0.4, 0.6, 0.9)
    for share in shares:
        room = int(share * Path("undisturbed.db").stat().st_size)
        store = (small_disk or Path()).absolute() / f"full-{share}" / "covertrack.db"
        store.parent.mkdir()
        filler = store.with_name("filler")
        filler.write_bytes(bytes(shutil.disk_usage(small_disk).free - room if small_disk else 0))
        status, message = Command("run", file, "--store", store, largest_file=None if small_disk else room).outcome()
        assert status == 1 and "Traceback" not in message, message
        seen = committed(store)
        filler.unlink()
        finish(file, store, expected)
        assert committed(store) >= seen
        shutil.rmtree(store.parent)
    return len(shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--small-disk", type=lambda text: Path(text).resolve())
    arguments, rng = parser.parse_args(), random.Random(1)
    if arguments.small_disk and shutil.disk_usage(arguments.small_disk).total > 200e6:
        parser.error("that file system is too large to fill")
    for simulator, n_kills in ((False, arguments.kills // 2), (True, arguments.kills - arguments.kills // 2)):
        with scratch():
            tally = kills(n_kills, rng, simulator=simulator)
        print(f"Work in {'processes' if simulator else 'threads'}: {n_kills} kills, nothing lost, results identical")
        print(*(f"  {count:3} {moment}" for moment, count in sorted(tally.items())), sep="\n", flush=True)
    with scratch():
        print(f"{full_disks(arguments.small_disk)} full disks: nothing lost, results identical")


if __name__ == "__main__":
    main()
