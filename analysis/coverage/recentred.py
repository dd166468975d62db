"""Fitting and storing a marginal's recentred test, and whether it is the one to publish."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import count, takewhile
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from covertrack.analysis.coverage.map_check import Trial, passes
from covertrack.analysis.coverage.map_fitting import FEWEST_SIMULATIONS, mapped_rows, typical_widths
from covertrack.analysis.coverage.varied_truths import VariedTruths
from covertrack.analysis.levels import PUBLISHED_LEVELS
from covertrack.analysis.stats.expected_sizes import Sizes, Summaries, expected_sizes
from covertrack.analysis.stats.maps import TruthMap
from covertrack.analysis.stats.outlines import radius
from covertrack.analysis.stats.pivots import Layout
from covertrack.analysis.stats.recentring import Recentring, worst_radii
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.digests import digest
from covertrack.tracker.records.fits import Fits, Region
from covertrack.tracker.records.posterior import Samples
from covertrack.tracker.store.arrays import Bundle, load_bundle, save_bundle

# Raise this whenever a stored test would be read or made otherwise. It is then fitted again.
_METHOD = 1
# The sizes are good to a few per cent. A Neyman region holds the posterior's own, so it wins a near tie at 68%.
_LARGEST_RATIOS = (0.97, 1.02)


@dataclass(frozen=True)
class Recentred:
    """The test, each kind's expected size at the published levels, and whether the test passed its check."""

    test: Recentring
    sizes: Sizes
    passed: bool

    @property
    def size_ratios(self) -> Floats:
        """Over the Neyman region's."""
        return self.sizes.recentred / self.sizes.neyman

    @property
    def is_published(self) -> bool:
        return bool(self.passed and (self.sizes.is_neyman_open or (self.size_ratios < _LARGEST_RATIOS).all()))


def columns_of(fits: Fits, values: Floats, mapped: TruthMap, axes: Integers) -> Floats:
    """From a field with a column for each parameter. Rows of failed fits are NaN."""
    return values[:, [fits.parameters.index(mapped.names[axis]) for axis in axes]]


def fit_recentred(
    run: StoredRun,
    varied: VariedTruths,
    fits: Fits,
    credibilities: Floats,
    mapped: TruthMap,
    region: Region,
    observed: Samples | None,
) -> Recentred | None:
    """None if too few fits have means that vary. Of the ``observed`` chain, only its names and limits are read."""
    rows, chart = mapped_rows(varied), mapped.atlas.chart
    if (layout := _layout(run, fits, mapped, region, observed)) is None:
        return None
    truths, means = varied.columns(mapped.names)[rows], columns_of(fits, fits.mean, mapped, layout.fitted)[rows]
    sd = columns_of(fits, fits.sd, mapped, layout.own)[rows]
    sound = np.isfinite(means).all(axis=1) & (sd > 0).all(axis=1)
    if sound.sum() < FEWEST_SIMULATIONS * 0.8:
        return None
    widths = typical_widths(fits.parameters, mapped.names, np.where(layout.logarithmic, truths, 1), fits.sd[rows])
    test = Recentring.fit(chart, layout, truths, means, widths[layout.fitted])
    radii = radius(1 - np.nan_to_num(credibilities[run.regions.index(region)][rows], nan=1))
    summaries = Summaries(truths[sound], means[sound], sd[sound], radii[sound])
    neyman = mapped.atlas.sheets[mapped.regions.index(region)]
    sizes = expected_sizes(chart, neyman, test, summaries, PUBLISHED_LEVELS)
    if not (sizes.recentred.all() and sizes.neyman.all()):
        return None
    shortfall = float(sizes.nominal[0] / sizes.recentred[0])
    if shortfall > 1 and not run.shrinks and unvaried(run, varied, observed):
        test = replace(test, widening=shortfall ** (1 / len(region)))
        sizes = expected_sizes(chart, neyman, test, summaries, PUBLISHED_LEVELS)
    return Recentred(test, sizes, passes(varied, recentred_trial(varied, fits, mapped, region, test)))


def unvaried(run: StoredRun, varied: VariedTruths, observed: Samples | None) -> list[str]:
    """The free parameters whose truths are not known to vary. The simulations lack the scatter that they would add."""
    sampled = [name for name in observed.names if name not in observed.derived] if observed else []
    known = {*varied.names, *varied.derived, *run.drawn, *run.fixed}
    return [name for name in dict.fromkeys([*run.parameters, *sampled]) if name not in known]


def _layout(run: StoredRun, fits: Fits, mapped: TruthMap, region: Region, observed: Samples | None) -> Layout | None:
    names, means = mapped.names, dict(zip(fits.parameters, fits.mean[~fits.failed].T, strict=True))
    moving = {name for name in names if len(np.unique(means.get(name, np.empty(0))[:1000])) > 2}
    if not set(region) <= moving:
        return None
    given = [name for name in names if name in run.fixed]
    others = [name for name in names if name not in (*region, *given)]
    groups = (region, given, others, [*region, *(name for name in others if name in moving)])
    own, fixed, rest, fitted = (np.array([names.index(name) for name in each], dtype=np.int64) for each in groups)
    bounds = run.prior_bounds(names)
    for limits, name in zip(bounds, names, strict=True):
        if observed and name in observed.bounds:
            limits[:] = limits.clip(*observed.bounds[name])
    return Layout(own, fixed, rest, fitted, mapped.atlas.chart.frame.logarithmic, bounds)


def recentred_trial(varied: VariedTruths, fits: Fits, mapped: TruthMap, region: Region, test: Recentring) -> Trial:
    """The held-out simulations before the whole test, with its worst case over the other parameters."""
    rows = Trial.rows_of(varied)
    truths, means = (
        varied.columns(mapped.names)[rows],
        columns_of(fits, fits.mean, mapped, test.pivot.layout.fitted)[rows],
    )
    fitted = np.isfinite(means).all(axis=1)
    critical = np.zeros((len(PUBLISHED_LEVELS), len(rows)))
    tried = test.pivot.tried(truths[fitted], means[fitted])
    critical[:, fitted] = worst_radii(mapped.atlas.chart, test.sheet, tried, PUBLISHED_LEVELS)
    return Trial("recentred", region, mapped.names, test.radii(truths, means), critical)


def _bundle_name(region: Region) -> str:
    return f"recentred_{digest(region)[:12]}"


def _description(run: StoredRun, mapped: TruthMap) -> dict[str, Any]:
    return {"method": _METHOD, "n": run.n, "names": list(mapped.names)}


def save_recentred(run: StoredRun, mapped: TruthMap, region: Region, found: Recentred) -> None:
    save_bundle(run.store, run, _bundle_name(region), Bundle(_flattened(found, "all"), _description(run, mapped)))


def load_recentred(run: StoredRun, mapped: TruthMap, region: Region) -> Recentred | None:
    """The stored test, if it was made from the fits that the run holds now."""
    bundle = load_bundle(run.store, run, _bundle_name(region))
    if bundle is None or bundle.description != _description(run, mapped):
        return None
    found: Recentred = _restored(Recentred, bundle.arrays, "all")
    return found


def _flattened(value: Any, key: str) -> dict[str, NDArray[Any]]:
    """Nested dataclasses and tuples, as arrays under dotted keys."""
    if not (is_dataclass(value) or isinstance(value, tuple)):
        return {key: np.asarray(value)}
    parts = enumerate(value) if isinstance(value, tuple) else ((f.name, getattr(value, f.name)) for f in fields(value))
    return {inner: array for name, part in parts for inner, array in _flattened(part, f"{key}.{name}").items()}


def _restored(kind: Any, arrays: Mapping[str, NDArray[Any]], key: str) -> Any:
    if key in arrays:
        return arrays[key] if arrays[key].ndim else arrays[key].item()
    if get_origin(kind) is tuple:
        places = takewhile(lambda place: any(each.startswith(f"{key}.{place}.") for each in arrays), count())
        return tuple(_restored(get_args(kind)[0], arrays, f"{key}.{place}") for place in places)
    return kind(**{name: _restored(own, arrays, f"{key}.{name}") for name, own in get_type_hints(kind).items()})
