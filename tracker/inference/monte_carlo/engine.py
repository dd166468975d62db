"""The engine for more parameters than a lattice can hold: each mock takes the cheapest route that passes its checks."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.likelihoods import BoundGaussian, BoundLikelihood, bind
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.monte_carlo.draws import Draws, EvenPoints
from covertrack.tracker.inference.monte_carlo.importance import explored, importance_sample
from covertrack.tracker.inference.monte_carlo.least_squares import LeastSquares
from covertrack.tracker.inference.monte_carlo.peaks import find_summits, thorough_starts
from covertrack.tracker.inference.monte_carlo.pool import GROUP, Reweighting
from covertrack.tracker.inference.monte_carlo.summary import summary_of
from covertrack.tracker.inference.monte_carlo.survey import FEWEST_EFFECTIVE, Surveyed, survey_of
from covertrack.tracker.inference.monte_carlo.target import Target
from covertrack.tracker.inference.monte_carlo.window import Quadratic
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.problem import DataSets, GaussianLikelihood, Likelihood
from covertrack.tracker.records.fits import Fits

WANTED = 8000
from collections import Counter
ROUTES = Counter()


@dataclass(frozen=True)
class SamplerEngine:
    prior: Prior
    likelihood: Likelihood
    measures: Measures
    surveyed: Surveyed | None = None
    wanted: int = WANTED
    releases_gil = False

    @classmethod
    def of(cls, prior: Prior, likelihood: Likelihood, measures: Measures, pilots: DataSets, wanted: int = WANTED) -> Self:
        surveyed = None
        if isinstance(likelihood, GaussianLikelihood) and len(pilots) >= 8:
            with suppress(FitError):
                if survey := survey_of(prior, likelihood, measures, pilots, wanted):
                    surveyed = Surveyed(survey, likelihood, slice(None))
        return cls(prior, likelihood, measures, surveyed, wanted)

    def fit(self, data_sets: DataSets) -> Fits:
        groups = (data_sets.take(slice(start, start + GROUP)) for start in range(0, len(data_sets), GROUP))
        return Fits.join([self.measures.blank(0), *map(self._fit_group, groups)])

    def _fit_group(self, data_sets: DataSets) -> Fits:
        fits, n = self.measures.blank(len(data_sets)), len(data_sets)
        bounds = [bind(self.likelihood, data_sets, row) for row in range(n)]
        mocks = [self.surveyed.quadratic(each) for each in bounds] if self.surveyed else [None] * n
        reweightings = self.surveyed.reweightings(mocks) if self.surveyed else [None] * n
        for row, (bound, mock, reweighting) in enumerate(zip(bounds, mocks, reweightings, strict=True)):
            try:
                fits.put(np.array([row]), self._fit_one(data_sets.take(slice(row, row + 1)), bound, mock, reweighting))
            except FitError as error:
                fits.fail(row, str(error))
        rows = np.flatnonzero(~fits.failed)
        size = len(self.prior.parameters)
        if len(rows) and isinstance(first := bounds[0], BoundGaussian):
            shifts = (data_sets.data[rows] - first.data) @ first.whitener.T
            peaks = LeastSquares(self.prior, first).optimiser(0.1).climb(fits.best[rows, :size], shifts)
            fits.best[rows] = np.hstack([peaks.points, self.measures.derive(peaks.points)])
            fits.chi2[rows] = -2 * (peaks.values - self.prior.log_density(peaks.points))
        return fits

    def _fit_one(self, data_set: DataSets, bound: BoundLikelihood, mock: Quadratic | None, reweighting: Reweighting | None) -> Fits:
        # The seed itself has drawn this fit's covariance.
        rng, target = np.random.default_rng([data_set.seeds[0], 1]), Target(self.prior, bound)
        draws = reweighting.draws(self.wanted, rng.random()) if reweighting else None
        route = "pool"
        if draws is None or draws.effective < FEWEST_EFFECTIVE or not draws.is_sound:
            draws, size = None, len(self.prior.parameters)
            if mock is not None:
                route = "moved"
                draws = importance_sample(target, self.surveyed.survey.atlas.proposal(mock), self.wanted if reweighting is None else FEWEST_EFFECTIVE, EvenPoints(size, rng))
            if draws is None:
                route = "own"
                cube = EvenPoints(size, rng)
                start = find_summits(target, data_set.truths, 8, cube).proposal(target)
                first = Draws.of(target, start, cube(2048))
                if not (first.efficiency > 0.5 and first.is_sound):
                    route = "explored"
                    start = explored(target, start, cube)
                draws = importance_sample(target, start, self.wanted, EvenPoints(size, rng))
            if draws is None:
                ROUTES["failed"] += 1
                raise FitError("no")
        ROUTES[route] += 1
        height = target.log_posterior(data_set.truths)[0] if self.measures.blank(0).joint else math.nan
        return summary_of(draws, self.prior, self.measures, data_set, height, rng)
