"""The result that every Bayesian query and forecast returns, and its record in the store."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from covertrack.analysis.results.result import Result, Row, Table
from covertrack.tracker.digests import plain
from covertrack.tracker.errors import InputError
from covertrack.tracker.records.measurements import Finding
from covertrack.tracker.store.findings import save_finding
from covertrack.tracker.store.opening import StoreLike, open_store

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class Answer(Result):
    """An answer in words and rows. A number that does not exist is None.

    Attributes
    ----------
    whole
        What belongs to no one row. With it the JSON is an object; without, a list of the rows.
    drawing
        What the figures need besides.
    shown
        The tables for people, where the rows are too wide.
    """

    kind: str
    words: str
    method: str
    inputs: Row
    content: Sequence[Row] = ()
    whole: Row = field(default_factory=dict)
    drawing: Row = field(default_factory=dict)
    shown: Sequence[Table] | None = None
    metrics: Row = field(default_factory=dict)
    run_ids: tuple[int, ...] = ()

    def summary(self) -> str:
        return self.words

    def rows(self) -> list[Row]:
        rows: list[Row] = plain(list(self.content) or [self.whole])
        return rows

    def tables(self) -> list[Table]:
        return super().tables() if self.shown is None else list(self.shown)

    def to_json(self) -> Any:
        return plain(self.whole | ({"rows": self.rows()} if self.content else {})) if self.whole else self.rows()

    def figures(self) -> dict[str, "Figure"]:
        """Its Matplotlib figures, by name."""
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

    def saved(self, store: StoreLike) -> "Answer":
        save_finding(open_store(store, create=True), self.finding())
        return self


def table_of(rows: Sequence[Row], headings: Mapping[str, str], title: str = "") -> Table:
    """Some columns of the rows, each under its heading. Logarithms matter to their decimals, whatever their size."""

    def cell(value: Any) -> Any:
        return f"{value:.3f}" if isinstance(value, float) and 0.01 <= abs(value) < 1e7 else value

    return Table([{heading: cell(row[key]) for key, heading in headings.items()} for row in rows], title)


def check_between(name: str, values: Iterable[float], low: float = 0.0, high: float = 1e100) -> None:
    """Refuse any value that is not strictly between the limits, or no value at all."""
    values = list(values)
    if not values:
        raise InputError(f"Give at least one {name}.")
    for value in values:
        if not low < value < high or (0 < abs(value) < 1e-100 and high > 2):
            limits = f"above {low:g}" + (f" and below {high:,.10g}" if high < 1e100 else ", and of ordinary size")
            raise InputError(f"The {name} is {value:g}, but it must be {limits}.")


def odds_text(log_odds: float) -> str:
    """Such as 1.63:1, 1:148 or 10^43:1."""
    size = abs(log_odds) / math.log(10)
    number = f"10^{size:.0f}" if size > 6 else f"{float(f'{10**size:.3g}'):,g}"
    return f"{number}:1" if log_odds >= 0 else f"1:{number}"
