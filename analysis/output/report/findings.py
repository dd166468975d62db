"""Bayes factors and other findings, as the report shows them."""

from collections.abc import Sequence

from covertrack.analysis.bayes.comparison import bayes_factors
from covertrack.analysis.bayes.missed_peaks import require_no_missed_peak
from covertrack.analysis.bayes.observed import stored_fit
from covertrack.analysis.figures.registry import finding_figures
from covertrack.analysis.figures.style import shortened
from covertrack.analysis.output.report.blocks import Block, Section, Words, gallery, listing
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import cell_text, filled
from covertrack.analysis.runs.selection import superseded_basis
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.errors import FitError, InputError
from covertrack.tracker.records.measurements import NEYMAN_CHECK, SHIFTS, SUPERSEDED, Finding
from covertrack.tracker.store.findings import StoredFinding
from covertrack.tracker.store.runs import find_run

_BAYES_FACTORS = "bayes-factors"
_OF_EVIDENCES = (_BAYES_FACTORS, "evidence", "savage-dickey", "model-average", "calibrated-bayes-factors")
# Past so many, a finding's sentences only repeat its table.
_MOST_SENTENCES = 8
# So many runs are a sweep, not rival models.
_MOST_UNASKED = 12


def bayes_blocks(runs: Sequence[StoredRun], findings: Sequence[StoredFinding]) -> list[Block]:
    """The comparisons that were asked for; or failing any, that of the runs which fitted the first one's data."""
    asked = [each for each in findings if each.finding.kind == _BAYES_FACTORS]
    if asked:
        return [block for each in asked for block in _stored(runs, each)]
    observed = [run for run in runs if run.observed_identity is not None]
    alike = [run for run in observed if run.observed_identity == observed[0].observed_identity]
    if len(alike) > _MOST_UNASKED:
        return []
    fits = [fit for run in alike if (fit := stored_fit(run)) is not None and fit.evidence is not None]
    if len(fits) < 2:
        return []
    try:
        return _shown(bayes_factors(fits).finding())
    except InputError as refusal:
        return [Words(str(refusal), "guide")]
    except FitError as error:
        return [Words(str(error), "warning")]


def shift_blocks(runs: Sequence[StoredRun], findings: Sequence[StoredFinding]) -> list[Block]:
    """The latest, and any earlier ones folded."""
    if not (found := [each for each in reversed(findings) if each.finding.kind == SHIFTS]):
        return []
    earlier = [
        Section(f"finding-{each.id}", f"Earlier: finding {each.id}", _stored(runs, each), True) for each in found[1:]
    ]
    return [*_stored(runs, found[0]), *earlier]


def other_blocks(runs: Sequence[StoredRun], findings: Sequence[StoredFinding]) -> list[Block]:
    return [
        Section(f"finding-{each.id}", each.finding.kind.replace("-", " ").title(), _stored(runs, each))
        for each in findings
        if each.finding.kind not in (_BAYES_FACTORS, NEYMAN_CHECK, SHIFTS)
    ]


def _stored(runs: Sequence[StoredRun], stored: StoredFinding) -> list[Block]:
    finding = stored.finding
    fitted = [StoredRun.of(runs[0].store, find_run(runs[0].store, number)) for number in finding.run_ids]
    basis = ", ".join(run.title for run in fitted) or "fits of its own"
    try:
        # An earlier release may have stored it unchecked.
        require_no_missed_peak(fitted if finding.kind in _OF_EVIDENCES else ())
    except FitError as error:
        return [Words(f"Finding {stored.id} is withheld. {error}", "warning")]
    inputs = {
        key: value
        for key, value in finding.inputs.items()
        if value not in (None, {}, []) and key not in ("fits", "identities")
    }
    given = "".join(f"; {key}: {shortened(cell_text(value), 200)}" for key, value in inputs.items())
    is_current = not superseded_basis(finding, runs)
    return [
        *[Words(SUPERSEDED, "warning")] * (not is_current),
        *_shown(finding, is_current),
        Words(f"Finding {stored.id}, stored {stored.created}, from {basis}{given}.", "guide"),
    ]


def _shown(finding: Finding, is_current: bool = True) -> list[Block]:
    rows = finding.values.get("rows") or [{"quantity": key, "value": each} for key, each in finding.metrics.items()]
    tables = finding.values.get("tables") or [{"title": "", "rows": rows}]
    words, *scenario = finding.title.partition("\n[[scenarios]]\n")
    sentences: list[Block] = [Words(line) for line in words.splitlines() if line]
    if len(sentences) > _MOST_SENTENCES and finding.kind != SHIFTS:
        sentences = [Section(f"{finding.kind}-in-words", "In words", sentences, folded=True)]
    sentences += [Words("".join(scenario).strip(), "code")] * any(scenario)
    listings = [
        block for each in tables for block in listing(filled(each["rows"], each["title"]), Result(content=rows))
    ]
    return [*sentences, *gallery(finding_figures(finding, is_current).items()), *listings]
