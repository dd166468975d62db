"""A pipeline that knows nothing of covertrack: python fit.py DATA_FILE OUTPUT_FOLDER SEED."""

import sys
from pathlib import Path

import emcee
import numpy as np

data, output, seed = np.loadtxt(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])


def log_posterior(theta):
    # The priors lie far from the truth, as in the third example of Sellentin & Starck (2019).
    return -((theta - data) ** 2 / 0.02 + (theta - [1.45, 1.35]) ** 2 / 0.1).sum(axis=1) / 2


random = np.random.RandomState(seed)
start = emcee.State(data + 0.1 * random.standard_normal((64, 2)), random_state=random.get_state())
backend = emcee.backends.HDFBackend(output / "chain.h5")
emcee.EnsembleSampler(64, 2, log_posterior, vectorize=True, backend=backend).run_mcmc(start, 100, thin_by=10)
