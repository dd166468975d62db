"""The observed posterior's contours and intervals, as labelled and as corrected."""

from collections.abc import Sequence
from dataclasses import dataclass

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.curves import coverage, row_at, where_it_holds
from covertrack.analysis.levels import HEADLINE_LEVELS, checked_levels, percent
from covertrack.analysis.results.result import Result, Row, Table, cell_text, interval_text
from covertrack.analysis.stats.outlines import Outline, credible_outline
from covertrack.tracker.errors import InputError
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import Measurement
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.arrays import load_posterior
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.opening import StoreLike, open_store
from covertrack.tracker.store.runs import RunLike, find_run


@dataclass(frozen=True)
class Contour:
    """One region of one marginal.

    Attributes
    ----------
    kind
        "nominal", "corrected" or "guaranteed".
    level, credibility
        What the region is published as, and the posterior mass inside it.
    """

    parameters: Region
    kind: str
    level: float
    credibility: float
    outline: Outline


@dataclass(frozen=True)
class Contours(Result):
    """Regions of the observed posterior. The rows are the vertices of contours and the ends of intervals."""

    run: Run
    contours: tuple[Contour, ...]

    def summary(self) -> str:
        if self.run.n and not measuring.has_one_calibration(self.run):
            return "These are the regions as labelled. The run has many truths: `calibrate` gives regions for them all."
        if all(contour.kind == "nominal" for contour in self.contours):
            return f"{self.run.title} has no corrected level, so these are the regions as labelled."
        return f"The corrected regions of {self.run.title} cover as labelled {where_it_holds(self.run)}."

    def rows(self) -> list[Row]:
        return [
            _heading(contour) | {"part": number} | dict(zip("xy", vertex, strict=False))
            for contour in self.contours
            for number, part in enumerate(contour.outline.parts, start=1)
            for vertex in part.tolist()
        ]

    def to_json(self) -> list[Row]:
        return [
            _heading(each)
            | {"size": each.outline.size, "parts": [part.squeeze().tolist() for part in each.outline.parts]}
            for each in self.contours
        ]

    def tables(self) -> list[Table]:
        rows = [
            _heading(each)
            | {
                "level": percent(each.level),
                "credibility": percent(each.credibility),
                "region": region_text(each),
            }
            for each in self.contours
        ]
        return [Table(rows)]


def _heading(contour: Contour) -> Row:
    names = ("kind", "level", "credibility")
    return {"parameters": list(contour.parameters)} | {name: getattr(contour, name) for name in names}


def region_text(contour: Contour) -> str:
    if len(contour.parameters) > 1:
        return f"area {cell_text(contour.outline.size)}"
    return " and ".join(interval_text(ends.ravel().tolist()) for ends in contour.outline.parts)


def observed_posterior(store: Store, run: Run) -> Posterior:
    posterior = load_posterior(store, run)
    if posterior is None:
        raise InputError(
            f"{run.title} has no posterior of observed data. Give data.observed in its file, or --observed to `ingest`."
        )
    return posterior


def contours_of(
    posterior: Posterior, measurement: Measurement | None, region: Region, levels: Sequence[float]
) -> list[Contour]:
    """The nominal regions, and whichever corrected and guaranteed ones the measurement gives."""
    curves = [curve for curve in (measurement.curves if measurement else ()) if curve.parameters == region]
    found = []
    for level in levels:
        row = row_at(curves[0], level) if curves else {}
        drawn = {
            "nominal": level,
            "corrected": row.get("corrected_level"),
            "guaranteed": row.get("guaranteed_level"),
        }
        found += [
            Contour(region, kind, level, credibility, credible_outline(posterior.densities[region], credibility))
            for kind, credibility in drawn.items()
            if credibility is not None
        ]
    return found


def contours(
    run: RunLike,
    *,
    params: Sequence[str] | None = None,
    levels: Sequence[float] | None = None,
    confidence: float = measuring.DEFAULT_CONFIDENCE,
    store: StoreLike = None,
) -> Contours:
    """The observed posterior's nominal, corrected and guaranteed regions, for one marginal or for all."""
    store = open_store(store)
    found = find_run(store, run)
    posterior = observed_posterior(store, found)
    regions = [region for region in found.regions if region in posterior.densities]
    if params is not None:
        regions = [measuring.region_of(found, params)]
        if regions[0] not in posterior.densities:
            raise InputError("A contour has one or two parameters. Name fewer.")
    measurement = None
    if measuring.is_measurable(found):
        measurement = coverage(found, levels=levels, confidence=confidence, store=store).measurement
    chosen = checked_levels(HEADLINE_LEVELS if levels is None else levels).tolist()
    return Contours(
        found,
        tuple(each for region in regions for each in contours_of(posterior, measurement, region, chosen)),
    )
