"""Following the user's code through one run, so that the work of two versions never joins."""

import logging
import os
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from covertrack.tracker.errors import CovertrackError, InputError
from covertrack.tracker.inputs.surroundings import digest_of
from covertrack.tracker.records.runs import Run
from covertrack.tracker.records.simulations import Simulations
from covertrack.tracker.records.traces import REPEATED, Role, Trace, Traces, is_derived
from covertrack.tracker.running import repeats
from covertrack.tracker.running.checking import Change, Checker, is_cheap
from covertrack.tracker.running.probes import AnswersChanged, Probed
from covertrack.tracker.running.repeating import Unrepeatable, usable
from covertrack.tracker.running.repeats import Comparison
from covertrack.tracker.store.simulations import load_simulations
from covertrack.tracker.store.traces import changing_traces
from covertrack.tracker.user_code import SessionFunction

_log = logging.getLogger(__name__)

# A file that has changed so often to no effect is taken for a log.
_HARMLESS_CHANGES = 3
# A part with so many fits, or such quick ones, can afford one more, by which it is compared with the other parts.
_FITS_TO_AFFORD_ANOTHER, _SECONDS_TO_AFFORD_ANOTHER = 10, 60

Done = Sequence[tuple[range, Any]]


def refuse_edits(paths: Collection[str]) -> None:
    if paths:
        raise CovertrackError(
            f"{Change.of_files(paths).words} while covertrack was at work, so it stopped, and stored nothing that "
            "rests on the new content. Repeat the command for a new run, or restore the file to resume. "
            "If a program keeps writing that file, your code must not read it, nor your command name it."
        )


@dataclass
class Tracer:
    """It holds the run's traces as stored, and the surroundings in which its answers were last known to hold."""

    checker: Checker
    _traces: Traces = field(default_factory=dict)
    _seen: dict[Role, dict[str, str]] = field(default_factory=dict)
    _outputs: set[str] = field(default_factory=set)
    _harmless: Counter[str] = field(default_factory=Counter)
    _worked: set[Role] = field(default_factory=set)

    def look_around(self, run: Run | None) -> None:
        """Before any work, with the run that is to be continued."""
        checker = self.checker
        blanks = {role: checker.blank(role) for role in checker.code}
        self._traces = checker.traces_of(run) if run and blanks else blanks
        for role in (each for each in REPEATED if each in checker.code and each not in self._seen):
            checker.vouch(role, self._traces[role])
            self._seen[role] = checker.surroundings(role, self._traces[role])

    def refuse_clashes(self) -> None:
        """Stop if the code has seen a file with two contents, in this command or since the run's earlier work."""
        for role, code in self.checker.code.items():
            activity, trace = code.ledger.activity, self._traces[role]
            read = replace(trace, files=activity.inputs)
            clashes = [*trace.differing_files(activity.fresh | activity.inputs), *read.differing_files(activity.fresh)]
            refuse_edits(activity.clashes.union(clashes) - self._written())

    @contextmanager
    def following(self, run: Run) -> Iterator[None]:
        self._worked.clear()
        self._keep(run, is_due=True)
        try:
            yield
        except (AnswersChanged, InputError):
            # An edit is the likelier cause, and the code may have met a half-written file.
            refuse_edits(self._edited())
            raise
        for role in self._worked.intersection(REPEATED):
            self._check_at_the_end(run, role)
        self._keep(run, is_due=bool(self._seen))
        if edited := self._edited():
            words = Change.of_files(edited).words
            _log.warning("%s: %s since it was read. These results are those of the earlier content.", run.name, words)

    def has_simulated(self, run: Run, pilot: Simulations) -> None:
        """With the first simulations, which every part of a job array makes."""
        for first in usable(pilot)[:1]:
            self.checker.probe(first.data[0])
            if "simulator" in self._traces:
                self.checker.answers["simulator"] = repeats.answer_of_simulation(first)
            self._keep(run, is_due=True)

    def called_with(self, role: Role) -> list[Role]:
        """The user's code that a stage of this role may call."""
        return [each for each in self.checker.code if each == role or is_derived(each)]

    def guarded(self, role: Role, job: Callable[[Any], Any]) -> Callable[[Any], Any]:
        answer = None if role in REPEATED else self._traces[role].answer
        return job if answer is None else Probed(job, self.checker.function(role), answer)

    def must_stay_here(self, role: Role) -> bool:
        return isinstance(code := self.checker.code[role], SessionFunction) and code.is_held

    def before_commit(self, run: Run, role: Role, done: Done) -> None:
        self.refuse_clashes()
        self._worked.add(role)
        if role in REPEATED and (changed := self._changed_around(role)):
            before = self.checker.surroundings(role, self._traces[role])
            if self._repeat(run, role, done).differs:
                self.refuse_clashes()
                refuse_edits(changed)
            self._harmless.update(changed)
            self._seen[role] = before
            # What changed during the repeat is the code's own output.
            self._harmless.update(dict.fromkeys(self._changed_around(role), _HARMLESS_CHANGES))
            self.refuse_clashes()
        self._keep(run)

    def _changed_around(self, role: Role) -> list[str]:
        """If nothing that was there has changed, the surroundings as they are become those to go by."""
        trace, seen = self._traces[role], self._seen[role]
        now = self.checker.surroundings(role, trace)
        activity = self.checker.code[role].ledger.activity
        programs = set(map(os.path.basename, activity.programs))
        self._outputs.update(path for path in now.keys() - seen.keys() if os.path.basename(path) not in programs)
        known = self._written().union(self._outputs, trace.outputs, activity.read)
        changed = [key for key in seen.keys() - known if now.get(key) != seen[key]]
        if not (changed := [key for key in changed if self._harmless[key] < _HARMLESS_CHANGES]):
            self._seen[role] = now
        return changed

    def _repeat(self, run: Run, role: Role, done: Done = ()) -> Comparison:
        repeater, trace = self.checker.repeater, self._updated(role, self._traces[role], is_due=True)
        if role == "simulator":
            comparison = repeater.simulations(run, trace, [each for _, made in done for each in usable(made)])
        else:
            repeater.forget()
            fitted = [(self._simulation(run, numbers.start), fits) for numbers, fits in done if len(fits) == 1]
            unstored = [(simulation, fits) for simulation, fits in fitted if not fits.failures]
            comparison = repeater.fits(run, trace, at_both_ends=False, unstored=unstored)
        if not comparison.differs:
            self.checker.scatter[role] = comparison.scatter
        return comparison

    def _simulation(self, run: Run, number: int) -> Simulations:
        assert run.simulation_set_id is not None
        return load_simulations(self.checker.repeater.store, run.simulation_set_id, range(number, number + 1))

    def _check_at_the_end(self, run: Run, role: Role) -> None:
        """Of cheap code, for a change that nothing else could show."""
        if not is_cheap(self._updated(role, self._traces[role], is_due=True)) or self._edited():
            return
        with suppress(Unrepeatable):
            if self._repeat(run, role).differs and not self._changed_around(role):
                self._keep(run, mixed=role)
                raise AnswersChanged(
                    f"The {role}'s answers changed while {run.name} was at work, so it may mix two versions and "
                    "will not be continued. Repeat the command for a new run."
                )

    def leave_answer(self, run: Run, first: Callable[[], Simulations], n_in_share: int) -> None:
        """Keep the pipeline's fit of the first simulation, by which `db merge` tells whether stores may join."""
        if "pipeline" not in self._worked or self._traces["pipeline"].answer is not None:
            return
        trace, repeater = self._updated("pipeline", self._traces["pipeline"], is_due=True), self.checker.repeater
        can_afford = (trace.seconds or 0) <= _SECONDS_TO_AFFORD_ANOTHER or n_in_share >= _FITS_TO_AFFORD_ANOTHER
        for simulation in usable(first())[:1]:
            if (fit := repeater.stored_fit(run, simulation.first)) is None and can_afford:
                fit = repeater.fit_of(simulation)
            if fit is not None and not fit.failures:
                scatter = self.checker.scatter.get("pipeline")
                self.checker.answers["pipeline"] = repeats.answer_of_fit(simulation, fit, scatter)
                self.refuse_clashes()
                self._keep(run, is_due=True)

    def _written(self) -> set[str]:
        sets = [code.ledger.activity.written for code in self.checker.code.values()]
        return set().union(*sets, *(trace.written for trace in self._traces.values()))

    def _edited(self) -> set[str]:
        return {path for code in self.checker.code.values() for path in code.ledger.activity.edited()} - self._written()

    def _keep(self, run: Run, *, is_due: bool = False, mixed: Role | None = None) -> None:
        """Store what is new, before any work that rests on it."""
        if is_due:
            for role in self._seen:
                self._changed_around(role)
        is_new = any(not self._updated(role, each).is_like(each) for role, each in self._traces.items())
        if not self._traces or not (is_due or is_new or mixed):
            return
        with changing_traces(self.checker.repeater.store, run) as traces:
            # Another process may have added to the simulations.
            self._traces = self.checker.traces_of(run)
            self.refuse_clashes()
            for role, trace in self._traces.items():
                mixture = uuid.uuid4().hex if role == mixed else trace.mixture
                traces[role] = replace(self._updated(role, trace, is_due=is_due), mixture=mixture)
            self._traces = dict(traces)

    def _updated(self, role: Role, trace: Trace, *, is_due: bool = False) -> Trace:
        code, answer = self.checker.code[role], self.checker.answers.get(role)
        activity = code.ledger.activity
        inputs = activity.inputs
        own = replace(
            self.checker.blank(role),
            files=inputs,
            held=code.held,
            relative=frozenset(activity.relative.intersection([*inputs, *activity.written])),
            written=frozenset(self._written()),
            outputs=frozenset(self._outputs if role in REPEATED else ()),
            is_noisy=bool(self.checker.scatter.get(role)),
            answer=answer,
        )
        trace = trace.joined(own)
        if role not in REPEATED:
            return trace
        # The cost wavers, which is no cause to write at every commit.
        is_timed = activity.n_calls and (is_due or trace.seconds is None)
        return replace(
            trace,
            programs=trace.programs | activity.programs,
            processors=trace.processors | activity.processors,
            seconds=activity.seconds / activity.n_calls if is_timed else trace.seconds,
            surroundings=digest_of(self._seen[role], trace),
        )
