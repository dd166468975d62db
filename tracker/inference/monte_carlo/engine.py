"""The sampler. Each mock takes the cheapest route that passes its checks: the pool, a moved proposal, or its own."""

import math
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
from covertrack.tracker.inference.monte_carlo.importance import importance_sample
from covertrack.tracker.inference.monte_carlo.landmarks import Landmarks
from covertrack.tracker.inference.monte_carlo.least_squares import LeastSquares
from covertrack.tracker.inference.monte_carlo.peaks import find_summits, thorough_starts
from covertrack.tracker.inference.monte_carlo.pool import Reweighting
from covertrack.tracker.inference.monte_carlo.sharing import MOST_WANTED, Shared, shared_trial
from covertrack.tracker.inference.monte_carlo.summary import Question
from covertrack.tracker.inference.monte_carlo.survey import MANY_DATA
from covertrack.tracker.inference.monte_carlo.target import Points, Target
from covertrack.tracker.inference.monte_carlo.topping_up import topped_up
from covertrack.tracker.inference.optimiser import Optimiser
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.problem import (
    NO_MEANS,
    DataSets,
    GaussianLikelihood,
    Likelihood,
    Means,
    differ_in_whitening,
)
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.records.posterior import Samples
from covertrack.tracker.streams import stream

_WANTED = 8000
_USUAL_ERROR, _HOPELESS_ERROR = 0.006, 0.04
_SKEWED = 0.4
_WORTH_TUNING = 1.5
_FEWEST_PILOTS, _TRIED = 8, 6
_TOLERANCE = 1e-3  # in ln posterior
_FEW_STARTS, _MORE_STARTS = 8, 32


@dataclass(frozen=True)
class SamplerEngine:
    """Fits any number of parameters, each mock to about ``wanted`` effective samples. It is picklable.

    Attributes
    ----------
    n_starts, hints
        How hard a mock that is fitted alone searches for peaks, and where the pilots had them.
    worst_error
        The rms error of credibilities in the hardest marginal, as far as the pilots show it.
    """

    prior: Prior
    likelihood: Likelihood
    measures: Measures
    wanted: int = _WANTED
    shared: Shared | None = None
    n_starts: int = _MORE_STARTS
    hints: Floats | None = None
    landmarks: Landmarks | None = None
    worst_error: float = math.inf
    releases_gil = False

    def prepared(self, pilots: DataSets, means: Means = NO_MEANS, error: float | None = None) -> Self:
        """For mocks that are distributed as these are. An rms ``error`` of credibilities to aim at rules out a pool."""
        if len(pilots) < _FEWEST_PILOTS:
            return self
        assert pilots.truths is not None
        engine, trial = self, None
        if isinstance(self.likelihood, GaussianLikelihood):
            trial = shared_trial(self.prior, self.likelihood, self.measures, pilots, means, self.wanted)
        if trial and error is None and (pooled := trial.pooled(means.mapper)):
            engine = replace(self, shared=pooled[0], wanted=pooled[1])
        elif trial and (shared := trial.unpooled()).atlas:
            engine = replace(self, shared=shared)._tuned(pilots, error)
        else:
            return self._knowing_peaks(pilots)._tuned(pilots, error)
        together = self._together(pilots)
        return replace(engine, landmarks=together and Landmarks.of(together[0], pilots.truths, together[1]))

    def _knowing_peaks(self, pilots: DataSets) -> Self:
        assert pilots.truths is not None
        target = Target(self.prior, bind(self.likelihood, pilots))
        cube = EvenPoints(self.prior, stream(int(pilots.seeds[0]), "pilot"))
        with suppress(FitError):
            summits, _ = find_summits(target, pilots.truths[:1], thorough_starts(self.prior), cube)
            if summits.is_lone(target):
                return replace(self, n_starts=_FEW_STARTS)
            return replace(self, hints=summits.points[:16])
        return self

    def _tuned(self, pilots: DataSets, error: float | None) -> Self:
        """With as many samples as its marginals need, judged by fitting a few pilots again with far more."""
        most = round(np.clip(MOST_WANTED * MANY_DATA / pilots.data.shape[1], self.wanted, MOST_WANTED))
        if error is None and most < _WORTH_TUNING * self.wanted:
            return self
        table, skewness, generous = [np.full(1, np.nan)], 0.0, replace(self, wanted=MOST_WANTED)
        for row in range(_TRIED):
            with suppress(FitError):
                question, first, _, rng = self._sampled(pilot := pilots.take(slice(row, row + 1)))
                if not (isinstance(first, Draws) and isinstance(second := generous._sampled(pilot, 2)[1], Draws)):
                    return self
                table.append(question.squared_gaps(first, second, rng))
                skewness = max(skewness, question.skewness(second))
        squares = np.ma.masked_invalid(np.broadcast_arrays(*table)).mean(axis=0).filled(np.inf)
        # A marginal that is nearly flat has no sharp contours, whatever the number of samples.
        curable = squares[squares < _HOPELESS_ERROR**2]
        needed = self.wanted * curable.mean() / (error or _USUAL_ERROR) ** 2 if len(curable) else 0
        # Among skewed marginals a few are far harder than the rest, and so few pilots would miss them.
        wanted = most if error is None and skewness > _SKEWED else round(np.clip(needed, self.wanted, most))
        return replace(self, wanted=wanted, worst_error=math.sqrt(squares.max(initial=0) * self.wanted / wanted))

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
            starts = fits.best[rows, None, free]
            if self.landmarks:
                starts = self.landmarks.starts(squares, starts, shifts)[:, : 1 if self._is_thrifty else None]
            self._climb(squares.optimiser(0.1 if self._is_thrifty else _TOLERANCE), fits, rows, starts, shifts)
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

    @property
    def _is_thrifty(self) -> bool:
        """Whether a thorough climb would cost more than the rest of a mock's fit."""
        return bool(self.shared and self.shared.pool and self.wanted < _WANTED)

    def _climb(self, optimiser: Optimiser, fits: Fits, rows: Integers, starts: Floats, *shifts: Floats) -> None:
        """From ``starts`` (n, m, k). In many dimensions even the highest sample lies well below the peak."""
        n, m, k = starts.shape
        peaks = optimiser.climb(starts.reshape(-1, k), *(each.repeat(m, axis=0) for each in shifts))
        highest = m * np.arange(n) + peaks.values.reshape(n, m).argmax(axis=1)
        for place, index in enumerate(highest.tolist()):
            optimiser.slide(peaks, index, *(each[place] for each in shifts))
        best = peaks.points[highest]
        fits.best[rows] = np.hstack([best, self.measures.derive(best)])
        fits.chi2[rows] = -2 * (peaks.values[highest] - self.prior.log_density(best))

    def _fit_one(self, data_set: DataSets, height: float | None, reweighting: Reweighting | None) -> Fits:
        """``height`` is the ln posterior at the truth. Given it, the caller also climbs to the best fit."""
        question, found, known, rng = self._sampled(data_set, 1, height, reweighting)
        fits, target = question.answer(found, rng), question.target
        assert found.log_posterior is not None
        sampled = Points(found.theta if isinstance(found, Draws) else found.values, found.log_posterior)
        fits.best[0, : len(self.prior.parameters)] = start = known.plus(sampled.highest).highest.theta
        fits.log_normalisation[0] = target.log_likelihood.log_normalisation
        if height is None:
            self._climb(target.optimiser(_TOLERANCE), fits, np.arange(1), start[None])
        return fits

    def _sampled(
        self, data_set: DataSets, attempt: int = 1, height: float | None = None, reweighting: Reweighting | None = None
    ) -> tuple[Question, Draws | Samples, Points, np.random.Generator]:
        assert data_set.truths is not None
        # The seed itself has drawn this fit's covariance.
        rng = np.random.default_rng([data_set.seeds[0], attempt])
        target = Target(self.prior, bind(self.likelihood, data_set))
        at_truth = target.log_posterior(data_set.truths) if height is None else np.array([height])
        known = Points.among(data_set.truths, at_truth)
        found: Draws | Samples | None = self._by_shared_work(target, known, reweighting, rng)
        if found is None:
            hints = known.theta if self.hints is None else np.vstack([known.theta, self.hints])
            summits, more = find_summits(target, hints, self.n_starts, EvenPoints(self.prior, rng))
            known = known.plus(more)
            found = sample_alone(target, summits, known, self.wanted, rng)
        return Question(target, self.measures, data_set, float(at_truth[0])), found, known, rng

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
        if pooled and (pooled := pooled.truncated() if self._is_thrifty else pooled).is_enough:
            return pooled
        if not (self.shared and self.shared.atlas and isinstance(bound := target.log_likelihood, BoundGaussian)):
            return None
        moved = self.shared.atlas.proposal(self.shared.quadratic(bound))
        if pooled and (enough := topped_up(target, self.measures, pooled, moved, rng)):
            return enough
        # The few mocks that a pool leaves short would cost more than all the rest if they got the usual samples.
        wanted = FEWEST_EFFECTIVE if pooled and self._is_thrifty else self.wanted
        return importance_sample(target, moved, wanted, known, EvenPoints(self.prior, rng))
