"""Regions in words and in tables for people."""

from collections.abc import Mapping, Sequence

from covertrack.analysis.coverage.curves import where_it_holds
from covertrack.analysis.coverage.neyman import Regions
from covertrack.analysis.levels import names_text, percent, percent_interval
from covertrack.analysis.results.intervals import quoted
from covertrack.analysis.results.tables import Row, Table, cell_text, interval_text, values_text
from covertrack.analysis.stats.outlines import KIND_NAMES, Contour
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.records.fits import Region


def line_of(contour: Contour) -> Row:
    levels = {"level": percent(contour.level), "credibility": percent(contour.credibility)}
    return {"parameters": contour.parameters, "kind": contour.kind, **levels, "region": region_text(contour)}


def region_text(contour: Contour) -> str:
    outline, more = contour.outline, "at least " * contour.open
    if len(contour.parameters) > 1:
        if outline.is_points:
            return f"{more}{outline.size:.0f} pair{'s' * (outline.size > 1)} of values"
        measure = "length" if outline.parts and not outline.has_area else "area"
        return f"{more}{measure} {cell_text(outline.size)}"
    if outline.is_points:
        return more + values_text([each.item(0) for each in outline.parts])
    return more + (" and ".join(interval_text(each.ravel().tolist()) for each in outline.parts) or "empty")


def side_by_side(contours: Sequence[Contour]) -> list[Row]:
    """A row for each marginal and level, with a column for each kind."""
    kinds = {each.kind for each in contours}
    blank = {name: None for kind, name in KIND_NAMES.items() if kind in kinds}
    rows: dict[tuple[Region, float], Row] = {}
    for each in contours:
        heading = {"parameters": list(each.parameters), "level": percent(each.level)}
        rows.setdefault((each.parameters, each.level), heading | blank)[KIND_NAMES[each.kind]] = region_text(each)
        if each.publish and "neyman" in kinds:
            rows[each.parameters, each.level]["publish"] = KIND_NAMES[each.kind]
    return list(rows.values())


def to_quote(contours: Sequence[Contour]) -> list[Contour]:
    """Of each interval and level, the one to publish, or the nominal one where nothing is corrected."""
    corrected = {each.parameters for each in contours if each.publish}
    intervals = (each for each in contours if len(each.parameters) == 1)
    return [each for each in intervals if each.publish or (each.kind == "nominal" and each.parameters not in corrected)]


def quotes_table(contours: Sequence[Contour], labels: Mapping[str, str]) -> Table:
    """A row for each parameter, with a column for each level."""
    rows: dict[Region, Row] = {}
    for each in to_quote(contours):
        rows.setdefault(each.parameters, {"kind": KIND_NAMES[each.kind]})[percent(each.level)] = quoted(each, labels)
    return Table(list(rows.values()), "Intervals to quote")


def about_corrections(run: StoredRun, regions: Regions) -> str:
    if run.assessment.obstacle:
        return f"{run.assessment.obstacle} These are the regions as labelled."
    if run.assessment.outlier:
        corrected = ", and as the simulations would correct them" * bool(regions.of_kind("corrected"))
        return f"These are the regions as labelled{corrected}."
    if regions.of_kind("corrected"):
        cover = "cover as labelled" if run.shrinks else "cover as labelled, or more,"
        return f"The corrected regions of {run.title} {cover} {where_it_holds(run)}."
    return f"{run.title} has no corrected level, so these are the regions as labelled."


def headline(run: StoredRun, found: Regions) -> str:
    """The regions to publish in a few sentences, with their check and any caution."""
    regions = [each for each in found.published if each.level == found.contours[0].level]
    first, said = regions[0], []
    nominal = next(each for each in found.contours if each.parameters == first.parameters).outline.size
    if len(first.parameters) > 1 and nominal:
        ratio = f"{'at least ' * first.open}{first.outline.size / nominal:.2f}"
        said.append(
            f"{KIND_NAMES[first.kind]} region of {', '.join(first.parameters)} has {ratio} times the nominal area"
        )
    if intervals := [each for each in regions if len(each.parameters) == 1]:
        ends = names_text([quoted(each) for each in intervals])
        said.append(f"{'intervals are' if len(intervals) > 1 else 'interval is'} {ends}")
    answer = f"{run.title}: calibrated at every truth, the {percent(first.level)} {'; the '.join(said)}."
    return " ".join([answer, *([found.check.title] if found.check else []), *found.cautions])


def about_recentring(found: Regions) -> str:
    """Why a recentred region is or is not the one to publish, and why it may lie away from the posterior."""
    if not found.size_ratios:
        return ""
    published = dict.fromkeys(each.parameters for each in found.published if each.kind == "recentred")
    first = next(iter(published or found.size_ratios))
    words = (
        f"On the simulations, the recentred 68% region of {', '.join(first)} has about {found.size_ratios[first]:.2f} "
        "times the Neyman region's size. It is published if it passes its check and is clearly the smaller, or the "
        "other is open. The observed data play no part in that choice."
    )
    return words + bool(published) * (
        " A recentred region holds the truths whose simulated fits resemble this one. It may lie away from the "
        "posterior, since it takes off the shift that the prior or an error of the analysis gives every fit."
    )


def check_table(regions: Regions) -> Table:
    drawn = {each.parameters for each in regions.contours}
    rows = [
        {
            "parameters": row["parameters"],
            "level": percent(row["level"]),
            "nominal covers": percent(row["nominal_coverage"]),
            "kind": KIND_NAMES[row["kind"]],
            "covers": percent(row["coverage"]),
            "95% interval": percent_interval(row),
            "by zone": f"{percent(row['lowest_zone'])} to {percent(row['highest_zone'])}",
            "passed": row["passed"],
        }
        for row in (regions.check.values["rows"] if regions.check else ())
        if tuple(row["parameters"]) in drawn
    ]
    return Table(rows, "Check on fresh simulations")
