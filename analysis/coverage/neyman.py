"""Regions of the observed data that cover as labelled at every truth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from covertrack.analysis.coverage.recentred import Recentred, columns_of, unvaried
from covertrack.analysis.coverage.run_maps import RunMaps
from covertrack.analysis.levels import names_text, percent
from covertrack.analysis.stats.maps import LARGEST_RADIUS, TruthMap
from covertrack.analysis.stats.neyman import NeymanOutline, neyman_outlines, observed_radii
from covertrack.analysis.stats.outlines import KIND_NAMES, Contour, credibility_of, credible_outline
from covertrack.analysis.stats.recentring import Observation, recentred_outlines
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import NEYMAN_CHECK, Finding
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.store.findings import load_findings

ALLOWED_LEVEL = 0.99
_FEWEST_ALLOWED = 8
_NOTABLY_WIDENED = 1.03


@dataclass(frozen=True)
class Regions:
    """Regions of one observed posterior. A Neyman region's credibility is the mass that it happens to hold.

    Attributes
    ----------
    check, cautions, treatment
        Of the Neyman regions: how they fared on fresh simulations, why some may not cover as labelled,
        and what becomes of the parameters that they do not show.
    size_ratios
        For each marginal that has both, the recentred 68% region's expected size over the Neyman region's.
    """

    contours: tuple[Contour, ...] = ()
    check: Finding | None = None
    cautions: tuple[str, ...] = ()
    treatment: str = ""
    size_ratios: Mapping[Region, float] = field(default_factory=dict)

    @property
    def published(self) -> list[Contour]:
        return [each for each in self.contours if each.publish]

    def of_kind(self, kind: str) -> list[Contour]:
        return [each for each in self.contours if each.kind == kind]


def neyman_regions(maps: RunMaps, posterior: Posterior, wanted: Sequence[Region], levels: Sequence[float]) -> Regions:
    """Of the kinds "nominal", "single-truth", "neyman" and "recentred", for each wanted marginal whose truths vary."""
    run, contours, at_edge, ratios = maps.run, [], [], {}
    mapped_ones = ((each, mapped) for each in wanted if (mapped := maps.of(each)) and set(each) <= set(mapped.names))
    used = {each: mapped for each, mapped in mapped_ones if each in posterior.densities}
    if not used:
        return Regions()
    distinct = {id(mapped): mapped for mapped in used.values()}
    allowed_in = {key: allowed_truths(run, mapped, posterior) for key, mapped in distinct.items()}
    for region, mapped in used.items():
        density, sheet = posterior.densities[region], mapped.atlas.sheets[mapped.regions.index(region)]
        allowed, best = allowed_in[id(mapped)], _best_fit(run, mapped, posterior)
        outlines = neyman_outlines(density, mapped.atlas.chart, sheet, _axes(mapped, region), allowed, list(levels))
        recentred = None if any(density.discrete) or _wraps(maps, density) else maps.recentred(region)
        seen = _observation(run, mapped, recentred, posterior, region) if recentred else None
        is_recentred = bool(seen and recentred and recentred.is_published)
        kinds = [_contours(region, "neyman", levels, outlines, publish=not is_recentred)]
        if seen and recentred:
            point, outlines = recentred_outlines(seen, density, mapped.probes, levels)
            centre, bounds = point.item() if len(region) == 1 else None, tuple(map(tuple, seen.bounds.tolist()))
            kinds.append(
                _contours(region, "recentred", levels, outlines, publish=is_recentred, centre=centre, bounds=bounds)
            )
            ratios[region] = float(recentred.size_ratios[0])
        for level, *own in zip(levels, *kinds, strict=True):
            contours += [*_relabelled(mapped, density, best, level), *(contour for contour, _ in own)]
            at_edge += [contour for contour, touches_edge in own if touches_edge]
    cautions = _cautions(at_edge, [each for each in contours if each.open])
    return Regions(tuple(contours), _check_of(maps, list(used)), tuple(cautions), _treatment(maps, used), ratios)


def _contours(
    region: Region, kind: str, levels: Sequence[float], outlines: Sequence[NeymanOutline], **more: Any
) -> list[tuple[Contour, bool]]:
    """Each with whether it runs past the simulated truths."""
    return [
        (Contour(region, kind, level, found.mass, found.outline, found.unresolved, **more), found.touches_edge)
        for level, found in zip(levels, outlines, strict=True)
    ]


def _relabelled(mapped: TruthMap, density: Density, best: Floats, level: float) -> list[Contour]:
    """The nominal region, and the one corrected at the best fit if there is one."""
    region = density.parameters
    single = credibility_of(mapped.at(region, best).corrected_radius(level)).tolist() if len(best) else []
    return [
        Contour(region, kind, level, credibility, credible_outline(density, credibility))
        for kind, credibility in zip(("nominal", "single-truth"), (level, *single), strict=False)
        if credibility < 1
    ]


def _wraps(maps: RunMaps, density: Density) -> bool:
    """Whether a parameter is periodic. A mock's mean is then on its truth's side of the seam, and may pass a limit."""
    if density.spans is None or not np.isfinite(density.bounds).all(axis=1).any():
        return False
    means = maps.fits.mean[:, [maps.fits.parameters.index(name) for name in density.parameters]]
    return bool(((means < density.bounds[:, 0]) | (means > density.bounds[:, 1])).any())


def _observation(
    run: StoredRun, mapped: TruthMap, recentred: Recentred, posterior: Posterior, region: Region
) -> Observation | None:
    layout, summary = recentred.test.pivot.layout, posterior.summary
    if not {mapped.names[axis] for axis in layout.fitted} <= set(summary.parameters):
        return None
    if not np.isfinite(means := columns_of(summary, summary.mean, mapped, layout.fitted)[0]).all():
        return None
    template = mapped.point(mapped.probes[0]) | run.fixed
    # A limit that only the samples show is believed if the truths keep to it too.
    (low, high), truths = posterior.densities[region].bounds.T, mapped.probes[:, layout.own]
    slack = 0.1 * recentred.test.pivot.errors
    low, high = (
        np.where(truths.min(0) > low - slack, low, -np.inf),
        np.where(truths.max(0) < high + slack, high, np.inf),
    )
    bounds = layout.bounds[layout.own].clip(low[:, None], high[:, None])

    def allows(points: Floats) -> Booleans:
        return run.prior_allows(region, points, mapped.constant)

    values = np.array([template[name] for name in mapped.names])
    return Observation(recentred.test, mapped.atlas.chart, means, values, bounds, allows)


def _drawable(mapped: TruthMap, posterior: Posterior) -> list[Region]:
    return [each for each in mapped.regions if set(each) <= set(mapped.names) and each in posterior.densities]


def _axes(mapped: TruthMap, region: Region) -> list[int]:
    return [mapped.names.index(name) for name in region]


def allowed_truths(run: StoredRun, mapped: TruthMap, posterior: Posterior | None) -> Floats:
    """A sample of the simulated truths that the observed data allow: those in the 99% region of every pair."""
    if posterior is None:
        return mapped.probes
    fixed = np.array([run.fixed.get(name, np.nan) for name in mapped.names])
    probes = np.where(np.isnan(fixed), mapped.probes, fixed)
    kept = mapped.atlas.chart.holds(probes)
    regions = _drawable(mapped, posterior)
    for region in (each for each in regions if len(each) == len(regions[0])):
        radii = observed_radii(posterior.densities[region], probes[:, _axes(mapped, region)])
        kept &= radii < mapped.at(region, probes).corrected_radius(ALLOWED_LEVEL).clip(max=LARGEST_RADIUS)
    return probes[kept] if kept.sum() >= _FEWEST_ALLOWED else probes


def _best_fit(run: StoredRun, mapped: TruthMap, posterior: Posterior) -> Floats:
    """Shape (1, k), or (0, k) if the map does not reach it."""
    summary = posterior.summary
    peak = np.where(np.isnan(summary.best[0]), summary.mean[0], summary.best[0])
    values = mapped.point(np.median(mapped.probes, axis=0)) | run.fixed
    values |= dict(zip(summary.parameters, peak, strict=True))
    best = np.array([[values[name] for name in mapped.names]])
    return best[mapped.atlas.chart.holds(best)]


def _check_of(maps: RunMaps, regions: Sequence[Region]) -> Finding | None:
    """The latest, unless the run has grown since, or levels are lowered. It is made now if it lacks a marginal."""
    run = maps.run
    if not run.is_recorded or run.shrinks:
        return None
    checks = load_findings(run.store, NEYMAN_CHECK, run.id)
    # The rows of earlier releases have no kind, and leave the recentred regions out.
    checked = (
        {tuple(row["parameters"]) for row in checks[-1].finding.values["rows"] if "kind" in row} if checks else set()
    )
    return checks[-1].finding if checked >= set(regions) else maps.check(regions)


def _cautions(at_edge: list[Contour], unresolved: list[Contour]) -> list[str]:
    def named(contours: list[Contour]) -> str:
        others = f" (and {len(contours) - 1} more)" if len(contours) > 1 else ""
        first = max(contours, key=lambda each: each.publish)
        name = f"{percent(first.level)} {KIND_NAMES[first.kind]} region of {', '.join(first.parameters)}"
        return f"Caution: the {name}{others}{', which is not the one to publish,' * (not first.publish)}"

    cautions = []
    if at_edge:
        cautions.append(f"{named(at_edge)} runs past the simulated truths, where its edge is a guess. Simulate there.")
    if unresolved:
        cautions.append(
            f"{named(unresolved)} is open: at some truths no level corrects it, so they cannot be excluded. "
            "Too many fits failed, or left the truth beyond what they resolve, or there are too few simulations."
        )
    return cautions


def _treatment(maps: RunMaps, used: Mapping[Region, TruthMap]) -> str:
    """What becomes of the parameters that a region does not show."""
    first = next(iter(used.values()))
    fixed = [name for name in first.names if name in maps.run.fixed]
    sentences = []
    if any(set(mapped.names) - {*region, *fixed} for region, mapped in used.items()):
        sentences.append(
            f"A marginal takes the worst case over the values of the other {'measured ' * bool(first.averaged)}"
            "parameters that the data allow, so it may cover more than its label."
        )
    if held := [*fixed, *first.constant]:
        sentences.append(f"It takes the fixed values of {names_text(held)} to be true.")
    if averaged := [each.averaged for each in used.values() if each.averaged]:
        names = [name for name in averaged[0] if all(name in each for each in averaged)]
        others = names_text(names) if names and (maps.shared or len(used) == 1) else "each marginal's other parameters"
        sentences.append(f"Coverage is averaged over the simulated values of {others}.")
    if drawn := maps.run.drawn:
        sentences.append(f"Each simulation draws {names_text(drawn)} from the prior, which counts as noise.")
    if any((found := maps.recentred(region)) and found.test.widening > _NOTABLY_WIDENED for region in used):
        sentences.append(
            f"The truths of {names_text(unvaried(maps.run, maps.truths, maps.chain))} are not known to vary, so the "
            "recentred regions are kept as large as the nominal ones. --shrink lifts that."
        )
    return " ".join(sentences)
