"""The work that mocks share: a window on their posteriors, an atlas of it, and a pool of its points."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.likelihoods import model_batches
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.monte_carlo.alone import first_proposals
from covertrack.tracker.inference.monte_carlo.atlas import Atlas
from covertrack.tracker.inference.monte_carlo.draws import Draws, EvenPoints, thinned
from covertrack.tracker.inference.monte_carlo.importance import adapted, is_fair, is_good
from covertrack.tracker.inference.monte_carlo.learning import refitted
from covertrack.tracker.inference.monte_carlo.peaks import find_summits, thorough_starts
from covertrack.tracker.inference.monte_carlo.pool import BATCH, Pool
from covertrack.tracker.inference.monte_carlo.proposal import Proposal
from covertrack.tracker.inference.monte_carlo.target import Target, weights_of
from covertrack.tracker.inference.monte_carlo.window import Directions, Quadratic, window_of
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.problem import DataSets, GaussianLikelihood, Mapper
from covertrack.tracker.streams import stream
from covertrack.tracker.weights import kish_count

_TRIAL_BATCHES = 4
# In ln weight below the window's mean.
_NEGLIGIBLE = 9.0
# A pool's proposal is refitted if the trial gives a typical pilot so many samples. The window keeps a share of it.
_FEWEST_TO_REFIT, _WINDOW_SHARE, _REFITS = 300, 0.3, 2
# With more directions than this a pool is dear to reweight, and most likely to predict.
FEW_DIRECTIONS = 16
# A longer data vector is the mark of a model too dear for more than the usual effort.
MANY_DATA = 100


@dataclass(frozen=True)
class _Batches:
    """From points of the unit cube to a batch of a pool, on any worker."""

    proposal: Proposal
    likelihood: GaussianLikelihood
    directions: Directions
    window: Quadratic
    least: float
    measures: Measures | None = None

    def __call__(self, cube: Floats) -> Pool:
        theta, log_density = self.proposal.draw(cube)
        log_ratio = self.proposal.prior.log_density(theta) - log_density
        coefficients = self.directions.coefficients(self.likelihood, theta)
        with np.errstate(invalid="ignore", over="ignore"):
            log_weights = log_ratio - self.window.chi2(coefficients) / 2
        rows = np.flatnonzero(np.isfinite(log_weights) & (log_weights > self.least))
        return Pool(
            self.proposal,
            theta[rows],
            self._derived(theta[rows]),
            log_density[rows],
            log_ratio[rows].astype(np.float32),
            np.ascontiguousarray(coefficients[rows].T, dtype=np.float32),
            (len(rows),),
        )

    def _derived(self, theta: Floats) -> Floats:
        if self.measures is None:
            return np.empty((len(theta), 0))
        derived = np.empty((len(theta), len(self.measures.derived.rules)))
        for rows in model_batches(len(theta), len(self.directions.centre)):
            derived[rows] = self.measures.derive(theta[rows])
        return derived


class Survey:
    """It holds predictions and not likelihoods, so it may serve other data and covariances than its pilots'.

    Raises
    ------
    FitError
        If the window's peaks cannot all be found, or no mixture can follow it.
    """

    def __init__(
        self, prior: Prior, likelihood: GaussianLikelihood, measures: Measures, pilots: DataSets, mapper: Mapper
    ) -> None:
        assert pilots.truths is not None
        self.prior, self._measures = prior, measures
        rng, window = stream(int(pilots.seeds[0]), "survey"), window_of(prior, likelihood, pilots)
        proposal, draws = _mixture_of(Target(prior, window), np.unique(pilots.truths[:8], axis=0), rng)
        typical = draws.theta[rng.permutation(thinned(draws.weights, 1 / 800, 0.5))]
        self.directions = Directions.of(likelihood.model.predict(typical), likelihood.whitener)
        quadratic = self.directions.whitened(window.whitener).quadratic(window.data)
        self.atlas = Atlas.of(proposal, quadratic, partial(self.directions.coefficients, likelihood), rng)
        self._batches = _Batches(proposal, likelihood, self.directions, quadratic, draws.log_evidence - _NEGLIGIBLE)
        self._cube, self._pool = EvenPoints(prior, rng), list[Pool]()
        self.trial = Pool.join(self._next(self._batches, _TRIAL_BATCHES, mapper))
        for _ in range(_REFITS * (len(self.directions.basis) > FEW_DIRECTIONS)):
            if (better := self._refitted(pilots)) is None:
                break
            self._batches = replace(self._batches, proposal=better)
            self.trial = Pool.join(self._next(self._batches, _TRIAL_BATCHES, mapper))

    def pool(self, n_batches: int, mapper: Mapper) -> Pool:
        """The same points, however many were made before."""
        if (lacking := n_batches - sum(len(each.ends) for each in self._pool)) > 0:
            more = self._next(replace(self._batches, measures=self._measures), lacking, mapper)
            self._pool = [Pool.join([*self._pool, *more])]
        return self._pool[0].first(n_batches)

    def _next(self, batches: _Batches, count: int, mapper: Mapper) -> list[Pool]:
        return mapper(batches, (self._cube(BATCH) for _ in range(count)))

    def _refitted(self, pilots: DataSets) -> Proposal | None:
        """To the root mean square of the pilots' posteriors, which gives their weights the least variance."""
        trial, whitened = self.trial, self.directions.whitened(self._batches.likelihood.whitener)
        common, squares, worths = trial.log_ratio - trial.squares(whitened.square) / 2, np.zeros(len(trial.theta)), []
        for data in pilots.data:
            weights = weights_of(common + whitened.quadratic(data).linear.astype(np.float32) @ trial.coefficients)
            squares += weights**2
            worths.append(kish_count(weights))
        if np.median(worths) < _FEWEST_TO_REFIT:
            return None
        window = weights_of(trial.log_ratio - self._batches.window.chi2(trial.coefficients.T.astype(float)) / 2)
        weights = (1 - _WINDOW_SHARE) * np.sqrt(squares) / np.sqrt(squares).sum() + _WINDOW_SHARE * window
        try:
            return refitted(refitted(trial.proposal, trial.theta, weights), trial.theta, weights, split=False)
        except np.linalg.LinAlgError:
            return None


def _mixture_of(window: Target, truths: Floats, rng: np.random.Generator) -> tuple[Proposal, Draws]:
    summits, known = find_summits(window, truths, thorough_starts(window.prior), EvenPoints(window.prior, rng))
    is_done = is_fair if len(window.log_likelihood.data) > MANY_DATA else is_good
    for first in first_proposals(window, summits, rng):
        proposal, draws = adapted(window, first, is_done, EvenPoints(window.prior, rng))
        if draws.is_sound and not draws.neglects(known, proposal):
            return proposal, draws
    raise FitError("no mixture follows the mocks' posteriors")
