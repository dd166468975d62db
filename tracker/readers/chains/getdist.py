"""GetDist and CosmoMC: root_N.txt or root.txt, with columns weight, -ln posterior, parameters."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from covertrack.tracker.readers.chains.folder import NUMBERED, Folder, first_lines, side_text
from covertrack.tracker.readers.chains.output import (
    Bounds,
    ChainSource,
    Claim,
    Order,
    OtherFormatError,
    Output,
    interval,
    name_columns,
)
from covertrack.tracker.readers.chains.rows import text_parts
from covertrack.tracker.readers.text import holds_fields, to_number


def claim(path: Path, folder: Folder) -> Claim:
    if path.suffix.lower() != ".txt":
        raise OtherFormatError("its name does not end in .txt")
    match = NUMBERED.fullmatch(path.name)
    roots = [(path.stem, "_")] + ([(match["root"], match["mark"])] if match and match["mark"] in ("_", ".") else [])
    described = [(root, mark) for root, mark in roots if folder.present(root, ".paramnames", ".ranges")]
    if not described and not _starts_with_multiplicities(path):
        raise OtherFormatError(f"there is no {roots[-1][0]}.paramnames beside it")
    root, mark = described[0] if described else roots[-1]
    files = folder.present(root, ".txt") + folder.numbered(root, mark, ".txt")
    return Claim(
        path.with_name(root or path.stem),
        [f for f in files if f == path or not _has_own_names(f, root, folder)],
    )


def _has_own_names(path: Path, root: str, folder: Folder) -> bool:
    return path.stem != root and bool(folder.present(path.stem, ".paramnames"))


def _starts_with_multiplicities(path: Path) -> bool:
    """Whether a file without a header has counts, and not row numbers, in its first column."""
    rows = [line.split() for line in first_lines(path, 20)]
    counts = [to_number(row[0]) or 0.0 for row in rows if len(row) > 2]
    whole = len(counts) == len(rows) > 0 and all(count >= 1 and count.is_integer() for count in counts)
    return whole and (len(counts) == 1 or any(later <= count for count, later in pairwise(counts)))


def read_names(path: Path) -> tuple[list[str], list[str]]:
    """The names in a .paramnames file, and those of them that are derived."""
    marked = [line.split()[0] for line in side_text(path).splitlines() if holds_fields(line)]
    return [name.rstrip("*") for name in marked], [name.rstrip("*") for name in marked if name.endswith("*")]


def read_bounds(path: Path) -> Bounds:
    """The limits in a .ranges file, where N marks an open side."""
    rows = [line.split() for line in side_text(path).splitlines() if holds_fields(line)]
    return {row[0].rstrip("*"): interval(to_number(row[1]), to_number(row[2])) for row in rows if len(row) > 2}


def at_unit_temperature(output: Output, temperature: float | None) -> Output:
    """Reweight a chain that sampled, and stored, the posterior to the power 1 / temperature."""
    if temperature is None or temperature == 1:
        return output
    stored = output.log_posterior
    return replace(
        output,
        log_weight={column: factor * (temperature - 1) for column, factor in stored.items()},
        log_posterior={column: factor * temperature for column, factor in stored.items()},
        notes=[*output.notes, f"Sampled at temperature {temperature:g}, and reweighted to temperature 1."],
    )


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    notes: list[str] = []
    parts = text_parts(source.files, notes)
    width = parts[0].layout.width
    listed, derived = read_names(source.beside(".paramnames"))
    if not listed:
        notes.append("There is no .paramnames file. Columns 1 and 2 were read as weight and -ln posterior.")
    properties = dict(re.findall(r"(?m)^\s*(\w+)\s*=\s*(\S+)", side_text(source.beside(".properties.ini"))))
    orders = {"nested": Order.NESTED, "uncorrelated": Order.INDEPENDENT}
    output = Output(
        parts,
        name_columns(width - 2, listed or names, source.files[0]),
        range(2, width),
        orders.get(properties.get("sampler", ""), Order.MARKOV),
        weight=[0],
        log_posterior={1: -1.0},
        burn_removed=properties.get("burn_removed", "").upper().startswith("T"),
        bounds=read_bounds(source.beside(".ranges")),
        derived=derived,
        notes=notes,
    )
    return at_unit_temperature(output, to_number(properties.get("temperature", "1")))
