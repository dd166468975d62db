"""Many parameters, beside one fit by nautilus. Further simulations are compared in processor time."""

import os
import shutil
import time
import tomllib
from collections.abc import Callable, Iterator
from itertools import count as counter
from pathlib import Path

import numpy as np

import covertrack
from benchmarks.harness import PUBLISHED_DATA, Case, Cost, time_command, time_python
from benchmarks.variety import X, curve

BENCH = PUBLISHED_DATA.parent / "bench"
_stores = counter()


def _processor_time() -> float:
    """With that of the workers and commands that have ended."""
    return sum(os.times()[:4])


def _with_processor_time(work: Callable[[], Cost]) -> tuple[Cost, float]:
    started, cost = _processor_time(), work()
    return cost, _processor_time() - started


def _des_run(count: int) -> tuple[Cost, float]:
    text = (BENCH / "des_y1.toml").read_text()
    text = text.replace(f"count = {tomllib.loads(text)['simulations']['count']}", f"count = {count}")
    text = text.replace('"../', f'"{BENCH.parent}/').replace('"des_y1_reference', f'"{BENCH}/des_y1_reference')
    Path("des.toml").write_text(text)
    shutil.rmtree("work", ignore_errors=True)
    return _with_processor_time(lambda: time_command("run", "des.toml", "--store", "work/store.db"))


def des_y1() -> Iterator[Case]:
    peer, peer_processor = _with_processor_time(lambda: time_python(BENCH / "des_y1_reference.py"))
    few, many = 1000, 10_000
    (_, few_processor), (whole, processor) = _des_run(few), _des_run(many)
    yield Case(f"`run`, DES Y1 shear, {many:,} simulations", whole, "One nautilus fit", peer, target=1)
    each = Cost((processor - few_processor) / (many - few))
    yield Case("Each further simulation", each, "nautilus", Cost(peer_processor), target=10_000)


def _each_further(experiment: dict, few: int, many: int) -> Cost:
    """Both counts must be large enough to start a worker. The first run fills the compiler's cache."""
    seconds = []
    for count in (few, few, many):
        experiment["simulations"]["count"], started = count, _processor_time()
        (run,) = covertrack.run(experiment, mirror=False, workers=1, store=f"{next(_stores)}.db").runs
        assert not run.n_failed
        seconds.append(_processor_time() - started)
    return Cost((seconds[2] - seconds[1]) / (many - few))


def twenty_five() -> Iterator[Case]:
    from nautilus import Sampler

    rng, names = np.random.default_rng(0), [f"p{i}" for i in range(25)]
    design = rng.standard_normal((100, 25))
    data, started = rng.standard_normal(100), time.process_time()
    sampler = Sampler(
        lambda cube: 10 * cube - 5,
        lambda theta: -((theta @ design.T - data) ** 2).sum(axis=1) / 2,
        n_dim=25,
        n_live=1000,
        vectorized=True,
        seed=1,
    )
    sampler.run(n_eff=2000, discard_exploration=True)
    peer = Cost(time.process_time() - started)
    for measured in (2, 25):
        experiment = {
            "measure": names[:measured],
            "data": {"covariance": np.eye(100)},
            "model": {"kind": "linear", "design": design},
            "parameters": {name: {"prior": {"uniform": [-5, 5]}, "truth": 0} for name in names},
            "simulations": {},
        }
        each = _each_further({"name": "linear"} | experiment, 65, 193)
        yield Case(f"Each further simulation of 25 parameters, {measured} measured", each, "nautilus", peer, 1000)


def scattered_truths() -> Iterator[Case]:
    design = np.polynomial.legendre.legvander(X, 3)
    models = {"linear": {"kind": "linear", "design": design}, "curved": {"kind": "python", "function": curve}}
    for name, model in models.items():
        experiment = {
            "name": "four",
            "data": {"covariance": 0.01 * np.eye(len(X))},
            "model": model,
            "parameters": {f"c{axis}": {"prior": {"uniform": [-2, 2]}} for axis in range(4)},
            "simulations": {"truths": "spread"},
        }
        yield Case(f"Each further spread truth of four parameters, {name}", _each_further(experiment, 300, 900))


def cases(quick: bool) -> Iterator[Case]:
    yield from scattered_truths()
    if not quick:
        yield from twenty_five()
        if BENCH.exists():
            yield from des_y1()
