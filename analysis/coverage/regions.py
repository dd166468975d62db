"""The observed posterior's regions, as labelled and as corrected. Every command and figure takes them from here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.assessment import stored_run
from covertrack.analysis.coverage.curves import curve_rows
from covertrack.analysis.coverage.getdist_chain import write_chain
from covertrack.analysis.coverage.neyman import Regions, neyman_regions
from covertrack.analysis.coverage.one_truth import required_map
from covertrack.analysis.coverage.other_observed import with_other_posterior
from covertrack.analysis.coverage.region_words import (
    about_corrections,
    about_recentring,
    check_table,
    headline,
    line_of,
    quotes_table,
    side_by_side,
)
from covertrack.analysis.coverage.run_maps import RunMaps
from covertrack.analysis.coverage.shortlist import about_left_out, shortlist
from covertrack.analysis.levels import (
    DEFAULT_CONFIDENCE,
    PUBLISHED_LEVELS,
    checked_confidence,
    checked_levels,
    names_text,
)
from covertrack.analysis.results.intervals import quoted
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table
from covertrack.analysis.stats.outlines import Contour, credible_outline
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

    def to_getdist(self, root: Path | str) -> list[Path]:
        """Write a chain whose ordinary 68% and 95% contours are the regions to publish, and return its files."""
        return write_chain(self.contours, self.run.labels, Path(root).expanduser())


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

    Those are corrected and guaranteed ones where one level serves all its truths, and else Neyman and recentred ones.
    Its ``maps`` ask for the latter in any case.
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
        if region in posterior.densities:
            density, own = posterior.densities[region], [each for each in found.contours if each.parameters == region]
            contours += [
                _placed(each, density, posterior) for each in own or _relabelled(density, curves.get(region), levels)
            ]
    return replace(found, contours=tuple(contours))


def _placed(contour: Contour, density: Density, posterior: Posterior) -> Contour:
    """With its limits, and for an interval of the posterior its centre: the mean if that is inside, else the peak."""
    if contour.kind == "recentred":
        return contour
    centre = None
    if len(contour.parameters) == 1:
        centre = float(posterior.summary.mean[0, posterior.summary.parameters.index(contour.parameters[0])])
        if not any(part.min() < centre < part.max() for part in contour.outline.parts):
            centre = density.points[density.values.argmax()].item()
    return replace(contour, centre=centre, bounds=tuple(map(tuple, density.bounds.tolist())))


def _relabelled(density: Density, curve: Curve | None, levels: Sequence[float]) -> list[Contour]:
    rows: list[Row] = curve_rows(curve, levels) if curve else [{"level": level} for level in levels]
    return [
        Contour(
            density.parameters,
            kind,
            row["level"],
            row[key],
            credible_outline(density, row[key]),
            publish=kind == "corrected",
        )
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
    observed: Any = None,
    burn_in: float | None = None,
    names: Sequence[str] | None = None,
    store: StoreLike = None,
) -> Contours:
    """The observed posterior's regions, for one marginal or for all: nominal, and corrected and guaranteed.

    Where the run's truths vary, Neyman and recentred regions take the place of those two. ``publish`` marks the kind
    to quote, and the result's ``to_getdist(root)`` writes one marginal's as a chain.

    Parameters
    ----------
    shrink : as for `coverage`.
    all_marginals : with more than five parameters, it otherwise gives only the worst few marginals.
    observed : another posterior from the same analysis, to correct in place of the run's own: a chain's path,
        samples by name, or what `posterior` gives.
    burn_in, names : of that chain, as for `ingest`.
    """
    found = stored_run(run, store, shrink)
    wanted = _wanted(found, params, all_marginals)
    if params and len(wanted[0]) > 2:
        raise InputError("A contour has one or two parameters. Name fewer.")
    if observed is not None:
        found, posterior = with_other_posterior(found, observed, wanted, burn_in, names)
    elif burn_in is not None or names:
        raise InputError("--burn-in and --names describe the chain that --observed names.")
    else:
        posterior = found.required_posterior()
    if params and wanted[0] not in posterior.densities:
        raise InputError(f"The posterior of {', '.join(wanted[0])} is too thin to draw. Name one of the two.")
    regions = observed_regions(
        found, posterior, wanted, checked_levels(levels).tolist(), checked_confidence(confidence)
    )
    result = _result(found, regions, found.regions if params else wanted)
    if observed is None:
        return result
    return replace(result, words=f"{result.words}\nThese are regions of the posterior given, not of the run's own.")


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
    """The observed data's Neyman and recentred regions, which cover whatever the truth, beside the nominal ones.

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
            | quotation(each, run)
            | ({"expected_size_ratio": regions.size_ratios[each.parameters]} if each.kind == "recentred" else {})
        )
        for number, part in enumerate(parts, start=1):
            rows += [heading | {"part": number} | dict(zip("xy", vertex, strict=False)) for vertex in part.tolist()]
    if regions.of_kind("neyman"):
        said = [headline(run, regions), about_recentring(regions), regions.treatment]
        shown = [Table(side_by_side(regions.contours), "Regions of the observed data"), check_table(regions)]
    else:
        said, shown = [about_corrections(run, regions)], [Table(list(map(line_of, regions.contours)))]
    shown.insert(1, quotes_table(regions.contours, run.labels))
    words = "\n".join(
        filter(None, [*cautions_about([run]), *said, left_out := about_left_out(run, offered, "contours")])
    )
    return Contours(words=words, left_out=left_out, content=rows, shown=shown, json=whole, run=run, **vars(regions))


def about(contour: Contour) -> Row:
    return {name: getattr(contour, name) for name in ("kind", "level", "credibility", "open", "publish")}


def quotation(contour: Contour, run: StoredRun) -> Row:
    """Of an interval, as a paper would give it."""
    if len(contour.parameters) > 1:
        return {}
    formula = quoted(contour, run.labels)
    return {"centre": contour.centre, "text": str(formula), "latex": formula.latex}
