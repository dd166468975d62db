"""Doing a little of a stored run's work again, in workers, to learn whether the user's code has changed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from covertrack.tracker.errors import CovertrackError, FitError
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.experiment.simulating import FromSimulator
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.records.ranges import missing
from covertrack.tracker.records.runs import Run
from covertrack.tracker.records.simulations import Simulations
from covertrack.tracker.records.traces import Trace
from covertrack.tracker.running import repeats
from covertrack.tracker.running.fitting import fit_job, fit_observed
from covertrack.tracker.running.repeats import Comparison
from covertrack.tracker.running.tasks import Lost
from covertrack.tracker.running.workers import Workers
from covertrack.tracker.store.arrays import load_posterior
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.fits import load_fits
from covertrack.tracker.store.simulations import load_simulations, simulated_numbers

# A simulation or fit that takes longer is repeated only when there is cause.
SECONDS_IF_CHEAP = 5.0
_SECONDS_TO_SPEND = 1.0
_MOST_SIMULATIONS, _MOST_NOISY_SIMULATIONS, _FEWEST_NOISY_SIMULATIONS = 16, 1000, 32
_MOST_NOISY_FITS = 8
# Before noisy fits are said to differ, and before failures are said to prevent a check.
_FITS_TO_BE_SURE = 3

# A simulation and its stored fit. The observed data have no simulation.
Fitted = tuple[Simulations | None, Fits]


class Unrepeatable(CovertrackError):
    """The user's code now fails where it worked, which may pass."""

    @classmethod
    def of(cls, run: Run, reason: str) -> "Unrepeatable":
        return cls(
            f"{run.title} could not be checked, since your code now fails where it worked: {reason}. "
            "Nothing was added. Mend that and repeat the command, or change the seed to start anew."
        )


def usable(simulations: Simulations) -> list[Simulations]:
    """Each that did not fail, by itself."""
    numbers = (number for number in simulations.numbers if number not in simulations.failures)
    return [simulations.within(range(number, number + 1)) for number in numbers]


def _affordable(seconds: float | None, most: int) -> int:
    return 0 if seconds is None else min(int(_SECONDS_TO_SPEND / max(seconds, 1e-9)), most)


@dataclass
class Repeater:
    planned: PlannedRun
    store: Store
    workers: Workers
    # Several stored runs may be held against the same repeats.
    _refits: dict[tuple[int | None, int | None], tuple[Fits, Fits] | str] = field(default_factory=dict)

    def in_workers(self, job: Callable[[Any], Any], items: Sequence[Any], n_calls: int) -> list[Any]:
        settings = self.planned.setup.experiment.simulations
        timeout = n_calls * settings.timeout if settings and settings.timeout else None
        batches = self.workers.map(job, enumerate(items), in_threads=False, timeout=timeout)
        return [outcome for _, outcome in sorted(chain.from_iterable(batches), key=lambda pair: pair[0])]

    def stored_simulations(self, run: Run, n: int) -> list[Simulations]:
        """Up to n that did not fail: the first and the last, since the code may have changed in between."""
        assert run.simulation_set_id is not None
        chunks = simulated_numbers(self.store, run.simulation_set_id)
        stop = max((each.stop for each in chunks), default=0)
        if not (stretches := missing(missing(chunks, stop), stop)):
            return []
        reach = max(n, _MOST_SIMULATIONS)
        ends = dict.fromkeys([stretches[0][:reach], stretches[-1][-reach:]])
        loaded = (usable(load_simulations(self.store, run.simulation_set_id, numbers)) for numbers in ends)
        return _at_both_ends(list({each.first: each for each in chain.from_iterable(loaded)}.values()), n)

    def simulations(self, run: Run, trace: Trace, unstored: Sequence[Simulations] = ()) -> Comparison:
        """``unstored`` serve if the run has none yet."""
        comparison, n_noisy = Comparison(False, 1), _affordable(trace.seconds, _MOST_NOISY_SIMULATIONS)
        if not trace.is_noisy:
            n = max(_affordable(trace.seconds, _MOST_SIMULATIONS), 1 if trace.surroundings else 2)
            comparison = self._resimulated(run, self.stored_simulations(run, n) or list(unstored[:n]))
        if comparison.scatter and n_noisy >= _FEWEST_NOISY_SIMULATIONS:
            comparison = self._resimulated(run, self.stored_simulations(run, n_noisy))
        return comparison

    def _resimulated(self, run: Run, stored: list[Simulations]) -> Comparison:
        if not stored:
            return Comparison(False)
        source, before = self.planned.source, Simulations.join(stored)
        assert isinstance(source, FromSimulator)
        job = partial(repeats.twice, source.again, repeats.has_data)
        (outcome,) = self.in_workers(job, [(stored, before.data)], 2 * len(stored))
        if isinstance(outcome, Lost):
            raise Unrepeatable.of(run, outcome.reason)
        first, second = outcome
        if not (rows := np.isfinite(first.data + second.data).all(axis=1)).any():
            raise Unrepeatable.of(run, next(iter((first.failures | second.failures).values())))
        one_truth = bool((before.truths == before.truths[0]).all())
        return repeats.compare_data(before.data[rows], first.data[rows], second.data[rows], one_truth=one_truth)

    def fits(self, run: Run, trace: Trace, *, at_both_ends: bool, unstored: Sequence[Fitted] = ()) -> Comparison:
        """``unstored`` serve if the run has no fit yet."""
        stored = self._stored_fits(run) or list(unstored)
        if not stored:
            return Comparison(False)
        comparison = self._refitted(run, trace, stored, 1 + at_both_ends)
        n_noisy = max(_affordable(trace.seconds, _MOST_NOISY_FITS), _FITS_TO_BE_SURE * comparison.differs)
        if comparison.scatter and n_noisy > 1:
            return self._refitted(run, trace, stored, n_noisy)
        return comparison

    def stored_fit(self, run: Run, number: int) -> Fits | None:
        stored = load_fits(self.store, run)
        return stored.fits.take(rows) if len(rows := np.flatnonzero(stored.simulations == number)) else None

    def fit_of(self, simulation: Simulations) -> Fits:
        (outcome,) = self.in_workers(job := fit_job(self.planned, lambda: simulation), [simulation], 1)
        return job.failed(1, outcome.reason) if isinstance(outcome, Lost) else outcome

    def forget(self) -> None:
        self._refits.clear()

    def _stored_fits(self, run: Run) -> list[Fitted]:
        stored = load_fits(self.store, run)
        rows = _at_both_ends(np.flatnonzero(~stored.fits.failed).tolist(), _MOST_NOISY_FITS)
        if not rows or run.simulation_set_id is None:
            posterior = load_posterior(self.store, run)
            return [(None, posterior.summary)] if posterior else []
        load = partial(load_simulations, self.store, run.simulation_set_id)
        numbers = stored.simulations.tolist()
        return [(load(range(numbers[row], numbers[row] + 1)), stored.fits.take(np.array([row]))) for row in rows]

    def _refitted(self, run: Run, trace: Trace, stored: list[Fitted], n: int) -> Comparison:
        outcomes = self._repeat(run, trace, _at_both_ends(stored, n))
        for spare in stored[1:_FITS_TO_BE_SURE]:
            if all(isinstance(outcome, str) for _, outcome in outcomes):
                outcomes += self._repeat(run, trace, [spare])
        if not (triples := [(fit, *outcome) for fit, outcome in outcomes if not isinstance(outcome, str)]):
            raise Unrepeatable.of(run, str(outcomes[0][1]))
        pipeline = self.planned.setup.code.get("pipeline")
        # Our own engines have changed their last digits between releases.
        may_wander = not pipeline or trace.is_noisy or len(trace.processors | pipeline.ledger.activity.processors) > 1
        return repeats.compare_fits(*map(Fits.join, zip(*triples, strict=True)), may_wander=may_wander)

    def _repeat(self, run: Run, trace: Trace, chosen: list[Fitted]) -> list[tuple[Fits, tuple[Fits, Fits] | str]]:
        """Each stored fit with its two repeats, or with why those failed."""
        keys = [(run.simulation_set_id, None if each is None else each.first) for each, _ in chosen]
        new = {key: each for key, each in zip(keys, chosen, strict=True) if key not in self._refits}
        is_same = partial(repeats.same_fits, but_for_noise=trace.is_noisy)
        if mocks := [simulation for simulation, _ in new.values() if simulation is not None]:
            job = fit_job(self.planned, lambda: mocks[0])
            outcomes = self.in_workers(partial(repeats.twice, job, is_same), list(new.values()), 2)
        else:
            outcomes = [repeats.twice(self._observed, is_same, each) for each in new.values()]
        for key, outcome in zip(new, outcomes, strict=True):
            reasons = (
                [outcome.reason]
                if isinstance(outcome, Lost)
                else [*outcome[0].failures.values(), *outcome[1].failures.values()]
            )
            self._refits[key] = reasons[0] if reasons else outcome
        return [(fit, self._refits[key]) for key, (_, fit) in zip(keys, chosen, strict=True)]

    def _observed(self, _: None) -> Fits:
        try:
            return fit_observed(self.planned).summary
        except FitError as error:
            failed = Fits.blank(self.planned.plan.parameters, self.planned.plan.regions, 1)
            failed.fail(0, str(error))
            return failed


def _at_both_ends(items: list[Any], n: int) -> list[Any]:
    return items if len(items) <= n else items[: n - n // 2] + items[len(items) - n // 2 :]
