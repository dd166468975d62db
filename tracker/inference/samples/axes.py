"""What kind of parameter each column of samples is, and the coordinates in which its density is estimated."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.samples.spacing import PRINTED, nearest_value
from covertrack.tracker.inference.samples.support import reach_of
from covertrack.tracker.inference.samples.troughs import Seam, find_seam, find_trough


@dataclass(frozen=True)
class Axis:
    """One parameter.

    Attributes
    ----------
    bounds : (2,)
        Its hard limits where they are known, unrolled if it has a ``seam``.
    values
        All that it takes, if it is discrete.
    step
        The gap between those, if they are many and their chances follow a smooth curve.
    has_trough
        Whether its posterior has separate peaks.
    """

    bounds: Floats
    values: Floats | None = None
    step: float = 0.0
    seam: Seam | None = None
    has_trough: bool = False

    @classmethod
    def continuous(cls, samples: Floats, counts: Floats, declared: Floats) -> Self:
        """Counts are weights in effective samples."""
        if seam := find_seam(samples, counts, declared):
            has_trough = find_trough(seam.unrolled(samples), counts) is not None
            return cls(np.array([seam.cut, seam.cut + seam.period]), seam=seam, has_trough=has_trough)
        return cls(with_edge_at_zero(declared, samples, counts), has_trough=find_trough(samples, counts) is not None)

    @property
    def is_counted(self) -> bool:
        """Whether each of its values is treated apart."""
        return self.values is not None and not self.step

    @property
    def limits(self) -> Floats:
        """The bounds in the parameter's own values."""
        return self.bounds if self.seam is None else np.array([self.seam.low, self.seam.high])

    def placed(self, points: Floats) -> Floats:
        """The coordinates of any values of the parameter. One that misses a limit only as printed is put on it."""
        if self.values is not None:
            nearest, matches = nearest_value(self.values, points)
            return np.where(matches, nearest, points)
        if self.seam is not None:
            return self.seam.unrolled(points)
        inside = points.clip(*self.bounds)
        return np.where(np.abs(inside - points) <= PRINTED * np.abs(inside), inside, points)

    def restored(self, coordinates: Floats) -> Floats:
        """The inverse of `placed`."""
        return coordinates if self.seam is None else self.seam.rolled(coordinates)


def with_edge_at_zero(bounds: Floats, samples: Floats, counts: Floats) -> Floats:
    """Samples that come close to zero and never cross it are taken to end there, as masses and amplitudes do."""
    smallest, largest = samples.min(), samples.max()
    if smallest < 0 < largest or min(abs(smallest), abs(largest)) > largest - smallest:
        return bounds
    low, high = reach_of(samples[None], counts, bounds[None])[0]
    return np.where([low <= 0 <= smallest, largest <= 0 <= high], 0.0, bounds)
