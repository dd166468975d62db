"""The cut that brings a systematic within a tolerance at the least loss of precision."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from covertrack.analysis.stats.cut_posteriors import StandIn
from covertrack.tracker.arrays import Floats, Integers

# Of two cuts that cost the same, the smaller wins.
_COST_OF_A_POINT = 1e-7
# A larger data vector gets fewer exchanges, since each costs its square.
_LARGEST_WITH_ALL = 500


@dataclass(frozen=True)
class Chain:
    """Data points in the order in which a cut takes them, and the numbers of them at which it may stop."""

    points: Integers
    stops: Integers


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

    problem: StandIn = field(repr=False)
    chains: Sequence[Chain] = field(repr=False)
    depths: Integers
    precision: Floats = field(repr=False)

    @classmethod
    def none(cls, problem: StandIn, chains: Sequence[Chain]) -> Self:
        return cls(problem, chains, np.zeros(len(chains), dtype=np.int64), problem.precision)

    @cached_property
    def _weighted(self) -> Floats:
        return self.precision @ self.problem.columns

    @cached_property
    def _products(self) -> Floats:
        return np.asarray(self.problem.terms(self.problem.columns, self._weighted).sum(axis=0))

    @property
    def shift(self) -> float:
        return float(self.problem.judge(self._products)[0])

    @cached_property
    def loss(self) -> float:
        return float(self.problem.judge(self._products)[1] + _COST_OF_A_POINT * self.depths.sum())

    @property
    def chi2(self) -> float:
        return float(self._products[-1, -1])

    def down_to(self, depths: Integers) -> Self:
        """Points are only ever taken out of the precision matrix, since putting them back loses digits."""
        lost = [chain.points[:depth] for chain, depth in zip(self.chains, depths, strict=True)]
        return replace(self, depths=depths, precision=_without(self.problem.precision, np.concatenate(lost)))

    def at(self, chain: int, depth: int) -> Self:
        """With one chain cut more or less deeply."""
        depths, before = self.depths.copy(), int(self.depths[chain])
        depths[chain] = depth
        if depth < before:
            return self.down_to(depths)
        return replace(self, depths=depths, precision=_without(self.precision, self.chains[chain].points[before:depth]))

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
            for place, lost in zip(places, self.problem.terms(white, white).cumsum(axis=1), strict=True):
                stops = (stops := self.chains[place].stops)[stops > self.depths[place]]
                found.append((np.full(len(stops), place), stops, lost[stops - self.depths[place] - 1]))
        chain_of, depth_of, lost = map(np.concatenate, zip(*found, strict=True))
        n_dropped = self.depths.sum() + depth_of - self.depths[chain_of]
        some_left = n_dropped < len(self.precision)
        shift, loss = self.problem.judge(products := self._products - lost[some_left])
        loss += _COST_OF_A_POINT * n_dropped[some_left]
        known = np.isfinite(loss)
        rows = np.flatnonzero(some_left)[known]
        return _Moves(chain_of[rows], depth_of[rows], shift[known], loss[known], products[known, -1, -1])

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


def cheapest_cut(problem: StandIn, chains: Sequence[Chain], tolerance: float) -> Cut | None:
    """Greedy searches, each followed by exchanges between chains. None if they find no cut that leaves data."""
    start = Cut.none(problem, chains)
    greedy = (_greedy(start, tolerance, by_chi2) for by_chi2 in (False, True))
    return min((_exchanged(each, tolerance) for each in greedy if each), key=lambda cut: cut.loss, default=None)


def improved(cut: Cut, tolerance: float) -> Cut | None:
    """The same search from a cut that is nearly right, with half of each chain's points put back if it can tell."""
    start = cut.down_to(
        np.array(
            [
                each.stops[each.stops <= depth // 2].max(initial=0)
                for each, depth in zip(cut.chains, cut.depths, strict=True)
            ]
        )
    )
    greedy = (_greedy(each, tolerance, by_chi2=False) for each in (start, cut) if np.isfinite(each.loss))
    best = min(filter(None, greedy), key=lambda each: each.loss, default=None)
    return best and _exchanged(best, tolerance)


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
    trials = round(cut.problem.most_exchanges * min(1, (_LARGEST_WITH_ALL / len(cut.precision)) ** 2))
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
