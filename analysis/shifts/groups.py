"""The sets of data points that a cut takes from one end, and how a scenario names what it took."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from covertrack.analysis.stats.cutting import Chain
from covertrack.tracker.arrays import Integers
from covertrack.tracker.experiment.points import SCALES, Columns, Selection

_GROUPING = ("likelihood", "statistic", "bin1", "bin2")
_MOST_STOPS = 40


@dataclass(frozen=True)
class Group:
    """Points of one statistic and pair of bins, which are cut from one end of their ``scale``. Or one lone point."""

    positions: Integers
    keys: dict[str, Any]
    scale: str | None = None
    side: str = "below"

    def chain(self, columns: Columns, kept: Integers) -> Chain:
        values = columns[self.scale][self.positions] if self.scale else np.zeros(1)
        stops = np.append(np.flatnonzero(np.diff(values)) + 1, len(values))
        # Closer together near the start, where a cut is likely to lie.
        few = np.linspace(0, 1, _MOST_STOPS) ** 2 * (len(stops) - 1)
        stops = stops[np.unique(few.round().astype(int))] if len(stops) > _MOST_STOPS else stops
        return Chain(np.searchsorted(kept, self.positions), stops)

    def selection(self, depth: int, columns: Columns, kept: Integers) -> list[int | Selection]:
        """Its first points as a scenario would name them, or by number where its columns do not tell them apart."""
        keys, dropped = dict(self.keys), self.positions[:depth]
        if self.scale and depth < len(self.positions):
            keys[self.scale] = {
                self.side: _round_between(*sorted(columns[self.scale][self.positions[depth - 1 :][:2]]))
            }
        if self.scale and keys:
            selection = Selection.model_validate(keys)
            if set(kept[selection.among(columns)[kept]]) == set(dropped):
                return [selection]
        return list((dropped + 1).tolist())


def _round_between(low: float, high: float) -> float:
    """With as few digits as keep it well away from both."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 17))
    return next((each for each in rounded if abs(each - middle) < 0.4 * (high - low)), middle)


def groups_of(columns: Columns, kept: Integers, from_small_scales: bool) -> list[Group]:
    telling = [name for name in _GROUPING if name in columns and len(set(columns[name].tolist())) > 1]
    alike, groups = defaultdict(list), []
    for position in kept.tolist():
        scale = next((name for name in SCALES if name in columns and math.isfinite(columns[name][position])), None)
        if scale is None:
            groups.append(Group(np.array([position]), {}))
            continue
        values = {name: columns[name][position] for name in telling}
        named = {name: str(each) for name, each in values.items() if isinstance(each, str) and each}
        bins = {name: int(each) for name, each in values.items() if not isinstance(each, str) and each > 0}
        alike[scale, tuple((named | bins).items())].append(position)
    for (scale, keys), positions in alike.items():
        rising = np.array(positions)[np.argsort(columns[scale][positions], kind="stable")]
        is_low_first = from_small_scales != (scale == "multipole")
        groups.append(
            Group(rising[:: 1 if is_low_first else -1], dict(keys), scale, "below" if is_low_first else "above")
        )
    return groups
