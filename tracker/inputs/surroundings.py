"""A cheap record of what could change the answers of code that is too dear to repeat."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from covertrack.tracker.digests import digest
from covertrack.tracker.inputs.files import content_of, is_users
from covertrack.tracker.records.traces import Trace

_MOST_FILES = 1000
_LARGEST_READ = 2**18
# They name a terminal, a login or a batch job, and differ each time.
_PASSING_VARIABLES = re.compile(
    r"(SLURMD?|SRUN|PBS|LSB|LSF|SGE|JOB|OMPI|PMIX?|SSH|XDG|DBUS|TMUX|VSCODE|JPY|GNOME|ITERM|KMP|COVERTRACK|MLFLOW)_.*"
    r"|(COLOR)?TERM.*|TMUX|STY|DISPLAY|WINDOW.*|COLUMNS|LINES|(OLD)?PWD|SHLVL|_|HOST(NAME)?|TMP(DIR)?|KRB5CCNAME"
    r"|LS_COLORS|GPG_TTY|CUDA_VISIBLE_DEVICES"
)
_OUTPUTS = re.compile(
    r"\..*|.*~|__pycache__|.*\.(log|out|err|[oe]\d+|pdf|png|svg|html|tex|md|ipynb|backup|mlflow|locks)|.*-journal"
)


def surroundings(folders: Iterable[Path], programs: Iterable[str]) -> dict[str, str]:
    """Digests of the environment, the programs, their Python packages and the files near the code, by name or path."""
    folders = list(dict.fromkeys([*folders, *map(Path, filter(None, os.environ.get("PYTHONPATH", "").split(":")))]))
    located = [path for each in programs if (path := _located(each, folders))]
    variables = {name: value for name, value in os.environ.items() if not _PASSING_VARIABLES.fullmatch(name)}
    files = [*located, *(path for folder in folders for path in islice(_files_in(folder), _MOST_FILES))]
    found = {"The environment": digest(variables), "An installed package": digest(_packages(located))}
    return found | {path: _stamp(path) for path in files}


def digest_of(found: Mapping[str, str], trace: Trace) -> str:
    """Without the files that the trace accounts for, and without paths, so that moving a folder changes nothing."""
    others = found.keys() - trace.files.keys() - trace.written - trace.outputs
    return digest(sorted((os.path.basename(key), found[key]) for key in others))


def _located(program: str, folders: list[Path]) -> str | None:
    places = [str(folder / program) for folder in folders] if os.sep in program else [program]
    return next(filter(None, map(shutil.which, places)), None)


def _packages(programs: Iterable[str | None]) -> list[str]:
    """The names of their records, which hold their versions."""
    prefixes = {Path(each).parents[1] for each in (*programs, shutil.which("python")) if each and each.count("/") > 1}
    places = {*sys.path, *(str(each) for prefix in prefixes for each in prefix.glob("lib/python*/*-packages"))}
    names = [name for place in places for name in _listed(place) if name.endswith("-info")]
    return sorted({sys.version, *names, *(name for prefix in prefixes for name in _listed(prefix / "conda-meta"))})


def _listed(folder: str | Path) -> list[str]:
    with suppress(OSError):
        return sorted(os.listdir(folder))
    return []


def _files_in(top: Path) -> Iterator[str]:
    """The nearest first, without outputs, stores and environments."""
    folders = [str(top)]
    for folder in islice(folders, _MOST_FILES):
        names = _listed(folder)
        if folder != str(top) and ("pyvenv.cfg" in names or "conda-meta" in names or not is_users(folder)):
            continue
        skipped = {name.removesuffix(".locks") for name in names if _OUTPUTS.fullmatch(name)}
        for path in (f"{folder}/{name}" for name in names if name not in skipped and not name.endswith(".locks")):
            if os.path.isdir(path):
                folders.append(path)
            else:
                yield path


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return content_of(path) if status.st_size <= _LARGEST_READ else f"{status.st_size} {status.st_mtime_ns}"
