"""What all figures share. Nothing here touches pyplot or leaves Matplotlib's global settings changed."""

import io
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text

from covertrack.tracker.errors import InputError
from covertrack.tracker.filenames import file_name

# Without dates, the same figure gives the same file.
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"pil_kwargs": {"compress_level": 1}},
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
}
# Journals refuse Matplotlib's default Type 3 fonts.
_SAVE_SETTINGS: Any = {"pdf.fonttype": 42, "svg.hashsalt": "covertrack", "text.usetex": False}
FORMATS = tuple(_SAVE_OPTIONS)
# Okabe and Ito's colours, which readers with any colour vision can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C")
NOMINAL, CORRECTED, GUIDE, FAINT = "#E69F00", "#0072B2", "#555555", "#C4C4C4"
_DASHES = ("-", "--", ":", "-.")

# In inches.
_LEFT, _RIGHT, _BOTTOM, _TOP = 0.85, 0.2, 0.55, 0.2
_LINE, _AXIS_LABEL, _DIGIT = 0.175, 0.4, 0.076
LETTER_WIDTH = 0.068
_LEGEND_HANDLE = 0.6


class _Figure(Figure):
    def savefig(self, *arguments: Any, **options: Any) -> None:
        """A matplotlibrc that turns LaTeX on would hand it the user's names as code."""
        with rc_context(_SAVE_SETTINGS):
            for each in self.findobj(Text):
                each.set_usetex(False)
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        """Notebooks show a bare figure only once pyplot has been loaded."""
        return image_of(self, "png", dpi=110)


def line_style(place: int) -> dict[str, Any]:
    """A colour, and past the last colour a dash, for the line at this place in a legend."""
    return {
        "color": COLOURS[place % len(COLOURS)],
        "linestyle": _DASHES[place // len(COLOURS) % len(_DASHES)],
    }


def new_figure(columns: int = 1, rows: int = 1, size: float = 3.6) -> tuple[Figure, list[Axes]]:
    """Panels of about a journal column each, row by row, which Matplotlib fits around whatever they hold."""
    figure, panels = panel_grid(columns, rows, range(columns * rows))
    figure.set_size_inches(size * 1.12 * columns, size * rows)
    figure.set_layout_engine("constrained")
    return figure, panels


def panel_grid(columns: int, rows: int, places: Iterable[int]) -> tuple[Figure, list[Axes]]:
    """Panels at these places of a grid, counted row by row. Fill them, then call `arrange`."""
    figure = _Figure()
    figure.set_layout_engine("none")
    grid = figure.add_gridspec(rows, columns)
    panels = [figure.add_subplot(grid[place]) for place in places]
    for panel in panels:
        panel.tick_params(direction="in", top=True, right=True, labelsize=9)
        for axis in (panel.xaxis, panel.yaxis):
            axis.label.set_fontsize(10)
            axis.offsetText.set_fontsize(8)
    return figure, panels


def arrange(
    figure: Figure,
    size: tuple[float, float],
    title: str = "",
    *,
    gaps: tuple[float, float] = (_LEFT, _BOTTOM + 0.1),
    left: float | None = None,
    right: float = _RIGHT,
) -> Figure:
    """Size a `panel_grid` around panels of ``size`` inches, with the title above and one legend below.

    Fixed margins spare the trial drawing that a layout engine makes, which doubles the cost.
    """
    grid = figure.axes[0].get_gridspec()
    assert grid is not None
    across, up = ([_tick_widths(getattr(panel, axis)) for panel in figure.axes] for axis in ("xaxis", "yaxis"))
    left = left or max(_LEFT, _AXIS_LABEL + max(map(max, up)))
    right = max(right, max(map(max, across)) / 2)
    slant = 0.6 * max(map(max, across)) if max(map(sum, across)) > 0.8 * size[0] else 0
    for panel in figure.axes:
        _fit_label(panel.xaxis.label, size[0] + gaps[0] / 2)
        _fit_label(panel.yaxis.label, size[1] + gaps[1] / 2)
        if slant:
            panel.tick_params(axis="x", labelrotation=50)
    gaps = gaps[0], gaps[1] + slant * (gaps[1] > _BOTTOM)
    width = left + grid.ncols * (size[0] + gaps[0]) - gaps[0] + right
    lines = textwrap.wrap(title, int((width - left + right) / (1.25 * LETTER_WIDTH)), max_lines=2, placeholder="…")
    top = _TOP + _LINE * (len(lines) + any(panel.get_title() for panel in figure.axes))
    bottom = _BOTTOM + slant + _add_legend(figure, width)
    height = bottom + grid.nrows * (size[1] + gaps[1]) - gaps[1] + top
    figure.set_size_inches(width, height)
    figure.subplots_adjust(
        left / width, bottom / height, 1 - right / width, 1 - top / height, gaps[0] / size[0], gaps[1] / size[1]
    )
    if lines:
        figure.suptitle(text("\n".join(lines)), x=0.5 + (left - right) / width / 2, y=1 - 0.1 / height, fontsize=10)
    return figure


def _tick_widths(axis: Axis) -> list[float]:
    """In inches, roughly. Powers of ten are short."""
    low, high = sorted(axis.get_view_interval())
    ticks = [each for each in axis.get_majorticklocs() if low <= each <= high]
    labels = axis.get_major_formatter().format_ticks(ticks) if axis.get_scale() == "linear" else []
    return [_DIGIT * len(label) for label in labels] or [0]


def _fit_label(label: Text, room: float) -> None:
    """A name too long for its panel is made smaller, and if need be broken, at a hyphen where it has one."""
    words = label.get_text()
    if "$" not in words and 1.15 * LETTER_WIDTH * len(words) > room:
        most = int(room / (0.85 * LETTER_WIDTH))
        label.set(text="\n".join(textwrap.wrap(words, most)), fontsize=7.5)


def _add_legend(figure: Figure, width: float) -> float:
    """Each label of the panels once. Returns the height that it takes."""
    entries = {
        label: handle for panel in figure.axes for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    if not entries:
        return 0
    columns = max(1, min(len(entries), int(width / (_LEGEND_HANDLE + LETTER_WIDTH * max(map(len, entries))))))
    figure.legend(entries.values(), entries, loc="lower center", ncols=columns, fontsize=8, frameon=False)
    return _LINE * -(-len(entries) // columns) + 0.08


def text(words: str) -> str:
    """The user's words, safe from being typeset as mathematics or dropped from a legend."""
    return ("\u200b" if words.startswith("_") else "") + words.replace("$", r"\$")


def shortened(words: str, most: int = 48) -> str:
    """Without its middle if it is too long, since names in a sweep differ at the end."""
    return words if len(words) <= most else f"{words[: most // 2]}…{words[1 - most // 2 :]}"


def axis_label(name: str, labels: Mapping[str, str]) -> str:
    """A parameter's ``label``, which may hold mathematics, or else its name as plain text."""
    label = labels.get(name, name)
    return label if name in labels and "$" in label and _can_typeset(label) else text(shortened(label, 36))


@cache
def _can_typeset(label: str) -> bool:
    from matplotlib.mathtext import MathTextParser

    try:
        MathTextParser("path").parse(label)
    except ValueError:
        return False
    return True


def checked_formats(formats: Iterable[str]) -> Sequence[str]:
    chosen = [each.lower() for each in ([formats] if isinstance(formats, str) else formats)]
    for suffix in chosen or [""]:
        if suffix not in FORMATS:
            raise InputError(f"Figures are written as {', '.join(FORMATS)}, not '{suffix}'.")
    return chosen


def image_of(figure: Figure, suffix: str, dpi: float = 150) -> bytes:
    """The content of the figure's file."""
    content = io.BytesIO()
    figure.savefig(content, format=suffix, dpi=dpi, **_SAVE_OPTIONS[suffix])
    return content.getvalue()


def save_figures(
    figures: Mapping[str, Figure], folder: Path, formats: Iterable[str] = ("png",), dpi: float = 150
) -> list[Path]:
    """Write each figure under its name, in each format."""
    paths = []
    for suffix in checked_formats(formats):
        folder.mkdir(parents=True, exist_ok=True)
        for name, figure in figures.items():
            paths.append(folder / f"{file_name(name)}.{suffix}")
            paths[-1].write_bytes(image_of(figure, suffix, dpi))
    return paths
