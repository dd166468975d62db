"""What an engine is asked to fit: a likelihood, and data sets."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal, Protocol, Self

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.models.base import Model
from covertrack.tracker.records.fits import Fits


@dataclass(frozen=True)
class DataSets:
    """n data vectors, and what else differs between their fits.

    Attributes
    ----------
    data : (n, n_data)
    truths : (n, n_parameters)
        Absent for the observed data.
    scales : (n, n_data)
        The diagonal of each fit's own B, which turns the precision matrix into B C^-1 B.
    seeds : (n,)
        Seeds whatever is random in one fit: its estimated covariance, or its sampler.
    references : (n, n_parameters)
        TARP's reference points, where that test applies. Distances are in units of ``Prior.widths``.
    derived_truths : (n, n_derived)
        Those of the measured derived parameters. They rest on the true values even of what the fit holds fixed.
    """

    data: Floats
    seeds: Integers
    truths: Floats | None = None
    scales: Floats | None = None
    references: Floats | None = None
    derived_truths: Floats | None = None

    def __len__(self) -> int:
        return len(self.data)

    @property
    def all_truths(self) -> Floats:
        """Of the free parameters, and then of the derived ones."""
        return np.hstack([each for each in (self.truths, self.derived_truths) if each is not None])

    def take(self, rows: Integers | slice) -> Self:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return type(self)(**{name: array[rows] for name, array in arrays.items() if array is not None})


@dataclass(frozen=True)
class GaussianLikelihood:
    """A likelihood that depends on the data through chi2 alone.

    Attributes
    ----------
    n_mocks
        The covariance was estimated from this many mocks.
    redraw
        Each fit draws its own estimate of ``covariance`` from ``n_mocks``, seeded by ``DataSets.seeds``.
    form
        With ``n_mocks``: a plain Gaussian, one with the Hartlap factor, or the Sellentin-Heavens t.
    """

    model: Model
    covariance: Floats
    n_mocks: int | None = None
    redraw: bool = False
    form: Literal["gaussian", "hartlap", "t"] = "gaussian"

    @cached_property
    def whitener(self) -> Floats:
        """The lower triangular W for which W^T W is the precision matrix, with any Hartlap factor."""
        whitener = np.tril(np.linalg.inv(np.linalg.cholesky(self.covariance)))
        if self.form == "hartlap" and self.n_mocks is not None:
            whitener *= np.sqrt((self.n_mocks - len(whitener) - 2) / (self.n_mocks - 1))
        return whitener

    @property
    def t_mocks(self) -> int:
        """The number of mocks if the form is the t distribution, and otherwise zero."""
        return (self.n_mocks or 0) if self.form == "t" else 0


@dataclass(frozen=True)
class CustomLikelihood:
    """The user's ln L, from points (m, n_parameters) and one data vector (n_data,) to (m,)."""

    function: Callable[[Floats, Floats], Floats]


Likelihood = GaussianLikelihood | CustomLikelihood


@dataclass(frozen=True)
class Baseline:
    """A scenario's model with all the data points and the true covariance. Work done on it can serve many scenarios.

    Attributes
    ----------
    kept
        The data points that this scenario fits.
    identity, shelf
        Equal for scenarios with one prior and model; and where an engine keeps that work from one to the next.
    """

    likelihood: GaussianLikelihood
    kept: Integers | slice
    identity: str
    shelf: dict[str, Any]


Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]


def in_turn(job: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    return list(map(job, items))


@dataclass(frozen=True)
class Means:
    """What may make an engine's preparation cheaper. ``mapper`` does a picklable job on each item, on any cores."""

    baseline: Baseline | None = None
    mapper: Mapper = in_turn


NO_MEANS = Means()


class Fitter(Protocol):
    """An engine made ready for a run's simulations. It is picklable."""

    @property
    def releases_gil(self) -> bool:
        """Whether threads can share it."""
        ...

    def fit(self, data_sets: DataSets) -> Fits: ...


def differ_in_whitening(likelihood: GaussianLikelihood, data_sets: DataSets) -> bool:
    return likelihood.redraw or data_sets.scales is not None
