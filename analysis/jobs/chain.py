"""What one sampler's output holds, as the `chain` command shows it."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from itertools import filterfalse

from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row, printable
from covertrack.tracker.errors import FitError
from covertrack.tracker.readers.chains import ChainSummary, describe_chain
from covertrack.tracker.readers.chains.discovery import Paths
from covertrack.tracker.records.notes import is_routine
from covertrack.tracker.records.posterior import Evidence

_log = logging.getLogger(__name__)


def chain(paths: Paths, *, burn_in: float | None = None, names: Sequence[str] | None = None) -> Result:
    """The weighted mean and standard deviation of each parameter of one sampler run, and its ln Z.

    ``paths`` is the run's root, its folder or its files. ``burn_in`` is the fraction to drop from the start of each
    Markov chain; by default it is found. ``names`` name the columns where the files do not. Whatever is amiss is
    logged as a warning.
    """
    found = describe_chain(paths, burn_in, names)
    for concern in filter(None, [*filterfalse(is_routine, found.notes), found.failure]):
        _log.warning("Warning: %s", printable(concern))
    files = found.files[0].name if len(found.files) == 1 else f"{len(found.files)} files"
    evidence = found.evidence or _within_cuts(found)
    words = (
        f"{found.rows:,} samples in {files} ({found.format} format); "
        f"worth {found.independent_samples:,.0f} independent ones, or {found.effective_samples:,.0f} by weights alone."
    )
    words = "\n".join([words, *filter(is_routine, found.notes)])
    if evidence:
        error = "" if evidence.error is None else f" +- {evidence.error:.3f}"
        words += f"\nln Z = {evidence.log_evidence:.3f}{error} ({evidence.origin})."
    whole: Row = asdict(found) | {
        "log_evidence": evidence and evidence.log_evidence,
        "log_evidence_error": evidence and evidence.error,
        "log_evidence_origin": evidence and evidence.origin,
    }
    del whole["evidence"], whole["bounds"], whole["prior"]
    return Result(words=words, content=whole["parameters"], json=whole)


def _within_cuts(found: ChainSummary) -> Evidence | None:
    if found.unfinished or not found.prior.uncut_evidence:
        return None
    from covertrack.analysis.bayes.chains import evidence_within_cuts

    try:
        return evidence_within_cuts(found.prior, found.bounds)
    except FitError as error:
        _log.warning("Warning: %s", error)
        return None
