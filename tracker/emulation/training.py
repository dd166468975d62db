"""Training in rounds. Each round's calls check the emulator, and then join those that the next one rests on."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.emulation.checking import Errors, whereabouts
from covertrack.tracker.emulation.design import Design, Designer, Need
from covertrack.tracker.emulation.emulator import Emulation, Emulator
from covertrack.tracker.emulation.regression import Regression
from covertrack.tracker.errors import InputError
from covertrack.tracker.models.slow.library import Calls
from covertrack.tracker.models.slow.model import SlowModel
from covertrack.tracker.records.emulation import Accuracy
from covertrack.tracker.streams import stream

_log = logging.getLogger(__name__)

# It aims at this share of the limits on the error, and settles for the limits once it has spent its usual calls.
_AIM, _USUAL_CALLS_FOR_A_PARAMETER = 0.1, 110
_LARGEST_ERROR_AROUND, _FAR_OFF = 1.0, 1.0
_GROWTH, _IDLE_ROUNDS, _PROGRESS = 0.25, 3, 0.8
_MOST_FAST_CALLS, _CHEAP_SECONDS = 24, 5.0
_CANDIDATES = 640


@dataclass(frozen=True)
class Trainer:
    """Trains an emulator of one model.

    Attributes
    ----------
    needs : what an emulator must serve. The mocks' data may rest on the emulator itself.
    explore : so many points all over the priors.
    call : the model's answers at points, in their order, with a title for the progress bar. It keeps them.
    """

    model: SlowModel
    regression: Regression
    needs: Callable[[Emulator, np.random.Generator], Sequence[Need]]
    explore: Callable[[int, np.random.Generator], Floats]
    call: Callable[[Floats, str], Calls]
    max_calls: int

    @property
    def _n_slow(self) -> int:
        return int(self.model.slow.sum())

    @property
    def _n_checks(self) -> int:
        return 28 + 3 * self._n_slow

    @property
    def _n_fast_calls(self) -> int:
        """For each slow one. Unless they are cheap anyway, together they should not cost more than it does."""
        seconds, fast = self.model.walk.seconds, ~self.model.slow
        if not fast.any():
            return 0
        affordable = 2 ** np.floor(np.log2(max(seconds.max(), _CHEAP_SECONDS) / max(seconds[fast].max(), 1e-9)))
        return int(min(round(1.3 * fast.sum()), affordable, _MOST_FAST_CALLS))

    def trained(self, earlier: Emulator | None) -> Emulation:
        """An ``earlier`` emulator is checked first, and may serve as it is."""
        calls, history, accuracy = self.model.calls(), list[float](), None
        emulator, typical = (earlier, None) if earlier else self._first(calls)
        while True:
            calls = self.model.calls()
            # Seeded by the calls so far, so that no point is ever asked twice.
            rng = stream(len(calls), "emulator", len(history))
            if typical is not None:
                emulator = self.regression.fitted(calls, typical, rng)
            designer = Designer(emulator, self.needs(emulator, rng), self.model.slow, rng)
            design, candidates = self._design(
                designer, self._count_slow(calls), accuracy, is_first=typical is not None and not history
            )
            error = f", error {history[-1]:.2g} of the limit" if history else ""
            fresh = self.call(design.theta, f"Training the emulator, round {len(history) + 1}{error}")
            errors = Errors.of(emulator, designer.needs, design, fresh.rows, self._spread(emulator, candidates))
            accuracy = self._accuracy(errors, Calls.join([calls, fresh]))
            history.append(max(accuracy.badness, _AIM * errors.around(self.regression.wanted) / _LARGEST_ERROR_AROUND))
            _log.info("Round %d, at %.2g of the limit. %s", len(history), history[-1], accuracy.words)
            if (len(history) > 1 or earlier) and (reason := self._reason_to_stop(accuracy, history)):
                return Emulation(emulator, replace(accuracy, advice=self._advice(errors, reason, fresh)))
            typical = self._typical(emulator, candidates)

    def _first(self, calls: Calls) -> tuple[Emulator, Floats]:
        """From calls all over the priors, and the predictions in its posteriors."""
        rng, n = stream(0, "emulator"), min(10 + 6 * self._n_slow, self.max_calls // 3)
        if self._count_slow(calls) < 2 * n + self._n_slow:
            theta = self.explore(n * (1 + self._n_fast_calls), rng)
            theta[:, self.model.slow] = theta[:n, self.model.slow][np.arange(len(theta)) % max(n, 1)]
            self.call(theta, "Training the emulator, across the priors")
            calls = self.model.calls()
        emulator = self.regression.fitted(calls, self.model.walk.calls.rows[:1, : self.model.n_data], rng)
        candidates = Designer(emulator, self.needs(emulator, rng), self.model.slow, rng).candidates(_CANDIDATES // 4)
        return emulator, self._typical(emulator, candidates)

    def _count_slow(self, calls: Calls) -> int:
        return int(calls.groups(self.model.slow).max()) + 1

    def _design(self, designer: Designer, n_made: int, last: Accuracy | None, is_first: bool) -> tuple[Design, Design]:
        """While the emulator is far off, a small round shows as much as a large one."""
        is_far_off = is_first or (last is not None and last.median > _FAR_OFF)
        n_checks = self._n_checks // (2 if is_far_off else 1)
        candidates = designer.candidates(max(_CANDIDATES, round(4 * _GROWTH * n_made)))
        if not candidates.weights.any():
            raise InputError("the emulator found no posterior within the prior's constraints. Check them.")
        if not is_far_off and (np.abs(designer.emulator.clearance(candidates.theta[candidates.weights > 0])) < 1).any():
            # Whether a call fails says far less than its vector does.
            n_checks *= 3
        n_wide = min(max(n_checks // 2, round(_GROWTH * n_made) - n_checks), max(self.max_calls - n_made - n_checks, 0))
        chosen = [designer.chosen(candidates, n_checks, n_wide - n_wide // 5), designer.suspects(n_wide // 5)]
        return designer.with_fast_calls(Design.join(chosen), self._n_fast_calls), candidates

    @staticmethod
    def _typical(emulator: Emulator, candidates: Design) -> Floats:
        return emulator.smooth_coefficients(candidates.theta) @ emulator.basis

    @staticmethod
    def _spread(emulator: Emulator, candidates: Design) -> Floats:
        extras = emulator.extras(candidates.theta[candidates.weights > 0])
        spread = np.maximum(extras.std(axis=0), 1e-6 * np.abs(extras).mean(axis=0) + 1e-300)
        return np.append(spread[:-1], 1)

    def _accuracy(self, errors: Errors, calls: Calls) -> Accuracy:
        wanted = self.regression.wanted
        unreliable = np.array(self.model.outputs, dtype=str)[(errors.undefined | (errors.poor_extras & ~wanted))[:-1]]
        return Accuracy(
            *errors.quantiles(errors.total(wanted)),
            errors.misjudged_share,
            n_checked=int(np.count_nonzero(errors.design.weights)),
            n_slow_calls=self._count_slow(calls),
            n_calls=len(calls),
            unreliable=tuple(unreliable.tolist()),
        )

    def _reason_to_stop(self, accuracy: Accuracy, history: list[float]) -> str:
        has_spent_usual = accuracy.n_slow_calls >= _USUAL_CALLS_FOR_A_PARAMETER * (self._n_slow + 0.5)
        is_idle = len(history) > _IDLE_ROUNDS and min(history[-_IDLE_ROUNDS:]) > _PROGRESS * min(
            history[:-_IDLE_ROUNDS]
        )
        # One check of a few dozen slow calls can miss a tail, so it must be met twice, or else by a wide margin.
        if max(history[-2:]) <= _AIM or history[-1] <= _AIM / 5 or (history[-1] <= 1 and (has_spent_usual or is_idle)):
            return "It is good enough."
        if accuracy.n_slow_calls + self._n_checks > self.max_calls:
            return f"Raise max_calls under [model] from {self.max_calls:,}; the calls so far are kept."
        if is_idle and (has_spent_usual or len(history) > 4 * _IDLE_ROUNDS):
            return "More calls no longer help, as when a model has steps, is noisy or fails at random. Mend that."
        return ""

    def _advice(self, errors: Errors, reason: str, fresh: Calls) -> str:
        names, wanted, fair = self.model.parameters, self.regression.wanted, errors.design.weights > 0
        poor = np.array([*self.model.outputs, "the likelihood held as a prior"])[errors.poor_extras & wanted]
        where = whereabouts(names, errors.design.theta[fair], (errors.total(wanted) + errors.misjudged)[fair])
        said = [f"It is worst at {where}.", f"It errs in {', '.join(poor)}." * bool(len(poor))]
        return " ".join(filter(None, [*said, f"A call failed with: {fresh.reason}." * bool(fresh.reason), reason]))
