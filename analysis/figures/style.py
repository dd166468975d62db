"""What all figures share. Nothing here touches pyplot or Matplotlib's global settings."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from covertrack.tracker.errors import InputError
from covertrack.tracker.filenames import file_name

FORMATS = ("png", "pdf", "svg")
# Okabe and Ito's colours, which readers with any colour vision can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C")
NOMINAL, CORRECTED, GUIDE = "#E69F00", "#0072B2", "#555555"
_DASHES = ("-", "--", ":", "-.")


def line_style(place: int) -> dict[str, Any]:
    """A colour, and past the last colour a dash, for the line at this place in a legend."""
    return {
        "color": COLOURS[place % len(COLOURS)],
        "linestyle": _DASHES[place // len(COLOURS) % len(_DASHES)],
    }


def new_figure(columns: int = 1, rows: int = 1, size: float = 3.6) -> tuple[Figure, list[Axes]]:
    """Panels of about a journal column each, row by row."""
    figure = Figure(figsize=(size * 1.12 * columns, size * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel in panels:
        panel.tick_params(direction="in", top=True, right=True, labelsize=9)
    return figure, panels


def text(words: str) -> str:
    """The user's words, safe from being typeset as mathematics or dropped from a legend."""
    return ("\u200b" if words.startswith("_") else "") + words.replace("$", r"\$")


def axis_label(name: str, labels: Mapping[str, str]) -> str:
    """A parameter's ``label``, which may hold mathematics, or else its name as plain text."""
    return labels[name] if name in labels and _can_typeset(labels[name]) else text(labels.get(name, name))


@cache
def _can_typeset(label: str) -> bool:
    from matplotlib.mathtext import MathTextParser

    try:
        MathTextParser("path").parse(label)
    except ValueError:
        return False
    return True


def save_figures(figures: Mapping[str, Figure], folder: Path, formats: Iterable[str] = ("png",)) -> list[Path]:
    """Write each figure under its name, in each format."""
    paths = []
    for suffix in formats:
        if suffix not in FORMATS:
            raise InputError(f"Figures are written as {', '.join(FORMATS)}, not '{suffix}'.")
        folder.mkdir(parents=True, exist_ok=True)
        for name, figure in figures.items():
            paths.append(folder / f"{file_name(name)}.{suffix}")
            figure.savefig(paths[-1], dpi=150)
    return paths
