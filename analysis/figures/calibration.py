"""Calibration curves: coverage against credibility (Sellentin & Starck 2019, figures 1 and 3)."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from covertrack.analysis.figures.style import (
    COLOURS,
    CORRECTED,
    FAINT,
    GUIDE,
    NOMINAL,
    arrange,
    axis_label,
    line_style,
    panel_grid,
    shortened,
    text,
)
from covertrack.analysis.levels import HEADLINE_LEVELS, percent
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import Curve

_SIZE = (3.2, 3.2)
_LEVEL = HEADLINE_LEVELS[0]
_LEVEL_AXIS = "Credibility of the contour"
_GAP_WORTH_MARKING = 0.02


def calibration_figure(curves: Mapping[str, Curve], title: str = "", quantity: str = "Coverage") -> Figure:
    """Named curves, such as those of scenarios, overlaid with their intervals."""
    figure, (panel,) = panel_grid(1, 1, [0])
    _draw_curves(panel, [(text(shortened(name)), curve) for name, curve in curves.items()], quantity)
    return arrange(figure, _SIZE, title)


def marginals_figure(curves: Sequence[Curve], labels: Mapping[str, str], title: str, quantity: str) -> Figure:
    """One run's curves, with the correction of the first read off."""
    figure, (panel,) = panel_grid(1, 1, [0])
    _draw_curves(panel, [(_region_label(curve.parameters, labels), curve) for curve in curves], quantity)
    _mark_correction(panel, curves[0])
    return arrange(figure, _SIZE, title)


def _region_label(region: Region, labels: Mapping[str, str]) -> str:
    if len(region) > 2:
        return f"all {len(region)} jointly"
    if len(", ".join(labels.get(name, name) for name in region)) > 48:
        return text(shortened(", ".join(region)))
    return ", ".join(axis_label(name, labels) for name in region)


def _draw_curves(panel: Axes, curves: Sequence[tuple[str, Curve]], quantity: str) -> None:
    """With more curves than colours, only the first and the two extremes are named."""
    named = dict(enumerate(label for label, _ in curves))
    if len(curves) > len(COLOURS):
        excess = [np.mean(curve.coverage - curve.levels) for _, curve in curves]
        ends = {int(np.argmin(excess)): " (lowest)", int(np.argmax(excess)): " (highest)"}
        named = {place: named[place] + ends.get(place, "") for place in (0, *ends)}
    for turn, (place, label) in enumerate(named.items()):
        curve, style = curves[place][1], line_style(turn)
        panel.fill_between(curve.levels, curve.lower, curve.upper, color=style["color"], alpha=0.2, linewidth=0)
        panel.plot(curve.levels, curve.coverage, label=label, linewidth=1.4, zorder=3 - turn / 100, **style)
    if rest := [np.c_[curve.levels, curve.coverage] for place, (_, curve) in enumerate(curves) if place not in named]:
        panel.add_collection(LineCollection(rest, color=FAINT, linewidth=0.6, zorder=0, label=f"{len(rest)} others"))
    panel.plot([0, 1], [0, 1], color=GUIDE, linewidth=0.8, linestyle="--", zorder=4)
    panel.set(xlim=(0, 1), ylim=(0, 1), xlabel=_LEVEL_AXIS, ylabel=quantity)


def _mark_correction(panel: Axes, curve: Curve) -> None:
    (step,) = np.flatnonzero(curve.levels == _LEVEL)
    covers, corrected = curve.coverage[step], curve.corrected[step]
    if not abs(corrected - _LEVEL) >= _GAP_WORTH_MARKING:
        return
    cuts = (
        (_LEVEL, covers, NOMINAL, f"{percent(_LEVEL)} covers {percent(covers)}"),
        (corrected, _LEVEL, CORRECTED, f"for {percent(_LEVEL)} draw {percent(corrected)}"),
    )
    for x, y, colour, label in cuts:
        panel.plot([0, x, x], [y, y, 0], color=colour, linewidth=1.2, linestyle=":", label=label)


def error_figure(curve: Curve, title: str = "") -> Figure:
    """The sd of measured coverage: as eq. 2.3 predicts for a correct pipeline, and as the counts give it."""
    figure, (panel,) = panel_grid(1, 1, [0])
    levels = np.sin(np.linspace(0, np.pi / 2, 200)) ** 2
    panel.plot(levels, np.sqrt(levels * (1 - levels) / curve.n), label="if coverage is correct", **line_style(0))
    counted = np.sqrt(curve.coverage * (1 - curve.coverage) / curve.n)
    panel.plot(curve.levels, counted, ".", color=GUIDE, markersize=3, label="from the counts")
    panel.set(xlim=(0, 1), xlabel=_LEVEL_AXIS, ylabel=f"sd of coverage, N = {curve.n:,}")
    panel.set_ylim(bottom=0)
    return arrange(figure, (3.2, 2.4), title)
