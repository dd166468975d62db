"""Whether repeated simulations and fits are the stored ones, apart from rounding and the code's own noise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.records.simulations import Simulations
from covertrack.tracker.records.traces import Answer

_SIGMAS = 6
# Parts of a job array are compared in many pairs, each by one fit.
_SIGMAS_BETWEEN_STORES = 10
# By how much a chain's noise may exceed what its effective size implies, where that was not measured.
_UNKNOWN_SCATTER = 1.5
_SAMPLES_OF_A_LATTICE = 1e6
_CHANCE_OF_FALSE_ALARM = 1e-5


@dataclass(frozen=True)
class Comparison:
    """``scatter`` is the code's own noise over the expected one: zero if it repeats itself, None if unknown."""

    differs: bool
    scatter: float | None = None


def twice(job: Callable[[Any], Any], is_same: Callable[[Any, Any], bool], task: tuple[Any, Any]) -> tuple[Any, Any]:
    """Two repeats, unless the first is as stored. In two processes, code that seeds itself would seem repeatable."""
    item, stored = task
    first = job(item)
    return first, first if is_same(stored, first) else job(item)


def _numbers_of(fits: Fits) -> tuple[Floats, Floats, Floats]:
    """What is compared, how far rounding may move it, and the sd between two samplings. Each is (n, n_numbers)."""
    noise = np.sqrt(2 / np.nan_to_num(fits.effective_samples, nan=_SAMPLES_OF_A_LATTICE))[:, None]
    evidence_noise = np.fmax(2**0.5 * np.nan_to_num(fits.log_evidence_error, nan=1), 0.01)[:, None]
    parts: list[tuple[Floats, Floats | float, Floats]] = [
        (fits.mean, 1e-4 * fits.sd, noise * fits.sd),
        (np.log(fits.sd), 1e-4, noise / 2**0.5),
        (fits.tail, 2e-3, 1.5 * noise),
        (fits.log_evidence[:, None], 1e-3, evidence_noise),
    ]
    values, rounding, sampling = map(np.hstack, zip(*(np.broadcast_arrays(*each) for each in parts), strict=True))
    return values, np.nan_to_num(rounding), np.nan_to_num(sampling, nan=1)


def same_fits(stored: Fits, repeated: Fits, *, but_for_noise: bool = False) -> bool:
    values, rounding, sampling = _numbers_of(stored)
    tolerance = _SIGMAS * sampling if but_for_noise else rounding
    return bool(np.isclose(_numbers_of(repeated)[0], values, 0, tolerance, equal_nan=True).all())


def compare_fits(stored: Fits, first: Fits, second: Fits, *, may_wander: bool) -> Comparison:
    """Two repeats tell noise from change. Rounding on another processor lets a seeded chain wander too."""
    if same_fits(stored, first):
        return Comparison(False, 0)
    is_repeatable = same_fits(first, second)
    if is_repeatable and not may_wander:
        return Comparison(True, 0)
    values, _, sampling = _numbers_of(stored)
    once, twice = _numbers_of(first)[0], _numbers_of(second)[0]
    moves, own = (np.nan_to_num((once - each) / sampling) for each in (values, twice))
    pooled = _UNKNOWN_SCATTER if is_repeatable else max(1, np.sqrt((own**2).sum() / np.isfinite(values).sum()))
    scatter = np.maximum(pooled, np.sqrt((own**2).mean(axis=0)))
    sigmas = np.maximum(abs(moves.sum(axis=0)) / len(moves) ** 0.5, np.sqrt((moves**2).mean(axis=0)))
    return Comparison(bool((sigmas > _SIGMAS * scatter).any()), None if is_repeatable else float(scatter.max()))


def answer_of_fit(simulation: Simulations, fit: Fits, scatter: float | None) -> Answer:
    values, rounding, sampling = _numbers_of(fit)
    wide = _SIGMAS_BETWEEN_STORES * (scatter or _UNKNOWN_SCATTER) * sampling
    return Answer(simulation.truths, simulation.data, values, rounding if scatter == 0 else wide, wide)


def _rounding_of(data: Floats) -> Floats:
    """Of each column: that of single precision, but well below the noise on a large mean."""
    spread = data.std(axis=0)
    size = abs(data).max(axis=0)
    return np.asarray(np.clip(np.where(spread > 0, 1e-3 * spread, np.inf), 1e-9 * size, 1e-6 * size))


def same_data(stored: Floats, repeated: Floats) -> bool:
    """A repeat that failed, and is NaN, says nothing."""
    return not (abs(repeated - stored) > _rounding_of(stored)).any()


def has_data(stored: Floats, repeated: Simulations) -> bool:
    return same_data(stored, repeated.data)


def compare_data(stored: Floats, first: Floats, second: Floats, *, one_truth: bool) -> Comparison:
    """Where a simulator ignores its generator, only the place and spread of many simulations can be compared."""
    if same_data(stored, first):
        return Comparison(False, 0)
    if same_data(first, second):
        return Comparison(True, 0)
    centre = np.median(np.vstack([stored, first]), axis=0) if one_truth else second
    units = np.sqrt(((stored - first) ** 2).mean(axis=0))
    units[units == 0] = 1
    moves = [(stored - first) / units, (abs(stored - centre) - abs(first - centre)) / units]
    gaps = np.column_stack([*moves, *(each.sum(axis=1) for each in moves)])
    # With no change each gap is as likely to have either sign, so Hoeffding's bound holds for any noise.
    limit = np.sqrt(2 * np.log(2 * gaps.shape[1] / _CHANCE_OF_FALSE_ALARM))
    return Comparison(bool((abs(gaps.sum(axis=0)) > limit * np.sqrt((gaps**2).sum(axis=0))).any()), 1)


def answer_of_simulation(simulation: Simulations) -> Answer:
    rounding = _rounding_of(simulation.data)[None]
    return Answer(simulation.truths, np.empty(0), simulation.data, rounding, rounding)
