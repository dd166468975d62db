"""Fitting and storing one map of coverage over a run's truths."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from covertrack.analysis.coverage.map_axes import Axes
from covertrack.analysis.coverage.map_check import held_out
from covertrack.analysis.coverage.varied_truths import VariedTruths
from covertrack.analysis.stats.domains import Domain, TruthFrame
from covertrack.analysis.stats.maps import Atlas, Chart, MarginalMap, TruthMap
from covertrack.analysis.stats.surfaces import Surfaces
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.digests import digest
from covertrack.tracker.inference.priors import LogUniform
from covertrack.tracker.records.fits import Region
from covertrack.tracker.store.arrays import Bundle, load_bundle, save_bundle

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
_PROBES = 4096


def mapped_rows(varied: VariedTruths) -> Booleans:
    """All simulations within the prior, but those held out for the check."""
    return varied.in_prior & ~held_out(varied.numbers)


def fit_map(
    run: StoredRun, varied: VariedTruths, credibilities: Floats, sd: Floats, names: Axes, regions: tuple[Region, ...]
) -> TruthMap | None:
    """Of some of the run's marginals. None if the simulations are too few, or have too few truths."""
    rows = mapped_rows(varied)
    if rows.sum() < FEWEST_SIMULATIONS * 0.8:
        return None
    truths = varied.columns(names)[rows]
    probes = np.unique(truths[np.random.default_rng(0).permutation(len(truths))[:_PROBES]], axis=0)
    if len(probes) < 3 * (len(names) + 1) or not np.ptp(truths, axis=0).all():
        return None
    logarithmic = np.array([_is_logarithmic(run, *each) for each in zip(names, truths.T, strict=True)])
    widths = typical_widths(run.parameters, names, np.where(logarithmic, truths, 1), sd[rows])
    own = credibilities[[run.regions.index(region) for region in regions]][:, rows]
    atlas = Atlas.fit(truths, own, run.prior_bounds(names), logarithmic, widths)
    return TruthMap(regions, names, varied.others_than(names), varied.constant, probes, atlas)


def _is_logarithmic(run: StoredRun, name: str, truths: Floats) -> bool:
    """A derived parameter has no prior to say so, but its truths may lie far more evenly in their logarithm."""
    if name not in run.derived or truths.min() <= 0:
        return isinstance(run.priors.get(name), LogUniform)
    plain, logs = (abs(np.mean((each - each.mean()) ** 3) / each.std() ** 3) for each in (truths, np.log(truths)))
    return bool(plain > logs + 1)


def typical_widths(fitted: Sequence[str], names: Axes, units: Floats, sd: Floats) -> Floats:
    """The median posterior sd of each parameter. One that the run does not fit has no edges, and needs none."""
    widths = np.ones(len(names))
    for axis, name in enumerate(names):
        own = sd[:, fitted.index(name)] / units[:, axis] if name in fitted else np.empty(0)
        if (own > 0).any():
            widths[axis] = np.median(own[own > 0])
    return widths


def _bundle_name(run: StoredRun, names: Axes, regions: Sequence[Region]) -> str:
    return (
        _BUNDLE if len(regions) == len(run.regions) and not run.derived else f"{_BUNDLE}_{digest(names, regions)[:12]}"
    )


def save_map(run: StoredRun, mapped: TruthMap) -> None:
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
    name = _bundle_name(run, mapped.names, mapped.regions)
    save_bundle(run.store, run, name, Bundle(arrays | {"probes": mapped.probes}, about))


def load_map(run: StoredRun, names: Axes, regions: tuple[Region, ...]) -> TruthMap | None:
    """The stored map, if it was made from the fits that the run holds now."""
    bundle = load_bundle(run.store, run, _bundle_name(run, names, regions))
    if bundle is None or (bundle.description["n"], tuple(bundle.description["names"])) != (run.n, names):
        return None

    def part(kind: str, place: object = "") -> list[Any]:
        arrays = (bundle.arrays[f"{kind}{place}.{name}"] for name in _STORED[kind])
        return [each if each.ndim else each.item() for each in arrays]

    chart = Chart(TruthFrame(*part("frame")), Domain(*part("domain")), *part("chart"))
    sheets = (MarginalMap(Surfaces(*part("surfaces", each)), *part("sheet", each)) for each in range(len(regions)))
    about, atlas = bundle.description, Atlas(chart, tuple(sheets))
    return TruthMap(regions, names, tuple(about["averaged"]), about["constant"], bundle.arrays["probes"], atlas)
