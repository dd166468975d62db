"""Coverage and the corrected levels as functions of the truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.curves import calibration_cells, curve_rows
from covertrack.analysis.coverage.map_fitting import MAPPED_LEVELS, TruthMap
from covertrack.analysis.coverage.neyman import ALLOWED_LEVEL, allowed_truths, neyman_regions
from covertrack.analysis.coverage.one_truth import mapped_curve, required_map
from covertrack.analysis.coverage.varied_truths import VariedTruths, rounded_text
from covertrack.analysis.levels import (
    checked_confidence,
    checked_levels,
    percent,
    percent_interval,
    shape_of,
)
from covertrack.analysis.results.result import Result, Row, Table
from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import plain
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import Curve
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.arrays import load_posterior
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.opening import StoreLike, open_store
from covertrack.tracker.store.runs import RunLike, find_run

_ROWS = 200
_COLUMNS = ("parameters", "level", "coverage", "lower", "upper", "n", "corrected_level", "guaranteed_level")


@dataclass(frozen=True)
class CoverageMap(Result):
    """One marginal's calibration at a sample of the simulated truths, or at each listed one.

    Attributes
    ----------
    extremes
        For each level the worst truth, the worst that the observed data allow, and the best.
    """

    run: Run
    content: list[Row]
    extremes: list[Row]
    confidence: float

    def summary(self) -> str:
        worst, *allowed, best = (row for row in self.extremes if row["level"] == self.extremes[0]["level"])
        shape = shape_of(worst["parameters"])
        words = (
            f"The {percent(worst['level'])} {shape} of {', '.join(worst['parameters'])} covers from "
            f"{percent(worst['coverage'])} to {percent(best['coverage'])}, and least at {rounded_text(worst['truth'])} "
            f"({percent_interval(worst)})."
        )
        for row in allowed:
            words += (
                f" Of the truths that the observed data allow at {percent(ALLOWED_LEVEL)}, "
                f"the worst has {percent(row['coverage'])}."
            )
        return words

    def rows(self) -> list[Row]:
        """Each truth has columns of its own, such as ``truth.omega_m``."""
        return [
            {f"truth.{name}": value for name, value in row["truth"].items()} | {key: row[key] for key in _COLUMNS}
            for row in self.content
        ]

    def to_json(self) -> Any:
        return plain({"run": self.run.title, "extremes": self.extremes, "map": self.content})

    def tables(self) -> list[Table]:
        rows = [
            {
                "level": percent(row["level"]),
                "case": row["case"],
                "truth": rounded_text(row["truth"]),
                **calibration_cells(row, self.confidence),
            }
            for row in self.extremes
        ]
        return [Table(rows, f"Coverage of {self.run.title} over its truths")]


def coverage_map(
    run: RunLike,
    *,
    params: Sequence[str] | None = None,
    levels: Sequence[float] | None = None,
    confidence: float = measuring.DEFAULT_CONFIDENCE,
    store: StoreLike = None,
) -> CoverageMap:
    """Coverage and the corrected and guaranteed levels across a run's truths, with the worst case.

    Parameters
    ----------
    params : the marginal; by default the widest.
    levels : by default 68% and 95%.
    confidence : of the intervals and of the guaranteed levels.
    """
    store = open_store(store)
    found = find_run(store, run)
    region, chosen = measuring.region_of(found, params), checked_levels(MAPPED_LEVELS if levels is None else levels)
    checked_confidence(confidence)
    return _counted(store, found, region, chosen, confidence) or _mapped(
        store, found, required_map(store, found), region, chosen, confidence
    )


def _rows_of(truth: dict[str, float], curve: Curve) -> list[Row]:
    return [{"truth": truth} | {key: row[key] for key in _COLUMNS} for row in curve_rows(curve)]


def _counted(store: Store, run: Run, region: Region, levels: Floats, confidence: float) -> CoverageMap | None:
    """For a list whose truths each have many simulations, or too few truths for a map."""
    if run.truths != "list":
        return None
    stored = measuring.fits_to_measure(store, run)
    varied = VariedTruths.load(store, run, stored.simulations)
    zones = varied.listed()
    if not zones or (run.n < measuring.ENOUGH_TO_COUNT * len(zones) and measuring.map_of(store, run)):
        return None
    own = measuring.credibilities(stored.fits)[run.regions.index(region)]
    rows = []
    for zone in zones:
        curve = measuring.curve_of(region, np.sort(own[zone.rows]), levels, confidence, n_regions=len(run.regions))
        rows += _rows_of(varied.point(varied.points[zone.rows[0]]), curve)
    extremes = [
        {"case": case} | pick(rows[place :: len(levels)], key=lambda row: row["coverage"])
        for place in range(len(levels))
        for case, pick in (("worst", min), ("best", max))
    ]
    return CoverageMap(run, rows, extremes, confidence)


def _mapped(store: Store, run: Run, mapped: TruthMap, region: Region, levels: Floats, confidence: float) -> CoverageMap:
    def read(truths: Floats, chosen: Floats) -> Iterator[Row]:
        for truth, worth in zip(truths, mapped.worth(region, truths), strict=True):
            yield from _rows_of(mapped.point(truth), mapped_curve(mapped, region, truth, worth, chosen, confidence))

    posterior = load_posterior(store, run)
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
    return CoverageMap(run, list(read(sample, levels)), extremes, confidence)


def every_truth_results(store: Store, run: Run) -> list[Result]:
    """A run's Neyman regions and its map, whichever it has."""
    if measuring.has_one_calibration(run) or not measuring.is_measurable(run):
        return []
    mapped, posterior = measuring.map_of(store, run), load_posterior(store, run)
    asked = (run.regions[0], np.array(MAPPED_LEVELS), measuring.DEFAULT_CONFIDENCE)
    regions = neyman_regions(store, run, mapped, posterior) if mapped and posterior else None
    by_truth = _counted(store, run, *asked) or (_mapped(store, run, mapped, *asked) if mapped else None)
    return [each for each in (regions, by_truth) if each is not None]
