"""The posteriors of a few data sets, evaluated exactly."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.inference.likelihoods import BoundGaussian, batches, bind, log_likelihood_of_chi2
from covertrack.tracker.inference.priors import LogUniform, Prior
from covertrack.tracker.inference.problem import DataSets, GaussianLikelihood, Likelihood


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
    def bulk(self) -> Floats:
        """Like ``bounds``, but finite: all but a millionth of the prior on each side."""
        return self.coordinates(self.prior.from_unit_cube(np.outer([1e-6, 1 - 1e-6], np.ones(self.dimensions))))

    @cached_property
    def widths(self) -> Floats:
        return np.asarray(self.bulk[1] - self.bulk[0])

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
        """ln L of every data set at points inside the prior, of shape (n_sets, n_points)."""
        theta = self.space.parameters(u)
        if not isinstance(self.likelihood, GaussianLikelihood) or len(self) == 1:
            return np.array([function(theta) for function in self.functions])
        table = np.empty((len(self), len(u)))
        for rows in batches(len(u), max(len(self), self.data_sets.data.shape[1])):
            table[:, rows] = self._of_predictions(self.likelihood, self.likelihood.model.predict(theta[rows]))
        return table

    def _of_predictions(self, likelihood: GaussianLikelihood, predictions: Floats) -> Floats:
        if differ_in_whitening(likelihood, self.data_sets):
            gaussians = [function for function in self.functions if isinstance(function, BoundGaussian)]
            return np.array([function.of_predictions(predictions) for function in gaussians])
        with np.errstate(invalid="ignore", over="ignore"):
            whitened = (predictions - self.data_sets.data[0]) @ likelihood.whitener.T
            chi2 = self._whitened_data @ whitened.T
            chi2 *= -2
            chi2 += np.einsum("ij,ij->i", whitened, whitened)
            chi2 += np.einsum("ij,ij->i", self._whitened_data, self._whitened_data)[:, None]
            return log_likelihood_of_chi2(likelihood, chi2)

    @cached_property
    def _whitened_data(self) -> Floats:
        assert isinstance(self.likelihood, GaussianLikelihood)
        return (self.data_sets.data - self.data_sets.data[0]) @ self.likelihood.whitener.T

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


def differ_in_whitening(likelihood: GaussianLikelihood, data_sets: DataSets) -> bool:
    return likelihood.redraw or data_sets.scales is not None


def spread_rows(n_rows: int, most: int) -> Integers:
    """At most ``most`` rows, evenly spaced."""
    return np.linspace(0, n_rows - 1, min(n_rows, most)).astype(np.int64)
