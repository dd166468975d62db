"""Sampling one posterior with no help from any other."""

from collections.abc import Iterator

import numpy as np

from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.monte_carlo.annealing import annealed, envelope, whole_prior
from covertrack.tracker.inference.monte_carlo.draws import Draws, EvenPoints
from covertrack.tracker.inference.monte_carlo.ensemble import ensemble_samples
from covertrack.tracker.inference.monte_carlo.importance import first_size, importance_sample
from covertrack.tracker.inference.monte_carlo.peaks import Summits
from covertrack.tracker.inference.monte_carlo.proposal import Proposal
from covertrack.tracker.inference.monte_carlo.target import Points, Target
from covertrack.tracker.records.posterior import Samples

# Laplace's Gaussians are trusted if they are this efficient, since the posterior then has no long arms.
_NEARLY_GAUSSIAN = 0.55
# A Markov chain's effective samples are far dearer.
_SHARE_BY_ENSEMBLE = 0.25


def first_proposals(target: Target, summits: Summits, rng: np.random.Generator) -> Iterator[Proposal]:
    """Those worth adapting, the cheapest first. Each keeps a Gaussian on every peak."""
    peaks, cube = summits.mixture(target.prior), EvenPoints(target.prior, rng)
    laplace = Proposal((peaks.with_share(0.9), peaks.with_share(0.1)) if len(peaks) > 1 else (peaks,))
    first = Draws.of(target, laplace, cube(first_size(target)))
    if first.is_efficient(_NEARLY_GAUSSIAN):
        yield laplace
    near, everywhere = envelope(target, summits, rng), [(whole_prior(target.prior), False)]
    around = [(near, False), (near, True)] if near else []
    for start, careful in around + everywhere if summits.is_lone(target) else everywhere + around:
        if broad := annealed(target, start, cube, careful):
            yield Proposal((broad.with_share(0.8), peaks.with_share(0.2)))


def sample_alone(
    target: Target, summits: Summits, known: Points, wanted: int, rng: np.random.Generator
) -> Draws | Samples:
    """By importance; or else by a Markov chain, if there is only one peak. Raises FitError."""
    for proposal in first_proposals(target, summits, rng):
        if draws := importance_sample(
            target, proposal, wanted, known, EvenPoints(target.prior, rng), whole_prior(target.prior)
        ):
            return draws
    if not summits.is_lone(target):
        raise FitError(
            "the posterior has separate peaks that could not be weighed against each other. "
            "Narrow the priors, or choose parameters in which the peaks are less thin and curved"
        )
    return ensemble_samples(target, round(_SHARE_BY_ENSEMBLE * wanted), rng)
