"""Two quick stand-ins for a fit, which say what a systematic does to a posterior under any cut."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from covertrack.analysis.stats.shifts import Places, in_sigmas
from covertrack.tracker.arrays import Floats

_FEWEST_EFFECTIVE = 100


@dataclass(frozen=True)
class StandIn:
    """A posterior that depends on the cut only through products of its ``columns`` with the precision matrix.

    Attributes
    ----------
    columns : (n_data, c)
        The last is the systematic, and so the last product is its chi2.
    most_exchanges
        How many trials a search can afford.
    """

    columns: Floats
    covariance: Floats
    places: Places
    most_exchanges: ClassVar[int]

    @cached_property
    def precision(self) -> Floats:
        whitener = np.asarray(np.linalg.inv(np.linalg.cholesky(self.covariance)), dtype=float)
        return np.asarray(whitener.T @ whitener)

    def in_units_of_errors(self) -> Self:
        """Data of very different sizes would cost precision."""
        errors = np.sqrt(np.diagonal(self.covariance))[:, None]
        return replace(self, columns=self.columns / errors, covariance=self.covariance / errors / errors.T)

    def terms(self, left: Floats, right: Floats) -> Floats:
        """What rows (..., c) add to the products."""
        raise NotImplementedError

    def _moved(self, products: Floats) -> tuple[Floats, Floats]:
        """The shift (..., m) and the covariance (..., m, m) of the parameters that ``places`` counts."""
        raise NotImplementedError

    def judge(self, products: Floats) -> tuple[Floats, Floats]:
        """The worst shift in sigmas and the mean ln sd, which are infinite where it cannot tell."""
        shift, covariance = self._moved(products)
        worst = abs(in_sigmas(shift, covariance, self.places)).max(axis=-1)
        loss = np.log(np.diagonal(covariance, axis1=-2, axis2=-1)).mean(axis=-1) / 2
        return np.where(np.isnan(worst), np.inf, worst), np.where(np.isnan(worst), np.inf, loss)


@dataclass(frozen=True)
class Linearised(StandIn):
    """A Gaussian. Its other columns are the predictions' slopes, and ``measured`` (m, k) holds the parameters'."""

    prior_precision: Floats
    measured: Floats
    most_exchanges = 400

    def terms(self, left: Floats, right: Floats) -> Floats:
        return left[..., :, None] * right[..., None, :]

    def _moved(self, products: Floats) -> tuple[Floats, Floats]:
        responses = np.linalg.solve(products[..., :-1, :-1] + self.prior_precision, self.measured.T)
        return (products[..., -1:, :-1] @ responses)[..., 0, :], self.measured @ responses


@dataclass(frozen=True)
class Reweighted(StandIn):
    """Samples of the clean data's posterior under one cut. Its other columns are their residuals.

    Attributes
    ----------
    values, chi2 : (n_samples, m) and (n_samples,)
        Their measured parameters, about the mean; and their chi2 under that cut.
    """

    values: Floats
    chi2: Floats
    most_exchanges = 60

    def terms(self, left: Floats, right: Floats) -> Floats:
        return np.stack([left * right, left * right[..., -1:]], axis=-2)

    @cached_property
    def _squares(self) -> Floats:
        return (self.values[:, :, None] * self.values[:, None]).reshape(len(self.values), -1)

    def _moved(self, products: Floats) -> tuple[Floats, Floats]:
        log_clean = (self.chi2 - products[..., 0, :-1]) / 2
        clean, dirty = _weights(log_clean), _weights(log_clean - products[..., 1, :-1])
        mean = dirty @ self.values
        squares = (dirty @ self._squares).reshape(*mean.shape, self.values.shape[1])
        return mean - clean @ self.values, squares - mean[..., :, None] * mean[..., None, :]


def _weights(logarithms: Floats) -> Floats:
    """NaN where too few samples count."""
    weights = np.exp(logarithms - logarithms.max(axis=-1, keepdims=True))
    totals = weights.sum(axis=-1)
    is_enough = totals**2 >= _FEWEST_EFFECTIVE * np.vecdot(weights, weights)
    return np.asarray(weights / np.where(is_enough, totals, np.nan)[..., None])
