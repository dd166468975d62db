"""Checking the Neyman and recentred regions on simulations that played no part in building them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from covertrack.analysis.coverage.varied_truths import VariedTruths, Zone
from covertrack.analysis.levels import PUBLISHED_LEVELS, marginal_name, percent
from covertrack.analysis.results.tables import Row
from covertrack.analysis.stats.coverage import FALSE_ALARM_RATE, clopper_pearson
from covertrack.analysis.stats.maps import TruthMap
from covertrack.analysis.stats.outlines import KIND_NAMES, radius
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import NEYMAN_CHECK, Finding

# A map is an estimate, so a zone fails only if it is significantly short by more than this.
TOLERANCE = 0.02
_HELD_OUT_SHARE = 0.1
_SMALLEST_ZONE = 50
_DEEPEST_ZONES = 3


def held_out(numbers: Integers) -> Booleans:
    """One simulation in ten, by its number alone. The golden ratio keeps it out of step with a list of truths."""
    return (numbers + 1) * (5**0.5 - 1) / 2 % 1 < _HELD_OUT_SHARE


@dataclass(frozen=True)
class Trial:
    """One kind of region of one marginal, on the simulations that were held out.

    Attributes
    ----------
    axes
        Those of its map, along which the zones lie.
    radii, critical : (n,) and (n_levels, n)
        A region holds the truth where the first is within the second. A failed fit's radius is NaN.
    """

    kind: str
    region: Region
    axes: tuple[str, ...]
    radii: Floats
    critical: Floats

    @staticmethod
    def rows_of(varied: VariedTruths) -> Integers:
        return np.flatnonzero(varied.in_prior & held_out(varied.numbers))


def neyman_trial(varied: VariedTruths, credibilities: Floats, mapped: TruthMap, region: Region) -> Trial:
    """From one marginal's credibilities, at the true values of the other parameters."""
    rows = Trial.rows_of(varied)
    local = mapped.at(region, varied.columns(mapped.names)[rows])
    critical = np.array([local.corrected_radius(level) for level in PUBLISHED_LEVELS])
    return Trial("neyman", region, mapped.names, radius(1 - credibilities[rows]), critical)


def passes(varied: VariedTruths, trial: Trial) -> bool:
    """Whether no zone falls short, were it the only region to be checked."""
    nominal = {trial.region: np.zeros(len(varied.numbers))}
    return not len(trial.radii) or all(row["passed"] for each in _counts(varied, nominal, [trial]) for row in each)


def _counts(varied: VariedTruths, credibilities: Mapping[Region, Floats], trials: Sequence[Trial]) -> list[list[Row]]:
    """For each trial and level: all truths, and then each zone."""
    fresh, levels = Trial.rows_of(varied), PUBLISHED_LEVELS
    depth = min(_DEEPEST_ZONES, int(np.log2(max(len(fresh) / _SMALLEST_ZONE, 1))))
    zones_along = {
        axes: [Zone(fresh, "over all truths"), *varied.split(fresh, range(depth, 0, -_DEEPEST_ZONES), axes)]
        for axes in {each.axes for each in trials}
    }
    sure = 1 - FALSE_ALARM_RATE / (len(levels) * sum(len(zones_along[each.axes]) for each in trials))
    counts = []
    for trial in trials:
        own, zones = credibilities[trial.region], zones_along[trial.axes]
        for level, critical in zip(levels, trial.critical, strict=True):
            hits = np.zeros(len(own), dtype=bool)
            hits[fresh] = trial.radii <= critical
            heading = {"parameters": list(trial.region), "kind": trial.kind, "level": level}
            heading["without_level"] = float(np.isinf(critical).mean())
            counts.append([heading | _count(zone, hits, own <= level, level, sure) for zone in zones])
    return counts


def check_finding(run: StoredRun, varied: VariedTruths, credibilities: Floats, trials: Sequence[Trial]) -> Finding:
    """Count how often each region holds the truth in the held-out simulations, overall and by zone.

    One level for all truths would pass the overall count too, so it is the zones that test the map.
    """
    counts = _counts(varied, dict(zip(run.regions, credibilities, strict=True)), trials)
    rows = [_overall(each) for each in counts]
    first = [row for row in rows if row["parameters"] == rows[0]["parameters"]]
    metrics = {f"{row['kind']}_coverage_{100 * row['level']:g}": row["coverage"] for row in first}
    values = {"rows": rows, "zones": [row for each in counts for row in each[1:] or each]}
    inputs = {"held_out": len(trials[0].radii), "zones": len(counts[0]) - 1, "tolerance": TOLERANCE}
    of = f" of {marginal_name(rows[0]['parameters'])}" * run.has_many_marginals
    return Finding(NEYMAN_CHECK, _in_words(first, counts, of), inputs, values, metrics, (run.id,))


def _count(zone: Zone, hits: Booleans, nominal_hits: Booleans, level: float, sure: float) -> Row:
    n, covered = len(zone.rows), int(hits[zone.rows].sum())
    lower, upper = clopper_pearson(covered, n)
    return {
        "truths": zone.place,
        "n": n,
        "nominal_coverage": float(nominal_hits[zone.rows].mean()),
        "coverage": covered / n,
        "lower": float(lower),
        "upper": float(upper),
        "passed": bool(clopper_pearson(covered, n, sure)[1] >= level - TOLERANCE),
    }


def _overall(by_zone: list[Row]) -> Row:
    coverages = [row["coverage"] for row in by_zone]
    whole = {key: value for key, value in by_zone[0].items() if key not in ("truths", "passed")}
    passed = all(row["passed"] for row in by_zone)
    return whole | {"lowest_zone": min(coverages), "highest_zone": max(coverages), "passed": passed}


def _in_words(first: list[Row], counts: list[list[Row]], of: str) -> str:
    widest, recentred = ([row for row in first if row["kind"] == kind] for kind in ("neyman", "recentred"))
    labels, found = (" and ".join(percent(row[key]) for row in widest) for key in ("level", "coverage"))
    words = f"On {widest[0]['n']:,} fresh simulations the {labels} Neyman regions{of} cover {found}"
    if (without_level := max(row["without_level"] for row in widest)) > TOLERANCE:
        words += f" (trivially at the {percent(without_level)} of truths that have no corrected level)"
    if recentred:
        words += f", the recentred ones {' and '.join(percent(row['coverage']) for row in recentred)}"
    failed = [row for by_zone in counts for row in by_zone if not row["passed"]]
    if not failed:
        n_zones = len(counts[0]) - 1
        return f"{words}, and none of {n_zones} zones of truths falls significantly short." if n_zones else f"{words}."
    worst = max(failed, key=lambda row: row["level"] - row["coverage"])
    return (
        f"{words}. The check FAILED: the {percent(worst['level'])} {KIND_NAMES[worst['kind']]} region of "
        f"{marginal_name(worst['parameters'])} covers {percent(worst['coverage'])} {worst['truths']}. "
        "Add simulations, or mend the fits that failed."
    )
