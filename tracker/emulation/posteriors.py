"""Draws from the posteriors that an emulator must serve. They need no sampler, and work while it is still poor.

Each draw is the peak of a posterior whose data and prior were moved at random (Bardsley et al. 2014), followed by a
short Markov chain.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtr, ndtri

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.emulation.emulator import Emulator
from covertrack.tracker.inference.optimiser import Optimiser
from covertrack.tracker.inference.priors import Normal, Prior

_FARTHEST, _STEP, _TOLERANCE = 6.0, 1e-5, 0.1
_WALL_STIFFNESS = 3.0
# A peak found from afar is taken unless it is lower by this much, so that lesser peaks are drawn too.
_LOWER = 1.5
_CHAIN_STEPS = 40


def least_squares_to(points: Floats, others: Floats) -> Floats:
    """The squared distance from each point to the nearest of the others."""
    return np.asarray(cdist(points, others, "sqeuclidean").min(axis=1), dtype=float)


@dataclass(frozen=True)
class Demand:
    """Data sets that one scenario will fit, and how.

    Attributes
    ----------
    template : (k,), the fixed values, and NaN for the prior's parameters.
    data, hints : (m, n_kept) and (m, k)
        The data sets, and a point from which to climb to each one's peak.
    """

    prior: Prior
    template: Floats
    kept: Integers | slice
    whitener: Floats
    data: Floats
    hints: Floats

    def chi2_of(self, differences: Floats) -> Floats:
        return np.asarray(np.sum((differences[:, self.kept] @ self.whitener.T) ** 2, axis=1))

    def over_the_prior(self, n: int, rng: np.random.Generator) -> Floats:
        theta = np.tile(self.template, (n, 1))
        if self.prior.parameters:
            theta[:, np.isnan(self.template)] = self.prior.draw(n, rng)
        return theta

    def least_chi2(self, predictions: Floats) -> Floats:
        return least_squares_to(predictions[:, self.kept] @ self.whitener.T, self.data @ self.whitener.T)


@dataclass(frozen=True)
class Draws:
    """Points (n, k), each with the row of its data set and the factor by which its posterior was widened."""

    theta: Floats
    rows: Integers
    widenings: Floats

    def take(self, which: Integers | Booleans) -> "Draws":
        return Draws(self.theta[which], self.rows[which], self.widenings[which])


@dataclass(frozen=True)
class Posteriors:
    """Those of one demand, as one emulator has them. It works in coordinates u, in which the prior is normal."""

    demand: Demand
    emulator: Emulator

    def draw(self, widenings: Floats, rng: np.random.Generator) -> Draws:
        rows = rng.integers(len(self.demand.data), size=len(widenings))
        hints, axes = self._coordinates(self.demand.hints[rows]), np.ones(len(self.free), dtype=bool)
        return Draws(self.parameters(self._drawn(hints, axes, rows, widenings, rng, from_afar=True)), rows, widenings)

    def redraw(self, draws: Draws, fast: Booleans, rng: np.random.Generator) -> Draws:
        """With other values of the ``fast`` parameters, given the rest."""
        u = self._drawn(self._coordinates(draws.theta), fast[self.free], draws.rows, draws.widenings, rng)
        return Draws(np.where(fast, self.parameters(u), draws.theta), draws.rows, draws.widenings)

    def excess(self, theta: Floats) -> Floats:
        """The chi2 of the data set that each point fits best, less what no point could fit."""
        return least_squares_to(self.emulator.smooth_coefficients(theta) @ self._projected[0].T, self._projected[1])

    @cached_property
    def free(self) -> Integers:
        return np.flatnonzero(np.isnan(self.demand.template))

    @cached_property
    def _projected(self) -> tuple[Floats, Floats]:
        """The map from coefficients to the whitened directions that the model can move in, and the data in those."""
        demand = self.demand
        directions, triangle = np.linalg.qr(demand.whitener @ self.emulator.basis[:, demand.kept].T)
        return triangle, demand.data @ demand.whitener.T @ directions

    @cached_property
    def _prior_colouring(self) -> Floats:
        correlation = self.demand.prior.correlation
        return np.linalg.cholesky(np.eye(len(self.free)) if correlation is None else correlation).astype(float)

    def _coordinates(self, theta: Floats) -> Floats:
        prior = self.demand.prior
        columns = theta[:, self.free].clip(*prior.bounds.T).T
        shares = [each.cdf(column) for each, column in zip(prior.distributions, columns, strict=True)]
        u = ndtri(np.reshape(shares, columns.shape).T).clip(-_FARTHEST, _FARTHEST)
        for axis, normal in self.normals.items():
            u[:, axis] = (columns[axis] - normal.mean) / normal.sd
        return np.asarray(u)

    @cached_property
    def normals(self) -> dict[int, Normal]:
        """The priors that are normal and uncut. The data may put a posterior any distance from their means."""
        found = enumerate(self.demand.prior.distributions)
        return {axis: each for axis, each in found if isinstance(each, Normal) and each.low == -each.high == -np.inf}

    def parameters(self, u: Floats) -> Floats:
        theta = np.tile(self.demand.template, (len(u), 1))
        theta[:, self.free] = self.demand.prior.quantiles(ndtr(u.clip(-_FARTHEST, _FARTHEST)))
        for axis, normal in self.normals.items():
            theta[:, self.free[axis]] = normal.mean + normal.sd * u[:, axis]
        return theta

    def residuals(self, u: Floats) -> Floats:
        """Less the data, their squares sum to -2 ln posterior. The last one rises where the model fails."""
        theta = self.parameters(u)
        beyond = _WALL_STIFFNESS * (self.emulator.clearance(theta) + 1).clip(max=0)
        fitted = self.emulator.smooth_coefficients(theta) @ self._projected[0].T
        return np.column_stack([fitted, u @ np.linalg.inv(self._prior_colouring).T, beyond])

    def _drawn(
        self,
        u: Floats,
        axes: Booleans,
        rows: Integers,
        widenings: Floats,
        rng: np.random.Generator,
        from_afar: bool = False,
    ) -> Floats:
        if not axes.any():
            return u
        data, size = self._projected[1][rows], u.shape[1]
        centres = np.column_stack([data, np.zeros((len(u), size + 1))])
        scales = np.column_stack([np.ones(data.shape) / widenings[:, None], np.ones((len(u), size + 1))])
        # A normal prior is widened as well. One with ends cannot be, and would only pile its draws on them.
        is_endless = np.isinf(self.demand.prior.bounds).any(axis=1)
        scales[:, data.shape[1] : -1] = np.where(is_endless, widenings[:, None] ** -0.5, 1)
        noise = np.column_stack([rng.standard_normal((len(u), centres.shape[1] - 1)), np.zeros(len(u))])
        landscape, moved = _Landscape(self, axes), centres + noise / scales
        peaks = landscape.optimiser.climb(u[:, axes], u, moved, scales)
        for starts in self._other_starts(peaks.points, rng) if from_afar else ():
            other = landscape.optimiser.climb(starts, u, moved, scales)
            is_better = other.values > peaks.values - _LOWER
            peaks.points[is_better], peaks.precisions[is_better] = other.points[is_better], other.precisions[is_better]
            np.maximum(peaks.values, other.values, out=peaks.values)
        return landscape.whole(landscape.walked(peaks.points, peaks.precisions, (u, centres, scales), rng), u)

    def _other_starts(self, found: Floats, rng: np.random.Generator) -> Iterator[Floats]:
        """All over the prior; and then the oddest peaks ``found`` by now, since few starts lead to a lesser one."""
        yield self._coordinates(self.demand.over_the_prior(len(found), rng))
        oddities = np.abs(found - np.median(found, axis=0)) / (found.std(axis=0) + 1e-12)
        yield found[rng.choice(np.argsort(-oddities.max(axis=1))[: len(found) // 12 + 1], len(found))]


@dataclass(frozen=True)
class _Landscape:
    """ln posterior along some ``axes``. Each point has its own other coordinates, centres and scales of residuals."""

    posteriors: Posteriors
    axes: Booleans

    @property
    def optimiser(self) -> Optimiser:
        widths = np.full(self.axes.sum(), _FARTHEST)
        ends = np.where([axis in self.posteriors.normals for axis in np.flatnonzero(self.axes)], np.inf, widths)
        return Optimiser(
            self.height, np.array([-ends, ends]), widths, _TOLERANCE, derivatives=self.slopes, thorough=False
        )

    def whole(self, points: Floats, others: Floats) -> Floats:
        u = others.copy()
        u[:, self.axes] = points
        return u

    def height(self, points: Floats, others: Floats, centres: Floats, scales: Floats) -> Floats:
        u, posteriors = self.whole(points, others), self.posteriors
        allowed = posteriors.demand.prior.allows(posteriors.parameters(u)[:, posteriors.free])
        heights = -np.sum(((posteriors.residuals(u) - centres) * scales) ** 2, axis=1) / 2
        # Not infinite, so that a climb which starts outside the constraints can still enter them.
        return np.asarray(heights - 1e9 * ~allowed)

    def slopes(self, points: Floats, others: Floats, centres: Floats, scales: Floats) -> tuple[Floats, Floats]:
        n, size = points.shape
        around = (points[:, None] + _STEP * np.eye(size + 1, size, -1)).reshape(-1, size)
        residuals = self.posteriors.residuals(self.whole(around, others.repeat(size + 1, axis=0)))
        residuals = (residuals.reshape(n, size + 1, -1) - centres[:, None]) * scales[:, None]
        jacobian = (residuals[:, 1:] - residuals[:, :1]) / _STEP
        return -(jacobian @ residuals[:, 0, :, None])[..., 0], jacobian @ jacobian.transpose(0, 2, 1)

    def walked(self, points: Floats, precisions: Floats, own: tuple[Floats, ...], rng: np.random.Generator) -> Floats:
        """Metropolis steps, which also weigh the prior's further factors."""
        posteriors, prior = self.posteriors, self.posteriors.demand.prior

        def height(at: Floats) -> Floats:
            theta = posteriors.parameters(self.whole(at, own[0]))[:, posteriors.free]
            return np.asarray(self.height(at, *own) + prior.log_factors(theta).clip(min=-1e9))

        shapes = np.linalg.inv(np.linalg.cholesky(precisions)) * 2 / np.sqrt(points.shape[1])
        heights, bounds = height(points), self.optimiser.bounds
        for _ in range(_CHAIN_STEPS * (5 if prior.factors else 1)):
            lengths = rng.choice([1, 1, 0.3], size=(len(points), 1))
            moves = lengths * (rng.standard_normal((len(points), 1, points.shape[1])) @ shapes)[:, 0]
            tried = height(trials := (points + moves).clip(*bounds))
            taken = tried - heights > -rng.exponential(size=len(points))
            points[taken], heights[taken] = trials[taken], tried[taken]
        return points


@dataclass(frozen=True)
class Truths:
    """Points (m, k) at which an emulator will make simulations, and the whitener of their noise."""

    points: Floats
    whitener: Floats

    def chi2_of(self, differences: Floats) -> Floats:
        return np.asarray(np.sum((differences @ self.whitener.T) ** 2, axis=1))
