"""The columns of samples that are to be measured, checked and made ready for their densities."""

import math
from collections.abc import Sequence

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError, InputError, suggestion
from covertrack.tracker.inference.samples.axes import Axis, with_edge_at_zero
from covertrack.tracker.inference.samples.frame import evenly_weighted_rows
from covertrack.tracker.inference.samples.spacing import Spacing, are_whole, nearest_value
from covertrack.tracker.markov.health import effective_samples, split_r_hat
from covertrack.tracker.records.posterior import Samples
from covertrack.tracker.streams import even_points
from covertrack.tracker.weights import kish_count

FEWEST_EFFECTIVE_SAMPLES = 10
LARGEST_R_HAT = 1.5
# A grid's weights have no sampling noise, so this many even draws stand for them.
_DRAWS_FROM_A_GRID = 20_000
# A Gaussian spans this many effective steps of a grid whose step is 1.4 standard deviations.
_FEWEST_GRID_STEPS = 2.5


class Columns:
    """Samples of k parameters, or FitError if they cannot describe a posterior.

    Parameters
    ----------
    truth : (k,)
        Any possible value. It serves only to tell rounded or fixed parameters from discrete ones.

    Attributes
    ----------
    values, weights : (k, n) and (n,)
        As they were given. The weights sum to one.
    points, counts : (k, m) and (m,)
        The same as their ``axes`` place them, with rounded values spread over what they stand for.
        Counts are weights in effective samples.
    effective_samples, r_hat
        NaN for the points of a grid.
    """

    def __init__(self, samples: Samples, parameters: Sequence[str], truth: Floats | None = None) -> None:
        self._samples, self._names = samples, parameters
        self._truths: list[float | None] = [None] * len(parameters) if truth is None else truth.tolist()
        self.weights = normalised(samples.weights)
        self.values = _values(samples, parameters, self.weights)
        self._spacings = [self._spacing(name) for name in parameters]
        self._discrete = [
            each is not None and each.is_discrete(row, at)
            for each, row, at in zip(self._spacings, self.values, self._truths, strict=True)
        ]
        self.effective_samples = self.r_hat = math.nan
        if all(each and each.is_grid for each in self._spacings):
            self._refuse_if_coarse()
            self.points = self.values[:, evenly_weighted_rows(self.weights, _DRAWS_FROM_A_GRID)]
            self.counts = np.ones(_DRAWS_FROM_A_GRID)
        else:
            moving = self._moving_rows()
            self.effective_samples = effective_samples(moving, self.weights, samples.chain_lengths)
            self.r_hat = split_r_hat(moving, self.weights, samples.chain_lengths)
            self._refuse_if_unhealthy()
            self.points, self.counts = self.values.copy(), self.weights * self.effective_samples
        self.axes = [self._place(row) for row in range(len(parameters))]

    @property
    def shares(self) -> Floats:
        """The weights of the points, whatever the other parameters do to their worth."""
        return self.counts if math.isnan(self.effective_samples) else self.weights

    def placed(self, point: Floats) -> Floats:
        """One value of each parameter, in the coordinates of ``points``."""
        return np.concatenate([axis.placed(at) for axis, at in zip(self.axes, point[:, None], strict=True)])

    def _spacing(self, name: str) -> Spacing | None:
        column, weighty = self._samples.values[:, self._samples.names.index(name)], self.weights > 0
        spacing = Spacing.of(column, self.weights)
        # Points of no weight may hold anything, but they belong to a grid's layout.
        return (
            spacing
            if weighty.all() or (spacing and spacing.is_grid)
            else Spacing.of(column[weighty], self.weights[weighty])
        )

    def _place(self, row: int) -> Axis:
        """Find one parameter's axis, and move its points on to it."""
        spacing, points = self._spacings[row], self.points[row]
        if spacing and self._discrete[row]:
            steps, unbounded = spacing.smooth_steps(points, self.counts), np.array([-math.inf, math.inf])
            axis = Axis(unbounded, spacing.values) if steps is None else Axis(unbounded, steps, spacing.step)
        else:
            bounds = np.array(self._samples.bounds.get(self._names[row], (-math.inf, math.inf)), dtype=float)
            if spacing and spacing.is_coarse:
                uniform = even_points(len(points), len(self.points) + 1)[:, row + 1]
                limits = with_edge_at_zero(bounds, points, self.counts)
                points[:] = spacing.spread(points, self.counts, uniform)
                if spacing.is_grid:
                    # A grid's point on a limit stands for half a cell.
                    self.counts[(points < limits[0]) | (points > limits[1])] = 0
                    np.clip(points, *limits, out=points)
            axis = Axis.continuous(points, self.counts, bounds)
        if axis.seam or axis.step:
            points[:] = axis.placed(points)
        return axis

    def _moving_rows(self) -> Floats:
        """The values by which the chain's health is judged."""
        moves = np.array([each is None or len(each.values) > 1 for each in self._spacings])
        if all(self._discrete) and (moves.any() or not self._is_stuck()):
            # A discrete value that comes twice running is no rejected step, so one row always moves.
            return np.vstack([self.values[moves], np.arange(len(self.weights)) % 2])
        return self.values if moves.all() or not moves.any() else self.values[moves]

    def _is_stuck(self) -> bool:
        """Whether samples that are all at one point are so for want of moving, and not for being certain."""
        samples = self._samples
        heights = [each for each in (samples.log_posterior, samples.log_likelihood) if each is not None]
        if any(np.ptp(each[self.weights > 0]) > 0 for each in (*samples.values.T, *heights)):
            return False
        return bool(heights) or not (len(self.values) == 1 or are_whole(self.values[:, 0]))

    def _refuse_if_coarse(self) -> None:
        for name, row, is_discrete in zip(self._names, self.values, self._discrete, strict=True):
            steps = kish_count(np.bincount(np.unique(row, return_inverse=True)[1], self.weights).astype(float))
            if steps < _FEWEST_GRID_STEPS and not is_discrete:
                raise FitError(f"The grid's step in '{name}' is wider than the posterior. Use a finer grid.")

    def _refuse_if_unhealthy(self) -> None:
        if self.effective_samples < FEWEST_EFFECTIVE_SAMPLES:
            raise FitError(
                f"The chain's effective sample size is {self.effective_samples:.3g}, and a contour needs at least "
                f"{FEWEST_EFFECTIVE_SAMPLES}. It may be unfinished, stuck or still burning in."
            )
        for name, spacing, at in zip(self._names, self._spacings, self._truths, strict=True):
            if spacing is None or len(only := spacing.values) > 1 or at is None:
                continue
            if not (are_whole(np.r_[only, at]) or nearest_value(only, np.array([at]))[1].all()):
                raise FitError(f"'{name}' is {only[0]:g} in every sample: it is fixed, or the chain is stuck.")
        if self._samples.failure:
            raise FitError(self._samples.failure)
        if self.r_hat > LARGEST_R_HAT:
            raise FitError(
                f"The chain has not converged: its split R-hat is {self.r_hat:.3g}. "
                "Run it for longer, or remove more burn-in."
            )


def normalised(weights: Floats) -> Floats:
    if not len(weights):
        raise FitError("The chain holds no samples.")
    if not (weights.min() >= 0 and 0 < weights.max() < math.inf):
        raise FitError("The weights must be finite, not negative, and not all zero.")
    scaled = weights / float(weights.max())
    return scaled / float(scaled.sum())


def _values(samples: Samples, parameters: Sequence[str], weights: Floats) -> Floats:
    for name in parameters:
        if name not in samples.names:
            raise InputError(f"The samples have no parameter '{name}'. {suggestion(name, samples.names)}")
    values = np.array([samples.values[:, samples.names.index(name)] for name in parameters], dtype=float)
    # A point of no weight may hold anything.
    values[:, weights == 0] = values[:, weights.argmax(), None]
    for name, row in zip(parameters, values, strict=True):
        if not np.isfinite(row).all():
            first = int(np.isfinite(row).argmin())
            raise FitError(f"'{name}' is {row[first]} in sample {first + 1}.")
    return values
