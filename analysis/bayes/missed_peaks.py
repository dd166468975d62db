"""A model fits at least as well as any that is nested in it. Where its stored fit does not, a peak was missed."""

from collections.abc import Iterable, Sequence
from itertools import permutations, product

import numpy as np

from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.store.runs import list_runs

# In chi2, by the wider model's engine. The sampler may stop 2 short, on one of the many tops of a flat ridge.
_CLEARLY = {"lattice": 1.0, "sampler": 4.0}
FIELDS = ("best", "chi2", "log_normalisation")


def is_nested(inner: StoredRun, outer: StoredRun) -> bool:
    """Whether covertrack fitted both with one likelihood, and the first only fixes more. The priors may differ."""
    files = inner.inputs.keys() & outer.inputs.keys()
    # A function in memory is on record only by its name.
    is_unsure = "<function " in str(inner.likelihood_settings) and not (
        inner.experiment == outer.experiment and inner.current and outer.current
    )
    return (
        inner.has_priors
        and outer.has_priors
        and inner.fixed.items() > outer.fixed.items()
        and {*inner.parameters, *inner.fixed} == {*outer.parameters, *outer.fixed}
        and inner.likelihood_settings == outer.likelihood_settings
        and all(inner.inputs[path] == outer.inputs[path] for path in files)
        and not is_unsure
    )


def misses_peak(inner: StoredRun, outer: StoredRun, inner_fits: Fits, outer_fits: Fits) -> Booleans:
    """For fits of the same data sets: where the nested model's best fit is clearly better than the wider one's.

    A best fit is the posterior's peak, so it must be better both in chi2 and in the wider model's own posterior.
    """
    values = inner.fixed | dict(zip(inner.parameters, inner_fits.best.T, strict=False))
    theirs = np.column_stack([np.broadcast_to(values[name], len(inner_fits)) for name in outer.parameters])
    gain, own = outer_fits.chi2 - inner_fits.chi2, outer_fits.best[:, : len(outer.parameters)]
    with np.errstate(invalid="ignore"):
        in_posterior = gain + 2 * (_log_prior(outer, theirs) - _log_prior(outer, own))
    is_alike = np.isclose(inner_fits.log_normalisation, outer_fits.log_normalisation, rtol=1e-9, equal_nan=True)
    is_allowed = outer.prior_allows(outer.parameters, theirs, {})
    return np.asarray(is_alike & is_allowed & (np.minimum(gain, in_posterior) > _CLEARLY[outer.source]))


def _log_prior(run: StoredRun, points: Floats) -> Floats:
    """Up to a constant, wherever the prior allows the points."""
    priors, joint, columns = run.priors, run.correlated, dict(zip(run.parameters, points.T, strict=True))
    with np.errstate(invalid="ignore", divide="ignore"):
        terms = [priors[name].log_density(column) for name, column in columns.items() if name not in joint.parameters]
    if joint.parameters:
        terms.append(joint.log_density(np.column_stack([columns[name] for name in joint.parameters])))
    return np.asarray(np.sum(terms, axis=0))


def nested_pairs(runs: Sequence[StoredRun]) -> list[tuple[StoredRun, StoredRun]]:
    return [pair for pair in permutations(runs, 2) if is_nested(*pair)]


def require_no_missed_peak(runs: Iterable[StoredRun | None]) -> None:
    """Of the observed data. Each is set against the others, and against the current runs of its experiment."""
    named = {run.id: run for run in runs if run is not None}
    experiments = {(run.experiment, run.store) for run in named.values()}
    others = {each.id: StoredRun.of(store, each) for name, store in experiments for each in list_runs(store, name)}
    pairs = [pair for pair in product((others | named).values(), named.values()) if is_nested(*pair)]
    posteriors = {run.id: run for pair in pairs for run in pair}
    summaries = {key: posterior.summary for key, run in posteriors.items() if (posterior := run.posterior())}
    for inner, outer in pairs:
        if inner.observed_identity != outer.observed_identity or not {inner.id, outer.id} <= summaries.keys():
            continue
        better, worse = summaries[inner.id], summaries[outer.id]
        if misses_peak(inner, outer, better, worse).item():
            raise FitError(
                f"{inner.title} is nested in {outer.title}, yet fits the observed data better: chi2 = "
                f"{better.chi2.item():.2f} against {worse.chi2.item():.2f}. So the fit of {outer.title} missed a "
                f"peak, and its evidence and contours are wrong. Remove it with `covertrack delete {outer.id}`, and "
                "run both models from one experiment file, which searches from the nested model's best fit too."
            )
