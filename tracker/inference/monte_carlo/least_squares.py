"""Gauss and Newton's curvature, which takes k + 1 calls of the model where a Hessian takes k squared."""

from dataclasses import dataclass

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.likelihoods import BoundGaussian, log_likelihood_of_chi2
from covertrack.tracker.inference.optimiser import Optimiser
from covertrack.tracker.inference.priors import Prior

_STEP = 3e-5  # of the prior's width
_LONGEST_STEP = 0.02  # in standard deviations


@dataclass(frozen=True)
class LeastSquares:
    """The posterior of one data set, or with ``shifts`` of one for each point: whitened data less this one's."""

    prior: Prior
    log_likelihood: BoundGaussian

    def optimiser(self, tolerance: float) -> Optimiser:
        return Optimiser(
            self.log_posterior, self.prior.bounds.T, self.prior.widths, tolerance, derivatives=self._linearised
        )

    def slopes(self, theta: Floats) -> tuple[Floats, Floats]:
        """The whitened residuals (m, n_data) and their derivatives (m, k, n_data), by steps within the prior."""
        size = theta.shape[1]
        axes, steps = np.eye(size + 1, size, -1), np.tile(_STEP * self.prior.widths, (len(theta), 1))
        for _ in range(3):
            steps = np.where(self.prior.allows(theta[:, None] + axes[1:] * steps[:, None]), steps, -steps)
            points = theta[:, None] + axes * steps[:, None]
            points = np.where(self.prior.allows(points)[..., None], points, theta[:, None])
            residuals = self.log_likelihood.residuals(points.reshape(-1, size)).reshape(len(theta), size + 1, -1)
            with np.errstate(invalid="ignore"):
                changes = residuals[:, 1:] - residuals[:, :1]
            changes[~np.isfinite(changes).all(axis=2)] = 0
            slopes, lengths = changes / steps[..., None], np.linalg.norm(changes, axis=2)
            if lengths.max() < 10 * _LONGEST_STEP:
                break
            steps = steps * _LONGEST_STEP / np.maximum(lengths, _LONGEST_STEP)
        return residuals[:, 0], slopes

    def log_posterior(self, theta: Floats, shifts: Floats | None = None) -> Floats:
        values = self.prior.log_density(theta)
        if (allowed := np.isfinite(values)).any():
            residuals = self.log_likelihood.residuals(theta[allowed]) - (0 if shifts is None else shifts[allowed])
            values[allowed] += log_likelihood_of_chi2(
                self.log_likelihood.likelihood, np.einsum("ij,ij->i", residuals, residuals)
            )
        return values

    def _linearised(self, theta: Floats, shifts: Floats | float = 0.0) -> tuple[Floats, Floats]:
        residuals, slopes = self.slopes(theta)
        residuals, mocks = residuals - shifts, self.log_likelihood.likelihood.t_mocks
        weight = mocks / (mocks - 1 + np.vecdot(residuals, residuals)) if mocks else np.ones(len(theta))
        gradient, curvature = self.prior.slopes(theta)
        gradient -= weight[:, None] * (slopes @ residuals[..., None])[..., 0]
        return gradient, curvature + weight[:, None, None] * (slopes @ slopes.transpose(0, 2, 1))
