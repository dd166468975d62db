"""Posteriors averaged over models."""

from collections.abc import Sequence

import numpy as np

from covertrack.analysis.bayes.comparison import comparable_evidences, probabilities_of
from covertrack.analysis.bayes.observed import observed_fits, run_ids, sources_of
from covertrack.analysis.levels import percent
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row
from covertrack.analysis.stats.marginals import Mixture, density_at
from covertrack.analysis.stored_run import RunsLike, cautions_about
from covertrack.tracker.errors import InputError
from covertrack.tracker.records.density import Density
from covertrack.tracker.store.opening import StoreLike

_QUANTILES = {"lower_95": 0.025, "lower_68": 0.16, "median": 0.5, "upper_68": 0.84, "upper_95": 0.975}


def average_models(
    runs: RunsLike,
    *,
    params: Sequence[str] | None = None,
    prior_weights: Sequence[float] | None = None,
    same_likelihood: bool = False,
    store: StoreLike = None,
) -> Result:
    """Each parameter's posterior, averaged over the models by their probabilities.

    A model that fixes a parameter adds a point mass there. By default, every parameter that all models have.
    """
    fits = observed_fits(runs, store)
    chances = probabilities_of(comparable_evidences(fits, same_likelihood), prior_weights)
    free = dict.fromkeys(name for fit in fits for name in fit.parameters)
    shared = [name for name in free if all(name in (*fit.parameters, *fit.fixed) for fit in fits)]
    if not (names := list(params or shared)):
        raise InputError("These models share no parameter, so there is nothing to average.")
    rows, curves = [], {}
    for name in names:
        mixture = Mixture(chances, [fit.fixed[name] if name in fit.fixed else fit.density([name]) for fit in fits])
        quantiles = dict(zip(_QUANTILES, mixture.quantiles(list(_QUANTILES.values())), strict=True))
        fixed = sum(mixture.point_masses.values())
        rows.append({"parameter": name, "mean": mixture.mean, "sd": mixture.sd, **quantiles, "chance_fixed": fixed})
        curves[name] = _curves(mixture)
    weights = ", ".join(f"{fit.name} {percent(chance)}" for fit, chance in zip(fits, chances, strict=True))
    return Result(
        kind="model-average",
        words="\n".join(
            [*cautions_about(fit.run for fit in fits), f"Posteriors averaged over the models, with weights {weights}."]
        ),
        method="mixture of the marginal posteriors, weighted by model probability",
        inputs={"fits": sources_of(fits), "params": names, "prior_weights": prior_weights},
        content=rows,
        drawing={
            "curves": curves,
            "models": [fit.name for fit in fits],
            "labels": fits[-1].run and fits[-1].run.labels,
        },
        run_ids=run_ids(fits),
    ).saved(store)


def _curves(mixture: Mixture) -> Row:
    """Each model's weighted density on one grid, or None where it fixes the parameter."""
    visible = [part.points[part.tails > 1e-3, 0] for part in mixture.parts if isinstance(part, Density)]
    grid = np.unique([np.linspace(each.min(), each.max(), 80) for each in visible])
    densities = [
        weight * density_at(part, grid[:, None]) if isinstance(part, Density) else None
        for part, weight in zip(mixture.parts, mixture.probabilities, strict=True)
    ]
    return {"grid": grid, "densities": densities, "point_masses": list(mixture.point_masses.items())}
