"""What CosmoSIS writes above and below its rows: the columns, the settings and the ini files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from covertrack.tracker.readers.chains.folder import searchable
from covertrack.tracker.readers.chains.output import Bounds
from covertrack.tracker.readers.text import numbered_lines, to_number

NAMES = re.compile(r"#\s*[^\s,;#]+--[^\s,;]+[\s,;]")
_SETTING = re.compile(r"(?m)^#(\w+)=([^#\r\n]*)")
_FIELD = re.compile(r'[^\s,;"]+')
_MOST_HEADER_LINES = 50_000
_FOOTER_BYTES = 4096


@dataclass(frozen=True)
class Header:
    """`ini` holds the embedded files by name (PARAMS, VALUES, PRIORS), then by `section--key`."""

    columns: tuple[str, ...]
    settings: dict[str, str]
    ini: dict[str, dict[str, str]]
    first_row: int
    first_values: tuple[str, ...]

    @property
    def sampler(self) -> str:
        return self.settings.get("sampler", "").lower().replace("_", "")

    def is_true(self, key: str) -> bool:
        return self.settings.get(key, "").lower().startswith("t")

    def places(self, *names: str) -> list[int]:
        """The columns that have one of these names."""
        return [index for index, name in enumerate(self.columns) if name.lower() in names]


@dataclass(frozen=True)
class Footer:
    """The closing settings, the byte where the rows they describe stop, and whether more rows follow."""

    settings: dict[str, str]
    stop: int
    rows_follow: bool


def count_in(settings: dict[str, str], key: str) -> int | None:
    return int(settings[key]) if re.fullmatch(r"[1-9]\d{0,17}", settings.get(key, "")) else None


def read_header(path: Path) -> Header:
    columns: tuple[str, ...] = ()
    comments, first_row, row = [], 1, []
    for number, line in islice(numbered_lines(path), _MOST_HEADER_LINES):
        if not columns:
            columns = tuple(_FIELD.findall(line.strip()[1:])) if NAMES.match(line.lstrip()) else ()
        elif line.startswith("#"):
            comments.append(line)
        # A comment can wrap onto a line without #, so only a full row ends the header.
        elif len(row := _FIELD.findall(line)) >= len(columns) and to_number(row[0]) is not None:
            break
        if line.startswith("#"):
            first_row = number + 1
    # A spreadsheet pads each line with its separator.
    settings = {key: value.strip(" \t,;") for key, value in _SETTING.findall("".join(comments))}
    return Header(columns, settings, _embedded_ini(comments), first_row, tuple(row))


def _embedded_ini(comments: Sequence[str]) -> dict[str, dict[str, str]]:
    files: dict[str, dict[str, str]] = {}
    entries: dict[str, str] = {}
    section = ""
    for line in (comment[2:].strip() for comment in comments if comment.startswith("##")):
        if line.startswith("START_OF_"):
            entries = files.setdefault(line.split("_")[2], {})
        elif line.startswith("["):
            section = line.strip("[]")
        elif "=" in line:
            key, _, value = line.partition("=")
            entries[f"{section}--{key.strip()}".lower()] = value.split(";")[0].split("#")[0].strip()
    return files


def read_footer(path: Path, counted: bool) -> Footer:
    """Some samplers write all their points again and again, each time closed by `#nsample`."""
    with searchable(path) as text:
        start = max(len(text) - _FOOTER_BYTES, 0)
        mark = text.rfind(b"\n#nsample=", 0 if counted else start) + 1
        start = min(start, mark) if mark else start
        footer = text[start : start + 2 * _FOOTER_BYTES].decode(errors="replace")
        stop = mark if counted and mark else len(text)
        rows_follow = bool(re.search(rb"(?m)^[-\d]", text[stop : stop + _FOOTER_BYTES]))
    whole_lines = footer[: footer.rfind("\n") + 1]
    return Footer({key: value.strip(" \t,;") for key, value in _SETTING.findall(whole_lines)}, stop, rows_follow)


def priors_of(header: Header) -> tuple[Bounds, dict[str, dict[str, Any]], list[str]]:
    """The limits, each prior, and the parameters whose prior is a table, which CosmoSIS does not normalise.

    A prior is uniform over the range in the values file, or else is cut to that range.
    """
    bounds, tables, tabulated = {}, dict[str, dict[str, Any]](), []
    for name in header.columns:
        values = [to_number(word) for word in header.ini.get("VALUES", {}).get(name.lower(), "").split()]
        if len(values) != 3 or values[0] is None or values[2] is None:
            continue
        low, high = values[0], values[2]
        kind, *words = header.ini.get("PRIORS", {}).get(name.lower(), "").lower().split() or ["uniform"]
        given = [value for value in map(to_number, words) if value is not None]
        if kind.startswith(("uni", "one")):
            low, high = (max(low, given[0]), min(high, given[1])) if len(given) == 2 else (low, high)
            if low < high and (low > 0 or kind.startswith("uni")):
                tables[name] = {"uniform" if kind.startswith("uni") else "log_uniform": [low, high]}
        elif kind.startswith(("gau", "nor")) and len(given) == 2:
            tables[name] = {"normal": given}
        elif kind.startswith("exp") and len(given) == 1:
            low, tables[name] = max(low, 0), {"scipy": "expon", "scale": given[0]}
        else:
            tabulated.append(name)
        bounds[name] = (low, high)
    # Early versions did not embed the priors file.
    return bounds, tables if "PRIORS" in header.ini else {}, tabulated
