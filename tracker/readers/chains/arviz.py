"""ArviZ NetCDF: the group `posterior`, whose variables have the dimensions `chain` and `draw`, in any place.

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

_AXES = ("chain", "draw")
_DIVERGING = "/sample_stats/diverging"


def _posterior(file: Any) -> Any:
    """xarray writes a lone data set at the top of the file."""
    return file.get("posterior", file)


def claim(path: Path, folder: Folder) -> Claim:
    require_hdf5(path)
    with open_hdf5(path) as file:
        group = _posterior(file)
        axes: list[Any] = [group.get(name) for name in _AXES] if hasattr(group, "keys") else [None]
        if not all(hasattr(each, "is_scale") and (each.is_scale or group != file) for each in axes):
            raise OtherFormatError("it has no group `posterior` with chains and draws")
    return Claim(path.with_suffix(""), [path])


def _sample_axes(item: Any) -> tuple[int, ...]:
    """The axes of its chains and of its draws; none if it is not sampled. Axes without names start with those."""
    if getattr(item, "ndim", 0) < 2 or item.dtype.kind not in "fiub":
        return ()
    axes = {scale.name.rsplit("/", 1)[-1]: axis for axis, each in enumerate(item.dims) for scale in each.values()}
    if not axes:
        return 0, 1
    return tuple(axes[name] for name in _AXES) if axes.keys() >= set(_AXES) else ()


def _shape(item: Any) -> tuple[int, ...]:
    """With chains and draws first."""
    axes = _sample_axes(item)
    return (*(item.shape[axis] for axis in axes), *(n for axis, n in enumerate(item.shape) if axis not in axes))


def _flat(variable: Any, chain: int, draws: slice) -> Floats:
    """Shape (draws, values)."""
    axes = _sample_axes(variable)
    index = [slice(None)] * variable.ndim
    index[axes[0]], index[axes[1]] = slice(chain, chain + 1), draws
    return np.asarray(np.moveaxis(variable[tuple(index)], axes, (0, 1))).reshape(draws.stop - draws.start, -1)


def _blocks(
    path: Path, chain: int, places: Sequence[tuple[str, int]], columns: Sequence[int], notes: list[str]
) -> Iterator[Floats]:
    """`places` gives each column's variable, by its name or path, and its position in that variable once flattened."""
    with open_hdf5(path) as file:
        group = _posterior(file)
        variables = {places[column][0]: group[places[column][0]] for column in columns}
        per_draw = sum(math.prod(_shape(variable)[2:]) for variable in variables.values())
        for draws in block_slices(len(group["draw"]), per_draw):
            flat = {name: _flat(variable, chain, draws) for name, variable in variables.items()}
            block = np.empty((draws.stop - draws.start, len(columns)))
            for slot, column in enumerate(columns):
                name, position = places[column]
                block[:, slot] = flat[name][:, position]
            yield block


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    path, *others = source.files
    if others:
        raise InputError(f"{path} and {others[0]} are separate runs. Name one, or join them with arviz.concat.")
    with open_hdf5(path) as file:
        group = _posterior(file)
        n_chains, n_draws = (len(group[name]) for name in _AXES)
        limits.ARRAY_VALUES.check(n_chains * n_draws, path)
        sampled = {name: _shape(item) for name, item in group.items() if _sample_axes(item)}
        if not sampled or any(shape[:2] != (n_chains, n_draws) for shape in sampled.values()):
            raise InputError(f"{path}: its variables do not hold {n_chains} chains of {n_draws} draws. Save it again.")
        shapes = {name: shape[2:] for name, shape in sampled.items()}
        has_divergences = _DIVERGING in file
        if has_divergences and _shape(file[_DIVERGING]) != (n_chains, n_draws):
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
