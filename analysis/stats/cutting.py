"""The cut of a linear model's data that brings a systematic within a tolerance at the least loss of precision."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from covertrack.analysis.stats.shifts import Places, in_sigmas
from covertrack.tracker.arrays import Floats, Integers

# Of two cuts that cost the same, the smaller wins.
_COST_OF_A_POINT = 1e-7
_MOST_EXCHANGES = 400
# A larger data vector gets fewer, since each costs its square.
_LARGEST_WITH_ALL = 500


@dataclass(frozen=True)
class Chain:
    """Data points in the order in which a cut takes them, and the numbers of them at which it may stop."""

    points: Integers
    stops: Integers


@dataclass(frozen=True)
class Linearised:
    """A Gaussian posterior of k parameters, from n data points.

    Attributes
    ----------
    columns : (n, k + 1)
        The slopes of the predictions, and then the systematic.
    measured : (m, k)
        The slopes of the parameters that ``places`` counts.
    """

    columns: Floats
    covariance: Floats
    prior_precision: Floats
    measured: Floats
    places: Places

    @cached_property
    def precision(self) -> Floats:
        whitener = np.asarray(np.linalg.inv(np.linalg.cholesky(self.covariance)), dtype=float)
        return whitener.T @ whitener

    def in_units_of_errors(self) -> Self:
        """Data of very different sizes would cost precision."""
        errors = np.sqrt(np.diagonal(self.covariance))[:, None]
        return replace(self, columns=self.columns / errors, covariance=self.covariance / errors / errors.T)

    def judge(self, products: Floats) -> tuple[Floats, Floats]:
        """From columns' x precision x columns, of (..., k + 1, k + 1): the worst shift, and the mean ln sd."""
        responses = np.linalg.solve(products[..., :-1, :-1] + self.prior_precision, self.measured.T)
        shift, covariance = (products[..., -1:, :-1] @ responses)[..., 0, :], self.measured @ responses
        variances = np.diagonal(covariance, axis1=-2, axis2=-1)
        return abs(in_sigmas(shift, covariance, self.places)).max(axis=-1), np.log(variances).mean(axis=-1) / 2


@dataclass(frozen=True)
class _Moves:
    """Each way to cut one chain deeper, and what it leaves. ``chi2`` is the systematic's."""

    chain: Integers
    depth: Integers
    shift: Floats
    loss: Floats
    chi2: Floats


@dataclass(frozen=True)
class Cut:
    """How many points each chain has lost. ``precision`` is that of the rest, with zeros for those."""

    problem: Linearised = field(repr=False)
    chains: Sequence[Chain] = field(repr=False)
    depths: Integers
    precision: Floats = field(repr=False)

    @classmethod
    def none(cls, problem: Linearised, chains: Sequence[Chain]) -> Self:
        return cls(problem, chains, np.zeros(len(chains), dtype=np.int64), problem.precision)

    @cached_property
    def _weighted(self) -> Floats:
        return self.precision @ self.problem.columns

    @cached_property
    def _products(self) -> Floats:
        return self.problem.columns.T @ self._weighted

    @property
    def shift(self) -> float:
        return float(self.problem.judge(self._products)[0])

    @cached_property
    def loss(self) -> float:
        return float(self.problem.judge(self._products)[1] + _COST_OF_A_POINT * self.depths.sum())

    @property
    def chi2(self) -> float:
        return float(self._products[-1, -1])

    def at(self, chain: int, depth: int) -> Self:
        """With one chain cut more or less deeply. Points are only ever taken out, since adding them loses precision."""
        depths, before = self.depths.copy(), int(self.depths[chain])
        depths[chain] = depth
        if depth > before:
            precision = _without(self.precision, self.chains[chain].points[before:depth])
        else:
            lost = [each.points[:count] for each, count in zip(self.chains, depths, strict=True)]
            precision = _without(self.problem.precision, np.concatenate(lost))
        return replace(self, depths=depths, precision=precision)

    @cached_property
    def moves(self) -> _Moves:
        """One Cholesky factor serves every depth of a chain."""
        by_length = defaultdict(list)
        for place, (chain, depth) in enumerate(zip(self.chains, self.depths, strict=True)):
            by_length[len(chain.points) - depth].append(place)
        found = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, *self._products.shape)))]
        for places in (places for length, places in by_length.items() if length):
            rows = np.array([self.chains[place].points[self.depths[place] :] for place in places])
            root = np.linalg.cholesky(self.precision[rows[:, :, None], rows[:, None]])
            white = np.linalg.solve(root, self._weighted[rows])
            for place, lost in zip(places, (white[..., None] * white[..., None, :]).cumsum(axis=1), strict=True):
                stops = (stops := self.chains[place].stops)[stops > self.depths[place]]
                found.append((np.full(len(stops), place), stops, lost[stops - self.depths[place] - 1]))
        chain_of, depth_of, lost = map(np.concatenate, zip(*found, strict=True))
        n_dropped = self.depths.sum() + depth_of - self.depths[chain_of]
        some_left = n_dropped < len(self.precision)
        shift, loss = self.problem.judge(products := self._products - lost[some_left])
        loss += _COST_OF_A_POINT * n_dropped[some_left]
        return _Moves(chain_of[some_left], depth_of[some_left], shift, loss, products[:, -1, -1])

    def moved(self, move: int | np.integer) -> Self:
        return self.at(int(self.moves.chain[move]), int(self.moves.depth[move]))

    def finished(self, tolerance: float, to_beat: float) -> Self | None:
        """The best cut that meets the tolerance within one move, if its loss is below ``to_beat``."""
        if self.shift <= tolerance:
            return self if self.loss < to_beat else None
        losses = np.where(self.moves.shift <= tolerance, self.moves.loss, np.inf)
        return self.moved(losses.argmin()) if losses.min(initial=np.inf) < to_beat else None


def _without(precision: Floats, rows: Integers) -> Floats:
    """That of the other points, with zeros for these."""
    white = np.linalg.solve(np.linalg.cholesky(precision[np.ix_(rows, rows)]), precision[rows])
    left: Floats = precision - white.T @ white
    left[rows], left[:, rows] = 0, 0
    return left


def cheapest_cut(problem: Linearised, chains: Sequence[Chain], tolerance: float) -> Cut | None:
    """Greedy searches, each followed by exchanges between chains. None if they find no cut that leaves data."""
    start = Cut.none(problem, chains)
    greedy = (_greedy(start, tolerance, by_chi2) for by_chi2 in (False, True))
    return min((_exchanged(each, tolerance) for each in greedy if each), key=lambda cut: cut.loss, default=None)


def _greedy(cut: Cut, tolerance: float, by_chi2: bool) -> Cut | None:
    """Each step removes the most shift for its loss, or the most of the systematic's chi2, which never stalls."""
    best = None
    while best is None or cut.loss < best.loss:
        best = cut.finished(tolerance, best.loss if best else np.inf) or best
        if best is cut or not len((moves := cut.moves).loss):
            break
        gains = cut.shift - np.maximum(moves.shift, tolerance)
        if by_chi2 or gains.max() <= 0:
            gains = cut.chi2 - moves.chi2
        cut = cut.moved((gains / np.maximum(moves.loss - cut.loss, _COST_OF_A_POINT)).argmax())
    return best


def _exchanged(cut: Cut, tolerance: float) -> Cut:
    """Give points of one chain back and take others, for as long as that helps."""
    trials = round(_MOST_EXCHANGES * min(1, (_LARGEST_WITH_ALL / len(cut.precision)) ** 2))
    while True:
        best = cut
        for _, looser in zip(range(trials), _loosened(cut), strict=False):
            best, trials = looser.finished(tolerance, best.loss - _COST_OF_A_POINT / 2) or best, trials - 1
        if best is cut:
            return cut
        cut = best


def _loosened(cut: Cut) -> Iterator[Cut]:
    for place in np.flatnonzero(cut.depths).tolist():
        stops = cut.chains[place].stops
        for depth in sorted({0, *stops[stops < cut.depths[place]][-2:].tolist()}):
            yield cut.at(place, depth)
