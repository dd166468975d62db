"""The lowest chi2 within a prior, for many diagonal B at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.inference.optimiser import Optimiser
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.streams import even_points

_CANDIDATES = 2048
_STARTS = 24


@dataclass(frozen=True)
class Minima:
    """Points of shape (m, k), and the chi2 at each."""

    points: Floats
    chi2: Floats


@dataclass(frozen=True)
class Chi2Surface:
    """chi2 = |whitener @ (b * (data - prediction))|^2, where b is the diagonal of B."""

    predict: Callable[[Floats], Floats]
    prior: Prior
    data: Floats
    whitener: Floats

    def residuals(self, theta: Floats) -> Floats:
        """Data less predictions, of shape (m, n_data); NaN outside the prior."""
        residuals, allowed = np.full((len(theta), len(self.data)), np.nan), self.prior.allows(theta)
        if allowed.any():
            residuals[allowed] = self.data - self.predict(theta[allowed])
        return residuals

    def chi2_of(self, residuals: Floats) -> Floats:
        with np.errstate(invalid="ignore", over="ignore"):
            return np.asarray(
                np.nan_to_num(((residuals @ self.whitener.T) ** 2).sum(axis=-1), nan=np.inf, posinf=np.inf)
            )

    def slopes(self, theta: Floats) -> Floats:
        """The predictions' derivatives, of shape (m, k, n_data), by differences within the prior's limits."""
        steps, (low, high) = np.diag(1e-6 * self.prior.widths), self.prior.bounds.T
        above, below = np.minimum(theta[:, None] + steps, high), np.maximum(theta[:, None] - steps, low)
        ends = [self.predict(each.reshape(-1, len(steps))).reshape(*each.shape[:2], -1) for each in (above, below)]
        slopes: Floats = (ends[0] - ends[1]) / (above - below).sum(axis=-1)[..., None]
        return np.where(np.isfinite(slopes), slopes, 0)

    @cached_property
    def _candidates(self) -> tuple[Floats, Floats]:
        theta = self.prior.from_unit_cube(even_points(_CANDIDATES, len(self.prior.parameters)))
        residuals = self.residuals(theta)
        if not (usable := np.isfinite(residuals).all(axis=1)).any():
            raise InputError("The model is unphysical all over the prior. Check the priors.")
        return theta[usable], residuals[usable]

    def minima(self, scales: Floats | float = 1.0) -> Minima:
        """The local minima reached from the best of many points spread over the prior, the lowest first."""
        theta, residuals = self._candidates
        starts = theta[np.argsort(self.chi2_of(residuals * scales))[:_STARTS]]
        points, chi2 = self._descend(starts[None], np.broadcast_to(scales, (1, len(self.data))))
        order = np.argsort(chi2[0])
        return Minima(points[0, order], chi2[0, order])

    def best_fits(self, scales: Floats) -> Minima:
        """The best fit for each row of ``scales``, each sought from its best three of the likelier candidates."""
        theta, residuals = self._candidates
        likelier = np.argsort(self.chi2_of(residuals))[: _CANDIDATES // 8]
        starts = np.array([np.argsort(self.chi2_of(residuals[likelier] * each))[:3] for each in scales])
        points, chi2 = self._descend(theta[likelier][starts], scales)
        return Minima(points[np.arange(len(scales)), chi2.argmin(axis=1)], chi2.min(axis=1))

    def _descend(self, starts: Floats, scales: Floats) -> tuple[Floats, Floats]:
        """The minima and their chi2, from n starts (m, n, k) for each of m rows of ``scales``."""
        m, n, k = starts.shape
        optimiser = Optimiser(
            self._log_likelihood, self.prior.bounds.T, self.prior.widths, 1e-10, derivatives=self._linearised
        )
        peaks = optimiser.climb(starts.reshape(-1, k), scales.repeat(n, axis=0))
        for row, best in enumerate(peaks.values.reshape(m, n).argmax(axis=1)):
            optimiser.slide(peaks, row * n + best, scales[row])
        residuals = self.residuals(peaks.points).reshape(m, n, -1) * scales[:, None]
        return peaks.points.reshape(m, n, k), self.chi2_of(residuals)

    def _log_likelihood(self, theta: Floats, scales: Floats) -> Floats:
        return -self.chi2_of(self.residuals(theta) * scales) / 2

    def _linearised(self, theta: Floats, scales: Floats) -> tuple[Floats, Floats]:
        """The gradient of ln L, and Gauss and Newton's curvature, which needs only the model's first derivatives."""
        slopes = np.tensordot(self.slopes(theta) * scales[:, None], self.whitener.T, 1)
        whitened = (self.residuals(theta) * scales) @ self.whitener.T
        return np.einsum("mkn,mn->mk", slopes, whitened), slopes @ slopes.transpose(0, 2, 1)
