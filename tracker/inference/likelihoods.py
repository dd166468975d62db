"""The likelihood of one data set, as a function of the parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.errors import InputError
from covertrack.tracker.inference.problem import CustomLikelihood, DataSets, GaussianLikelihood, Likelihood
from covertrack.tracker.models.factors import Factors, factors_of

_LARGEST_BATCH = 2**20  # predicted values held at once
_FEWEST_TO_A_CALL = 128


@dataclass(frozen=True)
class BoundGaussian:
    """ln L of one data set, whose chi2 is ``|whitener @ (data - prediction)|^2``."""

    likelihood: GaussianLikelihood
    data: Floats
    whitener: Floats

    @property
    def log_normalisation(self) -> float:
        return float(log_normalisation(self.likelihood, np.log(np.abs(self.whitener.diagonal())).sum()))

    @cached_property
    def _factored_chi2(self) -> Callable[[Floats], Floats] | None:
        factors = useful_factors(self.likelihood)
        return factors.chi2_against(self.data, self.whitener) if factors else None

    def __call__(self, theta: Floats) -> Floats:
        values, chi2 = np.empty(len(theta)), self._factored_chi2
        for rows in batches(len(theta), 1) if chi2 else model_batches(len(theta), len(self.data)):
            if chi2:
                values[rows] = log_likelihood_of_chi2(self.likelihood, chi2(theta[rows]))
            else:
                values[rows] = self.of_predictions(self.likelihood.model.predict(theta[rows]))
        return values

    def residuals(self, theta: Floats) -> Floats:
        """Whitened predictions less data, of shape (m, n_data)."""
        residuals = np.empty((len(theta), len(self.data)))
        for rows in model_batches(len(theta), len(self.data)):
            residuals[rows] = self._whitened(self.likelihood.model.predict(theta[rows]))
        return residuals

    def of_predictions(self, predictions: Floats) -> Floats:
        residuals = self._whitened(predictions)
        return log_likelihood_of_chi2(self.likelihood, np.einsum("ij,ij->i", residuals, residuals))

    def _whitened(self, predictions: Floats) -> Floats:
        with np.errstate(invalid="ignore", over="ignore"):
            return (predictions - self.data) @ self.whitener.T


@dataclass(frozen=True)
class BoundCustom:
    """The user's ln L of one data set."""

    likelihood: CustomLikelihood
    data: Floats
    log_normalisation: float = 0.0

    def __call__(self, theta: Floats) -> Floats:
        values = np.empty(len(theta))
        for rows in batches(len(theta), len(self.data)):
            returned = np.asarray(self.likelihood.function(theta[rows], self.data), dtype=float)
            if returned.shape != values[rows].shape:
                raise InputError(
                    f"The likelihood returned shape {returned.shape} for {len(values[rows])} points. "
                    "It must return one ln L for each row of its first argument."
                )
            values[rows] = returned
        return np.where(np.isfinite(values), values, -np.inf)


BoundLikelihood = BoundGaussian | BoundCustom


def bind(likelihood: Likelihood, data_sets: DataSets, row: int = 0) -> BoundLikelihood:
    """ln L of one data set: a function from points (m, n_parameters) to (m,), minus infinity where L = 0.

    It leaves out ``log_normalisation``, so for a Gaussian it is -chi2 / 2.
    """
    if isinstance(likelihood, CustomLikelihood):
        return BoundCustom(likelihood, data_sets.data[row])
    return bind_gaussian(likelihood, data_sets, row)


def bind_gaussian(likelihood: GaussianLikelihood, data_sets: DataSets, row: int) -> BoundGaussian:
    whitener = likelihood.whitener
    if likelihood.redraw:
        whitener, _ = rewhiten(likelihood, int(data_sets.seeds[row]), whitener)
    if data_sets.scales is not None:
        whitener = whitener * data_sets.scales[row]
    return BoundGaussian(likelihood, data_sets.data[row], whitener)


def useful_factors(likelihood: GaussianLikelihood) -> Factors | None:
    """The model's factors, if it has some and they are much fewer than the data."""
    factors = factors_of(likelihood.model)
    return factors if factors and 2 * len(factors.basis) < len(likelihood.covariance) else None


def rewhiten(likelihood: GaussianLikelihood, seed: int, whitened: Floats) -> tuple[Floats, float]:
    """Whiten columns by a covariance estimated from mocks, given them whitened by the exact one.

    Also returns ln det of that map.
    """
    from scipy.linalg.blas import dtrsm

    assert likelihood.n_mocks is not None
    size, freedom = len(whitened), likelihood.n_mocks - 1
    factor = wishart_factor(size, freedom, np.random.default_rng(seed))
    solved = dtrsm(math.sqrt(freedom), factor.T, whitened, trans_a=1)
    return np.asarray(solved, dtype=float), 0.5 * size * math.log(freedom) - float(np.log(factor.diagonal()).sum())


def wishart_factor(size: int, freedom: int, rng: np.random.Generator, normals: Floats | None = None) -> Floats:
    """The Cholesky factor of a standard Wishart draw, by Bartlett's decomposition.

    Below the diagonal it takes a square of ``normals`` if one has been drawn already.
    """
    factor, below = np.diag(np.sqrt(rng.chisquare(freedom - np.arange(size)))), _below_diagonal(size)
    factor.ravel()[below] = rng.standard_normal(len(below)) if normals is None else normals.take(below)
    return factor


@lru_cache(maxsize=1)
def _below_diagonal(size: int) -> Integers:
    return np.flatnonzero(np.tri(size, k=-1, dtype=bool))


def log_likelihood_of_chi2(likelihood: GaussianLikelihood, chi2: Floats) -> Floats:
    """-chi2 / 2, or the t form of Sellentin & Heavens (2016). Minus infinity where chi2 is NaN."""
    mocks = likelihood.t_mocks
    values = -0.5 * mocks * np.log1p(chi2 / (mocks - 1)) if mocks else -0.5 * chi2
    return np.asarray(np.fmax(values, -np.inf, out=values))


def log_normalisation(likelihood: GaussianLikelihood, log_det_whitener: Floats) -> Floats:
    """What ln L lacks to be a normalised density of the data."""
    size, mocks = len(likelihood.covariance), likelihood.t_mocks
    if not mocks:
        return log_det_whitener - 0.5 * size * math.log(2 * math.pi)
    gammas = math.lgamma(mocks / 2) - math.lgamma((mocks - size) / 2)
    return log_det_whitener + gammas - 0.5 * size * math.log(math.pi * (mocks - 1))


def model_batches(n_points: int, n_data: int) -> list[slice]:
    """Fewer still, so that a model's own arrays stay in the processor's cache."""
    return batches(n_points, min(16 * n_data, _LARGEST_BATCH // _FEWEST_TO_A_CALL))


def batches(n_rows: int, row_size: int) -> list[slice]:
    """Consecutive rows, few enough at a time to bound the memory they take."""
    step = max(1, _LARGEST_BATCH // max(row_size, 128))
    return [slice(start, start + step) for start in range(0, n_rows, step)]
