"""What a stored run knows of the user's code that made it, beyond its settings."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import digest

# What a piece of the user's code does: "model", "simulator", "likelihood", "pipeline", or `role_of_derived`.
Role = str
# These are checked by repeating their work. The rest are asked about a few points.
REPEATED: tuple[Role, ...] = ("simulator", "pipeline")

_EDITION_MARK = "+"


def role_of_derived(name: str) -> Role:
    return f"derived {name}"


def is_derived(role: Role) -> bool:
    return role.startswith(role_of_derived(""))


def family_of(identity: str) -> str:
    """The part that the settings decide. Its editions differ in what the user's code read or answered."""
    return identity.partition(_EDITION_MARK)[0]


def unused_edition(identity: str, contents: Collection[str], taken: Collection[str]) -> str:
    """An identity for code that has read files of these digests."""
    family = family_of(identity)
    edition = f"{family}{_EDITION_MARK}{digest(sorted(contents))[:16]}" if contents else identity
    while edition in taken:
        edition = f"{family}{_EDITION_MARK}{digest(edition)[:16]}"
    return edition


@dataclass(frozen=True)
class Answer:
    """What the code gave for one question, kept so that it can be compared without running that code.

    Attributes
    ----------
    points, data
        The question.
    tolerance, wide_tolerance
        How far the values may move on the same kind of processor, and on another.
    """

    points: Floats
    data: Floats
    values: Floats
    tolerance: Floats
    wide_tolerance: Floats

    def admits(self, values: Floats, *, widely: bool = False) -> bool:
        tolerance = np.nan_to_num(self.wide_tolerance if widely else self.tolerance, posinf=0)
        return values.shape == self.values.shape and bool(np.isclose(values, self.values, 0, tolerance, True).all())

    def contradicts(self, other: Self, *, widely: bool) -> bool:
        pairs = ((self.points, other.points), (self.data, other.data))
        if not all(ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-9, 0) for ours, theirs in pairs):
            return False
        return not (self.admits(other.values, widely=widely) or other.admits(self.values, widely=widely))


@dataclass(frozen=True)
class Trace:
    """Of one function or command.

    Attributes
    ----------
    folder, directory
        Where the code lay, and the working directory.
    is_shared
        Whether it enters the simulations, so that all their runs hold this same trace.
    files
        The digest of each file that it read. It named the ``relative`` ones from the working directory.
    outputs
        Files that appeared near it while it worked, which a program of its own may have written unseen.
    held
        Digests of what it took from a Python session.
    seconds
        What one call takes.
    surroundings
        Their digest when the stored answers were last known to hold.
    is_noisy
        Whether it has given two answers to one question.
    mixture
        A mark of its own, if the answers changed while the run was at work. Nothing may be added to such a run.
    """

    folder: str
    directory: str
    is_shared: bool
    files: Mapping[str, str] = field(default_factory=dict)
    held: Mapping[str, str] = field(default_factory=dict)
    relative: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()
    outputs: frozenset[str] = frozenset()
    programs: frozenset[str] = frozenset()
    processors: frozenset[str] = frozenset()
    seconds: float | None = None
    surroundings: str | None = None
    is_noisy: bool = False
    mixture: str | None = None
    answer: Answer | None = None

    def moved(self, folder: str, directory: str) -> Self:
        """With the paths that the same code would open from another place."""
        if (folder, directory) == (self.folder, self.directory):
            return self

        def place(path: str) -> str:
            old, new = (self.directory, directory) if path in self.relative else (self.folder, folder)
            beside = os.path.normpath(os.path.join(new, os.path.relpath(path, old)))
            return beside if path in self.relative or Path(path).is_relative_to(old) or os.path.exists(beside) else path

        return replace(
            self,
            folder=folder,
            directory=directory,
            files={place(path): content for path, content in self.files.items()},
            relative=frozenset(map(place, self.relative)),
            written=frozenset(map(place, self.written)),
            outputs=frozenset(map(place, self.outputs)),
        )

    def differing_files(self, files: Mapping[str, str]) -> list[str]:
        return [path for path, content in self.files.items() if files.get(path, content) != content]

    def is_like(self, other: Self) -> bool:
        """Equality, given that an answer is never replaced."""
        return bool(self.answer) == bool(other.answer) and replace(self, answer=None) == replace(other, answer=None)

    def agrees_with(self, other: Self) -> bool:
        """Whether nothing shows that the two are of different code."""
        other = other.moved(self.folder, self.directory)
        if self.mixture != other.mixture or set(self.differing_files(other.files)) - self.written - other.written:
            return False
        widely = len(self.processors | other.processors) > 1
        return not (self.answer and other.answer and self.answer.contradicts(other.answer, widely=widely))

    def joined(self, other: Self) -> Self:
        """The trace of the work of both."""
        other = other.moved(self.folder, self.directory)
        written = self.written | other.written
        return replace(
            self,
            files={path: content for path, content in {**other.files, **self.files}.items() if path not in written},
            held={**other.held, **self.held},
            relative=self.relative | other.relative,
            written=written,
            outputs=self.outputs | other.outputs,
            programs=self.programs | other.programs,
            processors=self.processors | other.processors,
            seconds=other.seconds if self.seconds is None else self.seconds,
            surroundings=self.surroundings if self.surroundings == other.surroundings else None,
            is_noisy=self.is_noisy or other.is_noisy,
            mixture=self.mixture or other.mixture,
            answer=self.answer or other.answer,
        )


Traces = dict[Role, Trace]
