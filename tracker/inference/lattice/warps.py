"""A pair such as (omega_m, S8), which only relabels two free parameters: its density is theirs over a Jacobian."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.inference.lattice.kernel import (
    NEAR_PEAK,
    OUTPUTS,
    Layout,
    Source,
    Workspace,
    depth_of,
    fill_levels,
    truth_heights,
)
from covertrack.tracker.inference.lattice.lanes import LANES, kernel, store
from covertrack.tracker.inference.lattice.levels import Level, Singles
from covertrack.tracker.inference.lattice.sources import Prepared, filling_lanes
from covertrack.tracker.inference.lattice.subcells import Footing, slopes_of
from covertrack.tracker.inference.lattice.summaries import lane_rows
from covertrack.tracker.inference.lattice.tails import plane_tail
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.records.fits import Region

# In cells.
_STEP = 0.01
# ln of the Jacobian is taken as linear within a cell. These first and second differences move a tail by under 0.2%.
_STEEPEST, _MOST_BENT = 0.5, 0.04
# How closely its derivatives must account for the derived parameter's change from cell to cell.
_UNEXPLAINED = 0.01


@dataclass(frozen=True)
class Warp:
    """The footing's ``level`` with its cells' areas in the pair, and the change of their ln per step: (n, 2)."""

    footing: Footing
    level: Level
    tilts: Singles

    @classmethod
    def of(cls, footing: Footing, measures: Measures, region: Region) -> Self | None:
        """None unless it is a free parameter, and a derived one that changes smoothly and steadily with one other."""
        level, order = footing.level, footing.lattice.sheets[footing.sheet].grid.order
        axes = order[level.first :][: len(level.tilt)]
        others = [axis for axis in axes if measures.free[axis] not in region]
        if not (len(region) == len(axes) == 2 and len(others) == 1):
            return None
        derived = measures.derived.only(name for name in region if name not in measures.free)
        sheet, space = footing.lattice.sheets[footing.sheet], footing.lattice.space
        (other,), u = others, sheet.points[footing.examples]
        spacing = sheet.grid.spacing[order.index(other)]
        ends = u + np.outer([-_STEP, _STEP], spacing * np.eye(space.dimensions)[other])[:, None]
        ends = np.where(footing.target.supports(ends, ask_model=False)[..., None], ends, u)
        low, here, high = (derived.at(measures.free, space.parameters(each))[:, 0] for each in (ends[0], u, ends[1]))
        with np.errstate(divide="ignore", invalid="ignore"):
            slopes = (high - low) / (ends[1] - ends[0])[:, other]
            lines = level.cells @ sheet.grid.basis[:2, :2].T
            if not _is_steady(here, slopes * spacing, *lines.T[:: 1 if other == axes[1] else -1]):
                return None
        # The slopes are per unit of u, and the level's own stretch is per unit of the parameters.
        logs = np.log(abs(slopes)) - u[:, other] * space.logarithmic[other]
        tilts = slopes_of(logs, level.neighbours)
        bends = np.where(level.neighbours >= 0, logs[level.neighbours], np.nan).sum(axis=2) - 2 * logs[:, None]
        if (abs(tilts) > _STEEPEST).any() or (abs(bends) > _MOST_BENT).any():
            return None
        stretch = (level.stretch + logs - logs.mean()).astype(np.float32)
        return cls(footing, level._replace(stretch=stretch), (level.tilt + tilts).astype(np.float32))

    def tails(self, prepared: Prepared, rows: Integers, truths: Floats) -> Floats:
        """Of some fits, at the pair's values that these truths of the free parameters give."""
        lattice, padded = self.footing.lattice, filling_lanes(len(rows))
        sheet, source = lattice.sheets[self.footing.sheet], prepared.source_of(self.footing.sheet, rows[padded])
        positions = np.ascontiguousarray(sheet.grid.positions(lattice.space.coordinates(truths[padded])))
        work, output = lattice.workspace(sheet), lane_rows(len(padded) // LANES)
        index, scratch = self.footing.index, lane_rows(OUTPUTS)
        _warped_tails(sheet.layout, source, index, self.level, self.tilts, positions, work, scratch, output)
        return output.ravel()[: len(rows)].astype(float).clip(0, 1)


def _is_steady(values: Floats, slopes: Floats, lines: Integers, places: Integers) -> bool:
    """Whether the values only rise or only fall along every line of cells, across gaps too, and have no steps."""
    if not (np.isfinite([values, slopes]).all() and ((slopes > 0).all() or (slopes < 0).all())):
        return False
    order = np.lexsort([places, lines])
    shares = np.diff(values[order]) / ((slopes[order][1:] + slopes[order][:-1]) / 2)
    is_as_foreseen = np.where(np.diff(places[order]) == 1, abs(shares - 1) < _UNEXPLAINED, shares > 1)
    return bool(is_as_foreseen[np.diff(lines[order]) == 0].all())


@kernel
def _warped_tails(
    layout: Layout,
    source: Source,
    index: int,
    level: Level,
    tilts: Singles,
    truths: Floats,
    work: Workspace,
    scratch: Singles,
    output: Singles,
) -> None:
    values, masses = work.values[index], work.masses[index]
    for group in range(len(output)):
        fill_levels(layout, source, group, work, scratch)
        threshold, _ = truth_heights(level, values, truths[group * LANES : (group + 1) * LANES], work)
        is_near_peak = depth_of(level, values, threshold) < NEAR_PEAK
        store(output, group, plane_tail(level, values, masses, threshold, is_near_peak, tilts))
