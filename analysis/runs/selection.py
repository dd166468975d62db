"""A set of runs that are shown together: what to call them, and the findings about them."""

from collections.abc import Iterable, Sequence

from covertrack.analysis.stored_run import RunsLike, StoredRun
from covertrack.tracker.digests import digest
from covertrack.tracker.filenames import file_name
from covertrack.tracker.records.measurements import NEYMAN_CHECK, SHIFTS, Finding
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.findings import StoredFinding, load_findings
from covertrack.tracker.store.runs import RunLike, list_runs


def experiments_of(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(run.experiment for run in runs))


def short_names(runs: Sequence[Run]) -> list[str]:
    """The runs' titles, without the experiment if they share it."""
    shared = len(experiments_of(runs)) == 1
    return [run.title[len(run.experiment) + 1 :] if shared else run.title for run in runs]


def file_stem(runs: Sequence[Run]) -> str:
    """How files about these runs begin."""
    if len(runs) > 1:
        return file_name("+".join(experiments_of(runs)))
    (run,) = runs
    return f"{file_name(run.experiment)}-{file_name(run.scenario)}" + ("" if run.current else f"-run{run.id}")


def _basis(finding: Finding, runs: Iterable[Run]) -> list[Run]:
    """The runs that it rests on. One that made fits of its own lists the identities of their scenarios."""
    about = {*finding.values.get("about", ()), finding.inputs.get("identity")}
    return [run for run in runs if run.id in finding.run_ids or run.identity in about]


def superseded_basis(finding: Finding, runs: Iterable[Run]) -> list[Run]:
    return [run for run in _basis(finding, runs) if not run.current]


def findings_about(runs: Sequence[StoredRun]) -> list[StoredFinding]:
    """Those that rest on any of the runs, and on no superseded run besides.

    Of a question asked again after more simulations, only the last answer.
    """
    findings, numbers = load_findings(runs[0].store), {run.id for run in runs}
    others = [run for run in list_runs(runs[0].store, superseded=True) if run.id not in numbers] if findings else []
    latest = {
        digest(each.finding.kind, each.finding.kind == NEYMAN_CHECK or each.finding.inputs, each.finding.run_ids): each
        for each in findings
        if _basis(each.finding, runs) and not superseded_basis(each.finding, others)
    }
    return list(latest.values())


def shifts_without_runs(store: Store, references: RunsLike) -> list[StoredFinding]:
    """Those of one named experiment, if it has not been run."""
    name, *others = [references] if isinstance(references, RunLike) else list(references) or [""]
    found = [each for each in load_findings(store, SHIFTS) if each.finding.inputs["experiment"] == name]
    return found if found and not others and not list_runs(store, str(name)) else []
