"""How an approximate covariance moves the best fit, and why a Fisher forecast does not show it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from covertrack.analysis.covariance.study import Study
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table, cell_text, spelt_out
from covertrack.analysis.stats import biasing
from covertrack.analysis.stats.best_fits import Chi2Surface
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.loading import ExperimentLike
from covertrack.tracker.inference.derivatives import is_positive_definite
from covertrack.tracker.store.opening import StoreLike


def covariance_shift(experiment: ExperimentLike, *, scenario: str | None = None, store: StoreLike = None) -> Result:
    """The best fit under a scenario's approximate covariance, beside the "equivalent" data of eqs. 3.8 and 3.10.

    The rows hold the two equations' vectors. By default the scenario is the first with another covariance.
    """
    study = Study.approximate(experiment, scenario)
    assumed, correct = study.surface, replace(study.surface, whitener=study.true_whitener)
    best = correct.minima().points[0]
    data, mean, bias = correct.data, correct.predict(best[None])[0], _bias_of(study)
    equivalent, converse = biasing.equivalent_data(data, mean, bias), mean + bias @ (data - mean)
    surfaces = {
        ("observed", "true"): correct,
        ("observed", "assumed"): assumed,
        ("eq. 3.8", "assumed"): replace(assumed, data=equivalent),
        ("eq. 3.8", "true"): replace(correct, data=equivalent),
        ("converse", "true"): replace(correct, data=converse),
    }
    fits: list[Row] = [
        {"data": key[0], "covariance": key[1]} | _fit(study, each, best) for key, each in surfaces.items()
    ]
    vectors = {"observed": data, "best_fit": mean, "equivalent_data": equivalent, "converse_data": converse}
    vectors["preferred_mean"] = biasing.preferred_mean(data, mean, bias)
    first, moved, *_, imitated = (cell_text({name: fit["best"][name] for name in study.parameters}) for fit in fits)
    answer = Result(
        kind="covariance-shift",
        words=(
            f"The covariance of {study.name} moves the best fit from {first} to {moved}.\n"
            "Eqs. 3.8 and 3.10 match chi2 at the first point only. The data that imitate the assumed covariance "
            f"there (the converse of eq. 3.8) have their best fit at {imitated}."
        ),
        method="The lowest chi2 in the prior; B is diagonal where it can be, and otherwise moves whitened data least.",
        inputs={},
        content=[
            point | {name: values[place] for name, values in vectors.items()}
            for place, point in enumerate(study.data_points())
        ],
        whole={"fits": fits},
        shown=[Table([spelt_out(fit) for fit in fits])],
        metrics={f"shift/{name}": fits[1]["best"][name] - value for name, value in fits[0]["best"].items()},
    )
    return study.recorded(answer, store)


def _bias_of(study: Study) -> Floats:
    """The scenario's own B, if that is all that it changes."""
    factors, assumed = study.planned.assumptions.draws.get("bias_factors"), study.likelihood.whitener
    if factors is not None:
        own = (np.diag(factors) if factors.ndim == 1 else factors)[np.ix_(study.kept, study.kept)]
        rotation = study.true_whitener @ own @ np.linalg.inv(assumed)
        if np.allclose(rotation.T @ rotation, np.eye(len(own)), atol=1e-6):
            return np.asarray(own)
    return biasing.biasing_matrix(study.true_whitener, assumed)


def _fit(study: Study, surface: Chi2Surface, correct_best: Floats) -> Row:
    found = surface.minima()
    at_correct_best = surface.chi2_of(surface.residuals(correct_best[None]))[0]
    return {"best": study.named(found.points[0]), "chi2": found.chi2[0], "chi2_at_first": at_correct_best}


def fisher_scatter(
    experiment: ExperimentLike,
    *,
    scenario: str | None = None,
    at: Mapping[str, float] | None = None,
    store: StoreLike = None,
) -> Result:
    """The errors that a Fisher forecast with an approximate covariance claims, beside the best fits' true scatter.

    Parameters
    ----------
    scenario : by default the first with another covariance than the true one.
    at : where to linearise the model, in place of the truths.
    """
    study = Study.approximate(experiment, scenario)
    point, prior = study.point(at or {}), study.planned.assumptions.prior
    slopes = study.surface_of(np.zeros(len(study.kept))).slopes(point[None])[0]
    whitened, from_priors = slopes @ study.true_whitener.T, prior.precision()
    if not is_positive_definite(whitened @ whitened.T + from_priors):
        raise InputError("The data leave a direction unmeasured there. Fix a parameter, or give it a normal prior.")
    scatter = biasing.scatter_of(slopes, study.true_whitener, study.likelihood.whitener, from_priors)
    # A stored run measures the scatter with no linearisation, if it has this B and this truth.
    run = None if at or study.planned.assumptions.redrawn_sigma else study.run_in(store)
    simulated = run.metrics if run and run.truths == "fixed" else {}
    rows: list[Row] = []
    for name, gradient in _gradients(study, point).items():
        sd = {f"{kind}_sd": float(np.sqrt(gradient @ matrix @ gradient)) for kind, matrix in vars(scatter).items()}
        if sd["forecast_sd"] > 0:
            ratio = sd["actual_sd"] / sd["forecast_sd"]
            rows.append(
                {"parameter": name, **sd, "ratio": ratio, "simulated_sd": simulated.get(f"best_fit_scatter/{name}")}
            )
    worst = max(rows, key=lambda row: abs(np.log(row["ratio"])))
    answer = Result(
        kind="fisher-scatter",
        words=(
            f"With the covariance of {study.name}, a Fisher forecast gives {worst['parameter']} an error of "
            f"{worst['forecast_sd']:.3g}, but best fits scatter by {worst['actual_sd']:.3g} (x{worst['ratio']:.2f}). "
            f"It sees no shift, yet they lie {worst['shift_sd']:.3g} rms from those with the true covariance."
        ),
        method="The model is linearised, and only normal priors count. simulated_sd is from the stored run.",
        inputs={"at": study.named(point)},
        content=rows,
        metrics={f"ratio/{row['parameter']}": row["ratio"] for row in rows},
    )
    return study.recorded(answer, store)


def _gradients(study: Study, point: Floats) -> dict[str, Floats]:
    """Of each free and derived parameter."""
    steps = 1e-6 * study.planned.assumptions.prior.widths
    here, moved = study.named(point), [study.named(each) for each in point + np.diag(steps)]
    return {name: np.array([each[name] - value for each in moved]) / steps for name, value in here.items()}
