"""The observed posterior, as labelled and as corrected (Sellentin & Starck 2019, figure 2)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from covertrack.analysis.figures.style import CORRECTED, NOMINAL, arrange, axis_label, panel_grid, shortened, text
from covertrack.analysis.levels import percent
from covertrack.analysis.stats.outlines import KIND_NAMES, Contour, Outline
from covertrack.tracker.records.density import Density

_VISIBLE_TAIL = 1e-4
# A parameter sampled in its logarithm gets such an axis once it spans this factor.
_LOGARITHMIC_SPAN = 20
_FILLED: dict[str, Any] = {"facecolor": NOMINAL, "alpha": 0.4, "linewidth": 0}
_REFERENCE: dict[str, Any] = {"color": "black", "linewidth": 0.8, "linestyle": "--", "zorder": 3}


@dataclass(frozen=True)
class Panel:
    """What one panel shows."""

    density: Density
    contours: Sequence[Contour]
    truth: Mapping[str, float]


class _InnerTicks(MaxNLocator):
    """None near the ends, where their labels would run into the next panel's."""

    def __init__(self) -> None:
        super().__init__(nbins=6, steps=[1, 2, 4, 5, 10], min_n_ticks=3)

    def tick_values(self, vmin: float, vmax: float) -> Any:
        ticks = np.asarray(super().tick_values(vmin, vmax))
        return ticks[np.abs(ticks - (vmin + vmax) / 2) <= 0.43 * abs(vmax - vmin)]


def _keep_ticks_inside(panels: Sequence[Axes]) -> None:
    for axis in (each for panel in panels for each in (panel.xaxis, panel.yaxis)):
        if axis.get_scale() == "linear" and len(axis.get_majorticklocs()):
            axis.set_major_locator(_InnerTicks())


def draw_outline(panel: Axes, outline: Outline, **style: Any) -> None:
    """A region of two parameters, with its holes."""
    if outline.parts and not outline.has_area:
        _draw_values(panel, outline, **style)
    elif outline.parts:
        path = Path.make_compound_path(*(Path(part, closed=True) for part in outline.parts))
        # add_patch would walk the path in Python to find its extent.
        panel.add_artist(PathPatch(path, **style))
        panel.update_datalim(path.vertices)
        panel.autoscale_view()


def _draw_values(panel: Axes, outline: Outline, fill: bool = True, **style: Any) -> None:
    """A box about each point or line of a discrete parameter's region. Its size on the page is fixed."""
    ends = np.array(outline.parts)
    side = min(9, 110 / max(len(np.unique(each)) for each in ends[:, 0].T[(ends[:, 0] == ends[:, 1]).all(axis=0)]))
    style |= {"facecolor": style["facecolor"] if fill else "none"}
    if outline.is_points:
        panel.scatter(ends[:, 0, 0], ends[:, 0, 1], s=side**2, marker="s", **style)
        return
    line = {"label": style.get("label"), "zorder": style.get("zorder", 1)}
    if fill:
        line |= {"color": style["facecolor"], "alpha": style["alpha"], "linewidth": side, "solid_capstyle": "butt"}
    else:
        marker = "_" if ends[0, 0, 0] == ends[0, 1, 0] else "|"
        line |= {"color": style.get("edgecolor", style.get("color")), "linestyle": "", "marker": marker}
        line |= {"markersize": 1.5 * side, "markeredgewidth": style["linewidth"]}
    panel.plot(*np.pad(ends, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2).T, **line)


def draw_contours(
    panel: Axes,
    density: Density,
    contours: Sequence[Contour],
    truth: Mapping[str, float],
    labels: Mapping[str, str],
) -> None:
    """One marginal: nominal regions filled, those to publish as lines, and the simulations' truth."""
    names = density.parameters
    levels = sorted({each.level for each in contours})
    draw = _draw_interval if len(names) == 1 else _draw_contour
    for contour in [
        *(each for each in contours if each.kind == "nominal"),
        *(each for each in contours if each.publish),
    ]:
        named = levels if contour.kind == "nominal" else [contour.level]
        label = f"{KIND_NAMES[contour.kind]} {', '.join(map(percent, named))}" if contour.level == named[0] else ""
        draw(panel, density, contour, label, 1.6 / (1 + levels.index(contour.level)))
    if all(name in truth for name in names):
        point = [truth[names[0]], truth[names[1]] if len(names) > 1 else 0]
        panel.plot(*point, "k*", markersize=7, label="truth of the simulations", clip_on=False, zorder=4)
    panel.locator_params(nbins=5)
    if len(names) == 1:
        _draw_profile(panel, density, color="black", linewidth=1)
        panel.set(ylim=(0, 1.08), yticks=[])
    panel.set_xlabel(axis_label(names[0], labels))
    height = "Posterior probability" if density.discrete[0] else "Posterior density"
    panel.set_ylabel(axis_label(names[1], labels) if len(names) > 1 else height)
    spans = (panel.dataLim.intervalx, panel.dataLim.intervaly)
    for scale, logarithmic, (low, high) in zip(("xscale", "yscale"), density.logarithmic, spans, strict=False):
        if logarithmic and high > _LOGARITHMIC_SPAN * low > 0:
            panel.set(**{scale: "log"})


def _draw_contour(panel: Axes, density: Density, contour: Contour, label: str, width: float) -> None:
    if contour.kind == "nominal":
        draw_outline(panel, contour.outline, label=label, **_FILLED)
    else:
        draw_outline(panel, contour.outline, fill=False, edgecolor=CORRECTED, linewidth=width, label=label, zorder=2)


def _draw_interval(panel: Axes, density: Density, contour: Contour, label: str, width: float) -> None:
    points, heights = _profile(density)
    if contour.outline.is_points:
        values = np.array(contour.outline.parts)[:, 0, 0]
        tops, step = np.interp(values, points, heights), min(np.diff(points), default=1)
        outlined: dict[str, Any] = {"fill": False, "edgecolor": CORRECTED, "linewidth": width}
        style = _FILLED if contour.kind == "nominal" else outlined
        panel.bar(values, tops, 0.8 * step, label=label, **style)
        return
    for ends in contour.outline.parts:
        x = np.r_[ends.min(), points[(points > ends.min()) & (points < ends.max())], ends.max()]
        if contour.kind == "nominal":
            panel.fill_between(x, np.interp(x, points, heights), label=label, **_FILLED)
        else:
            panel.vlines(x[[0, -1]], 0, 1.08, color=CORRECTED, linewidth=width, label=label)
        label = ""


def _profile(density: Density) -> tuple[Any, Any]:
    order = np.argsort(density.points[:, 0])
    return density.points[order, 0], density.values[order] / density.values.max()


def _draw_profile(panel: Axes, density: Density, **style: Any) -> None:
    points, heights = _profile(density)
    visible = density.points[density.tails > _VISIBLE_TAIL, 0]
    shown = (points >= visible.min()) & (points <= visible.max())
    if density.discrete[0]:
        style |= {"linestyle": "", "marker": "o", "markersize": 2.5}
    panel.plot(points[shown], heights[shown], **style)


def _wrapped_grid(n: int) -> tuple[Figure, list[Axes], int]:
    columns = n if n <= 3 else 2 if n == 4 else 3 if n <= 9 else 4
    return *panel_grid(columns, -(-n // columns), range(n)), columns


def contour_figure(marginals: Sequence[Panel], labels: Mapping[str, str], title: str = "") -> Figure:
    """A panel for each marginal."""
    figure, panels, _ = _wrapped_grid(len(marginals))
    for panel, each in zip(panels, marginals, strict=True):
        draw_contours(panel, each.density, each.contours, each.truth, labels)
    if any(len(each.density.parameters) > 1 for each in marginals):
        return arrange(figure, (3.2, 3.2), title)
    if len(panels) == 1:
        return arrange(figure, (3.6, 2.4), title, left=0.45)
    for panel in panels:
        panel.set_ylabel("")
    _keep_ticks_inside(panels)
    return arrange(figure, (2.0, 1.3), title, gaps=(0.3, 0.65), left=0.3)


def triangle_figure(marginals: Sequence[Panel], labels: Mapping[str, str], title: str = "") -> Figure:
    """Every pair below the diagonal and every parameter on it, from marginals in one order of parameters."""
    names = [each.density.parameters[0] for each in marginals if len(each.density.parameters) == 1]
    n = len(names)
    cells = [(names.index(each.density.parameters[-1]), names.index(each.density.parameters[0])) for each in marginals]
    figure, panels = panel_grid(n, n, [row * n + column for row, column in cells])
    ranges: dict[int, list[float]] = {place: [] for place in range(n)}
    for panel, each, (row, column) in zip(panels, marginals, cells, strict=True):
        draw_contours(panel, each.density, each.contours, each.truth, labels)
        ranges[column] += panel.get_xlim()
        ranges[row] += panel.get_ylim() if row != column else ()
    scales = {column: panel.get_xscale() for panel, (row, column) in zip(panels, cells, strict=True) if row == column}
    for panel, (row, column) in zip(panels, cells, strict=True):
        for axis, place in (("x", column), ("y", row))[: 1 + (row != column)]:
            ends = [each for each in ranges[place] if each > 0 or scales[place] == "linear"]
            panel.set(**{f"{axis}scale": scales[place], f"{axis}lim": (min(ends), max(ends))})
        panel.label_outer()
        if row == column:
            panel.set_ylabel("")
    _keep_ticks_inside(panels)
    side = min(2.0, max(1.3, 6 / n))
    return arrange(figure, (side, side), title, gaps=(0.08, 0.08))


def scenarios_figure(marginals: Mapping[str, Panel], reference: tuple[str, Panel], labels: Mapping[str, str]) -> Figure:
    """One marginal in several runs, on the same axes, each with a reference run's nominal regions dashed."""
    figure, panels, columns = _wrapped_grid(len(marginals))
    for place, (panel, (name, each)) in enumerate(zip(panels, marginals.items(), strict=True)):
        draw_contours(panel, each.density, each.contours, each.truth, labels)
        if each is not reference[1]:
            _draw_reference(panel, *reference)
        panel.set_title(text(shortened(name, 30)), fontsize=9, y=1)
        if place % columns:
            panel.set_ylabel("")
            panel.tick_params(labelleft=False)
        if place + columns < len(panels):
            panel.set_xlabel("")
            panel.tick_params(labelbottom=False)
    for panel in panels[1:]:
        panel.sharex(panels[0])
        panel.sharey(panels[0])
    panels[0].autoscale(axis="both" if len(reference[1].density.parameters) > 1 else "x")
    _keep_ticks_inside(panels[:1])
    return arrange(figure, (2.3, 2.3), gaps=(0.12, 0.35))


def _draw_reference(panel: Axes, name: str, marginal: Panel) -> None:
    style = _REFERENCE | {"label": f"nominal in '{text(shortened(name, 30))}'"}
    if len(marginal.density.parameters) == 1:
        _draw_profile(panel, marginal.density, **style)
        return
    for contour in marginal.contours:
        if contour.kind == "nominal":
            draw_outline(panel, contour.outline, fill=False, **style)
