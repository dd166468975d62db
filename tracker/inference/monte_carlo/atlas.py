"""Proposals that move with the mock.

The window's mixture cuts it into patches, over each of which the model is nearly linear. So a mock's
likelihood turns each patch into another Gaussian, in closed form and with no call of the model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.derivatives import weighted_moments
from covertrack.tracker.inference.monte_carlo.proposal import Mixture, Proposal
from covertrack.tracker.inference.monte_carlo.window import Quadratic

_LEAST_SHARE = 2e-3
# Points drawn for each that is needed within the prior.
_MOST_TRIES = 30


@dataclass(frozen=True)
class Atlas:
    """The m patches of a window, and how the r coefficients of the predictions vary over each.

    Attributes
    ----------
    means, slopes : (m, r) and (m, r, k)
        At a patch's centre, and along the columns of its factor.
    covariances : (m, r, r)
        With the part that is not linear.
    """

    patches: Proposal
    window: Quadratic
    means: Floats
    slopes: Floats
    covariances: Floats

    @classmethod
    def of(
        cls, patches: Proposal, window: Quadratic, coefficients: Callable[[Floats], Floats], rng: np.random.Generator
    ) -> Self:
        fitted = []
        for part in patches.parts:
            size = part.means.shape[1]
            for mean, factor in zip(part.means, part.factors, strict=True):
                normals = rng.standard_normal((_MOST_TRIES * (n := 8 * size + 80), size))
                theta = part.chart.parameters(mean + normals @ factor.T)
                rows = np.flatnonzero(part.chart.prior.allows(theta))[:n]
                table = np.hstack([normals[rows], coefficients(theta[rows])])
                if len(table := table[np.isfinite(table).all(axis=1)]) < 2 * size:
                    raise FitError("a patch of the window lies outside the prior")
                centre, moments = weighted_moments(table, np.ones(len(table)))
                slopes = np.linalg.solve(moments[:size, :size], moments[:size, size:]).T
                residual = moments[size:, size:] - slopes @ moments[:size, size:]
                fitted.append((centre[size:] - slopes @ centre[:size], slopes, slopes @ slopes.T + residual))
        return cls(patches, window, *map(np.array, zip(*fitted, strict=True)))

    def proposal(self, mock: Quadratic) -> Proposal:
        # The patches hold the window's likelihood already, so only the rest is applied.
        sizes, directions = np.linalg.eigh(mock.square - self.window.square)
        directions = directions[:, sizes > 0]
        square = (directions * sizes[sizes > 0]) @ directions.T
        linear = directions @ ((mock.linear - self.window.linear) @ directions)
        damping = np.linalg.inv(np.eye(len(square)) + square @ self.covariances)
        pulls = linear - self.means @ square
        damped = (damping @ pulls[..., None])[..., 0]
        log_shares = (
            np.log(np.concatenate([part.shares for part in self.patches.parts]))
            + np.vecdot(self.means, linear + pulls) / 2
        )
        log_shares += (np.einsum("mi,mij,mj->m", pulls, self.covariances, damped) + np.linalg.slogdet(damping)[1]) / 2
        # The shares are rough, so the lesser patches get more than theirs.
        shares = np.exp(0.8 * (log_shares - log_shares.max()))
        shares[shares < _LEAST_SHARE] = 0
        turned = self.slopes.transpose(0, 2, 1)
        variances, axes = np.linalg.eigh(np.eye(turned.shape[1]) - turned @ damping @ square @ self.slopes)
        steps, scales = turned @ damped[..., None], axes * np.sqrt(variances.clip(1e-12))[:, None]
        moved, start = [], 0
        for part in self.patches.parts:
            own = np.flatnonzero(shares[start : start + len(part)])
            rows, factors, start = start + own, part.factors[own], start + len(part)
            means = part.means[own] + (factors @ steps[rows])[..., 0]
            moved.append(Mixture(part.chart, shares[rows] / shares.sum(), means, factors @ scales[rows]))
        return Proposal(tuple(filter(len, moved)))
