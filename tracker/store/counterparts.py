"""Where another store's run belongs in this one: with a run of the same settings, if the same code made both."""

from dataclasses import replace

from covertrack.tracker.records.runs import Run
from covertrack.tracker.records.simulations import SimulationSet
from covertrack.tracker.records.traces import Traces, family_of, unused_edition
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.runs import runs_named, runs_using
from covertrack.tracker.store.simulations import set_of, sets_of_family
from covertrack.tracker.store.traces import changing_traces, load_traces


def counterpart(source: Store, target: Store, theirs: Run, traces: Traces) -> tuple[str, SimulationSet | None]:
    """The identity and the simulations that it takes in the target."""
    offered = None if theirs.simulation_set_id is None else set_of(source, theirs)
    namesakes = runs_named(target, theirs.experiment, theirs.scenario)
    # With no traces, nothing but its identity speaks for a run.
    same = family_of if traces else str
    alike = [run for run in namesakes if same(run.identity) == same(theirs.identity)]
    for ours in sorted(alike, key=lambda run: (run.identity != theirs.identity, not run.current)):
        if _agree(load_traces(target, ours), traces):
            return ours.identity, offered and set_of(target, ours)
    identity = unused_edition(theirs.identity, (), {run.identity for run in namesakes})
    return identity, offered and _set_for(target, offered, traces)


def _agree(ours: Traces, theirs: Traces) -> bool:
    return all(ours[role].agrees_with(theirs[role]) for role in ours.keys() & theirs.keys())


def _set_for(target: Store, offered: SimulationSet, traces: Traces) -> SimulationSet:
    if not (shared := {role: trace for role, trace in traces.items() if trace.is_shared}):
        return offered
    sets = sets_of_family(target, family_of(offered.identity))
    users = {identity: runs[0] for identity, set_id in sets.items() if (runs := runs_using(target, set_id))}
    for identity in sorted(users, key=lambda each: each != offered.identity):
        if _agree(load_traces(target, users[identity]), shared):
            return replace(offered, identity=identity)
    return replace(offered, identity=unused_edition(offered.identity, (), users))


def join_traces(target: Store, ours: Run, offered: Traces, *, has_other_work: bool) -> None:
    """Where only one side has a trace, the other's surroundings are unknown, so the next `run` checks."""
    if not offered and not load_traces(target, ours):
        return
    with changing_traces(target, ours) as traces:
        for role in traces.keys() | offered.keys():
            if role in traces and role in offered:
                traces[role] = traces[role].joined(offered[role])
            else:
                alone = traces.get(role) or offered[role]
                traces[role] = replace(alone, surroundings=None) if has_other_work or role in traces else alone
