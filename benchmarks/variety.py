"""Experiments unlike the main job, at two sizes, through the API.

The peer is a NumPy grid that is told where the posterior lies, gives the joint credibility alone and stores nothing.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count as counter

import numpy as np

import covertrack
from benchmarks.harness import Case, Cost, time_call

X = np.linspace(-1, 1, 40)
SD = 0.1
COVARIANCE = SD**2 * 0.5 ** abs(np.arange(40)[:, None] - np.arange(40))
# Cells along each axis that give the peer about our accuracy.
CELLS = {1: 1000, 2: 100, 3: 50, 4: 30}
_stores = counter()


def curve(theta: np.ndarray) -> np.ndarray:
    return np.exp(0.5 * theta @ np.polynomial.legendre.legvander(X, theta.shape[1] - 1).T)


def slow_curve(theta: np.ndarray) -> np.ndarray:
    time.sleep(1e-3 * len(theta))
    return curve(theta)


def laplace(theta: np.ndarray, data: np.ndarray) -> np.ndarray:
    return -np.sqrt(1 + ((data - curve(theta)) / SD) ** 2).sum(axis=1)


def _experiment(n: int, dimensions: int, model: Callable, scenarios: list[dict], **tables: object) -> dict:
    return {
        "name": "variety",
        "data": {"covariance": COVARIANCE},
        "model": {"kind": "python", "function": model},
        "parameters": {f"c{axis}": {"prior": {"uniform": [-3, 3]}, "truth": 0.3} for axis in range(dimensions)},
        "simulations": {"count": n},
        "scenarios": scenarios,
    } | tables


def _grid_peer(n: int, dimensions: int, model: Callable, kind: str = "gaussian", repeats: int = 1) -> None:
    rng, truth = np.random.default_rng(1), np.full((1, dimensions), 0.3)
    axes = [np.linspace(-0.5, 1.1, CELLS[dimensions])] * dimensions
    theta = np.vstack([truth, np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, dimensions)])
    offsets, colour = model(theta) - model(truth), np.linalg.cholesky(COVARIANCE)
    whiten, block = np.linalg.inv(colour).T, max(1, 2_000_000 // len(theta))
    for _ in range(repeats):
        whitened = offsets @ whiten
        half_norms = 0.5 * (whitened**2).sum(axis=1)
        for first in range(0, n, block):
            noise = rng.standard_normal((min(block, n - first), len(X)))
            if kind == "bias":
                each = (((offsets - row) * rng.normal(1, 0.25, len(X))) @ whiten for row in noise @ colour.T)
                log_density = np.array([-0.5 * np.einsum("ij,ij->i", residual, residual) for residual in each])
            elif kind == "laplace":
                log_density = np.array([laplace(theta, row) for row in noise @ colour.T + model(truth)])
            else:
                log_density = noise @ whitened.T - half_norms
            density = np.exp(log_density - log_density.max(axis=1, keepdims=True))
            (density * (log_density > log_density[:, :1])).sum(axis=1) / density.sum(axis=1)


def _run(experiment: dict) -> None:
    comparison = covertrack.run(experiment, mirror=False, store=f"{next(_stores)}.db")
    assert not any(run.n_failed for run in comparison.runs)


def cases(quick: bool) -> Iterator[Case]:
    plain = [{"name": "correct"}]
    sweep = [{"name": "scaled", "sweep": {"covariance_scale": np.linspace(0.5, 1.5, 50).tolist()}}]
    redrawn = [{"name": "biased", "bias": {"sigma": 0.25, "redraw": True}}]
    jobs = [
        ("1 parameter", 20_000, 1, curve, plain, {}, {}),
        ("3 parameters", 500, 3, curve, plain, {}, {}),
        ("4 parameters", 100, 4, curve, plain, {}, {}),
        ("A model that takes 1 ms a point", 1_000, 2, slow_curve, plain, {}, {}),
        (
            "A likelihood that is not Gaussian",
            100,
            2,
            curve,
            plain,
            {"likelihood": {"function": laplace}},
            {"kind": "laplace"},
        ),
        ("A B for each simulation", 500, 2, curve, redrawn, {}, {"kind": "bias"}),
        ("50 scenarios", 500, 2, curve, sweep, {}, {"repeats": 50}),
    ]
    _run(_experiment(10, 2, curve, plain))
    for name, usual, dimensions, model, scenarios, tables, peer in jobs:
        for n in (usual,) if quick else (usual, 10 * usual):
            ours = time_call(partial(_run, _experiment(n, dimensions, model, scenarios, **tables)))
            theirs = Cost(time_call(partial(_grid_peer, n, dimensions, model, **peer)).seconds)
            yield Case(f"{name}, {n:,} simulations", ours, "NumPy grid", theirs)
