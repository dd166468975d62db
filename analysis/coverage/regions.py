"""The observed posterior's regions, as labelled and as corrected. Every command and figure takes them from here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.assessment import stored_run
from covertrack.analysis.coverage.curves import curve_rows, where_it_holds
from covertrack.analysis.coverage.neyman import Regions, neyman_regions
from covertrack.analysis.coverage.one_truth import required_map
from covertrack.analysis.coverage.run_maps import RunMaps
from covertrack.analysis.coverage.shortlist import about_left_out, shortlist
from covertrack.analysis.levels import (
    DEFAULT_CONFIDENCE,
    PUBLISHED_LEVELS,
    checked_confidence,
    checked_levels,
    names_text,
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
    maps: RunMaps | None = None,
) -> Regions:
    """Of each wanted marginal that can be drawn, the nominal regions and those that the run's simulations give.

    Those are corrected and guaranteed ones where one level serves all its truths, and else Neyman regions.
    Its ``maps`` ask for Neyman regions in any case.
    Data that are unlike the simulations get none.
    """
    found, curves, wanted = Regions(), {}, [each for each in wanted if len(each) <= 2]
    may_correct = run.is_measurable and run.assessment.is_correctable
    if may_correct and (maps or not run.has_one_calibration):
        found = neyman_regions(maps or RunMaps(run), posterior, wanted, levels)
    elif may_correct:
        curves = {each.parameters: each for each in measuring.measurement_of(run, levels, confidence).curves}
    contours = []
    for region in wanted:
        if own := [each for each in found.contours if each.parameters == region]:
            contours += own
        elif region in posterior.densities:
            contours += _relabelled(posterior.densities[region], curves.get(region), levels)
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
    all_marginals: bool = False,
    store: StoreLike = None,
) -> Contours:
    """The observed posterior's regions, for one marginal or for all: nominal, and corrected and guaranteed.

    Where the run's truths vary, Neyman regions take the place of those two. ``shrink`` is as for `coverage`.
    With more than five parameters it gives only the worst few marginals, unless ``all_marginals``.
    """
    found = stored_run(run, store, shrink)
    posterior, wanted = found.required_posterior(), _wanted(found, params, all_marginals)
    if params and len(wanted[0]) > 2:
        raise InputError("A contour has one or two parameters. Name fewer.")
    if params and wanted[0] not in posterior.densities:
        raise InputError(f"The posterior of {', '.join(wanted[0])} is too thin to draw. Name one of the two.")
    regions = observed_regions(
        found, posterior, wanted, checked_levels(levels).tolist(), checked_confidence(confidence)
    )
    return _result(found, regions, found.regions if params else wanted)


def _wanted(run: StoredRun, params: Sequence[str] | None, all_marginals: bool) -> Sequence[Region]:
    return [run.region_of(params)] if params else run.regions if all_marginals else shortlist(run)


def calibrate(
    run: RunLike,
    *,
    params: Sequence[str] | None = None,
    levels: Sequence[float] | None = None,
    shrink: bool = False,
    all_marginals: bool = False,
    store: StoreLike = None,
) -> Contours:
    """The observed data's Neyman regions, which cover as labelled whatever the truth, beside the nominal ones.

    Parameters
    ----------
    params : the one marginal to give; by default each of one or two parameters.
    levels : by default 68% and 95%.
    shrink : as for `coverage`.
    all_marginals : as for `contours`.
    """
    found = stored_run(run, store, shrink)
    maps, asked = RunMaps(found), _wanted(found, params, all_marginals)
    found.require_fits()
    wanted = [each for each in asked if len(maps.truths.varying(each)) == len(each) <= 2]
    required_map(maps, wanted[0] if wanted else found.widest_drawn)
    posterior, chosen = found.required_posterior(), checked_levels(levels, PUBLISHED_LEVELS).tolist()
    regions = observed_regions(found, posterior, wanted, chosen, maps=maps)
    if not regions.contours:
        raise InputError(
            f"A Neyman region has one or two parameters, whose truths vary. In {found.title} those of "
            f"{names_text(maps.shared or maps.truths.names)} do."
        )
    result = _result(found, regions, found.regions if params else asked)
    check = result.check and result.check.values["rows"]
    return replace(
        result, json={"run": found.title, "regions": result.json, "check": check, "cautions": result.cautions}
    )


def neyman_result(run: StoredRun) -> Contours | None:
    """What `calibrate` says of a run that no one level corrects, if it has Neyman regions."""
    if run.has_one_calibration or not run.is_measurable or (posterior := run.posterior()) is None:
        return None
    regions = observed_regions(run, posterior, wanted := shortlist(run), PUBLISHED_LEVELS)
    return _result(run, regions, wanted) if regions.of_kind("neyman") else None


def _result(run: StoredRun, regions: Regions, offered: Sequence[Region]) -> Contours:
    """It says how many marginals are not among those ``offered``."""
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
        said = [headline(run, regions), regions.treatment]
        shown = [Table(side_by_side(regions.contours), "Regions of the observed data"), _check_table(regions)]
    else:
        said, shown = [_about_corrections(run, regions)], [Table(list(map(_line, regions.contours)))]
    words = "\n".join(
        filter(None, [*cautions_about([run]), *said, left_out := about_left_out(run, offered, "contours")])
    )
    return Contours(words=words, left_out=left_out, content=rows, shown=shown, json=whole, run=run, **vars(regions))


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
        ends = names_text([f"{each.parameters[0]} = {region_text(each)}" for each in intervals])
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
