"""The whole posterior of one data set, with a more thorough search and more samples than a mock gets."""

from dataclasses import replace

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.likelihoods import bind
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.monte_carlo.alone import sample_alone
from covertrack.tracker.inference.monte_carlo.draws import Draws, EvenPoints
from covertrack.tracker.inference.monte_carlo.peaks import Summits, find_summits, thorough_starts
from covertrack.tracker.inference.monte_carlo.target import Points, Target
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.problem import DataSets, Likelihood
from covertrack.tracker.inference.samples.summary import posterior_of
from covertrack.tracker.records.posterior import Posterior

_WANTED = 20_000
_CLIMBED_AGAIN = 4


def summits_of(prior: Prior, likelihood: Likelihood, data_set: DataSets) -> tuple[Summits, Points]:
    cube = EvenPoints(prior, np.random.default_rng([data_set.seeds[0], 2]))
    return find_summits(
        Target(prior, bind(likelihood, data_set)), np.empty((0, len(prior.parameters))), thorough_starts(prior), cube
    )


def fit_observed(
    prior: Prior, likelihood: Likelihood, measures: Measures, data_set: DataSets, hints: Floats
) -> Posterior:
    """``hints`` are further points to search from. Raises FitError."""
    bound, rng = bind(likelihood, data_set), np.random.default_rng(data_set.seeds[0])
    target, (summits, known) = Target(prior, bound), summits_of(prior, likelihood, data_set)
    summits = summits.with_hints(target, hints)
    found = sample_alone(target, summits, known, _WANTED, rng)
    samples = found.thinned(2 * _WANTED, rng.random()).samples(prior) if isinstance(found, Draws) else found
    posterior = posterior_of(measures.derived.added_to(samples), measures.parameters, measures.regions)
    fits = replace(
        posterior.summary, derived=tuple(measures.derived.rules), derived_truth=measures.blank(1).derived_truth
    )
    optimiser = target.optimiser(tolerance=1e-7)
    peaks = optimiser.climb(np.vstack([fits.best[:, : len(prior.parameters)], summits.points[:_CLIMBED_AGAIN]]))
    optimiser.slide(peaks, highest := int(peaks.values.argmax()))
    best = peaks.points[highest, None]
    fits.best[0] = np.append(best, measures.derive(best))
    fits.chi2[0], fits.log_normalisation[0] = -2 * bound(best)[0], bound.log_normalisation
    return replace(posterior, summary=fits)
