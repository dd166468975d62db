"""Making the data prefer any chosen point, by changing their covariance alone."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from covertrack.analysis.covariance.study import Study, outlines
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table, cell_text, spelt_out
from covertrack.analysis.stats.biasing import relative_differences
from covertrack.analysis.stats.forcing import forcing_factors, matching_factors
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError, InputError
from covertrack.tracker.experiment.loading import ExperimentLike
from covertrack.tracker.experiment.scenarios import Bias
from covertrack.tracker.store.opening import StoreLike

# The optimiser's time grows as the cube of this.
MOST_DATA_POINTS = 2000
_MATCHING, _NEAREST = "eq. 3.15", "nearest"


def force_best_fit(
    experiment: ExperimentLike,
    target: Mapping[str, float],
    *,
    scenario: str | None = None,
    top: int = 20,
    save: Path | str | None = None,
    store: StoreLike = None,
) -> Result:
    """The diagonal B of eq. 3.15, and the one nearest the identity that truly makes ``target`` the best fit.

    Both keep the best fit's chi2. There is a row for each data point, the most affected by eq. 3.15 first.

    Parameters
    ----------
    target : a parameter left out takes its truth.
    top : how many of the rows people are shown.
    save : a new file for the nearest B's diagonal, which a scenario takes as ``bias``.
    """
    study = Study.unbiased(experiment, scenario)
    surface, point = study.surface, study.point(target)
    if len(surface.data) > MOST_DATA_POINTS:
        raise InputError(f"Forcing takes {MOST_DATA_POINTS:,} data points at most. Use a scenario with keep or drop.")
    if save is not None and Path(save).exists():
        raise InputError(f"{save} exists already. Remove it, or choose another name.")
    best = surface.minima()
    at_best, at_target = surface.residuals(np.array([best.points[0], point]))
    factors = {"identity": np.ones(len(at_best)), _MATCHING: matching_factors(at_best, at_target)}
    try:
        factors[_NEAREST], failure = forcing_factors(surface, point, best.chi2[0]), ""
    except FitError as error:
        if save is not None:
            raise
        factors[_NEAREST], failure = np.full(len(at_best), np.nan), str(error)
    usable = {name: each for name, each in factors.items() if np.isfinite(each).all() and each.all()}
    fits = {name: {"B": name} | _fit(study, each, at_target) for name, each in usable.items()}
    rows = _ranked(study, at_best, at_target, factors)
    drawn = {name: _outlines(study, each) for name, each in usable.items()}
    answer = Result(
        kind="forced-best-fit",
        words="\n".join([_about_matching(study, fits), failure or _about_nearest(study, fits)]),
        method="Eq. 3.15; and constrained minimisation of |B - 1|, with each better point found as a new constraint.",
        inputs={"target": study.named(point)},
        content=rows,
        whole={"fits": list(fits.values())},
        drawing={"outlines": {name: each for name, each in drawn.items() if each}},
        shown=[
            Table([spelt_out(fit) for fit in fits.values()]),
            Table(rows[: max(top, 0)], "The data points that eq. 3.15 changes most"),
        ],
        metrics={"rms_from_identity": fits.get(_NEAREST, {}).get("rms_from_1")},
    )
    if save is not None:
        _write(Path(save), _for_all_points(study, factors[_NEAREST]))
    return study.recorded(answer, store)


def _write(path: Path, diagonal: Floats) -> None:
    """In the format that a scenario's ``bias`` expects from the name."""
    if path.suffix == ".npy":
        np.save(path, diagonal)
    else:
        np.savetxt(path, diagonal)


def _for_all_points(study: Study, factors: Floats) -> Floats:
    whole = np.ones(study.planned.setup.n_data or 0)
    whole[study.kept] = factors
    return whole


def _outlines(study: Study, factors: Floats) -> list[list[Floats]] | None:
    """None where B is so extreme that the posterior cannot be computed. Its numbers stand without the figure."""
    try:
        return outlines(study.posterior(bias=Bias(file=_for_all_points(study, factors))).densities[study.region])
    except FitError:
        return None


def _fit(study: Study, factors: Floats, at_target: Floats) -> Row:
    found = study.surface.minima(factors)
    in_covariance, in_precision = relative_differences(factors)
    return {
        "best": study.named(found.points[0]),
        "chi2": found.chi2[0],
        "chi2_at_target": float(study.surface.chi2_of(at_target * factors)),
        "rms_from_1": np.sqrt(np.mean((factors - 1) ** 2)),
        "largest_R_covariance": in_covariance.max(),
        "largest_R_precision": in_precision.max(),
    }


def _ranked(study: Study, at_best: Floats, at_target: Floats, factors: Mapping[str, Floats]) -> list[Row]:
    columns = {"b_matching": factors[_MATCHING], "b_nearest": factors[_NEAREST]}
    columns |= {"residual_best": at_best, "residual_target": at_target}
    columns["sd"] = np.sqrt(study.likelihood.covariance.diagonal())
    points, order = study.data_points(), np.argsort(-np.nan_to_num(abs(factors[_MATCHING] - 1), nan=np.inf))
    return [
        {"rank": rank} | points[place] | {name: values[place] for name, values in columns.items()}
        for rank, place in enumerate(order.tolist(), start=1)
    ]


def _where(study: Study, fit: Row) -> str:
    return cell_text({name: fit["best"][name] for name in study.parameters})


def _about_matching(study: Study, fits: Mapping[str, Row]) -> str:
    plain = fits["identity"]
    before = f"The best fit of {study.name} is {_where(study, plain)}, with chi2 = {plain['chi2']:.1f}."
    if (fit := fits.get(_MATCHING)) is None:
        return f"{before} Eq. 3.15 gives no B, since a residual is zero."
    if fit["chi2"] > fit["chi2_at_target"] - 1e-3:
        return f"{before} The B of eq. 3.15 gives the target that chi2, and no point has less."
    return (
        f"{before} The B of eq. 3.15 gives the target that chi2, but {_where(study, fit)} then has {fit['chi2']:.1f}."
    )


def _about_nearest(study: Study, fits: Mapping[str, Row]) -> str:
    fit = fits[_NEAREST]
    return (
        f"A B that is {fit['rms_from_1']:.2g} rms from the identity makes {_where(study, fit)} "
        f"the best fit, with chi2 = {fit['chi2']:.1f}."
    )
