"""A linear model of twelve strongly correlated parameters, ten of them nuisance, with closed forms."""

import numpy as np
from scipy import stats

from covertrack.tracker.store.opening import open_store
from covertrack.tracker.store.runs import find_run
from covertrack.tracker.store.simulations import load_simulations

DESIGN = np.random.default_rng(0).standard_normal((40, 12)) @ (np.eye(12) + 0.5 * np.tri(12, k=-1))
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN)


def linear_experiment(count, covariance_scale):
    return {
        "name": "many",
        "data": {"covariance": np.eye(len(DESIGN)), "observed": np.zeros(len(DESIGN))},
        "model": {"kind": "linear", "design": DESIGN},
        "parameters": {f"p{i}": {"prior": {"uniform": [-5, 5]}, "truth": 0, "nuisance": i > 1} for i in range(12)},
        "simulations": {"count": count},
        "scenarios": [{"name": "default", "covariance_scale": covariance_scale}],
    }


def biased_coverage(level, covariance_scale, dimensions):
    return stats.chi2.cdf(covariance_scale * stats.chi2.ppf(level, dimensions), dimensions)


def exact_pair_tails(name, covariance_scale):
    """The tail of the truth in the marginal of p0 and p1, for each simulation of a stored run."""
    store = open_store(None)
    run = find_run(store, name)
    best = (load_simulations(store, run.simulation_set_id, range(run.n)).data @ DESIGN @ COVARIANCE)[:, :2]
    return np.exp(-np.einsum("ni,ij,nj->n", best, np.linalg.inv(covariance_scale * COVARIANCE[:2, :2]), best) / 2)
