"""The model at one point."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import cell_text
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.experiment.loading import ExperimentLike
from covertrack.tracker.experiment.nuisances import with_centres
from covertrack.tracker.experiment.planning import plan_run, setup_of
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.inference.derived import Derived
from covertrack.tracker.inference.likelihoods import bind
from covertrack.tracker.inference.problem import DataSets, GaussianLikelihood
from covertrack.tracker.running.emulating import answering_at


@dataclass(frozen=True, kw_only=True)
class Prediction(Result):
    """``chi2`` is that of the observed data, where there are any."""

    point: dict[str, float]
    derived: dict[str, float]
    prediction: Floats
    observed: Floats | None
    chi2: float | None


def predict(
    experiment: ExperimentLike, at: Mapping[str, float] | None = None, *, scenario: str | None = None
) -> Prediction:
    """The model's data vector at a point; a parameter left out takes its truth.

    chi2 uses the true covariance, or else the likelihood of the named scenario.
    """
    planned = None if scenario is None else plan_run(experiment, scenario)
    setup = planned.setup if planned else setup_of(experiment)
    at, fixed = at or {}, planned.scenario.fixed if planned else {}
    for name, value in fixed.items():
        if at.get(name, value) != value:
            raise InputError(f"'{scenario}' fixes {name} at {value:g}. Leave it out, or choose another scenario.")
    point = complete_point(setup, {**at, **fixed})
    theta = np.array([list(point.values())])
    if (ready := answering_at(setup, theta[0])) is not setup:
        setup, planned = ready, planned and replace(planned, setup=ready)
    prediction = setup.model.predict(theta)[0]
    if not np.isfinite(prediction).all():
        raise InputError(f"The model is unphysical at {cell_text(point)}. Choose another point.")
    chi2, observed = None, planned.observed if planned else setup.observed
    if observed is not None and planned and planned.assumptions.observed_likelihood:
        fit = planned.assumptions
        log_likelihood = bind(planned.assumptions.observed_likelihood, fit.observed_data_set(observed))
        chi2 = -2 * log_likelihood(theta[:, fit.complete.free]).item()
    elif observed is not None and setup.covariance is not None:
        data = DataSets(observed[None], np.zeros(1, dtype=np.int64))
        chi2 = -2 * bind(GaussianLikelihood(setup.model, setup.covariance), data)(theta).item()
    labels = setup.built.labels if setup.built else ()
    columns = {"point": np.arange(len(prediction)) + 1, "label": np.array(labels, object) if labels else None}
    columns |= {"prediction": prediction, "observed": observed}
    found = "the model predicts:" if chi2 is None else f"the observed data have chi2 = {chi2:.3f}."
    columns_at = dict(zip(point, theta.T, strict=True))
    derived = {name: each.item() for name, each in Derived(setup.derived)(columns_at).items()}
    return Prediction(
        words=f"At {cell_text(point)}{f' ({cell_text(derived)})' * bool(derived)} {found}",
        content={name: values for name, values in columns.items() if values is not None},
        json={"at": point, "derived": derived, "prediction": prediction, "chi2": chi2},
        point=point,
        derived=derived,
        prediction=prediction,
        observed=observed,
        chi2=chi2,
    )


def complete_point(setup: Setup, at: Mapping[str, float]) -> dict[str, float]:
    """A value for every parameter, in order: the one given, or else its truth or the centre of its draws."""
    for name in at:
        if name in setup.derived:
            raise InputError(f"{name} is derived, and many points share its value. Give the sampled parameters.")
        if name not in setup.parameters:
            raise InputError(f"The experiment has no parameter '{name}'. {suggestion(name, setup.parameters)}")
    point, known = {}, with_centres(setup, at)
    for name in setup.parameters:
        if (value := known.get(name)) is None:
            raise InputError(f"Give a value for {name}, as in --at {name}=1.")
        point[name] = float(value)
    setup.check_in_domain(point, "The point")
    return point
