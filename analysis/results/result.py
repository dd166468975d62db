"""The one result type: it says itself in words, and shows itself as tables, JSON, a data frame or figures."""

import csv
import html
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray

from covertrack.analysis.results.tables import Row, Table, printable, spreadsheet_cell
from covertrack.tracker.digests import plain
from covertrack.tracker.records.measurements import Finding
from covertrack.tracker.store.findings import save_finding
from covertrack.tracker.store.opening import STORE_VARIABLE, StoreLike, open_store, store_path

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# Of equal length. Text columns hold objects, and None where they are empty.
Columns = Mapping[str, NDArray[Any]]
_MOST_ROWS_IN_NOTEBOOK = 200


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """What every question returns. A subclass only adds typed fields. A number that does not exist is None.

    Attributes
    ----------
    content
        The numbers at full precision: as rows or, where they may be millions, as columns.
    whole
        What belongs to no one row. With it the JSON is an object; without, a list of the rows.
    left_out
        What the rows lack and how to ask for it, where they are only the most telling few.
    shown, json
        The tables for people and the data for programs, where they differ from those.
    kind, method, inputs, drawing, metrics, run_ids
        For one that is stored as a finding. ``drawing`` is what its figures need besides.
    """

    words: str = ""
    content: Sequence[Row] | Columns = ()
    whole: Row = field(default_factory=dict)
    left_out: str = ""
    shown: Sequence[Table] | None = None
    json: Any = None
    kind: str = ""
    method: str = ""
    inputs: Row = field(default_factory=dict)
    drawing: Row = field(default_factory=dict)
    metrics: Row = field(default_factory=dict)
    run_ids: tuple[int, ...] = ()

    def __init_subclass__(cls) -> None:
        """A prompt shows the answer. A dataclass would otherwise write out every array that it holds."""
        cls.__repr__ = Result.__repr__  # type: ignore[method-assign]

    def summary(self) -> str:
        """The answer in plain words."""
        return self.words

    def rows(self) -> list[Row]:
        if isinstance(self.content, Mapping):
            lines = zip(*map(plain, self.content.values()), strict=True)
            return [dict(zip(self.content, line, strict=True)) for line in lines]
        rows: list[Row] = plain(list(self.content) or [self.whole] * bool(self.whole))
        return rows

    def tables(self) -> list[Table]:
        """What people see below the summary."""
        return [Table(self.rows())] if self.shown is None else list(self.shown)

    def to_json(self) -> Any:
        if self.json is not None:
            return plain(self.json)
        return plain(self.whole) | ({"rows": self.rows()} if self.content else {}) if self.whole else self.rows()

    def to_csv(self) -> str:
        columns, text = Table(rows := self.rows()).columns, io.StringIO()
        lines: list[list[Any]] = [columns, *([row.get(column) for column in columns] for row in rows)] if rows else []
        csv.writer(text, lineterminator="\n").writerows([spreadsheet_cell(cell) for cell in line] for line in lines)
        return text.getvalue()

    def to_latex(self) -> str:
        """The tables that people see, for a paper."""
        return "\n".join(table.to_latex() for table in self.tables() if table.rows)

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(dict(self.content) if isinstance(self.content, Mapping) else self.rows())

    def figures(self) -> dict[str, "Figure"]:
        """A finding's Matplotlib figures, by name. `covertrack.figures` gives those of runs."""
        from covertrack.analysis.figures.registry import finding_figures

        return finding_figures(self.finding())

    def plot(self, folder: Path | str = ".", formats: Iterable[str] = ("png",)) -> list[Path]:
        """Write its figures."""
        from covertrack.analysis.figures.style import save_figures

        return save_figures(self.figures(), Path(folder), formats)

    def finding(self) -> Finding:
        """Its record in the store."""
        tables = [{"title": table.title, "rows": list(table.rows)} for table in self.tables()]
        values = plain(self.whole | self.drawing | {"rows": self.rows(), "tables": tables, "method": self.method})
        metrics = {name: value for name, value in plain(self.metrics).items() if value is not None}
        return Finding(self.kind, self.words, plain(self.inputs), values, metrics, self.run_ids)

    def saved(self, store: StoreLike, *, is_calculated: bool = False) -> Self:
        """Keep it as a finding. One that ``is_calculated`` from a few numbers makes no store unless one is named."""
        if not is_calculated or store or os.environ.get(STORE_VARIABLE) or store_path().exists():
            save_finding(open_store(store, create=True), self.finding())
        return self

    def __repr__(self) -> str:
        summary = "\n".join(map(printable, self.words.splitlines()))
        return "\n\n".join(filter(None, [summary, *(table.to_text() for table in self.tables() if table.rows)]))

    def _repr_html_(self) -> str:
        paragraphs = [f"<p>{html.escape(line)}</p>" for line in self.words.splitlines() if line]
        tables = (table.to_html(_MOST_ROWS_IN_NOTEBOOK) for table in self.tables() if table.rows)
        # The classes keep a notebook from typesetting a name that holds dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join([*paragraphs, *tables])}</div>'


# The manual's name for a result that is stored as a finding.
Answer = Result
