"""Bayes factors calibrated on simulations: false discoveries under the null, and power under the alternative."""

import math
from collections import defaultdict
from dataclasses import asdict, dataclass

import numpy as np

from covertrack.analysis.bayes.comparison import check_same_scale, comparable_evidences
from covertrack.analysis.bayes.missed_peaks import FIELDS, misses_peak, nested_pairs
from covertrack.analysis.bayes.observed import stored_fit
from covertrack.analysis.coverage.assessment import stored_runs
from covertrack.analysis.levels import checked_confidence, percent, percent_interval
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, Table
from covertrack.analysis.stats.coverage import paired_difference
from covertrack.analysis.stats.discoveries import rate_reaching, threshold_for
from covertrack.analysis.stats.odds import JEFFREYS
from covertrack.analysis.stats.significance import significance_text, simulated_significance
from covertrack.analysis.stored_run import RunsLike, StoredRun, cautions_about
from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import FitError, InputError
from covertrack.tracker.store.fits import load_fits
from covertrack.tracker.store.opening import StoreLike
from covertrack.tracker.store.simulations import load_truths

_FALSE_RATE = 0.05
_POINTS_ON_A_CURVE = 200


@dataclass(frozen=True)
class _Pair:
    """Two models fitted to the same simulations. A failed fit makes its ln B NaN."""

    null: StoredRun
    alternative: StoredRun
    simulations: Integers
    log_bayes_factors: Floats
    null_is_true: bool
    observed: float | None
    about_missed_peaks: str


def calibrate_bayes_factors(
    runs: RunsLike, *, confidence: float = 0.95, same_likelihood: bool = False, store: StoreLike = None
) -> Result:
    """How often simulations give a ln B as large as the observed one, or as each step of the Jeffreys scale.

    The first run's priors and fixed values define the null model. Each other model is paired with the run of
    the null that has its simulations and its likelihood. Where the null made those simulations, the rates are
    false discoveries; otherwise they are the power. ``change`` is against the first pair of the same kind.
    """
    checked_confidence(confidence)
    found = stored_runs(runs, store)
    pairs = [_load(*each, same_likelihood) for each in _paired(found)]
    pairs.sort(key=lambda pair: not pair.null_is_true)
    rows = [row for pair in pairs for row in _rows(pair, pairs, confidence)]
    headline = [next(row for row in rows if row["alternative"] == pair.alternative.title) for pair in pairs]
    used = [run for pair in pairs for run in (pair.null, pair.alternative)]
    unpaired = [run.title for run in found if run not in used]
    lines = cautions_about(run for run in used if run.assessment.misfits or not run.current)
    lines += [_sentence(row, confidence) for row in headline]
    lines += [pair.about_missed_peaks for pair in pairs if pair.about_missed_peaks]
    lines += [f"Left out, for want of a partner on the same simulations: {', '.join(unpaired)}."] * bool(unpaired)
    lines += [f"{run.title} is {run.state}: run it again for the rest." for run in found if run.state != "complete"]
    return Result(
        kind="calibrated-bayes-factors",
        words="\n".join(lines),
        method="ln B of each stored simulation; exact binomial intervals",
        inputs={"runs": [run.title for run in found], "confidence": confidence},
        content=rows,
        drawing={"curves": [_curve(pair) for pair in pairs]},
        shown=[_table(pair, rows) for pair in pairs],
        metrics={"rate": headline[0]["rate"], "log_bayes_factor": headline[0]["log_bayes_factor"]},
        run_ids=tuple(dict.fromkeys(run.id for run in used)),
    ).saved(store)


def _paired(runs: list[StoredRun]) -> list[tuple[StoredRun, StoredRun]]:
    for run in runs:
        run.require_sound_mocks()
        if not run.n:
            raise InputError(f"{run.title} has no simulations. Add a [simulations] table and run it again.")
    if len(runs) == 2 and runs[0].simulation_set_id == runs[1].simulation_set_id:
        return [(runs[0], runs[1])]
    groups = defaultdict(list)
    for run in runs:
        groups[run.simulation_set_id, digest(run.likelihood_settings)].append(run)
    pairs = []
    for group in groups.values():
        nulls = [run for run in group if run.model == runs[0].model]
        pairs += [(nulls[0], run) for run in group if nulls and run not in nulls]
    if not pairs:
        raise InputError(
            f"No other model was fitted to the simulations of {runs[0].title}. Name the null model's run first, "
            "then a run with other priors or fixed values on the same simulations."
        )
    return pairs


def _load(null: StoredRun, alternative: StoredRun, same_likelihood: bool) -> _Pair:
    runs = (null, alternative)
    names = [run.title for run in runs]
    if any(null.settings.get(key) != alternative.settings.get(key) for key in ("keep", "drop")):
        raise InputError(f"{names[0]} and {names[1]} keep different data, so their evidences cannot be compared.")
    check_same_scale(names, runs, same_likelihood)
    stored = [load_fits(run.store, run, ("log_evidence", *FIELDS)) for run in runs]
    numbers, *rows = np.intersect1d(stored[0].simulations, stored[1].simulations, return_indices=True)
    shared = {run.id: each.fits.take(own) for run, each, own in zip(runs, stored, rows, strict=True)}
    evidences = [shared[run.id].log_evidence + np.nan_to_num(shared[run.id].log_normalisation) for run in runs]
    log_bayes_factors, missed = evidences[1] - evidences[0], ""
    for inner, outer in nested_pairs(runs):
        if (wrong := misses_peak(inner, outer, shared[inner.id], shared[outer.id])).any():
            log_bayes_factors[wrong] = np.nan
            missed = (
                f"In {wrong.sum():,} simulations {inner.title} fits better than {outer.title}, in which it is nested. "
                f"There the fit of {outer.title} missed a peak, so they count as failed fits."
            )
    if np.isnan(log_bayes_factors).all():
        if missed:
            raise FitError(missed)
        raise InputError(f"No simulation has an evidence in both {names[0]} and {names[1]}. Check them with `show`.")
    observed = None
    if len(fits := [fit for run in runs if (fit := stored_fit(run))]) == 2:
        simple, extended = comparable_evidences(fits, same_likelihood)
        observed = extended.log_evidence - simple.log_evidence
    null_is_true = _null_is_true(null, alternative, load_truths(null.store, null, numbers))
    return _Pair(null, alternative, numbers, log_bayes_factors, null_is_true, observed, missed)


def _null_is_true(null: StoredRun, alternative: StoredRun, truths: dict[str, Floats]) -> bool:
    """Whether every truth has the null's fixed values. Where it fixes no more than the alternative, who made them."""
    fixed = null.fixed
    if fixed.keys() <= alternative.fixed.keys():
        models = {
            each["name"]: [each.get(key) for key in ("priors", "fixed", "constraints")]
            for each in alternative.specification["scenarios"]
        }
        if models.get(alternative.settings.get("simulations.model")) == models[alternative.scenario]:
            return False
    return all(np.allclose(truths[name], value, rtol=1e-9, atol=0) for name, value in fixed.items())


def _rows(pair: _Pair, pairs: list[_Pair], confidence: float) -> list[Row]:
    same_models = [each for each in pairs if each.alternative.model == pair.alternative.model]
    first = same_models[0]
    baseline = next(each for each in same_models if each.null_is_true == pair.null_is_true)
    thresholds = {"observed": pair.observed}
    if first.observed is not None and pair.observed is not None and abs(first.observed - pair.observed) > 1e-6:
        thresholds[f"observed in {first.alternative.title}"] = first.observed
    thresholds |= JEFFREYS
    if first.null_is_true:
        thresholds[f"{_FALSE_RATE:.0%} false discoveries"] = threshold_for(first.log_bayes_factors, _FALSE_RATE)
    rows = []
    for name, threshold in thresholds.items():
        if threshold is None or math.isinf(threshold):
            continue
        rate = rate_reaching(pair.log_bayes_factors, threshold, confidence)
        row: Row = {"null": pair.null.title, "alternative": pair.alternative.title}
        row |= {"measures": "false discoveries" if pair.null_is_true else "power"}
        row |= {"threshold": name, "log_bayes_factor": threshold, **asdict(rate)}
        row["n_failed"] = int(np.isnan(pair.log_bayes_factors).sum())
        # As for a tension, a failed fit counts against significance.
        significance = simulated_significance(rate.count + row["n_failed"], rate.n, rate.lower, rate.upper)
        row |= significance if pair.null_is_true else dict.fromkeys(significance)
        row["change"], row["change_error"] = (None, None) if pair is baseline else _change(baseline, pair, threshold)
        rows.append(row)
    return rows


def _change(baseline: _Pair, pair: _Pair, threshold: float) -> tuple[float, float]:
    """Simulation by simulation, since scenarios of one experiment share their noise."""
    _, *rows = np.intersect1d(baseline.simulations, pair.simulations, return_indices=True)
    values = np.array([baseline.log_bayes_factors[rows[0]], pair.log_bayes_factors[rows[1]]])
    before, after = values[:, ~np.isnan(values).any(axis=0)] >= threshold
    if not len(before):
        return math.nan, math.nan
    found = paired_difference(int((after & ~before).sum()), int((before & ~after).sum()), len(before))
    return found.difference, found.error


def _sentence(row: Row, confidence: float) -> str:
    condition = f"If {row['null']} is true" if row["measures"] != "power" else f"Where {row['null']} is false"
    size = "the observed " if row["threshold"] == "observed" else ""
    words = f"{condition}, {row['alternative']} reaches {size}ln B = {row['log_bayes_factor']:+.2f} in "
    words += f"{row['count']:,} of {row['n']:,} simulations: "
    if row["measures"] == "power":
        words += f"{percent(row['rate'])} ({percent_interval(row)} at {percent(confidence)} confidence)."
    else:
        words += f"{significance_text(row)}."
    return words + (f" The interval allows for {row['n_failed']:,} failed fits." if row["n_failed"] else "")


def _table(pair: _Pair, rows: list[Row]) -> Table:
    own = [row for row in rows if row["alternative"] == pair.alternative.title]
    shown = [
        {"threshold": row["threshold"], "ln B": f"{row['log_bayes_factor']:+.2f}", "count": row["count"]}
        | {"rate": percent(row["rate"]), "interval": percent_interval(row)}
        | ({} if row["change"] is None else {"change": f"{row['change']:+.2%} +- {row['change_error']:.2%}"})
        for row in own
    ]
    return Table(shown, f"{own[0]['measures'].capitalize()}: {pair.alternative.title} over {pair.null.title}")


def _curve(pair: _Pair) -> Row:
    """The fraction at or above each ln B, at ranks that crowd towards both ends."""
    ordered = np.sort(pair.log_bayes_factors[~np.isnan(pair.log_bayes_factors)])[::-1]
    from_top = np.geomspace(1, len(ordered), _POINTS_ON_A_CURVE // 2).round().astype(int)
    ranks = np.unique([from_top, len(ordered) + 1 - from_top])
    return {
        "name": pair.alternative.title,
        "null_is_true": pair.null_is_true,
        "observed": pair.observed,
        "log_bayes_factors": ordered[ranks - 1],
        "rates": ranks / len(ordered),
    }
