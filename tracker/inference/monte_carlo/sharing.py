"""Which shared work can serve a run's mocks, as its pilots show."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.likelihoods import BoundGaussian, bind_gaussian
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.monte_carlo.atlas import Atlas
from covertrack.tracker.inference.monte_carlo.draws import FEWEST_EFFECTIVE, Draws, EvenPoints
from covertrack.tracker.inference.monte_carlo.pool import GROUP, Pool, Reweighting
from covertrack.tracker.inference.monte_carlo.proposal import Singles
from covertrack.tracker.inference.monte_carlo.survey import FEW_DIRECTIONS, Survey
from covertrack.tracker.inference.monte_carlo.target import Target
from covertrack.tracker.inference.monte_carlo.window import Directions, Quadratic, Whitened
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.problem import Baseline, DataSets, GaussianLikelihood, Mapper, Means
from covertrack.tracker.streams import stream

_LARGEST_ERROR = 0.08  # of ln L, from the directions left out and from single precision
_USUAL_BATCHES, _MOST_BATCHES = 28, 64
_THRIFTY_WANTED, MOST_WANTED = 5000, 40_000
# A moved proposal below the first efficiency is no better than starting from the peak.
_POOR, _GOOD = 0.08, 0.3


@dataclass(frozen=True)
class Shared:
    """A survey as one likelihood sees it, which may keep only some of the survey's data points."""

    likelihood: GaussianLikelihood
    kept: Integers | slice
    directions: Directions
    atlas: Atlas | None
    pool: Pool | None

    @cached_property
    def _whitened(self) -> Whitened:
        return self.directions.whitened(self.likelihood.whitener, self.kept)

    @cached_property
    def _squares(self) -> Singles:
        assert self.pool is not None
        return self.pool.squares(self._whitened.square)

    def reweightings(self, data_sets: DataSets) -> Iterator[Reweighting | None]:
        """None where there is no pool, or its ln L would not be accurate."""
        if (pool := self.pool) is None:
            yield from [None] * len(data_sets)
            return
        assert data_sets.truths is not None
        prior = pool.proposal.prior
        for start in range(0, len(data_sets), GROUP):
            rows = range(start, min(start + GROUP, len(data_sets)))
            mocks = [self.quadratic(bind_gaussian(self.likelihood, data_sets, row)) for row in rows]
            # Outside the prior a truth has no posterior, and needs no density.
            truths = np.where(prior.allows(data_sets.truths[rows])[:, None], data_sets.truths[rows], pool.theta[0])
            at_truths = pool.proposal.log_density(truths)[:, None]
            for mock, products, at_truth in zip(mocks, pool.products(mocks), at_truths, strict=True):
                squares = self._squares if mock.square is self._whitened.square else pool.squares(mock.square)
                is_accurate = math.hypot(mock.error, 2e-7 * mock.constant) < _LARGEST_ERROR
                yield (
                    Reweighting(pool, self.likelihood, mock.constant, products, squares, at_truth)
                    if is_accurate
                    else None
                )

    def quadratic(self, bound: BoundGaussian) -> Quadratic:
        is_usual = not self.likelihood.redraw and np.array_equal(
            bound.whitener.diagonal(), self.likelihood.whitener.diagonal()
        )
        return (self._whitened if is_usual else self.directions.whitened(bound.whitener, self.kept)).quadratic(
            bound.data
        )


@dataclass(frozen=True)
class Trial:
    """How a survey does on the pilots.

    Attributes
    ----------
    worths
        The effective samples that one batch of its pool gives each, the fewest first.
    efficiency
        That of its moved proposals, for the median of a few.
    """

    survey: Survey
    shared: Shared
    worths: Floats
    efficiency: float
    wanted: int

    @classmethod
    def of(
        cls, survey: Survey, likelihood: GaussianLikelihood, kept: Integers | slice, pilots: DataSets, wanted: int
    ) -> Self:
        shared, prior = Shared(likelihood, kept, survey.directions, survey.atlas, survey.trial), survey.prior
        worths = [each.worth(len(survey.trial.ends)) if each else 1e-3 for each in shared.reweightings(pilots)]
        cube, efficiencies = EvenPoints(prior, stream(int(pilots.seeds[0]), "trial")), []
        for row in range(5):
            bound = bind_gaussian(likelihood, pilots, row)
            proposal = survey.atlas.proposal(shared.quadratic(bound))
            efficiencies.append(Draws.of(Target(prior, bound), proposal, cube(1024)).efficiency)
        return cls(survey, shared, np.sort(worths), float(np.median(efficiencies)), wanted)

    @property
    def batches_needed(self) -> float:
        """For a mean squared error near that of ``wanted`` samples. The worst twentieth may go elsewhere."""
        served = self.worths[len(self.worths) // 20 :]
        return float(max(0.7 * self.wanted * np.mean(1 / served), FEWEST_EFFECTIVE / served[0]))

    def unpooled(self) -> Shared:
        return replace(self.shared, atlas=self.survey.atlas if self.efficiency > _POOR else None, pool=None)

    def pooled(self, mapper: Mapper) -> tuple[Shared, int] | None:
        """With a pool, and the effective samples that it can give a typical mock cheaply."""
        if self.batches_needed > _MOST_BATCHES:
            return None
        typical = float(np.median(self.worths))
        is_cheap = len(self.shared.directions.basis) <= FEW_DIRECTIONS
        wanted = round(np.clip(_MOST_BATCHES * typical, self.wanted, MOST_WANTED)) if is_cheap else _THRIFTY_WANTED
        # A mock that the pool cannot serve costs as much as a hundred that it can.
        generous = max(1.5 * FEWEST_EFFECTIVE / self.worths[0], 1.3 * wanted / typical)
        n_batches = max(self.batches_needed, min(generous, _MOST_BATCHES if is_cheap else _USUAL_BATCHES))
        return replace(self.unpooled(), pool=self.survey.pool(math.ceil(n_batches), mapper)), wanted


def shared_trial(
    prior: Prior,
    likelihood: GaussianLikelihood,
    measures: Measures,
    pilots: DataSets,
    means: Means,
    wanted: int,
) -> Trial | None:
    """From the survey that the experiment's scenarios have in common, if it serves these mocks; or from their own."""
    with suppress(FitError):
        if (baseline := means.baseline) is not None:
            trial = Trial.of(
                _common_survey(prior, measures, pilots, baseline, means.mapper),
                likelihood,
                baseline.kept,
                pilots,
                wanted,
            )
            # Where no pool could serve even the typical mock, a survey of its own would bring none either.
            is_hopeless = np.median(trial.worths) * 4 * _MOST_BATCHES < wanted and trial.efficiency > _GOOD
            if trial.batches_needed <= 1.5 * _USUAL_BATCHES or is_hopeless:
                return trial
    with suppress(FitError):
        return Trial.of(
            Survey(prior, likelihood, measures, pilots, means.mapper), likelihood, slice(None), pilots, wanted
        )
    return None


def _common_survey(prior: Prior, measures: Measures, pilots: DataSets, baseline: Baseline, mapper: Mapper) -> Survey:
    """For mocks with no fault at the pilots' truths. So it is the same whichever scenario asks for it first."""
    assert pilots.truths is not None
    pilots = pilots.take(np.flatnonzero(prior.allows(pilots.truths)))
    assert pilots.truths is not None
    if len(pilots) < 8:
        raise FitError("the truths lie outside the prior")
    if (key := digest(baseline.identity, pilots.truths)) not in baseline.shelf:
        likelihood, rng = baseline.likelihood, stream(int(pilots.seeds[0]), "baseline")
        noise = (
            rng.standard_normal((len(pilots), len(likelihood.covariance))) @ np.linalg.cholesky(likelihood.covariance).T
        )
        faultless = DataSets(likelihood.model.predict(pilots.truths) + noise, pilots.seeds, pilots.truths)
        baseline.shelf.clear()
        baseline.shelf[key] = Survey(prior, likelihood, measures, faultless, mapper)
    survey: Survey = baseline.shelf[key]
    return survey
