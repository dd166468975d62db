"""The summary that every source of posteriors ends in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers

# The parameters of a marginal posterior, or all of them for the joint one.
Region = tuple[str, ...]

PER_PARAMETER = ("mean", "sd", "best", "cdf")
PER_FIT = (
    "chi2",
    "log_evidence",
    "log_evidence_error",
    "log_normalisation",
    "resolution",
    "tarp",
    "effective_samples",
    "r_hat",
)
ARRAYS = ("tail", *PER_PARAMETER, *PER_FIT, "derived_truth")


def standard_regions(parameters: Sequence[str], joint: bool = True) -> tuple[Region, ...]:
    """The joint posterior, each pair, then each parameter. Without ``joint``, only the last two."""
    whole = [tuple(parameters)] if joint and len(parameters) > 2 else []
    return (*whole, *combinations(parameters, 2), *combinations(parameters, 1))


@dataclass(frozen=True)
class Fits:
    """Summaries of n posteriors. NaN marks what a source does not give, and all of a failed fit.

    Attributes
    ----------
    parameters
        The free ones, and then those that are ``derived`` and measured.
    tail : (n, n_regions)
        One minus the credibility of the truth: the posterior mass where the density is below the truth's.
    mean, sd, best, cdf : (n, n_parameters)
        Posterior moments, the posterior's peak, and each marginal's CDF at the truth.
    chi2, log_evidence, log_evidence_error : (n,)
        -2 ln L at the peak, and ln Z. Both leave out the likelihood's normalisation.
    log_normalisation : (n,)
        What ln L lacks to be a normalised density of the data.
    resolution : (n,)
        The smallest tail that the fit resolves. A truth beyond it is a miss at every level.
    tarp : (n,)
        Posterior mass nearer to a random reference point than the truth is (Lemos et al. 2023).
    effective_samples, r_hat : (n,)
        The health of a fit made from samples.
    derived_truth : (n, n_derived)
        The simulations hold the other truths. A failed fit keeps it.
    failures
        Why a fit failed, by row.
    """

    parameters: tuple[str, ...]
    regions: tuple[Region, ...]
    tail: Floats
    mean: Floats
    sd: Floats
    best: Floats
    cdf: Floats
    chi2: Floats
    log_evidence: Floats
    log_evidence_error: Floats
    log_normalisation: Floats
    resolution: Floats
    tarp: Floats
    effective_samples: Floats
    r_hat: Floats
    derived_truth: Floats
    failures: dict[int, str]
    derived: tuple[str, ...] = ()

    @classmethod
    def blank(cls, free: Sequence[str], regions: Sequence[Region], n: int, derived: Sequence[str] = ()) -> Self:
        """Summaries that hold only NaN, to be filled in."""
        shapes = {"tail": (n, len(regions)), "derived_truth": (n, len(derived))}
        shapes |= dict.fromkeys(PER_PARAMETER, (n, len(free) + len(derived)))
        arrays = {name: np.full(shapes.get(name, n), np.nan) for name in ARRAYS}
        return cls((*free, *derived), tuple(regions), failures={}, derived=tuple(derived), **arrays)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """One or more sets of summaries, end to end."""
        arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in ARRAYS}
        starts = np.cumsum([0, *map(len, parts)]).tolist()
        failures = {
            start + row: reason
            for start, part in zip(starts, parts, strict=False)
            for row, reason in part.failures.items()
        }
        return replace(parts[0], failures=failures, **arrays)

    def __len__(self) -> int:
        return len(self.tail)

    @property
    def free(self) -> tuple[str, ...]:
        return self.parameters[: len(self.parameters) - len(self.derived)]

    @property
    def joint(self) -> Region | None:
        """The first region, if it is the whole posterior. A chain's may name more than is measured."""
        widest = next(iter(self.regions), ())
        return widest if widest and (widest == self.free or len(widest) > 2) else None

    @property
    def failed(self) -> Booleans:
        mask = np.zeros(len(self), dtype=bool)
        mask[list(self.failures)] = True
        return mask

    def take(self, rows: Integers) -> Self:
        """The summaries of some rows."""
        arrays = {name: getattr(self, name)[rows] for name in ARRAYS}
        failures = {new: self.failures[int(rows[new])] for new in np.flatnonzero(self.failed[rows]).tolist()}
        return replace(self, failures=failures, **arrays)

    def put(self, rows: Integers, other: Self) -> None:
        """Overwrite some rows with other summaries."""
        for name in ARRAYS:
            getattr(self, name)[rows] = getattr(other, name)
        for row in rows[self.failed[rows]].tolist():
            del self.failures[row]
        self.failures.update({int(rows[row]): reason for row, reason in other.failures.items()})

    def fail(self, row: int, reason: str) -> None:
        """Record why a fit failed, and keep none of its numbers."""
        for name in ("tail", *PER_PARAMETER, *PER_FIT):
            getattr(self, name)[row] = np.nan
        self.failures[row] = reason

    def restricted_to(self, regions: Sequence[Region]) -> Self:
        """The same summaries with the tails of these regions alone."""
        columns = [self.regions.index(region) for region in regions]
        return replace(self, regions=tuple(regions), tail=self.tail[:, columns])
