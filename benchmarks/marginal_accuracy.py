"""The quick marginal tails against exact ones: python -m benchmarks.marginal_accuracy [accuracy|cost]."""

import itertools
import sys
import time
from collections.abc import Callable

import numpy as np

from benchmarks.chains_accuracy import LEVELS, rms
from covertrack.tracker.inference.monte_carlo.marginals.tails import marginal_tails, tails_of_truths
from covertrack.tracker.inference.samples.marginal import Marginal
from tests.support.weighted_shapes import CASES, Case

TRUTHS = 200
# The chains' estimator is given one set of points in this many.
SLOW_STRIDE = 4


def trials(case: Case, sobol: bool, repeats: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Exact, quick and slow tails, shaped (repeats, 2, TRUTHS): truths from the posterior, and one twice as wide."""
    pools = [case.truths(20_000, rng, width) for width in (1, 2)]
    exact, quick, slow = [], [], []
    for repeat in range(repeats):
        values, weights = case.weighted(16_384, rng, sobol) if sobol else case.worth(8000, rng)
        truths = np.hstack([rng.choice(pool, TRUTHS, axis=1) for pool in pools])
        exact.append(case.tails(truths))
        quick.append(tails_of_truths(values, weights, truths, case.bounds, [tuple(range(case.k))])[0])
        if repeat % SLOW_STRIDE == 0:
            slow.append(Marginal(values, weights, 1 / (weights @ weights), case.bounds).tails(truths, rng))
    return tuple(np.reshape(each, (-1, 2, TRUTHS)) for each in (exact, quick, slow))


def milliseconds(call: Callable[[], object], repeats: int = 15) -> float:
    call()
    times = []
    for _ in range(repeats):
        started = time.process_time()
        call()
        times.append(time.process_time() - started)
    return 1000 * float(np.median(times))


def summary(exact: np.ndarray, quick: np.ndarray, slow: np.ndarray) -> str:
    """Each figure is the worse of those for the two kinds of truth."""
    slow_error = max(rms((slow - exact[::SLOW_STRIDE])[:, kind]) for kind in (0, 1))
    given = np.isfinite(quick).all(axis=(1, 2))
    exact, quick = exact[given], quick[given]
    error = max(rms((quick - exact)[:, kind]) for kind in (0, 1))
    bias = max(np.abs(((quick >= 1 - level) * 1.0 - (exact >= 1 - level)).mean(axis=(0, 2))).max() for level in LEVELS)
    small = (exact > 0.003) & (exact < 0.05)
    return (
        f"{error:.4f} / {slow_error:.4f} | {bias:.4f} | {rms(quick[small] / exact[small] - 1):.0%} | {(~given).sum()}"
    )


def accuracy(repeats: int = 100) -> None:
    columns = "rms error, quick / slow | error of coverage | rms of tails from 0.003 to 0.05 | NaN"
    print(f"| Shape, parameters | 8,000 effective random samples: {columns} | 16,384 Sobol points: {columns} |")
    print("|---" * 9 + "|")
    for seed, (name, case) in enumerate(CASES.items()):
        rng = np.random.default_rng(seed)
        cells = [summary(*trials(case, sobol, repeats, rng)) for sobol in (False, True)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def _cost_of_all(values: np.ndarray, weights: np.ndarray, sizes: tuple[int, ...] = (1, 2)) -> float:
    regions = [region for size in sizes for region in itertools.combinations(range(len(values)), size)]
    truth, bounds = values[:, weights.argmax()], np.tile([-np.inf, np.inf], (len(values), 1))
    return milliseconds(lambda: marginal_tails(values, weights, truth, bounds, regions))


def cost() -> None:
    rng = np.random.default_rng(0)
    print("| Marginals | Processor ms |\n|---|---|")
    for m, n, sizes in ((25, 16_384, (1,)), (25, 16_384, (1, 2)), (4, 16_384, (1, 2)), (2, 30_000, (1, 2))):
        normal = rng.standard_normal((m, n))
        weights = np.exp(-0.3 / m**0.5 * (normal**2).sum(axis=0))
        time_taken = _cost_of_all(rng.standard_normal((m, m)) @ normal, weights / weights.sum(), sizes)
        print(f"| Gaussian, {m} parameters, {n:,} points, regions of sizes {sizes} | {time_taken:.2f} |", flush=True)
    for name, case in CASES.items():
        print(f"| {name}, alone | {_cost_of_all(*case.weighted(16_384, rng, sobol=True), (case.k,)):.2f} |", flush=True)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (accuracy, cost)}
    for name in sys.argv[1:] or studies:
        studies[name]()
