"""Whether the user's code is still the code that made a stored run."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from weakref import WeakKeyDictionary

from covertrack.tracker.arrays import Floats
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.experiment.simulating import FromSimulator
from covertrack.tracker.inputs.files import ABSENT, content_of
from covertrack.tracker.inputs.surroundings import digest_of, surroundings
from covertrack.tracker.records.runs import Run
from covertrack.tracker.records.traces import REPEATED, Answer, Role, Trace, Traces, is_derived
from covertrack.tracker.running.fitting import may_hang
from covertrack.tracker.running.probes import NO_DATA, answer_to, gives, probe_points, values_at
from covertrack.tracker.running.repeating import SECONDS_IF_CHEAP, Repeater, Unrepeatable
from covertrack.tracker.running.tasks import Lost
from covertrack.tracker.store.traces import load_traces
from covertrack.tracker.user_code import Function, SessionFunction, UserCode

_SECONDS_FOR_TWO_FITS = 1.0
# Surroundings in which the code has given today's answers. One check serves all of a command's scenarios.
_vouched: WeakKeyDictionary[UserCode, set[str | None]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Change:
    """Why a stored run is not this code's, as the start of a sentence."""

    words: str
    files: frozenset[str] = frozenset()

    @classmethod
    def of_files(cls, paths: Collection[str]) -> "Change":
        first, *others = sorted(paths)
        return cls(
            f"{first} and {len(others):,} more have changed" if others else f"{first} has changed", frozenset(paths)
        )


def is_cheap(trace: Trace) -> bool:
    return trace.seconds is not None and trace.seconds <= SECONDS_IF_CHEAP


@dataclass
class Checker:
    """``answers`` are today's to the probes, and ``scatter`` is what repeats have shown of the code's own noise."""

    planned: PlannedRun
    repeater: Repeater
    may_repeat: bool = True
    answers: dict[Role, Answer] = field(default_factory=dict)
    scatter: dict[Role, float | None] = field(default_factory=dict)
    _same_sets: set[int | None] = field(default_factory=set)

    @cached_property
    def code(self) -> dict[Role, UserCode]:
        return self.planned.setup.code

    def function(self, role: Role) -> Function:
        function = self.code[role]
        assert isinstance(function, Function)
        return function

    def blank(self, role: Role) -> Trace:
        code = self.code[role]
        return Trace(str(code.folder), code.ledger.directory, role in self.planned.simulating_code)

    def traces_of(self, run: Run) -> Traces:
        """As they apply here. Those that it lacks are blank."""
        stored, blanks = load_traces(self.repeater.store, run), {role: self.blank(role) for role in self.code}
        return {role: stored.get(role, each).moved(each.folder, each.directory) for role, each in blanks.items()}

    def probe(self, first_data: Floats | None = None) -> None:
        """Take today's answers. Without observed data, a likelihood waits for a simulator's ``first_data``."""
        setup, source = self.planned.setup, self.planned.source
        for role in (each for each in self.code if each not in REPEATED and each not in self.answers):
            data = NO_DATA if role != "likelihood" else first_data if setup.observed is None else setup.observed
            if data is None and source is not None and not isinstance(source, FromSimulator):
                data = source(range(1)).data[0]
            if data is not None and isinstance(answer := self._answer(role, data), Answer):
                self.answers[role] = answer

    def _answer(self, role: Role, data: Floats) -> Answer | str | Lost:
        function, ask = self.function(role), partial(answer_to, probe_points(self.planned), data)
        if role == "likelihood" and may_hang(self.planned):
            return self.repeater.in_workers(ask, [function], 1)[0]  # type: ignore[no-any-return]
        if isinstance(answer := ask(function), Answer) and isinstance(function, SessionFunction):
            function.compare_with_files(partial(gives, answer))
        return answer

    def surroundings(self, role: Role, trace: Trace) -> dict[str, str]:
        code = self.code[role]
        folders = [code.folder, *[Path(code.ledger.directory)] * isinstance(code, Function)]
        found = surroundings(folders, trace.programs | code.ledger.activity.programs)
        # The identity holds what matters of these, and they change with the count.
        for own in (self.planned.setup.file, getattr(sys.modules["__main__"], "__file__", None)):
            found.pop(str(own), None)
        return found

    def is_spared(self, role: Role, trace: Trace) -> bool:
        """Whether its surroundings are those in which the stored answers last held."""
        if trace.surroundings is None:
            return False
        vouched = _vouched.get(self.code[role], ())
        return trace.surroundings in vouched or trace.surroundings == digest_of(self.surroundings(role, trace), trace)

    def vouch(self, role: Role, trace: Trace) -> None:
        _vouched.setdefault(self.code[role], set()).add(trace.surroundings)

    def edited_files(self, role: Role, trace: Trace) -> dict[str, str]:
        """What each holds now. Where the code has read a file in this command, that is what counts."""
        activity = self.code[role].ledger.activity
        now = {path: activity.read.get(path) or content_of(path) for path in trace.files.keys() - activity.written}
        return {path: now[path] for path in trace.differing_files(now)}

    def change_since(self, run: Run, roles: Collection[Role]) -> Change | None:
        traces = {role: trace for role, trace in self.traces_of(run).items() if role in roles}
        for role, trace in traces.items():
            if trace.mixture:
                return Change(f"the {role}'s answers have been changing")
            # A file that is gone may be a cache, which the code will make again.
            if edited := [path for path, content in self.edited_files(role, trace).items() if content != ABSENT]:
                return Change.of_files(edited)
        for role, trace in traces.items():
            differs = self._answers_differ(run, role, trace)
            if edited := list(self.edited_files(role, trace)):
                return Change.of_files(edited)
            if differs:
                return Change(f"the {role}'s answers have changed")
        return None

    def _answers_differ(self, run: Run, role: Role, trace: Trace) -> bool:
        if role not in REPEATED and trace.answer is not None:
            return not trace.answer.admits(self._values(run, role, trace.answer))
        # An identity holds some of a model's predictions, which is all that can be known of an earlier release's.
        if role == "model" or is_derived(role) or (role == "simulator" and run.simulation_set_id in self._same_sets):
            return False
        is_spared = not is_cheap(trace) and self.is_spared(role, trace) and not self.edited_files(role, trace)
        if is_spared or not self.may_repeat:
            return False
        if role == "simulator":
            comparison = self.repeater.simulations(run, trace)
            self._same_sets |= set() if comparison.differs else {run.simulation_set_id}
        elif role == "likelihood" and run.name != self.planned.plan.name:
            # Another scenario's fits cannot be repeated here.
            return True
        else:
            is_quick = (trace.seconds or 0) <= _SECONDS_FOR_TWO_FITS
            comparison = self.repeater.fits(run, trace, at_both_ends=is_quick or trace.surroundings is None)
        if not comparison.differs:
            self.scatter[role] = comparison.scatter
        return comparison.differs

    def _values(self, run: Run, role: Role, answer: Answer) -> Floats:
        ask, function = partial(values_at, answer.points, answer.data), self.function(role)
        is_apart = role == "likelihood" and may_hang(self.planned)
        values = self.repeater.in_workers(ask, [function], 1)[0] if is_apart else ask(function)
        if isinstance(values, str | Lost):
            raise Unrepeatable.of(run, values if isinstance(values, str) else values.reason)
        return values
