"""What is stored, handed back as it is: simulations, fits, posteriors and rows."""

import re
from collections import Counter

from covertrack.analysis.coverage.assessment import up_to_date
from covertrack.analysis.results.result import Result
from covertrack.analysis.runs.selection import superseded_basis
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.errors import InputError
from covertrack.tracker.records.measurements import SUPERSEDED
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.records.simulations import Simulations
from covertrack.tracker.store.findings import load_findings
from covertrack.tracker.store.fits import StoredFits, load_fits
from covertrack.tracker.store.opening import StoreLike, open_store
from covertrack.tracker.store.query import read_only_query
from covertrack.tracker.store.runs import RunLike, find_run, list_runs
from covertrack.tracker.store.simulations import load_simulations


def fits(run: RunLike, *, store: StoreLike = None) -> StoredFits:
    """The summary of each simulation's posterior, as arrays."""
    store = open_store(store)
    return load_fits(store, find_run(store, run))


def simulations(run: RunLike, *, numbers: range | None = None, store: StoreLike = None) -> Simulations:
    """A run's data vectors and truths, exactly as they were fitted: all of them, or a range."""
    found = find_run(store := open_store(store), run)
    numbers = range(found.n) if numbers is None else numbers
    if found.simulation_set_id is None or not numbers:
        raise InputError(f"{found.title} has no simulations to give.")
    return load_simulations(store, found.simulation_set_id, numbers)


def posterior(run: RunLike, *, store: StoreLike = None) -> Posterior:
    """The observed data's posterior: its summary, marginal densities and weighted samples."""
    return StoredRun.of(store := open_store(store), find_run(store, run)).required_posterior()


def findings(kind: str | None = None, *, store: StoreLike = None) -> Result:
    """The stored Bayes factors, forecasts and checks, oldest first. One that rests on a superseded run says so."""
    store, rows = open_store(store), []
    runs = up_to_date(store, list_runs(store, superseded=True))
    for each in load_findings(store, kind):
        is_current = not superseded_basis(each.finding, runs)
        title = each.finding.title if is_current else f"{SUPERSEDED} {each.finding.title}"
        rows.append(
            {
                "id": each.id,
                "kind": each.finding.kind,
                "current": is_current,
                "title": title,
                "metrics": each.finding.metrics,
            }
        )
    return Result(content=rows, words="" if rows else "There are none.")


def sql(query: str, *, store: StoreLike = None) -> Result:
    """The rows of one SQL statement, which can only read."""
    store = open_store(store)
    if re.search("measurements|coverage|metrics", query, re.IGNORECASE):
        up_to_date(store, list_runs(store, superseded=True))
    names, values = read_only_query(store, query)
    seen: Counter[str] = Counter()
    for place, name in enumerate(names):
        seen[name] += 1
        names[place] = name if seen[name] == 1 else f"{name}:{seen[name]}"
    rows = [
        {
            name: f"<{len(cell):,} bytes>" if isinstance(cell, bytes) else cell
            for name, cell in zip(names, row, strict=True)
        }
        for row in values
    ]
    return Result(content=rows, words="" if rows else "No rows.")
