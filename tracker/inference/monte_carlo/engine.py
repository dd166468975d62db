"""One sampler run for each data set."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covertrack.tracker.inference.likelihoods import BoundLikelihood, bind
from covertrack.tracker.inference.monte_carlo.ensemble import ensemble_samples
from covertrack.tracker.inference.monte_carlo.importance import importance_samples
from covertrack.tracker.inference.monte_carlo.target import TemperedPosterior
from covertrack.tracker.inference.optimiser import peak_near
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.problem import DataSets, Likelihood
from covertrack.tracker.inference.samples.summary import Reference, each_alone, posterior_of, summarise
from covertrack.tracker.records.fits import Fits, Region, standard_regions
from covertrack.tracker.records.posterior import Posterior, Samples

# Effective samples. Those of a Markov chain are far dearer.
_BY_IMPORTANCE, _BY_ENSEMBLE = 5000, 2000
_MORE_FOR_OBSERVED = 4


@dataclass(frozen=True)
class SamplerEngine:
    """Fits any number of parameters. Those not ``measured`` are marginalised, and have only their moments kept."""

    prior: Prior
    likelihood: Likelihood
    measured: Sequence[str]
    releases_gil = False

    @property
    def regions(self) -> tuple[Region, ...]:
        return standard_regions(self.measured, joint=len(self.measured) == len(self.prior.parameters))

    def fit(self, data_sets: DataSets) -> Fits:
        """Each row's result depends on that row and its seed alone."""
        return each_alone(self._fit_one, data_sets, self.prior.parameters, self.regions)

    def fit_observed(self, data_set: DataSets) -> Posterior:
        log_likelihood = bind(self.likelihood, data_set)
        samples = self._sample(log_likelihood, _MORE_FOR_OBSERVED, np.random.default_rng(data_set.seeds[0]))
        posterior = posterior_of(samples, self.prior.parameters, self.regions)
        self._add_peak(posterior.summary, log_likelihood)
        return posterior

    def _fit_one(self, data_set: DataSets) -> Fits:
        log_likelihood = bind(self.likelihood, data_set)
        # The seed itself has drawn this fit's covariance.
        rng = np.random.default_rng([data_set.seeds[0], 1])
        samples = self._sample(log_likelihood, 1, rng)
        truth = height = reference = None
        if data_set.truths is not None:
            truth, height = (
                data_set.truths[0],
                TemperedPosterior(self.prior, log_likelihood).log_posterior(data_set.truths)[0],
            )
        if data_set.references is not None:
            reference = Reference(data_set.references[0], self.prior.widths)
        fits = summarise(samples, self.prior.parameters, truth, rng, height, reference, self.regions)
        self._add_peak(fits, log_likelihood)
        return fits

    def _sample(self, log_likelihood: BoundLikelihood, effort: int, rng: np.random.Generator) -> Samples:
        target = TemperedPosterior(self.prior, log_likelihood)
        quick = importance_samples(target, effort * _BY_IMPORTANCE, rng)
        return quick or ensemble_samples(target, effort * _BY_ENSEMBLE, rng)

    def _add_peak(self, fits: Fits, log_likelihood: BoundLikelihood) -> None:
        """In many dimensions even the best sample lies well below the peak."""
        log_posterior = TemperedPosterior(self.prior, log_likelihood).log_posterior
        fits.best[0], _ = peak_near(log_posterior, self.prior.bounds.T, fits.best[0], fits.sd[0])
        fits.chi2[0] = -2 * log_likelihood(fits.best)[0]
        fits.log_normalisation[0] = log_likelihood.log_normalisation
