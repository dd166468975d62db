"""The precision that a survey needs to support a null model."""

from collections.abc import Sequence

from covertrack.analysis.results.result import Result
from covertrack.analysis.stats import predictive_odds
from covertrack.tracker.errors import check_between
from covertrack.tracker.store.opening import StoreLike

# Trotta's alternatives to a cosmological constant: how far w reaches above and below -1.
DARK_ENERGY_MODELS = {"phantom": (0.0, 10.0), "fluid-like": (2 / 3, 0.0), "small departures": (0.01, 0.01)}


def precision_needed(
    above: float | None = None,
    below: float | None = None,
    *,
    log_bayes_factors: Sequence[float] = (2.5, 3.0, 5.0),
    error: float | None = None,
    store: StoreLike = None,
) -> Result:
    """The error at which a measurement on the null value reaches each ln B in the null's favour.

    The alternative is uniform from ``below`` the null value to ``above`` it; by default, each of Trotta's three
    alternatives to a cosmological constant. ``error`` adds the ln B that a survey of that error would reach.
    """
    models = DARK_ENERGY_MODELS if above is None and below is None else {"yours": (above or 0.0, below or 0.0)}
    check_between("ln B", log_bayes_factors, 1e-3, 200)
    check_between("reach of the prior", [each for reach in models.values() for each in reach if each])
    if error is not None:
        check_between("error", [error])
    rows = [
        {"alternative": name, "above": reach[0], "below": reach[1], "log_b01": log_b}
        | {"error_needed": predictive_odds.precision_needed(log_b, *reach)}
        | ({} if error is None else {"log_b01_at_error": predictive_odds.log_bayes_factor_on_null(error, *reach)})
        for name, reach in models.items()
        for log_b in sorted(log_bayes_factors)
    ]
    return Result(
        kind="precision-needed",
        words="\n".join(
            f"Against a uniform prior from {row['below']:.3g} below the null to {row['above']:.3g} above it, "
            f"ln B = {row['log_b01']:g} for the null needs an error of {row['error_needed']:.3g}."
            for row in rows
            if row["log_b01"] == max(log_bayes_factors)
        ),
        method="Savage-Dickey ratio for a measurement on the null value",
        inputs={"above": above, "below": below, "log_bayes_factors": list(log_bayes_factors), "error": error},
        content=rows,
        metrics={"error_needed": rows[-1]["error_needed"]},
    ).saved(store, is_calculated=True)
