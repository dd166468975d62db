"""MontePython: a folder of date_N__k.txt, with columns multiplicity, -ln L, parameters, and log.param."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from covertrack.tracker.readers.chains.folder import Folder, natural_key, side_text
from covertrack.tracker.readers.chains.getdist import read_names
from covertrack.tracker.readers.chains.output import (
    ChainSource,
    Claim,
    Order,
    OtherFormatError,
    Output,
    interval,
    name_columns,
)
from covertrack.tracker.readers.chains.rows import text_parts
from covertrack.tracker.readers.text import to_number

_CHAIN = re.compile(r"(.*_)_(\d+|accepted)\.txt", re.IGNORECASE)
_PARAMETER = re.compile(r"""(?m)^\s*data\.parameters\[\s*['"]([^'"\n]+)['"]\s*\]\s*=\s*\[([^\]\n]*)\]""")


@dataclass(frozen=True)
class _Parameter:
    name: str
    bounds: tuple[float, float]
    scale: float
    role: str


def claim(path: Path, folder: Folder) -> Claim:
    if not _CHAIN.fullmatch(path.name) or "log.param" not in folder.files:
        raise OtherFormatError("it is not named like date_N__1.txt with a log.param beside it")
    # Every chain in the folder shares log.param, whatever day it was started.
    chains = sorted(filter(_CHAIN.fullmatch, folder.files), key=natural_key)
    return Claim(folder.path, [folder.path / name for name in chains])


def _parameters(path: Path) -> list[_Parameter]:
    """Those with a column, in order. log.param is Python, but it is only matched, never run."""
    found = []
    for name, entry in dict(_PARAMETER.findall(side_text(path))).items():
        fields = [field.strip(" \t'\"") for field in entry.split(",")]
        if len(fields) >= 6:
            low, high, step, scale = map(to_number, fields[1:5])
            if fields[5].startswith("derived") or step != 0:
                bounds = interval(None if low == -1 else low, None if high == -1 else high)
                found.append(_Parameter(name, bounds, scale or 1, fields[5]))
    return sorted(found, key=lambda each: (each.role.startswith("derived"), each.role == "derived_lkl"))


def names_file(source: ChainSource) -> Path:
    first = source.files[0]
    return first.with_name(_CHAIN.sub(r"\1.paramnames", first.name))


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    notes: list[str] = []
    parts = text_parts(source.files, notes)
    width, first = parts[0].layout.width, source.files[0]
    parameters = _parameters(first.with_name("log.param"))
    listed, _ = read_names(names_file(source))
    named = name_columns(width - 2, listed or [each.name for each in parameters], first)
    by_name = dict(zip(named, parameters, strict=True)) if len(named) == len(parameters) else {}
    if not by_name:
        notes.append("log.param does not match the columns, so prior limits and scales are unknown.")
    if scaled := [f"{name} / {each.scale:g}" for name, each in by_name.items() if each.scale != 1]:
        notes.append(f"Values are in MontePython's scaled units; give truths in them too: {', '.join(scaled)}.")
    derived = [name for name, each in by_name.items() if each.role.startswith("derived")]
    return Output(
        parts,
        named,
        range(2, width),
        Order.NESTED if first.stem.endswith("accepted") else Order.MARKOV,
        weight=[0],
        log_likelihood={1: -1.0},
        bounds={name: each.bounds for name, each in by_name.items() if name not in derived},
        derived=derived,
        notes=notes,
    )
