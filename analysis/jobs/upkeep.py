"""Looking after the store: checking, backing up, merging and deleting."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Row
from covertrack.analysis.stored_run import RunsLike
from covertrack.tracker.errors import InputError, StoreError
from covertrack.tracker.mirror.entry import MirrorError
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.backup import back_up
from covertrack.tracker.store.check import Problem, problems_in
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.delete import delete_runs, dependents_of
from covertrack.tracker.store.merge import MergedStore, merge_store
from covertrack.tracker.store.opening import StoreLike, open_store, store_path
from covertrack.tracker.store.runs import RunLike, find_runs, list_runs

PathLike = str | os.PathLike[str]

_log = logging.getLogger(__name__)


def _counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


@dataclass(frozen=True, kw_only=True)
class StoreCheck(Result):
    problems: tuple[Problem, ...]
    is_sound: bool


def check_store(*, store: StoreLike = None) -> StoreCheck:
    """Read the whole store and verify its structure, checksums and counts."""
    try:
        opened = open_store(store)
    except StoreError as error:
        problems: tuple[Problem, ...] = (("the file", str(error.__cause__ or error)),)
    else:
        problems = tuple(problems_in(opened))
    path, rows = store_path(store), [{"place": place, "problem": problem} for place, problem in problems]
    advice = "Restore a backup, or delete the runs named here and run their files again."
    words = f"{path} has {_counted(len(rows), 'problem')}. {advice}" if rows else f"{path} is sound."
    json = {"store": path, "sound": not rows, "problems": rows}
    return StoreCheck(words=words, content=rows, json=json, problems=problems, is_sound=not rows)


def backup(destination: PathLike | None = None, *, store: StoreLike = None) -> Path:
    """Copy the store to a new file, or to a dated one in a folder, by default its own. Safe during a run."""
    return back_up(open_store(store), None if destination is None else Path(destination))


@dataclass(frozen=True, kw_only=True)
class Merge(Result):
    """What each source added, and its conflicts."""

    conflicts: list[str]


def _merge_result(target: Store, sources: dict[Path, MergedStore]) -> Merge:
    rows: list[Row] = []
    conflicts = []
    for path, merged in sources.items():
        own = [*(f"{run.title}: {each}" for run in merged.runs for each in run.conflicts), *merged.finding_conflicts]
        conflicts += [f"{path}: {each}" for each in own]
        new = {"new_runs": sum(run.is_new for run in merged.runs), "new_fits": sum(run.n_fits for run in merged.runs)}
        rows.append({"store": path, **new, "new_findings": merged.n_findings, "conflicts": len(own)})
    runs, fits, findings = (_counted(sum(row[f"new_{key}s"] for row in rows), key) for key in ("run", "fit", "finding"))
    lines = [f"{target.path} gained {runs}, {fits} and {findings}.", *(f"Conflict in {each}." for each in conflicts)]
    return Merge(
        words="\n".join(lines), content=rows, json={"stores": rows, "conflicts": conflicts}, conflicts=conflicts
    )


def merge(sources: PathLike | Iterable[PathLike], *, store: StoreLike = None) -> Merge:
    """Add the runs, fits and findings of other stores to this one, which is made if need be.

    Repeating it adds nothing twice. Where the stores disagree, this one is left as it is and the result says so.
    """
    from covertrack.analysis.coverage.assessment import assessed, up_to_date

    paths = dict.fromkeys(map(store_path, [sources] if isinstance(sources, str | os.PathLike) else sources))
    opened = [open_store(path) for path in paths if path != store_path(store)]
    if not opened:
        raise InputError(f"Name at least one store other than {store_path(store)} to merge into it.")
    target = open_store(store, create=True)
    # First, so that no measurement by earlier rules is taken to belong to an assessment that arrives.
    up_to_date(target, list_runs(target, superseded=True))
    merged = {source.path: _merge_one(target, source) for source in opened}
    touched = {each.run.id: each.run for result in merged.values() for each in result.runs if each.run is not None}
    for run in touched.values():
        if run.state == "complete":
            assessed(target, run)
    return _merge_result(target, merged)


def _merge_one(target: Store, source: Store) -> MergedStore:
    try:
        return merge_store(target, source)
    except StoreError as error:
        raise StoreError(f"Merging {source.path} stopped. {error}") from error


@dataclass(frozen=True, kw_only=True)
class Deletion(Result):
    """Runs that were deleted or, unless ``done``, that would be."""

    runs: tuple[Run, ...]
    done: bool


def delete(runs: RunsLike, *, superseded: bool = False, dry_run: bool = False, store: StoreLike = None) -> Deletion:
    """Delete runs, the findings that rest on them, and the simulations that no other run uses.

    Parameters
    ----------
    superseded : delete instead the earlier runs under these names, which edits have replaced.
    dry_run : only say what would be deleted.
    """
    store = open_store(store)
    found = _runs_to_delete(store, [runs] if isinstance(runs, RunLike) else list(runs), superseded)
    gone = dependents_of(store, found) if dry_run else delete_runs(store, found)
    if not dry_run:
        _remove_from_mirror(store, [*(run.identity for run in found), *gone.finding_identities])
    words = (
        f"{'This deletes' if dry_run else 'Deleted'} {_counted(len(found), 'run')}, "
        f"{_counted(gone.n_simulations, 'simulation')} and {_counted(len(gone.finding_identities), 'finding')}."
    )
    words += f" Kept for other runs: {_counted(gone.n_simulations_kept, 'simulation')}." * bool(gone.n_simulations_kept)
    rows = [{"id": run.id, "run": run.title, "n": run.n, "deleted": not dry_run} for run in found]
    return Deletion(words=words, content=rows, runs=tuple(found), done=not dry_run)


def _runs_to_delete(store: Store, references: list[RunLike], superseded: bool) -> list[Run]:
    """An experiment's name stands for all that it ever ran."""
    stored = list_runs(store, superseded=True)
    experiments = {run.experiment for run in stored}.intersection(each for each in references if isinstance(each, str))
    others = [each for each in references if not (isinstance(each, str) and each in experiments)]
    ids = {run.id for run in find_runs(store, others)} if others or not experiments else set()
    found = [run for run in stored if run.id in ids or run.experiment in experiments]
    names = {run.name for run in found}
    return [run for run in stored if run.name in names and not run.current] if superseded else found


def _remove_from_mirror(store: Store, keys: list[str]) -> None:
    from covertrack.analysis.jobs.sync import mirror_of

    try:
        if (mirror := mirror_of(store)) is not None:
            mirror.remove(keys)
    except MirrorError as error:
        _log.warning("MLflow still shows the deleted runs. %s", error)
