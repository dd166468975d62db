"""What a report is made of. The template tells the blocks apart by ``kind``."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from matplotlib.figure import Figure

from covertrack.analysis.figures.style import image_of
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import Table

_PIXELS_PER_INCH = 100


@dataclass(frozen=True)
class Words:
    """A paragraph. Its ``role`` is "answer", "warning", "guide", "code" or plain."""

    kind: ClassVar[str] = "words"
    text: str
    role: str = ""


@dataclass(frozen=True)
class Listing:
    """A table, with the exact numbers behind it as ``csv``."""

    kind: ClassVar[str] = "listing"
    table: Table
    csv: str


@dataclass(frozen=True)
class Picture:
    name: str
    svg: bytes
    width: int
    height: int


@dataclass(frozen=True)
class Gallery:
    kind: ClassVar[str] = "gallery"
    pictures: Sequence[Picture]


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it. One inside another may be ``folded`` until the reader opens it."""

    kind: ClassVar[str] = "section"
    anchor: str
    heading: str
    blocks: Sequence["Block"]
    folded: bool = False
    verdict: str | None = None


Block = Words | Listing | Gallery | Section


def gallery(figures: Iterable[tuple[str, Figure]]) -> list[Block]:
    """One block, or none if there is nothing to show."""
    pictures = [
        Picture(name, image_of(figure, "svg"), *(round(_PIXELS_PER_INCH * side) for side in figure.get_size_inches()))
        for name, figure in figures
    ]
    return [Gallery(pictures)] if pictures else []


def listing(table: Table, exact: Result | None = None) -> list[Block]:
    return [Listing(table, (exact or Result(content=table.rows)).to_csv())] if table.rows else []


def told(result: Result) -> list[Block]:
    """A result's summary and tables."""
    tables = result.tables()
    exact = result if len(tables) == 1 else None
    sentences: list[Block] = [Words(line) for line in result.summary().splitlines() if line]
    return sentences + [block for table in tables for block in listing(table, exact)]
