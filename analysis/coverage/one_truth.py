"""A run's calibration at one truth: counted where it was simulated, and otherwise read from the map."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.map_axes import Axes
from covertrack.analysis.coverage.map_fitting import FEWEST_SIMULATIONS
from covertrack.analysis.coverage.run_maps import RunMaps
from covertrack.analysis.coverage.varied_truths import VariedTruths, rounded_text
from covertrack.analysis.coverage.verdicts import judge
from covertrack.analysis.levels import MOST_NAMED, names_text
from covertrack.analysis.results.tables import cell_text
from covertrack.analysis.stats.maps import Local, TruthMap
from covertrack.analysis.stats.outlines import credibility_of
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import Curve, Measurement

_LEAST_WORTH = 3
_SAME = 1e-6
# Nobody typed a derived truth, so it need only agree to the four figures that are printed.
_SAME_AS_PRINTED = 5e-4


class Reading(NamedTuple):
    """``run`` is the run as if it had only this truth, and ``averaged`` are the truths that still vary there."""

    run: StoredRun
    measurement: Measurement
    averaged: tuple[str, ...] = ()
    mapped: bool = False


def read_at(
    run: StoredRun, at: Mapping[str, float], asked: Sequence[Region], levels: Floats, confidence: float
) -> Reading:
    """The marginals that are ``asked`` for, and those that go with the parameters in ``at``."""
    run.require_fits()
    if run.truths == "fixed":
        _check_names(run, at, (), run.whole_truth)
        return Reading(run, measuring.measurement_of(run, levels, confidence))
    maps = RunMaps(run)
    varied = maps.truths
    _check_names(run, at, (*varied.names, *varied.derived), varied.constant | varied.derived_constant)
    given = varied.varying(at)
    is_whole = set(varied.names) <= set(given)
    rows = _rows_at(maps.varied, at) if run.truths == "list" or is_whole else np.arange(0)
    if len(rows) and is_whole and set(given) != set(maps.shared):
        return _counted(maps, at, rows, levels, confidence)
    axes = _axes_for(maps, given)
    mapped = maps.over(axes, run.regions if axes == maps.shared else asked)
    point = np.array([at[name] for name in axes], dtype=float)
    if len(rows) >= (measuring.ENOUGH_TO_COUNT if mapped and _supports(run, mapped, point) else 1):
        return _counted(maps, at, rows, levels, confidence)
    if mapped is None:
        raise InputError(f"{_why_no_map(run)}{_listing(varied)}")
    return _from_map(run, mapped, point, levels, confidence)


def _is_same(simulated: Floats | float, given: float, is_derived: bool) -> Booleans:
    return np.asarray(np.isclose(simulated, given, rtol=_SAME_AS_PRINTED if is_derived else _SAME, atol=0))


def _rows_at(varied: VariedTruths, at: Mapping[str, float]) -> Integers:
    same = [_is_same(varied.column(name), at[name], name in varied.derived) for name in varied.varying(at)]
    return np.flatnonzero(np.all([np.ones(len(varied.points), dtype=bool), *same], axis=0))


def _counted(maps: RunMaps, at: Mapping[str, float], rows: Integers, levels: Floats, confidence: float) -> Reading:
    varied, there = maps.varied, maps.varied.take(rows)
    averaged = tuple(name for name in varied.names if np.ptp(there.column(name)))
    truth = {name: value for name, value in there.point(0).items() if name in at or not np.ptp(there.column(name))}
    alone = replace(maps.run, truths="fixed", truth=truth | varied.constant)
    return Reading(alone, measuring.measure(alone, maps.fits.take(rows), levels, confidence), averaged)


def _axes_for(maps: RunMaps, given: Axes) -> Axes:
    """All the shared axes, or else one or two measured parameters that are not just some of those."""
    run, shared = maps.run, maps.shared
    if shared and set(given) <= set(shared):
        for name in (name for name in shared if name not in given):
            raise InputError(f"Coverage depends on {name} too. Give each of {', '.join(shared)}.")
        return shared
    unmapped = [name for name in given if name not in (*run.measured, *shared)]
    if not unmapped and (0 < len(given) <= max(2, len(shared)) or not maps.truths.names):
        return given
    why = f"averages over {names_text(unmapped)}" if unmapped else f"cannot be read at {len(given)} parameters"
    way = ", ".join(shared) or "the one or two parameters of a marginal"
    raise InputError(f"The map of {run.title} {why}. Give only {way}.{_listing(maps.truths)}")


def required_map(maps: RunMaps, region: Region) -> TruthMap:
    run = maps.run
    run.require_fits()
    if (mapped := maps.of(region)) is None:
        is_too_wide = len(region) > 2 and run.truths != "fixed" and not maps.shared
        raise InputError("So many parameters have no joint map. Name one or two." if is_too_wide else _why_no_map(run))
    return mapped


def _why_no_map(run: StoredRun) -> str:
    run.require_sound_mocks()
    if run.truths == "fixed":
        return f'{run.title} has one truth, so it has no map. Set truths = "spread" under [simulations].'
    return (
        f"{run.title} has too few truths to interpolate between. A map takes {FEWEST_SIMULATIONS} simulations, "
        "at six truths or more for one parameter and three more for each other."
    )


def _listing(varied: VariedTruths) -> str:
    places = [zone.place.removeprefix("at the truth ") for zone in varied.listed()]
    return f" Its truths are: {'; '.join(places)}." if places else ""


def _check_names(
    run: StoredRun, at: Mapping[str, float], names: tuple[str, ...], constant: Mapping[str, float]
) -> None:
    """A parameter that does not vary must be given as it was simulated, if at all."""
    for name, value in at.items():
        if name not in names and name not in constant:
            raise InputError(
                f"{run.title} has no truth of '{name}' to look up. {suggestion(name, [*names, *constant])}"
            )
        if name in constant and not _is_same(constant[name], value, name in run.derived):
            simulated = dict(constant) if len(constant) <= MOST_NAMED else {name: constant[name]}
            raise InputError(
                f"{run.title} was simulated only at {cell_text(simulated)}, and says nothing about "
                f'{name} = {value:g}. Set truths = "spread" under [simulations], or simulate at that truth.'
            )


def _supports(run: StoredRun, mapped: TruthMap, point: Floats) -> bool:
    truths = point[None]
    allowed = run.prior_allows(mapped.names, truths, mapped.constant) & mapped.atlas.chart.holds(truths)
    return bool(allowed[0] and mapped.worth(mapped.regions[0], truths)[0] >= _LEAST_WORTH)


def _from_map(run: StoredRun, mapped: TruthMap, point: Floats, levels: Floats, confidence: float) -> Reading:
    if not _supports(run, mapped, point):
        frame = mapped.atlas.chart.frame
        nearest = mapped.probes[np.linalg.norm(frame(mapped.probes) - frame(point[None]), axis=1).argmin()]
        raise InputError(
            f"{cell_text(mapped.point(point))} is outside the truths that {run.title} simulated, and the map does "
            f"not extrapolate. It reaches to about {rounded_text(mapped.point(nearest))}. Simulate at that truth."
        )
    worth = {region: mapped.worth(region, point[None])[0] for region in mapped.regions}
    curves = tuple(mapped_curve(run, mapped, region, point, n, levels, confidence) for region, n in worth.items())
    ordered = [_ideal_credibilities(mapped.at(region, point[None]), n) for region, n in worth.items()]
    alone = replace(run, truths="fixed", truth=mapped.point(point) | mapped.constant)
    return Reading(alone, Measurement(curves, confidence, *judge(mapped.regions, ordered)), mapped.averaged, True)


def _ideal_credibilities(local: Local, worth: float) -> Floats:
    """As many as the map is worth at one truth, which carry its uncertainty into the usual intervals."""
    n = round(worth)
    return credibility_of(local.quantile((np.arange(n) + 0.5) / n))


def mapped_curve(
    run: StoredRun, mapped: TruthMap, region: Region, truth: Floats, worth: float, levels: Floats, confidence: float
) -> Curve:
    local = mapped.at(region, truth[None])
    ordered = _ideal_credibilities(local, worth)
    curve = measuring.curve_at_one_truth(run, region, ordered, levels, confidence)
    corrected = credibility_of(np.concatenate([local.corrected_radius(level) for level in levels]))
    corrected = np.where(abs(corrected - levels) < 1e-12, levels, np.where(corrected < 1, corrected, np.nan))
    return replace(curve, corrected=corrected, guaranteed=np.maximum(curve.guaranteed, corrected))
