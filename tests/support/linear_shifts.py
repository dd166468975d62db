"""Linear models whose shifts and best cuts are known exactly."""

from itertools import combinations, product

import numpy as np

from covertrack.analysis.stats.cut_posteriors import Linearised
from covertrack.analysis.stats.cutting import Chain


def gaussian_fit(design, covariance, data, prior_mean=0.0, prior_sd=np.inf, kept=slice(None)):
    """The posterior's mean and covariance."""
    design, precision = design[kept], np.linalg.inv(covariance[kept][:, kept])
    of_prior = np.ones(design.shape[1]) / np.square(prior_sd)
    posterior = np.linalg.inv(design.T @ precision @ design + np.diag(of_prior))
    return posterior @ (design.T @ precision @ data[kept] + of_prior * prior_mean), posterior


def sigmas(shift, covariance, places):
    if len(places) == 1:
        return shift[places[0]] / np.sqrt(covariance[places[0], places[0]])
    return np.sqrt(shift[places] @ np.linalg.solve(covariance[np.ix_(places, places)], shift[places]))


def random_experiment(size, seed):
    """With normal priors off the truth, a systematic, and a cut. Also each row's exact numbers, by its key."""
    rng, n = np.random.default_rng(seed), 30
    design, names = rng.normal(size=(n, size)) + 0.7 * rng.normal(size=(n, 1)), [f"p{i}" for i in range(size)]
    covariance, truth = 0.5 ** abs(np.subtract.outer(range(n), range(n))), rng.normal(0, 0.3, size)
    systematic = design @ rng.normal(0, 0.2, size) + rng.normal(0, 0.3, n)
    scenarios = {"clean": ({}, 0, slice(None)), "moved": ({"systematic": systematic}, systematic, slice(None))}
    scenarios["cut"] = ({"systematic": systematic, "drop": "1-8"}, systematic, slice(8, None))
    experiment = {
        "name": "linear",
        "measure": names[:2],
        "data": {"covariance": covariance},
        "model": {"kind": "linear", "design": design},
        "parameters": {a: {"prior": {"normal": [0.2, 0.4]}, "truth": b} for a, b in zip(names, truth, strict=True)},
        "scenarios": [{"name": name} | keys for name, (keys, _, _) in scenarios.items()],
    }
    first, exact = gaussian_fit(design, covariance, design @ truth, 0.2, 0.4)[0], {}
    for name, (_, added, kept) in scenarios.items():
        mean, posterior = gaussian_fit(design, covariance, design @ truth + added, 0.2, 0.4, kept)
        same_cut = gaussian_fit(design, covariance, design @ truth, 0.2, 0.4, kept)[0]
        starts = {"mean_shift": first, "peak_shift": first, "offset": truth, "peak_offset": truth, "bias": same_cut}
        for places in ([0], [1], [0, 1]):
            key = (f"linear/{name}", *(names[each] for each in places))
            exact[key] = {f"{what}_sigma": sigmas(mean - each, posterior, places) for what, each in starts.items()}
    return experiment, exact


def worst_error(rows, exact):
    found = {(row["run"], *row["parameters"]): row for row in rows}
    assert found.keys() == exact.keys()
    return max(abs(found[key][name] - value) for key, own in exact.items() for name, value in own.items())


def random_problem(seed, n_chains=4, length=4):
    """Three parameters of which two are measured, and a systematic that is largest at the start of each chain."""
    rng, n = np.random.default_rng(seed), n_chains * length
    slopes, mixing = rng.normal(0.7, 1, (n, 3)), rng.normal(0, 0.15, (n, n))
    systematic = rng.uniform(0.5, 2, n) * np.tile(0.4 ** np.arange(length), n_chains)
    places = [(0,), (1,), *combinations(range(2), 2)]
    columns = np.column_stack([slopes, systematic])
    chains = [Chain(points, np.arange(1, length + 1)) for points in np.arange(n).reshape(n_chains, length)]
    return Linearised(columns, np.eye(n) + mixing @ mixing.T, places, 0.1 * np.eye(3), np.eye(3)[:2]), chains


def exact_cut(problem, chains, depths):
    """The shift and the mean ln sd that are left."""
    kept = np.concatenate([chain.points[depth:] for chain, depth in zip(chains, depths, strict=True)])
    slopes, systematic = problem.columns[:, :-1], problem.columns[:, -1]
    shift, posterior = gaussian_fit(slopes, problem.covariance, systematic, 0, 0.1**-0.5, kept)
    return sigmas(shift, posterior, [0, 1]), np.log(np.diag(posterior)[:2]).mean() / 2


def least_loss(problem, chains, tolerance):
    """By trying every cut."""
    cuts = (exact_cut(problem, chains, each) for each in product(*(range(len(each.points) + 1) for each in chains)))
    return min(loss for shift, loss in cuts if shift <= tolerance)
