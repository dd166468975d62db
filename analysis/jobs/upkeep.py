"""Looking after the store: checking, backing up, merging and deleting."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from covertrack.analysis.results.result import Result, Row
from covertrack.tracker.errors import InputError, StoreError
from covertrack.tracker.mirror.entry import MirrorError
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.backup import back_up
from covertrack.tracker.store.check import Problem, problems_in
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.delete import Dependents, delete_runs, dependents_of
from covertrack.tracker.store.merge import MergedStore, merge_store
from covertrack.tracker.store.opening import StoreLike, open_store, store_path
from covertrack.tracker.store.runs import RunLike, find_runs, list_runs

PathLike = str | os.PathLike[str]

_log = logging.getLogger(__name__)


def _counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


@dataclass(frozen=True)
class StoreCheck(Result):
    path: Path
    problems: tuple[Problem, ...]

    @property
    def is_sound(self) -> bool:
        return not self.problems

    def summary(self) -> str:
        if self.is_sound:
            return f"{self.path} is sound."
        return (
            f"{self.path} has {_counted(len(self.problems), 'problem')}. "
            "Restore a backup, or delete the runs named here and run their files again."
        )

    def rows(self) -> list[Row]:
        return [{"place": place, "problem": problem} for place, problem in self.problems]

    def to_json(self) -> Row:
        return {"store": str(self.path), "sound": self.is_sound, "problems": self.rows()}


def check_store(*, store: StoreLike = None) -> StoreCheck:
    """Read the whole store and verify its structure, checksums and counts."""
    try:
        store = open_store(store)
    except StoreError as error:
        return StoreCheck(store_path(store), (("the file", str(error.__cause__ or error)),))
    return StoreCheck(store.path, tuple(problems_in(store)))


def backup(destination: PathLike | None = None, *, store: StoreLike = None) -> Path:
    """Copy the store to a new file, or to a dated one in a folder, by default its own. Safe during a run."""
    return back_up(open_store(store), None if destination is None else Path(destination))


@dataclass(frozen=True)
class Merge(Result):
    """What each source added, and its conflicts."""

    path: Path
    sources: dict[Path, MergedStore]

    @property
    def conflicts(self) -> list[str]:
        return [
            f"{path}: {conflict}"
            for path, merged in self.sources.items()
            for conflict in [
                *(f"{run.title}: {each}" for run in merged.runs for each in run.conflicts),
                *merged.finding_conflicts,
            ]
        ]

    def summary(self) -> str:
        totals = {key: sum(row[f"new_{key}s"] for row in self.rows()) for key in ("run", "fit", "finding")}
        runs, fits, findings = (_counted(n, noun) for noun, n in totals.items())
        lines = [f"{self.path} gained {runs}, {fits} and {findings}."]
        return "\n".join(lines + [f"Conflict in {conflict}." for conflict in self.conflicts])

    def rows(self) -> list[Row]:
        return [
            {
                "store": str(path),
                "new_runs": sum(run.is_new for run in merged.runs),
                "new_fits": sum(run.n_fits for run in merged.runs),
                "new_findings": merged.n_findings,
                "conflicts": sum(len(run.conflicts) for run in merged.runs) + len(merged.finding_conflicts),
            }
            for path, merged in self.sources.items()
        ]

    def to_json(self) -> Row:
        return {"stores": self.rows(), "conflicts": self.conflicts}


def merge(sources: PathLike | Iterable[PathLike], *, store: StoreLike = None) -> Merge:
    """Add the runs, fits and findings of other stores to this one, which is made if need be.

    Repeating it adds nothing twice. Where the stores disagree, this one is left as it is and the result says so.
    """
    from covertrack.analysis.coverage.measuring import record_measurement

    paths = dict.fromkeys(map(store_path, [sources] if isinstance(sources, str | os.PathLike) else sources))
    opened = [open_store(path) for path in paths if path != store_path(store)]
    if not opened:
        raise InputError(f"Name at least one store other than {store_path(store)} to merge into it.")
    target = open_store(store, create=True)
    merged = {source.path: _merge_one(target, source) for source in opened}
    touched = {each.run.id: each.run for result in merged.values() for each in result.runs if each.run is not None}
    for run in touched.values():
        if run.state == "complete":
            record_measurement(target, run)
    return Merge(target.path, merged)


def _merge_one(target: Store, source: Store) -> MergedStore:
    try:
        return merge_store(target, source)
    except StoreError as error:
        raise StoreError(f"Merging {source.path} stopped. {error}") from error


@dataclass(frozen=True)
class Deletion(Result):
    """Runs that were deleted or, unless ``done``, that would be."""

    runs: tuple[Run, ...]
    dependents: Dependents
    done: bool

    def summary(self) -> str:
        gone = self.dependents
        sentence = (
            f"{'Deleted' if self.done else 'This deletes'} {_counted(len(self.runs), 'run')}, "
            f"{_counted(gone.n_simulations, 'simulation')} and {_counted(len(gone.finding_identities), 'finding')}."
        )
        kept = f" Kept for other runs: {_counted(gone.n_simulations_kept, 'simulation')}."
        return sentence + (kept if gone.n_simulations_kept else "")

    def rows(self) -> list[Row]:
        return [{"id": run.id, "run": run.title, "n": run.n, "deleted": self.done} for run in self.runs]


def delete(
    runs: RunLike | Iterable[RunLike], *, superseded: bool = False, dry_run: bool = False, store: StoreLike = None
) -> Deletion:
    """Delete runs, the findings that rest on them, and the simulations that no other run uses.

    Parameters
    ----------
    superseded : delete instead the earlier runs under these names, which edits have replaced.
    dry_run : only say what would be deleted.
    """
    store = open_store(store)
    found = _runs_to_delete(store, [runs] if isinstance(runs, RunLike) else list(runs), superseded)
    if dry_run:
        return Deletion(tuple(found), dependents_of(store, found), done=False)
    gone = delete_runs(store, found)
    _remove_from_mirror(store, [*(run.identity for run in found), *gone.finding_identities])
    return Deletion(tuple(found), gone, done=True)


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
