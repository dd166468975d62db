"""Chosen columns of a text chain, a block at a time."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, islice
from pathlib import Path

import numpy as np

from covertrack.tracker import limits
from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.chains.folder import alike, unpacked
from covertrack.tracker.readers.text import (
    NoRowsError,
    TextLayout,
    find_layout,
    holds_fields,
    numbered_lines,
    reading,
    split,
    to_number,
)

CHUNK_BYTES = 2**19
# The compiled tokenizer is several times as fast as NumPy, but Numba is slow to load. Many files repay that
# from this size each, and a lone one from 32 times as much.
BYTES_WORTH_COMPILING = 2**18
_BOM = "\ufeff"
_REST = "is the rest of a comment"
_MOST_WRAPPED_LINES = 50
# A comment that holds an array, which NumPy has printed over several lines.
_WRAPPED = re.compile(rb"(?m)^#[^\n]*\[[^\[\]\n]*\n((?:[^\[\]#\n]*\n){0,%d}[^\[\]#\n]*\])" % _MOST_WRAPPED_LINES)
_LAST_NUMBER = re.compile(rb"(?m)(?<=[\s,;])[-+]?(\d[-+.\deE]*)\r?$")
_COMMENT = re.compile(rb"#.*")
_ROWS_TO_COMPARE = 20
# Separate chains may start at one point, but do not take this many steps alike.
_STEPS_OF_A_COPY = 10


@dataclass(frozen=True)
class TextPart:
    """One text file of samples.

    Attributes
    ----------
    stop
        The byte at which to stop reading.
    from_sampler
        Samplers end every line, so a last line without its end was cut short.
    alone
        No other run is read with it.
    text_columns
        Those that hold no numbers.
    """

    layout: TextLayout
    stop: int = sys.maxsize
    from_sampler: bool = True
    alone: bool = False
    text_columns: Sequence[int] = ()

    def __call__(self, columns: Sequence[int], notes: list[str]) -> Iterator[Floats]:
        """Whether a line is a row never depends on which columns are wanted."""
        picked, line, last_remark = sorted(set(columns)), 1, -1
        wanted = np.array(picked, dtype=np.int64)
        spread = wanted.searchsorted(columns)
        for chunk, is_last in self._chunks(notes):
            values, declined, ends = self._ordinary_lines(chunk, wanted, self.layout.first_line - line)
            kept = np.arange(line, line + len(ends)) >= self.layout.first_line
            wrapped = _wrapped_lines(chunk, ends)
            for index in np.flatnonzero((declined | wrapped) & kept).tolist():
                text = chunk[ends[index - 1] if index else 0 : ends[index]].decode(errors="replace").lstrip(_BOM)
                number = line + index
                if holds_fields(text):
                    at_end = is_last and index == len(ends) - 1
                    excuse = _REST if wrapped[index] else self._excuse(text, number == last_remark + 1, at_end)
                    if not excuse:
                        values[index] = self.layout.numbers(text, number, picked)
                        continue
                    notes.append(f"Line {number} of {self.layout.path.name} {excuse}, and was dropped.")
                kept[index] = False
                last_remark = number if text.strip() else last_remark
            line += len(ends)
            yield (values if kept.all() else values[kept])[:, spread]

    @cached_property
    def _is_worth_compiling(self) -> bool:
        with reading(self.layout.path):
            return self.layout.path.stat().st_size > BYTES_WORTH_COMPILING * (32 if self.alone else 1)

    def _chunks(self, notes: list[str]) -> Iterator[tuple[bytes, bool]]:
        """Runs of whole lines, and whether each is the last."""
        path = self.layout.path
        with unpacked(path) as file:
            stop = self.stop if path.suffix == ".gz" else min(self.stop, path.stat().st_size)
            while chunk := file.read(min(CHUNK_BYTES, max(stop - file.tell(), 0))):
                while (not chunk.endswith(b"\n") or _ends_within_brackets(chunk)) and (
                    rest := file.readline(min(limits.LINE_LENGTH.most + 1, stop - file.tell()))
                ):
                    limits.LINE_LENGTH.check(len(rest), path)
                    chunk += rest
                if b"\n" not in chunk:
                    chunk = chunk.replace(b"\r", b"\n")
                whole = chunk.rfind(b"\n") + 1
                if holds_fields(chunk[whole:].decode(errors="replace")):
                    is_cut = self.from_sampler or _ends_short(chunk)
                    fate = "was dropped as cut short" if is_cut else "may be cut short"
                    notes.append(f"The last line of {path.name} has no line end, and {fate}.")
                    yield (chunk[:whole] if is_cut else chunk + b"\n"), not is_cut
                else:
                    yield chunk[:whole], file.tell() >= stop or not file.peek(1)

    def _ordinary_lines(self, chunk: bytes, wanted: Integers, n_titles: int) -> tuple[Floats, Booleans, Integers]:
        """The wanted columns of each line, whether it was declined and so left to the line parser, and its end."""
        data, layout = np.frombuffer(chunk, np.uint8), self.layout
        if chunk and self._is_worth_compiling and not layout.decimal_comma:
            from covertrack.tracker.readers.chains.tokenizer import parse_lines

            return parse_lines(data, layout.separator, layout.width, wanted)
        ends = np.flatnonzero(data == ord("\n")) + 1
        values, declined = np.empty((len(ends), len(wanted))), np.ones(len(ends), np.bool_)
        lines = chunk.decode(errors="replace").split("\n")
        rows = [row for row, line in enumerate(lines[:-1]) if row >= n_titles and line.strip() and "#" not in line]
        if rows and not layout.decimal_comma:
            with suppress(ValueError):
                values[rows], declined[rows] = _load_columns([lines[row] for row in rows], layout, wanted), False
        return values, declined, ends

    def _excuse(self, text: str, follows_remark: bool, is_last: bool) -> str | None:
        """Why a line that is not a row does not spoil the file, if there is a reason."""
        fields = split(text, self.layout.separator)
        # A spreadsheet's row may end in empty cells.
        cells = max(len(fields), text.count(self.layout.separator) + 1 if self.layout.separator else 0)
        if cells < self.layout.width and (is_last or follows_remark):
            return "is cut short" if is_last else _REST
        numbers = [field for index, field in enumerate(fields) if index not in self.text_columns]
        if "\0" in text or len(fields) < 2 or not numbers or self._is_number(numbers[0]):
            return None
        return "is text" if len(numbers) > max(2 * sum(map(self._is_number, numbers)), 1) else None

    def _is_number(self, field: str) -> bool:
        return to_number(field, self.layout.decimal_comma) is not None


def _ends_short(chunk: bytes) -> bool:
    """Whether the last number is written shorter than any of the many above it."""
    rows = _COMMENT.sub(b"", _WRAPPED.sub(b"", chunk[-(2**16) :]))
    *above, last = [len(each) for each in _LAST_NUMBER.findall(rows)] or [0]
    return len(above) >= _ROWS_TO_COMPARE and last < min(above)


def _ends_within_brackets(chunk: bytes) -> bool:
    start = chunk.rfind(b"[")
    return start >= 0 and chunk.find(b"]", start) < 0 and chunk.count(b"\n", start) <= _MOST_WRAPPED_LINES


def _wrapped_lines(chunk: bytes, ends: Integers) -> Booleans:
    """Which lines continue a comment. They may look just like rows."""
    wrapped = np.zeros(len(ends), np.bool_)
    for match in _WRAPPED.finditer(chunk, 0, chunk.rfind(b"]") + 1):
        first, last = np.searchsorted(ends, [match.start(1), match.end(1) - 1], side="right")
        wrapped[first : last + 1] = True
    return wrapped


def _load_columns(lines: list[str], layout: TextLayout, wanted: Integers) -> Floats:
    """Unlike `usecols`, a record type holds each row to its width. Numbers at both ends show that it is a row."""
    kinds = np.full(layout.width, "U1")
    kinds[[0, -1, *wanted]] = "f8"
    records = np.loadtxt(lines, [("", kind) for kind in kinds], comments=None, delimiter=layout.separator, ndmin=1)
    return np.column_stack([records[f"f{column}"] for column in wanted])


def text_parts(files: Sequence[Path], notes: list[str], from_lines: Sequence[int] | None = None) -> list[TextPart]:
    """The files that hold rows, each of which must be as wide as the first. Copied rows count once."""
    layouts = []
    for path, from_line in zip(files, from_lines or [1] * len(files), strict=True):
        try:
            layouts.append(find_layout(path, from_line))
        except NoRowsError:
            notes.append(f"{path.name} holds no samples.")
    if not layouts:
        raise InputError(f"{files[0]} holds no samples. Check that the sampler ran.")
    if len(layouts) > 1:
        layouts = _without_copies(layouts, notes)
    return [TextPart(replace(layout, width=layouts[0].width)) for layout in layouts]


def _lines(layout: TextLayout) -> Iterator[tuple[int, str]]:
    lines = islice(numbered_lines(layout.path), layout.first_line - 1, None)
    return ((number, line) for number, line in lines if holds_fields(line))


def _own_start(layout: TextLayout, other: TextLayout) -> int | None:
    """The line at which a file stops repeating another; None if it never does."""
    theirs, steps = _lines(other), set[str]()
    for number, line in _lines(layout):
        if not next(theirs, (0, ""))[1].startswith(line):
            return number if len(steps) >= _STEPS_OF_A_COPY else layout.first_line
        if len(steps) < _STEPS_OF_A_COPY:
            steps.add(line)
    return None if len(steps) >= _STEPS_OF_A_COPY else layout.first_line


def _without_copies(layouts: Sequence[TextLayout], notes: list[str]) -> list[TextLayout]:
    """A restart copies the old chain into its new file, and the old file may stay."""
    kept = {layout.path: layout for layout in layouts}
    whole = dict(kept)
    for group in alike(whole, lambda path: next(_lines(whole[path]))[1]):
        lengths = {path: sum(1 for _ in _lines(whole[path])) for path in group if len(group) > 1}
        for longer, path in combinations(sorted(lengths, key=lambda path: -lengths[path]), 2):
            if path in kept and (start := _own_start(whole[path], whole[longer])) is None:
                notes.append(f"{path.name} is repeated in {longer.name}, and counts once.")
                del kept[path]
            elif path in kept and start and start > kept[path].first_line:
                notes.append(f"The start of {path.name} is repeated in {longer.name}, and counts once.")
                kept[path] = replace(whole[path], first_line=start)
    return list(kept.values())


def check_header(parts: Sequence[TextPart], headers: Sequence[Sequence[str]]) -> Sequence[str]:
    """The header that a run's files share, which must name every column."""
    named = [header for header in headers if header]
    layout = parts[0].layout
    if any(header != named[0] for header in named):
        raise InputError(f"{layout.path} and the files read with it have different columns. Name one run.")
    if not named or len(named[0]) != layout.width:
        raise InputError(
            f"{layout.path}, line {layout.first_line}: {layout.width} fields, but the header names "
            f"{len(named[0]) if named else 0} columns. Restore the header that the sampler wrote."
        )
    return named[0]
