"""Which row of a data file holds each point of a model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker.arrays import Integers
from covertrack.tracker.errors import InputError

XI_PLUS, XI_MINUS, GAMMA_T, W_THETA = "xi_plus", "xi_minus", "gammat", "wtheta"
ABSENT = -1

_SPELLINGS = {"xip": XI_PLUS, "xiplus": XI_PLUS, "xim": XI_MINUS, "ximinus": XI_MINUS}
_SYMMETRIC = (XI_PLUS, XI_MINUS, W_THETA)
# A pipeline may quote a bin's centre where its file has the pairs' mean separation, which is 1% more in DES.
_SAME_SCALE = 0.02


class Row(NamedTuple):
    """One value of a data file.

    Attributes
    ----------
    name, kind : the file's name for its statistic, and ours if we know it.
    bins : counted from 1.
    scale : the angle in arcmin, or the multipole.
    """

    name: str
    kind: str | None
    bins: tuple[int, ...]
    scale: float


def rows_of_points(columns: Mapping[str, NDArray[Any]], rows: Sequence[Row], path: Path) -> Integers:
    """The place in ``rows`` of each point, or ``ABSENT`` where the file has nothing of its statistic."""
    points = _points(columns, path)
    series = {statistic: _series(statistic, rows) for statistic in {point.name for point in points}}
    if not any(series.values()):
        theirs, ours = (", ".join(dict.fromkeys(each.name for each in part)) for part in (rows, points))
        raise InputError(f"{path} holds {theirs or 'no two-point statistic'}, but the model predicts {ours}.")
    scales = np.array([row.scale for row in rows])
    taken: dict[int, Row] = {}
    places = np.full(len(points), ABSENT)
    for number, point in enumerate(points):
        if not (by_bins := series[point.name]):
            continue
        candidates = np.array(by_bins.get(point.bins, []), dtype=np.int64)
        distances = np.nan_to_num(abs(scales[candidates] / point.scale - 1), nan=np.inf)
        nearest = candidates[distances <= min(_SAME_SCALE, distances.min(initial=np.inf) + 1e-9)]
        if len(nearest) != 1:
            raise InputError(
                f"{path} has {len(nearest) or 'no'} rows for {_label(point)}. "
                "Give the file that the model's data came from as the template."
            )
        if (other := taken.setdefault(int(nearest[0]), point)) is not point:
            raise InputError(f"{path} has only one row for {_label(other)} and {_label(point)}. Write text instead.")
        places[number] = nearest[0]
    return places


def _points(columns: Mapping[str, NDArray[Any]], path: Path) -> list[Row]:
    if not ({"statistic", "bin1", "bin2"} <= columns.keys() and {"angle", "multipole"} & columns.keys()):
        raise InputError(
            f"The model does not give its points' statistics, bins and angles, so they have no place in {path}. "
            "Leave out the template, to get text."
        )
    scales = np.fmax(columns.get("angle", np.nan), columns.get("multipole", np.nan))
    pairs = np.nan_to_num(np.column_stack([columns["bin1"], columns["bin2"]])).astype(int).tolist()
    described = zip(columns["statistic"], pairs, scales.tolist(), strict=True)
    return [Row(str(name), None, tuple(pair), scale) for name, pair, scale in described]


def kind_named(name: str) -> str:
    plain = name.lower().replace("_", "")
    return _SPELLINGS.get(plain, plain)


def _series(statistic: str, rows: Sequence[Row]) -> dict[tuple[int, ...], list[int]]:
    """The rows of a statistic for each pair of bins. The file's own names come before ours."""
    places = [place for place, row in enumerate(rows) if row.name.lower() == statistic.lower()]
    places = places or [place for place, row in enumerate(rows) if row.kind == kind_named(statistic)]
    written, swapped = defaultdict(list), defaultdict(list)
    for place in places:
        written[rows[place].bins].append(place)
        if rows[place].kind in _SYMMETRIC:
            swapped[rows[place].bins[::-1]].append(place)
    return swapped | written


def _label(point: Row) -> str:
    return f"{point.name} of the bins {' and '.join(map(str, point.bins))} at {point.scale:.4g}"
