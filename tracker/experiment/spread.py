"""Truths spread around the observed posteriors, as far out as a corrected contour can lie."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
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
_MOST_CELLS = 4096
_SIGNIFICANT_BITS = 8


@dataclass(frozen=True)
class Neighbourhood:
    """The surroundings of one posterior, within its prior.

    Attributes
    ----------
    centre, shape : (k,) and (k, k)
        The mean and Cholesky factor of the sampled parameters, the measured ones first.
    cells : (m, k)
        Whitened centres of the cubes of side ``side`` that hold the bulk. They follow bends and separate modes.
    columns : (k,)
        Where each sampled parameter stands in the prior. The others are drawn from the prior.
    """

    prior: Prior
    columns: list[int]
    n_measured: int
    centre: Floats
    shape: Floats
    cells: Floats
    side: float

    @classmethod
    def of(cls, samples: Samples, prior: Prior, measured: tuple[str, ...]) -> Self:
        """Everything is rounded, so that the last digits of a fit do not move the truths."""
        names = [*measured, *(name for name in prior.parameters if name in samples.names and name not in measured)]
        columns = [prior.parameters.index(name) for name in names]
        kept = samples.weights > 0
        values = samples.values[kept][:, [samples.names.index(name) for name in names]]
        np.log(values, out=values, where=_logarithmic(prior)[columns])
        weights = samples.weights[kept] / samples.weights.sum()
        mean, covariance = weighted_moments(values, weights)
        floor = 1e-10 * np.diag(covariance) + (1e-12 * prior.widths[columns]) ** 2
        shape = np.linalg.cholesky(covariance + np.diag(floor))
        unit = 2.0 ** (np.floor(np.log2(np.diag(shape))) - _SIGNIFICANT_BITS)
        centre, shape = (mean / unit).round() * unit, (shape / unit[:, None]).round() * unit[:, None]
        side = 0.5 if len(names) <= 2 else 1.0
        whitened = np.linalg.solve(shape, (values - centre).T).T
        return cls(prior, columns, len(measured), centre, shape, side * _bulk_cells(whitened / side, weights), side)

    def propose(self, n: int, rng: np.random.Generator) -> Floats:
        """Points of the prior's parameters. A few may lie outside it."""
        whitened = self.cells[rng.integers(len(self.cells), size=n)]
        whitened += self.side * rng.uniform(-0.5, 0.5, whitened.shape)
        # Nuisance parameters follow the measured ones along their degeneracies, and take no step of their own.
        steps = rng.standard_normal((n, self.n_measured))
        longest = rng.choice(_STEPS if self.n_measured <= 2 else _SHORTER_STEPS, n, p=_SHARES)
        lengths = longest * rng.random(n) ** (1 / self.n_measured)
        whitened[:, : self.n_measured] += steps * (lengths / np.linalg.norm(steps, axis=1))[:, None]
        values = self.centre + whitened @ self.shape.T
        points = self.prior.from_unit_cube(rng.random((n, len(self.prior.parameters))))
        points[:, self.columns] = np.exp(values, out=values, where=_logarithmic(self.prior)[self.columns])
        # Coverage changes fastest at the prior's edges, so steps past one are folded back and not lost.
        low, high = self.prior.bounds.T
        return np.where(points < low, 2 * low - points, np.where(points > high, 2 * high - points, points))


def _logarithmic(prior: Prior) -> Booleans:
    return np.array([isinstance(each, LogUniform) for each in prior.distributions], dtype=bool)


def _bulk_cells(points: Floats, weights: Floats) -> Floats:
    """The heaviest unit cubes, in an order that does not depend on their weights."""
    cells, cell_of = np.unique(points.round(), axis=0, return_inverse=True)
    mass = np.bincount(cell_of.ravel(), weights)
    heaviest = np.argsort(-mass.round(9), kind="stable")
    bulk: Floats = cells[np.sort(heaviest[: np.searchsorted(np.cumsum(mass[heaviest]), _BULK) + 1])]
    return bulk[:: -(-len(bulk) // _MOST_CELLS)]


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
    neighbourhood: Neighbourhood | None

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
