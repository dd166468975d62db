"""The errors that a survey will reach, from its model or from a stored posterior."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from covertrack.analysis.bayes.observed import one_fit
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table
from covertrack.analysis.stats.ellipses import figure_of_merit
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.experiment.loading import ExperimentLike, load_experiment
from covertrack.tracker.experiment.planning import PlannedRun, plan_run
from covertrack.tracker.experiment.schema import Experiment
from covertrack.tracker.inference.derivatives import (
    correlation_of,
    fisher_matrix,
    is_positive_definite,
    slope_and_curvature,
    weighted_moments,
)
from covertrack.tracker.inference.likelihoods import bind
from covertrack.tracker.inference.problem import GaussianLikelihood
from covertrack.tracker.running.emulating import answering_at
from covertrack.tracker.store.opening import StoreLike
from covertrack.tracker.store.runs import RunLike

# An experiment file (named *.toml) or dictionary, or else a run.
Source = ExperimentLike | RunLike


@dataclass(frozen=True)
class Errors:
    """A Gaussian summary of what a survey measures. ``complexity`` counts the parameters that its data fix."""

    name: str
    parameters: tuple[str, ...]
    centre: Floats
    covariance: Floats
    origin: str
    complexity: float = math.nan
    run_ids: tuple[int, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)

    def marginal(self, names: Sequence[str]) -> tuple[Floats, Floats]:
        """The centre and covariance of some parameters, with the others marginalised."""
        for name in names:
            if name not in self.parameters:
                raise InputError(f"{self.name} has no free parameter '{name}'. {suggestion(name, self.parameters)}")
        if len(set(names)) < len(names):
            raise InputError("Name each parameter once.")
        rows = [self.parameters.index(name) for name in names]
        return self.centre[rows], self.covariance[np.ix_(rows, rows)]


def errors_of(
    source: Source, at: Mapping[str, float], scenario: str | None, store: StoreLike, without_priors: Sequence[str] = ()
) -> Errors:
    """By default an experiment's scenario is the first that fixes the fewest parameters."""
    is_file = isinstance(source, os.PathLike) or (isinstance(source, str) and source.lower().endswith(".toml"))
    if isinstance(source, RunLike) and not is_file:
        return _posterior_errors(source, store)
    assert isinstance(source, Experiment | Mapping | str | os.PathLike)
    experiment = load_experiment(source)
    scenario = scenario or min(experiment.scenarios, key=lambda each: len(each.fixed)).name
    return _model_errors(plan_run(experiment, scenario), at, without_priors)


def _posterior_errors(run: RunLike, store: StoreLike) -> Errors:
    fit = one_fit(run, store)
    assert fit.run is not None
    columns = [fit.samples.names.index(name) for name in fit.parameters]
    mean, covariance = weighted_moments(fit.samples.values[:, columns], fit.samples.weights)
    if not columns or not is_positive_definite(covariance):
        raise InputError(f"The posterior of {fit.name} has no covariance to invert. Name a run with free parameters.")
    return Errors(fit.name, fit.parameters, mean, covariance, "posterior", run_ids=(fit.run.id,), labels=fit.run.labels)


def _model_errors(planned: PlannedRun, at: Mapping[str, float], without_priors: Sequence[str]) -> Errors:
    from covertrack.analysis.runs.prediction import complete_point

    prior, name = planned.assumptions.prior, planned.plan.name
    whole = complete_point(planned.setup, {**planned.scenario.truth, **at, **planned.scenario.fixed})
    point = np.array([whole[each] for each in prior.parameters])
    if not len(point) or not prior.allows(point[None])[0]:
        raise InputError(f"{name} has no free parameter, or its prior does not allow this point. Change --at.")
    if (setup := answering_at(planned.setup, np.array(list(whole.values())))) is not planned.setup:
        planned = replace(planned, setup=setup)
    fisher = _likelihood_fisher(planned, point)
    if not np.isfinite(fisher).all():
        raise InputError(f"{name} is unphysical at or beside this point. Choose another with --at.")
    if not is_positive_definite(total := fisher + prior.precision(without_priors)):
        loose = ", ".join(np.array(prior.parameters)[_unconstrained(total)])
        raise InputError(f"{name} does not constrain some combination of {loose}. Fix one, or give it a normal prior.")
    covariance = np.linalg.inv(total).astype(float)
    complexity = float(np.trace(fisher @ covariance))
    return Errors(name, prior.parameters, point, covariance, "Fisher matrix", complexity, labels=planned.plan.labels)


def _likelihood_fisher(planned: PlannedRun, point: Floats) -> Floats:
    fit, observed = planned.assumptions, planned.setup.observed
    likelihood, prior = fit.observed_likelihood, fit.prior
    if isinstance(likelihood, GaussianLikelihood):
        model, whitener = likelihood.model, likelihood.whitener
        return fisher_matrix(lambda theta: model.predict(theta) @ whitener.T, point, prior.bounds, prior.widths)
    if likelihood is None or observed is None:
        raise InputError(f"{planned.plan.name} has no likelihood of known data to differentiate. Name its run instead.")
    log_likelihood = bind(likelihood, fit.observed_data_set(observed))
    return slope_and_curvature(log_likelihood, point, np.diag((prior.widths / 100) ** 2))[1]


def _unconstrained(fisher: Floats) -> list[int]:
    if (np.diagonal(fisher) <= 0).any():
        return [int(np.diagonal(fisher).argmin())]
    return [row for row, share in enumerate(np.linalg.eigh(correlation_of(fisher))[1][:, 0]) if abs(share) > 0.05]


def fisher(
    sources: Source | Sequence[Source],
    *,
    params: Sequence[str] | None = None,
    at: Mapping[str, float] | None = None,
    scenario: str | None = None,
    store: StoreLike = None,
) -> Result:
    """Fisher matrices, errors and the figure of merit 1 / sqrt(det C), side by side.

    Parameters
    ----------
    sources : experiment files or dictionaries, differentiated at their truths; or runs, whose observed
        posterior's covariance is inverted. Normal priors add their precision, and uniform ones nothing.
    params : the parameters of the figure of merit and the matrices; the others are marginalised.
    at : where to differentiate, in place of the truths.
    """
    listed = sources if isinstance(sources, Sequence) and not isinstance(sources, str) else [sources]
    if not listed:
        raise InputError("Name an experiment file or a run.")
    found = [errors_of(source, at or {}, scenario, store) for source in listed]
    names = [errors.name for errors in found]
    found = [
        replace(each, name=f"{each.name} ({each.origin})") if names.count(each.name) > 1 else each for each in found
    ]
    surveys = [_survey(errors, params or errors.parameters) for errors in found]
    rows = [
        {"survey": errors.name, "parameter": name, "value": value, "sd": math.sqrt(variance)}
        | {"sd_if_others_fixed": precision**-0.5}
        for errors in found
        for name, value, variance, precision in zip(
            errors.parameters,
            errors.centre,
            np.diagonal(errors.covariance),
            np.diagonal(np.linalg.inv(errors.covariance)),
            strict=True,
        )
    ]
    return Result(
        kind="fisher",
        words="\n".join(
            f"{each['survey']}: the figure of merit of {', '.join(each['parameters'])} is "
            f"{each['figure_of_merit']:.4g}, from its {each['origin']}."
            for each in surveys
        ),
        method="J^T C^-1 J by central differences, plus normal priors; or the inverse of a posterior's covariance",
        inputs={"surveys": [{key: each[key] for key in ("survey", "parameters", "centre", "sd")} for each in surveys]},
        content=rows,
        whole={"surveys": surveys},
        drawing={"labels": dict(found[0].labels)},
        shown=[Table(rows), *map(_matrix_table, surveys)],
        metrics={"figure_of_merit": surveys[0]["figure_of_merit"]},
        run_ids=tuple(dict.fromkeys(each for errors in found for each in errors.run_ids)),
    ).saved(store)


def _survey(errors: Errors, names: Sequence[str]) -> Row:
    centre, covariance = errors.marginal(names)
    return {
        "survey": errors.name,
        "origin": errors.origin,
        "parameters": list(names),
        "centre": centre,
        "sd": np.sqrt(np.diagonal(covariance)),
        "covariance": covariance,
        "correlation": correlation_of(covariance),
        "fisher": np.linalg.inv(covariance),
        "figure_of_merit": figure_of_merit(covariance),
        "complexity": errors.complexity,
    }


def _matrix_table(survey: Row) -> Table:
    names = survey["parameters"]
    rows = [{"": name} | dict(zip(names, row, strict=True)) for name, row in zip(names, survey["fisher"], strict=True)]
    return Table(rows, f"Fisher matrix of {survey['survey']}")
