"""The accuracy of fits from samples: python -m benchmarks.chains_accuracy [STUDY...]."""

import logging
import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np

import covertrack
from benchmarks.harness import scratch
from tests.support import mock_chains
from tests.support.experiments import paper_coverage
from tests.support.point_densities import CASES, estimates
from tests.support.shapes import SHAPES, getdist_tails, our_tails, rms

LEVELS = [0.68, 0.9, 0.95]


def credibility(repeats: int = 30) -> None:
    """GetDist is told of the edges along the axes, and covertrack of none."""
    logging.disable(logging.WARNING)
    sizes = (500, 2000, 10_000)
    print("| rms error, covertrack / GetDist |", " | ".join(f"{n:,} samples" for n in sizes), "|")
    for seed, (name, shape) in enumerate(SHAPES.items()):
        rng, cells = np.random.default_rng(seed), []
        for n in sizes:
            ours, theirs = [], []
            for _ in range(repeats):
                samples, truths = shape.samples(n, rng), shape.draw(200, rng)
                theirs.append(getdist_tails(samples, truths) - shape.tail(truths))
                ours.append(our_tails(replace(samples, bounds={}), truths) - shape.tail(truths))
            cells.append(f"{rms(ours):.3f} / {rms(theirs):.3f}")
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


def savage_dickey(repeats: int = 50) -> None:
    """Chains of 20,000 steps, which hold about 2,200 effective samples."""
    print("| Null value | rms error of ln B | Median quoted | Within two errors | Largest pull | Refused |")
    for name, case in CASES.items():
        offsets, errors = estimates(case, repeats, 20_000, 0.8)
        pulls = np.abs(offsets / errors)
        sizes = f"{rms(offsets):.3f} | {np.median(errors):.3f} | {np.mean(pulls < 2):.0%} | {pulls.max():.1f}"
        print(f"| {name} | {sizes} | {repeats - len(pulls)} |", flush=True)


def report(run: str, expected: object, exact_tails: np.ndarray) -> None:
    rows = covertrack.coverage(run, levels=LEVELS).rows()[: len(LEVELS)]
    query = f"select tail from marginals where parameters = '{','.join(rows[0]['parameters'])}' order by simulation"
    whole = "select tail from fits order by simulation"
    tails = [row["tail"] for row in covertrack.sql(query).rows() or covertrack.sql(whole).rows()]
    worth = np.median([row["effective_samples"] for row in covertrack.health(run).rows()])
    print(f"{run}: {rows[0]['n']} mocks, {rows[0]['n_failed']} failed, median {worth:.0f} effective samples")
    print(f"  rms error of each mock's credibility: {rms(tails - exact_tails):.4f}")
    for row, known in zip(rows, expected, strict=True):
        print(
            f"  at {row['level']}: {row['coverage']:.3f} ({row['lower']:.3f} to {row['upper']:.3f}); closed form "
            f"{known:.3f}, and {(1 - exact_tails <= row['level']).mean():.3f} on these mocks",
            flush=True,
        )


def real_sampler(name: str, run: Callable[[int, np.ndarray], None], n: int = 100) -> None:
    data = mock_chains.draw_data(n, seed=1)
    with scratch():
        for number, each in enumerate(data):
            run(number, each)
        covertrack.ingest(
            f"{name}/prior", "mocks", truth=mock_chains.TRUTH, names=["a", "b"], burn_in=0.2, mirror=False
        )
        report(f"{name}/prior", paper_coverage("prior", LEVELS), mock_chains.exact_tail(data))


def emcee() -> None:
    real_sampler("emcee", lambda seed, data: mock_chains.run_emcee(f"mocks/mock{seed}.h5", data, seed, steps=1000))


def cobaya() -> None:
    real_sampler("cobaya", lambda seed, data: mock_chains.run_cobaya(f"mocks/mock{seed}", data, seed, rows=2000))


if __name__ == "__main__":
    studies = {study.__name__: study for study in (credibility, savage_dickey, emcee, cobaya)}
    for name in sys.argv[1:] or studies:
        studies[name]()
