"""The work that mocks share: a window on their posteriors, an atlas of it, and a pool of its points."""

from dataclasses import replace
from functools import partial

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.monte_carlo.alone import first_proposals
from covertrack.tracker.inference.monte_carlo.atlas import Atlas
from covertrack.tracker.inference.monte_carlo.draws import Draws, EvenPoints, thinned
from covertrack.tracker.inference.monte_carlo.importance import adapted, is_good
from covertrack.tracker.inference.monte_carlo.peaks import find_summits, thorough_starts
from covertrack.tracker.inference.monte_carlo.pool import BATCH, Pool
from covertrack.tracker.inference.monte_carlo.proposal import Proposal
from covertrack.tracker.inference.monte_carlo.target import Target
from covertrack.tracker.inference.monte_carlo.window import Directions, window_of
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.problem import DataSets, GaussianLikelihood
from covertrack.tracker.streams import stream

_TRIAL_BATCHES = 3
# In ln weight below the window's mean.
_NEGLIGIBLE = 9.0


class Survey:
    """It holds predictions and not likelihoods, so it may serve other data and covariances than its pilots'.

    Raises
    ------
    FitError
        If the window's peaks cannot all be found, or no mixture can follow it.
    """

    def __init__(self, prior: Prior, likelihood: GaussianLikelihood, measures: Measures, pilots: DataSets) -> None:
        assert pilots.truths is not None
        self.prior, self._likelihood, self._measures = prior, likelihood, measures
        rng, window = stream(int(pilots.seeds[0]), "survey"), window_of(prior, likelihood, pilots)
        self._proposal, draws = _mixture_of(Target(prior, window), np.unique(pilots.truths[:8], axis=0), rng)
        typical = draws.theta[rng.permutation(thinned(draws.weights, 1 / 800, 0.5))]
        self.directions = Directions.of(likelihood.model.predict(typical), likelihood.whitener)
        self._window = self.directions.whitened(window.whitener).quadratic(window.data)
        self._least, self._cube = draws.log_evidence - _NEGLIGIBLE, EvenPoints(prior, rng)
        self._batches = [self._next_batch() for _ in range(_TRIAL_BATCHES)]
        self._n_derived = 0
        self.trial = Pool.join(self._batches)
        self.atlas = Atlas.of(self._proposal, self._window, partial(self.directions.coefficients, likelihood), rng)

    def pool(self, n_batches: int) -> Pool:
        """The same points, however many were made before."""
        self._batches += [self._next_batch() for _ in range(n_batches - len(self._batches))]
        while self._n_derived < n_batches:
            batch = self._batches[self._n_derived]
            self._batches[self._n_derived] = replace(batch, derived=self._measures.derive(batch.theta))
            self._n_derived += 1
        return Pool.join(self._batches[:n_batches])

    def _next_batch(self) -> Pool:
        theta, log_density = self._proposal.draw(self._cube(BATCH))
        log_ratio = self.prior.log_density(theta) - log_density
        coefficients = self.directions.coefficients(self._likelihood, theta)
        with np.errstate(invalid="ignore", over="ignore"):
            log_weights = log_ratio - self._window.chi2(coefficients) / 2
        rows = np.flatnonzero(np.isfinite(log_weights) & (log_weights > self._least))
        return Pool(
            self._proposal,
            theta[rows],
            np.empty((len(rows), 0)),
            log_density[rows],
            log_ratio[rows].astype(np.float32),
            np.ascontiguousarray(coefficients[rows].T, dtype=np.float32),
            (len(rows),),
        )


def _mixture_of(window: Target, truths: Floats, rng: np.random.Generator) -> tuple[Proposal, Draws]:
    summits, known = find_summits(window, truths, thorough_starts(window.prior), EvenPoints(window.prior, rng))
    for first in first_proposals(window, summits, rng):
        proposal, draws = adapted(window, first, is_good, EvenPoints(window.prior, rng))
        if draws.is_sound and not draws.neglects(known, proposal):
            return proposal, draws
    raise FitError("no mixture follows the mocks' posteriors")
