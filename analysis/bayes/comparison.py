"""Bayes factors between fits of the same data."""

import math
from collections.abc import Sequence
from dataclasses import replace

from covertrack.analysis.bayes.chains import Limits
from covertrack.analysis.bayes.missed_peaks import require_no_missed_peak
from covertrack.analysis.bayes.observed import Chains, ObservedFit, observed_fits, run_ids, sources_of, with_evidences
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, table_of
from covertrack.analysis.stats.odds import model_probabilities, odds, odds_text, strength, verdict
from covertrack.analysis.stored_run import RunsLike, StoredRun, cautions_about
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, check_between
from covertrack.tracker.records.posterior import Evidence
from covertrack.tracker.store.opening import StoreLike

# In chi2.
_ROUNDING = 0.05


def check_same_scale(names: Sequence[str], runs: Sequence[StoredRun | None], same_likelihood: bool) -> None:
    """Refuse evidences whose ratio would depend on a constant that nobody recorded."""
    scales = [run and run.likelihood_scale for run in runs]
    for name, scale in list(zip(names, scales, strict=True))[1:]:
        if not same_likelihood and (scale is None or scale != scales[0]):
            raise InputError(
                f"The likelihoods of {names[0]} and {name} may differ by an unknown constant, which would enter "
                "the Bayes factor. If both are normalised alike, on the same data, say so with --same-likelihood."
            )


def comparable_evidences(fits: Sequence[ObservedFit], same_likelihood: bool) -> list[Evidence]:
    """Each fit's ln Z with its likelihood's normalisation, once their ratios are known to mean something."""
    if len(fits) < 2:
        raise InputError(f"A Bayes factor needs two models, and there is only {fits[0].name}. Name another run.")
    known = [(fit.name, fit.run.observed_identity) for fit in fits if fit.run and fit.run.observed_identity]
    for name, data in known[1:]:
        if data != known[0][1]:
            raise InputError(
                f"{known[0][0]} and {name} were fitted to different data, so their evidences cannot be compared. "
                "Name runs with the same observed data and the same cuts."
            )
    evidences = []
    for fit in fits:
        if (found := fit.evidence) is None:
            raise InputError(f"{fit.name} has no evidence. For nested models, use `covertrack bayes savage-dickey`.")
        evidences.append(Evidence(found.log_evidence + fit.log_normalisation, found.error, found.origin))
    check_same_scale([fit.name for fit in fits], [fit.run for fit in fits], same_likelihood)
    require_no_missed_peak(fit.run for fit in fits)
    return evidences


def probabilities_of(evidences: Sequence[Evidence], prior_weights: Sequence[float] | None) -> Floats:
    weights = [1.0] * len(evidences) if prior_weights is None else prior_weights
    check_between("prior weight", weights)
    if len(weights) != len(evidences):
        raise InputError(f"There are {len(evidences)} models but {len(weights)} prior weights. Give one for each.")
    return model_probabilities([each.log_evidence for each in evidences], weights)


def compare_models(
    runs: RunsLike = (),
    *,
    chains: Chains = (),
    burn_in: float | None = None,
    uniform: Limits | None = None,
    prior_weights: Sequence[float] | None = None,
    same_likelihood: bool = False,
    store: StoreLike = None,
) -> Result:
    """Each model's Bayes factor against the first. A positive ln B favours the row's own model.

    ``log_evidence`` uses ln L = -chi2 / 2; ``log_normalisation`` is added to it in every Bayes factor.

    Parameters
    ----------
    chains : sampler outputs on disk, in place of runs or after them.
    uniform : limits for every sampled parameter of a Markov chain that records ln L but no prior.
    prior_weights : the models' prior odds, by default even. They change only ``probability``.
    same_likelihood : vouch that chains, or different functions of your own, share one normalisation.
    """
    fits = with_evidences(observed_fits(runs, store, chains, burn_in, uniform), uniform)
    answer = bayes_factors(fits, prior_weights, same_likelihood)
    return replace(answer, inputs=answer.inputs | {"uniform": dict(uniform or {})}).saved(store)


def bayes_factors(
    fits: Sequence[ObservedFit], prior_weights: Sequence[float] | None = None, same_likelihood: bool = False
) -> Result:
    """The answer of `compare_models`, not stored."""
    evidences = comparable_evidences(fits, same_likelihood)
    first = evidences[0]
    rows: list[Row] = []
    for fit, own, chance in zip(fits, evidences, probabilities_of(evidences, prior_weights), strict=True):
        log_b = own.log_evidence - first.log_evidence
        error = None if own.error is None or first.error is None else math.hypot(own.error, first.error)
        row = {
            "run": fit.name,
            "log_evidence": fit.evidence and fit.evidence.log_evidence,
            "log_evidence_error": own.error,
            "log_normalisation": fit.log_normalisation,
            "log_bayes_factor": log_b,
            "log_bayes_factor_error": error if rows else 0.0,
            "odds": odds(log_b),
            "probability": chance,
            "strength": strength(log_b) if rows else None,
            "verdict": verdict(log_b, fit.name, fits[0].name) if rows else "the reference",
            "observed_outlier": bool(fit.run and fit.run.assessment.outlier),
        }
        rows.append(row | _improvement(fits[0], fit))
    none_fits = ["No model fits the data, so the odds below mean little."] * all(
        fit.run and fit.run.assessment.misfits for fit in fits
    )
    headings = {"run": "run", "log_evidence": "ln Z", "log_bayes_factor": "ln B", "probability": "probability"}
    return Result(
        kind="bayes-factors",
        words="\n".join([*cautions_about(fit.run for fit in fits), *none_fits, *map(_sentence, rows[1:])]),
        method="ratios of evidences, each with its likelihood's normalisation",
        inputs={"fits": sources_of(fits), "prior_weights": prior_weights},
        content=rows,
        shown=[table_of(rows, headings | {"strength": "strength"}, f"A positive ln B disfavours {fits[0].name}")],
        metrics={"log_bayes_factor": max(row["log_bayes_factor"] for row in rows[1:])},
        run_ids=run_ids(fits),
    )


def _improvement(null: ObservedFit, fit: ObservedFit) -> Row:
    """The frequentist test, where the fit only frees parameters that the null holds inside their priors."""
    from covertrack.analysis.stats.significance import log_bound, log_p_of_improvement, sigma_of

    freed = {name: value for name, value in null.fixed.items() if name not in fit.fixed}
    limits = {name: fit.samples.bounds.get(name, (-math.inf, math.inf)) for name in freed}
    is_nested = bool(freed) and fit.fixed.items() <= null.fixed.items()
    is_regular = all(limits[name][0] < value < limits[name][1] for name, value in freed.items())
    gain = null.least_chi2 - fit.least_chi2
    same_analysis = null.run and fit.run and null.run.likelihood_settings == fit.run.likelihood_settings
    # The gain has its chi2 distribution only if the wider model fits.
    if not (
        same_analysis
        and not (fit.run and fit.run.assessment.misfits)
        and is_nested
        and is_regular
        # Where the priors differ, the wider model may be kept from the other's best fit.
        and -_ROUNDING < gain < math.inf
    ):
        return dict.fromkeys(("delta_chi2", "extra_parameters", "p_value", "sigma", "bound"))
    log_p = log_p_of_improvement(gain := max(gain, 0.0), len(freed))
    return {
        "delta_chi2": gain,
        "extra_parameters": len(freed),
        "p_value": math.exp(log_p),
        "sigma": sigma_of(log_p),
        "bound": odds(log_bound(log_p)),
    }


def _sentence(row: Row) -> str:
    log_b, error = row["log_bayes_factor"], row["log_bayes_factor_error"]
    size = f"ln B = {log_b:+.2f}" + (f" +- {error:.2f}" if error is not None and error >= 0.005 else "")
    words = f"{row['verdict'][0].upper()}{row['verdict'][1:]}: {size}, odds of {odds_text(log_b)} for {row['run']}."
    if row["delta_chi2"] is not None:
        words += f" Its chi2 is lower by {row['delta_chi2']:.2f}, or {row['sigma']:.1f} sigma."
    return words
