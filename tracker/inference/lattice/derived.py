"""Derived parameters on a lattice: each region is summed on ever finer subcells, until a fit passes its checks."""

import threading

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.lattice.estimates import Estimates
from covertrack.tracker.inference.lattice.image import Image
from covertrack.tracker.inference.lattice.sources import Prepared
from covertrack.tracker.inference.lattice.subcells import Footing, slopes_of
from covertrack.tracker.inference.lattice.summaries import Lattice
from covertrack.tracker.inference.lattice.target import Target
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.problem import DataSets
from covertrack.tracker.records.fits import PER_FIT, PER_PARAMETER, Fits, Region

_MOST_UNDEFINED = 1e-5
_BUILDING = threading.Lock()


class DerivedMarginals:
    """Completes the summaries of the free parameters on one lattice. Thread-safe and picklable."""

    def __init__(self, lattice: Lattice, target: Target, measures: Measures) -> None:
        self._space, self._measures = lattice.space, measures
        self.regions = [region for region in measures.regions if not set(region) <= set(measures.free)]
        sheets = lattice.sheets if self.regions else []
        self._at_cells = [self._values_at(sheet.points) for sheet in sheets]
        footings = [
            Footing.of(lattice, target, number, index)
            for number, sheet in enumerate(sheets)
            for index in range(sheet.layout.n_levels)
        ]
        self._footings = {region: min(footings, key=lambda each: self._cost(each, region)) for region in self.regions}
        self._at_points: dict[tuple[int, int, int], tuple[Floats, Floats]] = {}
        self._images: dict[tuple[Region, int], Image | str] = {}
        for region, footing in self._footings.items():
            # Made now, so that processes need not each evaluate the parameters again.
            self._image(region, footing.divisions[0])

    def _values_at(self, u: Floats) -> Floats:
        """Of every parameter, free and derived."""
        if not len(u):
            return np.empty((0, len(self._measures.parameters)))
        theta = self._space.parameters(u)
        return np.hstack([theta, self._measures.derive(theta)])

    def columns(self, region: Region) -> list[int]:
        return [self._measures.parameters.index(name) for name in region]

    def bounds(self, region: Region) -> Floats:
        """The prior's limits, of which a derived parameter has none."""
        unlimited = np.tile([-np.inf, np.inf], (len(self._measures.derived.rules), 1))
        return np.vstack([self._space.prior.bounds, unlimited])[self.columns(region)]

    def _cost(self, footing: Footing, region: Region) -> tuple[float, float]:
        """Best is the level of fewest dimensions that determines the region, and then that with the finest steps."""
        values, size = self._at_cells[footing.sheet][:, self.columns(region)], len(footing.level.tilt)
        own = values[footing.examples]
        if footing.index and (
            size < len(region) or not np.allclose(own[footing.owners], values, rtol=1e-12, atol=0, equal_nan=True)
        ):
            return np.inf, 0
        steps = [abs(slopes_of(each, footing.level.neighbours)).max(axis=1) for each in own.T]
        return size, float(np.average(np.log(np.clip(steps, 1e-300, None)).sum(axis=0), weights=footing.importance))

    def _image(self, region: Region, parts: int) -> Image | str:
        """Or why there is none. Each is made when a fit first needs it."""
        with _BUILDING:
            if (region, parts) not in self._images:
                footing, subcells = self._footings[region], self._footings[region].divided(parts)
                if (key := (footing.sheet, footing.index, parts)) not in self._at_points:
                    whole = self._at_cells[footing.sheet][footing.examples]
                    values = self._values_at(subcells.u) if parts > 1 else whole
                    self._at_points[key] = values, self._values_at(footing.faces())
                own, at_walls = (each[:, self.columns(region)] for each in self._at_points[key])
                try:
                    self._images[region, parts] = Image.of(footing, subcells, own, at_walls)
                except FitError as error:
                    self._images[region, parts] = str(error)
            return self._images[region, parts]

    def finest(self, region: Region) -> Image:
        """Of those that any fit has needed."""
        return [each for (own, _), each in self._images.items() if own == region and isinstance(each, Image)][-1]

    def complete(self, free: Fits, prepared: Prepared, data_sets: DataSets, wanted: Booleans) -> Fits:
        """Summaries in the layout of the measures. Of the wanted fits, those that cannot be trusted have failed."""
        if not self.regions:
            return free.restricted_to(self._measures.regions)
        assert data_sets.truths is not None and data_sets.derived_truths is not None
        fits, truths = _widened(free, self._measures), np.hstack([data_sets.truths, data_sets.derived_truths])
        rows = prepared.order[prepared.order < len(fits)]
        rows = rows[wanted[rows]]
        for region in self.regions:
            subject = region[0] if len(region) == 1 else f"The pair of {' and '.join(region)}"
            for failed, reason in self._measure(region, fits, prepared, truths, rows):
                for row in failed.tolist():
                    fits.fail(row, f"{subject} {reason}. Change it or the priors, or set `measure` without it.")
            rows = rows[~fits.failed[rows]]
        self._read_peaks(fits, rows)
        return fits

    def _measure(
        self, region: Region, fits: Fits, prepared: Prepared, truths: Floats, rows: Integers
    ) -> list[tuple[Integers, str]]:
        """Fill in one region for some fits. Returns those that fail, with their reasons."""
        own, found = truths[:, self.columns(region)], None
        low, high = self.bounds(region).T
        unknown, impossible = np.any([np.isnan(own[rows]), (own[rows] < low) | (own[rows] > high)], axis=2)
        fits.tail[rows[impossible], fits.regions.index(region)] = 0
        failures, rows = [(rows[unknown], "is not a number at the truth")], rows[~unknown & ~impossible]
        for parts in self._footings[region].divisions:
            if not len(rows):
                return failures
            if isinstance(image := self._image(region, parts), str):
                if found is None:
                    return [*failures, (rows, image)]
                break
            found = Estimates.of(image, image.summarise(prepared, rows, own[rows])[0], own[rows], found)
            unsure = np.flatnonzero(found.rests_on_rim)
            found.errors[unsure[~self._is_attained(truths[rows[unsure]])]] = np.inf
            found.put(fits, region, rows)
            undefined = ~(found.undefined < _MOST_UNDEFINED)
            failures.append((rows[undefined], "is not finite in part of the posterior"))
            left = ~undefined & ~found.is_settled
            rows, found = rows[left], found.take(left)
        assert found is not None
        found = found.at_last_resort()
        found.put(fits, region, rows)
        return [*failures, (rows[~(found.errors < 1)], "has a density that kept changing as the cells were divided")]

    def _is_attained(self, truths: Floats) -> Booleans:
        """Whether the prior allows the free parameters of each truth, and they give its derived ones."""
        size = self._space.dimensions
        attained = self._space.prior.allows(truths[:, :size])
        if attained.any():
            distinct, places = np.unique(truths[attained], axis=0, return_inverse=True)
            derived = self._measures.derive(distinct[:, :size])
            attained[attained] = np.isclose(derived, distinct[:, size:], rtol=1e-9, atol=0)[places].all(axis=1)
        return attained

    def _read_peaks(self, fits: Fits, rows: Integers) -> None:
        """Interpolate each derived parameter to the peaks, and evaluate it only where that is not safe."""
        size = self._space.dimensions
        for column, name in enumerate(fits.derived if len(rows) else (), start=size):
            footing = self._footings[name,]
            values = self._at_cells[footing.sheet][footing.examples, column]
            fits.best[rows, column] = footing.interpolate(values, self._space.coordinates(fits.best[rows, :size]))
        for row in rows[~np.isfinite(fits.best[rows, size:]).all(axis=1)]:
            # One at a time, since a function's last digits may depend on how many points it is given.
            fits.best[row, size:] = self.at_peak(fits.best[row, :size])

    def at_peak(self, theta: Floats) -> Floats:
        values = self._measures.derive(theta[None])[0]
        return np.where(np.isfinite(values), values, np.nan)


def _widened(free: Fits, measures: Measures) -> Fits:
    fits = measures.blank(len(free))
    for name in PER_FIT:
        getattr(fits, name)[:] = getattr(free, name)
    for name in PER_PARAMETER:
        getattr(fits, name)[:, : len(measures.free)] = getattr(free, name)
    for column, region in enumerate(measures.regions):
        if region in free.regions:
            fits.tail[:, column] = free.tail[:, free.regions.index(region)]
    return fits
