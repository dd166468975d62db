"""Samples that a user saved: a text table or arrays, with one sample a row."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.arrays import NPY_MAGIC, ZIP_MAGIC, load_npz, starts_with
from covertrack.tracker.readers.chains import saved_arrays
from covertrack.tracker.readers.chains.columns import check_unnamed
from covertrack.tracker.readers.chains.folder import Folder, first_lines, root_of, unpacked
from covertrack.tracker.readers.chains.hdf5 import is_hdf5
from covertrack.tracker.readers.chains.named_table import by_names
from covertrack.tracker.readers.chains.output import ChainSource, Claim, OtherFormatError, Output, name_columns
from covertrack.tracker.readers.chains.rows import TextPart
from covertrack.tracker.readers.text import TextLayout, find_layout, holds_fields, numbered_lines, split, to_number

_NO_TABLES = {
    b"\x80": "it is a pickle, and pickles are never loaded. Save the arrays with numpy.savez",
    b"{": "it is JSON, and not a table",
    b"CDF": "it is NetCDF 3. Save it as NetCDF 4",
    b"SIMPLE  =": "it is FITS. Save it as text",
}


def claim(path: Path, folder: Folder) -> Claim:
    if not (starts_with(path, NPY_MAGIC) or starts_with(path, ZIP_MAGIC) or is_hdf5(path)):
        try:
            with unpacked(path) as file:
                head = file.read(16)
            for magic in filter(head.startswith, _NO_TABLES):
                if magic != b"CDF" or head[3:4] < b"\t":
                    raise OtherFormatError(_NO_TABLES[magic])
            find_layout(path)
        except InputError as error:
            raise OtherFormatError(str(error)) from error
    return Claim(root_of(path), [path])


def _text_header(layout: TextLayout) -> Sequence[str]:
    """anesthetic names its parameters in the first line, and its weights in the last line above the rows."""
    above = [split(line, layout.separator) for line in first_lines(layout.path, min(layout.first_line - 1, 3))]
    if len(above) > 1 and above[-1] == ["", "weights"] and len(above[0]) == layout.width:
        return ["", "weights", *above[0][2:]]
    if "" in layout.names[1:]:
        raise InputError(f"{layout.path}: column {layout.names.index('', 1) + 1} has no name. Name it in the header.")
    return layout.names


def _text_columns(layout: TextLayout) -> list[int]:
    """Those in which most of the first rows hold words. A stray `n/a` is a damaged number."""
    lines = (line for _, line in islice(numbered_lines(layout.path), layout.first_line - 1, None) if holds_fields(line))
    rows = [row for line in islice(lines, 9) if len(row := split(line, layout.separator)) == layout.width]

    def is_text(field: str) -> bool:
        return to_number(field, layout.decimal_comma) is None and bool(re.search(r"[^\W\d]", field))

    return [index for index, column in enumerate(zip(*rows, strict=True)) if 2 * sum(map(is_text, column)) > len(rows)]


def _load_text(path: Path, names: Sequence[str] | None) -> Output:
    layout = find_layout(path)
    part = TextPart(layout, from_sampler=False)
    header = _text_header(layout)
    # A comment can pass for a header, so names that it does not hold replace it.
    if not header or (names and not set(names) & set(header) and len(names) == layout.width):
        output = by_names(part, name_columns(layout.width, names, path), path)
        if names:
            return output
        check_unnamed(output, path)
        return replace(
            output, notes=["There is no header, so every column was read as a parameter, with equal weights."]
        )
    text_columns = _text_columns(layout)
    output = by_names(replace(part, text_columns=text_columns), header, path, text_columns)
    notes = [f"Column '{header[index]}' holds text, and was left out." for index in text_columns]
    return replace(output, notes=[*output.notes, *notes])


def _load_file(path: Path, names: Sequence[str] | None) -> Output:
    if starts_with(path, NPY_MAGIC):
        return saved_arrays.load_npy(path, names)
    if starts_with(path, ZIP_MAGIC):
        return saved_arrays.load_named(path, load_npz(path, skip_objects=True), names)
    if is_hdf5(path):
        return saved_arrays.load_named(path, saved_arrays.read_hdf5(path), names)
    return _load_text(path, names)


def load(source: ChainSource, names: Sequence[str] | None) -> Output:
    first, *others = (_load_file(path, names) for path in source.files)
    for path, other in zip(source.files[1:], others, strict=True):
        if first.evidence or other.evidence:
            raise InputError(f"{source.files[0]} and {path} are separate nested runs. Name one.")
        if replace(other, parts=first.parts, notes=first.notes) != first:
            raise InputError(f"{source.files[0]} and {path} have different columns. Name one run.")
    return replace(first, parts=[part for output in (first, *others) for part in output.parts])
