"""Stan CSV: one file a chain. Columns that end in __ belong to the sampler.

`lp__` is left out: it is the density of the unconstrained parameters, not of the values printed.
"""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile
from pathlib import Path

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains.folder import NUMBERED, Folder, alike, bare, natural_key, root_of
from covertrack.tracker.readers.chains.output import ChainSource, Claim, Order, OtherFormatError, Output
from covertrack.tracker.readers.chains.rows import check_header, text_parts
from covertrack.tracker.readers.text import holds_fields, numbered_lines, to_number

_SETTING = re.compile(r"#\s*(\w+)\s*=(.*)")
# CmdStanPy and CmdStanR write NAME-TIME-CHAIN-RANDOM.csv or NAME-TIME_CHAIN.csv.
_STAMPED = re.compile(r"(?P<name>.*?)[-_]\d{12,14}(?!\d)")
_ORDERS = {
    **dict.fromkeys(("sample", "sampling"), Order.MARKOV),
    **dict.fromkeys(("variational", "pathfinder", "laplace"), Order.INDEPENDENT),
}
_MOST_HEADER_LINES = 500


@dataclass(frozen=True)
class _Header:
    columns: tuple[str, ...]
    settings: dict[str, str]
    line: int


def _read_header(path: Path) -> _Header:
    """The first value of a setting is kept, so `file` is the data file."""
    settings: dict[str, str] = {}
    try:
        for number, line in islice(numbered_lines(path), _MOST_HEADER_LINES):
            if setting := _SETTING.match(line):
                settings.setdefault(setting[1], setting[2].replace("(Default)", "").strip(' \t,;"'))
            elif line.lstrip()[:1].isdigit():
                break
            elif holds_fields(line):
                columns = tuple(re.findall(r'[^\s,;"]+', line))
                if {"lp__", "log_p__"} & {name.lower() for name in columns}:
                    return _Header(columns, settings, number)
    except InputError:
        pass
    return _Header((), settings, 0)


def _is_diagnostic(header: _Header) -> bool:
    """Such a file repeats a chain on the unconstrained scale, with its momenta and gradients."""
    last = header.columns[-1]
    return last.startswith("g_") and {last[2:], f"p_{last[2:]}"} <= set(header.columns)


def _name_of_run(path: Path, has_data: bool) -> str:
    """What is left of a name without the chain's number. Runs on the same data file may differ in their time too."""
    if stamped := _STAMPED.match(path.name):
        return stamped["name"] if has_data else stamped[0]
    numbered = NUMBERED.fullmatch(path.name)
    return numbered["root"] + numbered["mark"] if numbered else "" if has_data else path.name


def _runs(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Chains of one run share a model and a data file, whatever their names.

    Where their ids repeat, that file may have been written anew for each mock, so their names must agree too.
    """
    headers = {path: each for path in paths if (each := _read_header(path)).columns and each.settings}

    def signature(path: Path) -> Hashable:
        return headers[path].columns, *map(headers[path].settings.get, ("model", "file", "method"))

    for group in alike(headers, signature):
        has_data = bool(headers[group[0]].settings.get("file"))
        if has_data and len({headers[path].settings.get("id") for path in group}) == len(group):
            yield group
        else:
            yield from alike(group, partial(_name_of_run, has_data=has_data))


def _root(files: Sequence[Path]) -> Path:
    numbered = {match and match["root"] for match in (NUMBERED.fullmatch(path.name) for path in files)}
    shared = numbered.pop() if len(numbered) == 1 else None
    if shared is None:
        letters = takewhile(lambda column: len(set(column)) == 1, zip(*(path.name for path in files), strict=False))
        shared = re.sub(r"[-_.]*[^-_.]*$", "", "".join(column[0] for column in letters))
    return files[0].parent / shared


def claim(path: Path, folder: Folder) -> Claim:
    if not (header := _read_header(path)).columns or _is_diagnostic(header):
        raise OtherFormatError("it has no header with lp__, or holds only diagnostics")
    suffix = bare(path).suffix

    def runs() -> Iterator[list[Path]]:
        names = sorted(folder.files, key=natural_key)
        return _runs([folder.path / name for name in names if name.removesuffix(".gz").endswith(suffix)])

    files = folder.grouped(path, ("Stan", suffix), runs)
    return Claim(_root(files) if len(files) > 1 else root_of(path), files)


def _warm_up_steps(settings: dict[str, str]) -> float | None:
    return to_number(settings.get("num_warmup", settings.get("warmup", "")))


def _first_draw(path: Path, header: _Header) -> int:
    """The line after saved warm-up, or after the mean that variational inference writes first."""
    settings = header.settings
    skipped = int(settings.get("method") == "variational")
    saved = settings.get("save_warmup", "0").lower() in ("1", "true")
    if saved and settings.get("algorithm", "").lower() != "fixed_param":
        steps = _warm_up_steps(settings)
        thin = to_number(settings.get("thin", "1")) or 1
        if steps is None or not 0 <= steps / thin < math.inf:
            raise InputError(f"{path} saves its warm-up but not its length. Restore the comments Stan wrote.")
        skipped = math.ceil(steps / thin)
    last = header.line
    for number, line in islice(numbered_lines(path), header.line, None):
        if not skipped or ("Adaptation terminated" in line and saved):
            break
        last, skipped = number, skipped - holds_fields(line)
    return last + 1


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    headers = [_read_header(path) for path in source.files]
    method = headers[0].settings.get("method", "sample")
    if method not in _ORDERS:
        raise InputError(f"{source.files[0]} is from Stan's {method} method, which is not known to draw samples.")
    notes: list[str] = []
    parts = text_parts(source.files, notes, list(map(_first_draw, source.files, headers)))
    header = check_header(parts, [each.columns for each in headers])
    columns = [index for index, name in enumerate(header) if not name.endswith("__")]
    return Output(
        parts,
        [header[index] for index in columns],
        columns,
        _ORDERS[method],
        warmed_up=all(_warm_up_steps(each.settings) for each in headers),
        divergent={index: 1.0 for index, name in enumerate(header) if name in ("divergent__", "n_divergent__")},
        notes=notes,
    )
