"""A diagonal B that makes a chosen point the best fit (Sellentin & Starck 2019, section 3.3)."""

import numpy as np

from covertrack.analysis.stats.best_fits import Chi2Surface
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError

# A rival must exceed the target's chi2 by this share of the chi2 between their predictions, up to a limit.
# With no margin the nearest B would leave a tie, or a ridge so flat that rounding picks the best fit.
_MARGIN, _LARGEST_MARGIN = 0.02, 0.2
_MOST_ROUNDS = 40
_TOLERANCE = 1e-6


def matching_factors(best_residuals: Floats, target_residuals: Floats) -> Floats:
    """Eq. 3.15. It gives the target the best fit's chi2, but other points may then fit better still.

    A point that the target fits exactly has no factor, and gives NaN.
    """
    return np.asarray(best_residuals / np.where(target_residuals == 0, np.nan, target_residuals))


def forcing_factors(surface: Chi2Surface, target: Floats, chi2: float) -> Floats:
    """The diagonal nearest to ones for which the target has this chi2, and no point of the prior has less.

    At first chi2 need only be level at the target. Each better point that then turns up becomes a constraint.
    """
    own = surface.residuals(target[None])[0]
    slopes = surface.slopes(target[None])[0]
    # Directions that the data measure, each at one sd, so that the conditions are independent and alike in size.
    axes, sizes, _ = np.linalg.svd(surface.prior.widths[:, None] * slopes @ surface.whitener.T, full_matrices=False)
    measured = sizes > 1e-7 * sizes[0]
    slopes = (axes[:, measured] / sizes[measured]).T @ (surface.prior.widths[:, None] * slopes)
    factors, rivals = np.ones(len(own)), np.empty((0, len(own)))
    for _ in range(_MOST_ROUNDS):
        factors = _nearest(surface, factors, own, slopes, rivals, chi2)
        found = surface.residuals(surface.minima(factors).points)
        shortfall = chi2 + _margins(surface, own, found) / 2 - surface.chi2_of(found * factors)
        if shortfall.max() < 10 * _TOLERANCE:
            return factors
        rivals = np.vstack([rivals, found[shortfall.argmax()]])
    raise FitError("No diagonal B was found that makes the target the best fit. Choose a target nearer to the data.")


def _margins(surface: Chi2Surface, own: Floats, rivals: Floats) -> Floats:
    return np.minimum(_MARGIN * surface.chi2_of(rivals - own), _LARGEST_MARGIN)


def _nearest(surface: Chi2Surface, start: Floats, own: Floats, slopes: Floats, rivals: Floats, chi2: float) -> Floats:
    """Every condition is a quadratic form (b left)^T C^-1 (b right), so its gradient is exact."""
    from scipy.optimize import minimize

    precision = surface.whitener.T @ surface.whitener

    def condition(kind: str, left: Floats, right: Floats, value: Floats) -> dict[str, object]:
        return {
            "type": kind,
            "fun": lambda b: ((b * left) @ precision * (b * right)).sum(axis=1) - value,
            "jac": lambda b: (b * left) @ precision * right + (b * right) @ precision * left,
        }

    conditions = [condition("eq", np.vstack([own, slopes]), own[None], np.r_[chi2, np.zeros(len(slopes))])]
    if len(rivals):
        conditions.append(condition("ineq", rivals, rivals, chi2 + _margins(surface, own, rivals)))
    found = minimize(  # type: ignore[call-overload]
        lambda b: (((b - 1) ** 2).sum() / 2, b - 1),
        start,
        jac=True,
        method="SLSQP",
        constraints=conditions,
        options={"maxiter": 200, "ftol": _TOLERANCE / 100},
    )
    if not found.success or abs(found.x).min() < _TOLERANCE:
        raise FitError("No diagonal B was found that makes the target a best fit. Choose a target nearer to the data.")
    return np.asarray(found.x)
