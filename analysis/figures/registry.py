"""The figures of each kind of finding."""

import logging
from collections.abc import Callable
from functools import cache
from importlib import import_module

from matplotlib.figure import Figure

from covertrack.tracker.records.measurements import Finding

_log = logging.getLogger(__name__)

# Modules of this package that have a FINDING_FIGURES table.
_MODULES = ("bayes", "covariance", "every_truth", "forecasts")


@cache
def _drawers() -> dict[str, Callable[[Finding], dict[str, Figure]]]:
    tables = (import_module(f"{__package__}.{name}").FINDING_FIGURES for name in _MODULES)
    return {kind: draw for table in tables for kind, draw in table.items()}


def finding_figures(finding: Finding) -> dict[str, Figure]:
    """By name. One that cannot be drawn is left out, or it would stop every later run, report and sync."""
    if finding.kind not in _drawers():
        return {}
    try:
        return _drawers()[finding.kind](finding)
    except (LookupError, TypeError, ValueError) as error:
        _log.warning("A stored %r finding could not be drawn: %r", finding.kind, error)
        return {}
