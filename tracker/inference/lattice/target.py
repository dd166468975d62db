"""The posteriors of a few data sets, evaluated exactly."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.inference.likelihoods import (
    BoundGaussian,
    batches,
    bind,
    log_likelihood_of_chi2,
    useful_factors,
)
from covertrack.tracker.inference.priors import LogUniform, Prior
from covertrack.tracker.inference.problem import DataSets, GaussianLikelihood, Likelihood, differ_in_whitening
from covertrack.tracker.models.factors import Factors

# About how many directions the predictions of a few parameters span.
_DIRECTIONS = 24


@dataclass(frozen=True)
class Space:
    """The coordinates u in which lattices are even: each parameter, or its logarithm if that is uniform."""

    prior: Prior

    @property
    def dimensions(self) -> int:
        return len(self.prior.parameters)

    @cached_property
    def logarithmic(self) -> Booleans:
        return np.array([isinstance(each, LogUniform) for each in self.prior.distributions], dtype=bool)

    @cached_property
    def bounds(self) -> Floats:
        """The lower limits, then the upper."""
        return self.coordinates(self.prior.bounds.T)

    @cached_property
    def widths(self) -> Floats:
        """The length of all but a millionth of the prior on each side."""
        low, high = self.from_unit_cube(np.outer([1e-6, 1 - 1e-6], np.ones(self.dimensions)))
        return np.asarray(high - low)

    def from_unit_cube(self, points: Floats) -> Floats:
        return self.coordinates(self.prior.quantiles(points))

    def coordinates(self, theta: Floats) -> Floats:
        u = np.array(theta, dtype=float)
        u[..., self.logarithmic] = np.log(np.maximum(u[..., self.logarithmic], 1e-300))
        return u

    def parameters(self, u: Floats) -> Floats:
        """The parameters at u, brought within the prior's box."""
        theta = np.array(u)
        theta[..., self.logarithmic] = np.exp(np.minimum(u[..., self.logarithmic], 700))
        return np.minimum(np.maximum(theta, self.prior.bounds[:, 0]), self.prior.bounds[:, 1])

    def contains(self, u: Floats) -> Booleans:
        return np.asarray(((u >= self.bounds[0]) & (u <= self.bounds[1])).all(axis=-1))

    def log_jacobian(self, u: Floats) -> Floats:
        return np.asarray(u[..., self.logarithmic].sum(axis=-1))

    def log_prior(self, u: Floats) -> Floats:
        """ln of the prior per unit of u."""
        density = self.prior.log_density(self.parameters(u)) + self.log_jacobian(u)
        return np.where(self.contains(u), density, -np.inf)


class Target:
    """Evaluates the model once for all its data sets, and only inside the prior."""

    def __init__(self, space: Space, likelihood: Likelihood, data_sets: DataSets) -> None:
        self.space, self.likelihood, self.data_sets = space, likelihood, data_sets
        self.functions = [bind(likelihood, data_sets, row) for row in range(len(data_sets))]

    def __len__(self) -> int:
        return len(self.functions)

    def log_likelihoods(self, u: Floats) -> Floats:
        """ln L of every data set at points inside the prior, of shape (n_sets, n_points).

        For several Gaussian data sets it is only good enough to say where their mass is.
        """
        theta, likelihood = self.space.parameters(u), self.likelihood
        if not isinstance(likelihood, GaussianLikelihood) or len(self) == 1:
            return np.array([function(theta) for function in self.functions])
        chi2 = self._each_whitened if differ_in_whitening(likelihood, self.data_sets) else self._whitened_alike
        table = np.empty((len(self), len(u)))
        for rows in batches(len(u), max(len(self), self.data_sets.data.shape[1])):
            with np.errstate(invalid="ignore", over="ignore"):
                table[:, rows] = log_likelihood_of_chi2(likelihood, chi2(likelihood, theta[rows]))
        return table

    def _each_whitened(self, likelihood: GaussianLikelihood, theta: Floats) -> Floats:
        """Whiten only the few directions that a large batch of predictions spans."""
        predictions = likelihood.model.predict(theta)
        gaussians = [function for function in self.functions if isinstance(function, BoundGaussian)]
        finite = predictions[np.isfinite(predictions).all(axis=1)]
        if len(finite) < 3 * _DIRECTIONS or finite.shape[1] < 2 * _DIRECTIONS:
            return np.array([(((predictions - each.data) @ each.whitener.T) ** 2).sum(axis=1) for each in gaussians])
        centre = finite.mean(axis=0)
        sample = finite[spread_rows(len(finite), 2 * _DIRECTIONS)] - centre
        mixtures, sizes, directions = np.linalg.svd(sample @ likelihood.whitener.T, full_matrices=False)
        rank = max(np.count_nonzero(sizes > 0.03), 1)
        basis = mixtures[:, :rank].T @ sample / np.maximum(sizes[:rank, None], 1e-300)
        coefficients = (predictions - centre) @ (directions[:rank] @ likelihood.whitener).T
        factors = Factors(np.asarray, basis)
        return np.array([factors.chi2_against(each.data - centre, each.whitener)(coefficients) for each in gaussians])

    def _whitened_alike(self, likelihood: GaussianLikelihood, theta: Floats) -> Floats:
        coefficients, whitener, data, constants = self._reduced
        whitened = coefficients(theta) @ whitener.T - data[0]
        chi2: Floats = (-2 * (data - data[0])) @ whitened.T
        chi2 += np.einsum("ij,ij->i", whitened, whitened)
        chi2 += constants[:, None]
        return chi2

    @cached_property
    def _reduced(self) -> tuple[Callable[[Floats], Floats], Floats, Floats, Floats]:
        """The model or its factors, their whitener, the whitened data, and each chi2 at the first data set."""
        likelihood = self.likelihood
        assert isinstance(likelihood, GaussianLikelihood)
        whitened, factors = self.data_sets.data @ likelihood.whitener.T, useful_factors(likelihood)
        if factors is None:
            return likelihood.model.predict, likelihood.whitener, whitened, ((whitened - whitened[0]) ** 2).sum(axis=1)
        directions, triangle = np.linalg.qr(likelihood.whitener @ factors.basis.T)
        data = whitened @ directions
        return factors.coefficients, triangle, data, ((whitened - directions @ data[0]) ** 2).sum(axis=1)

    def log_posterior(self, u: Floats, row: int = 0) -> Floats:
        """ln(L x prior) of one data set per unit of u, at points of shape (..., k)."""
        values = self.space.log_prior(u)
        inside = values > -np.inf
        values[inside] += self.functions[row](self.space.parameters(u[inside]))
        return values

    def supports(self, u: Floats, ask_model: bool) -> Booleans:
        """Where the prior, and if asked the likelihood of some data set, is not zero."""
        inside: Booleans = self.space.contains(u) & self.space.prior.allows(self.space.parameters(u))
        if ask_model:
            inside[inside] = (self.log_likelihoods(u[inside]) > -np.inf).any(axis=0)
        return inside


def spread_rows(n_rows: int, most: int) -> Integers:
    """At most ``most`` rows, evenly spaced."""
    return np.linspace(0, n_rows - 1, min(n_rows, most)).astype(np.int64)
