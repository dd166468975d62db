"""Shifts and cuts against exact answers: python -m benchmarks.shifts_accuracy."""

import time

import numpy as np

import covertrack
from benchmarks.harness import PUBLISHED_DATA, scratch
from covertrack.analysis.stats.cutting import cheapest_cut
from tests.support.linear_shifts import exact_cut, least_loss, random_experiment, random_problem, worst_error

DES_Y1 = PUBLISHED_DATA.parent / "bench" / "des_y1.toml"


def linear_models() -> None:
    for size in (2, 4, 6, 15, 25):
        pairs = (random_experiment(size, seed) for seed in range(3))
        worst = max(worst_error(covertrack.shifts(each, mirror=False).rows(), exact) for each, exact in pairs)
        print(f"Linear, {size} parameters: every shift within {worst:.4f} sigma", flush=True)


def cuts() -> None:
    gaps = np.array(
        [
            exact_cut(problem, chains, cheapest_cut(problem, chains, 0.3).depths)[1] - least_loss(problem, chains, 0.3)
            for problem, chains in map(random_problem, range(100))
        ]
    )
    print(f"Cuts: the best in {(gaps < 1e-9).sum()} of {len(gaps)}; errors at most {np.expm1(gaps.max()):.1%} larger")


def des_y1() -> None:
    started = time.process_time()
    (row,) = (each for each in covertrack.shifts(DES_Y1, mirror=False).rows() if each["parameters"] == ["S8"])
    found = f"S8 = {row['mean']:.4f} +- {row['sd']:.4f}, {row['offset_sigma']:+.3f} sigma from the truth"
    print(f"DES Y1: {found}, in {time.process_time() - started:.0f} s")


if __name__ == "__main__":
    with scratch():
        linear_models()
        cuts()
        if DES_Y1.exists():
            des_y1()
