"""What a significance allows: the bound on the Bayes factor, true nulls, and Lindley's paradox."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from covertrack.analysis.levels import percent
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, table_of
from covertrack.analysis.stats import significance
from covertrack.analysis.stats.coverage import clopper_pearson
from covertrack.analysis.stats.odds import (
    JEFFREYS,
    gaussian_log_bayes_factor,
    gaussian_posterior,
    odds,
    odds_text,
    probability,
    strength,
)
from covertrack.tracker.errors import InputError, check_between
from covertrack.tracker.store.opening import StoreLike

TABLE_P_VALUES = (0.05, 0.04, 0.01, 0.006, 0.003, 0.001, 0.0003, 6e-7)
_METHOD = "-1 / (e p ln p), after Sellke, Bayarri & Berger (2001)"
_BEST_PRIORS = {
    "best_gaussian_prior": "centred Gaussian",
    "best_symmetric_prior": "symmetric, one peak",
    "best_of_any_prior": "any at all",
}
_MOST_EXPERIMENTS = 10**8
_EXPERIMENTS_AT_ONCE = 10**6


def _bound_row(log_p: float) -> Row:
    log_bound, sigma = significance.log_bound(log_p), significance.sigma_of(log_p)
    return {
        "p": math.exp(log_p),
        "sigma": sigma,
        "bound": odds(log_bound),
        "log_bound": log_bound,
        "strength_at_best": strength(log_bound),
        "least_null_probability": probability(-log_bound),
        "calibrated_sigma": significance.calibrated_sigma(log_bound),
    }


def bayes_bound(
    p: float | None = None,
    *,
    sigma: float | None = None,
    delta_chi2: float | None = None,
    extra_parameters: int = 1,
    store: StoreLike = None,
) -> Result:
    """The largest Bayes factor against the null that a p-value, a two-sided sigma or a chi2 improvement allows.

    For one extra parameter, the best Gaussian prior, the best symmetric one and the best of all are given too.
    """
    if sum(each is not None for each in (p, sigma, delta_chi2)) != 1:
        raise InputError("Give exactly one of --p, --sigma and --delta-chi2.")
    check_between("number of extra parameters", [extra_parameters], 0, 1e4)
    if p is not None:
        check_between("p-value", [p], 0, math.nextafter(1, 2))
        log_p = math.log(p)
    elif sigma is not None:
        check_between("sigma", [sigma or 1], 0, 1e6)
        log_p = significance.log_p_of_sigma(sigma)
    else:
        check_between("chi2 improvement", [delta_chi2 or 1], 0, 1e12)
        log_p = significance.log_p_of_improvement(delta_chi2 or 0, extra_parameters)
    row = _bound_row(log_p) | ({} if p is None else {"p": p})
    if extra_parameters == 1:
        row["best_gaussian_prior"] = odds(significance.log_bound_for_gaussian_priors(row["sigma"]))
        row["best_symmetric_prior"] = odds(significance.log_bound_for_symmetric_priors(row["sigma"]))
        row["best_of_any_prior"] = odds(row["sigma"] ** 2 / 2)
    return Result(
        kind="bound",
        words=f"p = {row['p']:.3g} ({row['sigma']:.2f} sigma) allows odds of at most {odds_text(row['log_bound'])} "
        f"against the null: ln B <= {row['log_bound']:.2f}, {row['strength_at_best']} at best.\n"
        f"From even prior odds, the null keeps a probability of at least {row['least_null_probability']:.3g}.",
        method=_METHOD,
        inputs={"p": p, "sigma": sigma, "delta_chi2": delta_chi2, "extra_parameters": extra_parameters},
        whole=row,
        shown=[table_of([row], _BEST_PRIORS, "The bound is not strict. The largest odds for each family of priors:")]
        if extra_parameters == 1
        else [],
        metrics={"log_bound": row["log_bound"], "sigma": row["sigma"]},
    ).saved(store, is_calculated=True)


def bound_table(p_values: Sequence[float] = TABLE_P_VALUES, *, store: StoreLike = None) -> Result:
    """The conversion from p-values and sigmas to the largest Bayes factor (Gordon & Trotta 2007)."""
    check_between("p-value", p_values, 0, 1)
    needed = {name: significance.p_for_log_bound(edge) for name, edge in JEFFREYS.items()}
    needs = [f"{name} p < {p:.3g} ({significance.sigma_of(math.log(p)):.2f} sigma)" for name, p in needed.items()]
    return Result(
        kind="bound-table",
        words=f"Even with the kindest prior, each strength of evidence needs: {', '.join(needs)}.",
        method=_METHOD,
        inputs={"p": list(p_values)},
        content=[_bound_row(math.log(p)) | {"p": p} for p in p_values],
    ).saved(store, is_calculated=True)


def true_nulls(
    p_values: Sequence[float] = (0.05, 0.01, 0.001),
    *,
    alternative: Literal["normal", "uniform"] = "normal",
    scale: float = 2.0,
    null_share: float = 0.5,
    experiments: int = 2_000_000,
    seed: int = 0,
    store: StoreLike = None,
) -> Result:
    """Among results with each p-value, the fraction in which the null is true: exactly, and by simulation.

    Parameters
    ----------
    alternative, scale : real effects are normal with this sd, or uniform within +-scale, in units of the noise.
    null_share : the fraction of all experiments that have no effect.
    """
    check_between("p-value", p_values, 1e-100, 1)
    check_between("scale", [scale], 1e-3, 1e6)
    check_between("share of true nulls", [null_share], 0, 1)
    check_between("number of experiments", [experiments], 0, _MOST_EXPERIMENTS + 1)
    if alternative not in ("normal", "uniform") or seed < 0:
        raise InputError("The alternative is 'normal' or 'uniform', and the seed is not negative.")
    effects, rng, rows = significance.Alternative(alternative, scale), np.random.default_rng(seed), []
    batches = np.diff([*range(0, experiments, _EXPERIMENTS_AT_ONCE), experiments]).tolist()
    for p in p_values:
        counts = [significance.simulate_true_nulls(p, effects, null_share, n, rng) for n in batches]
        nulls, kept = np.sum(counts, axis=0).tolist()
        lower, upper = clopper_pearson(nulls, kept)
        prior_odds = math.log(null_share / (1 - null_share))
        row = {"p": p, "sigma": significance.sigma_of(math.log(p))}
        row["fraction"] = significance.null_fraction_at(p, effects, null_share)
        row["lower_bound"] = probability(prior_odds - significance.log_bound(math.log(p)))
        row |= {
            "simulated": nulls / kept if kept else math.nan,
            "lower": float(lower),
            "upper": float(upper),
            "n": kept,
        }
        rows.append(row | {"fraction_at_or_below": significance.null_fraction_below(p, effects, null_share)})
    return Result(
        kind="true-nulls",
        words=f"If {percent(null_share)} of experiments have no effect and the rest have {alternative} effects "
        f"of scale {scale:g}, the null is true in {percent(rows[0]['fraction'])} of the results "
        f"with p close to {rows[0]['p']:g}.",
        method="closed form, and simulated results within 10% of each p with an exact 95% interval",
        inputs={
            "p": list(p_values),
            "alternative": alternative,
            "scale": scale,
            "null_share": null_share,
            "experiments": experiments,
            "seed": seed,
        },
        content=rows,
        metrics={"fraction": rows[0]["fraction"]},
    ).saved(store, is_calculated=True)


def lindley(
    sigmas: Sequence[float] = (1.96,), *, widths: Sequence[float] = (1, 5, 10, 100), store: StoreLike = None
) -> Result:
    """ln B for a Gaussian measurement some sigmas from the null, against Gaussian priors centred on the null.

    ``widths`` are the priors' sd in units of the error. A positive ln B favours the extra parameter.
    """
    check_between("sigma", [abs(sigma) or 1 for sigma in sigmas], 0, 1e6)
    check_between("width", widths)
    rows = []
    for sigma in sigmas:
        for width in widths:
            log_b = -gaussian_log_bayes_factor(sigma, 1 / width)
            mean, sd = gaussian_posterior(sigma, 1, width)
            row = {"sigma": sigma, "width": width, "information": math.log(width), "log_bayes_factor": log_b}
            row |= {"complexity": sd**2, "posterior_mean": mean, "posterior_sd": sd}
            rows.append(row | {"favours": "the parameter" if log_b > 0 else "the null", "strength": strength(log_b)})
    headings = {"sigma": "sigma", "width": "prior sd / error", "information": "information"}
    headings |= {"complexity": "complexity", "log_bayes_factor": "ln B", "favours": "favours", "strength": "strength"}
    return Result(
        kind="lindley",
        words="The same significance favours the null once the prior is wide enough: a model pays for the "
        "parameter space that it wastes.",
        method="Savage-Dickey ratio in closed form (Trotta 2007a)",
        inputs={"sigmas": list(sigmas), "widths": list(widths)},
        content=rows,
        shown=[table_of(rows, headings)],
    ).saved(store, is_calculated=True)
