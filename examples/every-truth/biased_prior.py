"""Example 3 of Sellentin & Starck (2019), calibrated at every truth. See docs/every-truth.md."""

import numpy as np

import covertrack

DESIGN = np.repeat(np.eye(2), 50, axis=0)
EXPERIMENT = {
    "name": "biased-prior",
    "seed": 1,
    "data": {"observed": DESIGN @ [1, 0] + np.random.default_rng(3).standard_normal(100), "covariance": np.eye(100)},
    "model": {"kind": "linear", "design": DESIGN},
    # With no truth given, the simulations are spread around the observed posterior.
    "parameters": {"p0": {"prior": {"normal": [1.45, 0.1**0.5]}}, "p1": {"prior": {"normal": [1.35, 0.1**0.5]}}},
    "simulations": {"count": 100_000},
}

if __name__ == "__main__":
    for result in (
        covertrack.run(EXPERIMENT),
        covertrack.coverage_map("biased-prior"),
        covertrack.coverage("biased-prior", at={"p0": 0.8, "p1": -0.3}, params=["p0", "p1"]),
        covertrack.tension(EXPERIMENT, {"p0": 0.9, "p1": -0.3}, count=10_000),
    ):
        print(result, end="\n\n")
    print("Figures:", *covertrack.plot("biased-prior"))
