"""One listing of a folder, shared by every question about its files. A file may be gzipped."""

import gzip
import mmap
import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from io import BufferedReader
from itertools import islice, takewhile
from pathlib import Path

from covertrack.tracker import limits
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.text import check_size, numbered_lines, reading

NUMBERED = re.compile(r"(?P<root>.*?)(?P<mark>[._-]?)(?P<number>\d+)(?P<suffix>\.[A-Za-z]\w*)(?:\.gz)?")


def natural_key(text: str) -> list[str | int]:
    """Sorts mock_2 before mock_10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", text))]


def bare(path: Path) -> Path:
    """The name that a file had before it was gzipped."""
    return path.with_suffix("") if path.suffix == ".gz" else path


def root_of(path: Path) -> Path:
    """A lone file's path without its ending."""
    return bare(path).with_suffix("")


@contextmanager
def unpacked(path: Path) -> Iterator[BufferedReader | gzip.GzipFile]:
    """A file, open to read its bytes."""
    with reading(path), gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        yield file


@contextmanager
def searchable(path: Path) -> Iterator[mmap.mmap | bytes]:
    """All the bytes of a file that is not empty. They are loaded only if it is gzipped."""
    with unpacked(path) as file:
        if isinstance(file, gzip.GzipFile):
            check_size(path, limits.TEXT_BYTES)
            yield file.read()
        else:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
                yield text


def first_lines(path: Path, count: int) -> list[str]:
    """The first lines that are not empty; none if the file is not text."""
    try:
        return list(islice(filter(None, (line.strip() for _, line in numbered_lines(path))), count))
    except InputError:
        return []


def side_text(path: Path) -> str:
    """The text of a sampler's side file; empty if there is none."""
    if not os.path.isfile(path) and not os.path.isfile(path := Path(f"{path}.gz")):
        return ""
    check_size(path, limits.SIDE_FILE_BYTES)
    with unpacked(path) as file:
        return re.sub(r"\r\n?", "\n", file.read().decode("utf-8-sig", errors="replace"))


def _lower_suffix(name: str) -> str:
    stem, point, suffix = name.removesuffix(".gz").rpartition(".")
    return stem + point + suffix.lower()


class Folder:
    """The names in a folder, indexed so that no question costs a pass over them all."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path), os.scandir(path) as listing:
            entries = [entry for entry in listing if not entry.name.startswith(".")]
        names = {entry.name for entry in entries if entry.is_file()}
        # A gzipped file beside its original is a copy.
        self.files = {name for name in names if not (name.endswith(".gz") and name[:-3] in names)}
        self._spelling = {_lower_suffix(name): name for name in self.files}
        self.folders = [path / entry.name for entry in entries if entry.is_dir()]
        self._sorted = sorted(self.files)
        self._groups: dict[Hashable, dict[Path, list[Path]]] = {}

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

    def grouped(self, path: Path, key: Hashable, group: Callable[[], Iterable[list[Path]]]) -> list[Path]:
        """The files that belong with this one. The groups of each key are worked out once."""
        if key not in self._groups:
            self._groups[key] = {bare(each): files for files in group() for each in files}
        return self._groups[key].get(bare(path), [path])

    @cached_property
    def _numbered(self) -> dict[tuple[str, str, str], list[tuple[int, str]]]:
        groups = defaultdict(list)
        for name in self.files:
            if match := NUMBERED.fullmatch(name):
                groups[match["root"], match["mark"], match["suffix"].lower()].append((int(match["number"]), name))
        return groups


def alike(paths: Iterable[Path], signature: Callable[[Path], Hashable]) -> list[list[Path]]:
    """The paths, in groups that share a signature."""
    groups = defaultdict(list)
    for path in paths:
        groups[signature(path)].append(path)
    return list(groups.values())
