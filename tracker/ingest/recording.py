"""Adding mocks to a run, so that each counts once however often it is offered."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError
from covertrack.tracker.ingest.missing import Held, Listing, Reconciled, arrived
from covertrack.tracker.ingest.mocks import MeasuredMock, MeasureJob, Offered
from covertrack.tracker.ingest.planning import is_of_another_method
from covertrack.tracker.progress import progress_bar
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.records.runs import Run, RunPlan
from covertrack.tracker.records.simulations import SimulationSet
from covertrack.tracker.running.tasks import Lost
from covertrack.tracker.running.workers import Workers
from covertrack.tracker.store import arrays, runs
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.fits import load_fits
from covertrack.tracker.store.locks import holding, run_lock
from covertrack.tracker.store.mocks import Mock, add_mocks, load_mocks
from covertrack.tracker.store.simulations import load_truths, register_set

_log = logging.getLogger(__name__)

_SECONDS_PER_COMMIT = 0.5
# Processes take a second to start, which fewer contours than this do not repay.
_CONTOURS_FOR_PROCESSES = 1000

_OTHER_SETTINGS = "%s had other settings or truths. Its mocks stay apart, as run %d."
_OTHER_METHOD = (
    "%s was ingested by another version of covertrack, which measured mocks differently. Those results stay apart, "
    "as run %d. The new run holds only what is offered from now on, so offer all its mocks and its observed chain."
)

Measuring = Iterator[tuple[Offered, MeasuredMock]]


@dataclass(frozen=True)
class Recorded:
    """What became of the mocks offered. ``replaced`` ones had changed since they were stored.

    ``missing`` counts the rows of a table that were newly recorded as failed, for want of a chain.
    """

    run: Run
    added: int
    known: int
    replaced: int
    missing: int


@dataclass(frozen=True)
class _History:
    """The mocks of the latest run with the same name and settings."""

    run: Run | None = None
    mocks: list[Mock] = field(default_factory=list)
    failures: Mapping[int, str] = field(default_factory=dict)
    truths: Floats = field(default_factory=lambda: np.empty((0, 0)))

    @classmethod
    def of(cls, store: Store, plan: RunPlan) -> "_History":
        named = [run for run in runs.list_runs(store, plan.experiment, superseded=True) if run.name == plan.name]
        # A successor that was stopped before it took over the mocks has none.
        alike = [run for run in named if run.identity.startswith(plan.identity) and run.n]
        for run in named:
            if run.current and not run.identity.startswith(plan.identity):
                _log.warning(_OTHER_METHOD if is_of_another_method(run) else _OTHER_SETTINGS, plan.name, run.id)
        if not alike:
            return cls()
        mocks = load_mocks(store, run := alike[-1])
        truths = np.column_stack(list(load_truths(store, run, np.arange(len(mocks))).values()))
        return cls(run, mocks, load_fits(store, run, ()).fits.failures, truths)

    @cached_property
    def keys(self) -> list[str]:
        """A stored digest is the mock's key, then its entry in a table of truths."""
        return [mock.digest.partition("@")[0] for mock in self.mocks]

    def reconciled(self, offered: Sequence[Offered], listing: Listing | None, plan: RunPlan) -> Reconciled:
        known = _keys_of(offered) if self.mocks else set()
        held = [
            Held(
                mock.label,
                mock.digest.partition("@")[2],
                self.truths[row],
                self.failures.get(row),
                self.keys[row] in known,
            )
            for row, mock in enumerate(self.mocks)
        ]
        if listing is None:
            return arrived(held, offered)
        observed = plan.settings.get("observed") or (self.run.settings.get("observed") if self.run else None)
        return listing.reconciled(held, offered, observed)

    def outdated(self, offered: Sequence[Offered], on_disk: bool) -> list[int]:
        """Mocks that have another truth or other side files now, or whose chain has grown or been run again."""
        if not self.mocks:
            return []
        keys = _keys_of(offered)
        samples = {key.rpartition(":")[2] for key in keys}
        places = {mock.label for mock in offered if on_disk}
        aliases = {alias for mock in offered for alias in mock.aliases}
        return [
            row
            for row, mock in enumerate(self.mocks)
            if self.keys[row] not in keys
            and (
                mock.label in places
                or self.keys[row].rpartition(":")[2] in samples
                or (row in self.failures and mock.label in aliases)
            )
        ]

    def recovered(self, offered: Sequence[Offered], job: MeasureJob, workers: Workers) -> list[int]:
        """Failed mocks that succeed now though they have not changed, as after a worker ran out of memory."""
        rows = {self.keys[row]: row for row in self.failures}
        again = [mock for mock in offered if rows and _key(mock, failed=True) in rows]
        outcomes = _in_order(job, again, workers) if again else ()
        return [rows[_key(mock, failed=True)] for mock, outcome in outcomes if not outcome.fits.failures]


def _key(mock: Offered, failed: bool = False) -> str:
    """Chains that broke alike, as by writing only a header, are still different mocks."""
    content, samples = (digest(each, mock.label) if failed else each for each in (mock.content, mock.samples))
    return f"{content}:{digest(mock.truth, mock.log_posterior, mock.context)[:16]}:{samples[:32]}"


def _keys_of(offered: Sequence[Offered]) -> set[str]:
    return {key for mock in offered for key in (_key(mock), _key(mock, failed=True))}


def _changes(
    history: _History,
    plan: RunPlan,
    offered: Sequence[Offered],
    listing: Listing | None,
    job: MeasureJob,
    workers: Workers,
) -> tuple[list[int], list[Offered], list[Offered]]:
    """The mocks to replace, those offered that count, and those that are listed but missing."""
    changed = history.outdated(offered, on_disk=plan.source == "chains")
    listed = history.reconciled(offered, listing, plan)
    rerun = {row: entry for row, entry in listed.rerun.items() if row not in changed}
    entries = set(rerun.values())
    elsewhere = [mock for mock in offered if mock.entry in entries]
    # A broken chain in another place does not take that of a good one.
    outcomes = _in_order(job, elsewhere, workers) if elsewhere else ()
    broken = {mock.entry for mock, outcome in outcomes if outcome.fits.failures}
    changed += [row for row, entry in rerun.items() if entry not in broken]
    outdated = sorted({*changed, *listed.outdated, *history.recovered(offered, job, workers)})
    return outdated, [mock for mock in offered if mock.entry not in broken], listed.missing


def record(
    plan: RunPlan,
    job: MeasureJob,
    offered: Sequence[Offered],
    listing: Listing | None,
    observed: Posterior | None,
    workers: Workers,
    progress: bool,
    store: Store,
) -> Recorded:
    """Measure and commit the mocks that the run lacks. If any has changed, a successor takes the run's name."""
    with holding(store, run_lock(f"ingest-{plan.identity}")):
        history = _History.of(store, plan)
        outdated, wanted, missing = _changes(history, plan, offered, listing, job, workers)
        kept = np.setdiff1d(np.arange(len(history.mocks)), outdated)
        keys = {history.keys[row] for row in kept}
        new = [mock for mock in wanted if not keys or keys.isdisjoint(_keys_of([mock]))] + missing
        measuring = _in_order(job, new, workers)
        if history.run is None:
            measuring = _once_any_is_readable(measuring)
        plan = _continued(plan, history.run, [history.mocks[row].digest for row in outdated], observed)
        set_id = register_set(store, SimulationSet(plan.identity, plan.parameters, 0))
        with runs.working_on(store, plan, set_id, len(kept) + len(new)) as run:
            if history.run is not None and history.run.id != run.id:
                _take_over(store, run, history, kept)
            if observed is not None:
                arrays.save_posterior(store, run, observed)
            with progress_bar(f"Reading {plan.name}", len(new), progress) as advance:
                contents = {key.partition(":")[0] for key in keys}
                for batch in _batches(measuring):
                    _commit(store, run, batch, contents)
                    advance(len(batch))
        run = runs.find_run(store, run)
        if run.n != run.n_requested:
            # Copies were found among the chains.
            with runs.working_on(store, plan, set_id, run.n):
                pass
    added = run.n - len(kept) - len(missing)
    return Recorded(runs.find_run(store, run), added, len(offered) - added, min(len(outdated), added), len(missing))


def _continued(plan: RunPlan, previous: Run | None, outdated: list[str], observed: Posterior | None) -> RunPlan:
    if previous is None:
        return plan
    identity = f"{plan.identity}-{digest(previous.identity, outdated)[:16]}" if outdated else previous.identity
    if observed is None:
        return replace(
            plan, identity=identity, settings=previous.settings, inputs=previous.inputs, notes=previous.notes
        )
    if previous.inputs and set(previous.inputs.values()) != set(plan.inputs.values()):
        # Results that rest on the earlier observed posterior keep it.
        identity = f"{plan.identity}-{digest(identity, plan.inputs)[:16]}"
    return replace(plan, identity=identity)


def _take_over(store: Store, run: Run, history: _History, rows: Integers) -> None:
    assert history.run is not None
    if (posterior := arrays.load_posterior(store, history.run)) is not None:
        arrays.save_posterior(store, run, posterior)
    if len(rows):
        fits = load_fits(store, history.run).fits.take(rows)
        add_mocks(store, run, [history.mocks[row] for row in rows], history.truths[rows], fits)


def _in_order(job: MeasureJob, mocks: Sequence[Offered], workers: Workers) -> Measuring:
    """Outcomes in the order offered, whichever finishes first."""
    in_threads = workers.count == 1 or len(mocks) * len(job.regions) < _CONTOURS_FOR_PROCESSES
    waiting: dict[int, MeasuredMock] = {}
    row = 0
    for batch in workers.map(job, enumerate(mocks), in_threads=in_threads):
        waiting |= {
            key: MeasuredMock(job.failed(each.reason)) if isinstance(each, Lost) else each for key, each in batch
        }
        while row in waiting:
            yield mocks[row], waiting.pop(row)
            row += 1


def _once_any_is_readable(measuring: Measuring) -> Measuring:
    """If no chain can be read the fault is likely in the request, and then no run is made."""
    first = []
    for mock, outcome in measuring:
        first.append((mock, outcome))
        if not outcome.unreadable:
            return chain(first, measuring)
    raise InputError(first[0][1].fits.failures[0])


def _batches(measuring: Measuring) -> Iterator[list[tuple[Offered, MeasuredMock]]]:
    batch, committed = [], time.monotonic()
    for each in measuring:
        batch.append(each)
        if time.monotonic() - committed > _SECONDS_PER_COMMIT:
            yield batch
            batch, committed = [], time.monotonic()
    yield batch


def _commit(store: Store, run: Run, batch: list[tuple[Offered, MeasuredMock]], contents: set[str]) -> None:
    mocks, truths, fits = [], [], []
    for mock, outcome in batch:
        key = _key(mock, failed=bool(outcome.fits.failures))
        content = key.partition(":")[0]
        # A copy that lacks its side files fails, and is a copy all the same.
        if content in contents or mock.content in contents:
            _log.warning("%s is a copy of another mock, and counts once.", mock.label)
            continue
        contents.add(content)
        mocks.append(Mock(mock.label, f"{key}@{mock.entry}", outcome.notes))
        truths.append(mock.truth)
        fits.append(outcome.fits)
    if mocks:
        add_mocks(store, run, mocks, np.array(truths), Fits.join(fits))
