"""The chance that each candidate survey settles a question."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from covertrack.analysis.bayes.chains import Limits
from covertrack.analysis.bayes.nested import Nesting, nesting_of
from covertrack.analysis.bayes.observed import one_fit, run_ids, sources_of
from covertrack.analysis.forecast.fisher import Source, errors_of
from covertrack.analysis.forecast.surveys import covariance_from
from covertrack.analysis.levels import percent
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table, cell_text
from covertrack.analysis.stats.marginals import density_at, draw_from
from covertrack.analysis.stats.odds import BAND_EDGES, BANDS, probability
from covertrack.analysis.stats.predictive_odds import Belief, GaussianOutlook, SampledOutlook, sample_outlook
from covertrack.analysis.stored_run import cautions_about
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, check_between
from covertrack.tracker.inference.priors import Normal
from covertrack.tracker.inference.scipy_prior import Scipy
from covertrack.tracker.store.opening import StoreLike
from covertrack.tracker.store.runs import RunLike
from covertrack.tracker.streams import even_points

# One error; two errors and perhaps their correlation; or an experiment or run to take them from.
Survey = float | Sequence[float] | Source
# From the scale of the prior and the future covariance.
_Forecaster = Callable[[float, Floats], GaussianOutlook | SampledOutlook]

_N_DRAWS = 8192
_FEWEST_CELLS = 4
# Widening a prior adds unknown mass if this much of the posterior lies within a quarter of an sd of its edge.
_MASS_AT_EDGE = 0.002


def future_odds(
    run: RunLike | None = None,
    *,
    at: Mapping[str, float],
    surveys: Mapping[str, Survey],
    today: Sequence[float] | None = None,
    prior_sd: float | None = None,
    prior_scales: Sequence[float] = (1.0,),
    combined: bool = False,
    chain: Path | str | None = None,
    burn_in: float | None = None,
    uniform: Limits | None = None,
    constraint: str | None = None,
    store: StoreLike = None,
) -> Result:
    """The predictive posterior odds distribution (Trotta 2007b): each survey's chance of each strength of evidence.

    Surveys are ranked by their chance of strong evidence either way. ``log_b01`` is positive for the null.

    Parameters
    ----------
    run, chain : today's fit, with the tested parameters free. See `savage_dickey` for a chain's prior.
    at : the null values of one or two parameters.
    surveys : by name: an error; two errors in the order of ``at``, then perhaps their correlation; or an
        experiment file or run, whose `fisher` errors are used.
    today, prior_sd : in place of a fit, one measurement as (value, error) and the sd of a normal prior on the null.
    prior_scales : repeat with the prior this many times as wide.
    combined : the future ln B uses today's data too, which must be independent of the survey's.
    """
    check_between("prior scale", prior_scales, 1e-6, 1e6)
    if not surveys:
        raise InputError("Give at least one future survey, as in --survey planck=0.004.")
    if (today is None) == (run is None and chain is None) or (today is None) != (prior_sd is None):
        raise InputError("Give today's knowledge one way: a run, a --chain, or --today VALUE,ERROR with --prior-sd.")
    covariances = {name: _covariance(name, survey, at, store) for name, survey in surveys.items()}
    inputs: Row = {"at": dict(at), "surveys": covariances, "prior_scales": list(prior_scales), "combined": combined}
    if today is not None and prior_sd is not None:
        outlook, fits = _from_numbers(at, today, prior_sd, combined), []
        inputs |= {"today": list(today), "prior_sd": prior_sd}
    else:
        fits = [one_fit(run, store, chain, burn_in, uniform)]
        outlook = partial(_from_fit, nesting_of(fits[0], at, uniform, constraint), list(at), combined)
        inputs |= {
            "fits": sources_of(fits),
            "burn_in": burn_in,
            "uniform": dict(uniform or {}),
            "constraint": constraint,
        }
    rows: list[Row] = []
    for scale in dict.fromkeys(prior_scales):
        own = [_row(name, scale, outlook(scale, covariance)) for name, covariance in covariances.items()]
        rows += [{"rank": rank} | row for rank, row in enumerate(sorted(own, key=lambda row: -row["strong"]), 1)]
    return Result(
        kind="future-odds",
        words="\n".join(
            [*cautions_about(each.run for each in fits), *(_sentence(row, cell_text(dict(at))) for row in rows)]
        ),
        method="closed form" if today is not None else f"{_N_DRAWS} evenly spread future results under each model",
        inputs=inputs,
        content=rows,
        shown=[_table(rows)],
        metrics={key: rows[0][key] for key in ("strong", "strong_against", "strong_for")},
        run_ids=run_ids(fits),
    ).saved(store, is_calculated=not fits)


def _covariance(name: str, survey: Survey, at: Mapping[str, float], store: StoreLike) -> Floats:
    if not isinstance(survey, float | int | list | tuple | np.ndarray):
        return errors_of(survey, at, None, store, without_priors=list(at)).marginal(list(at))[1]  # type: ignore[arg-type]
    return covariance_from(np.ravel(survey).tolist(), list(at), name)


def _from_numbers(at: Mapping[str, float], today: Sequence[float], prior_sd: float, combined: bool) -> _Forecaster:
    if len(at) != 1 or len(today) != 2:
        raise InputError("From numbers, test one parameter: --at n_s=1 --today 0.95,0.015 --prior-sd 0.2.")
    offset = today[0] - sum(at.values())
    check_between("error or prior sd", [today[1], prior_sd])
    check_between("distance from the null in errors", [abs(offset / today[1]) or 1], 0, 1e6)
    return partial(_gaussian, GaussianOutlook(offset, today[1], prior_sd, math.nan, combined))


def _gaussian(today: GaussianOutlook, scale: float, covariance: Floats) -> GaussianOutlook:
    return replace(today, prior_sd=scale * today.prior_sd, future_error=math.sqrt(covariance.item()))


def _from_fit(nesting: Nesting, names: list[str], combined: bool, scale: float, covariance: Floats) -> SampledOutlook:
    """Another prior reweights today's posterior, and today's odds by the mean of the weights."""
    rng, posterior, prior = np.random.default_rng(0), nesting.posterior, nesting.prior(scale)
    log_b01 = nesting.log_b01
    if scale != 1:
        _check_scalable(nesting, scale)
        old = nesting.prior().log_density(posterior.points)
        weights = np.exp(prior.log_density(posterior.points) - np.where(np.isfinite(old), old, np.inf))
        mass = posterior.mass * weights
        if (mass > 0.01 * mass.max()).sum() < _FEWEST_CELLS ** len(names):
            raise InputError(
                f"A prior {scale:g} times as wide is finer than the stored posterior. Fit it as a scenario."
            )
        log_b01 -= math.log(mass.sum())
        posterior = replace(posterior, values=posterior.values * weights)
    spread = prior.from_unit_cube(even_points(_N_DRAWS, len(names)))
    order = [names.index(name) for name in posterior.parameters]
    return sample_outlook(
        nesting.null_value,
        Belief(lambda points: np.exp(prior.log_density(points)), spread[prior.allows(spread)]),
        Belief(partial(density_at, posterior), draw_from(posterior, _N_DRAWS, rng)),
        log_b01,
        covariance[np.ix_(order, order)],
        combined,
        rng,
    )


def _check_scalable(nesting: Nesting, scale: float) -> None:
    posterior = nesting.posterior
    for name, prior in zip(posterior.parameters, nesting.priors, strict=True):
        if nesting.correlated.tied_to([name]) or (isinstance(prior, Scipy) and scale > 1):
            kind = prior.name if isinstance(prior, Scipy) else "correlated"
            raise InputError(f"The {kind} prior of {name} cannot be stretched by reweighting. Fit that as a scenario.")
    if scale < 1:
        return
    points, mass = posterior.points.reshape(-1, len(posterior.parameters)), posterior.mass.ravel()
    sd = np.sqrt(mass @ (points - mass @ points) ** 2)
    for axis, (name, prior) in enumerate(zip(posterior.parameters, nesting.priors, strict=True)):
        moving = [edge for edge in (prior.low, prior.high) if edge != nesting.null_value[axis]]
        near = np.abs(points[:, [axis]] - moving).min(axis=1) < 0.25 * sd[axis]
        if sd[axis] > prior.sd / 2 if isinstance(prior, Normal) else mass[near].sum() > _MASS_AT_EDGE:
            raise InputError(
                f"The prior of {name} cuts the posterior of {nesting.fit.name}, so a wider one cannot be had by "
                "reweighting. Fit the wider prior as a scenario."
            )


def _row(name: str, scale: float, outlook: GaussianOutlook | SampledOutlook) -> Row:
    chances = dict(zip(BANDS, np.diff([0, *outlook.chance_below(BAND_EDGES), 1]).clip(0).tolist(), strict=True))
    strong = chances["strong_against"] + chances["strong_for"]
    return {
        "survey": name,
        "prior_scale": scale,
        "strong": strong,
        "sampling_error": 0.0 if isinstance(outlook, GaussianOutlook) else math.sqrt(strong * (1 - strong) / _N_DRAWS),
        **chances,
        "log_b01_today": outlook.log_bayes_factor_today,
        "null_probability_today": probability(outlook.log_bayes_factor_today),
        "largest_log_b01": outlook.largest,
    }


def _sentence(row: Row, null: str) -> str:
    who = row["survey"] + (f", with the prior {row['prior_scale']:g} times as wide," if row["prior_scale"] != 1 else "")
    return (
        f"{who} has a {percent(row['strong_against'])} chance of strong evidence against {null}, and "
        f"{percent(row['strong_for'])} for it. "
        f"Today that null has probability {percent(row['null_probability_today'])}."
    )


def _table(rows: list[Row]) -> Table:
    shown = [
        {"rank": row["rank"], "survey": row["survey"], "prior scale": row["prior_scale"]}
        | {band.replace("_", " "): percent(row[band]) for band in BANDS}
        for row in rows
    ]
    return Table(shown, "The chance of each strength of evidence, against or for the null")
