"""A smooth log density from counts on a grid, by penalised splines (Eilers & Marx 1996).

The penalty is on third derivatives, so it costs a Gaussian nothing, and its strength is the one of
largest marginal likelihood. Only the usable cells enter, so a hard edge is not smoothed over.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import blas, lapack

from covertrack.tracker.arrays import Booleans, Floats, Integers

_DEGREE = 3
_CELLS_PER_SEGMENT = 4
_SEGMENTS = {1: (24, 96), 2: (10, 20, 30)}
_STIFFNESSES = 10.0 ** np.arange(4.0, -4.1, -0.8)
# Knots are added once a penalty this weak is the best: the knots, not the noise, then limit the detail.
_SLACK = 0.02
_SMALLEST_BLOCK = 32


@dataclass(frozen=True)
class LogSpline:
    """ln density on the unit line or square, up to a constant, tabulated at the centres of the cells.

    Attributes
    ----------
    held_out
        What a sample in each cell would have been given had it been left out of the fit. Ranking a truth
        against the fitted values instead would make every contour of a short chain look too narrow.
    """

    fitted: Floats
    held_out: Floats
    stiffness: float

    @property
    def limited_by_knots(self) -> bool:
        return self.stiffness < _SLACK


def interpolate(table: Floats, points: Floats) -> Floats:
    """A table's values at points of shape (k, n), linear between the cells' centres and beyond them."""
    cells = len(table)
    position = points * cells - 0.5
    floor = np.floor(position).clip(0, cells - 2)
    corner, fraction = floor.astype(np.int64), position - floor
    flat = table.ravel()
    rises = flat[1:] - flat[:-1]

    def along_last_axis(start: Integers) -> Floats:
        values: Floats = flat.take(start) + fraction[-1] * rises.take(start)
        return values

    if len(points) == 1:
        return along_last_axis(corner[0])
    start = corner[0] * cells + corner[1]
    low = along_last_axis(start)
    values: Floats = low + fraction[0] * (along_last_axis(start + cells) - low)
    return values


def grid_sizes(dimensions: int) -> list[int]:
    """The numbers of cells along each axis that `fit_log_spline` takes, coarsest first."""
    return [segments * _CELLS_PER_SEGMENT for segments in _SEGMENTS[dimensions]]


def fit_log_spline(counts: Floats, usable: Booleans, stiffest: float = math.inf) -> LogSpline:
    """Fit counts of shape (cells,) or (cells, cells), which sum to the effective number of samples."""
    basis = _basis(len(counts), counts.ndim)
    fit = _PoissonFit(basis, (counts * usable).reshape(len(counts), -1), usable.reshape(len(counts), -1))
    stiffnesses = _STIFFNESSES[stiffest >= _STIFFNESSES]
    coefficients = fit.first_guess(stiffnesses[0])
    best = (-math.inf, coefficients, stiffnesses[0])
    for stiffness in stiffnesses:
        coefficients, log_marginal = fit.maximise(coefficients, stiffness)
        if log_marginal > best[0]:
            best = (log_marginal, coefficients, stiffness)
        elif log_marginal < best[0] - 2:
            break
    _, coefficients, stiffness = best
    fitted = (basis.at_cells[0] @ coefficients @ basis.at_cells[1].T).reshape(counts.shape)
    leverage = fit.variances(coefficients, stiffness).reshape(counts.shape)
    # Less its value at a Gaussian's peak, or a truth near the peak would outrank every sample.
    leverage -= (1 + counts.ndim / 2) / counts.sum()
    return LogSpline(fitted, fitted - np.minimum(leverage, 2), stiffness)


@dataclass(frozen=True)
class _Basis:
    """Tensor-product B-splines. In one dimension the second axis has one cell and one constant function.

    Attributes
    ----------
    products
        For each axis, the product of each pair of overlapping functions at each cell.
    lower_products
        Those that the Hessian's lower triangle needs. The first axis has a last one that is zero.
    in_band
        Which product of the two axes' lower products belongs at each place in LAPACK's lower banded storage.
    in_square
        Where each product of the two axes' products belongs in the lower triangle of a matrix, by columns.
    """

    at_cells: tuple[Floats, Floats]
    products: tuple[Floats, Floats]
    lower_products: tuple[Floats, Floats]
    in_band: Integers
    in_square: Integers
    penalty: Floats
    penalty_rank: int


@cache
def _basis(cells: int, dimensions: int) -> _Basis:
    segments = cells // _CELLS_PER_SEGMENT
    at_cells = _b_splines((np.arange(cells) + 0.5) / cells, segments)
    axes = (at_cells, at_cells if dimensions == 2 else np.ones((1, 1)))
    sizes = [axis.shape[1] for axis in axes]
    pairs = [np.nonzero(np.abs(np.subtract.outer(*[np.arange(size)] * 2)) <= _DEGREE) for size in sizes]
    row, column = (np.add.outer(pairs[0][side] * sizes[1], pairs[1][side]).ravel() for side in (0, 1))
    source = np.flatnonzero(row >= column)
    width = int((row - column).max()) + 1
    target = (column * width + row - column)[source]

    penalty = np.zeros((math.prod(sizes), width))
    for order in range(4 if dimensions == 2 else 1):
        first, second = (
            _difference_penalty(size, each)[pair]
            for size, each, pair in zip(sizes, (3 - order, order), pairs, strict=True)
        )
        penalty.ravel()[target] += math.comb(3, order) * np.outer(first, second).ravel()[source]
    first, second = (axis[:, i] * axis[:, j] for axis, (i, j) in zip(axes, pairs, strict=True))
    is_lower = pairs[0][0] >= pairs[0][1]
    in_lower = np.add.outer((is_lower.cumsum() - 1) * second.shape[1], np.arange(second.shape[1])).ravel()
    in_band = np.full(penalty.shape, is_lower.sum() * second.shape[1])
    in_band.ravel()[target] = in_lower[source]
    return _Basis(
        at_cells=axes,
        products=(first, second),
        lower_products=(np.column_stack([first[:, is_lower], np.zeros(cells)]), second),
        in_band=in_band,
        in_square=np.minimum(row, column) * len(penalty) + np.maximum(row, column),
        penalty=penalty,
        penalty_rank=len(penalty) - 3 * dimensions,
    )


def _b_splines(x: Floats, segments: int) -> Floats:
    distance = np.abs(x[:, None] * segments - np.arange(-1, segments + 2))
    values: Floats = (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6
    return values


def _difference_penalty(size: int, order: int) -> Floats:
    differences = np.diff(np.eye(size), order, axis=0)
    return differences.T @ differences


def inverse_within_band(factor: Floats) -> Floats:
    """A square that holds a matrix's inverse within its lower band, from its banded Cholesky factor.

    Takahashi's (1973) recurrence, by blocks, never needs the rest of the inverse.
    """
    width, size = factor.shape
    # Rows one longer than the matrix's shift each column of the band down to its diagonal.
    padded = np.zeros((size, size + 1))
    padded[:, :width] = factor.T
    square = padded.ravel()[: size * size].reshape(size, size).T
    block = max(width, _SMALLEST_BLOCK)
    for start in reversed(range(0, size, block)):
        own, later = slice(start, start + block), slice(start + block, start + 2 * block)
        inverse = lapack.dtrtri(square[own, own], lower=1)[0]
        coupling = square[later, own] @ inverse
        square[later, own] = -(square[later, later] @ coupling)
        square[own, own] = inverse.T @ inverse - coupling.T @ square[later, own]
    return square


class _PoissonFit:
    """Newton's method for the penalised Poisson likelihood of the counts."""

    def __init__(self, basis: _Basis, counts: Floats, usable: Booleans) -> None:
        self._basis, self._counts, self._usable = basis, counts, usable
        self._is_cut = not usable.all()

    def first_guess(self, stiffness: float) -> Floats:
        weights = (self._counts + 0.1 * self._counts.mean()) * self._usable
        logarithms = np.log(weights, out=np.zeros_like(weights), where=self._usable)
        return self._solve(weights, stiffness, self._project(weights * logarithms))[0]

    def maximise(self, coefficients: Floats, stiffness: float) -> tuple[Floats, float]:
        """The best coefficients, and the Laplace approximation to ln p(counts | stiffness)."""
        height, expected, pull = self._evaluate(coefficients, stiffness)
        for _ in range(50):
            gradient = self._project(self._counts - expected) - pull
            step, log_determinant = self._solve(expected, stiffness, gradient)
            gain = float(np.vdot(gradient, step)) / 2
            if gain < 0.3:
                coefficients, height = coefficients + step, height + gain
                break
            for _ in range(30):
                trial = self._evaluate(coefficients + step, stiffness)
                if trial[0] > height:
                    break
                step /= 2
            coefficients, (height, expected, pull) = coefficients + step, trial
        return coefficients, height + (self._basis.penalty_rank * math.log(stiffness) - log_determinant) / 2

    def variances(self, coefficients: Floats, stiffness: float) -> Floats:
        """The variance of the fitted ln density in each cell."""
        band = self._hessian(self._evaluate(coefficients, stiffness)[1], stiffness)
        factor, _ = lapack.dpbtrf(band, lower=1, overwrite_ab=1)
        covariances = inverse_within_band(factor).T.take(self._basis.in_square)
        first, second = self._basis.products
        variances: Floats = first @ covariances.reshape(first.shape[1], -1) @ second.T
        return variances

    def _evaluate(self, coefficients: Floats, stiffness: float) -> tuple[float, Floats, Floats]:
        """The penalised log likelihood, the expected counts, and the penalty's gradient."""
        first, second = self._basis.at_cells
        logarithms = first.dot(coefficients).dot(second.T)
        expected = np.exp(logarithms.clip(-60, 60))
        if self._is_cut:
            expected *= self._usable
        band = self._basis.penalty.T
        pull = blas.dsbmv(len(band) - 1, stiffness, band, coefficients.ravel(), lower=1)
        height = np.vdot(self._counts, logarithms) - expected.sum() - np.vdot(coefficients, pull) / 2
        return float(height), expected, pull.reshape(coefficients.shape)

    def _project(self, values: Floats) -> Floats:
        first, second = self._basis.at_cells
        projected: Floats = first.T.dot(values).dot(second)
        return projected

    def _hessian(self, weights: Floats, stiffness: float) -> Floats:
        first, second = self._basis.lower_products
        band: Floats = first.T.dot(weights).dot(second).take(self._basis.in_band)
        band += stiffness * self._basis.penalty
        # Counts in too few cells leave even the Gaussian undetermined.
        band[:, 0] += 1e-9 * stiffness + 1e-9
        return band.T

    def _solve(self, weights: Floats, stiffness: float, right: Floats) -> tuple[Floats, float]:
        band = self._hessian(weights, stiffness)
        factor, solution, _ = lapack.dpbsv(band, right.ravel(), lower=1, overwrite_ab=1)
        return solution.reshape(right.shape), 2 * float(np.log(np.abs(factor[0])).sum())
