"""Weighted samples, and the observed data's posterior kept whole."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from covertrack.tracker.arrays import Floats
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.fits import Fits, Region

# Those of five parameters.
_FEW_PAIRS = 10


@dataclass(frozen=True)
class Evidence:
    """ln Z, its error where known, and where both came from."""

    log_evidence: float
    error: float | None
    origin: str


@dataclass(frozen=True)
class RecordedPrior:
    """What a sampler's files say of its prior.

    Attributes
    ----------
    tables
        Each parameter's own prior, as an experiment file writes it. It is cut to the samples' ``bounds``.
    cuts
        Inequalities that cut it further. The sampler did not renormalise it for them.
    in_density
        The log posterior holds the prior, normalised but for the cuts.
    obstacle
        Why it cannot be normalised, if so.
    uncut_evidence
        The sampler's ln Z, where that is too low by the share of the prior that the cuts remove.
    """

    tables: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    cuts: tuple[str, ...] = ()
    in_density: bool = False
    obstacle: str = ""
    uncut_evidence: Evidence | None = None

    def renamed(self, names: Mapping[str, str]) -> Self:
        return replace(
            self,
            tables={names.get(name, name): table for name, table in self.tables.items()},
            cuts=tuple(re.sub(r"\w+", lambda word: names.get(word[0], word[0]), cut) for cut in self.cuts),
        )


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
    prior: RecordedPrior = field(default_factory=RecordedPrior)

    @property
    def columns(self) -> dict[str, Floats]:
        return dict(zip(self.names, self.values.T, strict=True))


def has_many_pairs(regions: Iterable[Region]) -> bool:
    """Whether these marginals are too many to keep and to show every one."""
    return sum(len(region) == 2 for region in regions) > _FEW_PAIRS


class Densities(Mapping[Region, Density]):
    """Of ``regions``, those that are not ``kept`` are made when they are asked for. One too thin to draw is absent.

    Listing them makes them all, so look up only those that you need.
    """

    def __init__(
        self, regions: Iterable[Region], kept: Mapping[Region, Density], make: Callable[[Region], Density | None]
    ) -> None:
        self._regions, self._kept, self._make = dict.fromkeys(regions), kept, make
        self._latest: dict[Region, Density | None] = {}

    def __getitem__(self, region: Region) -> Density:
        if region in self._kept:
            return self._kept[region]
        if region in self._regions and region not in self._latest:
            self._latest = dict(list(self._latest.items())[-_FEW_PAIRS:]) | {region: self._make(region)}
        if (density := self._latest.get(region)) is None:
            raise KeyError(region)
        return density

    def __iter__(self) -> Iterator[Region]:
        return (region for region in self._regions if region in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


@dataclass(frozen=True)
class Deferred:
    """The pairs among ``parameters`` are not kept, but estimated from the samples, as for mocks with this ``truth``."""

    parameters: tuple[str, ...]
    truth: tuple[float, ...] | None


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
    deferred: Deferred | None = None
