"""From the paths that a user gives to the distinct sampler runs they name."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import xxhash

from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.readers.chains import bilby, ultranest
from covertrack.tracker.readers.chains.folder import NUMBERED, Folder, bare, natural_key, root_of, unpacked
from covertrack.tracker.readers.chains.formats import PLAIN, UNKNOWN, identify
from covertrack.tracker.readers.chains.output import ChainSource
from covertrack.tracker.readers.chains.repeats import check_not_post_processed, without_parts

Paths = Sequence[Path | str] | Path | str

_SAMPLE_SUFFIXES = {".txt", ".csv", ".tsv", ".dat", ".npy", ".npz", ".h5", ".hdf5", ".hdf", ".nc", ".points"}
_SIDE_FILE = re.compile(
    r"(?P<root>.*?)(\.(paramnames|ranges|properties\.ini|inputparams|covmat|likestats|margestats|converge|corr"
    r"|(minimize\.)?(updated|input)\.(yaml|dill_pickle)|checkpoint|progress|logZ|stats|resume|prior_info"
    r"|(minimum|bestfit)(\.txt)?|dead\.txt)|_(dead|phys_live|prior)\.txt|stats\.dat|resume\.dat|summary\.txt"
    r"|post_separate(_strict)?\.dat|(?<!phys_)live\.points|IS\.\w+|params\.json|log\.param)(\.gz)?"
)
_NOT_SAMPLES = re.compile(r"(.*[._-])?(readme|notes|license|truths?)([._-]\D*)?", re.IGNORECASE)
_DEEPEST_FOLDER = 5
_ONE_RUN_A_ROOT = {"MultiNest", "PolyChord", "UltraNest", "bilby"}


class _Search:
    """Lists each folder once and identifies each file once."""

    def __init__(self) -> None:
        self._folder = cache(Folder)
        self._known: dict[Path, ChainSource] = {}
        self.empty_folders: list[Path] = []

    def expand(self, path: Path) -> list[ChainSource]:
        """The runs that one path names, which for a folder or a side file may be none."""
        if path.is_dir():
            return _without_strays(self._in_folder(path, _DEEPEST_FOLDER)) or self._under_root(path)
        if path.is_file():
            return self._of_file(path)
        if found := self._under_root(path):
            return found
        if matches := glob.glob(str(path)):
            return [source for match in matches for source in self.expand(Path(match))]
        nearby = suggestion(path.name, self._folder(path.parent).files) if path.parent.is_dir() else ""
        raise InputError(f"{path} is not a file, a folder or the root of a chain. {nearby}".strip())

    def source(self, path: Path) -> ChainSource:
        """The run that a file's samples belong to."""
        if path not in self._known:
            try:
                source = identify(path, self._folder(path.parent))
            except InputError:
                source = _unknown(path)
            self._known.update(dict.fromkeys((path, *source.files), source))
        return self._known[path]

    def _of_file(self, path: Path) -> list[ChainSource]:
        if side := _SIDE_FILE.fullmatch(path.name):
            root = side["root"]
            found = self._under_root(path.parent / root) if root else self._in_folder(path.parent, 0)
            return list(filter(_is_from_sampler, found))
        if _may_hold_samples(path):
            return [self.source(path)]
        return list(filter(_is_from_sampler, [self.source(path)]))

    def _sources(self, paths: Sequence[Path]) -> list[ChainSource]:
        return [self.source(path) for path in paths if _may_hold_samples(path)]

    def _under_root(self, root: Path) -> list[ChainSource]:
        """The run with this root, or else the runs that it numbers."""
        if not root.parent.is_dir():
            return []
        numbered, others = [], []
        for path in self._folder(root.parent).starting_with(root.name):
            if (match := NUMBERED.fullmatch(path.name)) and root.name in (match["root"], match["root"] + match["mark"]):
                numbered.append(path)
            elif not path.name.removeprefix(root.name)[:1].isdigit():
                others.append(path)
        exact = [source for source in self._sources(others + numbered) if source.root == root]
        return list(filter(_is_from_sampler, exact)) or exact or self._sources(numbered)

    def _in_folder(self, path: Path, depth: int) -> list[ChainSource]:
        run = path.parent if path.name in ultranest.SUBFOLDERS else path
        if samples := ultranest.sample_file(path) or ultranest.sample_file(run):
            return [self.source(samples)]
        folder = self._folder(path)
        found = self._sources(folder.starting_with(""))
        for inner in folder.folders if depth else ():
            links_back = inner.is_symlink() and path.resolve().is_relative_to(inner.resolve())
            if not links_back:
                found += self._in_folder(inner, depth - 1)
        if not found:
            self.empty_folders.append(path)
        return found


def _unknown(path: Path) -> ChainSource:
    return ChainSource(path.stem, UNKNOWN, path if path.is_dir() else root_of(path), (path,))


def _is_from_sampler(source: ChainSource) -> bool:
    return source.format not in (PLAIN, UNKNOWN)


def _may_hold_samples(path: Path) -> bool:
    side = _SIDE_FILE.fullmatch(path.name) or _NOT_SAMPLES.fullmatch(path.name)
    return bool(bare(path).suffix.lower() in _SAMPLE_SUFFIXES or bilby.RESULT.fullmatch(path.name)) and not side


def _family(path: Path) -> str:
    """What the paths of numbered mocks have in common."""
    return re.sub(r"\d+", "0", str(bare(path)))


def _without_strays(sources: Sequence[ChainSource]) -> list[ChainSource]:
    """Drop other tables that lie among samplers' outputs. One named like those is a failed run, and stays."""
    families = {_family(source.files[0]) for source in sources if _is_from_sampler(source)}
    return [source for source in sources if not families or _family(source.files[0]) in families]


def _absolute(paths: Paths) -> list[Path]:
    listed = [paths] if isinstance(paths, str | Path) else paths
    return [Path(os.path.abspath(os.path.expanduser(path))) for path in listed]


def _gather(paths: Sequence[Path]) -> list[ChainSource]:
    """The distinct runs in natural order. A shell's * brings side files, logs and plots along."""
    search = _Search()
    found = [source for path in paths for source in search.expand(path)]
    # With nothing else to go on, files are taken whatever their names.
    found = found or [search.source(path) for path in paths if path.is_file()]
    if not found:
        raise InputError(
            f"No chains were found in {paths[0] if paths else 'an empty list'}. "
            "Name a sampler's output folder, root or file."
        )
    # An empty folder named like those that hold chains is a mock that failed.
    runs = list(filter(_is_from_sampler, found))
    found = without_parts(found, runs)
    homes = {_family(home) for source in found for home in source.files[0].parents[:2]}
    found += without_parts([_unknown(path) for path in search.empty_folders if _family(path) in homes], runs)
    by_first_file = {source.files[0]: source for source in found}
    return sorted(by_first_file.values(), key=lambda source: natural_key(f"{source.root}\0{source.files[0]}"))


def _labels(sources: Sequence[ChainSource]) -> Iterator[str]:
    """Each root relative to the folder that holds them all, or its first file where roots coincide."""
    base = os.path.commonpath([source.root.parent for source in sources])
    counts = Counter(source.root for source in sources)
    for source in sources:
        yield (source.root if counts[source.root] == 1 else source.files[0]).relative_to(base).as_posix()


def find_chains(paths: Paths) -> list[ChainSource]:
    """The distinct runs that files, roots, patterns and folders name, in natural order.

    A damaged or empty run is listed too, and raises InputError when it is read.
    """
    sources = _gather(_absolute(paths))
    check_not_post_processed(sources)
    return [replace(source, label=label) for source, label in zip(sources, _labels(sources), strict=True)]


def find_chain(paths: Paths) -> ChainSource:
    """The one run that a root, a folder or any of its files names. Several files are read as just those."""
    given = _absolute(paths)
    first, *others = sources = _gather(given)
    named = set(given).union(*(map(Path, glob.glob(str(path))) for path in given if not path.exists()))
    files = [path for source in sources for path in source.files]
    listed = [path for path in files if path in named]
    can_join = first.format not in _ONE_RUN_A_ROOT
    if others and not (can_join and all(each.format == first.format and named & {*each.files} for each in sources)):
        labels = list(_labels(sources))
        shown = ", ".join(labels[:4]) + (", ..." if len(labels) > 4 else "")
        raise InputError(f"Found {len(labels)} separate chains ({shown}). Name one, or list the files of one.")
    if can_join and len(listed) > 1:
        files = listed
    # MontePython's root names one day's chains among those of the folder.
    if first.format == "MontePython" and len(given) == 1:
        files = [path for path in files if str(path).startswith(f"{given[0]}_")] or files
    return replace(first, files=tuple(files))


def chain_digest(source: ChainSource) -> str:
    """A fingerprint of a run's sample files, whatever their names, order and compression.

    Runs that wrote nothing are told apart by their labels.
    """
    if not any(path.is_file() and path.stat().st_size for path in source.files):
        return xxhash.xxh3_128(os.fsencode(source.label)).hexdigest()
    digests = []
    buffer = memoryview(bytearray(2**18))
    for path in source.files:
        digest = xxhash.xxh3_128()
        with unpacked(path) as file:
            while size := file.readinto(buffer):
                digest.update(buffer[:size])
        digests.append(digest.digest())
    return xxhash.xxh3_128(b"".join(sorted(digests))).hexdigest()
