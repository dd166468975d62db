"""Tables for people, and how each kind of value is written in a cell."""

import html
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from covertrack.analysis.results.latex import Formula, tabular
from covertrack.tracker.digests import plain

Row = dict[str, Any]

# Such as 0.5, 68%, x1.20, 3 to 4 and 1.0 +- 0.2; or the dash of an empty cell.
_NUMBERS = re.compile(r"x?([-+.,%()\d \N{PLUS-MINUS SIGN}]|(?<=\d)e[-+]|to|and)*+")


@dataclass(frozen=True)
class Table:
    """Rows for people to read. A row may lack some columns."""

    rows: Sequence[Row]
    title: str = ""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(key for row in self.rows for key in row))

    def cells(self) -> list[list[str]]:
        columns = self.columns
        return [[cell_text(row.get(column)) for column in columns] for row in self.rows]

    def numeric(self) -> list[bool]:
        """For each column, whether it holds numbers alone."""
        return [all(map(_NUMBERS.fullmatch, column)) for column in zip(*self.cells(), strict=True)]

    def to_text(self) -> str:
        lines = [[printable(cell) for cell in line] for line in [self.columns, *self.cells()]]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        body = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join([printable(self.title), *body] if self.title else body)

    def to_html(self, most: int | None = None) -> str:
        """With at ``most`` so many rows, and a count of the rest."""
        shown = Table(self.rows[:most])
        sides = ["right" if each else "left" for each in shown.numeric()]

        def line(tag: str, cells: list[str]) -> str:
            aligned = zip(sides, map(html.escape, cells), strict=False)
            return "<tr>" + "".join(f'<{tag} style="text-align:{a}">{b}</{tag}>' for a, b in aligned) + "</tr>\n"

        caption = f"<caption>{html.escape(self.title)}</caption>" if self.title else ""
        body = "".join(line("td", cells) for cells in shown.cells())
        if left_out := len(self.rows) - len(shown.rows):
            body += f'<tr><td colspan="{len(sides)}">and {left_out:,} more rows</td></tr>'
        return f"<table>{caption}<thead>{line('th', shown.columns)}</thead><tbody>{body}</tbody></table>"

    def to_latex(self) -> str:
        """A ``tabular``, under its title as a comment."""
        header, *lines = [[printable(cell) for cell in line] for line in [self.columns, *self.cells()]]
        return (f"% {printable(self.title)}\n" if self.title else "") + tabular(header, lines, self.numeric())


def filled(rows: Sequence[Row], title: str = "") -> Table:
    """Without the columns that are empty throughout."""
    kept = {key for row in rows for key, value in row.items() if value is not None}
    return Table([{key: value for key, value in row.items() if key in kept} for row in rows], title)


def spelt_out(row: Row) -> Row:
    """With spaces in its keys."""
    return {key.replace("_", " "): value for key, value in row.items()}


def table_of(rows: Sequence[Row], headings: Mapping[str, str], title: str = "") -> Table:
    """Some columns of the rows, each under its heading. Logarithms matter to their decimals, whatever their size."""

    def cell(value: Any) -> Any:
        is_plain = isinstance(value, float) and 0.01 <= abs(value) < 1e7 and not 0.999 < value < 1
        return f"{value:.3f}" if is_plain else value

    return Table([{heading: cell(row[key]) for key, heading in headings.items()} for row in rows], title)


def cell_text(value: Any) -> str:
    match plain(value):
        case None:
            return "-"
        case bool() as flag:
            return "yes" if flag else "no"
        case float() as number:
            # Four figures would turn a level such as 0.99993 into 1.
            nines = -math.floor(math.log10(1 - abs(number))) if 0.999 < abs(number) < 1 else 0
            return f"{number:.{max(7, nines + 1) if nines or abs(number) >= 1000 else 4}g}"
        case list() as items:
            return ", ".join(map(cell_text, items))
        case dict() as table:
            return ", ".join(f"{key} = {cell_text(each)}" for key, each in table.items())
        case Formula() as formula:
            return formula
        case other:
            return str(other)


def interval_text(ends: Sequence[float]) -> str:
    """Both ends to the same last place, which gives the width three figures."""
    low, high = sorted(ends)
    if not 0 < high - low < math.inf:
        return f"{cell_text(low)} to {cell_text(high)}"
    last_place = math.floor(math.log10(high - low)) - 2
    if -7 <= last_place <= 4:
        return " to ".join(f"{each:z.{max(0, -last_place)}f}" for each in (low, high))
    return " to ".join(
        f"{each:.{max(0, math.floor(math.log10(max(-low, high))) - last_place)}e}" for each in (low, high)
    )


def values_text(values: list[float]) -> str:
    """A set of ordered values. The middle of a long run of even steps is left out."""
    texts = [f"{each:z.7g}" for each in values]
    if len(values) > 6 and len({f"{high - low:.3g}" for low, high in pairwise(values)}) == 1:
        texts[2:-1] = ["..."]
    return " and ".join(filter(None, [", ".join(texts[:-1]), texts[-1]]))


def printable(text: str) -> str:
    """With control characters spelt out, so that a stored name cannot drive the terminal."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def spreadsheet_cell(value: Any) -> Any:
    """Text that would be taken for a formula gets an apostrophe before it."""
    if type(value) is float:
        return value if math.isfinite(value) else None
    if type(value) is not str:
        value = plain(value)
    if isinstance(value, list):
        value = ",".join(map(str, value))
    elif isinstance(value, dict):
        value = ",".join(f"{key}={each}" for key, each in value.items())
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
