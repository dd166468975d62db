"""The truth at which a tension is simulated: the given values, and the best fit of the rest to the observed data."""

import math
from collections.abc import Mapping

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.inference.derivatives import weighted_moments
from covertrack.tracker.inference.likelihoods import bind
from covertrack.tracker.inference.optimiser import Optimiser
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.running.fitting import fit_observed

_STARTS = 8
_MOST_ROUNDS = 30
# In posterior sd: the width of the spring that draws a derived parameter to its value, and how near it must come.
_SPRING, _NEAR = 0.1, 1e-4


def null_point(planned: PlannedRun, at: Mapping[str, float]) -> dict[str, float]:
    """A value for every sampled parameter. Those in ``at`` may be sampled or derived."""
    setup, scenario = planned.setup, planned.scenario
    derived = {name: value for name, value in at.items() if name in setup.derived}
    point = {name: float(value) for name, value in (scenario.fixed | dict(at)).items() if name not in derived}
    missing = [name for name in setup.parameters if name not in point]
    if derived and (len(missing) < len(derived) or setup.experiment.pipeline is not None):
        why = "A pipeline cannot be fitted at a point" if missing else "The other values leave it no freedom"
        raise InputError(
            f"{', '.join(derived)} is derived. {why}. Give --at a value of each of "
            f"{', '.join(setup.parameters)} alone, and add --params {','.join(derived)}."
        )
    if missing:
        if setup.experiment.pipeline is not None:
            raise InputError(f"A pipeline cannot be fitted at a point. Give {', '.join(missing)} too, and --params.")
        fixed = scenario.model_copy(update={"fixed": point})
        rest = PlannedRun(setup.changed(simulations=None, measure=tuple(missing[:1])), fixed)
        posterior = fit_observed(rest)
        best, sd = posterior.summary.best[0, : len(missing)], posterior.summary.sd[0, : len(missing)]
        best, places = (_best_given(rest, posterior, derived), 4) if derived else (best, 2)
        for name, value, width, limits in zip(missing, best.tolist(), sd, rest.assumptions.prior.bounds, strict=True):
            # Rounded, so that asking again finds the same run.
            point[name] = float(np.clip(round(value, places - math.floor(math.log10(width))), *limits))
    return {name: point[name] for name in setup.parameters}


def _best_given(planned: PlannedRun, posterior: Posterior, wanted: Mapping[str, float]) -> Floats:
    """The posterior's peak among points with these derived values, by the method of multipliers (Hestenes 1969)."""
    fit, samples, rules = planned.assumptions, posterior.samples, planned.derived.only(wanted)
    assert fit.observed_likelihood is not None and planned.setup.observed is not None
    prior, log_likelihood = fit.prior, bind(fit.observed_likelihood, fit.observed_data_set(planned.setup.observed))
    sampled = np.column_stack([samples.columns[name] for name in prior.parameters])
    values, target = rules.at(prior.parameters, sampled), np.array(list(wanted.values()))
    usable = np.isfinite(values).all(axis=1) & (samples.weights > 0)
    sampled, values, weights = sampled[usable], values[usable], samples.weights[usable]
    sd = np.sqrt(weighted_moments(values, weights)[1].diagonal()) if usable.any() else np.zeros(len(target))
    for name in (name for name, each in zip(wanted, sd, strict=True) if not each > 1e-12 * abs(wanted[name])):
        raise InputError(f"The other values leave {name} no freedom. Leave it out of --at, and add --params {name}.")

    def drawn_to(theta: Floats, anchors: Floats) -> Floats:
        heights = prior.log_density(theta)
        if (allowed := np.isfinite(heights)).any():
            stretch = (rules.at(prior.parameters, theta[allowed]) - anchors[allowed]) / (_SPRING * sd)
            heights[allowed] += log_likelihood(theta[allowed]) - (stretch**2).sum(axis=1) / 2
        return np.where(np.isnan(heights), -np.inf, heights)

    nearest = np.argsort((((values - target) / sd) ** 2).sum(axis=1))[:_STARTS]
    points = np.vstack([posterior.summary.best[:, : len(prior.parameters)], sampled[nearest]])
    optimiser, anchors = Optimiser(drawn_to, prior.bounds.T, prior.widths), np.tile(target, (len(points), 1))
    for _ in range(_MOST_ROUNDS):
        peaks = optimiser.climb(points, anchors)
        for row, anchor in enumerate(anchors):
            optimiser.slide(peaks, row, anchor)
        points, gaps = peaks.points, rules.at(prior.parameters, peaks.points) - target
        if (arrived := (abs(gaps) < _NEAR * sd).all(axis=1)).all():
            break
        anchors -= np.nan_to_num(gaps)
    if not arrived.any():
        names = ", ".join(f"{name} = {value:g}" for name, value in wanted.items())
        raise InputError(
            f"No point of the prior was found with {names}. If there is one, give --at its sampled parameters, "
            f"and add --params {','.join(wanted)}."
        )
    return np.asarray(points[arrived][(log_likelihood(points[arrived]) + prior.log_density(points[arrived])).argmax()])
