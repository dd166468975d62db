"""Text tables as people save them: where the rows start, what parts the fields, how numbers are spelt."""

import csv
import gzip
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from covertrack.tracker import limits
from covertrack.tracker.errors import InputError

COMMENT_MARKS = ("#", "%", "!", "//")
_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!")
_TOTALS = {"total", "totals", "sum", "mean", "average"}
_ROWS_TO_JUDGE_BY = 60
_BLANK = " \t\r\n,;|\"'\xa0\x1a"
_FORTRAN = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+))[dD]([-+]?\d+)|([-+]?\d*\.\d+)([-+]\d{3})")
_DECIMAL_COMMA = re.compile(r"[-+\u2212]?\d+,\d+(?:[eEdD][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_FAILED_NUMBER = re.compile(r"[-+.,?*\d][-+.,?*\deEdD]*|n/?a|null|none|#.*", re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*"')
_WORD = re.compile(r'"([^"]*)"|\[([^\]]*)\](?!\S)|(\S+)')
_REMARK = re.compile(r"\s#(?:\s.*|[a-z].*)?$")


class NoRowsError(InputError):
    """A file holds no table at all."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report a file that the system cannot read as the user's to mend."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    except (EOFError, zlib.error) as error:
        raise InputError(f"{path} is cut short or damaged ({error}). Copy it again.") from error


def check_size(path: Path, limit: limits.Limit) -> None:
    """Refuse a file whose text, unpacked if it is a .gz file, is past the limit."""
    with reading(path):
        limit.check(path.stat().st_size, path)
        if path.suffix == ".gz":
            with gzip.open(path) as file:
                limit.check(file.seek(limit.most + 1), path)


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line of a text file with its number, counted from 1."""
    opener = gzip.open if path.suffix == ".gz" else open
    with reading(path), opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(limits.LINE_LENGTH.most + 1), ""), 1):
            if len(line) > limits.LINE_LENGTH.most:
                limits.LINE_LENGTH.check(len(line), f"{path}, line {number}")
            if "\0" in line:
                raise InputError(f"{path}, line {number}: this is not UTF-8 text. Save it as UTF-8 text.")
            yield number, line


def to_number(field: str, decimal_comma: bool = False) -> float | None:
    """The number a field spells, Fortran's forms included, or None."""
    if "_" in field or (decimal_comma and "." in field and _THOUSANDS.fullmatch(field.replace(".", ","))):
        return None
    if decimal_comma:
        field = field.replace(",", ".")
    try:
        return float(field)
    except ValueError:
        field = unicodedata.normalize("NFKC", field).replace("\u2212", "-")
    if fortran := _FORTRAN.fullmatch(field):
        field = "e".join(part for part in fortran.groups() if part)
    try:
        return float(field)
    except ValueError:
        return None


def holds_fields(line: str) -> bool:
    """False for a comment or an empty row."""
    content = line.lstrip(_BLANK)
    return bool(content) and (not content.startswith(COMMENT_MARKS) or content.startswith(_SPREADSHEET_ERRORS))


def split(line: str, separator: str | None) -> list[str]:
    """The fields of a line, without quotes, padding or a closing remark. None parts them at white space."""
    if "#" in line:
        line = _REMARK.sub("", line)
    if separator is None:
        if '"' in line or "[" in line:
            return ["".join(groups) for groups in _WORD.findall(line)]
        return line.split()
    fields = line.split(separator)
    if '"' in line:
        with suppress(csv.Error):
            fields = next(csv.reader([line.rstrip()], delimiter=separator, skipinitialspace=True))
    fields = [field.strip() for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


@dataclass(frozen=True)
class TextLayout:
    """How one file lays out its table. `names` is empty where it has no header."""

    path: Path
    separator: str | None
    decimal_comma: bool
    first_line: int
    width: int
    names: tuple[str, ...]

    @property
    def has_row_labels(self) -> bool:
        """Whether the first column is the nameless index that pandas and R write."""
        return len(self.names) > 1 and self.names[0] in ("", "Unnamed: 0")

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The line number and fields of each row."""
        for number, line in islice(numbered_lines(self.path), self.first_line - 1, None):
            if holds_fields(line):
                yield number, self.fields(line, number)

    def fields(self, line: str, number: int) -> list[str]:
        """The fields of one row, which must be as many as the others have."""
        fields = split(line, self.separator)
        if self.separator and self.names and len(fields) < self.width <= line.count(self.separator) + 1:
            fields += [""] * (self.width - len(fields))
        if len(fields) != self.width:
            raise InputError(
                f"{self.path}, line {number}: {len(fields)} fields where {self.width} are expected "
                f"({line.strip()[:40]!r}). Complete the row, or start it with # if it is a remark."
            )
        if fields[0].lower() in _TOTALS:
            raise InputError(f"{self.path}, line {number}: '{fields[0]}' sums up the other rows. Remove this row.")
        return fields

    def numbers(self, line: str, number: int, columns: Sequence[int]) -> list[float]:
        """Some columns of one row, counted from 0."""
        fields = self.fields(line, number)
        return [self.number(fields[column], number, column) for column in columns]

    def number(self, field: str, line: int, column: int) -> float:
        """The number in a field. `column` counts from 0."""
        value = to_number(field, self.decimal_comma)
        if value is None:
            found = f"{field[:40]!r} is not a number" if field else "the field is empty"
            example = "1234,5" if self.decimal_comma else "1234.5"
            raise InputError(
                f"{self.path}, line {line}, column {column + 1}: {found}. Write a number such as {example}."
            )
        return value


def _opening(path: Path, from_line: int) -> tuple[list[tuple[int, str]], list[tuple[int, str]]]:
    """The first lines that hold fields, and the comments among them. A few wide rows are enough."""
    comments: list[tuple[int, str]] = []
    lines: list[tuple[int, str]] = []
    lengths = []
    for number, line in islice(numbered_lines(path), from_line - 1, None):
        if not holds_fields(line):
            comments = [*comments[-_ROWS_TO_JUDGE_BY:], (number, line)]
        elif not line.lower().startswith("sep="):
            lines.append((number, line))
            if line.lstrip(' \t"+-')[:1].isdigit():
                lengths.append(len(line))
        if len(lines) == _ROWS_TO_JUDGE_BY or (2 * len(lengths) > len(lines) + 3 and sum(lengths) > 1500):
            break
    return lines, comments


def find_layout(path: Path, from_line: int = 1) -> TextLayout:
    """Work out a table's layout from its first rows."""
    lines, comments = _opening(path, from_line)
    with_digits = [line for _, line in lines if re.search(r"\d", line)]
    if not with_digits:
        raise NoRowsError(f"{path} holds no rows of numbers. Check that it is the right file.")
    separator = _separator(path, [line for _, line in lines], with_digits[len(with_digits) // 2 :])
    rows = [split(line, separator) for _, line in lines]
    start = _first_row(path, rows, separator)
    first_line = lines[start][0]
    widths = [len(row) for row in rows[start:]]
    width = max(widths, key=widths.count)
    titles = [line for _, line in lines[:start]]
    if separator and titles and lines[start][1].count(separator) >= len(rows[start - 1]) - 1 >= width:
        width = len(rows[start - 1])
    remarks = [line.strip().lstrip('#%!/" ') for number, line in comments if number < first_line]
    # A row of units or of TeX labels may stand between the names and the numbers.
    if len(titles) > 1 and not _are_names(rows[start - 1]) and len(rows[start - 2]) == width:
        titles.pop()
    names = _header(reversed(remarks + titles), separator, width)
    decimal_comma = _uses_decimal_comma(path, first_line, [field for row in rows[start:] for field in row])
    return TextLayout(path, separator, decimal_comma, first_line, width, names)


def _is_number(field: str) -> bool:
    return to_number(field.replace(",", ".")) is not None


def _separator(path: Path, lines: Sequence[str], typical: Sequence[str]) -> str | None:
    bare = [_QUOTED.sub("0", _REMARK.sub("", line)).strip() for line in typical]

    def in_most(mark: str) -> bool:
        return 2 * sum(mark in line for line in bare) >= len(bare)

    for mark in ";|":
        if in_most(mark):
            return mark
    if in_most(",") and _commas_part_fields(path, lines, bare):
        return ","
    cells = [cell.split() for line in bare for cell in line.split("\t")]
    padded = any(len(words) > 1 and all(map(_is_number, words)) for words in cells)
    aligned = all("\t\t" in line for line in bare) or any(line.startswith("\t") for line in typical)
    return "\t" if in_most("\t") and not padded and not aligned else None


def _commas_part_fields(path: Path, lines: Sequence[str], bare: Sequence[str]) -> bool:
    words = [word for line in bare for word in line.split() if "," in word]
    if not all(_DECIMAL_COMMA.fullmatch(word) for word in words):
        return "\t" not in bare[0].replace(",\t", "")
    if any(len(line.split()) > 1 or "," not in line for line in bare):
        return False
    if any("." in line for line in lines if _is_number(line.split(",")[0])):
        return True
    headers = [line for line in lines if not _is_number(line.split(",")[0])]
    if headers and len(split(headers[-1], ",")) == 2:
        return True
    if any(re.search(r",0\d|^-0,", line) for line in lines):
        return False
    raise InputError(
        f"{path}: {bare[0]!r} could be one number with a decimal comma, or two numbers. "
        "Write decimals with a point, or part the columns with spaces."
    )


def _first_row(path: Path, rows: Sequence[Sequence[str]], separator: str | None) -> int:
    """Where the titles and header end. A damaged first row counts as a row, so that it is reported."""
    kinds = [[_is_number(field) for field in row] for row in rows]
    with_numbers = [kind for kind in kinds if any(kind)]
    if not with_numbers:
        raise NoRowsError(f"{path} holds no rows of numbers. Part the columns with spaces, tabs, commas or semicolons.")
    usual = max(reversed(with_numbers), key=with_numbers.count)
    for index, (row, kind) in enumerate(zip(rows, kinds, strict=True)):
        if separator and index + 1 < len(rows) and _is_pandas_header(row, rows[index + 1]):
            continue
        if len(row) > 1 and not any(kind):
            continue
        if row and (kind == usual or 2 * sum(kind) > len(row) or kind[0] or _FAILED_NUMBER.fullmatch(row[0])):
            return index
        if len(kind) == len(usual) and any(kind) and (len(kind) > 2 or re.search(r"\d", row[0])):
            return index
    return kinds.index(usual)


def _is_pandas_header(row: Sequence[str], following: Sequence[str]) -> bool:
    """Whether a row is the `0,1,2,...` that pandas writes over an array."""
    labels = list(row[1:] if row and not row[0] else row)
    counts_up = bool(labels) and labels == [str(count) for count in range(len(labels))]
    return counts_up and (not row[0] or (len(row) > 2 and not any(map(str.isdigit, following))))


def _are_names(fields: Sequence[str]) -> bool:
    named = [field for field in fields if re.fullmatch(r"\w[^/]*", field)]
    return len(set(named)) == len(fields)


def _header(candidates: Iterable[str], separator: str | None, width: int) -> tuple[str, ...]:
    """The nearest line above the rows that has a name for each column."""
    for line in candidates:
        for mark in (separator, "\t", None, ","):
            names = [name.strip("[]'") if name[:1] in "['" else name for name in split(line, mark)]
            # CosmoMC's supernova tables name one last column that they leave out.
            if len(names) == width or (width > 10 and len(names) == width + 1 and names[0] == "name"):
                if any(re.search(r"\w", name) for name in names) and not re.fullmatch(r"[\[(].*", names[-1]):
                    return tuple(names[:width])
                break
    return ()


def _uses_decimal_comma(path: Path, first_line: int, fields: Sequence[str]) -> bool:
    with_comma = [field for field in fields if "," in field and _DECIMAL_COMMA.fullmatch(field)]
    if not with_comma or sum("." in field and _is_number(field) for field in fields) >= len(with_comma):
        return False
    if all(_THOUSANDS.fullmatch(field) for field in with_comma):
        raise InputError(
            f"{path}, from line {first_line}: the comma in {with_comma[0]!r} could mark decimals or "
            "thousands. Write decimals with a point, and nothing between thousands."
        )
    return True
