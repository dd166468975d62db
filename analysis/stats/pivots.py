"""How far a fit's posterior means lie from those that a truth would give.

With b(t) and V(t) the mean and covariance of the posterior means m at the truth t, the statistic is
(m - b)' V^-1 (m - b). It is built one parameter at a time, so that it can follow a curved degeneracy. It is taken
at the values of the other parameters that the means imply, so that it hardly depends on their true ones.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from covertrack.analysis.stats.outlines import radius
from covertrack.analysis.stats.trends import Trend
from covertrack.tracker.arrays import Booleans, Floats, Integers

# More simulations would refine only what the map of critical values mends anyway.
_MOST_FITTED = 200_000
# These are enough to choose an order, and to place the other parameters.
_MOST_ORDERED, _MOST_PLACED = 5000, 30_000
# How far from a limit the means are crowded, in posterior sd.
_CROWDED_SD = 1.0
# Another parameter is conditioned on if the means leave less than this share of its scatter.
_MEASURED = 0.85
# How far the accepted means are shifted outwards at a prior's limit, and over how many sd of the truth that fades.
_LEAN, _LEAN_WIDTH = 3.0, 0.85
# The other parameters are tried this many sd to either side. The statistic allows for a measured one already.
_TRIED_SD, _TRIED_SD_IF_MEASURED = 2.5, 1.0


@dataclass(frozen=True)
class Layout:
    """What each of a map's k axes is to one marginal.

    Attributes
    ----------
    own, given, others
        The marginal's axes, those that the fit fixes, and the rest.
    fitted
        The axes that have a posterior mean, the marginal's own first.
    bounds : (k, 2)
        The prior's hard limits, infinite where it has none.
    """

    own: Integers
    given: Integers
    others: Integers
    fitted: Integers
    logarithmic: Booleans
    bounds: Floats

    def scaled(self, values: Floats, axes: Integers) -> Floats:
        """The last dimension runs over these axes."""
        return np.where(self.logarithmic[axes], np.log(values.clip(1e-300)), values)

    def unscaled(self, values: Floats, axes: Integers) -> Floats:
        return np.where(self.logarithmic[axes], np.exp(values.clip(max=700)), values)

    def limits(self, axes: Integers) -> Floats:
        """Shape (2, len(axes)), scaled."""
        return self.scaled(self.bounds[axes].T, axes)

    @property
    def known(self) -> Integers:
        return np.concatenate([self.own, self.given])


@dataclass(frozen=True)
class Other:
    """Where another parameter's truth lies: given the marginal's own, and given the means too."""

    alone: Trend
    informed: Trend
    is_measured: bool

    @classmethod
    def fit(cls, known: Floats, summaries: Floats, truths: Floats) -> Self:
        alone, informed = Trend.fit(known, truths), Trend.fit(np.hstack([known, summaries]), truths)
        is_free = alone.typical > 1e-3 * float(truths.std())
        return cls(alone, informed, is_free and informed.typical < _MEASURED * alone.typical)

    def estimate(self, known: Floats, summaries: Floats) -> Floats:
        usual, scatter = self.alone(known)
        return (self.informed(np.hstack([known, summaries]))[0] - usual) / scatter


@dataclass(frozen=True)
class Pivot:
    """The statistic of one marginal of d parameters. Its methods take (n, k) truths and (n, n_fitted) means.

    Only the marginal's own truths, and those that the fit fixes, are read.

    Attributes
    ----------
    widths : (n_fitted,)
        Typical posterior sd.
    order, steps
        The marginal's parameters in turn, and the trend of each one's mean given those before it.
    errors : (d,)
        How well the means tell each truth.
    directions : (d, d)
        The unit vector among the residuals along which each mean rises.
    optimism
        How much further a new simulation lies from the trends than one that they were fitted to.
    """

    layout: Layout
    widths: Floats
    others: tuple[Other, ...]
    order: Integers
    steps: tuple[Trend, ...]
    errors: Floats
    directions: Floats
    optimism: float

    @classmethod
    def fit(cls, layout: Layout, truths: Floats, means: Floats, widths: Floats) -> Self:
        rows = np.random.default_rng(0).permutation(len(truths))[:_MOST_FITTED]
        known, summaries = _inputs(layout, widths, truths[rows], means[rows])
        rest, d = layout.scaled(truths[rows][:, layout.others], layout.others), len(layout.own)
        few = slice(_MOST_PLACED)
        others = tuple(Other.fit(known[few], summaries[few], each[few]) for each in rest.T)
        given = _conditions(others, known, summaries)
        order = _best_order(given, summaries[:, :d])
        turns = _in_turn(given, summaries[:, order])
        steps = tuple(Trend.fit(*turn).with_quantiles(*turn) for turn in turns)
        scores = [step.scores(*turn) for step, turn in zip(steps, turns, strict=True)]
        offsets = np.column_stack([_off_a_plane(given, each) for each in summaries.T[:d]])
        directions = offsets.T @ np.column_stack(scores)
        errors = [_off_a_plane(np.hstack([known[:, d:], summaries]), each).std() for each in known.T[:d]]
        n_terms = max(each.n_terms for each in steps)
        optimism = ((len(truths) + n_terms) / (len(truths) - n_terms)) ** 0.5
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
        return cls(layout, widths, others, np.array(order), steps, np.array(errors), directions, optimism)

    def residuals(self, truths: Floats, means: Floats) -> Floats:
        """Shape (n, d). At the true values they are nearly standard normal."""
        known, summaries = _inputs(self.layout, self.widths, truths, means)
        given = _conditions(self.others, known, summaries)
        turns = zip(self.steps, _in_turn(given, summaries[:, self.order]), strict=True)
        return np.column_stack([step.scores(*turn) for step, turn in turns])

    def radii(self, truths: Floats, residuals: Floats) -> Floats:
        """On the scale of a credibility's radius.

        At a prior's limit the test is one-sided, as Feldman & Cousins' (1998) is: means beyond those of the limit
        do not speak against it. Any shift that depends on the truth alone keeps the coverage (Yu & Hoff 2018).
        """
        own = self.layout.own
        gaps = self.layout.scaled(truths[:, own], own)[:, None] - self.layout.limits(own)
        nearness = np.exp(-((abs(gaps) / (_LEAN_WIDTH * self.errors + 1e-100)).clip(max=10) ** 2))
        shifts = _LEAN * (nearness[:, 1] - nearness[:, 0]) @ self.directions
        lean = np.linalg.norm(shifts, axis=1)
        along = np.vecdot(residuals, shifts) / (lean + 1e-300)
        tails = (ndtr(lean - abs(along - lean)) + ndtr(-lean - abs(along - lean))).clip(1e-300)
        # That direction's residual gives way to the normal number that is as rare as it is under the shifted test.
        squares = np.vecdot(residuals, residuals) + np.where(lean > 1e-6, ndtri(tails / 2) ** 2 - along**2, 0)
        return gaussian_radii(np.sqrt(squares.clip(0)), len(own))

    def tried(self, truths: Floats, means: Floats, reach: float | None = None) -> Floats:
        """Shape (n, n_tried, k): each truth with the values of the other parameters that the means allow beside it."""
        layout, n_others = self.layout, len(self.others)
        steps = np.vstack([np.zeros((1, n_others)), np.eye(n_others), -np.eye(n_others)])
        both = np.hstack(_inputs(layout, self.widths, truths, means))
        found = np.repeat(truths[:, None], len(steps), axis=1)
        for axis, other, step in zip(layout.others, self.others, steps.T, strict=True):
            mean, scatter = other.informed(both)
            scatter *= reach or (_TRIED_SD_IF_MEASURED if other.is_measured else _TRIED_SD)
            found[..., axis] = layout.unscaled(mean[:, None] + scatter[:, None] * step, np.array([axis]))
        return np.asarray(found.clip(*layout.bounds.T))


def gaussian_radii(distances: Floats, d: int) -> Floats:
    """The radius at these distances from the centre of a standard normal distribution in d dimensions."""
    return radius(2 * ndtr(-distances)) if d == 1 else distances


def _inputs(layout: Layout, widths: Floats, truths: Floats, means: Floats) -> tuple[Floats, Floats]:
    """A hard limit crowds the means together, so near one they are spread out as by a logarithm."""
    scaled, reach = layout.scaled(means, layout.fitted), _CROWDED_SD * widths
    low, high = layout.limits(layout.fitted)
    below, above = (np.log(-np.expm1(-gap.clip(0) / reach - 0.05)) for gap in (scaled - low, high - scaled))
    return layout.scaled(truths[:, layout.known], layout.known), scaled + reach * (below - above)


def _conditions(others: tuple[Other, ...], known: Floats, summaries: Floats) -> Floats:
    return np.column_stack([known, *(each.estimate(known, summaries) for each in others if each.is_measured)])


def _in_turn(given: Floats, summaries: Floats) -> list[tuple[Floats, Floats]]:
    """Each column, after what it is regressed on: what is given, and the columns before it."""
    return [(np.hstack([given, summaries[:, :place]]), column) for place, column in enumerate(summaries.T)]


def _best_order(given: Floats, summaries: Floats) -> list[int]:
    """The one in which the means scatter over the least volume. A bend is a function of only one of its axes."""
    if summaries.shape[1] == 1:
        return [0]

    def volume(order: list[int]) -> float:
        turns = _in_turn(given[:_MOST_ORDERED], summaries[:_MOST_ORDERED, order])
        return sum(float(np.log(Trend.fit(points, values)(points)[1]).mean()) for points, values in turns)

    return min([0, 1], [1, 0], key=volume)


def _off_a_plane(points: Floats, values: Floats) -> Floats:
    design, values = (points - points.mean(axis=0)) / (points.std(axis=0) + 1e-100), values - values.mean()
    return np.asarray(values - design @ np.linalg.lstsq(design, values)[0])
