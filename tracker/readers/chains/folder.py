"""One listing of a folder, shared by every question about its files."""

import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path

from covertrack.tracker import limits
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.text import check_size, numbered_lines, reading

NUMBERED = re.compile(r"(?P<root>.*?)(?P<mark>[._-]?)(?P<number>\d+)(?P<suffix>\.[A-Za-z]\w*)")


def natural_key(text: str) -> list[str | int]:
    """Sorts mock_2 before mock_10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", text))]


def first_lines(path: Path, count: int) -> list[str]:
    """The first lines that are not empty; none if the file is not text."""
    try:
        return list(islice(filter(None, (line.strip() for _, line in numbered_lines(path))), count))
    except InputError:
        return []


def side_text(path: Path) -> str:
    """The text of a sampler's side file; empty if there is none."""
    if not path.is_file():
        return ""
    check_size(path, limits.SIDE_FILE_BYTES)
    with reading(path):
        return path.read_text(encoding="utf-8-sig", errors="replace")


def _lower_suffix(name: str) -> str:
    stem, point, suffix = name.rpartition(".")
    return stem + point + suffix.lower()


class Folder:
    """The names in a folder, indexed so that no question costs a pass over them all."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path), os.scandir(path) as listing:
            entries = [entry for entry in listing if not entry.name.startswith(".")]
        self.files = {entry.name for entry in entries if entry.is_file()}
        self._spelling = {_lower_suffix(name): name for name in self.files}
        self.folders = [path / entry.name for entry in entries if entry.is_dir()]
        self._sorted = sorted(self.files)
        self._runs: dict[tuple[str, str, str], dict[Path, list[Path]]] = {}

    def starting_with(self, prefix: str) -> list[Path]:
        """The files whose names start so."""
        later = (self._sorted[i] for i in range(bisect_left(self._sorted, prefix), len(self._sorted)))
        return [self.path / name for name in takewhile(lambda name: name.startswith(prefix), later)]

    def present(self, root: str, *endings: str) -> list[Path]:
        """Those of the files `root + ending` that exist."""
        names = (self._spelling.get(_lower_suffix(root + ending)) for ending in endings)
        return [self.path / name for name in names if name]

    def numbered(self, root: str, mark: str, suffix: str) -> list[Path]:
        """The files `root + mark + number + suffix`, by number. Numbers may have gaps."""
        return [self.path / name for _, name in sorted(self._numbered.get((root, mark, suffix.lower()), []))]

    def same_run(self, match: re.Match[str], signature: Callable[[Path], Hashable]) -> list[Path]:
        """The files numbered like a match of NUMBERED that also share its signature."""
        key = (match["root"], match["mark"], match["suffix"])
        if key not in self._runs:
            groups = defaultdict(list)
            for path in self.numbered(*key):
                groups[signature(path)].append(path)
            self._runs[key] = {path: group for group in groups.values() for path in group}
        return self._runs[key][self.path / match.string]

    @cached_property
    def _numbered(self) -> dict[tuple[str, str, str], list[tuple[int, str]]]:
        groups = defaultdict(list)
        for match in filter(None, map(NUMBERED.fullmatch, self.files)):
            groups[match["root"], match["mark"], match["suffix"].lower()].append((int(match["number"]), match.string))
        return groups
