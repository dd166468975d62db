"""SBC and TARP, each as its ECDF's departure from uniform, within the simultaneous band."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from covertrack.analysis.figures.style import COLOURS, GUIDE, axis_label, new_figure
from covertrack.analysis.stats.ranks import LEVELS, RankTest

_COLUMNS = 3
_MOST_PANELS = 12


def rank_figures(tests: Sequence[RankTest], tarp: RankTest | None, labels: Mapping[str, str]) -> dict[str, Figure]:
    if len(tests) > _MOST_PANELS:
        tests = sorted(tests, key=lambda test: -test.curve.largest_gap)[:_MOST_PANELS]
    figure, panels = new_figure(min(len(tests), _COLUMNS), math.ceil(len(tests) / _COLUMNS), size=2.8)
    for panel, test in zip(panels, tests, strict=False):
        _draw(panel, test, f"Rank of {axis_label(test.parameters[0], labels)}", "ECDF minus uniform")
    for panel in panels[len(tests) :]:
        panel.remove()
    figures = {"sbc": figure}
    if tarp is not None:
        figures["tarp"], (panel,) = new_figure()
        _draw(panel, tarp, "Credibility", "Expected coverage minus credibility")
    return figures


def _draw(panel: Axes, test: RankTest, across: str, up: str) -> None:
    curve = test.curve
    panel.fill_between(LEVELS, curve.lower - LEVELS, curve.upper - LEVELS, color=GUIDE, alpha=0.18, linewidth=0)
    panel.axhline(0, color=GUIDE, linewidth=0.8, linestyle="--")
    panel.plot(LEVELS, curve.ecdf - LEVELS, color=COLOURS[test.verdict == "fails"], linewidth=1.4)
    panel.set(xlim=(0, 1), xlabel=across, ylabel=up)
    panel.set_title(f"{test.test}, N = {curve.n:,}: {test.verdict or 'no verdict'}", fontsize=9)
