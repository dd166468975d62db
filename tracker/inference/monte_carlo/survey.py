"""The work that all the mocks of a run share: its window, an atlas of it, and a pool of points if one can serve."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.inference.likelihoods import BoundGaussian, bind
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.monte_carlo.atlas import Atlas
from covertrack.tracker.inference.monte_carlo.draws import Draws, EvenPoints, thinned
from covertrack.tracker.inference.monte_carlo.importance import THOROUGH, adapted
from covertrack.tracker.inference.monte_carlo.peaks import find_summits, thorough_starts
from covertrack.tracker.inference.monte_carlo.pool import BATCH, GROUP, Pool, Reweighting
from covertrack.tracker.inference.monte_carlo.proposal import Proposal, Singles
from covertrack.tracker.inference.monte_carlo.target import Target, weights_of
from covertrack.tracker.inference.monte_carlo.window import Directions, Quadratic, Whitened, window_of
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.problem import DataSets, GaussianLikelihood
from covertrack.tracker.streams import stream

FEWEST_EFFECTIVE = 1000
_LARGEST_ERROR = 0.08  # of ln L, from the directions left out
_TRIAL_BATCHES, _USUAL_BATCHES, _MOST_BATCHES = 3, 24, 64
# In ln weight below the window's mean.
_NEGLIGIBLE = 9.0


@dataclass(frozen=True)
class Survey:
    """What is known of the model where the mocks' posteriors lie. It does not depend on any one likelihood."""

    directions: Directions
    atlas: Atlas
    pool: Pool | None = None


@dataclass(frozen=True)
class Surveyed:
    """A survey as one likelihood sees it, which may keep only some of the survey's data points."""

    survey: Survey
    likelihood: GaussianLikelihood
    kept: Integers | slice

    @cached_property
    def _whitened(self) -> Whitened:
        return self.survey.directions.whitened(self.likelihood.whitener, self.kept)

    @cached_property
    def _squares(self) -> Singles:
        assert self.survey.pool is not None
        return self.survey.pool.squares(self._whitened.square)

    def quadratic(self, bound: BoundGaussian) -> Quadratic:
        is_usual = bound.whitener is self.likelihood.whitener
        whitened = self._whitened if is_usual else self.survey.directions.whitened(bound.whitener, self.kept)
        return whitened.quadratic(bound.data)

    def reweightings(self, mocks: list[Quadratic]) -> Iterator[Reweighting | None]:
        """For a group of mocks. None where there is no pool, or its ln L would not be accurate."""
        if (pool := self.survey.pool) is None:
            yield from [None] * len(mocks)
            return
        for mock, products in zip(mocks, pool.products(mocks), strict=True):
            squares = self._squares if mock.square is self._whitened.square else pool.squares(mock.square)
            # Single precision leaves an error of about this much.
            rounding = 2e-7 * mock.constant
            is_accurate = math.hypot(mock.error, rounding) < _LARGEST_ERROR
            yield Reweighting(pool, self.likelihood, mock.constant, products, squares) if is_accurate else None

    def worths(self, pilots: DataSets) -> Floats:
        """The effective samples that a batch of the pool gives each pilot."""
        assert self.survey.pool is not None
        n_batches, found = min(len(self.survey.pool.ends), 8), []
        for start in range(0, len(pilots), GROUP):
            bounds = [bind(self.likelihood, pilots, row) for row in range(start, min(start + GROUP, len(pilots)))]
            mocks = [self.quadratic(each) for each in bounds if isinstance(each, BoundGaussian)]
            found += [each.worth(n_batches) if each else 1e-3 for each in self.reweightings(mocks)]
        return np.array(found)


def batches_needed(worths: Floats, wanted: int) -> float:
    """So that the pilots' mean squared error is near that of ``wanted`` samples. The worst twentieth may go elsewhere."""
    served = np.sort(worths)[len(worths) // 20 :]
    return float(max(0.7 * wanted * np.mean(1 / served), FEWEST_EFFECTIVE / served[0]))


def survey_of(prior: Prior, likelihood: GaussianLikelihood, measures: Measures, pilots: DataSets, wanted: int) -> Survey | None:
    """None if no mixture can follow the window. Raises FitError if its peaks cannot all be found."""
    assert pilots.truths is not None
    rng = stream(int(pilots.seeds[0]), "survey")
    window, cube = window_of(prior, likelihood, pilots), EvenPoints(len(prior.parameters), rng)
    target = Target(prior, window)
    summits = find_summits(target, np.unique(pilots.truths[:8], axis=0), thorough_starts(prior), cube)
    proposal, draws = adapted(target, summits.proposal(target), THOROUGH, cube)
    if not draws.is_sound:
        return None
    typical = draws.theta[rng.permutation(thinned(draws.weights, 1 / 800, 0.5))]
    directions = Directions.of(likelihood.model.predict(typical), likelihood.whitener)
    maker = _BatchMaker(likelihood, directions, directions.whitened(window.whitener).quadratic(window.data), proposal, draws.log_evidence, EvenPoints(len(prior.parameters), rng))
    batches = [maker() for _ in range(_TRIAL_BATCHES)]
    trial = Pool.join(batches)
    atlas = Atlas.of(proposal.parts[0], maker.window, trial.theta, weights_of(maker.log_weights(trial)), trial.coefficients.T)
    worths = Surveyed(Survey(directions, atlas, trial), likelihood, slice(None)).worths(pilots)
    if DEBUG: print("worths", np.quantile(worths, [0, .01, .05, .5]), batches_needed(worths, wanted), "rank", len(directions.basis), draws.efficiency)
    if (needed := batches_needed(worths, wanted)) > _MOST_BATCHES:
        return Survey(directions, atlas)
    # A mock that the pool cannot serve costs as much as a hundred that it can.
    generous = min(1.5 * FEWEST_EFFECTIVE / worths.min(), _USUAL_BATCHES)
    batches += [maker() for _ in range(math.ceil(max(needed, generous, 1.3 * wanted / np.median(worths))) - len(batches))]
    return Survey(directions, atlas, Pool.join([replace(each, derived=measures.derive(each.theta)) for each in batches]))

DEBUG = False

@dataclass(frozen=True)
class _BatchMaker:
    likelihood: GaussianLikelihood
    directions: Directions
    window: Quadratic
    proposal: Proposal
    log_evidence: float
    cube: EvenPoints

    def __call__(self) -> Pool:
        theta, log_density = self.proposal.draw(self.cube(BATCH))
        log_ratio = self.proposal.parts[0].chart.prior.log_density(theta) - log_density
        coefficients = self.directions.coefficients(self.likelihood, theta)
        with np.errstate(invalid="ignore", over="ignore"):
            rows = np.flatnonzero(np.isfinite(log_density) & (log_ratio - self.window.chi2(coefficients) / 2 > self.log_evidence - _NEGLIGIBLE))
        single = np.ascontiguousarray(coefficients[rows].T, dtype=np.float32)
        return Pool(theta[rows], np.empty((len(rows), 0)), log_density[rows], log_ratio[rows].astype(np.float32), single, (len(rows),))

    def log_weights(self, pool: Pool) -> Floats:
        return pool.log_ratio - self.window.chi2(pool.coefficients.T.astype(float)) / 2
