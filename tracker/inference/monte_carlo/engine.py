"""The sampler. Each mock takes the cheapest route that passes its checks: the pool, a moved proposal, or its own."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.likelihoods import BoundGaussian, bind, bind_gaussian
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.monte_carlo.alone import sample_alone
from covertrack.tracker.inference.monte_carlo.draws import FEWEST_EFFECTIVE, Draws, EvenPoints
from covertrack.tracker.inference.monte_carlo.importance import grown, importance_sample
from covertrack.tracker.inference.monte_carlo.landmarks import Landmarks
from covertrack.tracker.inference.monte_carlo.least_squares import LeastSquares
from covertrack.tracker.inference.monte_carlo.peaks import find_summits, thorough_starts
from covertrack.tracker.inference.monte_carlo.pool import Reweighting
from covertrack.tracker.inference.monte_carlo.sharing import Shared, shared_work
from covertrack.tracker.inference.monte_carlo.summary import Question
from covertrack.tracker.inference.monte_carlo.target import Points, Target
from covertrack.tracker.inference.optimiser import Optimiser
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.problem import Baseline, DataSets, GaussianLikelihood, Likelihood, differ_in_whitening
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.records.posterior import Samples
from covertrack.tracker.streams import stream

WANTED = 8000
_FEWEST_PILOTS = 8
_MOST_ADDED = 2**14
_FEW_STARTS, _MORE_STARTS = 8, 32
# The climb to a mock's best fit stops when a step gains less than this in ln posterior.
_TOLERANCE = 0.1


@dataclass(frozen=True)
class SamplerEngine:
    """Fits any number of parameters, each mock to about ``wanted`` effective samples. It is picklable.

    Attributes
    ----------
    n_starts, hints
        How hard a mock that is fitted alone searches for peaks, and where the pilots had them.
    """

    prior: Prior
    likelihood: Likelihood
    measures: Measures
    wanted: int = WANTED
    shared: Shared | None = None
    n_starts: int = _MORE_STARTS
    hints: Floats | None = None
    landmarks: Landmarks | None = None
    releases_gil = False

    def prepared(self, pilots: DataSets, baseline: Baseline | None = None) -> Self:
        """For mocks that are distributed as these are."""
        if len(pilots) < _FEWEST_PILOTS:
            return self
        assert pilots.truths is not None
        engine = self
        if isinstance(self.likelihood, GaussianLikelihood):
            engine = replace(
                self, shared=shared_work(self.prior, self.likelihood, self.measures, pilots, baseline, self.wanted)
            )
        if engine.shared and (engine.shared.pool or engine.shared.atlas):
            together = self._together(pilots)
            return replace(engine, landmarks=together and Landmarks.of(together[0], pilots.truths, together[1]))
        target, cube = (
            Target(self.prior, bind(self.likelihood, pilots)),
            EvenPoints(self.prior, stream(int(pilots.seeds[0]), "pilot")),
        )
        with suppress(FitError):
            summits, _ = find_summits(target, pilots.truths[:1], thorough_starts(self.prior), cube)
            return (
                replace(engine, n_starts=_FEW_STARTS)
                if summits.is_lone(target)
                else replace(engine, hints=summits.points[:16])
            )
        return engine

    def fit(self, data_sets: DataSets) -> Fits:
        assert data_sets.truths is not None
        fits, together = self.measures.blank(len(data_sets)), self._together(data_sets)
        heights = together and together[0].log_posterior(data_sets.truths, together[1]).tolist()
        reweightings = self.shared.reweightings(data_sets) if self.shared else [None] * len(data_sets)
        for row, reweighting in enumerate(reweightings):
            try:
                one = data_sets.take(slice(row, row + 1))
                fits.put(np.array([row]), self._fit_one(one, heights[row] if heights else None, reweighting))
            except FitError as error:
                fits.fail(row, str(error))
        if together and len(rows := np.flatnonzero(~fits.failed)):
            squares, shifts, free = together[0], together[1][rows], slice(len(self.prior.parameters))
            if self.landmarks:
                fits.best[rows, free] = self.landmarks.improved(squares, fits.best[rows, free], shifts)
            self._climb(squares.optimiser(_TOLERANCE), fits, rows, shifts)
        return fits

    def _together(self, data_sets: DataSets) -> tuple[LeastSquares, Floats] | None:
        """Where the mocks have one covariance, each call of the model can serve them all."""
        likelihood = self.likelihood
        if not (isinstance(likelihood, GaussianLikelihood) and len(data_sets)) or differ_in_whitening(
            likelihood, data_sets
        ):
            return None
        first = bind_gaussian(likelihood, data_sets, 0)
        return LeastSquares(self.prior, first), (data_sets.data - first.data) @ first.whitener.T

    def _climb(self, optimiser: Optimiser, fits: Fits, rows: Integers, *shifts: Floats) -> None:
        """In many dimensions even the highest sample lies well below the peak."""
        peaks = optimiser.climb(fits.best[rows, : len(self.prior.parameters)], *shifts)
        for place in range(len(rows)):
            optimiser.slide(peaks, place, *(each[place] for each in shifts))
        fits.best[rows] = np.hstack([peaks.points, self.measures.derive(peaks.points)])
        fits.chi2[rows] = -2 * (peaks.values - self.prior.log_density(peaks.points))

    def _fit_one(self, data_set: DataSets, height: float | None, reweighting: Reweighting | None) -> Fits:
        """``height`` is the ln posterior at the truth. Given it, the caller also climbs to the best fit."""
        assert data_set.truths is not None
        # The seed itself has drawn this fit's covariance.
        rng, bound = np.random.default_rng([data_set.seeds[0], 1]), bind(self.likelihood, data_set)
        target = Target(self.prior, bound)
        at_truth = target.log_posterior(data_set.truths) if height is None else np.array([height])
        known = Points.among(data_set.truths, at_truth)
        found: Draws | Samples | None = self._by_shared_work(target, known, reweighting, rng)
        if found is None:
            hints = known.theta if self.hints is None else np.vstack([known.theta, self.hints])
            summits, more = find_summits(target, hints, self.n_starts, EvenPoints(self.prior, rng))
            known = known.plus(more)
            found = sample_alone(target, summits, known, self.wanted, rng)
        fits = Question(self.prior, self.measures, data_set, float(at_truth[0])).answer(found, rng)
        assert found.log_posterior is not None
        sampled = Points(found.theta if isinstance(found, Draws) else found.values, found.log_posterior)
        fits.best[0, : len(self.prior.parameters)] = known.plus(sampled.highest).highest.theta
        fits.log_normalisation[0] = bound.log_normalisation
        if height is None:
            self._climb(target.optimiser(_TOLERANCE), fits, np.arange(1))
        return fits

    def _by_shared_work(
        self, target: Target, known: Points, reweighting: Reweighting | None, rng: np.random.Generator
    ) -> Draws | None:
        pooled = reweighting.draws(self.wanted, rng.random()) if reweighting else None
        if (
            pooled
            and reweighting
            and pooled.neglects(known, reweighting.pool.proposal, reweighting.log_density_at_truth[: len(known.theta)])
        ):
            return None
        if pooled and pooled.is_enough:
            return pooled
        if not (self.shared and self.shared.atlas and isinstance(bound := target.log_likelihood, BoundGaussian)):
            return None
        moved = self.shared.atlas.proposal(self.shared.quadratic(bound))
        if not pooled:
            return importance_sample(target, moved, self.wanted, known, EvenPoints(self.prior, rng))
        # The few mocks that a pool leaves short would cost more than all the rest if they got the usual samples.
        cube = EvenPoints(self.prior, rng)
        more = Draws.of(target, moved, cube(1024))
        for lacking in (1.1 * FEWEST_EFFECTIVE - pooled.effective, FEWEST_EFFECTIVE):
            more = grown(target, moved, more, lacking, _MOST_ADDED, cube)
            if more.effective and pooled.blended(few := more.thinned(3 * FEWEST_EFFECTIVE, rng.random())).is_enough:
                return pooled.blended(replace(few, derived=self.measures.derive(few.theta)))
        return importance_sample(target, moved, FEWEST_EFFECTIVE, known, EvenPoints(self.prior, rng))
