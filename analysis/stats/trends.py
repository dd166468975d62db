"""The distribution of a quantity, by polynomials in a few others. The data choose their degrees."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations_with_replacement
from math import comb
from typing import Self

import numpy as np
from scipy.special import ndtr

from covertrack.tracker.arrays import Floats

_HIGHEST_DEGREE = 7
_MOST_TERMS = 84
_MOST_SCATTER_TERMS = 35
_ROWS_PER_TERM = 15
_BLOCK = 4096
# The mean absolute value of a standard normal number.
_MEAN_DEVIATION = (2 / np.pi) ** 0.5
_SCATTER_STEPS = 3
# The scatter is kept within e to this power of its typical value.
_SCATTER_RANGE = 3.0
# The normal scores whose quantiles are fitted.
_KNOTS = np.array([-2.4, -1.7, -1.0, -0.5, 0, 0.5, 1.0, 1.7, 2.4])
_QUANTILE_STEPS = 6
_FEWEST_FOR_SHAPE = 500
_SHAPE_PENALTY = 3.0


@cache
def _factors(k: int, n_terms: int) -> list[tuple[int, int]]:
    """Each term but the constant, by rising degree, as an earlier term times a variable."""
    terms = [each for degree in range(_HIGHEST_DEGREE + 1) for each in combinations_with_replacement(range(k), degree)]
    return [(terms.index(term[:-1]), term[-1]) for term in terms[1:n_terms]]


def _terms(points: Floats, n_terms: int) -> Floats:
    """Shape (n_terms, n). The curved terms level off, so that a few far points do not use them up."""
    terms, columns = np.ones((n_terms, len(points))), np.ascontiguousarray((points / np.sqrt(1 + points**2 / 4)).T)
    for place, (earlier, variable) in enumerate(_factors(len(columns), n_terms), start=1):
        np.multiply(terms[earlier], columns[variable], out=terms[place])
    terms[1 : 1 + len(columns)] = points.T[: n_terms - 1]
    return terms


def _sizes(k: int, lowest_degree: int, most: int) -> list[int]:
    """The number of terms at each degree that may be tried."""
    lowest, *higher = (comb(k + degree, k) for degree in range(lowest_degree, _HIGHEST_DEGREE + 1))
    return [lowest, *(each for each in higher if each <= most)]


def _ridged(gram: Floats) -> Floats:
    """A list of few truths leaves some terms undetermined."""
    return gram + np.diag(1e-11 * np.diag(gram) + 1e-30)


def _least_squares(terms: Floats, values: Floats, sizes: list[int]) -> Floats:
    """The coefficients of as many leading terms as the Bayesian information criterion prefers."""
    gram, projections, n = _ridged(terms @ terms.T), terms @ values, len(values)
    fitted = [np.linalg.solve(gram[:size, :size], projections[:size]) for size in sizes]
    left = np.array([values @ values - each @ projections[: len(each)] for each in fitted]).clip(1e-300)
    return np.asarray(fitted[int(np.argmin(n * np.log(left) + np.log(n) * np.array(sizes)))])


def _scatter_of(logarithms: Floats, typical: float) -> Floats:
    return np.asarray(typical * np.exp(logarithms.clip(-_SCATTER_RANGE, _SCATTER_RANGE)))


def _mean_and_scatter(terms: Floats, values: Floats, k: int, sizes: list[int]) -> tuple[Floats, float, Floats]:
    n = len(values)
    scatter_sizes = _sizes(k, 0, min(_MOST_SCATTER_TERMS, n // (3 * _ROWS_PER_TERM)))
    mean = _least_squares(terms, values, sizes)
    deviations = abs(values - mean @ terms[: len(mean)]) / _MEAN_DEVIATION
    typical, logarithms = float(deviations.mean()) + 1e-9 * float(values.std()) + 1e-200, np.zeros(n)
    for _ in range(_SCATTER_STEPS):
        # Fisher scoring of a gamma regression, with each step held back against outliers.
        working = logarithms + (deviations / _scatter_of(logarithms, typical) - 1).clip(max=5)
        scatter = _least_squares(terms[: scatter_sizes[-1]], working, scatter_sizes)
        logarithms = scatter @ terms[: len(scatter)]
    if len(scatter) > 1:
        weights = 1 / _scatter_of(logarithms, 1)
        mean = _least_squares(terms * weights, values * weights, sizes)
    return mean, typical, scatter


def _quantile_terms(whitened: Floats, residuals: Floats) -> Floats:
    """Quantile regression by Newton's method, with the density that neighbouring quantiles imply."""
    n, k = whitened.shape
    sizes = [0, *_sizes(k, 0, min(_MOST_SCATTER_TERMS, n // _FEWEST_FOR_SHAPE))]
    terms, shares = _terms(whitened, sizes[-1]), ndtr(_KNOTS)[:, None]
    inverse = np.linalg.inv(np.linalg.cholesky(_ridged(terms @ terms.T)))
    surprises = (shares - (residuals <= _KNOTS[:, None])) @ terms.T @ inverse.T / np.sqrt(shares * (1 - shares))
    size = max(sizes, key=lambda each: (surprises[:, :each] ** 2 - _SHAPE_PENALTY).sum())
    terms, inverse, found = terms[:size], inverse[:size, :size], np.zeros((len(_KNOTS), size))
    heights = np.exp(-(_KNOTS[:, None] ** 2) / 2) / (2 * np.pi) ** 0.5
    differences = np.gradient(np.eye(len(_KNOTS)), _KNOTS, axis=0)
    for _ in range(_QUANTILE_STEPS * bool(size)):
        spacing = (1 + differences @ found @ terms).clip(0.2, 2)
        misses = shares - (residuals <= _KNOTS[:, None] + found @ terms)
        found += 0.7 * (spacing * misses) @ terms.T @ inverse.T @ inverse / heights
    return found


@dataclass(frozen=True)
class Trend:
    """Beyond the points that it was fitted to, the mean goes straight on and the rest stays as it was.

    Attributes
    ----------
    centre, whitener, limits : (k,), (k, k) and (2, k)
        Coordinates in which those points have unit covariance, and the box that holds them there.
    mean_terms, scatter_terms
        The coefficients of the mean less ``offset``, and of the logarithm of the scatter over ``typical``.
    quantile_terms : (n_knots, n_terms)
        Those of the residuals' quantiles less the normal ones. There are none if the residuals are normal.
    """

    centre: Floats
    whitener: Floats
    limits: Floats
    offset: float
    mean_terms: Floats
    typical: float
    scatter_terms: Floats
    quantile_terms: Floats

    @classmethod
    def fit(cls, points: Floats, values: Floats) -> Self:
        """The mean and the scatter of (n,) values at (n, k) points."""
        (n, k), centre, offset = points.shape, points.mean(axis=0), float(values.mean())
        whitened = (points - centre) @ (whitener := whitener_of(points))
        sizes = _sizes(k, 1, min(_MOST_TERMS, n // _ROWS_PER_TERM))
        fitted = _mean_and_scatter(_terms(whitened, sizes[-1]), values - offset, k, sizes)
        limits = np.array([whitened.min(axis=0), whitened.max(axis=0)])
        return cls(centre, whitener, limits, offset, *fitted, np.zeros((len(_KNOTS), 0)))

    def with_quantiles(self, points: Floats, values: Floats) -> Self:
        """Fitted to the same points once more, for residuals that may be skewed or have long tails."""
        if len(values) < _FEWEST_FOR_SHAPE:
            return self
        return replace(self, quantile_terms=_quantile_terms(self._whitened(points), self.scores(points, values)))

    @property
    def n_terms(self) -> int:
        return len(self.mean_terms) + len(self.scatter_terms)

    def __call__(self, points: Floats) -> tuple[Floats, Floats]:
        """The mean and the scatter at (n, k) points."""
        mean, scatter, _ = self._at(points)
        return mean, scatter

    def scores(self, points: Floats, values: Floats) -> Floats:
        """The standard normal numbers that lie at the same quantiles as these values."""
        mean, scatter, departures = self._at(points)
        residuals = (values - mean) / scatter
        if not self.quantile_terms.size:
            return residuals
        quantiles = np.sort(_KNOTS[:, None] + departures, axis=0)
        between = np.diff(_KNOTS) @ ((residuals - quantiles[:-1]) / (np.diff(quantiles, axis=0) + 1e-9)).clip(0, 1)
        return np.asarray(_KNOTS[0] + between + residuals - residuals.clip(quantiles[0], quantiles[-1]))

    def _whitened(self, points: Floats) -> Floats:
        return (points - self.centre) @ self.whitener

    def _at(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        rows = [self.mean_terms, self.scatter_terms, *(each for each in self.quantile_terms if len(each))]
        size, whitened = max(map(len, rows)), self._whitened(points)
        table, within = np.array([np.pad(each, (0, size - len(each))) for each in rows]), whitened.clip(*self.limits)
        values = np.hstack(
            [table @ _terms(each, size) for each in np.split(within, range(_BLOCK, len(points), _BLOCK))]
        )
        beyond = (whitened - within) @ self.mean_terms[1 : 1 + points.shape[1]]
        return self.offset + values[0] + beyond, _scatter_of(values[1], self.typical), values[2:]


def whitener_of(points: Floats) -> Floats:
    """A triangular matrix that gives (n, k) points unit covariance. It does not magnify mere rounding."""
    sd = points.std(axis=0) + 1e-100
    standard = (points - points.mean(axis=0)) / sd
    factor = np.linalg.cholesky(standard.T @ standard / len(points) + 1e-8 * np.eye(len(sd)))
    return np.asarray(np.linalg.inv(factor).T / sd[:, None])
