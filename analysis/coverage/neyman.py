"""Regions of the observed data that cover as labelled at every truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.map_check import CHECK
from covertrack.analysis.coverage.map_fitting import MAPPED_LEVELS, TruthMap
from covertrack.analysis.coverage.one_truth import credibility_of, required_map
from covertrack.analysis.coverage.regions import Contour, Contours, observed_posterior, region_text
from covertrack.analysis.levels import checked_levels, percent, percent_interval
from covertrack.analysis.results.result import Row, Table
from covertrack.analysis.runs.view import settings_under
from covertrack.analysis.stats.maps import LARGEST_RADIUS
from covertrack.analysis.stats.neyman import neyman_outlines, observed_radii
from covertrack.analysis.stats.outlines import credible_outline
from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import plain
from covertrack.tracker.errors import InputError
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import Finding
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.findings import load_findings
from covertrack.tracker.store.opening import StoreLike, open_store
from covertrack.tracker.store.runs import RunLike, find_run

ALLOWED_LEVEL = 0.99
KIND_NAMES = {"nominal": "nominal", "single-truth": "corrected at the best fit", "neyman": "Neyman"}
_FEWEST_ALLOWED = 8


@dataclass(frozen=True)
class NeymanRegions(Contours):
    """The observed data's regions, of the kinds "nominal", "single-truth" and "neyman".

    The rows are vertices. A Neyman region's ``credibility`` is the posterior mass that it happens to hold.

    Attributes
    ----------
    check
        How the regions fared on fresh simulations.
    cautions
        Why some of them may not cover as labelled.
    open_ended
        The marginal and level of each Neyman region that goes on beyond its outline.
    """

    check: Finding | None = None
    cautions: tuple[str, ...] = ()
    treatment: str = ""
    open_ended: tuple[tuple[Region, float], ...] = ()

    def _at_least(self, contour: Contour) -> str:
        return "at least " * (contour.kind == "neyman" and (contour.parameters, contour.level) in self.open_ended)

    def _text(self, contour: Contour) -> str:
        return self._at_least(contour) + (region_text(contour) or "empty")

    def of_kind(self, kind: str) -> list[Contour]:
        return [each for each in self.contours if each.kind == kind]

    def headline(self) -> str:
        """The regions in a few sentences, with their check and any caution."""
        regions = [each for each in self.of_kind("neyman") if each.level == self.contours[0].level]
        label, said = percent(regions[0].level), []
        if len(regions[0].parameters) > 1 and (nominal := self.contours[0].outline.size):
            names = ", ".join(regions[0].parameters)
            ratio = f"{self._at_least(regions[0])}{regions[0].outline.size / nominal:.2f}"
            said.append(f"region of {names} has {ratio} times the nominal area")
        if intervals := [each for each in regions if len(each.parameters) == 1]:
            ends = ", ".join(f"{each.parameters[0]} = {self._text(each)}" for each in intervals)
            said.append(f"{'intervals are' if len(intervals) > 1 else 'interval is'} {ends}")
        answer = f"{self.run.title}: calibrated at every truth, the {label} {'; the '.join(said)}."
        return " ".join([answer, *([self.check.title] if self.check else []), *self.cautions])

    def summary(self) -> str:
        return "\n".join(filter(None, [self.headline(), self.treatment]))

    def side_by_side(self) -> list[Row]:
        rows: dict[tuple[Region, float], Row] = {}
        for each in self.contours:
            heading = {"parameters": list(each.parameters), "level": percent(each.level)}
            row = rows.setdefault((each.parameters, each.level), heading | dict.fromkeys(KIND_NAMES.values()))
            row[KIND_NAMES[each.kind]] = self._text(each)
        return list(rows.values())

    def tables(self) -> list[Table]:
        checked = [
            {
                "parameters": row["parameters"],
                "level": percent(row["level"]),
                "nominal covers": percent(row["nominal_coverage"]),
                "Neyman covers": percent(row["coverage"]),
                "95% interval": percent_interval(row),
                "by zone": f"{percent(row['lowest_zone'])} to {percent(row['highest_zone'])}",
                "passed": row["passed"],
            }
            for row in (self.check.values["rows"] if self.check else ())
            if tuple(row["parameters"]) in {each.parameters for each in self.contours}
        ]
        return [
            Table(self.side_by_side(), "Regions of the observed data"),
            Table(checked, "Check on fresh simulations"),
        ]

    def rows(self) -> list[Row]:
        return [self._marked(row) for row in super().rows()]

    def _marked(self, row: Row) -> Row:
        return row | {"open": row["kind"] == "neyman" and (tuple(row["parameters"]), row["level"]) in self.open_ended}

    def to_json(self) -> Any:
        regions = [self._marked(row) for row in super().to_json()]
        check = self.check and self.check.values["rows"]
        return plain({"run": self.run.title, "regions": regions, "check": check, "cautions": self.cautions})


def calibrate(
    run: RunLike, *, params: Sequence[str] | None = None, levels: Sequence[float] | None = None, store: StoreLike = None
) -> NeymanRegions:
    """The observed data's Neyman regions, which cover as labelled whatever the truth, beside the nominal ones.

    Parameters
    ----------
    params : the one marginal to give; by default each of one or two parameters.
    levels : by default 68% and 95%.
    """
    store = open_store(store)
    found = find_run(store, run)
    mapped, posterior = required_map(store, found), observed_posterior(store, found)
    chosen = checked_levels(MAPPED_LEVELS if levels is None else levels).tolist()
    regions = neyman_regions(store, found, mapped, posterior, params, chosen)
    if regions is None:
        raise InputError(
            f"A Neyman region has one or two parameters, whose truths vary. In {found.title} those of "
            f"{', '.join(mapped.names)} do."
        )
    return regions


def neyman_regions(
    store: Store,
    run: Run,
    mapped: TruthMap,
    posterior: Posterior,
    params: Sequence[str] | None = None,
    levels: Sequence[float] = MAPPED_LEVELS,
) -> NeymanRegions | None:
    """None if no chosen marginal can be drawn."""
    wanted = run.regions if params is None else (measuring.region_of(run, params),)
    regions = [each for each in _drawable(mapped, posterior) if each in wanted]
    if not regions:
        return None
    allowed, best = allowed_truths(run, mapped, posterior), _best_fit(run, mapped, posterior)
    contours, at_edge, unresolved = [], [], []
    for region in regions:
        density, sheet = posterior.densities[region], mapped.atlas.sheets[run.regions.index(region)]
        outlines = neyman_outlines(density, mapped.atlas.chart, sheet, _axes(mapped, region), allowed, list(levels))
        for level, found in zip(levels, outlines, strict=True):
            single = credibility_of(mapped.at(region, best).corrected_radius(level)).tolist() if len(best) else []
            for kind, credibility in zip(("nominal", "single-truth"), (level, *single), strict=False):
                if credibility < 1:
                    contours.append(Contour(region, kind, level, credibility, credible_outline(density, credibility)))
            contours.append(Contour(region, "neyman", level, found.mass, found.outline))
            at_edge += [contours[-1]] * found.touches_edge
            unresolved += [contours[-1]] * found.unresolved
    cautions = tuple(_cautions(at_edge, unresolved))
    open_ended = tuple((each.parameters, each.level) for each in unresolved)
    check, treatment = _check_of(store, run), _treatment(run, mapped, regions)
    return NeymanRegions(run, tuple(contours), check, cautions, treatment, open_ended)


def _drawable(mapped: TruthMap, posterior: Posterior) -> list[Region]:
    return [each for each in mapped.regions if each in posterior.densities and set(each) <= set(mapped.names)]


def _axes(mapped: TruthMap, region: Region) -> list[int]:
    return [mapped.names.index(name) for name in region]


def allowed_truths(run: Run, mapped: TruthMap, posterior: Posterior | None) -> Floats:
    """A sample of the simulated truths that the observed data allow: those in the 99% region of every pair."""
    if posterior is None:
        return mapped.probes
    fixed = np.array([settings_under(run, "fixed").get(name, np.nan) for name in mapped.names])
    probes = np.where(np.isnan(fixed), mapped.probes, fixed)
    kept = mapped.atlas.chart.holds(probes)
    regions = _drawable(mapped, posterior)
    for region in (each for each in regions if len(each) == len(regions[0])):
        radii = observed_radii(posterior.densities[region], probes[:, _axes(mapped, region)])
        kept &= radii < mapped.at(region, probes).corrected_radius(ALLOWED_LEVEL).clip(max=LARGEST_RADIUS)
    return probes[kept] if kept.sum() >= _FEWEST_ALLOWED else probes


def _best_fit(run: Run, mapped: TruthMap, posterior: Posterior) -> Floats:
    """Shape (1, k), or (0, k) if the map does not reach it."""
    summary = posterior.summary
    peak = np.where(np.isnan(summary.best[0]), summary.mean[0], summary.best[0])
    values = mapped.point(np.median(mapped.probes, axis=0)) | settings_under(run, "fixed")
    values |= dict(zip(summary.parameters, peak, strict=True))
    best = np.array([[values[name] for name in mapped.names]])
    return best[mapped.atlas.chart.holds(best)]


def _check_of(store: Store, run: Run) -> Finding | None:
    """The latest, unless the run has grown since."""
    checks = load_findings(store, CHECK, run.id) if run.verdict is not None else []
    return checks[-1].finding if checks else None


def _cautions(at_edge: list[Contour], unresolved: list[Contour]) -> list[str]:
    def named(contours: list[Contour]) -> str:
        others = f" (and {len(contours) - 1} more)" if len(contours) > 1 else ""
        return f"Caution: the {percent(contours[0].level)} region of {', '.join(contours[0].parameters)}{others}"

    cautions = []
    if at_edge:
        cautions.append(f"{named(at_edge)} runs past the simulated truths, where its edge is a guess. Simulate there.")
    if unresolved:
        cautions.append(
            f"{named(unresolved)} is open: at some truths no level corrects it, so they cannot be excluded. "
            "Too many fits failed, or left the truth beyond what they resolve, or there are too few simulations."
        )
    return cautions


def _treatment(run: Run, mapped: TruthMap, regions: list[Region]) -> str:
    """What becomes of the parameters that a region does not show."""
    fixed = [name for name in mapped.names if name in settings_under(run, "fixed")]
    sentences = []
    if any(len(region) + len(fixed) < len(mapped.names) for region in regions):
        sentences.append(
            f"A marginal takes the worst case over the values of the other parameters that the data allow at "
            f"{percent(ALLOWED_LEVEL)}, so it may cover more than its label."
        )
    if held := [*fixed, *mapped.constant]:
        sentences.append(f"It takes the fixed values of {', '.join(held)} to be true.")
    if mapped.averaged:
        sentences.append(f"Coverage is averaged over the simulated values of {', '.join(mapped.averaged)}.")
    return " ".join(sentences)
