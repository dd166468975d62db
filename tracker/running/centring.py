"""The truth for an input that names none: the middle of the observed posterior."""

import math

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.experiment.nuisances import drawable, given_truths
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.experiment.scenarios import Scenario
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.experiment.spread import fair_sample
from covertrack.tracker.inference.likelihoods import bind
from covertrack.tracker.inference.optimiser import peak_near
from covertrack.tracker.running.fitting import fit_observed

# In posterior standard deviations.
_SPRING = 0.3
_SAMPLES = 4000


def scenario_to_centre(setup: Setup) -> Scenario | None:
    """That whose observed posterior gives the truths, if the experiment leaves them to it."""
    simulations, scenarios = setup.experiment.simulations, setup.experiment.scenarios
    if (
        not (setup.reference and simulations)
        or simulations.truths
        or simulations.file is not None
        or given_truths(setup)
    ):
        return None
    return next((each for each in scenarios if each.name == simulations.model), scenarios[0])


def with_central_truths(setup: Setup, observed: PlannedRun) -> Setup:
    """As if they had been written in the file. What the fit holds fixed, or the simulations draw, is left alone."""
    drawn, prior = drawable(setup, None), observed.assumptions.prior
    centre = dict(zip(prior.parameters, _centre(observed) if prior.parameters else (), strict=True))
    truths = {name: value for name, value in centre.items() if name not in drawn} | observed.scenario.fixed
    tables = setup.experiment.parameters
    return setup.changed(
        parameters={name: each.model_copy(update={"truth": truths.get(name)}) for name, each in tables.items()}
    )


def _centre(planned: PlannedRun) -> list[float]:
    """The best fit near the medians. On a curved ridge the medians alone fit badly, and the peak may lie at an end."""
    fit, samples = planned.assumptions, fit_observed(planned).samples
    assert fit.observed_likelihood is not None and planned.observed is not None
    log_likelihood = bind(fit.observed_likelihood, fit.observed_data_set(planned.observed))
    theta = samples.values[fair_sample(samples.weights, _SAMPLES), : len(fit.prior.parameters)]
    values = np.hstack([theta, planned.measures.derive(theta)])
    middle, sd = np.median(values, axis=0), values.std(axis=0)

    def held(points: Floats) -> Floats:
        heights = fit.prior.log_density(points)
        allowed = points[is_allowed := np.isfinite(heights)]
        if len(allowed):
            offsets = (np.hstack([allowed, planned.measures.derive(allowed)]) - middle) / (_SPRING * sd)
            heights[is_allowed] += log_likelihood(allowed) - np.vecdot(offsets, offsets) / 2
        return heights

    widths = sd[: theta.shape[1]]
    peak = peak_near(held, fit.prior.bounds.T, theta[held(theta).argmax()], widths)[0]
    # Rounded, so that asking again finds the same run.
    places = [1 - math.floor(math.log10(each)) for each in widths]
    near = list(map(round, peak.tolist(), places))
    return near if held(np.array([near]))[0] > held(peak[None])[0] - 1 else peak.tolist()
