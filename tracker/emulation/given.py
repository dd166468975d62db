"""An emulator from theory vectors that the user already has, and where it needs more."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial import KDTree

from covertrack.tracker.arrays import Floats
from covertrack.tracker.emulation.checking import whereabouts
from covertrack.tracker.emulation.design import Designer, Need
from covertrack.tracker.emulation.emulator import Emulation, Emulator
from covertrack.tracker.emulation.regression import Regression
from covertrack.tracker.models.points import PointsModel
from covertrack.tracker.models.slow.library import Calls
from covertrack.tracker.records.emulation import LARGEST_MEDIAN, LARGEST_TAIL, Accuracy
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
    # At first no derived parameter shapes the kernel, and then only those that it can follow at all.
    shaping = np.zeros_like(regression.wanted)
    for n in (_CANDIDATES // 4, _CANDIDATES):
        emulator = replace(regression, wanted=shaping).fitted(calls, typical, rng)
        candidates = Designer(emulator, needs(emulator, rng), model.slow, rng).candidates(n)
        typical = emulator.smooth_coefficients(candidates.theta) @ emulator.basis
        theta = candidates.theta[candidates.weights > 0]
        errors, in_extras = _misfits_near(emulator, regression, good, theta)
        shaping = regression.wanted & (np.median(in_extras, axis=0) < LARGEST_MEDIAN)
    errors += emulator.doubt(theta)
    is_poor = (np.median(in_extras, axis=0) > LARGEST_MEDIAN) | (np.quantile(in_extras, 0.99, axis=0) > LARGEST_TAIL)
    median, tail = np.quantile(errors.clip(max=1e9), [0.5, 0.99]).tolist()
    unsettled = float(np.mean(np.abs(emulator.clearance(theta)) < 1)) / 2
    advice = (
        f"More theory vectors are needed at {whereabouts(model.parameters, theta, errors)}. "
        f"The points that would help most are in {suggestions}."
    )
    accuracy = Accuracy(
        median, tail, unsettled, 0, len(calls), len(calls), tuple(compress(model.outputs, is_poor)), advice
    )
    if not accuracy.is_trusted:
        wanted = np.unique(candidates.theta[np.argsort(-emulator.doubt(candidates.theta))[:_SUGGESTED]], axis=0)
        np.savetxt(suggestions, wanted, fmt="%.10g", delimiter=",", header=",".join(model.parameters), comments="")
    return Emulation(emulator, accuracy)


def _misfits_near(emulator: Emulator, regression: Regression, given: Calls, places: Floats) -> tuple[Floats, Floats]:
    """The chi2 by which it misses the given point nearest to each place, in the vector and in each derived parameter.

    The emulator with half the points cannot show these, since it smooths the same noise away.
    """
    kernel, n_data = emulator.kernel, len(regression.colouring)
    nearest = given.take(np.ravel(KDTree(kernel.standard(given.theta)).query(kernel.standard(places))[1]))
    misses = emulator.smooth_coefficients(nearest.theta) @ emulator.basis - nearest.rows[:, :n_data]
    extras = nearest.rows[:, n_data:]
    spread = np.maximum(extras.std(axis=0), 1e-6 * np.abs(extras).mean(axis=0) + 1e-300)
    in_vector = np.sum(solve_triangular(regression.colouring, misses.T, lower=True) ** 2, axis=0)
    return in_vector, ((emulator.extras(nearest.theta) - extras) / spread) ** 2
