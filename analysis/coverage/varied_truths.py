"""The truths of a run whose simulations do not share one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from covertrack.analysis.results.tables import cell_text
from covertrack.analysis.stats.domains import TruthFrame
from covertrack.analysis.stats.surfaces import split_evenly
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.store.simulations import load_truths

_SMALLEST_ZONE = 20
_DEEPEST_ZONES = 6
_MOST_LISTED_ZONES = 256


@dataclass(frozen=True)
class Zone:
    """Simulations with neighbouring truths, and where those lie in words."""

    rows: Integers
    place: str


@dataclass(frozen=True)
class VariedTruths:
    """The truth of each fitted simulation.

    Attributes
    ----------
    names, points : (k,) and (n, k)
        The parameters whose truth varies.
    constant
        The truths of the others.
    in_prior : (n,)
        Whether the run's own prior allows the truth. Scenarios share truths, but not always a prior.
    """

    numbers: Integers
    names: tuple[str, ...]
    points: Floats
    constant: dict[str, float]
    in_prior: Booleans

    @classmethod
    def load(cls, run: StoredRun, numbers: Integers) -> Self:
        columns, drawn = load_truths(run.store, run, numbers), run.drawn
        found = cls.of(numbers, {name: each for name, each in columns.items() if name not in drawn})
        return replace(found, in_prior=run.prior_allows(found.names, found.points, found.constant))

    @classmethod
    def of(cls, numbers: Integers, columns: Mapping[str, Floats]) -> Self:
        known = {name: each for name, each in columns.items() if np.isfinite(each).all()}
        constant = {name: float(each[0]) for name, each in known.items() if not np.ptp(each)}
        names = tuple(name for name in known if name not in constant)
        points = np.column_stack([np.empty((len(numbers), 0)), *(known[name] for name in names)])
        return cls(numbers, names, points, constant, np.ones(len(numbers), dtype=bool))

    def take(self, rows: Integers) -> Self:
        return replace(self, numbers=self.numbers[rows], points=self.points[rows], in_prior=self.in_prior[rows])

    def column(self, name: str) -> Floats:
        """NaN where the truth is not known."""
        return (
            self.points[:, self.names.index(name)]
            if name in self.names
            else np.full(len(self.points), self.constant.get(name, np.nan))
        )

    def point(self, values: Floats) -> dict[str, float]:
        return dict(zip(self.names, values.tolist(), strict=True))

    def listed(self) -> list[Zone]:
        """The simulations at each distinct truth; nothing if there are too many for each to have several."""
        if len(np.unique(self.points[: 2 * _MOST_LISTED_ZONES], axis=0)) > _MOST_LISTED_ZONES:
            return []
        distinct, which = np.unique(self.points, axis=0, return_inverse=True)
        if len(distinct) > min(_MOST_LISTED_ZONES, len(self.points) / 5):
            return []
        return [
            Zone(np.flatnonzero(which.ravel() == place), f"at the truth {cell_text(self.point(truth))}")
            for place, truth in enumerate(distinct)
        ]

    def zones(self, run: StoredRun) -> list[Zone]:
        """All simulations, and then ever smaller groups of them. Only the truths decide the groups."""
        # Truths that the user listed are judged even where the prior forbids them.
        judged = self.in_prior | (run.truths == "list") | ~self.in_prior.any()
        rows = np.flatnonzero(judged)
        whole = Zone(rows, "on average over the truths")
        listed = self.listed()
        most = len(listed) / 4 if listed else len(rows) / _SMALLEST_ZONE
        deepest = min(_DEEPEST_ZONES, int(np.log2(max(most, 1))))
        return [whole, *listed, *self.split(rows, range(deepest, 0, -2))]

    def split(self, rows: Integers, depths: range) -> list[Zone]:
        """Some simulations in 2**depth zones, for each of these falling depths."""
        points = self.points[rows]
        points = points[:, np.ptp(points, axis=0) > 0] if len(rows) else points
        if not depths or not points.size:
            return []
        cells = split_evenly(TruthFrame.of(points, np.zeros(points.shape[1], dtype=bool))(points), depths[0])
        by_depth = (cells >> (depths[0] - depth) for depth in depths)
        groups = (rows[own == cell] for own in by_depth for cell in np.flatnonzero(np.bincount(own)))
        return [Zone(each, f"for truths near {rounded_text(self.point(self.points[each].mean(0)))}") for each in groups]


def rounded_text(point: dict[str, float]) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in point.items())
