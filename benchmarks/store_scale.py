"""Large stores beside ones of a tenth the size. A ratio near 1 means that the size does not matter."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import covertrack
from benchmarks.harness import Case, time_call
from covertrack.tracker.store.schema import metadata
from tests.support.experiments import two_means
from tests.support.faults import assert_sound


def _pair(name: str, call: Callable[..., object], growth: int, repeats: int = 5) -> Case:
    """``growth`` is how much more the call shows, or must read, in the large store."""
    large, small = (time_call(partial(call, store=store), repeats) for store in ("large.db", "small.db"))
    return Case(name, large, "the same on a tenth", small, 0.5 / growth)


def _copy_last_run(store: str, n_copies: int) -> None:
    """Under new names, with every row that belongs to it. Fitting each would take minutes."""
    with closing(sqlite3.connect(store)) as database, database:

        def copy(table: str, key: str, old: int, **changes: object) -> int:
            kept = [f'"{each.name}"' for each in metadata.tables[table].c if each.name not in ("id", *changes)]
            columns, values = ", ".join([*kept, *changes]), ", ".join([*kept, *"?" * len(changes)])
            statement = f"INSERT INTO {table} ({columns}) SELECT {values} FROM {table} WHERE {key} = ?"
            return database.execute(statement, [*changes.values(), old]).lastrowid

        run, measurement = database.execute("SELECT max(run_id), id FROM measurements").fetchone()
        for number in range(n_copies):
            new = copy("runs", "id", run, scenario=f"copy{number}", identity=f"copy{number}")
            for table in ("metrics", "fit_chunks", "fits", "marginals"):
                copy(table, "run_id", run, run_id=new)
            measured = copy("measurements", "id", measurement, run_id=new)
            copy("coverage", "measurement_id", measurement, measurement_id=measured)


def _many_runs(n_runs: int) -> Iterator[Case]:
    scenarios = [{"name": f"s{number}", "covariance_scale": 1 + number / 10} for number in range(3)]
    for store, n in (("small.db", n_runs // 10), ("large.db", n_runs)):
        covertrack.run(two_means(100, scenarios, observed=False), mirror=False, store=store)
        _copy_last_run(store, n - len(scenarios))
    size = f"{n_runs:,} runs"
    yield _pair(f"{size}: list all", covertrack.runs, 10)
    yield _pair(f"{size}: show one", partial(covertrack.show, "means/s2"), 1)
    yield _pair(f"{size}: compare three", partial(covertrack.compare, ["means/s0", "means/s1", "means/s2"]), 1)
    yield _pair(f"{size}: compare all", partial(covertrack.compare, "means"), 10, repeats=1)
    yield from _care(size)


def _many_simulations(count: int) -> Iterator[Case]:
    for store, n in (("small.db", count // 10), ("large.db", count)):
        scenarios = [{"name": "correct"}, {"name": "narrow", "covariance_scale": 0.5}]
        covertrack.run(two_means(n, scenarios, n_data=20), mirror=False, store=store)
    size = f"{count:,} simulations"
    yield _pair(f"{size}: list", covertrack.runs, 1)
    yield _pair(f"{size}: show", partial(covertrack.show, "means/narrow"), 1)
    yield _pair(f"{size}: compare two", partial(covertrack.compare, "means"), 1)
    yield from _care(size)


def _care(size: str) -> Iterator[Case]:
    yield _pair(f"{size}: db check", assert_sound, 10, repeats=1)
    yield _pair(f"{size}: db merge", lambda store: covertrack.merge(store, store=f"merged-{store}"), 10, repeats=1)
    for store in Path().glob("*.db"):
        store.unlink()


def _long_data_vector(count: int) -> Case:
    cost = time_call(partial(covertrack.run, two_means(count, n_data=2000), mirror=False))
    (run,) = covertrack.runs()
    assert abs(run.metrics["coverage_68"] - 0.68) < 4 * (0.68 * 0.32 / count) ** 0.5
    return Case(f"{count:,} simulations of 2,000 data points", cost)


def cases(quick: bool) -> Iterator[Case]:
    yield from _many_runs(100 if quick else 1000)
    yield from _many_simulations(100_000 if quick else 1_000_000)
    yield _long_data_vector(1000 if quick else 10_000)
