"""Truths spread around the observed posteriors, as far out as a corrected contour can lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.experiment.assumptions import Completion
from covertrack.tracker.inference.derivatives import weighted_moments
from covertrack.tracker.inference.priors import LogUniform, Prior
from covertrack.tracker.records.posterior import Samples

# A truth is a point of the posterior's bulk, moved by up to so many standard deviations. The bulk ends near
# 3.7, and no credibility that double precision can tell from one lies beyond 8.6, so the last step reaches
# every corrected contour of a Gaussian posterior, whatever the bias.
_STEPS = np.array([1.2, 3.0, 6.0])
# With more than two parameters that would be mostly empty volume. These still pass a tail of 1e-6.
_SHORTER_STEPS = np.array([1.0, 2.0, 3.5])
_SHARES = np.array([0.55, 0.25, 0.2])
_BULK = 0.999
# Beyond so many dimensions, cells and balls hold next to nothing.
MOST_IN_CELLS = 4
_MOST_CELLS = 4096
_SIGNIFICANT_BITS = 8


@dataclass(frozen=True)
class Cloud:
    """The bulk of a posterior in k coordinates, and steps from it along the first ``n_stepping``.

    Attributes
    ----------
    logarithmic : (k,)
        Which coordinates are logarithms of the values.
    centre, shape : (k,) and (k, k)
        Their mean and Cholesky factor.
    cells : (m, k)
        Whitened centres of the cubes of side ``side`` that hold the bulk. They follow bends and separate modes.
    is_sparse
        Whether a fair sample stands for the bulk, since in so many dimensions each sample has a cell to itself.
    """

    n_stepping: int
    logarithmic: Booleans
    centre: Floats
    shape: Floats
    cells: Floats
    side: float
    is_sparse: bool

    @classmethod
    def of(
        cls,
        values: Floats,
        weights: Floats,
        n_stepping: int,
        logarithmic: Booleans,
        sizes: Floats,
        is_sparse: bool = False,
    ) -> Self:
        """Everything is rounded, so that the last digits of a fit do not move the truths."""
        values = np.log(values, out=values.copy(), where=logarithmic)
        mean, covariance = weighted_moments(values, weights)
        floor = 1e-10 * np.diag(covariance) + (1e-12 * sizes) ** 2
        shape = np.linalg.cholesky(covariance + np.diag(floor))
        unit = rounding_unit(np.diag(shape), _SIGNIFICANT_BITS)
        centre, shape = (mean / unit).round() * unit, (shape / unit[:, None]).round() * unit[:, None]
        side = 0.5 if len(centre) <= 2 else 1.0
        whitened = np.linalg.solve(shape, (values - centre).T).T / side
        cells = whitened[fair_sample(weights, _MOST_CELLS)].round() if is_sparse else _bulk_cells(whitened, weights)
        return cls(n_stepping, logarithmic, centre, shape, side * cells, side, is_sparse)

    def propose(self, n: int, rng: np.random.Generator) -> Floats:
        whitened = self.cells[rng.integers(len(self.cells), size=n)]
        whitened += self.side * rng.uniform(-0.5, 0.5, whitened.shape)
        steps = rng.standard_normal((n, self.n_stepping))
        longest = rng.choice(_STEPS if self.n_stepping <= 2 or self.is_sparse else _SHORTER_STEPS, n, p=_SHARES)
        if not self.is_sparse:
            scales = longest * rng.random(n) ** (1 / self.n_stepping) / np.linalg.norm(steps, axis=1)
        else:
            # A ball would hardly show in any one pair. These steps spread every pair as if there were no others.
            scales = longest / 2
        whitened[:, : self.n_stepping] += steps * scales[:, None]
        values = self.centre + whitened @ self.shape.T
        return np.exp(values, out=values, where=self.logarithmic)


@dataclass(frozen=True)
class Neighbourhood:
    """The surroundings of a posterior of a few parameters.

    Attributes
    ----------
    columns
        Where each of the cloud's parameters stands in the prior, the measured ones first. The others are drawn.
    """

    prior: Prior
    columns: list[int]
    cloud: Cloud

    @classmethod
    def of(cls, samples: Samples, prior: Prior, measured: Sequence[str]) -> Self:
        """Nuisance parameters follow the measured ones along their degeneracies, and take no step of their own."""
        names = [*measured, *(name for name in prior.parameters if name in samples.names and name not in measured)]
        columns = [prior.parameters.index(name) for name in names]
        kept = samples.weights > 0
        values = samples.values[kept][:, [samples.names.index(name) for name in names]]
        weights = samples.weights[kept] / samples.weights.sum()
        cloud = Cloud.of(values, weights, len(measured), is_logarithmic(prior, names), prior.widths[columns])
        return cls(prior, columns, cloud)

    def propose(self, n: int, rng: np.random.Generator) -> Floats:
        points, known = np.zeros((n, len(self.prior.parameters))), np.zeros(len(self.prior.parameters), dtype=bool)
        points[:, self.columns], known[self.columns] = self.cloud.propose(n, rng), True
        return folded(self.prior.filled(points, known, rng), self.prior.bounds)


def folded(points: Floats, bounds: Floats) -> Floats:
    """Coverage changes fastest at the prior's edges, so steps past one are folded back and not lost."""
    low, high = bounds.T
    return np.where(points < low, 2 * low - points, np.where(points > high, 2 * high - points, points))


def is_logarithmic(prior: Prior, names: Sequence[str]) -> Booleans:
    distributions = dict(zip(prior.parameters, prior.distributions, strict=True))
    return np.array([isinstance(distributions.get(name), LogUniform) for name in names], dtype=bool)


def rounding_unit(sizes: Floats, bits: int) -> Floats:
    return np.asarray(2.0 ** (np.floor(np.log2(sizes)) - bits))


def fair_sample(weights: Floats, n: int) -> Integers:
    """Rows in proportion to their weights."""
    return np.searchsorted(weights.cumsum() / weights.sum(), (np.arange(n) + 2**-0.5) / n)


def _bulk_cells(points: Floats, weights: Floats) -> Floats:
    """The heaviest unit cubes, in an order that does not depend on their weights."""
    cells, cell_of = np.unique(points.round(), axis=0, return_inverse=True)
    mass = np.bincount(cell_of.ravel(), weights)
    heaviest = np.argsort(-mass.round(9), kind="stable")
    bulk: Floats = cells[np.sort(heaviest[: np.searchsorted(np.cumsum(mass[heaviest]), _BULK) + 1])]
    return bulk[:: -(-len(bulk) // _MOST_CELLS)]


class Surroundings(Protocol):
    def propose(self, n: int, rng: np.random.Generator) -> Floats:
        """Points of the prior's parameters around one posterior. A few may lie outside the prior."""
        ...


@dataclass(frozen=True)
class Territory:
    """One scenario's share of the truths: around its observed posterior, or without one over its prior.

    Attributes
    ----------
    held : (n_parameters,)
        The values that the simulations give some parameters whatever the fit says, and NaN for the rest.
    """

    prior: Prior
    complete: Completion
    held: Floats
    neighbourhood: Surroundings | None

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        """Shape (n, n_parameters), in the experiment's order."""
        found = np.empty((0, len(self.held)))
        # A posterior pressed against many edges at once leaves little room; the prior then fills the rest.
        for _ in range(200 if self.neighbourhood else 0):
            assert self.neighbourhood is not None
            truths = self._with_held(self.neighbourhood.propose(2 * n + 16, rng))
            found = np.concatenate([found, truths[self.prior.allows(truths[:, self.complete.free])]])
            if len(found) >= n:
                return found[:n]
        return np.concatenate([found, self._with_held(self.prior.draw(n - len(found), rng))])

    def _with_held(self, points: Floats) -> Floats:
        return np.where(np.isnan(self.held), self.complete(points), self.held)


def draw_spread(territories: tuple[Territory, ...], rng: np.random.Generator, n: int) -> Floats:
    """Each truth from a territory taken at random."""
    chosen = rng.integers(len(territories), size=n)
    truths = np.empty((n, len(territories[0].held)))
    for place in np.unique(chosen).tolist():
        rows = chosen == place
        truths[rows] = territories[place].draw(int(rows.sum()), rng)
    return truths
