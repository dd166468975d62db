"""How a Bayes factor depends on the width of the extra parameters' priors."""

import math
from collections.abc import Sequence
from dataclasses import replace

from covertrack.analysis.bayes.nested import scaled
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, cell_text, table_of
from covertrack.analysis.stats.odds import strength
from covertrack.tracker.errors import FitError, InputError, check_between
from covertrack.tracker.experiment.loading import ExperimentLike
from covertrack.tracker.experiment.parameters import PriorSettings
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.running.emulating import ready_runs
from covertrack.tracker.store.opening import StoreLike, open_store

SCALES = (0.03, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0)


def prior_width(
    experiment: ExperimentLike,
    null: str,
    alternative: str,
    *,
    scales: Sequence[float] = SCALES,
    store: StoreLike = None,
) -> Result:
    """ln B as the priors of the parameters that ``null`` fixes are stretched about their null values.

    The observed data are fitted anew for each scale, so it holds where a prior cuts the likelihood too.
    ``null`` and ``alternative`` name scenarios. A positive ln B favours the alternative.
    """
    check_between("scale", scales, 1e-6, 1e6)
    if null == alternative:
        raise InputError("Name two different scenarios: the null model, then the one that frees its parameters.")
    simple, extended = ready_runs(experiment, (null, alternative), progress=True)
    tested = {name: value for name, value in simple.scenario.fixed.items() if name not in extended.scenario.fixed}
    if not tested:
        raise InputError(f"'{alternative}' frees no parameter that '{null}' fixes. Name the simpler scenario first.")
    if simple.setup.observed is None:
        raise InputError("The experiment has no observed data to fit. Give [data] observed.")
    if simple.plan.observed_identity != extended.plan.observed_identity:
        raise InputError(f"'{null}' and '{alternative}' keep different data, so their evidences cannot be compared.")
    reference = _evidence(simple)
    rows = [_row(extended, tested, scale, reference) for scale in sorted(set(scales))]
    found = [row for row in rows if row["log_bayes_factor"] is not None]
    if not found:
        raise InputError(f"'{alternative}' could not be fitted at any of these scales: {rows[0]['note']}")
    best = max(found, key=lambda row: row["log_bayes_factor"])
    lines = [
        f"Among these widths, ln B for {alternative} over {null} is largest, {best['log_bayes_factor']:+.2f} "
        f"({best['strength']}), with the priors of {' and '.join(tested)} {best['scale']:g} times as wide.",
        *(f"At scale {row['scale']:g}, {row['note']}" for row in rows if row["note"]),
    ]
    from covertrack.tracker.running.editions import plan_in

    identities = [plan_in(open_store(store, create=True), each).identity for each in (simple, extended)]
    headings = {"scale": "scale", "log_bayes_factor": "ln B", "strength": "strength"}
    return Result(
        kind="prior-width",
        words="\n".join(lines),
        method="evidences of new fits, one for each width",
        inputs={
            "null": simple.plan.name,
            "alternative": extended.plan.name,
            "scales": sorted(set(scales)),
            "identities": [each[:12] + each[64:] for each in identities],
        },
        content=rows,
        drawing={"about": identities},
        shown=[table_of(rows, headings | {f"prior_{name}": f"prior of {name}" for name in tested})],
        metrics={"largest_log_bayes_factor": best["log_bayes_factor"]},
    ).saved(store)


def _evidence(planned: PlannedRun) -> tuple[float, float]:
    from covertrack.tracker.running.fitting import fit_observed

    summary = fit_observed(planned).summary
    log_evidence = float(summary.log_evidence[0] + summary.log_normalisation[0])
    if math.isnan(log_evidence):
        raise FitError(f"The fit of {planned.plan.name} gave no evidence.")
    return log_evidence, float(summary.log_evidence_error[0])


def _row(planned: PlannedRun, tested: dict[str, float], scale: float, reference: tuple[float, float]) -> Row:
    row: Row = {"scale": scale} | dict.fromkeys(("log_bayes_factor", "log_bayes_factor_error", "strength", "note"))
    row |= dict.fromkeys(f"prior_{name}" for name in tested)
    priors = planned.setup.priors_of(planned.scenario)
    try:
        for name, value in tested.items():
            if not priors[name].reach[0] <= value <= priors[name].reach[1]:
                raise InputError(f"the null value of {name} is outside its prior.")
        stretched = _stretched(planned, tested, scale)
        priors = stretched.setup.priors_of(stretched.scenario)
        row |= {f"prior_{name}": _shown(priors[name]) for name in tested}
        log_evidence, error = _evidence(stretched)
    except (InputError, FitError) as problem:
        return row | {"note": str(problem)}
    log_b = log_evidence - reference[0]
    error = math.hypot(error, reference[1])
    return row | {"log_bayes_factor": log_b, "log_bayes_factor_error": error, "strength": strength(log_b)}


def _stretched(planned: PlannedRun, tested: dict[str, float], scale: float) -> PlannedRun:
    """A correlated prior keeps its correlations, and so the null model stays the same."""
    setup, scenario = planned.setup.changed(), planned.scenario
    setup.correlated = setup.correlated.stretched(tested, scale)
    own = {name: prior for name, prior in setup.own_priors_of(scenario).items() if name in tested}
    priors = {name: PriorSettings.of(scaled(own[name].distribution(), tested[name], scale)) for name in own}
    return replace(planned, setup=setup, scenario=scenario.model_copy(update={"priors": scenario.priors | priors}))


def _shown(prior: PriorSettings) -> tuple[float, float] | str:
    return f"{prior.scipy}: {cell_text(prior.model_extra)}" if prior.scipy else prior.normal or prior.reach
