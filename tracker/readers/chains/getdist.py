"""GetDist and CosmoMC: root_N.txt or root.txt, with columns weight, -ln posterior, parameters."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains.columns import column_names, follows_density, opening, role_of, sign_of
from covertrack.tracker.readers.chains.folder import NUMBERED, Folder, bare, first_lines, root_of, side_text
from covertrack.tracker.readers.chains.output import (
    Bounds,
    ChainSource,
    Claim,
    Order,
    OtherFormatError,
    Output,
    at_unit_temperature,
    interval,
)
from covertrack.tracker.readers.chains.rows import TextPart, text_parts
from covertrack.tracker.readers.text import holds_fields, to_number

_ORDERS = {"mcmc": Order.MARKOV, "nested": Order.NESTED, "uncorrelated": Order.INDEPENDENT}


def claim(path: Path, folder: Folder) -> Claim:
    if bare(path).suffix.lower() != ".txt":
        raise OtherFormatError("its name does not end in .txt")
    match = NUMBERED.fullmatch(path.name)
    stem = root_of(path).name
    roots = [(stem, "_")] + ([(match["root"], match["mark"])] if match and match["mark"] in ("_", ".") else [])
    described = [(root, mark) for root, mark in roots if folder.present(root, ".paramnames", ".ranges")]
    if not described and not _starts_with_multiplicities(path):
        raise OtherFormatError(f"there is no {roots[-1][0]}.paramnames beside it")
    root, mark = described[0] if described else roots[-1]
    files = folder.present(root, ".txt") + folder.numbered(root, mark, ".txt")
    return Claim(
        path.with_name(root or stem),
        [f for f in files if f == path or not _has_own_names(f, root, folder)],
    )


def _has_own_names(path: Path, root: str, folder: Folder) -> bool:
    stem = root_of(path).name
    return stem != root and bool(folder.present(stem, ".paramnames"))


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


def is_plain_table(source: ChainSource, names: Sequence[str] | None) -> bool:
    """Whether only its first column made it look like GetDist's, and the user has named that column too."""
    rows = first_lines(source.files[0], 1) if names else []
    return bool(names and rows and len(rows[0].split()) == len(names) and not side_text(source.beside(".paramnames")))


def _check_layout(part: TextPart) -> None:
    """With no names at all, whole numbers in the first column may be a parameter or a walker's number."""
    if not part.layout.names and follows_density(opening(part, part.layout.width)) is False:
        raise InputError(
            f"{part.layout.path} does not name its columns. The first looks like GetDist's weights, but the second "
            "is not like a log density. Name each one with --names, or add a .paramnames file."
        )


def _with_densities(output: Output, header: Sequence[str]) -> Output:
    """Column 2 holds whatever priors there were. Columns that its writer added say what is left without them."""
    places = dict(zip(output.names, output.columns, strict=True))
    if "chi2" in places and any(name.startswith("chi2__") for name in places):
        return replace(output, log_likelihood={places["chi2"]: -0.5})
    if "chi2_prior" in places:
        return replace(output, log_likelihood={**output.log_posterior, places["chi2_prior"]: 0.5})
    # CosmoSIS can write this layout with the other sign, and so can whoever converts its chains.
    if output.names[-1] == "prior" and "--" in output.names[0] and not header:
        return replace(output, log_posterior={}, derived=[*output.derived, "prior"])
    return output


def _stated_density(header: Sequence[str]) -> float:
    """The factor from column 2 to the log density. GetDist's own name for minus that is `loglike`."""
    name = header[1] if header and role_of(header[0]) == "weight" else ""
    return -0.5 if name.lower() == "chi2" else sign_of(name) if role_of(name) == "log_posterior" else -1.0


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    notes: list[str] = []
    parts = text_parts(source.files, notes)
    columns, header = range(2, parts[0].layout.width), parts[0].layout.names
    listed, derived = read_names(source.beside(".paramnames"))
    if not listed:
        notes.append("There is no .paramnames file. Columns 1 and 2 were read as weight and -ln posterior.")
    if not (listed or names):
        _check_layout(parts[0])
    properties = dict(re.findall(r"(?m)^\s*(\w+)\s*=\s*(\S+)", side_text(source.beside(".properties.ini"))))
    if (sampler := properties.get("sampler", "mcmc").lower()) not in _ORDERS:
        raise InputError(f"{source.beside('.properties.ini')}: the sampler '{sampler}' is not {', '.join(_ORDERS)}.")
    output = Output(
        parts,
        column_names(parts, columns, listed, names),
        columns,
        _ORDERS[sampler],
        weight=[0],
        log_posterior={1: _stated_density(header)},
        burn_removed=properties.get("burn_removed", "").upper().startswith("T"),
        bounds=read_bounds(source.beside(".ranges")),
        derived=derived,
        notes=notes,
    )
    return _with_densities(at_unit_temperature(output, to_number(properties.get("temperature", "1"))), header)
