"""Checking the Neyman regions on simulations that played no part in building them."""

from collections.abc import Mapping, Sequence

import numpy as np

from covertrack.analysis.coverage.varied_truths import VariedTruths, Zone
from covertrack.analysis.levels import marginal_name, percent
from covertrack.analysis.results.tables import Row
from covertrack.analysis.stats.coverage import FALSE_ALARM_RATE, clopper_pearson
from covertrack.analysis.stats.maps import TruthMap
from covertrack.analysis.stats.outlines import radius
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


def check_finding(
    run: StoredRun,
    varied: VariedTruths,
    fresh: Integers,
    credibilities: Floats,
    maps: Mapping[Region, TruthMap],
    levels: Sequence[float],
) -> Finding:
    """Count how often each marginal's region holds the truth in the ``fresh`` rows, overall and by zone.

    One level for all truths would pass the overall count too, so it is the zones that test the map.
    """
    depth = min(_DEEPEST_ZONES, int(np.log2(max(len(fresh) / _SMALLEST_ZONE, 1))))
    zones_along = {
        axes: [Zone(fresh, "over all truths"), *varied.split(fresh, range(depth, 0, -_DEEPEST_ZONES), axes)]
        for axes in {mapped.names for mapped in maps.values()}
    }
    sure = 1 - FALSE_ALARM_RATE / (len(levels) * sum(len(zones_along[mapped.names]) for mapped in maps.values()))
    counts = []
    for region, mapped in maps.items():
        own, zones = credibilities[run.regions.index(region)], zones_along[mapped.names]
        local = mapped.at(region, varied.columns(mapped.names)[fresh])
        for level in levels:
            hits = np.zeros(len(own), dtype=bool)
            critical = local.corrected_radius(level)
            hits[fresh] = radius(1 - own[fresh]) <= critical
            heading = {"parameters": list(region), "level": level, "without_level": float(np.isinf(critical).mean())}
            counts.append([heading | _count(zone, hits, own <= level, level, sure) for zone in zones])
    rows = [_overall(each) for each in counts]
    metrics = {f"neyman_coverage_{100 * row['level']:g}": row["coverage"] for row in rows[: len(levels)]}
    values = {"rows": rows, "zones": [row for each in counts for row in each[1:] or each]}
    inputs = {"held_out": len(fresh), "zones": len(counts[0]) - 1, "tolerance": TOLERANCE}
    of = f" of {marginal_name(rows[0]['parameters'])}" * run.has_many_marginals
    return Finding(NEYMAN_CHECK, _in_words(rows[: len(levels)], counts, of), inputs, values, metrics, (run.id,))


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


def _in_words(widest: list[Row], counts: list[list[Row]], of: str) -> str:
    labels, found = (" and ".join(percent(row[key]) for row in widest) for key in ("level", "coverage"))
    words = f"On {widest[0]['n']:,} fresh simulations the {labels} Neyman regions{of} cover {found}"
    if (without_level := max(row["without_level"] for row in widest)) > TOLERANCE:
        words += f" (trivially at the {percent(without_level)} of truths that have no corrected level)"
    failed = [row for by_zone in counts for row in by_zone if not row["passed"]]
    if not failed:
        n_zones = len(counts[0]) - 1
        return f"{words}, and none of {n_zones} zones of truths falls significantly short." if n_zones else f"{words}."
    worst = max(failed, key=lambda row: row["level"] - row["coverage"])
    return (
        f"{words}. The check FAILED: the {percent(worst['level'])} region of {marginal_name(worst['parameters'])} "
        f"covers {percent(worst['coverage'])} {worst['truths']}. Add simulations, or mend the fits that failed."
    )
