"""What one piece of the user's code has done during one command, in this process and in the workers."""

import os
import platform
import uuid
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from covertrack.tracker.digests import digest
from covertrack.tracker.inputs.files import content_of


@dataclass
class Activity:
    """Files are under their absolute paths, with the digests of what they held.

    Attributes
    ----------
    fresh
        Files that appeared or changed in the very call that read them, as a program's output does.
    relative
        Those that the code named relative to the working directory.
    clashes
        Files that it saw with two contents.
    """

    read: dict[str, str] = field(default_factory=dict)
    fresh: dict[str, str] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    relative: set[str] = field(default_factory=set)
    clashes: set[str] = field(default_factory=set)
    programs: set[str] = field(default_factory=set)
    processors: set[str] = field(default_factory=set)
    n_calls: int = 0
    seconds: float = 0.0

    def note(self, path: str, content: str) -> None:
        if self.read.setdefault(path, content) != content:
            self.clashes.add(path)

    def add(self, other: "Activity") -> None:
        for path, content in other.read.items():
            self.note(path, content)
        self.fresh = other.fresh | self.fresh
        for name in ("written", "relative", "clashes", "programs", "processors"):
            getattr(self, name).update(getattr(other, name))
        self.n_calls += other.n_calls
        self.seconds += other.seconds

    @property
    def inputs(self) -> dict[str, str]:
        # A copy, since a model in another thread may be reading more.
        return {path: content for path, content in self.read.copy().items() if path not in self.written}

    def edited(self) -> list[str]:
        """The inputs that no longer hold what was read."""
        return [path for path, content in self.inputs.items() if content_of(path) != content]


@dataclass(eq=False)
class Ledger:
    """Sent to a worker, it becomes an empty one of the same ``token``, whose entries come back with each task."""

    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    directory: str = field(default_factory=os.getcwd)
    activity: Activity = field(default_factory=Activity)

    def __post_init__(self) -> None:
        _by_token.setdefault(self.token, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _branch, (self.token, self.directory)


_by_token: WeakValueDictionary[str, Ledger] = WeakValueDictionary()
_branches: list[Ledger] = []


def _branch(token: str, directory: str) -> Ledger:
    if token not in _by_token:
        _branches.append(Ledger(token, directory))
    return _by_token[token]


@cache
def _processor() -> str:
    """Equal on machines that round alike."""
    return digest(platform.machine(), np.show_config(mode="dicts").get("SIMD Extensions"))[:16]


def take_entries() -> dict[str, Activity]:
    """In a worker: all that is new since the last task, by token."""
    entries = {}
    for ledger in _branches:
        taken, ledger.activity = ledger.activity, Activity()
        entries[ledger.token] = replace(taken, processors={_processor()} if taken.n_calls else set())
    return entries


def add_entries(entries: dict[str, Activity]) -> None:
    for token, activity in entries.items():
        if (ledger := _by_token.get(token)) is not None:
            ledger.activity.add(activity)
