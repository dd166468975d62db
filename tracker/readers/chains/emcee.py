"""emcee's HDF5 backend: `chain` (step, walker, parameter) and `log_prob`, allocated in advance."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains.folder import Folder
from covertrack.tracker.readers.chains.hdf5 import open_hdf5, require_hdf5
from covertrack.tracker.readers.chains.output import (
    ChainSource,
    Claim,
    Order,
    OtherFormatError,
    Output,
    block_slices,
    name_columns,
)


def _runs(file: Any) -> list[str]:
    groups = [name for name, item in file.items() if {"iteration", "nwalkers"} <= set(getattr(item, "attrs", ()))]
    return ["mcmc"] if "mcmc" in groups else groups


def claim(path: Path, folder: Folder) -> Claim:
    require_hdf5(path)
    with open_hdf5(path) as file:
        if not _runs(file):
            raise OtherFormatError("it has no group with emcee's `iteration` and `nwalkers`")
    return Claim(path.with_suffix(""), [path])


def _blocks(path: Path, run: str, n_steps: int, columns: Sequence[int], notes: list[str]) -> Iterator[Floats]:
    with open_hdf5(path) as file:
        chain, log_prob = file[run]["chain"], file[run]["log_prob"]
        _, n_walkers, count = chain.shape
        for steps in block_slices(n_steps, n_walkers * count):
            table = np.dstack([chain[steps], log_prob[steps]]).reshape(-1, count + 1)
            yield np.asarray(table[:, columns], dtype=np.float64)


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    parts, shapes, notes = [], set(), []
    for path in source.files:
        with open_hdf5(path) as file:
            run, *others = _runs(file)
            if others:
                raise InputError(f"{path} holds several runs ({run}, {others[0]}). Save each in its own file.")
            allocated, n_walkers, count = file[run]["chain"].shape
            n_steps = min(int(file[run].attrs["iteration"]), allocated)
        limits.ARRAY_VALUES.check(max(n_steps, count) * n_walkers, path)
        if n_steps < allocated:
            notes.append(f"{path.name} holds {n_steps} of the {allocated} steps that were asked for.")
        parts.append(partial(_blocks, path, run, n_steps))
        shapes.add((n_walkers, count))
    if len(shapes) > 1:
        raise InputError(f"{path} and the files read with it differ in walkers or parameters. Name one run.")
    return Output(
        parts,
        name_columns(count, names, path),
        range(count),
        Order.MARKOV,
        log_posterior={count: 1.0},
        walkers=max(n_walkers, 1),
        notes=notes,
    )
