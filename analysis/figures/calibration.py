"""Calibration curves: coverage against credibility (Sellentin & Starck 2019, figures 1 and 3)."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from covertrack.analysis.figures.style import GUIDE, line_style, new_figure, text
from covertrack.analysis.levels import HEADLINE_LEVELS, percent
from covertrack.tracker.records.measurements import Curve

_MOST_IN_LEGEND = 16


def calibration_figure(curves: Mapping[str, Curve], title: str = "") -> Figure:
    """Named curves with their intervals. The first one's correction is marked."""
    figure, (panel,) = new_figure(size=4.2)
    panel.plot([0, 1], [0, 1], color=GUIDE, linewidth=0.8, linestyle="--")
    for place, (name, curve) in enumerate(curves.items()):
        style = line_style(place)
        label = text(name) if place < _MOST_IN_LEGEND else None
        panel.fill_between(curve.levels, curve.lower, curve.upper, color=style["color"], alpha=0.2, linewidth=0)
        panel.plot(curve.levels, curve.coverage, label=label, linewidth=1.4, **style)
    _mark_correction(panel, next(iter(curves.values())))
    panel.set(xlim=(0, 1), ylim=(0, 1), xlabel="Credibility of the contour", ylabel="Coverage")
    panel.set_title(text(title), fontsize=10)
    panel.legend(loc="upper left", fontsize=8, frameon=False)
    return figure


def _mark_correction(panel: Axes, curve: Curve) -> None:
    level = HEADLINE_LEVELS[0]
    corrected = curve.corrected[curve.levels == level].item()
    if np.isnan(corrected) or abs(corrected - level) < 0.02:
        return
    panel.plot([0, corrected, corrected], [level, level, 0], color=GUIDE, linewidth=0.8, linestyle=":")
    note = f"for {percent(level)} draw {percent(corrected)}"
    panel.annotate(note, (corrected, 0), (-4, 8), textcoords="offset points", ha="right", fontsize=8, color=GUIDE)


def error_figure(curve: Curve) -> Figure:
    """The sd of measured coverage: as eq. 2.3 predicts for a correct pipeline, and as the counts give it."""
    figure, (panel,) = new_figure()
    predicted = np.sqrt(curve.levels * (1 - curve.levels) / curve.n)
    panel.plot(curve.levels, predicted, label="if coverage is correct", **line_style(0))
    counted = np.sqrt(curve.coverage * (1 - curve.coverage) / curve.n)
    panel.plot(curve.levels, counted, ".", color=GUIDE, markersize=3, label="from the counts")
    panel.set(xlim=(0, 1), xlabel="Credibility of the contour", ylabel=f"sd of coverage, N = {curve.n:,}")
    panel.set_ylim(bottom=0)
    panel.legend(loc="lower center", fontsize=8, frameon=False)
    return figure
