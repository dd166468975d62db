"""Weighted points from a proposal, and the signs of how far to trust them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.stats import qmc

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.inference.derivatives import weighted_moments
from covertrack.tracker.inference.monte_carlo.proposal import Proposal
from covertrack.tracker.inference.monte_carlo.target import Points, Target, samples_of, weights_of
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.records.posterior import Evidence, Samples
from covertrack.tracker.weights import kish_count

# Weights with a Pareto tail of shape 0.5 have no variance, and from 0.7 are of no use (Vehtari et al. 2024).
_LIGHT_TAIL, _HEAVIEST_TAIL = 0.45, 0.65
_LARGEST_WEIGHT = 0.02
_TRUNCATED_AT, _MOST_TRUNCATED = 0.008, 0.035
_EDGE = 0.02  # standard deviations
FEWEST_EFFECTIVE = 1000


class EvenPoints:
    """One scrambled Sobol sequence. Its points fill a few dimensions far more evenly than random ones."""

    def __init__(self, prior: Prior, rng: np.random.Generator) -> None:
        self._sequence = qmc.Sobol(1 + len(prior.parameters), seed=rng)

    def __call__(self, n: int) -> Floats:
        """The next n, off the cube's faces. The first call must ask for a power of two."""
        return np.asarray(self._sequence.random(n) + 2.0**-31)


@dataclass(frozen=True)
class Draws:
    """Points of a posterior.

    Attributes
    ----------
    log_posterior, log_weights : (n,)
        ln(L x prior), and that over the proposal's density.
    n_drawn
        With those that fell outside the prior or were thinned out.
    derived : (n, n_derived)
        If they are known already.
    """

    theta: Floats
    log_posterior: Floats
    log_weights: Floats
    n_drawn: int
    derived: Floats | None = None

    @classmethod
    def of(cls, target: Target, proposal: Proposal, cube: Floats) -> Self:
        theta, log_density = proposal.draw(cube)
        log_posterior = target.log_posterior(theta)
        kept = np.isfinite(log_posterior) & np.isfinite(log_density)
        return cls(theta[kept], log_posterior[kept], log_posterior[kept] - log_density[kept], len(cube))

    def joined(self, other: Self) -> Self:
        return type(self)(
            np.vstack([self.theta, other.theta]),
            np.append(self.log_posterior, other.log_posterior),
            np.append(self.log_weights, other.log_weights),
            self.n_drawn + other.n_drawn,
            None if self.derived is None or other.derived is None else np.vstack([self.derived, other.derived]),
        )

    @cached_property
    def weights(self) -> Floats:
        return weights_of(self.log_weights)

    @cached_property
    def effective(self) -> float:
        return kish_count(self.weights) if len(self.theta) else 0.0

    @property
    def efficiency(self) -> float:
        return self.effective / self.n_drawn

    @cached_property
    def log_evidence(self) -> float:
        return float(self.log_weights.max() - math.log(self.n_drawn * self.weights.max()))

    @property
    def log_evidence_error(self) -> float:
        return math.sqrt(max(1 / self.effective - 1 / self.n_drawn, 0))

    @cached_property
    def tail_shape(self) -> float:
        """Hill's estimate, from the heaviest weights."""
        count = int(2 * math.sqrt(self.effective))
        heaviest = np.partition(self.log_weights, -count)[-count:]
        return float(heaviest.mean() - heaviest[0])

    @property
    def is_sound(self) -> bool:
        """Whether nothing suggests mass that the proposal seldom reaches."""
        return self.effective > 100 and self.weights.max() < _LARGEST_WEIGHT and self.tail_shape < _HEAVIEST_TAIL

    @property
    def is_enough(self) -> bool:
        return self.effective >= FEWEST_EFFECTIVE and self.is_sound

    def is_efficient(self, efficiency: float) -> bool:
        """And sound by a wide margin."""
        return self.efficiency >= efficiency and self.is_sound and self.tail_shape < _LIGHT_TAIL

    def truncated(self) -> Self:
        """Samples that fall short for one or two heavy points, with those cut down if that takes little mass."""
        if self.is_enough or (self.weights - _TRUNCATED_AT).clip(min=0).sum() > _MOST_TRUNCATED:
            return self
        ceiling = self.log_evidence + math.log(_TRUNCATED_AT * self.n_drawn)
        cut = replace(self, log_weights=np.minimum(self.log_weights, ceiling))
        return cut if cut.is_enough else self

    def blended(self, other: Self) -> Self:
        """With those of another proposal, each in proportion to its worth."""
        pair, effective = (self, other), self.effective + other.effective
        shares = [each.effective / effective * (self.n_drawn + other.n_drawn) / each.n_drawn for each in pair]
        first, second = (
            replace(each, log_weights=each.log_weights + math.log(share))
            for each, share in zip(pair, shares, strict=True)
        )
        return first.joined(second)

    def samples(self, prior: Prior) -> Samples:
        evidence = Evidence(self.log_evidence, self.log_evidence_error, "adaptive importance sampling")
        return replace(samples_of(prior, self.theta, self.weights, self.log_posterior), evidence=evidence)

    def thinned(self, most: int, offset: float) -> Self:
        """At most so many points, and far fewer if most are light."""
        rows = thinned(self.weights, 1 / most, offset)
        log_weights = np.maximum(self.log_weights[rows], self.log_evidence + math.log(self.n_drawn / most))
        return type(self)(self.theta[rows], self.log_posterior[rows], log_weights, self.n_drawn)

    def neglects(self, known: Points, proposal: Proposal, log_density: Floats | None = None) -> bool:
        """Whether drawing one of these points would have upset the weights, as a peak that was missed does."""
        log_weights = known.log_posterior - (proposal.log_density(known.theta) if log_density is None else log_density)
        if not len(heavy := known.theta[log_weights > self.log_evidence + math.log(_LARGEST_WEIGHT * self.n_drawn)]):
            return False
        # In some charts the density falls to zero at the prior's very edge, where there is no volume either.
        margins = _EDGE * np.sqrt(weighted_moments(self.theta, self.weights)[1].diagonal())
        low, high = proposal.prior.bounds.T
        return bool(((heavy > low + margins) & (heavy < high - margins)).all(axis=1).any())


@numba.njit(cache=True, nogil=True)
def thinned(weights: NDArray[np.floating], least: float, offset: float) -> Integers:
    """The rows that remain when lighter points are merged, in turn, into points of weight ``least``.

    It is unbiased if ``offset`` is uniform between 0 and 1.
    """
    rows, count, carried = np.empty(len(weights) + 1, dtype=np.int64), 0, offset * least
    for row in range(len(weights)):
        carried += min(weights[row], least)
        rows[count] = row
        kept = carried >= least
        count += kept
        carried -= least * kept
    return rows[:count]
