"""The truths of a run whose simulations do not share one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from covertrack.analysis.levels import names_text
from covertrack.analysis.results.tables import cell_text
from covertrack.analysis.stats.domains import TruthFrame
from covertrack.analysis.stats.surfaces import split_evenly
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.store.simulations import load_truths

_SMALLEST_ZONE = 20
_DEEPEST_ZONES = 6
# With hundreds of marginals, more zones would cost more of the false-alarm rate than they could find.
_DEEPEST_OF_MANY = 4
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
        The sampled parameters whose truth varies.
    constant
        The truths of the others.
    in_prior : (n,)
        Whether the run's own prior allows the truth. Scenarios share truths, but not always a prior.
    derived, derived_constant
        The truths (n,) of the derived parameters that vary, and those of the others.
    """

    numbers: Integers
    names: tuple[str, ...]
    points: Floats
    constant: dict[str, float]
    in_prior: Booleans
    derived: dict[str, Floats] = field(default_factory=dict)
    derived_constant: dict[str, float] = field(default_factory=dict)

    @classmethod
    def load(cls, run: StoredRun, numbers: Integers) -> Self:
        columns, drawn = load_truths(run.store, run, numbers), run.drawn
        found = cls.of(numbers, {name: each for name, each in columns.items() if name not in drawn})
        return replace(found, in_prior=run.prior_allows(found.names, found.points, found.constant))._with_derived(run)

    def _with_derived(self, run: StoredRun) -> Self:
        if not run.derived:
            return self
        stored, derived, constant = run.fits(("derived_truth",)), {}, {}
        columns = stored.fits.derived_truth[np.searchsorted(stored.simulations, self.numbers)].T
        for name, column in zip(run.derived, columns, strict=True):
            known = column[np.isfinite(column)]
            # Truths that were chosen to share its value do so only to rounding.
            if len(known) and np.ptp(known) <= 1e-9 * abs(known[0]):
                constant[name] = float(known[0])
            elif len(known):
                derived[name] = self._filled(column)
        return replace(self, derived=derived, derived_constant=constant)

    def _filled(self, column: Floats) -> Floats:
        """A fit whose worker was lost has no derived truth, yet it is a miss somewhere: near where a line puts it."""
        if (known := np.isfinite(column)).all():
            return column
        design = np.column_stack([np.ones(len(column)), (self.points - self.points.mean(0)) / self.points.std(0)])
        line = design @ np.linalg.lstsq(design[known], column[known])[0]
        return np.where(known, column, line.clip(column[known].min(), column[known].max()))

    @classmethod
    def of(cls, numbers: Integers, columns: Mapping[str, Floats]) -> Self:
        known = {name: each for name, each in columns.items() if np.isfinite(each).all()}
        constant = {name: float(each[0]) for name, each in known.items() if not np.ptp(each)}
        names = tuple(name for name in known if name not in constant)
        points = np.column_stack([np.empty((len(numbers), 0)), *(known[name] for name in names)])
        return cls(numbers, names, points, constant, np.ones(len(numbers), dtype=bool))

    def take(self, rows: Integers) -> Self:
        own = replace(self, derived={name: column[rows] for name, column in self.derived.items()})
        return replace(own, numbers=self.numbers[rows], points=self.points[rows], in_prior=self.in_prior[rows])

    def varying(self, names: Collection[str]) -> tuple[str, ...]:
        """Those of the names whose truths vary, always in one order."""
        return tuple(name for name in (*self.names, *self.derived) if name in names)

    def others_than(self, axes: Sequence[str]) -> tuple[str, ...]:
        """The sampled truths that still vary when these are given. Each derived one takes the place of one."""
        return () if len(axes) >= len(self.names) else tuple(name for name in self.names if name not in axes)

    def column(self, name: str) -> Floats:
        """NaN where the truth is not known."""
        if name in self.names:
            return self.points[:, self.names.index(name)]
        if name in self.derived:
            return self.derived[name]
        return np.full(len(self.points), (self.constant | self.derived_constant).get(name, np.nan))

    def columns(self, names: Sequence[str]) -> Floats:
        return np.column_stack([np.empty((len(self.points), 0)), *map(self.column, names)])

    def point(self, row: int) -> dict[str, float]:
        """All that varies, in one simulation."""
        return {name: float(self.column(name)[row]) for name in (*self.names, *self.derived)}

    def listed(self) -> list[Zone]:
        """The simulations at each distinct truth; nothing if there are too many for each to have several."""
        if len(np.unique(self.points[: 2 * _MOST_LISTED_ZONES], axis=0)) > _MOST_LISTED_ZONES:
            return []
        _, firsts, which = np.unique(self.points, axis=0, return_index=True, return_inverse=True)
        if len(firsts) > min(_MOST_LISTED_ZONES, len(self.points) / 5):
            return []
        places = ([cell_text({name: value}) for name, value in self.point(first).items()] for first in firsts)
        return [
            Zone(np.flatnonzero(which.ravel() == number), f"at the truth {names_text(place)}")
            for number, place in enumerate(places)
        ]

    def zones(self, run: StoredRun, along: Sequence[tuple[str, ...]]) -> list[list[Zone]]:
        """Along each set of axes: all simulations, and then ever smaller groups. Only the truths decide the groups."""
        # Truths that the user listed are judged even where the prior forbids them.
        judged = self.in_prior | (run.truths == "list") | ~self.in_prior.any()
        rows = np.flatnonzero(judged)
        whole = Zone(rows, "on average over the truths")
        listed = self.listed()
        most = len(listed) / 4 if listed else len(rows) / _SMALLEST_ZONE
        deepest = min(_DEEPEST_OF_MANY if run.has_many_marginals else _DEEPEST_ZONES, int(np.log2(max(most, 1))))
        zones = {axes: [whole, *listed, *self.split(rows, range(deepest, 0, -2), axes)] for axes in set(along)}
        return [zones[axes] for axes in along]

    def split(self, rows: Integers, depths: range, axes: Sequence[str]) -> list[Zone]:
        """Some simulations in 2**depth zones along these axes, for each of these falling depths."""
        columns = self.columns(axes)
        points = columns[rows]
        points = points[:, np.ptp(points, axis=0) > 0] if len(rows) else points
        if not depths or not points.size:
            return []
        cells = split_evenly(TruthFrame.of(points, np.zeros(points.shape[1], dtype=bool))(points), depths[0])
        by_depth = (cells >> (depths[0] - depth) for depth in depths)
        groups = [rows[own == cell] for own in by_depth for cell in np.flatnonzero(np.bincount(own))]
        centres = (dict(zip(axes, columns[each].mean(0), strict=True)) for each in groups)
        return [Zone(each, f"for truths near {rounded_text(at)}") for each, at in zip(groups, centres, strict=True)]


def rounded_text(point: Mapping[str, float]) -> str:
    return names_text([f"{name} = {value:.4g}" for name, value in point.items()])
