"""Chains on mocks of Sellentin & Starck's third example, whose credibilities and coverage have closed forms.

Two means are each measured to a variance of 1/50, and analysed with priors that lie far from the truth.
"""

import logging
import sys
from pathlib import Path

import numpy as np
import pytest

TRUTH = {"a": 1.0, "b": 0.0}
PRIOR_MEAN, PRIOR_VARIANCE, DATA_VARIANCE = np.array([1.45, 1.35]), 0.1, 0.02
VARIANCE = 1 / (1 / PRIOR_VARIANCE + 1 / DATA_VARIANCE)


def draw_data(n, seed=0):
    return np.array([*TRUTH.values()]) + DATA_VARIANCE**0.5 * np.random.default_rng(seed).standard_normal((n, 2))


def posterior_mean(data):
    return VARIANCE * (data / DATA_VARIANCE + PRIOR_MEAN / PRIOR_VARIANCE)


def exact_tail(data):
    return np.exp(-((posterior_mean(data) - [*TRUTH.values()]) ** 2).sum(axis=-1) / (2 * VARIANCE))


def exact_samples(data, n, rng):
    return posterior_mean(data) + VARIANCE**0.5 * rng.standard_normal((n, 2))


def write_getdist(root, values, names=("a", "b"), weights=None, log_posterior=None):
    root = Path(root)
    root.parent.mkdir(parents=True, exist_ok=True)
    weights = np.ones(len(values)) if weights is None else weights
    depth = np.zeros(len(values)) if log_posterior is None else -log_posterior
    np.savetxt(f"{root}_1.txt", np.column_stack([weights, depth, values]), fmt="%15.7E")
    Path(f"{root}.paramnames").write_text("".join(f"{name}\n" for name in names))


def run_cobaya(root, data, seed, rows):
    # Where it finds Numba, Cobaya spends 14 s compiling a routine that it also has in plain Python.
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "numba", None)
        import cobaya.functions

    def likelihood(a, b):
        return -((a - data[0]) ** 2 + (b - data[1]) ** 2) / (2 * DATA_VARIANCE)

    parameters = {
        name: {"prior": {"dist": "norm", "loc": mean, "scale": PRIOR_VARIANCE**0.5}, "proposal": VARIANCE**0.5}
        for name, mean in zip(TRUTH, PRIOR_MEAN.tolist(), strict=True)
    }
    sampler = {"max_samples": rows, "Rminus1_stop": 0, "learn_proposal": False, "seed": seed, "measure_speeds": False}
    handlers, level = logging.root.handlers[:], logging.root.level
    try:
        cobaya.run(
            {"likelihood": {"means": likelihood}, "params": parameters, "sampler": {"mcmc": sampler}},
            output=str(root),
            debug=logging.CRITICAL,
            no_mpi=True,
        )
    finally:
        # Cobaya takes over the root logger.
        logging.root.handlers, logging.root.level = handlers, level


def run_emcee(path, data, seed, steps, walkers=64):
    import emcee

    def log_posterior(theta):
        return -((theta - data) ** 2 / DATA_VARIANCE + (theta - PRIOR_MEAN) ** 2 / PRIOR_VARIANCE).sum(axis=1) / 2

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    start = data + 0.1 * np.random.default_rng(seed).standard_normal((walkers, 2))
    sampler = emcee.EnsembleSampler(walkers, 2, log_posterior, vectorize=True, backend=emcee.backends.HDFBackend(path))
    sampler.run_mcmc(emcee.State(start, random_state=np.random.RandomState(seed).get_state()), steps // 10, thin_by=10)
