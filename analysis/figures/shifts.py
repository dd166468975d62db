"""The whisker plot of noiseless fits."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from covertrack.analysis.figures.style import (
    COLOURS,
    FAINT,
    GUIDE,
    LETTER_WIDTH,
    arrange,
    axis_label,
    panel_grid,
    shortened,
    text,
)
from covertrack.tracker.records.measurements import SHIFTS, Finding

# A result's rows of one marginal, by their height in the figure.
_Rows = Mapping[int, Mapping[str, Any]]

_SCENARIOS_PER_PAGE = 40
_STYLES: dict[bool | None, dict[str, Any]] = {
    True: {"color": COLOURS[0], "marker": "o", "label": "passes"},
    False: {"color": COLOURS[1], "marker": "s", "label": "fails"},
    None: {"color": "black", "marker": "o"},
}
_BAND: dict[str, Any] = {"color": FAINT, "alpha": 0.6, "linewidth": 0, "zorder": 0}


def _style(height: int, row: Mapping[str, Any]) -> dict[str, Any]:
    return _STYLES[row["passes"] if height else None] | {"markersize": 4, "linestyle": ""}


def _whiskers(panel: Axes, rows: _Rows, tolerance: float) -> None:
    for height, row in rows.items():
        panel.errorbar(row["mean"], height, xerr=row["sd"], elinewidth=1.2, **_style(height, row))
        panel.vlines(row["truth"], height - 0.5, height + 0.5, color=GUIDE, linewidth=0.8, zorder=1, label="truth")
        if row["peak"] is not None:
            panel.plot(row["peak"], height - 0.25, "v", color=GUIDE, markersize=3.5, fillstyle="none", label="peak")
        if height and row["bias_sigma"] is not None:
            low, width = row["mean"] - (row["bias_sigma"] + tolerance) * row["sd"], 2 * tolerance * row["sd"]
            panel.barh(height, width, 1, low, label=f"within {tolerance:g} sigma", **_BAND)


def _distances(panel: Axes, rows: _Rows, tolerance: float) -> None:
    panel.axvspan(0, tolerance, **_BAND)
    known = {height: row for height, row in rows.items() if height and row["bias_sigma"] is not None}
    for height, row in known.items():
        panel.plot(row["bias_sigma"], height, clip_on=False, **_style(height, row))
    panel.set_xlim(0, 1.15 * max([tolerance, *(row["bias_sigma"] for row in known.values())]))


def _page(values: Mapping[str, Any], runs: Sequence[str]) -> Figure:
    regions = [region for region in values["regions"] if len(region) == 1 or len(runs) > 1]
    figure, panels = panel_grid(len(regions), 1, range(len(regions)))
    heights = {run: height for height, run in enumerate(runs)}
    for panel, region in zip(panels, regions, strict=True):
        rows = {
            heights[row["run"]]: row for row in values["rows"] if row["parameters"] == region and row["run"] in runs
        }
        panel.use_sticky_edges = False
        (_whiskers if len(region) == 1 else _distances)(panel, rows, values["tolerance"])
        label = ", ".join(axis_label(name, values["labels"]) for name in region)
        panel.set(xlabel=label + ": sigmas" * (len(region) > 1), ylim=(len(runs) - 0.5, -0.5), yticks=[])
        panel.locator_params(axis="x", nbins=4)
    names = [shortened(run.removeprefix(f"{values['experiment']}/"), 40) for run in runs]
    panels[0].set_yticks(range(len(runs)), map(text, names), fontsize=8)
    panels[0].tick_params(axis="y", length=0)
    size = (max(1.9, 4 / len(regions)), max(0.7, 0.28 * len(runs)))
    left = 0.3 + 1.1 * LETTER_WIDTH * max(map(len, names))
    return arrange(figure, size, "Fits of noiseless data: mean and sd", gaps=(0.45, 0), left=left)


def whisker_figures(finding: Finding) -> dict[str, Figure]:
    """Each page starts with the first scenario."""
    first, *others = dict.fromkeys(row["run"] for row in finding.values["rows"])
    pages = [others[start:][:_SCENARIOS_PER_PAGE] for start in range(0, len(others) or 1, _SCENARIOS_PER_PAGE)]
    return {
        f"shifts{f'-{number}' * (number > 1)}": _page(finding.values, [first, *page])
        for number, page in enumerate(pages, start=1)
    }


FINDING_FIGURES = {SHIFTS: whisker_figures}
