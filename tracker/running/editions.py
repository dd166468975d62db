"""Which stored run and simulations, among those of the same settings, the user's code may continue."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from covertrack.tracker.experiment.identity import Contents
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.records.runs import Run, RunPlan
from covertrack.tracker.records.simulations import SimulationSet
from covertrack.tracker.records.traces import REPEATED, Role, family_of, unused_edition
from covertrack.tracker.running.checking import Change, Checker
from covertrack.tracker.running.repeating import Repeater
from covertrack.tracker.running.workers import Workers
from covertrack.tracker.store import runs, simulations
from covertrack.tracker.store.connection import Store
from covertrack.tracker.user_code import SessionFunction, function_digest

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Edition:
    """A plan under the identity that it has, or will have, in one store. ``news`` says why it is a new run."""

    plan: RunPlan
    simulation_set: SimulationSet | None
    news: str | None = None


def plan_in(store: Store, planned: PlannedRun) -> RunPlan:
    """The plan under the identity that `run` would give it in this store, as far as that shows without a fit."""
    if not planned.setup.code:
        return planned.plan
    with Workers(1) as workers:
        return edition_of(Checker(planned, Repeater(planned, store, workers), may_repeat=False)).plan


def edition_of(checker: Checker) -> Edition:
    planned, store = checker.planned, checker.repeater.store
    plan, forms = planned.plan, _forms_of(store, planned)
    namesakes = runs.runs_named(store, plan.experiment, plan.scenario)
    alike = [run for run in namesakes if family_of(run.identity) in {each.plan.identity for each in forms}]
    for run in namesakes:
        for role, trace in checker.traces_of(run).items():
            checker.code[role].ledger.activity.written |= trace.written
    checker.probe()
    changes: dict[int, Change] = {}
    for run in sorted(alike, key=lambda run: (not _is_spared(checker, run), not run.current, -run.id)):
        if (change := checker.change_since(run, checker.code)) is None:
            simulation_set = planned.simulation_set and simulations.set_of(store, run)
            return Edition(replace(plan, identity=run.identity), simulation_set)
        changes[run.id] = change
    identity = unused_edition(plan.identity, _contents(checker, checker.code), {run.identity for run in namesakes})
    return Edition(replace(plan, identity=identity), _set_of(checker, forms), _news(plan, namesakes, changes))


def _forms_of(store: Store, planned: PlannedRun) -> list[PlannedRun]:
    """Itself, and the same with its callables known as in release 0.1, whose runs may be in the store."""
    has_callables = any(isinstance(each, SessionFunction) for each in planned.setup.code.values())
    if not has_callables or not runs.list_runs(store, planned.plan.experiment):
        return [planned]
    from covertrack.tracker.inputs.callables import pickle_digest

    def former_digest(function: Any) -> str:
        return pickle_digest(function.given) if isinstance(function, SessionFunction) else function_digest(function)

    setup = planned.setup.changed()
    setup.contents = Contents(former_digest)
    # It spares a call of the simulator.
    setup.n_data = planned.simulation_set.n_data if planned.simulation_set else setup.n_data
    return [planned, replace(planned, setup=setup)]


def _is_spared(checker: Checker, run: Run) -> bool:
    return all(checker.is_spared(role, trace) for role, trace in checker.traces_of(run).items() if role in REPEATED)


def _contents(checker: Checker, roles: Collection[Role]) -> set[str]:
    """Digests of what the code is known to take in, beyond what its settings name."""
    found = set()
    for code in (checker.code[role] for role in roles):
        found |= {content for path, content in code.ledger.activity.inputs.items() if path not in code.named}
        found |= set(code.held.values())
    return found


def _set_of(checker: Checker, forms: list[PlannedRun]) -> SimulationSet | None:
    store, wanted, roles = checker.repeater.store, checker.planned.simulation_set, checker.planned.simulating_code
    if wanted is None or not roles:
        return wanted
    taken = set()
    for family in dict.fromkeys(each.simulation_set.identity for each in forms if each.simulation_set):
        for identity, set_id in simulations.sets_of_family(store, family).items():
            users = runs.runs_using(store, set_id)
            if users and checker.change_since(max(users, key=lambda run: run.n - run.n_failed), roles) is None:
                return simulations.set_of(store, users[0])
            if users or simulations.simulated_numbers(store, set_id):
                taken.add(identity)
    return replace(wanted, identity=unused_edition(wanted.identity, _contents(checker, roles), taken))


def _news(plan: RunPlan, namesakes: list[Run], changes: dict[int, Change]) -> str | None:
    if not namesakes:
        return None
    last = max(namesakes, key=lambda run: (run.current, run.id))
    change = changes.get(last.id)
    if edited := [path for path, content in plan.inputs.items() if last.inputs.get(path, content) != content]:
        change = Change.of_files(edited)
    words = change.words if change else "its settings, its code or a value that the code holds have changed"
    news = f"This is a new run, since {words} after run {last.id}."
    if change and len(changes) > 1 and all(change.files & each.files for each in changes.values()):
        news += " No run can resume while that file keeps changing. If it does not matter, have your code not open it."
    return news
