"""How often a correct pipeline is flagged, by all checks together, and how often it earns "covers"."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import covertrack

N_DATA = 30
X = np.linspace(-1, 1, N_DATA)


def _fitted(seed, n_parameters, count, truths, own_file=False):
    """A polynomial. The observed data are one more draw, and flat priors are too wide to matter."""
    rng, design = np.random.default_rng(seed), np.vander(X, n_parameters)
    prior = {"normal": [0, 1]} if truths == "prior" else {"uniform": [-99, 99]}
    truth = rng.standard_normal(n_parameters) * (truths == "prior")
    simulations = {"file": rng.standard_normal((count, N_DATA))} if own_file else {"count": count, "truths": truths}
    experiment = {
        "name": "correct",
        "seed": seed,
        "data": {"covariance": np.eye(N_DATA), "observed": design @ truth + rng.standard_normal(N_DATA)},
        "model": {"kind": "linear", "design": design},
        "parameters": {f"p{each}": {"prior": prior, "truth": 0} for each in range(n_parameters)},
        "simulations": simulations,
    }
    return lambda store: covertrack.run(experiment, mirror=False, workers=1, store=store).runs[0]


def _ingested(seed, n_parameters, count):
    rng = np.random.default_rng(seed)
    *mocks, observed = rng.standard_normal((count + 1, 1, n_parameters)) + rng.standard_normal(
        (count + 1, 1000, n_parameters)
    )
    options = {"observed": observed, "mirror": False, "workers": 1}
    return lambda store: covertrack.ingest_samples("x/y", mocks, np.zeros(n_parameters), store=store, **options).run


CASES = {
    "2 parameters, one truth, 1,000 simulations": (400, lambda seed: _fitted(seed, 2, 1000, "fixed")),
    "1 parameter, one truth, 30 simulations": (400, lambda seed: _fitted(seed, 1, 30, "fixed")),
    "3 parameters, one truth, 1,000 simulations": (100, lambda seed: _fitted(seed, 3, 1000, "fixed")),
    "2 parameters, truths from the prior, 1,000 simulations": (200, lambda seed: _fitted(seed, 2, 1000, "prior")),
    "2 parameters, spread truths, 1,000 simulations": (200, lambda seed: _fitted(seed, 2, 1000, "spread")),
    "2 parameters, a file of 1,000 simulations": (200, lambda seed: _fitted(seed, 2, 1000, "fixed", own_file=True)),
    "1 parameter, 1,000 ingested mocks": (60, lambda seed: _ingested(seed, 1, 1000)),
    "2 parameters, 30 ingested mocks": (200, lambda seed: _ingested(seed, 2, 30)),
}


def main(share=1.0):
    print("| Correct pipeline | Repeats | Flagged | Covers | Flags |\n|---|---|---|---|---|")
    for name, (repeats, make) in CASES.items():
        repeats, flags, flagged, covers = round(repeats * share), Counter(), 0, 0
        for seed in range(repeats):
            with tempfile.TemporaryDirectory() as folder:
                run = make(seed)(Path(folder) / "store.db")
            raised = [key for key in ("obstacle", "outlier", "remarks") if getattr(run.assessment, key)]
            raised += [run.verdict] * (run.verdict in ("too narrow", "too wide"))
            flags.update(raised)
            flagged, covers = flagged + bool(raised), covers + (run.verdict == "covers")
        print(f"| {name} | {repeats} | {flagged / repeats:.1%} | {covers / repeats:.1%} | {dict(flags)} |", flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
