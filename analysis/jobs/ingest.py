"""A run from chains on disk or samples in memory."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from covertrack.analysis.coverage.assessment import assessed
from covertrack.analysis.coverage.curves import Coverage, coverage
from covertrack.analysis.coverage.health import Health
from covertrack.analysis.jobs.sync import mirror_of, update_mirror
from covertrack.analysis.levels import HEADLINE_LEVELS
from covertrack.analysis.results.tables import Row
from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import FitError, InputError
from covertrack.tracker.inference.samples.arrays import numbers, settled_samples
from covertrack.tracker.inference.samples.summary import posterior_of
from covertrack.tracker.ingest.arrays import InMemory, read_arrays
from covertrack.tracker.ingest.chains import ChainReader, content_of, injected_truths
from covertrack.tracker.ingest.measured import Measured
from covertrack.tracker.ingest.missing import Listing
from covertrack.tracker.ingest.mocks import MeasureJob, Offered
from covertrack.tracker.ingest.planning import plan_of
from covertrack.tracker.ingest.recording import record
from covertrack.tracker.ingest.truths import TruthTable
from covertrack.tracker.markov.settling import checked_burn_in
from covertrack.tracker.readers.chains import ChainSource, find_chain, find_chains, side_digest
from covertrack.tracker.readers.chains.discovery import Paths
from covertrack.tracker.records.posterior import Posterior, Samples
from covertrack.tracker.records.runs import RunPlan
from covertrack.tracker.running.workers import Workers
from covertrack.tracker.store.opening import StoreLike, open_store

_log = logging.getLogger(__name__)

_ONE_OR_TABLE = "Give either one truth for all mocks, as in --truth a=1,b=2, or a table with --truths."


@dataclass(frozen=True, kw_only=True)
class Ingestion(Coverage):
    """The run's coverage, and how many mocks were measured, were there already, or replaced an earlier version."""

    added: int
    known: int
    replaced: int


def ingest(
    run: str,
    chains: Paths,
    *,
    truth: Mapping[str, float] | None = None,
    truths: Path | str | None = None,
    from_prior: bool = False,
    independent: bool = False,
    observed: Paths | None = None,
    burn_in: float | None = None,
    derived: Mapping[str, str] | None = None,
    params: Sequence[str] | None = None,
    names: Sequence[str] | None = None,
    workers: int | None = None,
    mirror: bool = True,
    progress: bool = False,
    store: StoreLike = None,
) -> Ingestion:
    """Make or extend a run from the chains of mocks, and measure its coverage.

    Parameters
    ----------
    run : EXPERIMENT/SCENARIO.
    chains : folders, roots, files or patterns.
    truth : the values that all mocks were made with. bilby's results need none, if they hold their injected values.
    truths : or else a table with a row for each mock: its chain, its truths and, optionally, ``log_posterior``.
        A row with no chain is a failed fit until its chain is ingested.
    from_prior : the table's truths were drawn from the prior that the chains assume.
    independent : the mocks have their own noise, though some hold the same data, as small counts may.
    observed : the chain of the real data, whose contours are then corrected.
    burn_in : the fraction to drop from the start of each Markov chain. By default it is found; 0 keeps all.
    derived : expressions for further parameters, by name.
    params : those to measure; by default all that have truths.
    names : a name for each column, where the files have none.
    """
    if truth is not None and truths is not None:
        raise InputError(_ONE_OR_TABLE)
    if from_prior and truth is not None:
        raise InputError("Truths drawn from the prior differ from mock to mock. Give them in a table, with --truths.")
    burn_in = checked_burn_in(burn_in)
    real = None if observed is None else find_chain(observed)
    table = None if truths is None else TruthTable(truths, real)
    given = table.columns if table else {name: numbers([value], name) for name, value in (truth or {}).items()}
    sources = _mock_sources(chains, real, truths)
    rows = table.rows_of(sources) if table else np.zeros(len(sources), dtype=np.int64)
    if truth is None and table is None:
        if not any(source.format == "bilby" for source in sources):
            raise InputError(_ONE_OR_TABLE)
        given, rows = injected_truths(sources, params or ()), np.arange(len(sources))
    measured = Measured.of(list(given), derived, params)
    points, reader = measured.truths(given), ChainReader(measured, burn_in, names)
    heights = None if table is None or table.log_posteriors is None else table.log_posteriors[rows]
    joint = () if heights is None else reader.sampled_names(sources)
    settings = {"burn_in": burn_in, "names": list(names or ()), "independent": independent or None}
    plan = plan_of(run, "chains", measured, points, from_prior, joint, settings)
    offered, posterior = reader.offer(sources, points[rows], heights), None
    listing = None if table is None else Listing(table.path, table.keys, points, set(rows.tolist()))
    if listing:
        offered = [replace(mock, entry=listing.entry(row)) for mock, row in zip(offered, rows, strict=True)]
    if real is not None:
        posterior = _posterior(_with_evidence(reader.read_observed(real), real), measured, points, str(real.root))
        content = content_of(real)
        plan = _with_observed(plan, posterior, str(real.root), digest(content, side_digest(real)))
        offered = [mock for mock in offered if mock.content != content]
    return _ingest(plan, measured, offered, listing, posterior, workers, mirror, progress, store)


def ingest_samples(
    run: str,
    samples: Any,
    truths: Any,
    *,
    names: Sequence[str] | None = None,
    mock_axis: int | None = None,
    weights: Any = None,
    log_posteriors: Any = None,
    log_posteriors_at_truths: Any = None,
    from_prior: bool = False,
    independent: bool = False,
    observed: Any = None,
    observed_weights: Any = None,
    observed_log_posteriors: Any = None,
    burn_in: float | None = None,
    derived: Mapping[str, str] | None = None,
    params: Sequence[str] | None = None,
    workers: int | None = None,
    mirror: bool = True,
    progress: bool = False,
    store: StoreLike = None,
) -> Ingestion:
    """Make or extend a run from samples in memory, and measure its coverage. The other options are `ingest`'s.

    Parameters
    ----------
    samples : a list with an array (n_samples, n_names) for each mock, or one array with a further axis of mocks.
    truths : one point, or a row for each mock; or either as a dictionary by name.
    names : of the columns; by default p1, p2, ... Those that a dictionary of truths lacks are marginalised.
    mock_axis : 0, or 1 for the layout of sbi and tarp. It is needed where the truths do not show it.
    weights, log_posteriors : of each sample of each mock.
    log_posteriors_at_truths : one for each mock. With ``log_posteriors`` it gives the joint credibility.
    observed, observed_weights, observed_log_posteriors : samples of the real data's posterior.
    """
    burn_in = checked_burn_in(burn_in)
    arrays = InMemory.of(samples, truths, names, mock_axis, weights, log_posteriors)
    measured = Measured.of(list(arrays.truths), derived, params)
    offered = list(arrays.offer(measured, burn_in, log_posteriors_at_truths))
    points = np.array([mock.truth for mock in offered])
    joint = () if log_posteriors is None else arrays.names
    plan = plan_of(
        run, "arrays", measured, points, from_prior, joint, {"burn_in": burn_in, "independent": independent or None}
    )
    posterior = None
    if observed is not None:
        real = read_arrays("The observed posterior", observed, arrays.names, observed_weights, observed_log_posteriors)
        settled = settled_samples(observed, arrays.names, observed_weights, observed_log_posteriors, burn_in)
        posterior = _posterior(measured.derived.added_to(settled), measured, points, "The observed posterior")
        heights = [] if real.log_posterior is None else [real.log_posterior]
        plan = _with_observed(plan, posterior, "samples in memory", digest(real.values, real.weights, *heights))
    return _ingest(plan, measured, offered, None, posterior, workers, mirror, progress, store)


def _mock_sources(chains: Paths, observed: ChainSource | None, table: Path | str | None) -> list[ChainSource]:
    """The observed chain and the table of truths often lie among the mocks."""
    others = {*(observed.files if observed else ()), *([Path(table).expanduser().absolute()] if table else ())}
    return [source for source in find_chains(chains) if others.isdisjoint(source.files)]


def _with_evidence(samples: Samples, source: ChainSource) -> Samples:
    from covertrack.analysis.bayes.chains import records_its_prior, with_evidence

    return with_evidence(samples, f"No evidence for {source.label}") if records_its_prior(samples) else samples


def _posterior(samples: Samples, measured: Measured, truths: Floats, label: str) -> Posterior:
    try:
        with threadpool_limits(1, "blas"):
            return posterior_of(samples, measured.parameters, truth=truths[0])
    except FitError as error:
        raise InputError(f"{label} cannot be used. {error}") from error


def _with_observed(plan: RunPlan, posterior: Posterior, label: str, content: str) -> RunPlan:
    for note in posterior.samples.notes:
        _log.warning("%s: %s", label, note)
    settings = plan.settings | {"observed": label}
    return replace(plan, settings=settings, inputs={label: content}, notes=posterior.samples.notes)


def _ingest(
    plan: RunPlan,
    measured: Measured,
    offered: list[Offered],
    listing: Listing | None,
    observed: Posterior | None,
    workers: int | None,
    mirror: bool,
    progress: bool,
    store: StoreLike,
) -> Ingestion:
    if not offered:
        raise InputError("There is no chain of a mock, only the observed one.")
    with Workers(workers) as pool, threadpool_limits(1, "blas"):
        store = open_store(store, create=True)
        if mirror and (target := mirror_of(store)) is not None:
            target.start()
        recorded = record(plan, MeasureJob(measured, plan.regions), offered, listing, observed, pool, progress, store)
    run = assessed(store, recorded.run)
    if mirror:
        update_mirror(store, [run])
    found = coverage(run, store=store)
    counts: Row = {"added": recorded.added, "known": recorded.known, "replaced": recorded.replaced}
    held = f"{run.title} holds {run.n:,} mocks: {recorded.added:,} were added"
    held += f", {recorded.replaced:,} of them in place of earlier versions" * bool(recorded.replaced)
    held += f", and {recorded.known:,} were there already" * bool(recorded.known)
    held += f". The table lists {recorded.missing:,} more, with no chain" * bool(recorded.missing)
    words = "\n".join(filter(None, [found.words, f"{held}.", Health.of(run).concerns()]))
    shown = [row for row in found.rows() if row["level"] in HEADLINE_LEVELS]
    json = {
        "run": run.name,
        "n": run.n,
        "n_failed": run.n_failed,
        "verdict": found.verdict,
        **counts,
        "coverage": shown,
    }
    return replace(Ingestion(**vars(found) | counts), words=words, json=json)
