"""Samples that a user saved: a text table, a .npy array or a .npz archive, with one sample a row."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.arrays import NPY_MAGIC, ZIP_MAGIC, as_floats, load_npz, map_npy, starts_with
from covertrack.tracker.readers.chains.folder import Folder, first_lines
from covertrack.tracker.readers.chains.nested import weigh_points
from covertrack.tracker.readers.chains.output import (
    ChainSource,
    Claim,
    Order,
    OtherFormatError,
    Output,
    Part,
    block_slices,
    name_columns,
)
from covertrack.tracker.readers.chains.rows import TextPart
from covertrack.tracker.readers.text import TextLayout, find_layout, split, to_number

# Names are compared in lower case, with only their letters and digits. `w` is left to dark energy.
_ROLES = {
    "weight": r"(sample|importance)?(weights?|wts?)|multiplicity",
    "log_weight": r"(log|ln)(w|wts?|weights?)",
    "log_likelihood": r"(minus|neg)?(log|ln)(l|like|likelihood)",
    "log_posterior": r"(minus|neg)?(log|ln)(p|prob|probability|post|posterior)|lp|post",
    "chain": r"chain|walker",
    "birth": r"loglbirth",
    "bookkeeping": r"|unnamed0|index|draw|step|iter|iteration|nlive",
}
_SAMPLE_ARRAYS = ("samples", "chain", "points", "posterior", "flat_samples", "arr_0")
_NAME_ARRAYS = ("names", "paramnames", "param_names", "parameter_names", "parameters", "labels")


def claim(path: Path, folder: Folder) -> Claim:
    if not starts_with(path, NPY_MAGIC) and not starts_with(path, ZIP_MAGIC):
        try:
            find_layout(path)
        except InputError as error:
            raise OtherFormatError(str(error)) from error
    return Claim(path.with_suffix(""), [path])


def _role(name: str) -> str | None:
    bare = re.sub(r"[\W_]", "", name.lower())
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, bare)), None)


def _by_names(part: Part, header: Sequence[str], path: Path, text_columns: Sequence[int] = ()) -> Output:
    """An output whose columns mean what their names say."""
    roles = [_role(name) for name in header]

    signs = [-1.0 if name.lower().startswith(("-", "minus", "neg")) else 1.0 for name in header]

    def terms(role: str) -> dict[int, float]:
        return {index: signs[index] for index, found in enumerate(roles) if found == role}

    def first(role: str) -> dict[int, float]:
        return dict(list(terms(role).items())[:1])

    columns = [index for index, role in enumerate(roles) if role is None and index not in text_columns]
    chain_column = next((index for index in terms("chain") if index not in text_columns), None)
    order = Order.NESTED if terms("birth") else Order.UNKNOWN if chain_column is None else Order.MARKOV
    output = Output(
        [part],
        name_columns(len(columns), [header[index] for index in columns], path),
        columns,
        order,
        weight=list(first("weight")),
        # A table that has both gives the same weights twice.
        log_weight={} if terms("weight") else terms("log_weight"),
        log_likelihood=first("log_likelihood"),
        log_posterior=first("log_posterior"),
        chain_column=chain_column,
    )
    if order is Order.NESTED and output.log_likelihood and not (output.weight or output.log_weight):
        return weigh_points(path, output, roles.index("log_likelihood"), roles.index("birth"))
    return output


def _text_header(layout: TextLayout) -> Sequence[str]:
    """anesthetic names its parameters in the first line, and its weights in the last line above the rows."""
    above = [split(line, layout.separator) for line in first_lines(layout.path, min(layout.first_line - 1, 3))]
    if len(above) > 1 and above[-1] == ["", "weights"] and len(above[0]) == layout.width:
        return ["", "weights", *above[0][2:]]
    if "" in layout.names[1:]:
        raise InputError(f"{layout.path}: column {layout.names.index('', 1) + 1} has no name. Name it in the header.")
    return layout.names


def _load_text(path: Path, names: Sequence[str] | None) -> Output:
    layout = find_layout(path)
    part = TextPart(layout, from_sampler=False)
    header = _text_header(layout)
    # A comment can pass for a header, so names that it does not hold replace it.
    if not header or (names and not set(names) & set(header) and len(names) == layout.width):
        output = _by_names(part, name_columns(layout.width, names, path), path)
        note = "There is no header, so every column was read as a parameter, with equal weights."
        return output if names else replace(output, notes=[note])
    _, fields = next(layout.rows())
    text_columns = [
        index
        for index, field in enumerate(fields)
        if re.search(r"[^\W\d]", field) and to_number(field, layout.decimal_comma) is None
    ]
    output = _by_names(part, header, path, text_columns)
    notes = [f"Column '{header[index]}' holds text, and was left out." for index in text_columns]
    return replace(output, notes=notes)


def _blocks(arrays: Callable[[], Sequence[NDArray[Any]]], columns: Sequence[int], notes: list[str]) -> Iterator[Floats]:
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


def _from_arrays(
    path: Path, arrays: Callable[[], Sequence[NDArray[Any]]], leading: tuple[int, ...], header: Sequence[str]
) -> Output:
    for array in arrays():
        as_floats(array[:0], path)
    output = _by_names(partial(_blocks, lambda: [_steps_first(each, leading) for each in arrays()]), header, path)
    if len(leading) == 1:
        return output
    note = f"Read as {min(leading)} chains of {max(leading)} steps."
    return replace(output, order=Order.MARKOV, walkers=min(leading), notes=[note])


def _sample_shape(array: NDArray[Any], path: Path) -> tuple[tuple[int, ...], int]:
    """The axes that count samples, and the number of parameters."""
    if not 1 <= array.ndim <= 3 or not array.size:
        raise InputError(f"{path} holds an array of shape {array.shape}. Save one of (samples, parameters).")
    if array.ndim == 2 and array.shape[1] > max(10 * len(array), 200):
        raise InputError(f"{path} has {len(array)} rows of {array.shape[1]}. Transpose it to one sample a row.")
    return (array.shape, 1) if array.ndim == 1 else (array.shape[:-1], array.shape[-1])


def _load_npy(path: Path, names: Sequence[str] | None) -> Output:
    array = map_npy(path)
    leading, count = _sample_shape(array, path)
    if fields := array.dtype.names:
        return _from_arrays(path, lambda: [map_npy(path)[name] for name in fields], array.shape, fields)
    return _from_arrays(path, lambda: [map_npy(path)], leading, name_columns(count, names, path))


def _load_npz(path: Path, names: Sequence[str] | None) -> Output:
    """One array of samples beside its weights and names, or one array for each parameter."""
    arrays = load_npz(path)
    numeric = {key: array for key, array in arrays.items() if array.dtype.kind in "fiub" and array.size}
    tables = [key for key in _SAMPLE_ARRAYS if key in numeric and (numeric[key].ndim > 1 or key != "chain")]
    if not numeric:
        raise InputError(f"{path} holds no arrays of numbers. Save the samples as `samples`.")
    largest = max(numeric, key=lambda key: numeric[key].size)
    alike = [key for key, array in numeric.items() if array.shape == numeric[largest].shape]
    if not tables and numeric[largest].ndim in (1, 2) and (len(alike) > 1 or numeric[largest].ndim == 1):
        return _from_arrays(path, lambda: [numeric[key] for key in alike], numeric[largest].shape, alike)
    samples = numeric.pop(tables[0] if tables else largest)
    leading, count = _sample_shape(samples, path)
    labels = [arrays[key] for key in _NAME_ARRAYS if key in arrays and arrays[key].dtype.kind in "US"]
    header = name_columns(count, labels[0].astype(str).ravel().tolist() if labels else names, path)
    extras = {key: array for key, array in numeric.items() if _role(key) and array.size > 1}
    for key, array in list(extras.items()):
        if array.shape != leading:
            if "weight" in str(_role(key)):
                raise InputError(f"{path}: '{key}' has shape {array.shape}, not {leading}. Save one a sample.")
            del extras[key]
    return _from_arrays(path, lambda: [samples, *extras.values()], leading, [*header, *extras])


def _load_file(path: Path, names: Sequence[str] | None) -> Output:
    if starts_with(path, NPY_MAGIC):
        return _load_npy(path, names)
    return _load_npz(path, names) if starts_with(path, ZIP_MAGIC) else _load_text(path, names)


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    first, *others = (_load_file(path, names) for path in source.files)
    for path, other in zip(source.files[1:], others, strict=True):
        if first.rows is not None or other.rows is not None:
            raise InputError(f"{source.files[0]} and {path} are separate nested runs. Name one.")
        if replace(other, parts=first.parts, notes=first.notes) != first:
            raise InputError(f"{source.files[0]} and {path} have different columns. Name one run.")
    return replace(first, parts=[part for output in (first, *others) for part in output.parts])
