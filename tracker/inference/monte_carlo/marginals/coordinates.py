"""Coordinates in which a marginal is nearly a unit normal: logarithms, a whitening, and the unbending of a ridge.

They are chosen on a guide, a few hundred equally weighted points, as those whose normal has the least entropy.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.inference.monte_carlo.marginals.compiling import compiled

_GUIDE_POINTS = 512
# The entropy that each step must save. A cut Gaussian seems a little bent, and is best left straight.
_GAIN_OF_LOGARITHM, _GAIN_OF_SINGULAR, _GAIN_OF_BEND, _GAIN_OF_TURN = 0.02, 0.55, 0.25, 0.03
_ANGLES = 8
# An edge lies within the span of this many outermost points, except once in 2 ** _OUTERMOST times.
_OUTERMOST = 12


@compiled
def guide_rows(weights: Floats) -> Integers:
    """Rows that, with equal weights, stand for them all."""
    rows = np.empty(_GUIDE_POINTS, np.int64)
    stride, row, total = weights.sum() / _GUIDE_POINTS, 0, weights[0]
    for each in range(_GUIDE_POINTS):
        while total < (each + 0.5) * stride and row < len(weights) - 1:
            row += 1
            total += weights[row]
        rows[each] = row
    return rows


class Axis:
    """One parameter's values at the points and then at the truths, with what its marginals share."""

    def __init__(self, values: Floats, weights: Floats, rows: Integers) -> None:
        self.values, self.weights, self.rows, self.guide = values, weights, rows, values[rows]
        self.is_finite = math.isfinite(_mean(values))
        # Whether logarithms are taken, the guide then, and what to add to its entropy.
        self.forms = [(False, self.guide, 0.0)]
        logs, cost, self._floor = _trial_logarithms(self.guide)
        if cost < math.inf and values[: len(weights)].min() > 0:
            self.forms.append((True, logs, cost))

    @cached_property
    def logarithms(self) -> Floats:
        points, logs = self.values[: len(self.weights)], np.log(self.values)
        least = points.min()
        floor = max(math.log(least), self._floor)
        np.maximum(logs, floor, out=logs)
        for truth in len(points) + np.flatnonzero(self.values[len(points) :] < least):
            # Where points pile up at zero, a truth there would else be infinitely far from them.
            near = np.count_nonzero(points < 2 * least - self.values[truth]) < _OUTERMOST
            logs[truth] = floor if near else math.log(max(self.values[truth], 1e-9 * least))
        return logs


@dataclass(frozen=True)
class Plane:
    """Points and guide, (k, n) and (k, guide), and what turns ln density there into that of the parameters."""

    points: Floats
    guide: Floats
    log_jacobian: Floats | float


def plane_of(axes: Sequence[Axis]) -> Plane | None:
    """The points in the best coordinates, or None if some are not finite, or some direction has no spread."""
    if not all(axis.is_finite for axis in axes):
        return None
    least = math.inf
    for forms in itertools.product(*(axis.forms for axis in axes)):
        entropy, matrix, curved = _whiten(forms[0][1], forms[-1][1], len(axes))
        entropy += sum(form[2] for form in forms)
        if not math.isfinite(entropy):
            return None
        if entropy < least:
            least, logarithmic, whitening, bent = entropy, [form[0] for form in forms], matrix, curved
    values = [axis.logarithms if log else axis.values for axis, log in zip(axes, logarithmic, strict=True)]
    points, log_jacobian = _transform(values[0], values[-1], len(axes), whitening)
    if bent:
        log_jacobian += _unbend(points[0], points[1], axes[0].weights)
    if not math.isfinite(log_jacobian):
        return None
    logarithms = sum(itertools.compress(values, logarithmic), 0.0)
    return Plane(points, points.take(axes[0].rows, axis=1), log_jacobian - logarithms)


def whitened(axes: Sequence[Axis]) -> Floats:
    """The points (k, n) with no more than a linear map."""
    whitening = _whiten(axes[0].guide, axes[-1].guide, len(axes))[1]
    return _transform(axes[0].values, axes[-1].values, len(axes), whitening)[0]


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
def _trial_logarithms(guide: Floats) -> tuple[Floats, float, float]:
    """The logarithms; what to add to their entropy, or infinity if they are not worth a trial; and their floor."""
    variance, skewness = _variance_and_skewness(guide)
    logs = np.empty(len(guide))
    if not skewness * math.sqrt(variance) / _mean(guide) > 2 * _GAIN_OF_LOGARITHM:
        return logs, math.inf, -math.inf
    for i in range(len(guide)):
        logs[i] = math.log(guide[i])
    variance, remaining = _variance_and_skewness(logs)
    if not remaining < 0.6 * skewness:
        return logs, math.inf, -math.inf
    # Where the density goes as x ** (a - 1) near zero, the lowest logarithms lie a mean depth of 1 / a below any level.
    level, depth, number = _mean(logs) - math.sqrt(variance), 0.0, 0
    for i in range(len(logs)):
        depth, number = depth + max(level - logs[i], 0.0), number + (logs[i] < level)
    depth /= max(number, 1)
    # A density that is merely cut at zero is simpler as it is. If infinite there, its lowest points must stay in view.
    cost = min(_GAIN_OF_LOGARITHM + 1.5 * max(depth - 0.5, 0.0), _GAIN_OF_SINGULAR)
    return logs, _mean(logs) + cost, logs.min() - 1.5 * math.sqrt(variance) if depth > 1 else -math.inf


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
        (
            (a0, a1, a2, a3, b0),
            (a1, a2, a3, a4, b1),
            (a2, a3, a4, a5, b2),
            (a3, a4, a5, a6, b3),
            (b0, b1, b2, b3, squares),
        )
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
