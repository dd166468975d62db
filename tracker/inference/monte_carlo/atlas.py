"""Proposals that move with the mock.

The window's mixture cuts it into patches, over each of which the model is nearly linear. So a mock's
likelihood turns each patch into another Gaussian, in closed form and with no call of the model.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.derivatives import weighted_moments
from covertrack.tracker.inference.monte_carlo.proposal import Mixture, Proposal, log_sum
from covertrack.tracker.inference.monte_carlo.window import Quadratic

_LEAST_SHARE = 2e-3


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

    patches: Mixture
    window: Quadratic
    means: Floats
    slopes: Floats
    covariances: Floats

    @classmethod
    def of(cls, patches: Mixture, window: Quadratic, theta: Floats, weights: Floats, coefficients: Floats) -> Self:
        points, size = patches.chart.coordinates(theta)[0], theta.shape[1]
        table = patches.log_components(points, tails=False)
        fitted = []
        for mean, inverse, row in zip(patches.means, patches.inverses, np.exp(table - log_sum(table)) * weights, strict=True):
            centre, moments = weighted_moments(np.hstack([(points - mean) @ inverse.T, coefficients]), row + 1e-300)
            slopes = np.linalg.solve(moments[:size, :size] + 1e-9 * np.eye(size), moments[:size, size:]).T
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
        log_shares = np.log(self.patches.shares) + np.vecdot(self.means, linear + pulls) / 2
        log_shares += (np.einsum("mi,mij,mj->m", pulls, self.covariances, damped) + np.linalg.slogdet(damping)[1]) / 2
        # The shares are rough, so the lesser patches get more than theirs.
        shares = np.exp(0.8 * (log_shares - log_shares.max()))
        kept = shares > _LEAST_SHARE
        slopes, factors = self.slopes[kept], self.patches.factors[kept]
        narrowed = np.eye(slopes.shape[2]) - slopes.transpose(0, 2, 1) @ damping[kept] @ square @ slopes
        variances, axes = np.linalg.eigh(narrowed)
        means = self.patches.means[kept] + (factors @ (damped[kept, None] @ slopes).transpose(0, 2, 1))[..., 0]
        moved = Mixture(self.patches.chart, shares[kept], means, factors @ axes * np.sqrt(variances.clip(1e-12))[:, None])
        return Proposal((moved.with_share(1),))
