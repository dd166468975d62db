"""Stan CSV: one file a chain. Columns that end in __ belong to the sampler.

`lp__` is left out: it is the density of the unconstrained parameters, not of the values printed.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains.folder import NUMBERED, Folder
from covertrack.tracker.readers.chains.output import ChainSource, Claim, Order, OtherFormatError, Output
from covertrack.tracker.readers.chains.rows import check_header, text_parts
from covertrack.tracker.readers.text import holds_fields, numbered_lines, to_number

_SETTING = re.compile(r"#\s*(\w+)\s*=\s*([^\s,;]*)")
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
                settings.setdefault(setting[1], setting[2])
            elif line.lstrip()[:1].isdigit():
                break
            elif holds_fields(line):
                columns = tuple(re.findall(r'[^\s,;"]+', line))
                if {"lp__", "log_p__"} & {name.lower() for name in columns}:
                    return _Header(columns, settings, number)
    except InputError:
        pass
    return _Header((), settings, 0)


def _run_signature(path: Path) -> object:
    """Chains of one run share a model and a data file. A file that names neither stands alone."""
    header = _read_header(path)
    return (header.columns, header.settings.get("model"), header.settings.get("file")) if header.settings else path


def claim(path: Path, folder: Folder) -> Claim:
    if not _read_header(path).columns:
        raise OtherFormatError("it has no header with lp__")
    match = NUMBERED.fullmatch(path.name)
    if match and len(files := folder.same_run(match, _run_signature)) > 1:
        return Claim(folder.path / match["root"], files)
    return Claim(path.with_suffix(""), [path])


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
    if method in ("optimize", "diagnose"):
        raise InputError(f"{source.files[0]} is from Stan's {method} method, which draws no samples.")
    notes: list[str] = []
    parts = text_parts(source.files, notes, list(map(_first_draw, source.files, headers)))
    header = check_header(parts, [each.columns for each in headers])
    columns = [index for index, name in enumerate(header) if not name.endswith("__")]
    order = Order.MARKOV if method == "sample" else Order.INDEPENDENT
    return Output(
        parts,
        [header[index] for index in columns],
        columns,
        order,
        warmed_up=all(_warm_up_steps(each.settings) for each in headers),
        divergent={index: 1.0 for index, name in enumerate(header) if name in ("divergent__", "n_divergent__")},
        notes=notes,
    )
