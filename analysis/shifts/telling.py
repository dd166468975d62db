"""Shifts in words and tables."""

import math
from collections.abc import Sequence
from typing import Any

from covertrack.analysis.results.tables import Row, Table, filled
from covertrack.analysis.shifts.judging import Judged
from covertrack.analysis.shifts.writing import scenario_text

_MOST_TOLD = 8
# Of marginals with one parameter and with two.
_MOST_SHOWN = {1: 4, 2: 2}
# A pipeline's sampling alone may put the mean this far from the peak.
_NEGLIGIBLE = 0.1
_VERDICTS = {True: "passes", False: "fails", None: "not judged"}


def _names(row: Row) -> str:
    return ", ".join(row["parameters"])


def _sigmas(row: Row, key: str) -> str | None:
    """A pair's shift is a distance, and has no sign."""
    return None if row[key] is None else f"{row[key]:{'+' if len(row['parameters']) == 1 else ''}z.2f}"


def _is_adjusted(row: Row) -> bool:
    return row["bias_sigma"] is not None and not math.isclose(row["bias_sigma"], row["mean_shift_sigma"], abs_tol=5e-3)


def summary(judged: Sequence[Judged], tolerance: float) -> list[str]:
    first, *others = judged
    lines = []
    if others:
        n_passing = sum(each.passes is True for each in others)
        lines.append(f"{n_passing} of {len(others)} scenarios stay within {tolerance:g} sigma of {first.run}.")
    if len(others) > _MOST_TOLD:
        lines[-1] += " The worst:"
        worst = max(others, key=lambda each: abs(row["bias_sigma"]) if (row := each.worst()) else 0)
        others = [each for each in others if each is worst or each.failure]
    lines += map(_in_words, others)
    if row := first.worst("offset_sigma", 1):
        peak = _sigmas(row, "peak_offset_sigma")
        is_projected = peak and abs(row["offset_sigma"] - row["peak_offset_sigma"]) > _NEGLIGIBLE
        lines.append(
            f"In {first.run}, the mean of {_names(row)} lies {_sigmas(row, 'offset_sigma')} sigma from the truth"
            + f", and the peak {peak}" * bool(peak)
            + (". Their difference is the projection effect." if is_projected else ".")
        )
    if n := first.case.n_averaged:
        lines.append(
            f"The mean of {n:,} of your simulations stands for the noiseless data, "
            f"so offsets from the truth have an error of about {n**-0.5:.2g} sigma."
        )
    return lines


def _in_words(judged: Judged) -> str:
    if judged.failure:
        return f"{judged.run} could not be fitted: {judged.failure}."
    if not (rows := [row for size in (1, 2) if (row := judged.worst(size=size))]):
        return f"{judged.run} has no measured parameter to set beside the first scenario's."
    moves = f"{_names(rows[0])} moves by {_sigmas(rows[0], 'bias_sigma')} sigma"
    moves += "".join(f", and ({_names(row)}) by {_sigmas(row, 'bias_sigma')}" for row in rows[1:])
    if any(map(_is_adjusted, rows)):
        moves += ", beside the first scenario with the same cut and truth"
        moves += f". From the first as it stands, {_names(rows[0])} moves by {_sigmas(rows[0], 'mean_shift_sigma')}"
    return f"{judged.run} {_VERDICTS[judged.passes]}: the mean of {moves}.{_size_in_words(judged)}"


def _size_in_words(judged: Judged) -> str:
    if (allowance := judged.allowance) is None:
        return ""
    if allowance.is_limit and not allowance.scale:
        return " It would fail without its systematic too."
    if not allowance.scale:
        return " The size at which its systematic would pass was not found."
    return f" Its systematic may be {_size(judged)} times as large."


def _size(judged: Judged) -> str | None:
    if (allowance := judged.allowance) is None:
        return None
    return f"{'at least ' * (not allowance.is_limit)}{allowance.scale:.3g}"


def about_cut(
    judged: Sequence[Judged], name: str | None, found: Judged | None, table: dict[str, Any] | None
) -> list[str]:
    if (uncut := next((each for each in judged if each.name == name), None)) is None:
        return []
    if found is None or table is None:
        if uncut.passes is False:
            return [f"No cut was found that lets {uncut.run} pass. Model the systematic, or raise the tolerance."]
        return [f"{uncut.run} needs no cut."] * (uncut.passes is True)
    before = {_names(row): row["sd"] for row in uncut.rows}
    costs = {_names(row): row["sd"] / before[_names(row)] - 1 for row in found.rows if row["sd"]}
    dearest = max(costs, key=costs.__getitem__)
    return [
        "",
        f"The best cut found keeps {found.n_data:,} of {uncut.n_data:,} data points, "
        f"and changes the error of {dearest} by {costs[dearest]:+.1%}.",
        _in_words(found),
        "",
        *scenario_text(table).splitlines(),
    ]


def most_moved(judged: Sequence[Judged]) -> list[list[str]]:
    """The few marginals to show, in the experiment's order."""
    key, sizes = "bias_sigma" if len(judged) > 1 else "offset_sigma", dict[tuple[str, ...], float]()
    for row in (row for each in judged for row in each.rows):
        region = tuple(row["parameters"])
        sizes[region] = max(sizes.get(region, 0), abs(row[key] or 0))
    ranked = sorted(sizes, key=lambda region: -sizes[region])
    shown = {each for size, most in _MOST_SHOWN.items() for each in [r for r in ranked if len(r) == size][:most]}
    is_few = len(sizes) <= sum(_MOST_SHOWN.values())
    return [list(region) for region in sorted(sizes, key=len) if is_few or region in shown]


def _shown(judged: Sequence[Judged]) -> list[tuple[Judged, Row]]:
    regions = most_moved(judged)
    return [(each, row) for each in judged for row in each.rows if row["parameters"] in regions or row is each.worst()]


def tables(judged: Sequence[Judged]) -> list[Table]:
    shown, n_rows = _shown(judged), sum(len(each.rows) for each in judged)
    is_adjusted = any(_is_adjusted(row) for _, row in shown)
    rows = []
    for each, row in shown:
        against = {"mean shift": "mean_shift_sigma", "peak shift": "peak_shift_sigma"}
        against |= {"same cut and truth": "bias_sigma"} if is_adjusted else {}
        rows.append(
            {"scenario": each.name, "parameters": _names(row)}
            | {heading: None if each is judged[0] else _sigmas(row, key) for heading, key in against.items()}
            | {"mean - truth": _sigmas(row, "offset_sigma"), "peak - truth": _sigmas(row, "peak_offset_sigma")}
            | {"sd": row["sd"], "passes": None if each is judged[0] else row["passes"]}
        )
    fewer = f", the largest {len(rows):,} of {n_rows:,}. JSON and CSV have all" * (len(rows) < n_rows)
    verdicts = [_verdict(each, judged[0]) for each in judged[1:]]
    return [filled(rows, f"Shifts in sigmas{fewer}"), filled(verdicts, "Scenarios")]


def _verdict(judged: Judged, first: Judged) -> Row:
    row, systematic, offset = judged.worst(), judged.case.scenario.systematic, None
    if systematic and systematic.offset and judged.allowance and not first.case.scenario.systematic:
        offset = f"{systematic.offset * systematic.scale * judged.allowance.scale:.3g}"
    return {
        "scenario": judged.name,
        "verdict": _VERDICTS[judged.passes],
        "worst": row and _names(row),
        "by": row and _sigmas(row, "bias_sigma"),
        "largest scale": _size(judged),
        "largest offset": offset,
        "points": judged.n_data,
        "chi2": None if not row or row["chi2"] is None else f"{row['chi2']:z.2f}",
    }


def metrics(judged: Sequence[Judged]) -> Row:
    found = {f"largest_scale/{each.name}": each.allowance.scale for each in judged if each.allowance}
    for each, row in _shown(judged):
        keys = ["offset_sigma", *["mean_shift_sigma", "peak_shift_sigma"] * (each is not judged[0])]
        found |= {f"{key}/{each.name}/{' and '.join(row['parameters'])}": row[key] for key in keys}
    return found
