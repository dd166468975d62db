"""What MLflow shows of the store."""

import logging
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from covertrack.analysis.results import Rows, cell_text
from covertrack.tracker.digests import digest, plain
from covertrack.tracker.mirror.client import Mirror
from covertrack.tracker.mirror.entry import MirrorEntry, MirrorError
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.arrays import has_posterior
from covertrack.tracker.store.connection import Store, StoreLike, open_store, store_path
from covertrack.tracker.store.findings import StoredFinding, load_findings
from covertrack.tracker.store.runs import find_run, find_runs, list_runs

_log = logging.getLogger(__name__)

# A curve's step is its level in hundredths of a per cent, the smallest unit that holds all 120.
_STEPS_PER_UNIT = 10_000
_FINDINGS_EXPERIMENT = "findings"


def mirror_of(store: StoreLike) -> Mirror | None:
    """The folder beside the store, or the server in ``COVERTRACK_MIRROR``, or nothing if that says "off"."""
    address = os.environ.get("COVERTRACK_MIRROR") or None
    return None if address == "off" else Mirror(store_path(store), address)


def update_mirror(store: Store, runs: Iterable[Run]) -> None:
    """Mirror these runs. The store is the record, so a failure here is only a warning."""
    try:
        if (mirror := mirror_of(store)) is not None:
            _publish_runs(mirror, store, find_runs(store, runs))
    except MirrorError as error:
        _log.warning("The results are stored, but MLflow lacks them: %s Run `covertrack sync` later.", error)


def sync(*, store: StoreLike = None) -> Rows:
    """Bring the MLflow mirror up to date with every run and finding in the store."""
    store = open_store(store)
    mirror = mirror_of(store) or Mirror(store.path)
    n_runs = _publish_runs(mirror, store, list_runs(store, superseded=True))
    versions = mirror.versions()
    entries = [_finding_entry(store, each) for each in load_findings(store)]
    stale = [entry for entry in entries if versions.get(entry.key) != entry.version]
    mirror.publish(stale)
    sentence = f"The mirror is up to date: {n_runs} runs and {len(stale)} findings were written."
    return Rows([{"runs": n_runs, "findings": len(stale)}], sentence)


def _publish_runs(mirror: Mirror, store: Store, runs: list[Run]) -> int:
    versions = mirror.versions()
    stale = [run for run in runs if versions.get(run.identity) != _version(store, run)]
    if stale:
        mirror.start()
    for run in stale:
        with tempfile.TemporaryDirectory() as folder:
            mirror.publish([_run_entry(store, run, Path(folder))])
    return len(stale)


def _version(store: Store, run: Run) -> str:
    shown = [run.title, run.state, run.n, run.verdict, run.tags, run.note, run.metrics, run.settings]
    return digest(plain(shown), has_posterior(store, run))


def _run_entry(store: Store, run: Run, folder: Path) -> MirrorEntry:
    from covertrack.analysis.description import show
    from covertrack.analysis.figures.style import save_figures
    from covertrack.analysis.plotting import run_figures

    description = show(run, store=store)
    curves = {}
    for curve in description.coverage.measurement.curves if description.coverage else ():
        # One key for every run's widest marginal lets runs with different parameters overlay.
        name = "joint" if curve.parameters == run.regions[0] else " and ".join(curve.parameters)
        steps = (curve.levels * _STEPS_PER_UNIT).round().astype(int).tolist()
        curves[f"calibration/{name}"] = list(zip(steps, curve.coverage.tolist(), strict=True))
    observed = description.to_json()["observed"] or {}
    fit = {f"observed_{key}": observed[key] for key in ("chi2", "log_evidence") if observed.get(key) is not None}
    return MirrorEntry(
        key=run.identity,
        experiment=run.experiment,
        name=run.scenario if run.current else f"{run.scenario} (superseded run {run.id})",
        version=_version(store, run),
        state="finished" if run.state == "complete" else run.state,
        params={key: cell_text(value) for key, value in run.settings.items() if value != []},
        tags=run.tags | {"run": str(run.id), "verdict": run.verdict or "none"},
        metrics=run.metrics | fit | {"n": run.n, "n_failed": run.n_failed},
        curves=curves,
        files=save_figures(run_figures(store, run), folder),
        description=description.summary(),
    )


def _finding_entry(store: Store, stored: StoredFinding) -> MirrorEntry:
    finding = stored.finding
    runs = [find_run(store, run_id) for run_id in finding.run_ids]
    return MirrorEntry(
        key=stored.identity,
        experiment=f"{runs[0].experiment} {_FINDINGS_EXPERIMENT}" if runs else _FINDINGS_EXPERIMENT,
        name=f"{finding.kind} {stored.id}",
        version=digest(finding.title, finding.metrics),
        state="finished",
        params={key: cell_text(value) for key, value in finding.inputs.items()},
        tags={"kind": finding.kind, "runs": ", ".join(run.title for run in runs)},
        metrics=finding.metrics,
        description=finding.title,
    )
