"""Sampling one posterior with no help from any other."""

from dataclasses import dataclass

import numpy as np

from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.monte_carlo.draws import Draws, EvenPoints
from covertrack.tracker.inference.monte_carlo.ensemble import ensemble_samples
from covertrack.tracker.inference.monte_carlo.importance import explored, importance_sample
from covertrack.tracker.inference.monte_carlo.peaks import Summits
from covertrack.tracker.inference.monte_carlo.target import Points, Target
from covertrack.tracker.records.posterior import Samples

# Laplace's Gaussians are trusted if they are this efficient, since the posterior then has no long arms.
_NEARLY_GAUSSIAN = 0.55
# A Markov chain's effective samples are far dearer.
_SHARE_BY_ENSEMBLE = 0.25


def sample_alone(
    target: Target, summits: Summits, known: Points, wanted: int, rng: np.random.Generator, explore: bool = False
) -> Draws | Samples:
    """By importance, from the peaks; or else by a Markov chain, if there is only one. Raises FitError."""
    start, cube = summits.proposal(target), EvenPoints(target.prior, rng)
    first = None if explore else Draws.of(target, start, cube(2048))
    if first is None or first.efficiency < _NEARLY_GAUSSIAN or not first.is_sound:
        start = explored(target, start, cube)
    known = known.plus(summits.points[:64], summits.values[:64])
    if draws := importance_sample(target, start, wanted, known, EvenPoints(target.prior, rng)):
        return draws
    if not summits.is_lone(target):
        raise FitError(
            "the posterior has separate peaks that could not be weighed against each other. "
            "Narrow the priors, or choose parameters in which the peaks are less thin and curved"
        )
    return ensemble_samples(target, round(_SHARE_BY_ENSEMBLE * wanted), rng)
