"""What MLflow shows of the store."""

import logging
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.assessment import up_to_date
from covertrack.analysis.coverage.shortlist import shortlist, shown_parameters
from covertrack.analysis.results.result import Result
from covertrack.analysis.runs.selection import experiments_of, superseded_basis
from covertrack.analysis.runs.sweeps import setting_text, settings_of
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.digests import digest, plain
from covertrack.tracker.mirror.client import Mirror, chosen_address
from covertrack.tracker.mirror.entry import MirrorEntry, MirrorError
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import SUPERSEDED, Measurement
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.arrays import has_posterior
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.findings import StoredFinding, load_findings
from covertrack.tracker.store.opening import StoreLike, open_store, store_path
from covertrack.tracker.store.runs import list_runs

if TYPE_CHECKING:
    from covertrack.tracker.mirror.ui import Site

_log = logging.getLogger(__name__)

# A curve's step is its level in hundredths of a per cent, the smallest unit that holds all 120.
_STEPS_PER_UNIT = 10_000
_READING_CURVES = "\nThe calibration charts show coverage against level: step 6800 is the 68% contour."
_MOST_PASSES = 3
_FINDINGS_EXPERIMENT = "findings"


def mirror_of(store: StoreLike) -> Mirror | None:
    """The folder beside the store, or the server in ``COVERTRACK_MIRROR``, or nothing if that says "off"."""
    address = chosen_address()
    return None if address == "off" else Mirror(store_path(store), address)


def update_mirror(store: Store, runs: Sequence[Run]) -> None:
    """Mirror these runs, those that they superseded, and new findings. A failure here is only a warning."""
    try:
        if (mirror := mirror_of(store)) is None:
            return
        names = {run.name for run in runs}
        # Another process may finish a run while this one publishes its earlier state.
        for _ in range(_MOST_PASSES):
            versions = mirror.versions()
            stored = [run for name in experiments_of(runs) for run in list_runs(store, name, superseded=True)]
            shown = [run for run in stored if run.name in names and (run.current or run.identity in versions)]
            if _publish(mirror, store, versions, shown, load_findings(store)) == (0, 0):
                return
    except MirrorError as error:
        _log.warning("%s", error)


def sync(*, store: StoreLike = None) -> Result:
    """Bring the MLflow mirror up to date with every run and finding in the store."""
    store = open_store(store)
    mirror = mirror_of(store) or Mirror(store.path)
    # First, so that what another process stores and mirrors meanwhile is not taken for a stray.
    versions = mirror.versions()
    runs, findings = list_runs(store, superseded=True), load_findings(store)
    if mirror.server is None:
        mirror.remove(versions.keys() - {run.identity for run in runs} - {each.identity for each in findings})
    n_runs, n_findings = _publish(mirror, store, versions, runs, findings)
    sentence = f"The mirror is up to date: {n_runs} runs and {n_findings} findings were written."
    return Result(words=sentence, content=[{"runs": n_runs, "findings": n_findings}])


def _publish(
    mirror: Mirror, store: Store, versions: Mapping[str, str], runs: Sequence[Run], findings: Sequence[StoredFinding]
) -> tuple[int, int]:
    """Write what the mirror lacks, and return how many runs and findings that was."""
    by_number = {run.id: run for run in list_runs(store, superseded=True)} if findings else {}
    bases = [
        (
            each,
            [by_number[number] for number in each.finding.run_ids],
            not superseded_basis(each.finding, by_number.values()),
        )
        for each in findings
    ]
    stale_runs = [run for run in up_to_date(store, runs) if versions.get(run.identity) != _run_version(run)]
    stale_findings = [pair for pair in bases if versions.get(pair[0].identity) != _finding_version(*pair)]
    if stale_runs or stale_findings:
        mirror.start()
        with tempfile.TemporaryDirectory() as scratch:
            of_runs = (_run_entry(run, Path(scratch, f"run{run.id}")) for run in stale_runs)
            of_findings = (_finding_entry(*pair, Path(scratch, f"finding{pair[0].id}")) for pair in stale_findings)
            mirror.publish(chain(of_runs, of_findings))
    return len(stale_runs), len(stale_findings)


def _run_version(run: StoredRun) -> str:
    state = [
        run.id,
        run.title,
        run.state,
        run.error,
        run.n,
        run.n_requested,
        run.verdict,
        has_posterior(run.store, run),
    ]
    return digest(
        plain([state, vars(run.assessment), run.tags, run.note, run.notes, run.metrics, run.settings, run.labels])
    )


def _run_entry(run: StoredRun, folder: Path) -> MirrorEntry:
    from covertrack.analysis.figures.style import line_style, save_figures
    from covertrack.analysis.output.plotting import run_figures
    from covertrack.analysis.runs.description import show

    description = show(run, store=run.store)
    measurement = measuring.measurement_of(run) if description.coverage else None
    shown = shortlist(run, measurement)
    return MirrorEntry(
        key=run.identity,
        experiment=run.experiment,
        name=run.scenario if run.current else f"{run.scenario} (superseded run {run.id})",
        version=_run_version(run),
        state={"complete": "finished", "partial": "interrupted"}.get(run.state, run.state),
        colour=line_style(run.id - 1)["color"],
        params=settings_of(run),
        tags=run.tags
        | {"run": str(run.id), "verdict": run.verdict or "none"}
        | ({"observed": "outlier"} if run.assessment.outlier else {}),
        metrics=_metrics(run, description.posterior, shown_parameters(run, shown)),
        curves=dict(_curves(run, measurement, shown)) if measurement else {},
        files=save_figures(run_figures(run), folder),
        description=description.summary() + (_READING_CURVES if description.coverage else ""),
    )


def _metrics(run: Run, posterior: Posterior | None, parameters: Sequence[str]) -> dict[str, float]:
    # MLflow orders groups of charts by name, and the calibration curves belong on top.
    kept = {key: value for key, value in run.metrics.items() if key.partition("/")[2] in ("", *parameters)}
    metrics = {f"fits/{key}" if "/" in key else key: value for key, value in kept.items()}
    for key in ("chi2", "log_evidence"):
        if posterior is not None and math.isfinite(value := getattr(posterior.summary, key)[0]):
            metrics[f"observed_{key}"] = value
    return metrics | {"n": run.n, "n_failed": run.n_failed}


def _curves(
    run: StoredRun, measurement: Measurement, shown: Sequence[Region]
) -> Iterator[tuple[str, list[tuple[int, float]]]]:
    for place, curve in enumerate(measurement.curves):
        if curve.parameters in shown:
            # One key for every run's widest marginal lets runs with different parameters overlay.
            is_widest = place == 0 and (len(curve.parameters) > 2 or not run.has_many_marginals)
            name = "joint" if is_widest else " and ".join(curve.parameters)
            steps = (curve.levels * _STEPS_PER_UNIT).round().astype(int).tolist()
            yield f"calibration/{name}", list(zip(steps, curve.coverage.tolist(), strict=True))


def _finding_version(stored: StoredFinding, runs: Sequence[Run], is_current: bool) -> str:
    finding = stored.finding
    return digest(stored.id, finding.title, finding.metrics, finding.values, [run.title for run in runs], is_current)


def _finding_entry(stored: StoredFinding, runs: Sequence[Run], is_current: bool, folder: Path) -> MirrorEntry:
    from covertrack.analysis.figures.registry import finding_figures
    from covertrack.analysis.figures.style import save_figures

    finding = stored.finding
    experiment = runs[0].experiment if runs else finding.inputs.get("experiment")
    return MirrorEntry(
        key=stored.identity,
        experiment=f"{experiment} {_FINDINGS_EXPERIMENT}" if experiment else _FINDINGS_EXPERIMENT,
        name=f"{finding.kind} {stored.id}" + ("" if is_current else " (superseded)"),
        version=_finding_version(stored, runs, is_current),
        state="finished",
        params={key: setting_text(value) for key, value in finding.inputs.items()},
        tags={"kind": finding.kind, "runs": ", ".join(run.title for run in runs)},
        metrics=finding.metrics,
        files=save_figures(finding_figures(finding, is_current), folder),
        description=finding.title if is_current else f"{SUPERSEDED}\n{finding.title}",
    )


@contextmanager
def ui(*, port: int | None = None, store: StoreLike = None) -> Iterator["Site"]:
    """Bring the mirror up to date, and serve MLflow's interface to this user alone until the block ends.

    ``with covertrack.ui() as site:`` gives its links, such as ``site.first_page``.
    """
    from covertrack.tracker.mirror.ui import serve

    store = open_store(store)
    sync(store=store)
    with serve(mirror_of(store) or Mirror(store.path), port) as site:
        yield site
