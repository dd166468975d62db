"""Coordinates in which a posterior is closer to Gaussian than in the parameters themselves."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.inference.derivatives import weighted_moments
from covertrack.tracker.inference.priors import Distribution, Prior

# The parameter keeps straight degeneracies straight, and its logarithm power laws.
# Its probit, whose prior is standard normal, suits a posterior that fills the prior or leans on an edge.
PLAIN, LOGARITHM, PROBIT = range(3)
# Beyond this, double precision cannot tell a probit from the prior's edge.
_FARTHEST = 7.0
# In mean ln density. Less than this is chance, and the plain parameter is the quickest.
_COST_OF_A_CHANGE = 0.003
# A Gaussian that is too wide in the tails wastes a few points. One that is too narrow gives wild weights.
_COST_OF_KURTOSIS = 0.1


@dataclass(frozen=True)
class Chart:
    """One kind of coordinate for each parameter."""

    prior: Prior
    kinds: tuple[int, ...]

    @classmethod
    def plain(cls, prior: Prior) -> Self:
        return cls(prior, (PLAIN,) * len(prior.parameters))

    @classmethod
    def best(cls, prior: Prior, theta: Floats, weights: Floats, groups: Integers) -> Self:
        """That in which a Gaussian for each group of points gives them the highest density, and light tails."""
        options, table, costs = _options(prior, theta, weights)
        members = [rows for group in np.unique(groups) if (rows := groups == group).sum() > 3 * theta.shape[1]]
        if not members:
            return cls.plain(prior)
        shares, covariances = np.array([weights[rows].sum() for rows in members]), []
        for rows, share in zip(members, shares, strict=True):
            mean, covariance = weighted_moments(table[rows], weights[rows])
            kurtosis = weights[rows] @ np.square((table[rows] - mean) ** 2 / covariance.diagonal()) / share - 3
            costs += _COST_OF_KURTOSIS * share / shares.sum() * kurtosis.clip(0, 3)
            covariances.append(covariance)
        stacked = np.array(covariances)

        def cost(chosen: list[int]) -> float:
            volumes = np.linalg.slogdet(stacked[:, chosen][:, :, chosen])[1] / 2
            return float(shares @ volumes / shares.sum() + costs[chosen].sum())

        # Correlated parameters gain only if they change together.
        axes = range(theta.shape[1])
        alike = [
            [options.index((axis, kind)) if (axis, kind) in options else axis for axis in axes] for kind in range(3)
        ]
        chosen = min(alike, key=cost)
        for option, (axis, _) in 2 * list(enumerate(options)):
            if option != chosen[axis]:
                chosen = min(chosen, [*chosen[:axis], option, *chosen[axis + 1 :]], key=cost)
        return cls(prior, tuple(options[each][1] for each in chosen))

    def coordinates(self, theta: Floats) -> tuple[Floats, Floats]:
        """Those of points within the prior, and ln of their volume over the parameters'."""
        points, log_stretch = theta.copy(), np.zeros(len(theta))
        for axis, kind in enumerate(self.kinds):
            if kind != PLAIN:
                points[:, axis], stretch = _coordinate(self.prior.distributions[axis], kind, theta[:, axis])
                log_stretch += stretch
        return points, log_stretch

    def parameters(self, points: Floats) -> Floats:
        """NaN where a point is off the chart."""
        theta = points.copy()
        for axis, kind in enumerate(self.kinds):
            if kind == LOGARITHM:
                theta[:, axis] = np.exp(points[:, axis].clip(-700, 700))
            elif kind == PROBIT:
                values = self.prior.distributions[axis].quantile(ndtr(points[:, axis]))
                theta[:, axis] = np.where(np.abs(points[:, axis]) < _FARTHEST, values, np.nan)
        return theta


def _options(prior: Prior, theta: Floats, weights: Floats) -> tuple[list[tuple[int, int]], Floats, Floats]:
    """Each axis and kind that suits these points, the plain ones first; its coordinate; and minus its mean ln slope."""
    options = [(axis, PLAIN) for axis in range(theta.shape[1])]
    columns, costs = list(theta.T), [0.0] * len(options)
    for axis, distribution in enumerate(prior.distributions):
        for kind in (LOGARITHM, PROBIT) if distribution.low >= 0 else (PROBIT,):
            column, stretch = _coordinate(distribution, kind, theta[:, axis])
            # A constant slope, as of a normal prior's probit, changes nothing.
            if np.isfinite(stretch).all() and np.ptp(stretch) > 1e-3:
                options.append((axis, kind))
                columns.append(column)
                costs.append(_COST_OF_A_CHANGE - float(weights @ stretch / weights.sum()))
    return options, np.column_stack(columns), np.array(costs)


def _coordinate(distribution: Distribution, kind: int, x: Floats) -> tuple[Floats, Floats]:
    """The coordinate, and ln of its slope; minus infinity off the chart."""
    if kind == LOGARITHM:
        logarithm = np.log(np.maximum(x, 1e-300))
        return logarithm, -logarithm
    probit = ndtri(distribution.cdf(x).clip(1e-15, 1 - 1e-15))
    stretch = distribution.log_density(x) + (probit**2 + math.log(2 * math.pi)) / 2
    return probit, np.where(np.abs(probit) < _FARTHEST + 0.01, stretch, -np.inf)
