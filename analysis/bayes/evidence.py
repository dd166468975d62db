"""The evidence of a fit, beside its approximations and what the fit has learnt."""

import math

from covertrack.analysis.bayes.chains import Limits
from covertrack.analysis.bayes.missed_peaks import require_no_missed_peak
from covertrack.analysis.bayes.observed import Chains, ObservedFit, observed_fits, run_ids, sources_of, with_evidences
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, table_of
from covertrack.analysis.stored_run import RunsLike, cautions_about
from covertrack.tracker.errors import check_between
from covertrack.tracker.inference.derivatives import weighted_moments
from covertrack.tracker.store.opening import StoreLike

_CRITERIA = {
    "run": "run",
    "log_evidence": "ln Z",
    "laplace": "Laplace ln Z",
    "least_chi2": "least chi2",
    "aic": "AIC",
    "bic": "BIC",
    "dic": "DIC",
}
_LEARNT = {
    "run": "run",
    "information": "information",
    "kl_divergence": "KL divergence",
    "n_parameters": "parameters",
    "complexity_at_best_fit": "complexity at best fit",
    "complexity_at_mean": "at mean",
}


def evidence(
    runs: RunsLike = (),
    *,
    chains: Chains = (),
    burn_in: float | None = None,
    uniform: Limits | None = None,
    n_data: int | None = None,
    store: StoreLike = None,
) -> Result:
    """ln Z of each observed fit with its error; Laplace, AIC, BIC and DIC; information, KL and complexity.

    All of them use ln L = -chi2 / 2, without ``log_normalisation``.

    Parameters
    ----------
    chains : sampler outputs on disk, in place of runs or after them.
    uniform : limits for every sampled parameter of a Markov chain that records ln L but no prior.
    n_data : the number of data points, for the BIC of a chain.
    """
    if n_data is not None:
        check_between("number of data points", [n_data])
    fits = with_evidences(observed_fits(runs, store, chains, burn_in, uniform), uniform)
    require_no_missed_peak(fit.run for fit in fits)
    rows = [_row(fit, n_data) for fit in fits]
    return Result(
        kind="evidence",
        words="\n".join([*cautions_about(fit.run for fit in fits), *map(_sentence, fits)]),
        method="each fit's own evidence; the other columns from its samples and the likelihood's peak",
        inputs={"fits": sources_of(fits), "burn_in": burn_in, "uniform": dict(uniform or {}), "n_data": n_data},
        content=rows,
        shown=[table_of(rows, _CRITERIA), table_of(rows, _LEARNT, "What the data taught, in nats and in parameters")],
        metrics={key: rows[-1][key] for key in ("log_evidence", "kl_divergence", "complexity_at_best_fit")},
        run_ids=run_ids(fits),
    ).saved(store)


def _sentence(fit: ObservedFit) -> str:
    if fit.evidence is None:
        return f"{fit.name} has no evidence. For nested models, `covertrack bayes savage-dickey` needs none."
    error = "" if fit.evidence.error is None else f" +- {max(fit.evidence.error, 0.001):.3f}"
    return f"{fit.name}: ln Z = {fit.evidence.log_evidence:.3f}{error} ({fit.evidence.origin})."


def _row(fit: ObservedFit, n_data: int | None) -> Row:
    marks, samples, k = fit.peak_values, fit.samples, len(fit.parameters)
    mean_chi2 = variance = math.nan
    if samples.log_likelihood is not None:
        kept = samples.weights > 0
        moments = weighted_moments(-2 * samples.log_likelihood[kept, None], samples.weights[kept])
        mean_chi2, variance = (float(each.item()) for each in moments)
    log_evidence = fit.evidence.log_evidence if fit.evidence else math.nan
    n = n_data if n_data and math.isnan(marks.n_data) else marks.n_data
    at_mean, at_best = mean_chi2 - marks.chi2_at_mean, mean_chi2 - fit.least_chi2
    # The mean of a curved or two-peaked posterior can lie far from its mass, and a chain has no chi2 there.
    penalty, point = (at_mean, "mean") if at_mean >= 0 else (at_best, "best fit")
    return {
        "run": fit.name,
        "n_parameters": k,
        "log_evidence": log_evidence,
        "log_evidence_error": fit.evidence and fit.evidence.error,
        "origin": fit.evidence and fit.evidence.origin,
        "log_normalisation": fit.log_normalisation,
        "laplace": marks.laplace,
        "least_chi2": fit.least_chi2,
        "mean_chi2": mean_chi2,
        "aic": fit.least_chi2 + 2 * k,
        "bic": fit.least_chi2 + k * math.log(n),
        "dic": mean_chi2 + penalty,
        "dic_point": None if math.isnan(penalty) else point,
        "information": marks.information,
        "kl_divergence": -mean_chi2 / 2 - log_evidence,
        "complexity_at_best_fit": at_best,
        "complexity_at_mean": at_mean,
        "dimensionality": variance / 2,
    }
