"""A linear model of twelve strongly correlated parameters, ten of them nuisance, with closed forms."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from scipy.linalg import block_diag

from covertrack.tracker.inference.likelihoods import BoundGaussian
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.priors import Prior, Uniform
from covertrack.tracker.inference.problem import CustomLikelihood, DataSets, GaussianLikelihood
from covertrack.tracker.records.fits import standard_regions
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


@dataclass
class Extended:
    """A problem of one or two parameters, and more that the data fix given those: its marginals are unchanged."""

    core: object
    size: int

    def __post_init__(self):
        self.n_core = n = len(self.core.prior.parameters)
        rng, more = np.random.default_rng(self.size), self.size - n
        self.design = np.hstack([0.4 * rng.standard_normal((more, n)), np.eye(more) + np.tri(more, k=-1) / more**0.5])
        constraint = self.core.prior.constraint and (lambda theta: self.core.prior.constraint(theta[:, :n]))
        names = (*self.core.prior.parameters, *(f"p{i}" for i in range(more)))
        self.prior = Prior(names, (*self.core.prior.distributions, *[Uniform(-60, 70)] * more), constraint)
        self.likelihood = GaussianLikelihood(self, block_diag(self.core.covariance, np.eye(more)))
        self.measures = Measures(names, (names, *standard_regions(self.core.prior.parameters)))

    def predict(self, theta):
        return np.hstack([self.core.likelihood.model.predict(theta[:, : self.n_core]), theta @ self.design.T])

    def simulate(self, n, seed):
        core, more = self.core.simulate(n, seed), len(self.design)
        truths = np.hstack([core.truths, np.ones((n, more))])
        rest = truths @ self.design.T + np.random.default_rng([seed, 1]).standard_normal((n, more))
        return DataSets(np.hstack([core.data, rest]), core.seeds, truths)

    def errors(self, fits, data_sets):
        """The rms errors of the core's credibilities, of the joint one, and of ln Z."""
        n_data, more = len(self.core.covariance), len(self.design)
        core = replace(data_sets, data=data_sets.data[:, :n_data], truths=data_sets.truths[:, : self.n_core])
        exact = self.core.exact(core)
        rest = ((data_sets.data[:, n_data:] - data_sets.truths @ self.design.T) ** 2).sum(axis=1)
        joint = []
        for (_, values, at_truth, shares), chi2 in zip(self.core.grids(core), rest, strict=True):
            mass = np.exp(values - values.max()) * shares
            near = mass > 1e-9
            counts, edges = np.histogram(values[near], 400, weights=mass[near] / mass.sum())
            joint.append(counts @ stats.chi2.sf(chi2 + edges[1:] + edges[:-1] - 2 * at_truth, more))
        log_evidence = exact.log_evidence + more * np.log(np.sqrt(2 * np.pi) / 130)
        return {
            "marginals": rms(fits.tail[:, 1:] - exact.tail),
            "joint": rms(fits.tail[:, 0] - joint),
            "ln Z": rms(fits.log_evidence - log_evidence),
            "chi2": rms(fits.chi2 - exact.chi2),
        }


def rms(errors):
    """The worst column's."""
    return float(np.sqrt(np.mean(errors**2, axis=0)).max())


def as_function(likelihood):
    """The same likelihood, of which the engine can know only ln L."""
    return CustomLikelihood(lambda theta, data: BoundGaussian(likelihood, data, likelihood.whitener)(theta))
