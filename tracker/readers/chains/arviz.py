"""ArviZ NetCDF: the group `posterior`, whose variables have dimensions (chain, draw, ...).

`sample_stats/lp` is left out: PyMC and Stan give it on the unconstrained scale.
"""

import math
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
)

_DIVERGING = "/sample_stats/diverging"


def claim(path: Path, folder: Folder) -> Claim:
    require_hdf5(path)
    with open_hdf5(path) as file:
        if "posterior/chain" not in file or "posterior/draw" not in file:
            raise OtherFormatError("it has no group `posterior` with chains and draws")
    return Claim(path.with_suffix(""), [path])


def _is_sampled_array(item: Any) -> bool:
    if getattr(item, "ndim", 0) < 2 or item.dtype.kind not in "fiub":
        return False
    leading = [scale.name.rsplit("/", 1)[-1] for axis in (0, 1) for scale in item.dims[axis].values()]
    if leading not in ([], ["chain", "draw"]) and {"chain", "draw"} & set(leading):
        raise ValueError(f"{item.name} does not have (chain, draw) as its first dimensions")
    return leading in ([], ["chain", "draw"])


def _blocks(
    path: Path, chain: int, places: Sequence[tuple[str, int]], columns: Sequence[int], notes: list[str]
) -> Iterator[Floats]:
    """`places` gives each column's variable, by its name or path, and its position in that variable once flattened."""
    with open_hdf5(path) as file:
        group = file["posterior"]
        variables = {places[column][0]: group[places[column][0]] for column in columns}
        per_draw = sum(math.prod(variable.shape[2:]) for variable in variables.values())
        for draws in block_slices(len(group["draw"]), per_draw):
            n_draws = draws.stop - draws.start
            flat = {name: variable[chain, draws].reshape(n_draws, -1) for name, variable in variables.items()}
            block = np.empty((n_draws, len(columns)))
            for slot, column in enumerate(columns):
                name, position = places[column]
                block[:, slot] = flat[name][:, position]
            yield block


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    path, *others = source.files
    if others:
        raise InputError(f"{path} and {others[0]} are separate runs. Name one, or join them with arviz.concat.")
    with open_hdf5(path) as file:
        group = file["posterior"]
        shapes = {name: item.shape[2:] for name, item in group.items() if _is_sampled_array(item)}
        n_chains = len(group["chain"])
        limits.ARRAY_VALUES.check(n_chains * len(group["draw"]), path)
        has_divergences = _DIVERGING in file
        if has_divergences and file[_DIVERGING].shape != (n_chains, len(group["draw"])):
            raise InputError(f"{path}: `posterior` and `sample_stats` hold different draws. Select the same in both.")
        # Chains converted from emcee have neither, and still hold their burn-in.
        warmed_up = "warmup_posterior" in file or bool(np.any(group.attrs.get("tuning_steps", 0)))
    limits.CHAIN_COLUMNS.check(max(sum(map(math.prod, shapes.values())), n_chains), path)
    places = [(name, position) for name, shape in shapes.items() for position in range(math.prod(shape))]
    labels = [
        f"{name}[{','.join(map(str, index))}]" if index else name
        for name, shape in shapes.items()
        for index in np.ndindex(shape)
    ]
    parts = [partial(_blocks, path, chain, [*places, (_DIVERGING, 0)]) for chain in range(n_chains)]
    divergent = {len(places): 1.0} if has_divergences else {}
    return Output(parts, labels, range(len(labels)), Order.MARKOV, warmed_up=warmed_up, divergent=divergent)
