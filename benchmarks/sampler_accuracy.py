"""The sampler against exact answers: python -m benchmarks.sampler_accuracy [SIZE...]."""

import sys

import numpy as np
from threadpoolctl import threadpool_limits

from covertrack.tracker.inference.monte_carlo.engine import SamplerEngine
from tests.support.many_parameters import Extended
from tests.support.posteriors import PROBLEMS

SHAPES = [
    "normal prior far from the data",
    "cut by an edge",
    "in a corner",
    "cut by a constraint",
    "curved",
    "two modes",
    "ring",
    "one parameter barely constrained",
]


def errors(shape: str, size: int, n: int = 60) -> str:
    problem = Extended(PROBLEMS[shape], size)
    engine = SamplerEngine(problem.prior, problem.likelihood, problem.measures).prepared(problem.simulate(256, 10))
    fits = engine.fit(data_sets := problem.simulate(n, 11))
    rows = np.flatnonzero(~fits.failed)
    found = problem.errors(fits.take(rows), data_sets.take(rows))
    failed = f", {len(fits.failures)} failed" if fits.failures else ""
    return f"{max(found['marginals'], found['joint']):.3f} / {found['ln Z']:.3f}{failed}"


if __name__ == "__main__":
    sizes = [int(each) for each in sys.argv[1:]] or [5, 12, 25, 50]
    print("| Posterior |", " | ".join(f"{size} parameters" for size in sizes), "|\n|---" + "|---" * len(sizes) + "|")
    with threadpool_limits(1):
        for shape in SHAPES:
            print(f"| {shape.capitalize()} |", " | ".join(errors(shape, size) for size in sizes), "|", flush=True)
