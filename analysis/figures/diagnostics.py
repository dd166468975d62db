"""SBC and TARP, each as its ECDF's departure from uniform, within the simultaneous band."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from covertrack.analysis.coverage import measuring
from covertrack.analysis.coverage.diagnostics import Diagnosis, RankTest, diagnose
from covertrack.analysis.figures.style import COLOURS, GUIDE, axis_label, new_figure
from covertrack.analysis.stats.ranks import LEVELS
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.connection import Store

_COLUMNS = 3
_MOST_PANELS = 12


def run_figures(store: Store, run: Run, params: Sequence[str] | None = None) -> dict[str, Figure]:
    """Nothing unless the truths came from the fitted prior, since the curves would then mislead."""
    if not (run.truths_from_fitted_prior and measuring.is_measurable(run) and run.n > run.n_failed):
        return {}
    return diagnosis_figures(diagnose(run, store=store), run.labels, params)


def diagnosis_figures(
    diagnosis: Diagnosis, labels: Mapping[str, str] | None = None, params: Sequence[str] | None = None
) -> dict[str, Figure]:
    """The figures "sbc" and "tarp" of what `diagnose` or `diagnose_samples` returned."""
    tests = [test for test in diagnosis.sbc if params is None or test.parameters[0] in params]
    if len(tests) > _MOST_PANELS:
        tests = sorted(tests, key=lambda test: -test.curve.largest_gap)[:_MOST_PANELS]
    figure, panels = new_figure(min(len(tests), _COLUMNS), math.ceil(len(tests) / _COLUMNS), size=2.8)
    for panel, test in zip(panels, tests, strict=False):
        _draw(panel, test, f"Rank of {axis_label(test.parameters[0], labels or {})}", "ECDF minus uniform")
    for panel in panels[len(tests) :]:
        panel.remove()
    figures = {"sbc": figure}
    if diagnosis.tarp is not None:
        figures["tarp"], (panel,) = new_figure()
        _draw(panel, diagnosis.tarp, "Credibility", "Expected coverage minus credibility")
    return figures


def _draw(panel: Axes, test: RankTest, across: str, up: str) -> None:
    curve = test.curve
    panel.fill_between(LEVELS, curve.lower - LEVELS, curve.upper - LEVELS, color=GUIDE, alpha=0.18, linewidth=0)
    panel.axhline(0, color=GUIDE, linewidth=0.8, linestyle="--")
    panel.plot(LEVELS, curve.ecdf - LEVELS, color=COLOURS[test.verdict == "fails"], linewidth=1.4)
    panel.set(xlim=(0, 1), xlabel=across, ylabel=up)
    panel.set_title(f"{test.test}, N = {curve.n:,}: {test.verdict or 'no verdict'}", fontsize=9)
