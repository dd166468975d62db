"""A posterior from elsewhere, in the place of a run's own observed one."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from covertrack.analysis.coverage.outliers import resemblance_of
from covertrack.analysis.coverage.run_maps import RunMaps
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.errors import FitError, InputError
from covertrack.tracker.expressions import Expression
from covertrack.tracker.inference.derived import Derived
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.posterior import Posterior, Samples

_log = logging.getLogger(__name__)
# A chain's file rounds its values, so a few may lie just past a limit.
_MOST_OUTSIDE = 1e-3


def with_other_posterior(
    run: StoredRun, observed: Any, wanted: Sequence[Region], burn_in: float | None, names: Sequence[str] | None
) -> tuple[StoredRun, Posterior]:
    """The run as it stands to these data, whose likeness to the simulations is judged afresh, and their posterior."""
    run.require_fits()
    axes = RunMaps(run).shared
    needed = list(dict.fromkeys([*run.measured, *(name for name in axes if name in run.parameters)]))
    if isinstance(observed, Posterior):
        posterior = observed
        if missing := [name for name in needed if name not in posterior.summary.parameters]:
            raise InputError(f"The observed posterior lacks {missing[0]}, which {run.title} measures.")
    else:
        regions = [each for each in run.regions if len(each) <= 2 and (each in wanted or set(each) <= set(axes))]
        posterior = _posterior(
            run, _within_prior(run, _samples(run, observed, needed, burn_in, names)), needed, regions
        )
    fits = run.fits(("mean", "sd", "best", "chi2")).fits
    found = resemblance_of(run, posterior.summary, fits.take(np.flatnonzero(~fits.failed)))
    judged = replace(run.assessment, outlier=found.outlier, misfits=found.misfits, is_correctable=found.is_correctable)
    return replace(run, assessment=judged), posterior


def _samples(
    run: StoredRun, observed: Any, needed: Sequence[str], burn_in: float | None, names: Sequence[str] | None
) -> Samples:
    """A derived parameter is worked out as the simulations' was. If it cannot be, it must be a column."""
    texts = {name: run.settings.get(f"derived.{name}") for name in needed}
    rules = {name: Expression(text) for name, text in texts.items() if isinstance(text, str)}
    inputs = (rules[name].names if name in rules else (name,) for name in needed)
    columns = list(dict.fromkeys(name for each in inputs for name in each if name not in run.fixed))
    try:
        return Derived(rules, run.fixed).added_to(_read(observed, columns, burn_in, names))
    except InputError:
        if set(columns) <= set(needed):
            raise
    return _read(observed, needed, burn_in, names)


def _read(observed: Any, columns: Sequence[str], burn_in: float | None, names: Sequence[str] | None) -> Samples:
    from covertrack.tracker.inference.samples.arrays import settled_samples
    from covertrack.tracker.markov.settling import checked_burn_in
    from covertrack.tracker.readers.chains import read_chain

    if isinstance(observed, str | Path):
        samples = read_chain(observed, burn_in=checked_burn_in(burn_in), parameters=columns, names=names)
    else:
        samples = settled_samples(observed, names or columns, None, None, checked_burn_in(burn_in))
    if missing := [name for name in columns if name not in samples.names]:
        raise InputError(f"The observed samples lack {missing[0]}, which the calibration needs.")
    for note in samples.notes:
        _log.warning("The observed posterior: %s", note)
    return samples


def _within_prior(run: StoredRun, samples: Samples) -> Samples:
    """With the run's limits, at which its simulations' contours end."""
    bounds, columns = dict(samples.bounds), samples.columns
    for name, prior in run.priors.items():
        if name in columns:
            slack = _MOST_OUTSIDE * columns[name].std()
            outside = (columns[name] < prior.low - slack) | (columns[name] > prior.high + slack)
            if samples.weights @ outside > _MOST_OUTSIDE * samples.weights.sum():
                raise InputError(
                    f"The observed samples of {name} pass the limits of its prior in {run.title}, {prior.low:g} to "
                    f"{prior.high:g}. A calibration holds only for the analysis that was simulated."
                )
            low, high = np.clip((prior.low, prior.high), *bounds.get(name, (-np.inf, np.inf))).tolist()
            bounds[name] = low, high
    return replace(samples, bounds=bounds)


def _posterior(run: StoredRun, samples: Samples, needed: Sequence[str], regions: Sequence[Region]) -> Posterior:
    from covertrack.tracker.inference.samples.summary import posterior_of

    truth = run.whole_truth
    try:
        with threadpool_limits(1, "blas"):
            at = np.array([truth[name] for name in needed]) if truth.keys() >= set(needed) else None
            posterior = posterior_of(samples, needed, regions, at)
    except FitError as error:
        raise InputError(f"The observed posterior cannot be used. {error}") from error
    # Another program normalises its likelihood in its own way, and a chain's best point is no peak.
    posterior.summary.best[:] = np.nan
    if run.source != "chains":
        posterior.summary.chi2[:] = np.nan
    return posterior
