"""Which truths a map, or a zone of the verdict, runs over. It averages over the others."""

import numpy as np

from covertrack.analysis.coverage.varied_truths import VariedTruths
from covertrack.analysis.stored_run import StoredRun
from covertrack.tracker.records.fits import Region

# A few hundred cells of simulations cannot follow coverage along more.
MOST_AXES = 4

Axes = tuple[str, ...]


def shared_axes(run: StoredRun, varied: VariedTruths) -> Axes:
    """Those of the one map that serves a run's marginals. There are none if too many measured truths vary."""
    few = varied.names if len(varied.names) <= MOST_AXES else ()
    if few and "measure" not in run.settings:
        return few
    # A derived parameter may follow from the other measured ones, unless it is alone or half of the only pair.
    widest = run.widest_drawn
    is_whole = sum(len(region) == len(widest) for region in run.regions) == 1
    measured = varied.varying(widest if is_whole else [name for name in run.measured if name not in run.derived])
    if not measured or len(measured) > MOST_AXES:
        return few
    with_fixed = (*measured, *varied.varying(run.fixed))
    return with_fixed if len(with_fixed) <= MOST_AXES else measured


def axes_of(run: StoredRun, varied: VariedTruths, shared: Axes, region: Region) -> Axes:
    """The shared ones, or else the marginal's own, with as many of the shared ones as it leaves free to vary."""
    axes = list(varied.varying(region))
    if set(axes) <= set(shared):
        return shared
    if len(region) > 2:
        return ()
    while len(axes) < len(shared):
        rest = [name for name in shared if name not in axes]
        axes.append(max(rest, key=lambda name: (name in run.fixed, _unexplained(varied, name, axes))))
    return varied.varying(axes)


def _unexplained(varied: VariedTruths, name: str, others: list[str]) -> float:
    """The share of a truth's variance that is left beside a line in the others."""
    correlations = np.atleast_2d(np.corrcoef(varied.columns([name, *others]).T))
    return float(1 - correlations[0, 1:] @ np.linalg.lstsq(correlations[1:, 1:], correlations[0, 1:])[0])


def zone_axes(run: StoredRun, varied: VariedTruths) -> list[Axes]:
    """For each marginal. Zones need no smoothing, so wherever few truths vary they follow them all."""
    if len(varied.names) <= MOST_AXES:
        return [varied.names] * len(run.regions)
    shared = shared_axes(run, varied)
    return [axes_of(run, varied, shared, region) for region in run.regions]
