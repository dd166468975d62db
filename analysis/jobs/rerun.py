"""Repeating a stored run from its record."""

import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from covertrack.analysis.coverage.assessment import assessed
from covertrack.analysis.results.result import Result
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.identity import flattened
from covertrack.tracker.experiment.loading import load_experiment
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.inputs.files import content_of
from covertrack.tracker.records.fits import ARRAYS, Fits
from covertrack.tracker.records.runs import Run
from covertrack.tracker.records.traces import family_of
from covertrack.tracker.running.emulating import ready_runs
from covertrack.tracker.running.runner import Runner
from covertrack.tracker.running.workers import Workers
from covertrack.tracker.store.arrays import load_posterior
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.fits import load_fits
from covertrack.tracker.store.opening import StoreLike, open_store
from covertrack.tracker.store.runs import RunLike, find_run
from covertrack.tracker.store.traces import load_traces

_KEYS_THAT_RUN_CODE = (".function", ".simulator", ".command", "model.input")


@dataclass(frozen=True, kw_only=True)
class Repetition(Result):
    """The largest difference of each stored quantity between a run and its repetition, over ``n`` fits."""

    n: int
    differences: dict[str, float]
    is_exact: bool


def rerun(
    run: RunLike,
    *,
    into: StoreLike = None,
    count: int | None = None,
    trust_code: bool = False,
    workers: int | None = None,
    progress: bool = False,
    store: StoreLike = None,
) -> Repetition:
    """Repeat a run from its stored settings, without its experiment file, and compare the numbers.

    Parameters
    ----------
    into : a store that keeps the repetition. The run's own store resumes or extends it instead.
    count : how many simulations; by default as many as the run was asked for.
    trust_code : allow the Python files and commands that the record names to run.
    """
    store = open_store(store)
    original = find_run(store, run)
    if count is not None and count < 1:
        raise InputError(f"The count must be at least 1, not {count}.")
    planned = _plan_from_record(store, original, trust_code)
    with tempfile.TemporaryDirectory() as folder, Workers(workers) as pool:
        target = open_store(into or Path(folder) / "repeat.db", create=True)
        repeated = Runner(planned, target, pool, progress).run(count or original.n_requested)
        assessed(target, repeated)
        return _compare(store, original, target, repeated)


def _plan_from_record(store: Store, run: Run, trust_code: bool) -> PlannedRun:
    if not run.specification:
        raise InputError(f"{run.title} was ingested, so covertrack cannot repeat its fits.")
    settings: dict[str, Any] = flattened(run.specification)
    code = [str(value) for key, value in settings.items() if key.endswith(_KEYS_THAT_RUN_CODE) and value]
    if "'<array " in str(run.specification) or any(each.startswith("<function ") for each in code):
        raise InputError(f"{run.title} was given arrays or functions in memory. Repeat the call that made it.")
    if code and not trust_code:
        raise InputError(f"Repeating {run.title} runs {', '.join(code)}. If you trust that, add --trust-code.")
    traces = load_traces(store, run)
    # A command runs in its experiment file's folder, which is no setting.
    folder = Path(traces["pipeline"].folder) if "pipeline" in traces else None
    experiment = load_experiment({"simulations": False} | run.specification, folder)
    planned = replace(next(ready_runs(experiment, (run.scenario,), must_be_trusted=False)), position=run.position)
    edited = [path for path, content in planned.plan.inputs.items() if run.inputs.get(path, content) != content]
    for trace in traces.values():
        here = trace.moved(trace.folder, os.getcwd())
        edited += here.differing_files({path: content_of(path) for path in here.files})
    if edited or planned.plan.identity != family_of(run.identity):
        what = ", ".join(dict.fromkeys(edited)) or "The model's predictions or covertrack's method"
        raise InputError(f"{what} changed since {run.title} was made. Restore that, or `run` makes a new run.")
    return planned


def _compare(store: Store, original: Run, target: Store, repeated: Run) -> Repetition:
    before, after = load_fits(store, original), load_fits(target, repeated)
    _, old_rows, new_rows = np.intersect1d(before.simulations, after.simulations, return_indices=True)
    differences = _largest_differences(before.fits.take(old_rows), after.fits.take(new_rows), "")
    old, new = load_posterior(store, original), load_posterior(target, repeated)
    if old is not None and new is not None:
        differences |= _largest_differences(old.summary, new.summary, "observed ")
    is_exact = not any(differences.values())
    outcome = "reproduces exactly" if is_exact else "differs as below"
    return Repetition(
        words=f"{original.title}, repeated from its record on {len(old_rows):,} simulations, {outcome}.",
        content=[{"quantity": name, "largest_difference": value} for name, value in differences.items()],
        n=len(old_rows),
        differences=differences,
        is_exact=is_exact,
    )


def _largest_differences(old: Fits, new: Fits, prefix: str) -> dict[str, float]:
    """Infinite where only one of the two has a number."""
    differences = {}
    for name in ARRAYS:
        before, after = getattr(old, name), getattr(new, name)
        given = ~(np.isnan(before) & np.isnan(after))
        if given.any():
            changed = given & (before != after)
            differences[prefix + name] = float(np.nan_to_num(abs(before - after)[changed], nan=np.inf).max(initial=0))
    return differences
