"""The coverage map, the Neyman regions, their check, and a tension."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtr

from covertrack.analysis.figures.contours import draw_outline
from covertrack.analysis.figures.style import COLOURS, CORRECTED, GUIDE, NOMINAL, axis_label, new_figure, text
from covertrack.analysis.levels import percent
from covertrack.analysis.stats.outlines import KIND_NAMES, Contour
from covertrack.tracker.records.density import Density
from covertrack.tracker.records.measurements import NEYMAN_CHECK, Finding
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.records.runs import Run

_MOST_PANELS = 6
_CHECKED = ("nominal_coverage", "coverage", "lower", "upper")
_COLOURS = {"nominal": NOMINAL, "single-truth": GUIDE, "neyman": CORRECTED, "recentred": COLOURS[2]}
_STYLES: dict[str, dict[str, Any]] = {
    "nominal": {"facecolor": NOMINAL, "alpha": 0.4, "linewidth": 0},
    "single-truth": {"fill": False, "edgecolor": GUIDE, "linewidth": 0.9, "linestyle": "--", "zorder": 2},
    "neyman": {"fill": False, "edgecolor": CORRECTED, "linewidth": 1.6, "zorder": 3},
    "recentred": {"fill": False, "edgecolor": _COLOURS["recentred"], "linewidth": 1.6, "zorder": 4},
}


def neyman_figure(run: Run, contours: Sequence[Contour], posterior: Posterior) -> Figure:
    marginals = list(dict.fromkeys(each.parameters for each in contours if each.kind == "neyman"))[:_MOST_PANELS]
    columns = min(len(marginals), 3)
    figure, panels = new_figure(columns, -(-len(marginals) // columns), size=4.2 if columns == 1 else 3.4)
    for panel, names in zip(panels, marginals, strict=False):
        density, own = posterior.densities[names], [each for each in contours if each.parameters == names]
        if len(names) == 1:
            _draw_intervals(panel, density, own)
        else:
            for each in own:
                draw_outline(panel, each.outline, label=KIND_NAMES[each.kind], **_STYLES[each.kind])
            panel.set_ylabel(axis_label(names[1], run.labels))
        panel.set_xlabel(axis_label(names[0], run.labels))
        panel.set_title(f"Publish: {KIND_NAMES[next(each.kind for each in own if each.publish)]}", fontsize=8)
        for set_scale, logarithmic in zip((panel.set_xscale, panel.set_yscale), density.logarithmic, strict=False):
            set_scale("log" if logarithmic else "linear")
    for panel in panels[len(marginals) :]:
        panel.remove()
    _legend_below(figure, panels[0], 2 if columns == 1 else 4)
    levels = " and ".join(map(percent, dict.fromkeys(each.level for each in contours)))
    figure.suptitle(f"{text(run.title)}: {levels} regions", fontsize=10)
    return figure


def _legend_below(figure: Figure, panel: Axes, columns: int) -> None:
    handles, labels = panel.get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=columns, fontsize=8, frameon=False)


def _draw_intervals(panel: Axes, density: Density, contours: Sequence[Contour]) -> None:
    """Bars under the posterior, the thickest for the lowest level."""
    visible = density.tails > 1e-5
    panel.plot(density.points[visible, 0], (density.values / density.values.max())[visible], "k", linewidth=1)
    lowest = min(each.level for each in contours)
    for each in contours:
        height, width = -0.08 * (1 + list(_COLOURS).index(each.kind)), 5 if each.level == lowest else 1.5
        for ends in each.outline.parts:
            panel.hlines(height, *ends.ravel(), color=_COLOURS[each.kind], linewidth=width, label=KIND_NAMES[each.kind])
    panel.set(ylim=(-0.4, 1.08), yticks=[0, 0.5, 1], ylabel="Posterior density")


def _check_figures(finding: Finding) -> dict[str, Figure]:
    rows = finding.values["zones"]
    widest = [row for row in rows if row["parameters"] == rows[0]["parameters"]]
    levels = list(dict.fromkeys(row["level"] for row in widest))
    kinds = list(dict.fromkeys(row.get("kind", "neyman") for row in widest))
    figure, panels = new_figure(len(levels))
    for panel, level in zip(panels, levels, strict=True):
        panel.axhline(100 * level, color=GUIDE, linewidth=0.8)
        for place, kind in enumerate(kinds):
            own = [row for row in widest if (row["level"], row.get("kind", "neyman")) == (level, kind)]
            own.sort(key=lambda row: row["nominal_coverage"])
            nominal, found, lower, upper = (100 * np.array([row[key] for row in own]) for key in _CHECKED)
            zones, label = np.arange(1, len(own) + 1), f"{KIND_NAMES[kind]}, with 95% interval"
            panel.plot(zones, nominal, "s", color=NOMINAL, markersize=4, label="nominal")
            at, errors = zones + 0.2 * place - 0.1 * (len(kinds) - 1), (found - lower, upper - found)
            panel.errorbar(at, found, errors, fmt="o", color=_COLOURS[kind], markersize=4, label=label)
        panel.set(xlabel="Zone of truths", ylabel=f"Coverage of the {percent(level)} region (%)", xticks=zones)
    _legend_below(figure, panels[0], 3)
    figure.suptitle(text(f"Fresh simulations: {', '.join(rows[0]['parameters'])}"), fontsize=10)
    return {"check": figure}


def _tension_figures(finding: Finding) -> dict[str, Figure]:
    (row,), curve = finding.values["rows"], finding.values["curve"]
    figure, (panel,) = new_figure(size=4.2)
    x = np.linspace(0, max(row["nominal_sigma"], *curve["nominal_sigma"]) + 0.3, 100)
    panel.plot(x, 2 * ndtr(-x), color=NOMINAL, label="if the posterior covered as labelled")
    panel.plot(curve["nominal_sigma"], curve["share"], color=CORRECTED, label="simulations at the point")
    observed = "observed data: beyond this" if row["nominal_is_limit"] else "observed data"
    panel.axvline(row["nominal_sigma"], color=GUIDE, linestyle="--", linewidth=1, label=observed)
    panel.set(yscale="log", ylim=(0.3 / row["n"], 1.3), xlim=(0, x[-1]))
    panel.set(xlabel="Nominal significance (sigma)", ylabel="Share at least as extreme")
    _legend_below(figure, panel, 2)
    figure.suptitle(text(row["run"]), fontsize=9, wrap=True)
    return {"tension": figure}


FINDING_FIGURES: dict[str, Callable[[Finding], dict[str, Figure]]] = {
    NEYMAN_CHECK: _check_figures,
    "tension": _tension_figures,
}
