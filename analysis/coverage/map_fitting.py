"""Fitting, checking and storing the map of a run's coverage over its truths."""

from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np

from covertrack.analysis.coverage.map_check import check_finding, held_out
from covertrack.analysis.coverage.varied_truths import VariedTruths, prior_bounds
from covertrack.analysis.stats.domains import Domain, TruthFrame
from covertrack.analysis.stats.maps import Atlas, Chart, Local, MarginalMap
from covertrack.analysis.stats.surfaces import Surfaces
from covertrack.tracker.arrays import Floats
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.arrays import Bundle, load_bundle, save_bundle
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.findings import save_finding
from covertrack.tracker.store.runs import set_metrics

MAPPED_LEVELS = (0.68, 0.95)
FEWEST_SIMULATIONS = 50
_BUNDLE = "coverage_map"
_MOST_UNMEASURED_AXES = 4
_PROBES = 4096


@dataclass(frozen=True)
class TruthMap:
    """A run's coverage as a function of the truth.

    Attributes
    ----------
    names, averaged, constant
        The map's axes, the varying parameters that it averages over, and the truths that do not vary.
    probes : (m, k)
        A fair sample of the distinct truths.
    """

    regions: tuple[Region, ...]
    names: tuple[str, ...]
    averaged: tuple[str, ...]
    constant: dict[str, float]
    probes: Floats
    atlas: Atlas

    def point(self, values: Floats) -> dict[str, float]:
        return dict(zip(self.names, values.tolist(), strict=True))

    def at(self, region: Region, truths: Floats) -> Local:
        return self.atlas.sheets[self.regions.index(region)].at(self.atlas.chart, truths)

    def worth(self, region: Region, truths: Floats) -> Floats:
        return self.atlas.sheets[self.regions.index(region)].worth(self.atlas.chart, truths)


def fit_map(run: Run, varied: VariedTruths, credibilities: Floats, sd: Floats) -> TruthMap | None:
    """From all simulations but those held out for the check; None if they are too few, or have too few truths."""
    measured = {name for region in run.regions for name in region}
    rows = varied.in_prior & ~held_out(varied.numbers)
    if rows.sum() < FEWEST_SIMULATIONS * 0.8:
        return None
    few = len(varied.names) <= _MOST_UNMEASURED_AXES
    spans = dict(zip(varied.names, np.ptp(varied.points[rows], axis=0), strict=True))
    names = tuple(name for name in varied.names if spans[name] and (few or name in measured))
    truths = _columns(varied, names)[rows]
    probes = np.unique(truths[np.random.default_rng(0).permutation(len(truths))[:_PROBES]], axis=0)
    if not names or len(probes) < 3 * (len(names) + 1):
        return None
    logarithmic = np.array([f"priors.{name}.log_uniform" in run.settings for name in names])
    widths = _typical_widths(run, names, np.where(logarithmic, truths, 1), sd[rows])
    atlas = Atlas.fit(truths, credibilities[:, rows], prior_bounds(run, names), logarithmic, widths)
    averaged = tuple(name for name in varied.names if name not in names)
    return TruthMap(run.regions, names, averaged, varied.constant, probes, atlas)


def _columns(varied: VariedTruths, names: tuple[str, ...]) -> Floats:
    return varied.points[:, [varied.names.index(name) for name in names]]


def _typical_widths(run: Run, names: tuple[str, ...], units: Floats, sd: Floats) -> Floats:
    """The median posterior sd of each parameter. One that the run does not fit has no edges, and needs none."""
    widths = np.ones(len(names))
    for axis, name in enumerate(names):
        own = sd[:, run.parameters.index(name)] / units[:, axis] if name in run.parameters else np.empty(0)
        if (own > 0).any():
            widths[axis] = np.median(own[own > 0])
    return widths


def record_map(store: Store, run: Run, varied: VariedTruths, credibilities: Floats, sd: Floats) -> None:
    """Store the map, its worst case, and its check on the simulations that were held out."""
    mapped = fit_map(run, varied, credibilities, sd)
    if mapped is None:
        counted = [credibilities[0, zone.rows] for zone in varied.listed()]
        worst = {level: min((np.mean(each <= level) for each in counted), default=np.nan) for level in MAPPED_LEVELS}
    else:
        _save(store, run, mapped)
        local = mapped.at(run.regions[0], mapped.probes)
        worst = {level: local.coverage(level)[local.surest(level)] for level in MAPPED_LEVELS}
        fresh = np.flatnonzero(varied.in_prior & held_out(varied.numbers))
        if len(fresh):
            at_fresh = [mapped.at(region, _columns(varied, mapped.names)[fresh]) for region in run.regions]
            save_finding(store, check_finding(run, varied, fresh, credibilities, at_fresh, MAPPED_LEVELS))
    set_metrics(store, run, {f"worst_coverage_{100 * level:g}": float(each) for level, each in worst.items()})


def _arrays_of(record: Any, prefix: str) -> dict[str, Any]:
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    return {f"{prefix}.{name}": np.asarray(each) for name, each in values.items() if not is_dataclass(each)}


def _save(store: Store, run: Run, mapped: TruthMap) -> None:
    chart = mapped.atlas.chart
    parts: dict[str, Any] = {"chart": chart, "frame": chart.frame, "domain": chart.domain}
    for place, sheet in enumerate(mapped.atlas.sheets):
        parts |= {f"sheet{place}": sheet, f"surfaces{place}": sheet.surfaces}
    arrays = {name: each for prefix, part in parts.items() for name, each in _arrays_of(part, prefix).items()}
    about = {"n": run.n, "names": mapped.names, "averaged": mapped.averaged, "constant": mapped.constant}
    save_bundle(store, run, _BUNDLE, Bundle(arrays | {"probes": mapped.probes}, about))


def load_map(store: Store, run: Run) -> TruthMap | None:
    """The stored map, if it was made from the fits that the run holds now."""
    bundle = load_bundle(store, run, _BUNDLE)
    if bundle is None or bundle.description["n"] != run.n:
        return None

    def part(prefix: str) -> dict[str, Any]:
        split = {tuple(key.split(".")): each for key, each in bundle.arrays.items()}
        return {key[1]: each if each.ndim else each.item() for key, each in split.items() if key[0] == prefix}

    chart = Chart(TruthFrame(**part("frame")), Domain(**part("domain")), **part("chart"))
    sheets = (
        MarginalMap(Surfaces(**part(f"surfaces{each}")), **part(f"sheet{each}")) for each in range(len(run.regions))
    )
    about, atlas = bundle.description, Atlas(chart, tuple(sheets))
    names, averaged = tuple(about["names"]), tuple(about["averaged"])
    return TruthMap(run.regions, names, averaged, about["constant"], bundle.arrays["probes"], atlas)
