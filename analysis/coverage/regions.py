"""The observed posterior's regions, as labelled and as corrected. Every command and figure takes them from here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.assessment import stored_run
from covertrack.analysis.coverage.curves import curve_rows, where_it_holds
from covertrack.analysis.coverage.neyman import Regions, neyman_regions
from covertrack.analysis.coverage.one_truth import required_map
from covertrack.analysis.levels import (
    DEFAULT_CONFIDENCE,
    PUBLISHED_LEVELS,
    checked_confidence,
    checked_levels,
    percent,
    percent_interval,
)
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table, cell_text, interval_text, values_text
from covertrack.analysis.stats.outlines import KIND_NAMES, Contour, credible_outline
from covertrack.analysis.stored_run import StoredRun, cautions_about
from covertrack.tracker.errors import InputError
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import Curve
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.store.opening import StoreLike
from covertrack.tracker.store.runs import RunLike


@dataclass(frozen=True, kw_only=True)
class Contours(Regions, Result):
    """The rows are the vertices of contours and the ends of intervals."""

    run: StoredRun


def observed_regions(
    run: StoredRun,
    posterior: Posterior,
    wanted: Iterable[Region],
    levels: Sequence[float],
    confidence: float = DEFAULT_CONFIDENCE,
    *,
    at_every_truth: bool = False,
) -> Regions:
    """Of each wanted marginal that can be drawn, the nominal regions and those that the run's simulations give.

    Those are corrected and guaranteed ones where one level serves all its truths, and else Neyman regions.
    Data that are unlike the simulations get none.
    """
    drawable = [each for each in wanted if each in posterior.densities]
    found, curves = Regions(), {}
    may_correct = run.is_measurable and run.assessment.is_correctable
    if may_correct and (at_every_truth or not run.has_one_calibration) and (mapped := measuring.map_of(run)):
        found = neyman_regions(run, mapped, posterior, drawable, levels)
    elif may_correct and run.has_one_calibration:
        curves = {each.parameters: each for each in measuring.measurement_of(run, levels, confidence).curves}
    contours = []
    for region in drawable:
        own = [each for each in found.contours if each.parameters == region]
        contours += own or _relabelled(posterior.densities[region], curves.get(region), levels)
    return replace(found, contours=tuple(contours))


def _relabelled(density: Density, curve: Curve | None, levels: Sequence[float]) -> list[Contour]:
    rows: list[Row] = curve_rows(curve, levels) if curve else [{"level": level} for level in levels]
    return [
        Contour(density.parameters, kind, row["level"], row[key], credible_outline(density, row[key]))
        for row in rows
        for kind, key in (("nominal", "level"), ("corrected", "corrected_level"), ("guaranteed", "guaranteed_level"))
        if row.get(key) is not None
    ]


def contours(
    run: RunLike,
    *,
    params: Sequence[str] | None = None,
    levels: Sequence[float] | None = None,
    confidence: float = DEFAULT_CONFIDENCE,
    shrink: bool = False,
    store: StoreLike = None,
) -> Contours:
    """The observed posterior's regions, for one marginal or for all: nominal, and corrected and guaranteed.

    Where the run's truths vary, Neyman regions take the place of those two. ``shrink`` is as for `coverage`.
    """
    found = stored_run(run, store, shrink)
    posterior, wanted = found.required_posterior(), [found.region_of(params)] if params else found.regions
    if params and wanted[0] not in posterior.densities:
        raise InputError("A contour has one or two parameters. Name fewer.")
    chosen = checked_levels(levels).tolist()
    return _result(found, observed_regions(found, posterior, wanted, chosen, checked_confidence(confidence)))


def calibrate(
    run: RunLike,
    *,
    params: Sequence[str] | None = None,
    levels: Sequence[float] | None = None,
    shrink: bool = False,
    store: StoreLike = None,
) -> Contours:
    """The observed data's Neyman regions, which cover as labelled whatever the truth, beside the nominal ones.

    Parameters
    ----------
    params : the one marginal to give; by default each of one or two parameters.
    levels : by default 68% and 95%.
    shrink : as for `coverage`.
    """
    found = stored_run(run, store, shrink)
    mapped, posterior = required_map(found), found.required_posterior()
    wanted = [each for each in ([found.region_of(params)] if params else found.regions) if set(each) <= {*mapped.names}]
    chosen = checked_levels(levels, PUBLISHED_LEVELS).tolist()
    result = _result(found, observed_regions(found, posterior, wanted, chosen, at_every_truth=True))
    if not result.contours:
        raise InputError(
            f"A Neyman region has one or two parameters, whose truths vary. In {found.title} those of "
            f"{', '.join(mapped.names)} do."
        )
    check = result.check and result.check.values["rows"]
    return replace(
        result, json={"run": found.title, "regions": result.json, "check": check, "cautions": result.cautions}
    )


def neyman_result(run: StoredRun) -> Contours | None:
    """What `calibrate` says of a run that no one level corrects, if it has Neyman regions."""
    if run.has_one_calibration or not run.is_measurable or (posterior := run.posterior()) is None:
        return None
    regions = observed_regions(run, posterior, run.regions, PUBLISHED_LEVELS)
    return _result(run, regions) if regions.of_kind("neyman") else None


def _result(run: StoredRun, regions: Regions) -> Contours:
    rows, whole = [], []
    for each in regions.contours:
        heading = {"parameters": list(each.parameters)} | about(each)
        parts = each.outline.parts
        whole.append(
            heading
            | {
                "outlier": bool(run.assessment.outlier),
                "size": each.outline.size,
                "parts": [part.squeeze() for part in parts],
            }
        )
        for number, part in enumerate(parts, start=1):
            rows += [heading | {"part": number} | dict(zip("xy", vertex, strict=False)) for vertex in part.tolist()]
    if regions.of_kind("neyman"):
        words = "\n".join(filter(None, [headline(run, regions), regions.treatment]))
        shown = [Table(side_by_side(regions.contours), "Regions of the observed data"), _check_table(regions)]
    else:
        words, shown = _about_corrections(run, regions), [Table(list(map(_line, regions.contours)))]
    words = "\n".join([*cautions_about([run]), words])
    return Contours(words=words, content=rows, shown=shown, json=whole, run=run, **vars(regions))


def about(contour: Contour) -> Row:
    return {name: getattr(contour, name) for name in ("kind", "level", "credibility", "open")}


def _line(contour: Contour) -> Row:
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
    return list(rows.values())


def _about_corrections(run: StoredRun, regions: Regions) -> str:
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
    """The Neyman regions in a few sentences, with their check and any caution."""
    regions = [each for each in found.of_kind("neyman") if each.level == found.contours[0].level]
    first, said = regions[0], []
    nominal = next(each for each in found.contours if each.parameters == first.parameters).outline.size
    if len(first.parameters) > 1 and nominal:
        ratio = f"{'at least ' * first.open}{first.outline.size / nominal:.2f}"
        said.append(f"region of {', '.join(first.parameters)} has {ratio} times the nominal area")
    if intervals := [each for each in regions if len(each.parameters) == 1]:
        ends = ", ".join(f"{each.parameters[0]} = {region_text(each)}" for each in intervals)
        said.append(f"{'intervals are' if len(intervals) > 1 else 'interval is'} {ends}")
    answer = f"{run.title}: calibrated at every truth, the {percent(first.level)} {'; the '.join(said)}."
    return " ".join([answer, *([found.check.title] if found.check else []), *found.cautions])


def _check_table(regions: Regions) -> Table:
    drawn = {each.parameters for each in regions.contours}
    rows = [
        {
            "parameters": row["parameters"],
            "level": percent(row["level"]),
            "nominal covers": percent(row["nominal_coverage"]),
            "Neyman covers": percent(row["coverage"]),
            "95% interval": percent_interval(row),
            "by zone": f"{percent(row['lowest_zone'])} to {percent(row['highest_zone'])}",
            "passed": row["passed"],
        }
        for row in (regions.check.values["rows"] if regions.check else ())
        if tuple(row["parameters"]) in drawn
    ]
    return Table(rows, "Check on fresh simulations")
