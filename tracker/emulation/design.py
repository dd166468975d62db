"""Where to call a model next: within the posteriors to check the emulator, and around them to train it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.emulation.emulator import Emulator
from covertrack.tracker.emulation.posteriors import Demand, Draws, Posteriors, Truths

Need = Demand | Truths

_WIDENINGS = (1.0, 1.0, 1.6, 2.4)
_FEWEST_FOR_A_NEED = 24
# The most doubtful tenth of the posteriors gets a third of the check.
_DOUBTFUL, _SHARE_OF_DOUBTFUL = 0.1, 1 / 3
_SCANNED, _NEIGHBOURS = 4096, 24


@dataclass(frozen=True)
class Design:
    """Points (n, k), each for one of the needs. Its ``weights`` make a fair sample of the posteriors, or are zero."""

    draws: Draws
    needs: Integers
    weights: Floats

    def __len__(self) -> int:
        return len(self.needs)

    @property
    def theta(self) -> Floats:
        return self.draws.theta

    def take(self, which: Integers | Booleans) -> Self:
        return type(self)(self.draws.take(which), self.needs[which], self.weights[which])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        draws = Draws(*map(np.concatenate, zip(*(vars(each.draws).values() for each in parts), strict=True)))
        return cls(
            draws, np.concatenate([each.needs for each in parts]), np.concatenate([each.weights for each in parts])
        )

    @classmethod
    def of(cls, draws: Draws, need: int, weight: float) -> Self:
        return cls(draws, np.full(len(draws.theta), need), np.where(draws.widenings == 1, weight, 0.0))


@dataclass(frozen=True)
class Designer:
    emulator: Emulator
    needs: Sequence[Need]
    slow: Booleans
    rng: np.random.Generator

    def candidates(self, n: int) -> Design:
        """Half from the posteriors and half from wider ones, shared equally among the needs."""
        each, parts = max(_FEWEST_FOR_A_NEED, n // len(self.needs)), []
        for place, need in enumerate(self.needs):
            if isinstance(need, Truths):
                points = self.rng.permutation(need.points)[: each // 2]
                draws = Draws(points, np.zeros(len(points), dtype=np.int64), np.ones(len(points)))
            else:
                draws = Posteriors(need, self.emulator).draw(np.resize(_WIDENINGS, each), self.rng)
            parts.append(Design.of(self._allowed(need, draws), place, 1.0))
        return Design.join(parts)

    def _beside_truths(self, need: Truths, design: Design) -> Design:
        """With the fast parameters of truths whose slow ones are much the same. They are no fair draws."""
        sd = need.points[:, self.slow].std(axis=0) + 1e-300
        distances = cdist(design.theta[:, self.slow] / sd, need.points[:, self.slow] / sd)
        # Shuffled, for where all are equally near.
        nearest = np.argsort(distances + 1e-9 * self.rng.random(distances.shape), axis=1)[:, :_NEIGHBOURS]
        others = need.points[nearest[np.arange(len(design)), self.rng.integers(nearest.shape[1], size=len(design))]]
        draws = Draws(np.where(self.slow, design.theta, others), design.draws.rows, np.full(len(design), _WIDENINGS[2]))
        return Design(draws, design.needs, np.zeros(len(design)))

    def _allowed(self, need: Need, draws: Draws) -> Draws:
        if isinstance(need, Truths):
            return draws
        return draws.take(need.prior.allows(draws.theta[:, np.isnan(need.template)]))

    def chosen(self, candidates: Design, n_checks: int, n_wide: int) -> Design:
        """Both kinds lean to the points that the emulator doubts most."""
        doubts = self.emulator.doubt(candidates.theta)
        doubts[np.abs(self.emulator.clearance(candidates.theta)) < 1] = np.inf
        order = np.lexsort([self.rng.random(len(doubts)), -doubts])
        fair, wide = (order[(candidates.weights[order] > 0) == is_fair] for is_fair in (True, False))
        parts = []
        for rows, is_fair, n in ((fair, True, n_checks), (wide, False, n_wide)):
            n_doubtful = round(_SHARE_OF_DOUBTFUL * n)
            strata = np.split(rows, [max(round(_DOUBTFUL * len(rows)), n_doubtful)])
            for stratum, size in zip(strata, (n_doubtful, n - n_doubtful), strict=True):
                part = candidates.take(self.rng.permutation(stratum)[:size])
                parts.append(
                    Design(part.draws, part.needs, np.full(len(part), is_fair * len(stratum) / max(len(part), 1)))
                )
        return Design.join(parts)

    def suspects(self, n: int) -> Design:
        """Points all over the priors that fit badly by the least margin, in units of the emulator's doubt."""
        place = int(self.rng.integers(len(self.needs)))
        theta = np.empty((0, len(self.slow)))
        if isinstance(need := self.needs[place], Demand) and need.prior.parameters:
            theta = need.over_the_prior(_SCANNED, self.rng)
            theta = theta[self.emulator.clearance(theta) > -1]
            margins = Posteriors(need, self.emulator).excess(theta) / self.emulator.doubt(theta).clip(1e-12, 1e12)
            theta = theta[self.rng.permutation(np.argsort(margins)[: 8 * n])[:n]]
        return Design.of(Draws(theta, np.zeros(len(theta), dtype=np.int64), np.full(len(theta), np.inf)), place, 0)

    def with_fast_calls(self, design: Design, n_each: int) -> Design:
        """With further points that differ only in the fast parameters. Those of a check are drawn as fairly."""
        parts = [design]
        for place, need in enumerate(self.needs):
            more = design.take(np.flatnonzero(design.needs == place).repeat(n_each))
            if not len(more):
                continue
            if isinstance(need, Truths):
                parts.append(self._beside_truths(need, more))
                continue
            is_fair = (more.weights > 0) & (np.arange(len(more)) % 2 == 0)
            widenings = np.where(is_fair, 1, self.rng.choice(_WIDENINGS[2:], len(more)))
            draws = Posteriors(need, self.emulator).redraw(
                Draws(more.theta, more.draws.rows, widenings), ~self.slow, self.rng
            )
            is_allowed = need.prior.allows(draws.theta[:, np.isnan(need.template)])
            parts.append(Design(draws, more.needs, more.weights * is_fair).take(is_allowed))
        whole = Design.join(parts)
        # Each need keeps its weight, however many fair calls it has gained.
        before, after = (np.bincount(each.needs, each.weights, len(self.needs)) for each in (design, whole))
        return Design(whole.draws, whole.needs, whole.weights * (before / after.clip(1e-300))[whole.needs])
