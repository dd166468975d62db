"""Where to start the climb to a mock's best fit, which would otherwise cost more than its posterior."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.monte_carlo.least_squares import LeastSquares

_MOST_LANDMARKS = 192
_LARGEST_TABLE = 2**22
# It keeps a step to about a fifth of the prior's width, over which a model stays nearly linear.
_DAMPING = 30.0
_TRIED = 3


@dataclass(frozen=True)
class Landmarks:
    """The pilots' best fits and the model's slopes there, from which a mock's best fit can be guessed for nothing.

    Attributes
    ----------
    predictions, slopes : (m, n_data) and (m, k, n_data)
        Whitened.
    heights, gradients : (m,) and (m, k)
        Of the ln posterior for data of zero.
    responses : (m, k, k)
        From a gradient to the step that it calls for. Parameters on the prior's edge stay there.
    """

    points: Floats
    predictions: Floats
    slopes: Floats
    heights: Floats
    gradients: Floats
    responses: Floats

    @classmethod
    def of(cls, squares: LeastSquares, truths: Floats, shifts: Floats) -> Self | None:
        prior, bound = squares.prior, squares.log_likelihood
        most = min(_MOST_LANDMARKS, _LARGEST_TABLE // (truths.shape[1] * len(bound.data)) + 1)
        if not len(rows := np.flatnonzero(np.isfinite(squares.log_posterior(truths, shifts)))[:most]):
            return None
        points = squares.optimiser(0.03).climb(truths[rows], shifts[rows]).points
        residuals, slopes = squares.slopes(points)
        predictions, (gradients, curvatures) = residuals + bound.whitener @ bound.data, prior.slopes(points)
        curvatures = slopes @ slopes.transpose(0, 2, 1) + curvatures + np.diag(_DAMPING / prior.widths**2)
        free = (points > prior.bounds[:, 0]) & (points < prior.bounds[:, 1])
        both = free[:, None] & free[:, :, None]
        responses = np.linalg.inv(curvatures * (both | np.eye(free.shape[1], dtype=bool))) * both
        heights = prior.log_density(points) - np.vecdot(predictions, predictions) / 2
        return cls(points, predictions, slopes, heights, gradients - np.vecdot(slopes, predictions[:, None]), responses)

    def starts(self, squares: LeastSquares, own: Floats, shifts: Floats) -> Floats:
        """For each mock its ``own`` start (n, 1, k) and the few landmarks' steps that promise most, highest first."""
        data = shifts + squares.log_likelihood.whitener @ squares.log_likelihood.data
        gradients = self.gradients + np.tensordot(data, self.slopes, (1, 2))
        steps = np.einsum("mij,nmj->nmi", self.responses, gradients)
        promises = self.heights + data @ self.predictions.T + np.vecdot(gradients, steps) / 2
        best, rows = np.argsort(-promises, axis=1)[:, :_TRIED], np.arange(len(own))[:, None]
        guesses = (self.points[best] + steps[rows, best]).clip(*squares.prior.bounds.T)
        tried = np.concatenate([own, guesses], axis=1)
        values = squares.log_posterior(tried.reshape(-1, own.shape[2]), shifts.repeat(tried.shape[1], axis=0))
        values = values.reshape(len(own), -1)
        return np.asarray(np.where(np.isfinite(values)[..., None], tried, own)[rows, np.argsort(-values, axis=1)])
