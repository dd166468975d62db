"""Figures of forecasts."""

from collections.abc import Callable

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from covertrack.analysis.figures.bayes import shade_jeffreys
from covertrack.analysis.figures.style import COLOURS, axis_label, line_style, new_figure, text
from covertrack.analysis.levels import percent
from covertrack.analysis.stats.ellipses import ellipse
from covertrack.analysis.stats.odds import BANDS
from covertrack.analysis.stats.predictive_odds import log_bayes_factor_on_null
from covertrack.tracker.records.measurements import Finding

_LCDM = {"w0": -1.0, "wa": 0.0}
_MOST_PARAMETERS = 6


def fisher(finding: Finding) -> dict[str, Figure]:
    """The 68% and 95% ellipses of each pair of the parameters that all surveys have."""
    surveys = finding.values["surveys"]
    names = [name for name in surveys[0]["parameters"] if all(name in each["parameters"] for each in surveys)]
    names, size = names[:_MOST_PARAMETERS], min(len(names), _MOST_PARAMETERS) - 1
    if size < 1:
        return {}
    figure, panels = new_figure(size, size, size=4 if size == 1 else 2.4)
    for (row, column), panel in zip(np.ndindex(size, size), panels, strict=True):
        if column > row:
            panel.remove()
            continue
        pair = names[column], names[row + 1]
        for place, survey in enumerate(surveys):
            axes = [survey["parameters"].index(name) for name in pair]
            covariance, centre = np.array(survey["covariance"])[np.ix_(axes, axes)], np.array(survey["centre"])[axes]
            colour = line_style(place)["color"]
            panel.fill(*(centre + ellipse(covariance, 0.68)).T, color=colour, alpha=0.4, label=text(survey["survey"]))
            panel.plot(*(centre + ellipse(covariance, 0.95)).T, color=colour, linewidth=1)
        panel.set(xlabel=axis_label(pair[0], finding.values["labels"]))
        panel.set(ylabel=axis_label(pair[1], finding.values["labels"]))
    figure.legend(*panels[0].get_legend_handles_labels(), title="68% and 95%", fontsize=8, loc="outside upper right")
    return {"fisher": figure}


def future_odds(finding: Finding) -> dict[str, Figure]:
    rows, scaled = finding.values["rows"], len(set(finding.inputs["prior_scales"])) > 1
    figure, (panel,) = new_figure()
    figure.set_size_inches(7, 1.7 + 0.35 * len(rows))
    start = np.zeros(len(rows))
    for band, colour in zip(BANDS, colormaps["RdBu"](np.linspace(0.08, 0.92, len(BANDS))), strict=True):
        chances = [row[band] for row in rows]
        panel.barh(range(len(rows)), chances, 0.7, start, color=colour, edgecolor="0.6", label=band.replace("_", " "))
        start += chances
    names = [text(row["survey"]) + (f", prior x {row['prior_scale']:g}" if scaled else "") for row in rows]
    panel.set_yticks(range(len(rows)), names)
    null = ", ".join(f"{text(name)} = {value:g}" for name, value in finding.inputs["at"].items())
    panel.set(xlim=(0, 1), xlabel=f"Chance of evidence against or for {null}")
    panel.invert_yaxis()
    figure.legend(ncols=4, fontsize=8, loc="outside upper center", frameon=False)
    return {"future-odds": figure}


def precision_needed(finding: Finding) -> dict[str, Figure]:
    rows = finding.values["rows"]
    figure, (panel,) = new_figure(size=4)
    needed = [row["error_needed"] for row in rows]
    errors = np.geomspace(min(needed) / 3, max(needed) * 30, 200)
    for place, (name, above, below) in enumerate({(r["alternative"], r["above"], r["below"]): 0 for r in rows}):
        curve = [log_bayes_factor_on_null(error, above, below) for error in errors]
        panel.semilogx(errors, curve, label=name, **line_style(place))
    panel.plot(needed, [row["log_b01"] for row in rows], "k.")
    panel.set(xlabel="Error of the measurement", ylabel="ln B for the null")
    panel.set_ylim(0, max(row["log_b01"] for row in rows) + 3)
    shade_jeffreys(panel)
    panel.set_ylim(bottom=-0.1)
    figure.legend(ncols=3, fontsize=8, loc="outside upper center", frameon=False)
    return {"precision-needed": figure}


def simulations_needed(finding: Finding) -> dict[str, Figure]:
    """Figure 9 of Sellentin & Starck (2019): the exact rule above, and the paper's below."""
    levels = finding.inputs["levels"]
    figure, panels = new_figure(len(levels), 2, size=3.2)
    for panel, (rule, level) in zip(panels, [(r, level) for r in ("", "paper_") for level in levels], strict=True):
        _draw_guarantees(panel, finding, level, rule)
    for panel in panels[1:]:
        panel.sharex(panels[0])
        panel.sharey(panels[0])
    panels[0].autoscale()
    entries = {
        label: handle for panel in panels for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries.keys(), title="Simulations", fontsize=8, loc="outside right upper")
    return {"simulations-needed": figure}


def _draw_guarantees(panel: Axes, finding: Finding, level: float, rule: str) -> None:
    covariance, names = np.array(finding.values["covariance"]), finding.inputs["params"]
    centre = np.array([_LCDM.get(name, 0.0) for name in names])
    rows = [row for row in finding.values["rows"] if row["level"] == level]
    panel.fill(*(centre + ellipse(covariance, level)).T, color=COLOURS[5], alpha=0.4, linewidth=0, label="unlimited")
    for row, colour in zip(rows, colormaps["plasma"](np.linspace(0, 0.8, len(rows))), strict=True):
        if (contour := row[f"{rule}contour"]) is not None:
            panel.plot(*(centre + ellipse(covariance, contour)).T, color=colour, linewidth=0.9, label=f"{row['n']:,}")
    if too_few := [str(row["n"]) for row in rows if row[f"{rule}contour"] is None]:
        panel.text(0.03, 0.03, f"too few: {', '.join(too_few)}", transform=panel.transAxes, size=8)
    title = "the paper's rule" if rule else f"{percent(finding.inputs['confidence'])} confidence"
    panel.set_title(f"{percent(level)} coverage, {title}", size=10)
    x, y = (text(name) + ("" if name in _LCDM else " less its true value") for name in names)
    panel.set(xlabel=x, ylabel=y)


FINDING_FIGURES: dict[str, Callable[[Finding], dict[str, Figure]]] = {
    "fisher": fisher,
    "future-odds": future_odds,
    "precision-needed": precision_needed,
    "simulations-needed": simulations_needed,
}
