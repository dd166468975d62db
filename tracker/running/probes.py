"""Asking the user's model or likelihood about a few points, which costs far less than a fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import CovertrackError
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.experiment.truths import SpreadTruths
from covertrack.tracker.records.traces import Answer
from covertrack.tracker.streams import stream
from covertrack.tracker.user_code import Function, describe_failure

NO_DATA = np.empty(0)

# From a truth towards points of the prior, since a posterior may be of any width.
_REACHES = np.array([0, 1e-3, 1e-2, 0.1, 0.3, 1, 1, 1])
_ROUNDING, _ROUNDING_OF_LN_L = 1e-6, 1e-4
# Code that starts from its last solution does not quite repeat itself.
_WIDER = 100
_REPEATS_IF_NOISY, _TIMES_THE_NOISE = 5, 20


class AnswersChanged(CovertrackError):
    """The user's code no longer gives what it gave earlier in this command."""


def probe_points(planned: PlannedRun) -> Floats:
    """Shape (n, n_parameters), inside the prior, and the same in every store."""
    fit, truths = planned.assumptions, planned.source and planned.source.truths
    drawn = fit.prior.draw(len(_REACHES), stream(0, "probe"))
    centre = drawn[:1] if not truths or isinstance(truths, SpreadTruths) else truths.at(range(1))[:, fit.complete.free]
    points = centre + _REACHES[:, None] * (drawn - centre)
    return fit.complete(np.where(fit.prior.allows(points)[:, None], points, drawn))


def values_at(points: Floats, data: Floats, function: Callable[..., Any]) -> Floats | str:
    """A model's predictions or, given data, a likelihood's ln L; or else what it raised."""
    try:
        return np.array(function(points.copy(), *[data.copy()] * bool(data.size)), dtype=float)
    except (Exception, SystemExit) as error:
        return describe_failure(error)


def answer_to(points: Floats, data: Floats, function: Callable[..., Any]) -> Answer | str:
    """It asks more than once, since a likelihood may be a random estimate."""
    ask = partial(values_at, points, data, function)
    if isinstance(values := ask(), str):
        return values
    sizes = np.nan_to_num(abs(values), posinf=0)
    tolerance = _ROUNDING * sizes + (_ROUNDING_OF_LN_L if data.size else 1e-12 * sizes.max(initial=0))
    answer = Answer(points, data, values, tolerance, _WIDER * tolerance)
    if gives(answer, function):
        return answer
    repeats = [each for _ in range(_REPEATS_IF_NOISY) if not isinstance(each := ask(), str)]
    with np.errstate(invalid="ignore"):
        noise = np.nan_to_num(np.ptp([values, *repeats], axis=0), posinf=0).max(initial=0)
    tolerance = tolerance + _TIMES_THE_NOISE * noise
    return Answer(points, data, values, tolerance, _WIDER * tolerance)


def gives(answer: Answer, function: Callable[..., Any]) -> bool:
    values = values_at(answer.points, answer.data, function)
    return not isinstance(values, str) and answer.admits(values)


@dataclass(frozen=True)
class Probed:
    """A job whose work counts only if the function still gives its answer afterwards, in the process that did it."""

    job: Callable[[Any], Any]
    function: Function
    answer: Answer

    def __call__(self, item: Any) -> Any:
        n_calls = self.function.ledger.activity.n_calls
        outcome = self.job(item)
        if self.function.ledger.activity.n_calls > n_calls:
            values = values_at(self.answer.points, self.answer.data, self.function)
            if not isinstance(values, str) and not self.answer.admits(values, widely=True):
                raise AnswersChanged(
                    f"{self.function} no longer gives the answers that this run began with, or gives others in a "
                    "worker than here. Nothing of that was stored. Repeat the command, in a fresh Python session."
                )
        return outcome
