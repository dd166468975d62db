"""Run the kernel on each sheet of a lattice, and turn what it finds into summaries."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.inference.lattice import kernel
from covertrack.tracker.inference.lattice.flood import Sheet
from covertrack.tracker.inference.lattice.interpolation import new_patch
from covertrack.tracker.inference.lattice.lanes import LANES
from covertrack.tracker.inference.lattice.levels import Singles
from covertrack.tracker.inference.lattice.peaks import Box
from covertrack.tracker.inference.lattice.sources import NO_ROWS, NO_TABLE, Prepared, in_lanes
from covertrack.tracker.inference.lattice.target import Space, spread_rows
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.records.fits import ARRAYS, Fits, standard_regions

RESOLUTION = 1e-6


@dataclass(frozen=True)
class Outcome:
    """Summaries of n fits, and the signs of how far to trust them.

    Attributes
    ----------
    roughness : (n, n_sheets, k)
        The square of each spacing over what this fit should have.
    leak : (n,)
        The mass beyond the lattice, over what this fit's smallest tail allows.
    trusted : (n,)
        Whether ln L itself was accurate, and the sheets agree on the joint tail.
    """

    fits: Fits
    roughness: Floats
    leak: Floats
    trusted: Booleans

    @classmethod
    def join(cls, parts: list[Self], n: int) -> Self:
        """The first n fits of the parts, end to end."""
        fits = parts[0].fits if len(parts) == 1 else Fits.join([part.fits for part in parts])
        signs = ([getattr(part, name) for part in parts] for name in ("roughness", "leak", "trusted"))
        fits = replace(fits, **{name: getattr(fits, name)[:n] for name in ARRAYS})
        return cls(fits, *(np.concatenate(each)[:n] for each in signs))


@dataclass(frozen=True)
class Lattice:
    """Sheets that between them give every marginal of one or two parameters."""

    space: Space
    sheets: list[Sheet]

    @cached_property
    def columns(self) -> list[dict[int, int]]:
        """For each sheet, the column of ``Fits.tail`` that each of its levels gives."""
        names = self.space.prior.parameters
        regions = standard_regions(names)
        found = []
        for sheet in self.sheets:
            levels = sheet.layout.levels[: sheet.layout.n_levels]
            axes = [sorted(sheet.grid.order[level.first :][: len(level.tilt)]) for level in levels]
            kept = [tuple(names[axis] for axis in each) for each in axes]
            found.append({level: regions.index(each) for level, each in enumerate(kept) if each in regions})
        return found

    def summarise(self, prepared: Prepared, truths: Floats, references: Floats | None) -> Outcome:
        prior, n = self.space.prior, len(truths)
        outputs = [self.run(index, prepared, truths, references)[0] for index in range(len(self.sheets))]
        fits = Fits.blank(prior.parameters, standard_regions(prior.parameters), n)
        self._average_marginals(outputs, fits)
        self._exclude_impossible(truths, fits)
        peaks = [out[kernel.PEAK] + sheet.log_prior_peak for sheet, out in zip(self.sheets, outputs, strict=True)]
        self._read_peak(outputs[0], peaks[0] + prepared.offsets, fits)
        volumes = np.array([[np.log(sheet.grid.spacing).sum()] for sheet in self.sheets])
        evidences = np.log([out[kernel.TOTAL] for out in outputs]) + peaks + volumes
        leak = np.max([out[kernel.LEAK] for out in outputs], axis=0)
        fits.log_evidence[:] = evidences.mean(axis=0) + prepared.offsets
        fits.log_evidence_error[:] = np.ptp(evidences, axis=0) / 2 + leak
        fits.log_normalisation[:] = prepared.log_normalisation
        fits.resolution[:] = RESOLUTION
        if references is not None:
            fits.tarp[:] = np.clip(np.mean([out[kernel.TARP] for out in outputs], axis=0), 0, 1)
        roughness = np.array([out[kernel.ROUGHNESS :][: self.space.dimensions] for out in outputs])
        allowed_leak = 0.02 * np.clip(fits.tail.min(axis=1), 10 * RESOLUTION, 0.01)
        trusted = prepared.trusted & prepared.rounds_well(outputs[0][kernel.PEAK])
        if self.space.dimensions > 2:
            scatter = np.std([out[kernel.TAIL] for out in outputs], axis=0) / np.sqrt(len(outputs) - 1)
            trusted &= (scatter < np.clip(0.1 * fits.tail[:, 0], 1e-5, 0.012)) | (fits.tail[:, 0] == 0)
        return Outcome(fits, roughness.transpose(2, 0, 1), leak / allowed_leak, trusted)

    def run(
        self, index: int, prepared: Prepared, truths: Floats, references: Floats | None
    ) -> tuple[Floats, kernel.Workspace]:
        """One sheet's output, of shape (OUTPUTS, n), and the densities of the last group of fits."""
        sheet, space, order = self.sheets[index], self.space, prepared.order
        points, centres, radii = NO_ROWS, NO_TABLE, NO_ROWS
        if references is not None:
            origin, widths = space.parameters(sheet.grid.points(np.zeros(space.dimensions))), space.prior.widths
            points = np.ascontiguousarray((space.parameters(sheet.points) - origin) / widths, dtype=np.float32)
            centres = in_lanes((references[order] - origin) / widths)
            radii = in_lanes(np.linalg.norm((truths - references)[order] / widths, axis=1, keepdims=True))[:, 0]
        positions = sheet.grid.positions(space.coordinates(truths))[order]
        questions = kernel.Questions(np.ascontiguousarray(positions), points, centres, radii, index == 0)
        output = np.zeros((len(truths) // LANES, kernel.OUTPUTS, LANES), dtype=np.float32)
        work = self.workspace(sheet)
        kernel.summarise(sheet.layout, prepared.sources[index], questions, work, output)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return output.transpose(1, 0, 2).reshape(kernel.OUTPUTS, -1).take(places, axis=1).astype(float), work

    def workspace(self, sheet: Sheet) -> kernel.Workspace:
        size, grid = self.space.dimensions, sheet.grid
        values, masses = (tuple(lane_rows(len(level.cells) + 3) for level in sheet.layout.levels) for _ in range(2))
        low, high = np.ascontiguousarray(grid.limits(self.space))
        box = Box(grid.basis.astype(float), grid.inverse, low, high, np.zeros((size, size + 1)), np.zeros((3, size)))
        return kernel.Workspace(
            values, masses, lane_rows(len(sheet)), lane_rows(size * size + size + 1), np.zeros(size), new_patch(), box
        )

    def _average_marginals(self, outputs: list[Floats], fits: Fits) -> None:
        tails: dict[int, list[Floats]] = {}
        lines: dict[int, list[Floats]] = {}
        for sheet, columns, out in zip(self.sheets, self.columns, outputs, strict=True):
            for level, column in columns.items():
                tails.setdefault(column, []).append(out[kernel.TAIL + level])
            for direction in range(1 + sheet.grid.upright):
                axis, unit = sheet.grid.order[direction], sheet.grid.spacing[direction]
                centre = sheet.grid.origin[direction] + unit * out[kernel.CENTRE + direction]
                if self.space.logarithmic[axis]:
                    centre, unit = np.exp(centre), unit * np.exp(centre)
                mean, sd = centre + unit * out[kernel.MEAN + direction], unit * out[kernel.SD + direction]
                lines.setdefault(axis, []).append(np.array([mean, sd, out[kernel.CDF + direction]]))
        for column, estimates in tails.items():
            fits.tail[:, column] = sum(estimates) / len(estimates)
        for axis, estimates in lines.items():
            fits.mean[:, axis], fits.sd[:, axis], fits.cdf[:, axis] = np.mean(estimates, axis=0)
        np.clip(fits.tail, 0, 1, out=fits.tail)

    def _exclude_impossible(self, truths: Floats, fits: Fits) -> None:
        prior = self.space.prior
        rows = np.flatnonzero(~prior.allows(truths))
        for column, region in enumerate(fits.regions if len(rows) else ()):
            axes = [prior.parameters.index(name) for name in region]
            fits.tail[rows[~reachable(prior, self.landmarks, axes, truths[rows][:, axes])], column] = 0

    @cached_property
    def landmarks(self) -> Floats:
        """A few allowed points that reach the lattice's extremes."""
        points = self.sheets[0].points
        rows = [spread_rows(len(points), 48), points.argmin(axis=0), points.argmax(axis=0)]
        return self.space.parameters(points[np.concatenate(rows)])

    def _read_peak(self, out: Floats, log_peak: Floats, fits: Fits) -> None:
        space, grid, size = self.space, self.sheets[0].grid, self.space.dimensions
        fits.best[:] = space.parameters(grid.points((out[kernel.CENTRE :][:size] + out[kernel.BEST :][:size]).T))
        log_posterior = log_peak + out[kernel.BEST_HEIGHT] - space.log_jacobian(grid.points(np.zeros(size)))
        with np.errstate(invalid="ignore"):
            fits.chi2[:] = -2 * (log_posterior - space.prior.log_density(fits.best))


def reachable(prior: Prior, landmarks: Floats, axes: list[int], values: Floats) -> Booleans:
    """Whether the prior allows each row of values for some parameters, with the others as at any landmark."""
    found = np.zeros(len(values), dtype=bool)
    for landmark in landmarks[: 1 if prior.constraint is None or len(axes) == len(prior.parameters) else None]:
        points = np.tile(landmark, (int(np.count_nonzero(~found)), 1))
        points[:, axes] = values[~found]
        found[~found] = prior.allows(points)
    return found


def lane_rows(count: int) -> Singles:
    """Room for lanes, each row in one cache line."""
    memory = np.empty((count + 1) * LANES, dtype=np.float32)
    start = -memory.__array_interface__["data"][0] % (4 * LANES) // 4
    return memory[start : start + count * LANES].reshape(count, LANES)
