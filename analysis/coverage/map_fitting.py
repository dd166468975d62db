"""Fitting, checking and storing the map of a run's coverage over its truths."""

from typing import Any

import numpy as np

from covertrack.analysis.coverage.map_check import check_finding, held_out
from covertrack.analysis.coverage.varied_truths import VariedTruths
from covertrack.analysis.levels import PUBLISHED_LEVELS
from covertrack.analysis.stats.domains import Domain, TruthFrame
from covertrack.analysis.stats.maps import Atlas, Chart, MarginalMap, TruthMap
from covertrack.analysis.stats.surfaces import Surfaces
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.priors import LogUniform
from covertrack.tracker.store.arrays import Bundle, load_bundle, save_bundle
from covertrack.tracker.store.findings import save_finding

FEWEST_SIMULATIONS = 50
_BUNDLE = "coverage_map"
# The stored arrays of each part of a map, in the order that its class takes them. The names are the store's format.
_STORED = {
    "frame": ("logarithmic", "centre", "whitener"),
    "domain": ("directions", "extents", "landmarks", "radii"),
    "chart": ("bounds", "edge_widths", "length", "gentle", "edge_weight", "cell_truths", "cell_counts"),
    "surfaces": ("offsets", "coefficients", "amplitudes"),
    "sheet": ("residuals", "limit", "n", "cell_worth"),
}
_MOST_UNMEASURED_AXES = 4
_PROBES = 4096


def fit_map(run: StoredRun, varied: VariedTruths, credibilities: Floats, sd: Floats) -> TruthMap | None:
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
    logarithmic = np.array([isinstance(run.priors.get(name), LogUniform) for name in names])
    widths = _typical_widths(run, names, np.where(logarithmic, truths, 1), sd[rows])
    atlas = Atlas.fit(truths, credibilities[:, rows], run.prior_bounds(names), logarithmic, widths)
    averaged = tuple(name for name in varied.names if name not in names)
    return TruthMap(run.regions, names, averaged, varied.constant, probes, atlas)


def _columns(varied: VariedTruths, names: tuple[str, ...]) -> Floats:
    return varied.points[:, [varied.names.index(name) for name in names]]


def _typical_widths(run: StoredRun, names: tuple[str, ...], units: Floats, sd: Floats) -> Floats:
    """The median posterior sd of each parameter. One that the run does not fit has no edges, and needs none."""
    widths = np.ones(len(names))
    for axis, name in enumerate(names):
        own = sd[:, run.parameters.index(name)] / units[:, axis] if name in run.parameters else np.empty(0)
        if (own > 0).any():
            widths[axis] = np.median(own[own > 0])
    return widths


def worst_coverages(
    run: StoredRun, varied: VariedTruths, credibilities: Floats, mapped: TruthMap | None
) -> list[list[float]]:
    """For each marginal and published level: from the map, or else from listed truths, if there are any."""
    if mapped is not None:
        local = [mapped.at(region, mapped.probes) for region in run.regions]
        return [[float(each.coverage(level)[each.surest(level)]) for level in PUBLISHED_LEVELS] for each in local]
    listed = varied.listed()
    return [
        [min(float(np.mean(own[zone.rows] <= level)) for zone in listed) for level in PUBLISHED_LEVELS]
        for own in (credibilities if listed else ())
    ]


def record_map(run: StoredRun, varied: VariedTruths, credibilities: Floats, mapped: TruthMap) -> None:
    """Store the map, and its check on the simulations that were held out."""
    _save(run, mapped)
    if len(fresh := np.flatnonzero(varied.in_prior & held_out(varied.numbers))):
        at_fresh = [mapped.at(region, _columns(varied, mapped.names)[fresh]) for region in run.regions]
        save_finding(run.store, check_finding(run, varied, fresh, credibilities, at_fresh, PUBLISHED_LEVELS))


def _save(run: StoredRun, mapped: TruthMap) -> None:
    chart = mapped.atlas.chart
    parts: list[tuple[str, object, object]] = [
        ("chart", "", chart),
        ("frame", "", chart.frame),
        ("domain", "", chart.domain),
    ]
    for place, sheet in enumerate(mapped.atlas.sheets):
        parts += [("sheet", place, sheet), ("surfaces", place, sheet.surfaces)]
    arrays = {
        f"{kind}{place}.{name}": np.asarray(getattr(part, name))
        for kind, place, part in parts
        for name in _STORED[kind]
    }
    about = {"n": run.n, "names": mapped.names, "averaged": mapped.averaged, "constant": mapped.constant}
    save_bundle(run.store, run, _BUNDLE, Bundle(arrays | {"probes": mapped.probes}, about))


def load_map(run: StoredRun) -> TruthMap | None:
    """The stored map, if it was made from the fits that the run holds now."""
    bundle = load_bundle(run.store, run, _BUNDLE)
    if bundle is None or bundle.description["n"] != run.n:
        return None

    def part(kind: str, place: object = "") -> list[Any]:
        arrays = (bundle.arrays[f"{kind}{place}.{name}"] for name in _STORED[kind])
        return [each if each.ndim else each.item() for each in arrays]

    chart = Chart(TruthFrame(*part("frame")), Domain(*part("domain")), *part("chart"))
    sheets = (MarginalMap(Surfaces(*part("surfaces", each)), *part("sheet", each)) for each in range(len(run.regions)))
    about, atlas = bundle.description, Atlas(chart, tuple(sheets))
    names, averaged = tuple(about["names"]), tuple(about["averaged"])
    return TruthMap(run.regions, names, averaged, about["constant"], bundle.arrays["probes"], atlas)
