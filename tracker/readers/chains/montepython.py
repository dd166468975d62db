"""MontePython: a folder of date_N__k.txt, with columns multiplicity, -ln L, parameters, and log.param."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import log_param, nested
from covertrack.tracker.readers.chains.columns import column_names
from covertrack.tracker.readers.chains.folder import Folder, natural_key, searchable
from covertrack.tracker.readers.chains.getdist import read_names
from covertrack.tracker.readers.chains.output import ChainSource, Claim, Order, OtherFormatError, Output, read_columns
from covertrack.tracker.readers.chains.rows import TextPart, text_parts
from covertrack.tracker.records.posterior import Evidence

_CHAIN = re.compile(r"(.*_)_(\d+|accepted)\.txt(?:\.gz)?", re.IGNORECASE)
MODE_FOLDER = re.compile(r"mode_\d+")


def claim(path: Path, folder: Folder) -> Claim:
    if not _CHAIN.fullmatch(path.name) or not folder.present("log.param", ""):
        raise OtherFormatError("it is not named like date_N__1.txt with a log.param beside it")
    # Every chain in the folder shares log.param, whatever day it was started.
    chains = sorted(filter(_CHAIN.fullmatch, folder.files), key=natural_key)
    return Claim(folder.path, [folder.path / name for name in chains])


def names_file(source: ChainSource) -> Path:
    first = source.files[0]
    return first.with_name(_CHAIN.sub(r"\1.paramnames", first.name))


def _warm_up(part: TextPart) -> int:
    """The rows before the last change of proposal, which are no Markov chain.

    The comment's own count is not used, since it starts again at a restart.
    """
    with searchable(part.layout.path) as text:
        mark = text.rfind(b"update proposal")
        stop = text.rfind(b"\n", 0, max(mark, 0)) + 1
    return len(read_columns(replace(part, stop=stop), [0]))


def _evidence(path: Path) -> Evidence | None:
    """That of the nested run which was converted to this chain."""
    by_multinest = "_NS_" in path.name
    found = list(path.parent.glob("NS/*-stats.dat" if by_multinest else "PC/*.stats"))
    label = nested.MULTINEST_EVIDENCE if by_multinest else nested.POLYCHORD_EVIDENCE
    return nested.stated_evidence(found[0], label) if len(found) == 1 else None


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    first, notes = source.files[0], list[str]()
    is_nested = any("__accepted." in path.name.lower() for path in source.files)
    if is_nested and len(source.files) > 1:
        raise InputError(f"{source.root} holds a nested run beside other chains. Name one by its root, as chain_NS_.")
    if is_nested and MODE_FOLDER.fullmatch(first.parent.name):
        raise InputError(f"{source.root} holds one mode of a posterior. Name the folder above it.")
    parts, settings = text_parts(source.files, notes), first.with_name("log.param")
    columns = range(2, parts[0].layout.width)
    listed = read_names(names_file(source))[0] or [each.name for each in log_param.parameters(settings)]
    output = Output(
        parts,
        column_names(parts, columns, listed, names),
        columns,
        Order.NESTED if is_nested else Order.MARKOV,
        weight=[0],
        log_likelihood={1: -1.0},
        warm_up=list(map(_warm_up, parts)),
        evidence=_evidence(first) if is_nested else None,
        notes=notes,
    )
    return log_param.cooled(log_param.described(output, settings, in_order=True), settings)
