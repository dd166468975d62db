"""The observed posterior, as labelled and as corrected (Sellentin & Starck 2019, figure 2)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from covertrack.analysis.contours import Contour
from covertrack.analysis.figures.style import CORRECTED, NOMINAL, axis_label, new_figure, text
from covertrack.analysis.levels import percent
from covertrack.analysis.stats.outlines import Outline
from covertrack.tracker.records.density import Density

_MOST_COLUMNS = 3


def draw_outline(panel: Axes, outline: Outline, **style: Any) -> None:
    """A region of two parameters, with its holes."""
    if outline.parts:
        path = Path.make_compound_path(*(Path(part, closed=True) for part in outline.parts))
        panel.add_artist(PathPatch(path, **style))
        panel.update_datalim(path.vertices)
        panel.autoscale_view()


def draw_contours(
    panel: Axes,
    density: Density,
    contours: Sequence[Contour],
    truth: Mapping[str, float],
    labels: Mapping[str, str],
) -> None:
    """One marginal: nominal regions filled, corrected ones as lines, and the simulations' truth."""
    names = density.parameters
    for kind in ("nominal", "corrected"):
        own = sorted((each for each in contours if each.kind == kind), key=lambda each: -each.level)
        label = f"{kind} {', '.join(percent(each.level) for each in reversed(own))}"
        for place, contour in enumerate(own):
            draw = _draw_interval if len(names) == 1 else _draw_contour
            draw(panel, density, contour, label if place == 0 else "")
    if all(name in truth for name in names):
        point = [truth[names[0]], truth[names[1]] if len(names) > 1 else 0]
        panel.plot(*point, "k*", markersize=7, label="truth of the simulations", clip_on=False)
    if len(names) == 1:
        visible = density.tails > 1e-5
        panel.plot(density.points[visible, 0], (density.values / density.values.max())[visible], "k", linewidth=1)
        panel.set_ylim(0, 1.35)
    panel.set_xlabel(axis_label(names[0], labels))
    panel.set_ylabel(axis_label(names[1], labels) if len(names) > 1 else "Posterior density")
    for set_scale, logarithmic in zip((panel.set_xscale, panel.set_yscale), density.logarithmic, strict=False):
        if logarithmic:
            set_scale("log")


def _draw_contour(panel: Axes, density: Density, contour: Contour, label: str) -> None:
    if contour.kind == "nominal":
        draw_outline(panel, contour.outline, facecolor=NOMINAL, alpha=0.4, linewidth=0, label=label)
    else:
        draw_outline(panel, contour.outline, fill=False, edgecolor=CORRECTED, linewidth=1.3, label=label, zorder=2)


def _draw_interval(panel: Axes, density: Density, contour: Contour, label: str) -> None:
    for ends in contour.outline.parts:
        x = np.linspace(ends.min(), ends.max(), 100)
        height = np.interp(x, density.points[:, 0], density.values / density.values.max())
        if contour.kind == "nominal":
            panel.fill_between(x, height, color=NOMINAL, alpha=0.4, linewidth=0, label=label)
        else:
            panel.vlines(x[[0, -1]], 0, 1, color=CORRECTED, linewidth=1.3, label=label)
        label = ""


def contour_figure(
    marginals: Sequence[tuple[Density, Sequence[Contour]]],
    truth: Mapping[str, float],
    labels: Mapping[str, str],
    title: str = "",
) -> Figure:
    """A panel for each marginal."""
    columns = min(len(marginals), _MOST_COLUMNS)
    figure, panels = new_figure(columns, -(-len(marginals) // columns), size=4.2 if columns == 1 else 3.4)
    for panel, (density, contours) in zip(panels, marginals, strict=False):
        draw_contours(panel, density, contours, truth, labels)
    for panel in panels[len(marginals) :]:
        panel.remove()
    panels[0].legend(fontsize=8, frameon=False)
    figure.suptitle(text(title), fontsize=10)
    return figure
