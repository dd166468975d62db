"""Smooth functions of the truth, by Gaussian-process regression on cells of simulations.

Pooling the simulations into a few hundred cells makes the cost linear in their number, and one
eigendecomposition then gives the marginal likelihood of every amplitude and every response
(Rasmussen & Williams 2006, chapters 2 and 5).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker.arrays import Floats, Integers

_AMPLITUDES = np.geomspace(1e-7, 1e3, 81)
# Of the amplitudes that the data allow, the largest is taken: too much smoothing would hide its own error.
_ALLOWED_DROP = 1.0
_BLOCK = 512


def split_evenly(points: Floats, depth: int) -> Integers:
    """Number each point's cell, after halving every cell ``depth`` times across its widest axis.

    Equal points stay together. Shifting a number right by one bit gives the cell that was halved.
    """
    cells = np.zeros(len(points), dtype=np.int64)
    groups = [np.arange(len(points))]
    columns = np.ascontiguousarray(points.T)
    for _ in range(depth):
        cells <<= 1
        halves = []
        for rows in groups:
            own = columns[:, rows]
            along = own[own.var(axis=1).argmax()]
            middle = np.partition(along, len(along) // 2)[len(along) // 2]
            upper = min(along >= middle, along > middle, key=lambda mask: abs(2 * int(mask.sum()) - len(mask)))
            cells[rows[upper]] |= 1
            halves += [half for half in (rows[~upper], rows[upper]) if len(half)]
        groups = halves
    return cells


@dataclass(frozen=True)
class Cells:
    """Simulations grouped by their truths. ``members`` gives each one's cell."""

    members: Integers
    counts: Integers

    @classmethod
    def of(cls, points: Floats, depth: int) -> Self:
        _, members, counts = np.unique(split_evenly(points, depth), return_inverse=True, return_counts=True)
        return cls(members, counts)

    def means(self, values: NDArray[Any]) -> Floats:
        """From (n, k) to (n_cells, k)."""
        return np.column_stack([np.bincount(self.members, column) / self.counts for column in values.T])


def squared_distances(points: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    squares: NDArray[Any] = points @ (-2 * others.T)
    squares += (points**2).sum(axis=1)[:, None]
    squares += (others**2).sum(axis=1)
    np.maximum(squares, 0, out=squares)
    return squares


@dataclass(frozen=True)
class Surfaces:
    """k fitted functions.

    Attributes
    ----------
    amplitudes : (k,)
        The prior variance of each, in units of the variance of one simulation.
    """

    offsets: Floats
    coefficients: Floats
    amplitudes: Floats


@dataclass(frozen=True)
class Smoother:
    """Regression on cells with these centres, in coordinates whose unit is the kernel's length.

    The Matern kernel of order 3/2 follows the kinks that a prior's edges cause. That of 5/2 is ``gentle``.
    """

    centres: Floats
    counts: Integers
    gentle: bool

    def _kernel(self, points: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
        squares = squared_distances(points, others)
        distances = np.sqrt(squares)
        kernel: NDArray[Any] = np.exp(-distances)
        distances += 1
        if self.gentle:
            squares /= 3
            distances += squares
        kernel *= distances
        return kernel

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        roots = np.sqrt(self.counts)
        values, vectors = np.linalg.eigh(roots[:, None] * self._kernel(self.centres, self.centres) * roots)
        return values.clip(0), roots[:, None] * vectors

    def _evidence(self, cells: Cells, responses: NDArray[Any]) -> tuple[Floats, Floats]:
        """ln of the marginal likelihood, (n_amplitudes, k), with the noise profiled out; and the projections."""
        values, vectors = self._spectrum
        projections = vectors.T @ (cells.means(responses) - responses.mean(axis=0))
        n = len(responses)
        variances = 1 + _AMPLITUDES[:, None] * values
        unexplained = n * responses.var(axis=0) - (1 - 1 / variances) @ projections**2
        evidence = -(n - 1) * np.log(unexplained.clip(1e-12)) - np.log(variances).sum(axis=1)[:, None]
        return evidence / 2, projections

    def evidence(self, cells: Cells, responses: Floats) -> float:
        """How well this kernel suits some responses, to compare with another on the same cells."""
        return float(self._evidence(cells, responses)[0].max(axis=0).sum())

    def fit(self, cells: Cells, responses: NDArray[Any]) -> Surfaces:
        """The expectation of each column of (n, k) responses, as a function of the truth."""
        evidence, projections = self._evidence(cells, responses)
        allowed = evidence >= evidence.max(axis=0) - _ALLOWED_DROP
        amplitudes = np.where(allowed, _AMPLITUDES[:, None], 0).max(axis=0)
        values, vectors = self._spectrum
        coefficients = vectors @ (projections / (values[:, None] + 1 / amplitudes))
        return Surfaces(responses.mean(axis=0), coefficients, amplitudes)

    def evaluate(self, surfaces: Surfaces, points: Floats) -> Floats:
        """Shape (n, k)."""
        # Single precision is three times as fast, and is used only while it costs under 0.001.
        kind = np.float32 if np.linalg.norm(surfaces.coefficients, axis=0).max() < 1e3 else np.float64
        centres, coefficients = self.centres.astype(kind), surfaces.coefficients.astype(kind)
        values = np.empty((len(points), len(surfaces.offsets)))
        for start in range(0, len(points), _BLOCK):
            rows = slice(start, start + _BLOCK)
            values[rows] = self._kernel(points[rows].astype(kind), centres) @ coefficients
        return values + surfaces.offsets

    def nearest(self, points: Floats) -> Integers:
        """The closest cell to each point."""
        blocks = np.split(points, range(_BLOCK, len(points), _BLOCK))
        halves = (self.centres**2).sum(axis=1) / 2
        return np.concatenate([(block @ self.centres.T - halves).argmax(axis=1) for block in blocks])

    def variance(self, amplitude: float, points: Floats) -> Floats:
        """The posterior variance of a surface, in units of one simulation's. It includes what smoothing hides."""
        covariance = amplitude * self._kernel(self.centres, self.centres) + np.diag(1 / self.counts)
        shared = amplitude * self._kernel(self.centres, points)
        explained = (shared * np.linalg.solve(covariance, shared)).sum(axis=0)
        return np.asarray(np.maximum(amplitude - explained, 1 / self.counts.sum()))
