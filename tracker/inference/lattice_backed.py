"""The sampler in place of a lattice for each mock, which with four parameters is far dearer."""

from dataclasses import dataclass, replace

import numpy as np

from covertrack.tracker.inference.lattice.engine import LatticeEngine
from covertrack.tracker.inference.monte_carlo.engine import SamplerEngine
from covertrack.tracker.inference.problem import DataSets, Fitter, Means
from covertrack.tracker.records.fits import Fits

_AIMED_ERROR, _WORST_ERROR = 0.005, 0.012
_FEWEST_WANTED = 5000
_FEWEST_BEYOND = 2


@dataclass(frozen=True)
class LatticeBacked:
    """The lattice takes the mocks that the sampler fails, and those whose truth lies beyond nearly all samples."""

    sampler: SamplerEngine
    lattice: LatticeEngine
    releases_gil = False

    def fit(self, data_sets: DataSets) -> Fits:
        fits = self.sampler.fit(data_sets)
        is_resolved = (fits.tail > _FEWEST_BEYOND * fits.resolution[:, None]).all(axis=1)
        if len(rows := np.flatnonzero(~is_resolved)):
            fits.put(rows, self.lattice.fit(data_sets.take(rows)))
        return fits


def quicker_of(sampler: SamplerEngine, lattice: LatticeEngine, pilots: DataSets, means: Means) -> Fitter:
    """The sampler, if the pilots show that it is about as accurate."""
    sampler = replace(sampler, wanted=_FEWEST_WANTED).prepared(pilots, means, _AIMED_ERROR)
    return LatticeBacked(sampler, lattice) if sampler.worst_error <= _WORST_ERROR else lattice
