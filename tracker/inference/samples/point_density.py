"""The density of samples of one or two parameters at one point, with its error, by local likelihood.

ln density is fitted by a polynomial within a window about the point. A window is too wide if its fit mispredicts
the count in any smaller window, as it does at a spike or a dip.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np
from scipy.special import xlogy

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.samples.frame import Frame
from covertrack.tracker.markov.health import variance_of_sum

# The ratio of one window's width to the next, and the quadrature nodes between them, in one dimension and in two.
_RATIO = {1: 2**0.5, 2: 1.7}
_NODES = {1: 8, 2: 5}
_MOST_RUNGS = 40
_FEWEST = 8
# The squared correlation above which windows follow the posterior's tilt.
_THIN = 0.7
_OPEN = (-math.inf, math.inf)
_SIGNIFICANT, _FOR_EACH_E_FOLD = 3.1, {1: 0.13, 2: 0.2}
# A window that had to shrink to under this share of the posterior holds a feature of its own.
_LOCAL = 0.35
_MOST_CLUMPING = 3
# In ln density, of a feature that the samples only hint at.
_TALLEST = 0.5
# Beyond this an error no longer describes the scatter.
_LARGEST_ERROR = 0.6
_TOO_SHARP = "The posterior changes too sharply at the null value for these samples to measure its density there."

Window = tuple[int, ...]


def log_density_at(
    point: Floats, points: Floats, weights: Floats, is_chain: bool, bounds: Floats, allows: Callable[[Floats], Booleans]
) -> tuple[float, float]:
    """ln of the normalised density at a point (k,), and its error. FitError if the samples cannot give it.

    Parameters
    ----------
    points, weights : (k, n) and (n,)
        In time order, if they are a chain's.
    bounds, allows
        The prior's box (k, 2), and which of points (m, k) within it the prior allows.
    """
    if not is_chain:
        points, rows = np.unique(points, axis=1, return_inverse=True)
        weights = np.bincount(rows.ravel(), weights).astype(float)
    frame, weights = Frame.around(points, weights), weights / weights.sum()
    scaled, origin = frame.scaled(points), frame.scaled(point[:, None])
    limits = frame.scaled(bounds) - origin
    degree = 3 if (limits == 0).any(axis=1).all() else 4
    if frame.bend is None and not frame.is_thin(_THIN):
        windows = _Windows(scaled - origin, weights, is_chain, limits, lambda at: allows(frame.unscaled(origin + at).T))
        log_jacobian = -origin[frame.logarithmic].sum()
    else:
        # The windows follow the ridge.
        centre, log_jacobian = frame.to_disc(frame.to_plane(point[:, None]))
        limits = np.array([limits[0] * frame.whitening[0, 0] if frame.bend is None else _OPEN, _OPEN])

        def allows_in_disc(at: Floats) -> Booleans:
            return allows(frame.unscaled(frame.from_plane(frame.from_disc(centre + at))).T)

        windows = _Windows(frame.to_disc(frame.to_plane(points))[0] - centre, weights, is_chain, limits, allows_in_disc)
    log_density, error = _estimate(windows, degree)
    if error > _LARGEST_ERROR:
        raise FitError("Too few samples lie near the null value to measure the posterior's density there.")
    return log_density + float(np.sum(log_jacobian)), error


def _estimate(windows: "_Windows", degree: int) -> tuple[float, float]:
    """In the widest window that a quadratic fits. A higher ``degree`` then takes out the bias that no test can see."""
    window = windows.widest
    while windows.has_enough(window):
        simple = windows.fit(window, 2)
        flexible = windows.fit(window, degree) if simple and simple.misfit is None else None
        if simple and flexible:
            change = flexible.log_density - simple.log_density
            doubt = windows.variance(flexible.influence - simple.influence)
            if change**2 < _SIGNIFICANT**2 * doubt:
                if windows.mass[window] < _LOCAL:
                    return _at_a_feature(windows, window, flexible)
                # Where one Gaussian fits the whole posterior, a change that is mere noise is mostly left out.
                share = change**2 / (change**2 + 4 * doubt) if windows.mass[window] > 0.9 else 1
                variance = (
                    windows.variance(simple.influence)
                    + max(share, 0.6) * doubt
                    + (simple if share < 1 else flexible).hidden
                )
                return simple.log_density + share * change, math.sqrt(variance)
        window = _narrower(window, simple.misfit if simple else None)
    raise FitError(_TOO_SHARP)


def _at_a_feature(windows: "_Windows", window: Window, first: "_Fit") -> tuple[float, float]:
    """A spike or dip may go on sharpening within the first window that fits it, so the next one is used."""
    narrower = _narrower(window, None)
    if not windows.has_enough(narrower, 0.5) or not (fit := windows.fit(narrower, 4)):
        raise FitError(_TOO_SHARP)
    drift = fit.log_density - first.log_density
    return fit.log_density, math.sqrt(windows.variance(fit.influence) + drift**2 / 2 + fit.hidden)


def _narrower(window: Window, misfit: Window | None) -> Window:
    """One rung down along the axis where the misfit is narrowest, as across a ridge, or else along all."""
    gaps = np.subtract(window, misfit or window)
    lowered = np.subtract(window, gaps == gaps.max())
    return tuple((lowered.clip(0) if max(window) else lowered).tolist())


@dataclass(frozen=True)
class _Fit:
    """A polynomial's value at the origin.

    Attributes
    ----------
    influence : (n,)
        Each sample's part in the error.
    misfit
        The smaller window that is worst mispredicted, if any is significantly so.
    hidden
        The squared height of a spike or dip that falls short of significance, times its odds.
    """

    log_density: float
    influence: Floats
    misfit: Window | None
    hidden: float


class _Windows:
    """Nested boxes about the origin. A window is named by its rung along each axis, of which 0 is the narrowest."""

    def __init__(
        self, offsets: Floats, weights: Floats, is_chain: bool, limits: Floats, allows: Callable[[Floats], Booleans]
    ) -> None:
        self._offsets, self._weights, self._is_chain = offsets, weights, is_chain
        size = len(offsets)
        self._ladders = [_ladder(np.abs(row), _RATIO[size]) for row in offsets]
        self._shape = tuple(map(len, self._ladders))
        self.widest = tuple(each - 1 for each in self._shape)
        self._rungs = self._rungs_of(offsets)
        nodes, widths = zip(*map(_quadrature, self._ladders, limits, [_NODES[size]] * size), strict=True)
        grid = np.array(np.meshgrid(*nodes, indexing="ij")).reshape(size, -1)
        allowed = allows(grid)
        self._nodes, self._volumes = grid[:, allowed], reduce(np.multiply.outer, widths).ravel()[allowed]
        self._node_rungs = self._rungs_of(self._nodes)
        self.mass = self._within_each(self._rungs, weights)
        self._grain = self._grains()

    def has_enough(self, window: Window, share: float = 1.0) -> bool:
        needed = 2 * len(window) * _FEWEST * share
        return min(window) >= 0 and bool(self.mass[window] > needed * self._grain[window])

    def variance(self, series: Floats) -> float:
        independent = float(series @ series)
        return max(variance_of_sum(series), independent) if self._is_chain else independent

    def fit(self, window: Window, degree: int) -> _Fit | None:
        inside, nodes = _holds(window, self._rungs), _holds(window, self._node_rungs)
        offsets, weights = self._offsets[:, inside], self._weights[inside]
        centre = (offsets @ weights / weights.sum())[:, None]
        scale = np.sqrt((offsets - centre) ** 2 @ weights / weights.sum())[:, None]
        if not (np.ptp(offsets, axis=1).all() and nodes.any()):
            return None
        at_samples, at_nodes, at_origin = (
            _powers((each - centre) / scale, degree) for each in (offsets, self._nodes[:, nodes], 0 * centre)
        )
        if (solution := _maximise(at_samples @ weights, at_nodes, self._volumes[nodes])) is None:
            return None
        coefficients, expected = solution
        inverse = np.linalg.inv(at_nodes * expected @ at_nodes.T).astype(float)

        def pulls(powers: Floats) -> Floats:
            """How each sample moves the fit's sum of these powers."""
            each = np.zeros(len(inside))
            each[inside] = powers @ inverse @ at_samples
            return each

        moments = np.stack([self._within_each(self._node_rungs[:, nodes], expected * each) for each in at_nodes], -1)
        misfit = self._misfit(window, moments, inverse, pulls)
        return _Fit(float(at_origin[:, 0] @ coefficients), self._weights * (pulls(at_origin[:, 0]) - 1), *misfit)

    def _misfit(
        self, window: Window, moments: Floats, inverse: Floats, pulls: Callable[[Floats], Floats]
    ) -> tuple[Window | None, float]:
        """`_Fit`'s ``misfit`` and ``hidden``, by Poisson deviances, from the fit's ``moments`` in every window."""
        within = tuple(slice(rung + 1) for rung in window)
        moments, found, grains = moments[within], self.mass[within], self._grain[within]
        predicted = np.maximum(moments[..., 0], 1e-300)
        unfitted = np.maximum(1 - ((moments @ inverse) * moments).sum(axis=-1) / predicted, 0.02)
        deviances = 2 * (xlogy(found, found / predicted) - found + predicted) / grains / unfitted
        # Small windows are many, and a false alarm in one costs most of the samples.
        smallness = np.log(self.mass[window] / np.maximum(found, predicted))
        limits = (_SIGNIFICANT + _FOR_EACH_E_FOLD[len(window)] * smallness) ** 2
        heights = 1.3 * np.log((found + grains) / (predicted + grains)) / np.maximum(unfitted, 0.3)
        hidden = 0.0
        for inner in sorted(map(tuple, np.argwhere(deviances > 4).tolist()), key=lambda at: limits[at] - deviances[at]):
            # A chain's visits to a window come in clumps. So do those to a real spike, which must still count.
            residuals = _holds(inner, self._rungs) - pulls(moments[inner])
            residuals -= self._weights @ residuals
            clumping = self.variance(self._weights * residuals) / (self._weights @ residuals**2) / grains[inner]
            excess = deviances[inner] / min(max(clumping, 1), _MOST_CLUMPING) - limits[inner]
            if excess > 0:
                return inner, _TALLEST**2
            if max(found[inner], predicted[inner]) > 3 * _FEWEST * grains[inner]:
                hidden = max(hidden, min(abs(heights[inner]), _TALLEST) ** 2 * math.exp(excess / 2) / len(window) ** 2)
        return None, hidden

    def _rungs_of(self, offsets: Floats) -> Integers:
        return np.array([ladder.searchsorted(np.abs(row)) for ladder, row in zip(self._ladders, offsets, strict=True)])

    def _within_each(self, rungs: Integers, values: Floats) -> Floats:
        sums = np.bincount(np.ravel_multi_index(tuple(rungs), self._shape), values, math.prod(self._shape))
        return reduce(np.cumsum, range(len(rungs)), sums.astype(float).reshape(self._shape))

    def _grains(self) -> Floats:
        """The weight that comes and goes as one in each window: more than a sample's, where a chain lingers."""
        grains = np.empty(self._shape)
        for window in reversed(list(np.ndindex(self._shape))):
            wider = tuple(np.minimum(np.add(window, 2 // len(window)), self.widest).tolist())
            share = self.mass[window] / max(self.mass[wider], 1e-300)
            grains[window] = grains[wider] if wider != window else self._weights @ self._weights
            if self.mass[window] > 2 * _FEWEST * grains[window] and share < 0.99:
                contrast = _holds(window, self._rungs) - share * _holds(wider, self._rungs)
                grains[window] = self.variance(self._weights * contrast) / (self._weights @ contrast**2)
        return grains


def _holds(window: Window, rungs: Integers) -> Booleans:
    return np.asarray((rungs <= np.array(window)[:, None]).all(axis=0))


def _ladder(distances: Floats, ratio: float) -> Floats:
    """Half-widths, from one that holds a few samples to one that holds them all."""
    widest = 1.001 * distances.max()
    narrowest = max(np.sort(distances)[:_FEWEST][-1], 1e-9 * widest)
    return np.geomspace(narrowest, widest, min(math.ceil(math.log(widest / narrowest, ratio)) + 1, _MOST_RUNGS))


def _quadrature(ladder: Floats, limits: Floats, count: int) -> tuple[Floats, Floats]:
    """Gauss-Legendre nodes and weights between the rungs on both sides, within the limits."""
    edges = np.unique(np.r_[-ladder, 0, ladder].clip(*limits))
    nodes, weights = np.polynomial.legendre.leggauss(count)
    halves = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + halves * (1 + nodes)).ravel(), (halves * weights).ravel()


def _powers(points: Floats, degree: int) -> Floats:
    """Every monomial up to a degree, the constant first."""
    each_axis = [np.vander(row, degree + 1, increasing=True).T for row in points]
    orders = (each for each in product(range(degree + 1), repeat=len(points)) if sum(each) <= degree)
    return np.array([math.prod(axis[order] for axis, order in zip(each_axis, each, strict=True)) for each in orders])


def _maximise(moments: Floats, powers: Floats, volumes: Floats) -> tuple[Floats, Floats] | None:
    """Newton's method for the coefficients that reproduce the samples' moments, and the mass at each node."""
    coefficients = np.zeros(len(moments))
    coefficients[0] = math.log(moments[0] / volumes.sum())
    expected = volumes * math.exp(coefficients[0])
    for _ in range(60):
        gradient = moments - powers @ expected
        try:
            step = np.linalg.solve(powers * expected @ powers.T, gradient)
        except np.linalg.LinAlgError:
            return None
        if abs(gradient @ step) < 1e-9 * moments[0]:
            return coefficients, expected
        for _ in range(30):
            trial = volumes * np.exp(np.minimum((coefficients + step) @ powers, 300))
            if step @ moments > trial.sum() - expected.sum():
                break
            step /= 2
        coefficients, expected = coefficients + step, trial
    return None
