"""The mirror as the rest of covertrack sees it. MLflow itself loads in a helper process."""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Literal

from covertrack.tracker.mirror.address import ServerAddress
from covertrack.tracker.mirror.entry import MirroredRun, MirrorEntry, MirrorError
from covertrack.tracker.mirror.listing import DATABASE_NAME, runs_in
from covertrack.tracker.mirror.process import Request, helper

# Other processes get their turn at the mirror between batches.
_BATCH = 10
# MLflow's tables have generated columns.
_OLDEST_SQLITE = (3, 31)


def chosen_address() -> str | None:
    """What ``COVERTRACK_MIRROR`` says: a server's address, "off", or nothing for a folder beside the store."""
    return os.environ.get("COVERTRACK_MIRROR") or None


def load_ahead() -> None:
    """Have MLflow load on another core while the caller is still starting. It touches no file."""
    if chosen_address() != "off":
        with suppress(OSError):
            helper.start()


class Mirror:
    """MLflow's copy of a store: a folder beside it, or a team's server at `address`.

    Every failure raises `MirrorError`. A server also holds other people's runs, so a key that is
    mirrored there but missing from the store is no reason to remove it.
    """

    def __init__(self, store_path: Path, address: str | None = None) -> None:
        self._store_path = store_path = store_path.resolve()
        self.folder = store_path.with_name(store_path.name.removesuffix(".db") + ".mlflow")
        self.server = ServerAddress.parse(address) if address else None
        self._target = self.server or self.folder

    def start(self) -> None:
        """Have MLflow load, and the mirror open, while the caller does something else. It never fails."""
        with suppress(MirrorError):
            self.make_folder()
            helper.send(Request("prepare", self._target))

    def make_folder(self) -> None:
        """Let no one into a new folder who cannot read the store. The helper reports a failure to make it."""
        if self.server is not None:
            return
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise MirrorError(
                f"MLflow needs SQLite {'.'.join(map(str, _OLDEST_SQLITE))} or newer, and this Python has "
                f"{sqlite3.sqlite_version}. The store is unharmed. Use a Python from conda-forge or uv and run "
                "`covertrack sync`, or set COVERTRACK_MIRROR to off or to a server's address."
            )
        with suppress(OSError):
            access = self._store_path.stat().st_mode & 0o066
            self.folder.mkdir(mode=0o700 | access | (access & 0o044) >> 2)

    def runs(self) -> list[MirroredRun]:
        """The mirrored runs, oldest first."""
        if self.server is not None:
            return list(helper.send(Request("runs", self.server)))
        try:
            return runs_in(self.folder / DATABASE_NAME) or []
        except (OSError, sqlite3.DatabaseError):  # Publishing then names the cause.
            return []

    def versions(self) -> dict[str, str]:
        """The version of each mirrored key. It is empty for one that is half written, or there twice."""
        runs = self.runs()
        copies = Counter(run.key for run in runs)
        return {run.key: run.version if copies[run.key] == 1 else "" for run in runs}

    def publish(self, entries: Iterable[MirrorEntry]) -> None:
        """Create or update one MLflow run for each entry."""
        self._in_batches("publish", map(_portable, entries))

    def remove(self, keys: Iterable[str]) -> None:
        """Delete the runs with these keys, where there are any."""
        self._in_batches("remove", iter(set(keys) & self.versions().keys()))

    def _in_batches(self, action: Literal["publish", "remove"], items: Iterator[object]) -> None:
        while batch := list(islice(items, _BATCH)):
            self.make_folder()
            helper.send(Request(action, self._target, (batch,)))


def _portable(entry: MirrorEntry) -> MirrorEntry:
    """The entry in built-in types and absolute paths, which mean the same in the helper."""
    return replace(
        entry,
        state=str(entry.state),
        params={name: str(value) for name, value in entry.params.items()},
        tags={name: str(value) for name, value in entry.tags.items()},
        metrics={name: float(value) for name, value in entry.metrics.items()},
        curves={name: [(int(step), float(value)) for step, value in points] for name, points in entry.curves.items()},
        files=[file.absolute() for file in entry.files],
    )
