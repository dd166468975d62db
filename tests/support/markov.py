"""Markov chains of a unit Gaussian in two parameters, as (steps, chains, parameters)."""

from functools import cache

import numpy as np
from scipy.signal import lfilter


def log_density(values):
    return -(values**2).sum(axis=-1) / 2


def settled_chains(rng, steps, chains=1, correlation=0.9):
    """Each step is worth (1 - correlation) / (1 + correlation) independent draws."""
    kicks = rng.standard_normal((steps, chains, 2))
    kicks[1:] *= (1 - correlation**2) ** 0.5
    return lfilter([1], [1, -correlation], kicks, axis=0)


def metropolis(rng, starts, steps):
    points = [np.array(starts, dtype=float)]
    for kick, luck in zip(rng.standard_normal((steps, len(starts), 2)), rng.random((steps, len(starts))), strict=True):
        accepted = np.log(luck) < log_density(points[-1] + kick) - log_density(points[-1])
        points.append(points[-1] + kick * accepted[:, None])
    return np.array(points[1:])


@cache
def ensemble(centre, radius, steps=600, walkers=32):
    """emcee, started in a ball."""
    import emcee

    start = centre + radius * np.random.default_rng(0).standard_normal((walkers, 2))
    sampler = emcee.EnsembleSampler(walkers, 2, log_density, vectorize=True)
    sampler.run_mcmc(emcee.State(start, random_state=np.random.RandomState(1).get_state()), steps)
    return sampler.get_chain()
