"""The subcells of a lattice, mapped into a region of one or two parameters of which some are derived."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.inference.lattice import polynomials, smoothing
from covertrack.tracker.inference.lattice.lanes import LANES
from covertrack.tracker.inference.lattice.nodes import Chart, Nodes
from covertrack.tracker.inference.lattice.sharpening import Fields
from covertrack.tracker.inference.lattice.sources import Prepared, filling_lanes
from covertrack.tracker.inference.lattice.subcells import Footing, Subcells
from covertrack.tracker.inference.lattice.summaries import lane_rows


@dataclass(frozen=True)
class Image:
    """A single parameter is ``origin + unit * points.values``."""

    footing: Footing
    parts: int
    chart: Chart
    nodes: Nodes
    points: smoothing.Points
    origin: float
    unit: float

    @classmethod
    def of(cls, footing: Footing, subcells: Subcells, values: Floats, at_walls: Floats) -> Self:
        """From the region's parameters at the subcells, and at the footing's faces."""
        known, weights = np.asarray(np.isfinite(values).all(axis=1)), footing.importance[subcells.hosts]
        chart = Chart.of(values, subcells.neighbours, weights, at_walls, subcells.parts)
        positions = np.where(known[:, None], chart.positions(values), np.nan)
        nodes, first = chart.nodes(positions[known]), values[known, 0]
        origin, unit, amounts = first[abs(first).argmin()], 1.0, np.zeros(len(values))
        if values.shape[1] == 1:
            unit = float(np.exp(np.median(chart.stretch(nodes.level.cells))))
            amounts[known] = ((first - origin) / unit).clip(-1e18, 1e18)
        order = np.argsort(subcells.hosts, kind="stable")
        starts = np.searchsorted(subcells.hosts[order], np.arange(len(footing.examples) + 1)).astype(np.int32)
        offsets = subcells.offsets[order if subcells.parts > 1 else order[:0]]
        arrays = (offsets, subcells.volumes[order], positions[order], amounts[order])
        points = smoothing.Points(starts, *(np.ascontiguousarray(each, dtype=np.float32) for each in arrays))
        return cls(footing, subcells.parts, chart, nodes, points, origin, unit)

    def summarise(self, prepared: Prepared, rows: Integers, truths: Floats) -> tuple[Floats, Fields]:
        """The kernel's output for some fits, of shape (OUTPUTS, n), and the fields of the last sixteen."""
        footing, padded = self.footing, filling_lanes(len(rows))
        sheet = footing.lattice.sheets[footing.sheet]
        sizes = [len(self.nodes.homes)] * (len(Fields._fields) - 1) + [polynomials.ROWS + 1]
        fields = Fields(*map(lane_rows, sizes))
        output = np.zeros((len(padded) // LANES, smoothing.OUTPUTS, LANES), dtype=np.float32)
        source, positions = prepared.source_of(footing.sheet, rows[padded]), self.chart.positions(truths)[padded]
        work = footing.lattice.workspace(sheet)
        smoothing.summarise_image(
            sheet.layout, source, footing.index, self.points, self.nodes, positions, work, fields, output
        )
        return output.transpose(1, 0, 2).reshape(smoothing.OUTPUTS, -1)[:, : len(rows)].astype(float), fields

    def nodes_at(self, values: Floats) -> Integers:
        """The node nearest to each row of values, or -1."""
        numbers = self.nodes.numbers if values.shape[1] == 2 else self.nodes.numbers[0]
        places = np.rint(self.chart.positions(values)).astype(np.int64)
        return np.asarray(numbers[*places.clip(0, np.array(numbers.shape) - 1).T])

    def on_rim(self, values: Floats) -> Booleans:
        nodes = self.nodes_at(values)
        return np.asarray((nodes >= 0) & ~self.nodes.rims[0].is_inner[nodes])

    def beyond_span(self, values: Floats) -> Booleans:
        low, high = np.transpose([axis.span for axis in self.chart.axes])
        return np.asarray(((values < low) | (values > high)).any(axis=1))
