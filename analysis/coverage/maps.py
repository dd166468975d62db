"""Coverage and the corrected levels as functions of the truth."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.assessment import stored_run
from covertrack.analysis.coverage.curves import curve_rows
from covertrack.analysis.coverage.neyman import ALLOWED_LEVEL, allowed_truths
from covertrack.analysis.coverage.one_truth import mapped_curve, required_map
from covertrack.analysis.coverage.regions import neyman_result
from covertrack.analysis.coverage.run_maps import RunMaps
from covertrack.analysis.coverage.shortlist import first_drawn
from covertrack.analysis.coverage.varied_truths import rounded_text
from covertrack.analysis.levels import (
    DEFAULT_CONFIDENCE,
    PUBLISHED_LEVELS,
    checked_confidence,
    checked_levels,
    coverage_cells,
    names_text,
    percent,
    percent_interval,
    region_name,
)
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table
from covertrack.analysis.stats.maps import TruthMap
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.arrays import Floats
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import Curve
from covertrack.tracker.store.opening import StoreLike
from covertrack.tracker.store.runs import RunLike

_ROWS = 200
_COLUMNS = ("parameters", "level", "coverage", "lower", "upper", "n", "corrected_level", "guaranteed_level")


def _result(run: StoredRun, rows: list[Row], extremes: list[Row], confidence: float, averaged: Sequence[str]) -> Result:
    """``extremes`` are, for each level, the worst truth, the worst that the observed data allow, and the best."""
    worst, *allowed, best = (row for row in extremes if row["level"] == extremes[0]["level"])
    words = (
        f"The {region_name(worst['level'], worst['parameters'])} covers "
        f"from {percent(worst['coverage'])} to {percent(best['coverage'])}, and least at "
        f"{rounded_text(worst['truth'])} ({percent_interval(worst)})."
    )
    for row in allowed:
        allow = f"the observed data allow at {percent(ALLOWED_LEVEL)}"
        words += f" Of the truths that {allow}, the worst has {percent(row['coverage'])}."
    if averaged:
        words += f" That is on average over the simulated values of {names_text(averaged)}."
    lines = [
        {"case": row["case"], "truth": rounded_text(row["truth"])} | coverage_cells(row, confidence) for row in extremes
    ]
    return Result(
        words=words,
        content=[
            {f"truth.{name}": value for name, value in row["truth"].items()} | {key: row[key] for key in _COLUMNS}
            for row in rows
        ],
        shown=[Table(lines, f"Coverage of {run.title} over its truths")],
        json={"run": run.title, "extremes": extremes, "map": rows, "averaged": list(averaged)},
    )


def coverage_map(
    run: RunLike,
    *,
    params: Sequence[str] | None = None,
    levels: Sequence[float] | None = None,
    confidence: float = DEFAULT_CONFIDENCE,
    shrink: bool = False,
    store: StoreLike = None,
) -> Result:
    """Coverage and the corrected and guaranteed levels across a run's truths, with the worst case.

    Parameters
    ----------
    params : the marginal; by default the widest of one or two parameters, or the worst of many.
    levels : by default 68% and 95%.
    confidence : of the intervals and of the guaranteed levels.
    shrink : as for `coverage`.
    """
    found = stored_run(run, store, shrink)
    region, chosen = found.region_of(params) if params else first_drawn(found), checked_levels(levels, PUBLISHED_LEVELS)
    maps, asked = RunMaps(found), (region, chosen, checked_confidence(confidence))
    result = _counted(maps, *asked) or _mapped(found, required_map(maps, region), *asked)
    if params or not found.has_many_marginals:
        return result
    pairs = sum(len(each) == 2 for each in found.regions)
    left_out = f"This is the worst of {pairs:,} pairs. `--params A,B` maps any other, or any one parameter."
    return replace(result, words=f"{result.words}\n{left_out}", left_out=left_out)


def _rows_of(truth: dict[str, float], curve: Curve) -> list[Row]:
    return [{"truth": truth} | {key: row[key] for key in _COLUMNS} for row in curve_rows(curve)]


def _counted(maps: RunMaps, region: Region, levels: Floats, confidence: float) -> Result | None:
    """For a list whose truths each have many simulations, or too few truths for a map."""
    if (run := maps.run).truths != "list":
        return None
    zones = maps.varied.listed()
    if not zones or (run.n < measuring.ENOUGH_TO_COUNT * len(zones) and maps.of(region)):
        return None
    own = maps.credibilities[run.regions.index(region)]
    rows = []
    for zone in zones:
        curve = measuring.curve_at_one_truth(run, region, np.sort(own[zone.rows]), levels, confidence)
        rows += _rows_of(maps.varied.point(zone.rows[0]), curve)
    extremes = [
        {"case": case} | pick(rows[place :: len(levels)], key=lambda row: row["coverage"])
        for place in range(len(levels))
        for case, pick in (("worst", min), ("best", max))
    ]
    return _result(run, rows, extremes, confidence, ())


def _mapped(run: StoredRun, mapped: TruthMap, region: Region, levels: Floats, confidence: float) -> Result:
    def read(truths: Floats, chosen: Floats) -> Iterator[Row]:
        for truth, worth in zip(truths, mapped.worth(region, truths), strict=True):
            yield from _rows_of(
                mapped.point(truth), mapped_curve(run, mapped, region, truth, worth, chosen, confidence)
            )

    posterior = run.posterior()
    candidates = {"worst": mapped.probes}
    if len(allowed := allowed_truths(run, mapped, posterior)) < len(mapped.probes):
        candidates["worst allowed"] = allowed
    extremes = []
    for level in levels:
        found = {case: each[mapped.at(region, each).surest(level)] for case, each in candidates.items()}
        found["best"] = mapped.probes[mapped.at(region, mapped.probes).surest(level, +1)]
        rows = read(np.array(list(found.values())), np.array([level]))
        extremes += [{"case": case} | row for case, row in zip(found, rows, strict=True)]
    sample = mapped.probes[:: -(-len(mapped.probes) // _ROWS)]
    return _result(run, list(read(sample, levels)), extremes, confidence, mapped.averaged)


def every_truth_results(run: StoredRun) -> list[Result]:
    """A run's Neyman regions and its map, whichever it has."""
    if run.has_one_calibration or not run.is_measurable:
        return []
    maps, asked = RunMaps(run), (first_drawn(run), np.array(PUBLISHED_LEVELS), DEFAULT_CONFIDENCE)
    regions, mapped = neyman_result(run), maps.of(asked[0])
    by_truth = _counted(maps, *asked) or (_mapped(run, mapped, *asked) if mapped else None)
    return [each for each in (regions, by_truth) if each is not None]
