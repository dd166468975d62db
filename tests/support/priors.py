"""Linear models under SciPy's priors and correlated ones, with their posteriors by quadrature or in closed form."""

import numpy as np
from scipy import stats

from covertrack.tracker.experiment.planning import plan_run
from covertrack.tracker.running.fitting import fit_job

MEAN, COVARIANCE = np.array([0.5, -0.3, 0.2]), np.array([[1.0, 0.6, -0.3], [0.6, 0.8, 0.1], [-0.3, 0.1, 0.5]])


def shaped(prior, observed=1.0, error=0.5, size=1, **tables):
    """The first datum measures a. Each other one measures a nuisance, with unit error and a unit normal prior."""
    nuisances = {f"n{i}": {"prior": {"normal": [0, 1]}, "nuisance": True, "truth": 0} for i in range(size - 1)}
    return {
        "name": "shaped",
        "data": {"observed": [observed] + [0.5] * (size - 1), "covariance": np.diag([error**2] + [1] * (size - 1))},
        "model": {"kind": "linear", "design": np.eye(size)},
        "parameters": {"a": {"prior": prior, "truth": observed}, **nuisances},
    } | tables


def frozen(prior):
    return getattr(stats, prior["scipy"])(**{key: value for key, value in prior.items() if key != "scipy"})


def by_quadrature(distribution, data, error, truth=0.0):
    """ln Z and the truth's tail in `shaped`, over cells that hold their exact prior mass."""
    edges = np.r_[distribution.ppf(np.linspace(0, 1, 4001)), data[0] + error * np.linspace(-8, 8, 4001)]
    edges = np.unique(edges[np.isfinite(edges)].clip(*distribution.support()))
    points = np.r_[truth, (edges[1:] + edges[:-1]) / 2]
    log_likelihood = stats.norm.logpdf(data[0], points, error)
    mass, heights = np.diff(distribution.cdf(edges)) * np.exp(log_likelihood[1:]), distribution.logpdf(points)
    heights += log_likelihood
    log_evidence = np.log(mass.sum()) + stats.norm.logpdf(data[1:], 0, 2**0.5).sum()
    return log_evidence, mass[heights[1:] < heights[0]].sum() / mass.sum()


def correlated(size=3, **tables):
    """Unit errors on each parameter. The first three have a correlated prior, and the others unit normal ones."""
    others = {f"n{i}": {"prior": {"normal": [0, 1]}, "nuisance": True} for i in range(size - 3)}
    return {
        "name": "tied",
        "data": {"observed": np.linspace(1.2, -0.4, size), "covariance": np.eye(size)},
        "model": {"kind": "linear", "design": np.eye(size)},
        "parameters": {"a": {}, "b": {}, "c": {"nuisance": True}, **others},
        "correlated_priors": [{"parameters": ["a", "b", "c"], "mean": MEAN, "covariance": COVARIANCE}],
    } | tables


def gaussian_prior(size, fixed=None):
    """The mean and covariance of all in `correlated`, given that a is ``fixed``."""
    mean, covariance = np.pad(MEAN, (0, size - 3)), np.eye(size)
    covariance[:3, :3] = COVARIANCE
    if fixed is None:
        return mean, covariance
    slope = covariance[0] / covariance[0, 0]
    return mean + slope * (fixed - mean[0]), covariance - np.outer(slope, covariance[0])


def gaussian_posterior(mean, covariance, data):
    """Its mean, its covariance and ln Z."""
    total = covariance + np.eye(len(mean))
    gain = covariance @ np.linalg.inv(total)
    return mean + (data - mean) @ gain.T, gain, stats.multivariate_normal(mean, total).logpdf(data)


def fitted(experiment, count, scenario=None):
    """The engine's name, the first simulations and their fits, with no store."""
    planned = plan_run(experiment, scenario)
    simulations = planned.source(range(count))
    fits = fit_job(planned, lambda: simulations)(simulations)
    assert not fits.failures
    return planned.engine.name, simulations, fits
