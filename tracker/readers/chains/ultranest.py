"""UltraNest: a folder with info/results.json, and chains/weighted_post.txt or results/points.hdf5."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains import nested
from covertrack.tracker.readers.chains.columns import role_of
from covertrack.tracker.readers.chains.folder import Folder, side_text
from covertrack.tracker.readers.chains.hdf5 import open_hdf5
from covertrack.tracker.readers.chains.output import (
    ChainSource,
    Claim,
    Order,
    OtherFormatError,
    Output,
    block_slices,
    name_columns,
)
from covertrack.tracker.readers.chains.rows import text_parts

SUBFOLDERS = ("chains", "info", "results", "extra", "plots")
_SAMPLE_FILES = ("chains/weighted_post.txt", "chains/weighted_post.txt.gz", "results/points.hdf5")


def sample_file(run: Path) -> Path | None:
    """The file to read, if this is a run's folder."""
    return next(filter(Path.is_file, (run / name for name in _SAMPLE_FILES)), None)


def claim(path: Path, folder: Folder) -> Claim:
    run = folder.path.parent
    if folder.path.name in SUBFOLDERS and (samples := sample_file(run)):
        return Claim(run, [samples])
    raise OtherFormatError("it is not in a folder with chains/weighted_post.txt or results/points.hdf5")


def _point_blocks(path: Path, columns: Sequence[int], notes: list[str]) -> Iterator[Floats]:
    with open_hdf5(path) as file:
        points = file["points"]
        for rows in block_slices(*points.shape):
            yield np.asarray(points[rows], dtype=np.float64)[:, columns]


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    path, summary = source.files[0], source.root / "info/results.json"
    try:
        results = dict(json.loads(side_text(summary) or "{}"))
        listed = [str(name) for name in results.get("paramnames", [])]
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{summary} is not UltraNest's JSON ({error}). Resume the run to write it.") from error
    origin = "info/results.json, with UltraNest's bootstrap and tail error"
    stated = nested.evidence_from(results.get("logz"), results.get("logzerr"), origin)
    if path.suffix != ".hdf5":
        parts = text_parts([path], [])
        header, columns = parts[0].layout.names, range(2, parts[0].layout.width)
        if header and [role_of(name) for name in header[:2]] != ["weight", "log_likelihood"]:
            raise InputError(f"{path} does not start with the columns weight and logl. Restore what UltraNest wrote.")
        named = name_columns(len(columns), header[2:] or listed or names, path)
        # Early versions wrote no full header, and either sign of ln L.
        terms = {1: 1.0} if header else {}
        return Output(parts, named, columns, Order.NESTED, [0], log_likelihood=terms, evidence=stated)
    with open_hdf5(path) as file:
        n_points, width = file["points"].shape
    limits.ARRAY_VALUES.check(2 * n_points, path)
    limits.CHAIN_COLUMNS.check(width, path)
    # Birth ln L, ln L, a spare column, the unit cube, then the parameters.
    n_sampled = width - 3 - len(listed)
    if not 0 < n_sampled <= len(listed):
        raise InputError(f"{summary} does not name the parameters: the run is unfinished. Resume it.")
    columns = range(3 + n_sampled, width)
    output = Output([partial(_point_blocks, path)], listed, columns, Order.NESTED, derived=listed[n_sampled:])
    output = nested.weigh_points(source.root, output, 1, 0)
    # It writes results.json at the end, and by default stops with more evidence left than other samplers.
    return replace(output, evidence=stated, unfinished=False) if stated else output
