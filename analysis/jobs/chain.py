"""What one sampler's output holds, as the `chain` command shows it."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from covertrack.analysis.results.result import Result, Row, printable
from covertrack.tracker.digests import plain
from covertrack.tracker.readers.chains import ChainSummary, describe_chain
from covertrack.tracker.readers.chains.discovery import Paths

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChainReport(Result):
    """One row for each parameter, under the chain's format, size and evidence."""

    chain: ChainSummary

    def summary(self) -> str:
        chain, evidence = self.chain, self.chain.evidence
        files = chain.files[0].name if len(chain.files) == 1 else f"{len(chain.files)} files"
        lines = [
            f"{chain.rows:,} samples in {files} ({chain.format} format); "
            f"by their weights alone, {chain.effective_samples:,.0f} effective."
        ]
        if evidence:
            error = "" if evidence.error is None else f" +- {evidence.error:.3f}"
            lines.append(f"ln Z = {evidence.log_evidence:.3f}{error} ({evidence.origin}).")
        return "\n".join(lines)

    def rows(self) -> list[Row]:
        return [asdict(parameter) for parameter in self.chain.parameters]

    def to_json(self) -> Any:
        chain, evidence = self.chain, self.chain.evidence
        return plain(
            {
                "format": chain.format,
                "files": [str(path) for path in chain.files],
                "rows": chain.rows,
                "sum_of_weights": chain.sum_of_weights,
                "effective_samples": chain.effective_samples,
                "parameters": self.rows(),
                "log_evidence": evidence and evidence.log_evidence,
                "log_evidence_error": evidence and evidence.error,
                "log_evidence_origin": evidence and evidence.origin,
                "unfinished": chain.unfinished,
                "notes": chain.notes,
            }
        )


def chain(paths: Paths, *, burn_in: float | None = None, names: Sequence[str] | None = None) -> ChainReport:
    """The weighted mean and standard deviation of each parameter of one sampler run, and its ln Z.

    ``paths`` is the run's root, its folder or its files. ``burn_in`` is the fraction to drop from the start of each
    Markov chain. ``names`` name the columns where the files do not. Notes on the reading are logged as warnings.
    """
    summary = describe_chain(paths, burn_in, names)
    for note in summary.notes:
        _log.warning("Warning: %s", printable(note))
    return ChainReport(summary)
