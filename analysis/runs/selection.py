"""A set of runs that are shown together: what to call them, and the findings about them."""

from collections.abc import Sequence

from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.digests import digest
from covertrack.tracker.filenames import file_name
from covertrack.tracker.records.measurements import NEYMAN_CHECK
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.findings import StoredFinding, load_findings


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


def findings_about(runs: Sequence[StoredRun]) -> list[StoredFinding]:
    """Those that rest on any of the runs, or that made fits of their own and list its identity under "about".

    Of a question asked again after more simulations, only the last answer.
    """
    numbers, identities = {run.id for run in runs}, {run.identity for run in runs}
    latest = {
        digest(each.finding.kind, each.finding.kind == NEYMAN_CHECK or each.finding.inputs, each.finding.run_ids): each
        for each in load_findings(runs[0].store)
        if numbers.intersection(each.finding.run_ids) or identities.intersection(each.finding.values.get("about", ()))
    }
    return list(latest.values())
