"""Coverage across runs: one line for each, and against a swept value."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from covertrack.analysis.figures.style import (
    COLOURS,
    FAINT,
    GUIDE,
    LETTER_WIDTH,
    arrange,
    line_style,
    panel_grid,
    shortened,
    text,
)
from covertrack.analysis.levels import PUBLISHED_LEVELS, percent
from covertrack.tracker.arrays import Floats
from covertrack.tracker.records.measurements import Curve

_VERDICT_STYLES = {
    "covers": (COLOURS[2], "o"),
    "too narrow": (COLOURS[1], "<"),
    "too wide": (COLOURS[0], ">"),
    "undecided": (COLOURS[7], "s"),
}
_LOGARITHMIC_SPAN = 20
_LABELLED: dict[str, Any] = {"color": GUIDE, "linewidth": 0.8, "linestyle": "--"}


def _coverage_at(curves: Sequence[Curve], level: float) -> tuple[Floats, Floats]:
    """The coverages, and how far their intervals reach below and above."""
    ends = [np.c_[each.lower, each.coverage, each.upper][each.levels == level][0] for each in curves]
    lower, coverage, upper = np.array(ends).T
    return coverage, np.abs([coverage - lower, upper - coverage])


def ranking_figure(curves: Mapping[str, Curve], verdicts: Sequence[str]) -> Figure:
    """Each run's coverage at 68% and 95%, the furthest from its label first. Its marginal is named on the right."""
    figure, panels = panel_grid(len(PUBLISHED_LEVELS), 1, range(len(PUBLISHED_LEVELS)))
    order = np.argsort(
        -abs(_coverage_at(list(curves.values()), PUBLISHED_LEVELS[0])[0] - PUBLISHED_LEVELS[0]), kind="stable"
    )
    heights = np.argsort(order)
    for panel, level in zip(panels, PUBLISHED_LEVELS, strict=True):
        coverage, reach = _coverage_at(list(curves.values()), level)
        panel.axvline(level, **_LABELLED)
        panel.hlines(heights, level, coverage, color=FAINT, linewidth=0.6, zorder=0)
        for verdict, (colour, marker) in _VERDICT_STYLES.items():
            if (own := np.array(verdicts) == verdict).any():
                style: dict[str, Any] = {"color": colour, "fmt": marker, "markersize": 4, "linewidth": 1}
                panel.errorbar(coverage[own], heights[own], xerr=reach[:, own], label=verdict, **style)
        panel.set(xlabel=f"Coverage at {percent(level)}", ylim=(len(curves) - 0.3, -0.7), yticks=[])
        panel.margins(x=0.08)
        panel.locator_params(axis="x", nbins=4)
    marginals = [shortened(", ".join(each.parameters), 20) for each in curves.values()]
    for height, marginal in zip(heights, marginals, strict=True):
        panels[-1].text(
            1.03, height, text(marginal), transform=panels[-1].get_yaxis_transform(), va="center", fontsize=7
        )
    names = [shortened(name, 40) for name in curves]
    panels[0].set_yticks(heights, map(text, names), fontsize=8)
    panels[0].tick_params(axis="y", length=0)
    size = (2.3, max(0.9, 0.16 * len(curves)))
    return arrange(
        figure,
        size,
        gaps=(0.25, 0),
        left=0.3 + 1.1 * LETTER_WIDTH * max(map(len, names)),
        right=0.2 + LETTER_WIDTH * max(map(len, marginals)),
    )


def sweep_figure(key: str, series: Sequence[tuple[str, Sequence[float], Sequence[Curve]]], remark: str = "") -> Figure:
    """Coverage at 68% and 95% against the swept value. Each series has a name, values and their curves."""
    figure, panels = panel_grid(len(PUBLISHED_LEVELS), 1, range(len(PUBLISHED_LEVELS)))
    values = [value for _, own, _ in series for value in own]
    for panel, level in zip(panels, PUBLISHED_LEVELS, strict=True):
        panel.axhline(level, **_LABELLED)
        for place, (name, own, curves) in enumerate(series):
            coverage, reach = _coverage_at(curves, level)
            style: dict[str, Any] = line_style(place) | {"label": text(shortened(name))}
            if len(series) > 2 * len(COLOURS):
                style = line_style(0) | {"alpha": 0.4, "label": f"each of {len(series)} series"}
            panel.errorbar(own, coverage, reach, marker="o", markersize=3, linewidth=1.1, **style)
        panel.set(xlabel=text(shortened(key, 36)), ylabel=f"Coverage at {percent(level)}{remark}")
        panel.locator_params(nbins=5)
        if max(values) > _LOGARITHMIC_SPAN * min(values) > 0 and np.median(values) < max(values) / 4:
            panel.set_xscale("log")
    return arrange(figure, (2.8, 2.5))
