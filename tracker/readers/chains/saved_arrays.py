"""Arrays of samples in .npy, .npz and HDF5 files, such as those saved from dynesty and nautilus."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.arrays import as_floats, map_npy
from covertrack.tracker.readers.chains.columns import check_unnamed, role_of
from covertrack.tracker.readers.chains.hdf5 import open_hdf5
from covertrack.tracker.readers.chains.named_table import by_names
from covertrack.tracker.readers.chains.nested import LIVE_SHARE_WHEN_UNFINISHED, evidence_from
from covertrack.tracker.readers.chains.output import Order, Output, Part, block_slices, name_columns

Arrays = Mapping[str, NDArray[Any]]
Getter = Callable[[], Sequence[NDArray[Any]]]

_SAMPLE_ARRAYS = ("samples", "chain", "points", "posterior", "posterior_samples", "flat_samples", "arr_0")
_NAME_ARRAYS = ("names", "paramnames", "param_names", "parameter_names", "parameters", "labels")
_EVIDENCE = re.compile(r"(log|ln)_?(z|evidence)", re.IGNORECASE)
_EVIDENCE_ERROR = re.compile(r"(log|ln)_?(z|evidence)_?(err|error|std)", re.IGNORECASE)
_MAYBE_WEIGHTS = re.compile(r"arr_\d+|w|ws|p|probs?", re.IGNORECASE)
# By an attribute that marks them: files whose arrays are not samples of the parameters.
_CHECKPOINTS = {
    "shell_log_v": "nautilus's checkpoint, whose points lie in the unit cube. Save what sampler.posterior() gives, "
    "as points, log_w and log_l",
    "ncalls": "UltraNest's store of points. Name the whole folder of its run",
    "pandas_type": "a pandas store. Save the table as CSV",
}


def _blocks(arrays: Getter, columns: Sequence[int], notes: list[str]) -> Iterator[Floats]:
    """Arrays of shape (step, walker, column), side by side. Mapping them anew frees the pages read."""
    n_steps, n_walkers, _ = arrays()[0].shape
    width = sum(array.shape[2] for array in arrays())
    for steps in block_slices(n_steps, n_walkers * width):
        block = np.concatenate([array[steps] for array in arrays()], axis=2, dtype=np.float64)
        yield block.reshape(-1, width)[:, columns]


def _steps_first(array: NDArray[Any], leading: tuple[int, ...]) -> NDArray[Any]:
    """As (step, walker, column). Of two leading axes, the longer is taken for the steps."""
    if len(leading) == 1:
        return array.reshape(leading[0], 1, -1)
    array = array.reshape(*leading, -1)
    return array if leading[0] >= leading[1] else array.swapaxes(0, 1)


def part_of(arrays: Getter, leading: tuple[int, ...]) -> Part:
    """The rows of arrays whose `leading` axes count samples."""
    return partial(_blocks, lambda: [_steps_first(each, leading) for each in arrays()])


def _from_arrays(path: Path, arrays: Getter, leading: tuple[int, ...], header: Sequence[str]) -> Output:
    for array in arrays():
        as_floats(array[:0], path)
    output = by_names(part_of(arrays, leading), header, path)
    if len(leading) == 1:
        return output
    note = f"Read as {min(leading)} chains of {max(leading)} steps."
    return replace(output, order=Order.MARKOV, walkers=min(leading), notes=[note])


def _sample_shape(array: NDArray[Any], path: Path) -> tuple[tuple[int, ...], int]:
    """The axes that count samples, and the number of parameters."""
    if not 1 <= array.ndim <= 3 or not array.size:
        raise InputError(f"{path} holds an array of shape {array.shape}. Save one of (samples, parameters).")
    if array.ndim == 2 and array.shape[1] > max(10 * len(array), 200) and not array.dtype.names:
        raise InputError(f"{path} has {len(array)} rows of {array.shape[1]}. Transpose it to one sample a row.")
    return (array.shape, 1) if array.ndim == 1 else (array.shape[:-1], array.shape[-1])


def load_npy(path: Path, names: Sequence[str] | None) -> Output:
    array = map_npy(path)
    leading, count = _sample_shape(array, path)
    if fields := array.dtype.names:
        return _from_arrays(path, lambda: [map_npy(path)[name] for name in fields], array.shape, fields)
    output = _from_arrays(path, lambda: [map_npy(path)], leading, name_columns(count, names, path))
    if not names and len(leading) == 1:
        check_unnamed(output, path)
    return output


def read_hdf5(path: Path) -> Arrays:
    """The arrays and attributes of the group that holds the samples, and those at the top."""
    with open_hdf5(path) as file:
        groups = {name: item for name, item in file.items() if hasattr(item, "keys")}
        for mark in _CHECKPOINTS.keys() & {key for each in (file, *groups.values()) for key in each.attrs}:
            raise InputError(f"{path} is {_CHECKPOINTS[mark]}.")
        chosen = [name for name in _SAMPLE_ARRAYS if name in groups][:1]
        if not chosen and not any(_is_numeric(each) and each.size > 1 for each in file.values()):
            chosen = list(groups)
        if len(chosen) > 1:
            raise InputError(
                f"{path} holds several groups ({chosen[0]}, {chosen[1]}). Call that of samples `posterior`."
            )
        homes = [file, *(groups[name] for name in chosen)]
        datasets = {
            name: item for home in homes for name, item in home.items() if getattr(item, "shape", None) is not None
        }
        limits.ARRAY_VALUES.check(sum(each.nbytes for each in datasets.values()) // 8, path)
        values = {name: item for home in homes for name, item in home.attrs.items()}
        # NetCDF stores each dimension as an array too.
        values |= {name: item[()] for name, item in datasets.items() if not item.is_scale}
    arrays = {name: np.asarray(value) for name, value in values.items()}
    return {name: np.array(each.tolist()) if name in _NAME_ARRAYS else each for name, each in arrays.items()}


def _is_numeric(array: Any) -> bool:
    return hasattr(array, "dtype") and bool(array.size) and (array.dtype.kind in "fiub" or bool(array.dtype.names))


def load_named(path: Path, arrays: Arrays, names: Sequence[str] | None) -> Output:
    """One array of samples beside its weights and names, or one array for each parameter."""
    numeric = {key: array for key, array in arrays.items() if _is_numeric(array)}
    if not numeric:
        raise InputError(f"{path} holds no arrays of numbers. Save the samples as `samples`.")
    tables = [key for key in _SAMPLE_ARRAYS if key in numeric and (numeric[key].ndim > 1 or key != "chain")]
    largest = max(numeric, key=lambda key: numeric[key].size)
    table = tables[0] if tables else largest
    if fields := numeric[table].dtype.names:
        records = numeric.pop(table)
        return load_named(path, numeric | {field: records[field] for field in fields}, names)
    alike = [key for key, array in numeric.items() if array.shape == numeric[largest].shape]
    if tables or numeric[largest].ndim not in (1, 2) or (len(alike) == 1 and numeric[largest].ndim == 2):
        labels = [arrays[key] for key in _NAME_ARRAYS if key in arrays and arrays[key].dtype.kind in "US"]
        output = _from_table(
            path, numeric.pop(table), numeric, labels[0].astype(str).ravel().tolist() if labels else names
        )
    else:
        columns = {key: numeric.pop(key) for key in alike}
        _beside(path, numeric, columns[largest].shape)
        output = _from_arrays(path, lambda: list(columns.values()), columns[largest].shape, alike)
    return _with_evidence(output, numeric)


def _beside(path: Path, arrays: Arrays, leading: tuple[int, ...]) -> Arrays:
    """The arrays that say something of each sample."""
    extras = {key: array for key, array in arrays.items() if role_of(key) and array.size > 1}
    for key, array in extras.items():
        if array.shape != leading and "weight" in str(role_of(key)):
            raise InputError(f"{path}: '{key}' has shape {array.shape}, not {leading}. Save one a sample.")
    return {key: array for key, array in extras.items() if array.shape == leading}


def _from_table(path: Path, samples: NDArray[Any], others: Arrays, names: Sequence[str] | None) -> Output:
    leading, count = _sample_shape(samples, path)
    extras = _beside(path, others, leading)
    header = [*name_columns(count, names, path), *extras]
    output = _from_arrays(path, lambda: [samples, *extras.values()], leading, header)
    if not (output.weight or output.log_weight or output.rows is not None):
        for key in (key for key, array in others.items() if array.shape == leading and _MAYBE_WEIGHTS.fullmatch(key)):
            raise InputError(f"{path}: '{key}' may hold weights. Save it as `weights`, `log_weights` or `log_l`.")
        if not names and len(leading) == 1:
            check_unnamed(output, path)
    return output


def _with_evidence(output: Output, others: Arrays) -> Output:
    """ln Z is one number, or dynesty's running total."""
    stated, error = (
        next((array.ravel() for key, array in others.items() if pattern.fullmatch(key)), np.array([np.nan]))
        for pattern in (_EVIDENCE, _EVIDENCE_ERROR)
    )
    is_weighted = bool(output.weight or output.log_weight)
    is_total = len(stated) == 1 or (is_weighted and (stated[1:] >= stated[:-1]).all())
    if not is_total or not (evidence := evidence_from(stated[-1], error[-1], "as saved with the samples")):
        return output
    # dynesty adds its live points after the last iteration.
    n_dead = int(others["niter"].ravel()[0]) if "niter" in others else 0
    unfinished = 0 < n_dead < len(stated) and -np.expm1(stated[n_dead - 1] - stated[-1]) > LIVE_SHARE_WHEN_UNFINISHED
    order = Order.NESTED if is_weighted and output.order is Order.UNKNOWN else output.order
    return replace(output, order=order, evidence=evidence, unfinished=output.unfinished or bool(unfinished))
