"""TARP with its band beside the tarp package's bootstrap, and the sampler engine beside emcee."""

import io
from collections.abc import Iterator
from contextlib import redirect_stderr

import numpy as np

import covertrack
from benchmarks.harness import Case, Cost, time_call
from covertrack.tracker.experiment.planning import plan_run
from covertrack.tracker.inference.monte_carlo.engine import SamplerEngine
from covertrack.tracker.markov.health import effective_samples
from tests.support.many_parameters import COVARIANCE, DESIGN, linear_experiment


def tarp_with_band(n: int) -> Case:
    import tarp

    rng = np.random.default_rng(0)
    samples, truths = rng.standard_normal((2000, n, 6)), rng.standard_normal((n, 6))
    ours = time_call(lambda: covertrack.diagnose_samples(samples, truths, from_prior=True), repeats=3)
    with redirect_stderr(io.StringIO()):
        peer = time_call(lambda: tarp.get_tarp_coverage(samples, truths, bootstrap=True, norm=True))
    return Case(f"TARP and SBC with bands, {n:,} x 2,000 x 6", ours, "tarp, 100 bootstraps", peer, target=10)


def twelve_parameters(n: int) -> Case:
    import emcee

    planned = plan_run(linear_experiment(n, 1))
    engine = SamplerEngine(planned.assumptions.prior, planned.assumptions.likelihood, planned.measured)
    data_sets = planned.assumptions.data_sets(planned.source(range(n)))
    ours = time_call(lambda: engine.fit(data_sets), repeats=2)

    # The peer starts from exact samples, so it needs no burn-in, and is charged for 5,000 effective samples.
    start = np.random.default_rng(0).multivariate_normal(np.zeros(12), COVARIANCE, 64)
    sampler = emcee.EnsembleSampler(
        64, 12, lambda theta: -((theta @ DESIGN.T) ** 2).sum(axis=1) / 2, vectorize=True, moves=emcee.moves.DEMove()
    )
    peer = time_call(lambda: sampler.run_mcmc(start, 3000))
    worth = effective_samples(sampler.get_chain().T.reshape(12, -1), np.ones(64 * 3000), [3000] * 64)
    return Case("one fit of 12 parameters", Cost(ours.seconds / n), "emcee", Cost(peer.seconds * 5000 / worth))


def cases(quick: bool) -> Iterator[Case]:
    yield tarp_with_band(200 if quick else 1000)
    yield twelve_parameters(5 if quick else 20)
