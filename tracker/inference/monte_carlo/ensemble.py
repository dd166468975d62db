"""emcee's ensemble sampler, for posteriors of any shape, with its walkers annealed from the prior."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.monte_carlo.target import Target, highest_power, samples_of, weights_of
from covertrack.tracker.inference.samples.evidence import estimate_evidence
from covertrack.tracker.markov.health import effective_samples, split_r_hat
from covertrack.tracker.records.posterior import Samples

_MOST_STAGES = 300
_MOST_STEPS = 16_000
_LARGEST_R_HAT = 1.1


def ensemble_samples(target: Target, wanted: int, rng: np.random.Generator) -> Samples:
    """At least ``wanted`` effective samples, with ln Z where it can be trusted; or FitError."""
    size = len(target.prior.parameters)
    walk = _walk(target, _annealed(target, max(128, 8 * size), rng), rng)
    states: list[Any] = []
    while True:
        states += islice(walk, max(len(states) // 3, 60))
        kept = states[len(states) // 4 :]
        # Each walker's path lies end to end.
        theta = np.stack([each[0] for each in kept], axis=1).reshape(-1, size)
        weights, lengths = np.ones(len(theta)), (len(kept),) * (len(theta) // len(kept))
        effective, r_hat = effective_samples(theta.T, weights, lengths), split_r_hat(theta.T, weights, lengths)
        if effective >= wanted and r_hat <= _LARGEST_R_HAT:
            break
        if (steps := len(states) * _thinning(size)) >= _MOST_STEPS:
            if effective >= wanted / 4 and r_hat <= _LARGEST_R_HAT:
                break
            raise FitError(
                f"the sampler did not converge in {steps:,} steps ({effective:.0f} effective samples, R-hat "
                f"{r_hat:.2f}). The posterior may have separate peaks or be very thin and curved"
            )
    log_posterior = np.stack([each[1] for each in kept], axis=1).ravel()
    samples = replace(samples_of(target.prior, theta, weights, log_posterior), chain_lengths=lengths)
    with suppress(FitError):
        samples = replace(samples, evidence=estimate_evidence(samples))
    return samples


def _annealed(target: Target, n_walkers: int, rng: np.random.Generator) -> Floats:
    """Walkers spread as the posterior is, so that none starts stranded on a minor peak."""
    theta, power = target.prior.draw(20 * n_walkers, rng), 0.0
    for _ in range(_MOST_STAGES):
        log_likelihood = target(theta)[1]
        rest = (1 - power) * log_likelihood
        step = highest_power(0, rest, 0.6 * np.isfinite(rest).sum())
        power, weights = 1.0 if step == 1 else power + step * (1 - power), weights_of(step * rest)
        walkers = theta[rng.choice(len(theta), n_walkers, p=weights)]
        if len(np.unique(walkers, axis=0)) <= 2 * theta.shape[1]:
            raise FitError("the likelihood is zero in nearly all of the prior. Narrow the prior")
        if power == 1:
            return walkers
        theta = np.vstack([each[0] for each in islice(_walk(replace(target, power=power), walkers, rng), 1, 5)])
    raise FitError(f"the sampler did not reach the posterior from the prior in {_MOST_STAGES} stages")


def _thinning(size: int) -> int:
    return max(5, size // 2)


def _walk(target: Target, walkers: Floats, rng: np.random.Generator) -> Iterator[tuple[Floats, Floats]]:
    """The walkers and their ln posterior, every few steps, without end."""
    import emcee

    size = walkers.shape[1]
    # Short steps follow a curved ridge, and a whole difference between two walkers jumps between peaks.
    scales = {2.38 / (2 * size) ** 0.5: 0.4, 0.6 / (2 * size) ** 0.5: 0.25, 1.0: 0.1}
    moves = [(emcee.moves.DEMove(gamma0=scale), share) for scale, share in scales.items()]
    sampler = emcee.EnsembleSampler(
        *walkers.shape,
        target.log_posterior,
        vectorize=True,
        moves=[*moves, (emcee.moves.StretchMove(), 0.25)],
    )
    start = emcee.State(walkers, random_state=np.random.RandomState(rng.integers(2**32)).get_state())
    for state in sampler.sample(
        start, iterations=None, store=False, thin_by=_thinning(size), skip_initial_state_check=True
    ):
        yield state.coords.copy(), state.log_prob.copy()
