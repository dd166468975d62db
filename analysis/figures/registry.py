"""The figures of each kind of finding."""

import logging
from collections.abc import Callable
from functools import cache

from matplotlib.figure import Figure

from covertrack.tracker.records.measurements import Finding

_log = logging.getLogger(__name__)


@cache
def _drawers() -> dict[str, Callable[[Finding], dict[str, Figure]]]:
    from covertrack.analysis.figures import bayes, covariance, every_truth, forecasts, shifts

    return {
        kind: draw
        for each in (bayes, covariance, every_truth, forecasts, shifts)
        for kind, draw in each.FINDING_FIGURES.items()
    }


def finding_figures(finding: Finding, is_current: bool = True) -> dict[str, Figure]:
    """By name. One that cannot be drawn is left out, or it would stop every later run, report and sync."""
    if finding.kind not in _drawers():
        return {}
    try:
        drawn = _drawers()[finding.kind](finding)
    except (LookupError, TypeError, ValueError) as error:
        _log.warning("A stored %r finding could not be drawn: %r", finding.kind, error)
        return {}
    for figure in () if is_current else drawn.values():
        figure.text(0.5, 0.5, "superseded", ha="center", va="center", fontsize=28, rotation=25, alpha=0.3)
    return drawn
