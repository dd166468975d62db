"""Finding a run with all that today's rules say of it. Every question about a stored run starts here."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

import numpy as np

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.mock_checks import Mocks
from covertrack.analysis.coverage.outliers import Resemblance, resemblance_of
from covertrack.analysis.coverage.run_maps import RunMaps
from covertrack.analysis.coverage.shortlist import leading_curve, worst_curve
from covertrack.analysis.coverage.varied_truths import VariedTruths
from covertrack.analysis.coverage.verdicts import about_edges
from covertrack.analysis.levels import HEADLINE_LEVELS, PUBLISHED_LEVELS
from covertrack.analysis.stored_run import CREDIBILITY_FIELDS, DERIVED_TRUTH, RunsLike, StoredRun
from covertrack.tracker.errors import StoreError
from covertrack.tracker.records.emulation import emulator_obstacle
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.records.measurements import Assessment, Measurement
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store import measurements
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.opening import StoreLike, open_store
from covertrack.tracker.store.runs import RunLike, find_run, find_runs, set_metrics

# Raise this whenever the same fits would be judged otherwise. Stored runs are then judged again when next read.
RULES = 4
_FIELDS = (*CREDIBILITY_FIELDS, "mean", "sd", "best", "cdf", "chi2", "effective_samples")


def stored_run(run: RunLike, store: StoreLike, shrink: bool = False) -> StoredRun:
    return with_assessments(opened := open_store(store), [find_run(opened, run)], shrink)[0]


def stored_runs(runs: RunsLike, store: StoreLike, shrink: bool = False) -> list[StoredRun]:
    return with_assessments(opened := open_store(store), find_runs(opened, runs), shrink)


def with_assessments(store: Store, runs: Sequence[Run], shrink: bool = False) -> list[StoredRun]:
    """A store that cannot be written is assessed in memory."""
    known, found = measurements.load_assessments(store, runs, RULES), []
    for run in runs:
        view = StoredRun.of(store, run)
        found.append(_as_recorded(view, known[run.id]) if run.id in known else _assess(view, suppress(StoreError)))
    return [replace(each, shrinks=True) for each in found] if shrink else found


def assessed(store: Store, run: Run) -> StoredRun:
    """A run that a job has just finished, with its measurement stored."""
    known, view = measurements.load_assessments(store, [run], RULES), StoredRun.of(store, run)
    return _as_recorded(view, known[run.id]) if known else _assess(view, nullcontext())


def up_to_date(store: Store, runs: Sequence[Run]) -> list[StoredRun]:
    """For lists, where unfinished runs have no verdict yet."""
    finished = {run.id: run for run in with_assessments(store, [run for run in runs if run.state == "complete"])}
    return [finished.get(run.id) or StoredRun.of(store, run) for run in runs]


def _as_recorded(run: StoredRun, assessment: Assessment) -> StoredRun:
    return replace(run, assessment=assessment, is_recorded=True)


def _assess(run: StoredRun, writing: AbstractContextManager[None]) -> StoredRun:
    posterior, stored = run.posterior(), run.fits(_FIELDS) if run.is_measurable else None
    truths = stored and VariedTruths.load(run, stored.simulations)
    mocks = Mocks.of(run, stored.fits, truths) if stored and truths else None
    obstacle = emulator_obstacle(run.metrics) or (mocks.obstacle() if mocks else "")
    found = (
        resemblance_of(run, posterior.summary, mocks.fits if mocks and not obstacle else None)
        if posterior
        else Resemblance()
    )
    run = replace(run, assessment=Assessment(obstacle, found.outlier, found.misfits, found.is_correctable))
    metrics, records = {"observed_p_value": found.p_value}, list[Callable[[], object]]()
    if stored and truths and mocks:
        run, measurement, records = _measure(run, stored.fits, truths, mocks)
        metrics |= _headline_metrics(run, measurement) | _best_fit_shifts(mocks)
        metrics |= {DERIVED_TRUTH + name: value for name, value in truths.derived_constant.items()}
    # A run that has grown since it was found is its job's to record.
    if run.state == "complete" and run.n == (len(stored.fits) if stored else run.n):
        with writing:
            set_metrics(run.store, run, metrics)
            for record in records:
                record()
            measurements.save_assessment(run.store, run, run.assessment, RULES, posterior is not None)
            run = replace(run, is_recorded=True)
    known = {key: float(value) for key, value in sorted((run.metrics | metrics).items()) if not np.isnan(value)}
    return replace(run, metrics=known)


def _measure(
    run: StoredRun, fits: Fits, truths: VariedTruths, mocks: Mocks
) -> tuple[StoredRun, Measurement, list[Callable[[], object]]]:
    """Also the steps that would store it."""
    credibilities, varied = measuring.credibilities(fits), None if run.has_one_calibration else truths
    records: list[Callable[[], object]] = []
    if varied and not run.assessment.obstacle:
        maps = RunMaps(run, (fits, varied))
        run = replace(run, assessment=replace(run.assessment, at_worst=maps.worst_coverages()))
        records.append(maps.record)
    measurement = measuring.measure(run, fits, varied=varied)
    records.append(lambda: measurements.save_measurement(run.store, run, measurement, measuring.first_hits(fits)))
    remarks = about_edges(run, measurement.verdict, fits, credibilities, truths)
    remarks += mocks.remarks(mocks.data_p_value()) if len(mocks.fits) and not run.assessment.obstacle else []
    verdict = measurement.verdict if run.state == "complete" else None
    return replace(run, verdict=verdict, assessment=replace(run.assessment, remarks=remarks)), measurement, records


def _headline_metrics(run: StoredRun, measurement: Measurement) -> dict[str, float]:
    curve, worst, first = leading_curve(run, measurement), worst_curve(run, measurement), HEADLINE_LEVELS[0]
    columns = {"coverage": curve.coverage, "corrected_level": curve.corrected, "guaranteed_level": curve.guaranteed}
    metrics = {
        f"{name}_{100 * level:g}": values[curve.levels == level].item()
        for name, values in columns.items()
        for level in HEADLINE_LEVELS
    }
    for level in PUBLISHED_LEVELS:
        lowest = run.at_worst(curve.parameters, level)
        metrics[f"worst_coverage_{100 * level:g}"] = np.nan if lowest is None else lowest
    return metrics | {f"gap_{100 * first:g}": abs(worst.coverage[worst.levels == first].item() - first)}


def _best_fit_shifts(mocks: Mocks) -> dict[str, float]:
    """How far the best fit and the posterior mean lie from the truth, on average over the simulations."""
    metrics, fits = {}, mocks.fits
    for name, best, mean, sd in zip(fits.parameters, fits.best.T, fits.mean.T, fits.sd.T, strict=True):
        offsets = mean - mocks.truths.column(name)
        if len(offsets := offsets[known := ~np.isnan(offsets)]) and (unit := sd.mean(where=known)) > 0:
            metrics[f"offset_sigma/{name}"] = offsets.mean() / unit
            metrics[f"offset_sigma_error/{name}"] = offsets.std() / np.sqrt(len(offsets)) / unit
            metrics[f"mean_sd/{name}"] = unit
        shifts = best - mocks.truths.column(name)
        known = ~np.isnan(shifts)
        if len(shifts := shifts[known]):
            scatter = shifts.std()
            metrics[f"best_fit_shift/{name}"] = shifts.mean()
            metrics[f"best_fit_shift_error/{name}"] = scatter / np.sqrt(len(shifts))
            metrics[f"best_fit_scatter/{name}"] = scatter
            metrics[f"mean_sd/{name}"] = sd.mean(where=known)
    return metrics
