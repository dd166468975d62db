"""An emulator from theory vectors that the user already has, and where it needs more."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.emulation.checking import whereabouts
from covertrack.tracker.emulation.design import Designer, Need
from covertrack.tracker.emulation.emulator import Emulation, Emulator
from covertrack.tracker.emulation.regression import Regression
from covertrack.tracker.models.points import PointsModel
from covertrack.tracker.records.emulation import Accuracy
from covertrack.tracker.streams import stream

_CANDIDATES, _SUGGESTED = 1200, 200


def from_points(
    model: PointsModel,
    regression: Regression,
    needs: Callable[[Emulator, np.random.Generator], Sequence[Need]],
    suggestions: Path,
) -> Emulation:
    """No fresh call can check it. Its error is taken to be that of an emulator with half the points, plus its misfit.

    If that is too large, the points at which calls would help most are written to ``suggestions``.
    """
    calls, rng = model.calls(), stream(0, "emulator")
    good = calls.take(~calls.failed)
    typical = good.rows[rng.permutation(len(good))[:_CANDIDATES], : model.n_data]
    for n in (_CANDIDATES // 4, _CANDIDATES):
        emulator = regression.fitted(calls, typical, rng)
        candidates = Designer(emulator, needs(emulator, rng), model.slow, rng).candidates(n)
        typical = emulator.smooth_coefficients(candidates.theta) @ emulator.basis
    theta = candidates.theta[candidates.weights > 0]
    errors = emulator.doubt(theta) + _misfit_near(emulator, regression, good.theta, good.rows[:, : model.n_data], theta)
    median, tail = np.quantile(errors.clip(max=1e9), [0.5, 0.99]).tolist()
    unsettled = float(np.mean(np.abs(emulator.clearance(theta)) < 1)) / 2
    advice = (
        f"More theory vectors are needed at {whereabouts(model.parameters, theta, errors)}. "
        f"The points that would help most are in {suggestions}."
    )
    accuracy = Accuracy(median, tail, unsettled, 0, len(calls), len(calls), advice=advice)
    if not accuracy.is_trusted:
        wanted = np.unique(candidates.theta[np.argsort(-emulator.doubt(candidates.theta))[:_SUGGESTED]], axis=0)
        np.savetxt(suggestions, wanted, fmt="%.10g", delimiter=",", header=",".join(model.parameters), comments="")
    return Emulation(emulator, accuracy)


def _misfit_near(emulator: Emulator, regression: Regression, theta: Floats, theory: Floats, places: Floats) -> Floats:
    """The chi2 by which it misses the given point that is nearest to each place. Both emulators smooth noise away."""
    from scipy.linalg import solve_triangular
    from scipy.spatial import KDTree

    kernel = emulator.kernel
    nearest = KDTree(kernel.standard(theta)).query(kernel.standard(places))[1]
    misses = emulator.smooth_coefficients(theta[nearest]) @ emulator.basis - theory[nearest]
    return np.asarray(np.sum(solve_triangular(regression.colouring, misses.T, lower=True) ** 2, axis=0))
