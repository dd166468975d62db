"""ln density as a polynomial, by the Poisson likelihood of the cells' counts.

Terms are made orthonormal under the fitted density, lowest degree first. Each is kept only as far as it stands out of
its noise, so a simple shape is fitted with few numbers and little error.
"""

import math

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.inference.monte_carlo.marginals.compiling import compiled

_DEGREE_OF_ONE, _DEGREE_OF_PAIR = 12, 8
# The powers of the two coordinates in each term, by the number of parameters.
POWERS = {
    1: np.array([(degree, 0) for degree in range(_DEGREE_OF_ONE + 1)]),
    2: np.array([(degree - j, j) for degree in range(_DEGREE_OF_PAIR + 1) for j in range(degree + 1)]),
}
_MOST_STEPS = 20
# In standard deviations.
_LEVELS_OFF = 5.0
# The squared size over its variance at which a term begins to count: a square; a cubic, with one more for each
# further degree; and a term that follows from a strong one, which is expected to be this share of that.
_SQUARE, _CUBIC, _FOLLOWER, _INHERITED = 5.0, 9.0, 3.0, 0.15


@compiled
def _levelled(u: float) -> float:
    """What stands for a coordinate beyond its second power, so that the tails do not rule the high ones."""
    return u / math.sqrt(1 + u * u * (1 / _LEVELS_OFF**2))


@compiled
def _pair(i: int, j: int) -> int:
    return max(i, j) * (max(i, j) + 1) // 2 + min(i, j)


@compiled
def _tables(start: float, width: float, cells: int, degree: int) -> tuple[Floats, Floats]:
    """Each power at the cells' centres, and the product of each pair of them."""
    table, products = np.empty((degree + 1, cells)), np.empty((_pair(degree, degree) + 1, cells))
    for cell in range(cells):
        u, value = start + (cell + 0.5) * width, 1.0
        for i in range(degree + 1):
            table[i, cell] = value
            value *= u if i < 2 else _levelled(u)
    for i in range(degree + 1):
        for j in range(i + 1):
            for cell in range(cells):
                products[_pair(i, j), cell] = table[i, cell] * table[j, cell]
    return table, products


@compiled
def _gram(grid: Floats, products_u: Floats, products_v: Floats, powers: Integers) -> Floats:
    """The sum over the grid of the product of each pair of terms."""
    used = _pair(powers[-1, 0] + powers[-1, 1] + 1, 0)
    moments = np.dot(np.dot(products_u[:used], grid), products_v[:used].T)
    gram = np.empty((len(powers), len(powers)))
    for a in range(len(powers)):
        for b in range(a + 1):
            gram[a, b] = gram[b, a] = moments[_pair(powers[a, 0], powers[b, 0]), _pair(powers[a, 1], powers[b, 1])]
    return gram


@compiled
def _orthonormal(gram: Floats) -> tuple[Floats, Floats]:
    """The Cholesky factor, and its inverse, whose rows are the orthonormal polynomials."""
    size = len(gram)
    lower, basis = np.zeros((size, size)), np.zeros((size, size))
    for a in range(size):
        for b in range(a + 1):
            rest = gram[a, b]
            for c in range(b):
                rest -= lower[a, c] * lower[b, c]
            lower[a, b] = rest * basis[b, b]
        # A term that rounding cannot tell from the earlier ones is left out.
        if rest > 1e-12 * gram[a, a]:
            lower[a, a] = math.sqrt(rest)
            basis[a, a] = 1 / lower[a, a]
            for b in range(a):
                factor = lower[a, b] * basis[a, a]
                for c in range(b + 1):
                    basis[a, c] -= factor * basis[b, c]
    return lower, basis


@compiled
def _evenness(counts: Floats, variances: Floats, expected: Floats) -> float:
    """The variance of the counts as a share of that of random points, from blocks of cells. Sobol's is far less."""
    columns, rows = counts.shape
    found, random, block = 0.0, 1e-9, 4 if rows > 1 else 2
    for left in range(0, columns, block):
        for bottom in range(0, rows, block):
            count = variance = model = 0.0
            for i in range(left, min(left + block, columns)):
                for j in range(bottom, min(bottom + block, rows)):
                    count, variance, model = count + counts[i, j], variance + variances[i, j], model + expected[i, j]
            found, random = found + (count - model) ** 2 / (model + 5), random + variance / (model + 5)
    # With a margin, since too low a guess would let noise in.
    return min(max(1.3 * found / random, 0.1), 1.0)


@compiled
def _shares_kept(scores: Floats, powers: Integers) -> Floats:
    """How much of each term to keep, from its squared size over its variance, and those of the terms below it."""
    kept, signal = np.ones(len(powers)), np.zeros((_DEGREE_OF_ONE + 2, _DEGREE_OF_ONE + 2))
    for term in range(len(powers)):
        i, j = powers[term, 0], powers[term, 1]
        if i + j > 2:
            prior = _INHERITED * max(signal[i, j + 1], signal[i + 1, j])
            threshold = _FOLLOWER if prior > 1 else _CUBIC + i + j - 3
            kept[term] = max(1 - (threshold / scores[term]) ** 2, prior / (1 + prior))
            signal[i + 1, j + 1] = kept[term] ** 2 * scores[term]
        # In this basis a Gaussian's centre and tilt have no size, so the tilt is doubted only if all is flat.
        elif max(i, j) == 2 or (i == j == 1 and max(scores[term - 1], scores[term + 1]) < 4 * _SQUARE):
            kept[term] = max(1 - (_SQUARE / scores[term]) ** 2, 0.0)
    return kept


@compiled
def _newton(
    coefficients: Floats, gradient: Floats, hessian: Floats, covariance: Floats, evenness: float, powers: Integers
) -> tuple[Floats, float, float]:
    """The step to the terms that are kept, its squared length in standard errors, and their number."""
    size = len(powers)
    lower, basis = _orthonormal(hessian)
    spread = np.dot(basis, covariance)
    now, best, scores = np.empty(size), np.empty(size), np.empty(size)
    for a in range(size):
        value = pull = variance = 0.0
        for b in range(size):
            value += lower[b, a] * coefficients[powers[b, 0], powers[b, 1]]
            pull += basis[a, b] * gradient[powers[b, 0], powers[b, 1]]
            variance += spread[a, b] * basis[a, b]
        # The points' own variance is too small for a term that lies where they are few, so the model's joins it.
        scores[a] = (value + pull) ** 2 / (evenness * (0.3 + 0.7 * variance)) + 1e-9
        now[a], best[a] = value, value + pull
    kept = _shares_kept(scores, powers)
    step, length, terms = np.zeros(coefficients.shape), 0.0, 0.0
    for a in range(size):
        move = kept[a] * best[a] - now[a]
        length, terms = length + move**2, terms + kept[a]
        for b in range(a + 1):
            step[powers[b, 0], powers[b, 1]] += move * basis[a, b]
    return step, length, terms


@compiled
def _expected(coefficients: Floats, grid: tuple[Floats, Floats, Floats]) -> tuple[Floats, Floats]:
    """ln of the expected counts, and those counts in the usable cells."""
    of_u, of_v, usable = grid
    logs, expected = np.dot(np.dot(of_u.T, coefficients), of_v), np.zeros(usable.shape)
    for i in range(usable.shape[0]):
        for j in range(usable.shape[1]):
            if usable[i, j] and logs[i, j] > -15:
                expected[i, j] = math.exp(logs[i, j])
    return logs, expected


@compiled
def _advance(
    coefficients: Floats, step: Floats, length: float, now: tuple[Floats, Floats], grid: tuple[Floats, Floats, Floats]
) -> tuple[Floats, Floats]:
    """Take the step in place, halving it while the likelihood falls much faster than Newton's parabola."""
    (logs, expected), share, move = now, 1.0, 1.0
    for _ in range(20):
        for i in range(step.shape[0]):
            for j in range(step.shape[1]):
                coefficients[i, j] += move * step[i, j]
        new_logs, new = _expected(coefficients, grid)
        curvature = 0.0
        for i in range(new.shape[0]):
            for j in range(new.shape[1]):
                curvature += new[i, j] - expected[i, j] * (1 + new_logs[i, j] - logs[i, j])
        if curvature < 0.9 * share * length + 0.1:
            break
        share, move = share / 2, -share / 2
    return new_logs, new


@compiled
def fit_polynomial(
    box: Floats, counts: Floats, variances: Floats, usable: Floats, powers: Integers
) -> tuple[Floats, Floats, float]:
    """The coefficients by power of each coordinate, ln of the counts they predict, and the number of terms kept."""
    degree, pair = powers[-1, 0] + powers[-1, 1], counts.shape[1] > 1
    of_u, products_u = _tables(box[0, 0], box[0, 1], counts.shape[0], degree)
    of_v, products_v = _tables(box[1, 0], box[1, 1], counts.shape[1], degree * pair)
    observed = np.dot(np.dot(of_u, counts), of_v.T)
    coefficients = np.zeros(observed.shape)
    coefficients[0, 0] = math.log(observed[0, 0] * box[0, 1] * box[1, 1] / (2 * math.pi) ** (0.5 + 0.5 * pair))
    coefficients[2, 0] = -0.5
    if pair:
        coefficients[0, 2] = -0.5
    logs, expected = _expected(coefficients, (of_u, of_v, usable))
    for number in range(_MOST_STEPS):
        # The low degrees go first, since Newton's method is wild in the high ones when far from the answer.
        active = powers[: ((6, 15) if pair else (3, 5))[number] if number < 2 else len(powers)]
        if number < 3:
            covariance = _gram(variances, products_u, products_v, active)
        gradient = np.dot(np.dot(of_u, counts - expected), of_v.T)
        hessian, evenness = _gram(expected, products_u, products_v, active), _evenness(counts, variances, expected)
        step, length, terms = _newton(coefficients, gradient, hessian, covariance, evenness, active)
        logs, expected = _advance(coefficients, step, length, (logs, expected), (of_u, of_v, usable))
        if number >= 2 and not length > 3:
            break
    return coefficients, logs, terms


@compiled
def evaluate(coefficients: Floats, points: Floats) -> Floats:
    """The polynomial at points (k, n). The degrees are constants, so that the loops unroll and vectorise."""
    values, c = np.empty(points.shape[1]), coefficients.ravel()
    if len(points) == 1:
        for point in range(len(values)):
            u = points[0, point]
            level, value = _levelled(u), 0.0
            for i in range(_DEGREE_OF_ONE, -1, -1):
                value = value * (u if i < 2 else level) + c[i]
            values[point] = value
        return values
    for point in range(len(values)):
        u, v = points[0, point], points[1, point]
        level_u, level_v, value = _levelled(u), _levelled(v), 0.0
        for i in range(_DEGREE_OF_PAIR, -1, -1):
            inner = 0.0
            for j in range(_DEGREE_OF_PAIR, -1, -1):
                if i + j <= _DEGREE_OF_PAIR:
                    inner = inner * (v if j < 2 else level_v) + c[i * (_DEGREE_OF_PAIR + 1) + j]
            value = value * (u if i < 2 else level_u) + inner
        values[point] = value
    return values
