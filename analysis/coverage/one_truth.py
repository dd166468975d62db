"""A run's calibration at one truth: counted where it was simulated, and otherwise read from the map."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.map_fitting import FEWEST_SIMULATIONS
from covertrack.analysis.coverage.varied_truths import VariedTruths, rounded_text
from covertrack.analysis.coverage.verdicts import judge
from covertrack.analysis.results.tables import cell_text
from covertrack.analysis.stats.maps import Local, TruthMap
from covertrack.analysis.stats.outlines import credibility_of
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import Curve, Measurement

_LEAST_WORTH = 3
_SAME = 1e-6


class Reading(NamedTuple):
    """``run`` is the run as if it had only this truth."""

    run: StoredRun
    measurement: Measurement
    mapped: bool = False


def read_at(run: StoredRun, at: Mapping[str, float], levels: Floats, confidence: float) -> Reading:
    run.require_fits()
    if run.truths == "fixed":
        _check_names(run, at, (), run.truth or {})
        return Reading(run, measuring.measurement_of(run, levels, confidence))
    mapped = measuring.map_of(run)
    if run.truths == "list" or mapped is None:
        stored = run.fits()
        varied = VariedTruths.load(run, stored.simulations)
        if mapped is None or not mapped.averaged:
            point = _check_names(run, at, varied.names, varied.constant)
            rows = np.flatnonzero(np.isclose(varied.points, point, rtol=_SAME, atol=0).all(axis=1))
            if len(rows) >= (measuring.ENOUGH_TO_COUNT if mapped and _supports(run, mapped, point) else 1):
                alone = replace(run, truths="fixed", truth=varied.point(point) | varied.constant)
                return Reading(alone, measuring.measure(alone, stored.fits.take(rows), levels, confidence))
        if mapped is None:
            raise InputError(f"{_why_no_map(run)}{_listing(varied)}")
    return _from_map(run, mapped, at, levels, confidence)


def required_map(run: StoredRun) -> TruthMap:
    run.require_fits()
    if (mapped := measuring.map_of(run)) is None:
        raise InputError(_why_no_map(run))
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
) -> Floats:
    """The values of the parameters that vary. Any other must be given as it was simulated, if at all."""
    for name, value in at.items():
        if name not in names and name not in constant:
            raise InputError(
                f"{run.title} has no truth of '{name}' to look up. {suggestion(name, [*names, *constant])}"
            )
        if name in constant and not np.isclose(value, constant[name], rtol=_SAME, atol=0):
            raise InputError(
                f"{run.title} was simulated only at {cell_text(dict(constant))}, and says nothing about "
                f'{name} = {value:g}. Set truths = "spread" under [simulations], or simulate at that truth.'
            )
    for name in names:
        if name not in at:
            raise InputError(f"Coverage depends on {name} too. Give each of {', '.join(names)}.")
    return np.array([at[name] for name in names], dtype=float)


def _supports(run: StoredRun, mapped: TruthMap, point: Floats) -> bool:
    truths = point[None]
    allowed = run.prior_allows(mapped.names, truths, mapped.constant) & mapped.atlas.chart.holds(truths)
    return bool(allowed[0] and mapped.worth(run.regions[0], truths)[0] >= _LEAST_WORTH)


def _from_map(run: StoredRun, mapped: TruthMap, at: Mapping[str, float], levels: Floats, confidence: float) -> Reading:
    for name in sorted(at.keys() & set(mapped.averaged)):
        raise InputError(f"The map of {run.title} averages over {name}. Give only {', '.join(mapped.names)}.")
    point = _check_names(run, at, mapped.names, mapped.constant)
    if not _supports(run, mapped, point):
        frame = mapped.atlas.chart.frame
        nearest = mapped.probes[np.linalg.norm(frame(mapped.probes) - frame(point[None]), axis=1).argmin()]
        raise InputError(
            f"{cell_text(mapped.point(point))} is outside the truths that {run.title} simulated, and the map does "
            f"not extrapolate. It reaches to about {rounded_text(mapped.point(nearest))}. Simulate at that truth."
        )
    worth = {region: mapped.worth(region, point[None])[0] for region in run.regions}
    curves = tuple(mapped_curve(run, mapped, region, point, n, levels, confidence) for region, n in worth.items())
    ordered = [_ideal_credibilities(mapped.at(region, point[None]), n) for region, n in worth.items()]
    alone = replace(run, truths="fixed", truth=mapped.point(point) | mapped.constant)
    return Reading(alone, Measurement(curves, confidence, *judge(run.regions, ordered)), mapped=True)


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
