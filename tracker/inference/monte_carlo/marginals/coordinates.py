"""Coordinates in which a marginal is nearly a unit normal: logarithms, a whitening, and the unbending of a ridge.

They are chosen on a guide, a few hundred equally weighted points, as those whose normal has the least entropy.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.inference.monte_carlo.marginals.compiling import compiled

_GUIDE_POINTS = 512
# The entropy that each step must save. A cut Gaussian seems a little bent, and is best left straight.
_GAIN_OF_LOGARITHM, _GAIN_OF_BEND, _GAIN_OF_TURN = 0.02, 0.1, 0.03
_ANGLES = 8


@compiled
def guide_rows(weights: Floats) -> Integers:
    """Rows that, with equal weights, stand for them all."""
    rows = np.empty(_GUIDE_POINTS, np.int64)
    stride, row, total = weights.sum() / _GUIDE_POINTS, 0, weights[0]
    for each in range(_GUIDE_POINTS):
        while total < (each + 0.5) * stride:
            row += 1
            total += weights[row]
        rows[each] = row
    return rows


class Axis:
    """One parameter's values at the points and then at the truths, with what its marginals share."""

    def __init__(self, values: Floats, weights: Floats, rows: Integers) -> None:
        self.values, self.weights, self.rows, self.guide = values, weights, rows, values[rows]
        cost = _cost_of_logarithm(self.guide)
        self.cost_of_logarithm = cost if cost < math.inf and values[: len(weights)].min() > 0 else math.inf

    @cached_property
    def logarithm(self) -> "Axis":
        values, n = self.values.copy(), len(self.weights)
        least = values[:n].min()
        for truth in n + np.flatnonzero(values[n:] < least):
            # Where points pile up at zero, a truth there would else be infinitely far from them.
            near = np.count_nonzero(values[:n] < 2 * least - values[truth]) < 12
            values[truth] = least if near else max(values[truth], 1e-9 * least)
        return Axis(np.log(values), self.weights, self.rows)


@dataclass(frozen=True)
class Plane:
    """Points and guide, (k, n) and (k, guide), and what turns ln density there into that of the parameters."""

    points: Floats
    guide: Floats
    log_jacobian: Floats | float


def plane_of(axes: Sequence[Axis]) -> Plane | None:
    """The points in the best coordinates, or None if they have no spread in some direction."""
    choices = [()]
    for axis in axes:
        forms = (axis, axis.logarithm) if axis.cost_of_logarithm < math.inf else (axis,)
        choices = [(*choice, form) for choice in choices for form in forms]
    best = (math.inf, choices[0], np.empty(0), False)
    for choice in choices:
        entropy, whitening, bent = _whiten(choice[0].guide, choice[-1].guide, len(axes))
        entropy += sum(axis.cost_of_logarithm for axis in axes if axis not in choice)
        if not math.isfinite(entropy):
            return None
        if entropy < best[0]:
            best = (entropy, choice, whitening, bent)
    _, choice, whitening, bent = best
    points, log_jacobian = _transform(choice[0].values, choice[-1].values, len(axes), whitening)
    if bent:
        log_jacobian += _unbend(points[0], points[1], axes[0].weights)
    if not math.isfinite(log_jacobian):
        return None
    for form in choice:
        if form not in axes:
            log_jacobian = log_jacobian - form.values
    return Plane(points, points.take(axes[0].rows, axis=1), log_jacobian)


def whitened(axes: Sequence[Axis]) -> tuple[Floats, float]:
    """The points (k, n) with no more than a linear map, and ln of its Jacobian."""
    whitening = _whiten(axes[0].guide, axes[-1].guide, len(axes))[1]
    return _transform(axes[0].values, axes[-1].values, len(axes), whitening)


@compiled
def _mean(values: Floats) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total / len(values)


@compiled
def _variance_and_skewness(values: Floats) -> tuple[float, float]:
    mean, second, third = _mean(values), 0.0, 0.0
    for i in range(len(values)):
        second += (values[i] - mean) ** 2
        third += (values[i] - mean) ** 3
    return second / len(values), third * math.sqrt(len(values) / second) / second


@compiled
def _cost_of_logarithm(guide: Floats) -> float:
    """What to add to the entropy of the logarithms, or infinity if they are not worth a trial."""
    variance, skewness = _variance_and_skewness(guide)
    if not skewness * math.sqrt(variance) / _mean(guide) > 2 * _GAIN_OF_LOGARITHM:
        return math.inf
    logs = np.empty(len(guide))
    for i in range(len(guide)):
        logs[i] = math.log(guide[i])
    left = _variance_and_skewness(logs)[1]
    if left > 0.6 * skewness:
        return math.inf
    # A density that is merely cut at zero is simpler as it is, and its logarithms lean far the other way.
    return _mean(logs) + _GAIN_OF_LOGARITHM + (0.55 if left < -0.85 else 0.0)


@compiled
def _whiten(x: Floats, y: Floats, k: int) -> tuple[float, Floats, bool]:
    """The entropy; rows of (centre, factor of x, factor of y); and whether a ridge bends along the first row."""
    mean_x, mean_y, xx, xy, yy = _mean(x), _mean(y), 0.0, 0.0, 0.0
    for i in range(len(x)):
        xx += (x[i] - mean_x) ** 2 / len(x)
        xy += (x[i] - mean_x) * (y[i] - mean_y) / len(x)
        yy += (y[i] - mean_y) ** 2 / len(x)
    whitening = np.zeros((2, 3))
    whitening[0, 0], whitening[1, 0], whitening[0, 1] = mean_x, mean_y, 1 / math.sqrt(xx)
    if k == 1:
        return math.log(xx) / 2, whitening, False
    across = math.sqrt(yy - xy / xx * xy)
    if not across > 1e-6 * math.sqrt(yy):
        return math.nan, whitening, False
    whitening[1, 1], whitening[1, 2] = -xy / xx / across, 1 / across
    white, log_jacobian = _transform(x, y, k, whitening)
    angle, gain = _ridge(white, math.atan2(across, xy / math.sqrt(xx)))
    if gain < _GAIN_OF_BEND:
        return -log_jacobian, whitening, False
    cosine, sine = math.cos(angle), math.sin(angle)
    for j in range(1, 3):
        first, second = whitening[0, j], whitening[1, j]
        whitening[0, j], whitening[1, j] = cosine * first + sine * second, cosine * second - sine * first
    return _GAIN_OF_BEND - gain - log_jacobian, whitening, True


@compiled
def _ridge(white: Floats, angle_of_y: float) -> tuple[float, float]:
    """The direction along which a cubic follows the points best, and the entropy that this saves."""
    equal = np.full(white.shape[1], 1 / white.shape[1])
    best, gain, width = 0.0, -math.inf, math.pi / _ANGLES
    for each in range(_ANGLES):
        trial = -math.log(_cubic(white[0], white[1], equal, each * width)[1])
        if trial > gain:
            best, gain = each * width, trial
    if gain < _GAIN_OF_BEND / 2:
        return best, gain
    for _ in range(9):
        width /= 2
        for angle in (best - width, best + width):
            trial = -math.log(_cubic(white[0], white[1], equal, angle)[1])
            if trial > gain:
                best, gain = angle, trial
    # A ridge is often an exact function of one parameter, whose direction the guide would only blur.
    for angle in (0.0, angle_of_y):
        trial = -math.log(_cubic(white[0], white[1], equal, angle)[1])
        if trial > gain - _GAIN_OF_TURN:
            best, gain = angle, trial
    return best, gain


@compiled
def _cubic(u: Floats, v: Floats, weights: Floats, angle: float) -> tuple[Floats, float]:
    """The least-squares cubic along this direction, lowest power first, and the spread about it."""
    cosine, sine = math.cos(angle), math.sin(angle)
    a0 = a1 = a2 = a3 = a4 = a5 = a6 = b0 = b1 = b2 = b3 = squares = 0.0
    for i in range(len(weights)):
        a, b, w = cosine * u[i] + sine * v[i], cosine * v[i] - sine * u[i], weights[i]
        a0, a1, a2, a3 = a0 + w, a1 + w * a, a2 + w * a**2, a3 + w * a**3
        a4, a5, a6 = a4 + w * a**3 * a, a5 + w * a**3 * a**2, a6 + w * a**3 * a**3
        b0, b1, b2, b3 = b0 + w * b, b1 + w * a * b, b2 + w * a**2 * b, b3 + w * a**3 * b
        squares += w * b * b
    system = np.array(
        ((a0, a1, a2, a3, b0), (a1, a2, a3, a4, b1), (a2, a3, a4, a5, b2), (a3, a4, a5, a6, b3), (b0, b1, b2, b3, squares))
    )
    cubic = np.empty(4)
    for pivot in range(4):
        for row in range(5):
            factor = system[row, pivot] / system[pivot, pivot] if row != pivot else 0.0
            for column in range(5):
                system[row, column] -= factor * system[pivot, column]
    for power in range(4):
        cubic[power] = system[power, 4] / system[power, power]
    return cubic, math.sqrt(max(system[4, 4], 0.0) / a0)


@compiled
def _transform(x: Floats, y: Floats, k: int, whitening: Floats) -> tuple[Floats, float]:
    points = np.empty((k, len(x)))
    mean_x, mean_y = whitening[0, 0], whitening[1, 0]
    for row in range(k):
        of_x, of_y = whitening[row, 1], whitening[row, 2]
        for i in range(len(x)):
            points[row, i] = of_x * (x[i] - mean_x) + of_y * (y[i] - mean_y)
    determinant = whitening[0, 1] * whitening[1, 2] - whitening[0, 2] * whitening[1, 1]
    return points, math.log(determinant if k == 2 else whitening[0, 1])


@compiled
def _unbend(u: Floats, v: Floats, weights: Floats) -> float:
    """Measure v from the ridge, in place, and return ln of the Jacobian."""
    cubic, spread = _cubic(u, v, weights, 0.0)
    c0, c1, c2, c3 = cubic[0], cubic[1], cubic[2], cubic[3]
    for i in range(len(u)):
        v[i] = (v[i] - c0 - u[i] * (c1 + u[i] * (c2 + u[i] * c3))) * (1 / spread)
    return -math.log(spread) if spread > 1e-6 else math.nan
