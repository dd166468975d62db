"""The lowest chi2 within a prior, for many diagonal B at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.streams import even_points

_CANDIDATES = 2048
_STARTS = 24
_MOST_STEPS = 300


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
        return np.asarray(np.nan_to_num((ends[0] - ends[1]) / (above - below).sum(axis=-1)[..., None]))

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
        found = self.descend(starts, scales)
        order = np.argsort(found.chi2)
        return Minima(found.points[order], found.chi2[order])

    def best_fits(self, scales: Floats) -> Minima:
        """The best fit for each row of ``scales``, each sought from its best three of the likelier candidates."""
        theta, residuals = self._candidates
        likelier = np.argsort(self.chi2_of(residuals))[: _CANDIDATES // 8]
        starts = np.concatenate([np.argsort(self.chi2_of(residuals[likelier] * each))[:3] for each in scales])
        found = self.descend(theta[likelier][starts], scales.repeat(len(starts) // len(scales), axis=0))
        places = np.arange(len(starts)).reshape(len(scales), -1)
        best = places[:, 0] + found.chi2[places].argmin(axis=1)
        return Minima(found.points[best], found.chi2[best])

    def descend(self, starts: Floats, scales: Floats | float = 1.0) -> Minima:
        """Levenberg and Marquardt's method, from all the starts together."""
        theta, scales = starts.copy(), np.broadcast_to(scales, (len(starts), len(self.data)))
        residuals = self.residuals(theta) * scales
        chi2, damping, moving = self.chi2_of(residuals), np.full(len(theta), 1e-3), np.arange(len(theta))
        for _ in range(_MOST_STEPS):
            trial, promised = self._step(theta[moving], residuals[moving], scales[moving], damping[moving])
            trial_residuals = self.residuals(trial) * scales[moving]
            gain = chi2[moving] - self.chi2_of(trial_residuals)
            better = moving[gain > 0]
            theta[better], residuals[better] = trial[gain > 0], trial_residuals[gain > 0]
            chi2[better] -= gain[gain > 0]
            damping[moving] *= np.where(gain > promised / 4, 0.3, 5)
            if not len(moving := moving[promised > 1e-9]):
                break
        return Minima(theta, self.chi2_of(residuals))

    def _step(self, theta: Floats, residuals: Floats, scales: Floats, damping: Floats) -> tuple[Floats, Floats]:
        """The next points, and the gain in chi2 that a linear model promises."""
        scaled = self.slopes(theta) * scales[:, None]
        slopes = np.tensordot(scaled, self.whitener.T, 1)
        downhill = np.einsum("mkn,mn->mk", slopes, residuals @ self.whitener.T)
        low, high = self.prior.bounds.T
        free = ~(((theta <= low) & (downhill < 0)) | ((theta >= high) & (downhill > 0)))
        slopes, downhill = slopes * free[..., None], downhill * free
        curvature = slopes @ slopes.transpose(0, 2, 1)
        diagonal = np.einsum("mkk->mk", curvature)
        diagonal += np.maximum(damping, 1e-10)[:, None] * (diagonal + self.prior.widths**-2)
        step = np.linalg.solve(curvature, downhill[..., None])[..., 0]
        return np.clip(theta + step, low, high), (step * downhill).sum(axis=1)
