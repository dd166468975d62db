"""Weighted samples, and the observed data's posterior kept whole."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from covertrack.tracker.arrays import Floats
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.fits import Fits, Region


@dataclass(frozen=True)
class Evidence:
    """ln Z, its error where known, and where both came from."""

    log_evidence: float
    error: float | None
    origin: str


@dataclass(frozen=True)
class Samples:
    """Weighted points of a posterior, from any sampler or engine.

    Attributes
    ----------
    values, weights : (n, n_names) and (n,)
        Weights are not negative, and have any normalisation.
    log_likelihood, log_posterior : (n,)
        ln L, and ln(L x prior) as the producer normalises it, where the source gives them.
    chain_lengths
        Rows in each Markov chain, which lie end to end in time order. Empty for other samples.
    bounds
        Hard prior limits, by name; infinite on an open side.
    derived
        The names that were not sampled.
    notes
        What the user should know about how these were read.
    failure
        Why they describe no posterior, as when a chain never settles. Empty if nothing is known against them.
    """

    names: tuple[str, ...]
    values: Floats
    weights: Floats
    log_likelihood: Floats | None = None
    log_posterior: Floats | None = None
    chain_lengths: tuple[int, ...] = ()
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    derived: tuple[str, ...] = ()
    evidence: Evidence | None = None
    notes: tuple[str, ...] = ()
    failure: str = ""

    @property
    def columns(self) -> dict[str, Floats]:
        return dict(zip(self.names, self.values.T, strict=True))


@dataclass(frozen=True)
class Posterior:
    """The posterior of the observed data.

    Attributes
    ----------
    summary
        One row. Whatever needs a truth is NaN.
    densities
        Each marginal of one or two parameters.
    samples
        Weighted points that integrate smooth functions over the joint posterior.
    """

    summary: Fits
    densities: Mapping[Region, Density]
    samples: Samples
