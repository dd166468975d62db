"""What an image gives for each fit, and whether that can be trusted."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.inference.lattice import smoothing
from covertrack.tracker.inference.lattice.image import Image
from covertrack.tracker.records.fits import Fits, Region

# By the region's dimension: the error allowed in a tail, and the mass that wider smoothing may move in a plain fit.
_TAIL, _MOVED = {1: 0.005, 2: 0.01}, {1: 0.004, 2: 0.008}
_RELATIVE_TAIL, _SMALLEST_TAIL = 0.15, 1e-3
_MOST_OMITTED, _MOST_FAINT = 2e-3, 0.15
# The share that may lie on the rim: of the variance of one parameter, and of the mass of two.
_ON_RIM = {1: 0.02, 2: 0.25}
# Limits are this many times wider for the finest subcells, since nothing better is to be had.
_LAST_RESORT = 4


@dataclass(frozen=True)
class Estimates:
    """Arrays with an entry for each fit. The checks are ratios to what is allowed.

    Attributes
    ----------
    undefined
        The share of the mass where a derived parameter is not finite.
    errors, changes, surprises, on_rim
        The effect of wider smoothing; that of the last division of the cells; the part of that which the coarser
        cells' errors do not explain; and the rim's share.
    rests_on_rim
        Whether the truth lies on the rim, whose heights are right only for values that the parameters can take.
    is_vanishing
        Whether the truth is at the very end of a parameter's values, and its tail shrinks with the subcells.
    """

    tail: Floats
    cdf: Floats
    mean: Floats
    sd: Floats
    undefined: Floats
    errors: Floats
    changes: Floats
    surprises: Floats
    on_rim: Floats
    rests_on_rim: Booleans
    is_vanishing: Booleans

    @classmethod
    def of(cls, image: Image, out: Floats, truths: Floats, coarser: Self | None) -> Self:
        """From the kernel's output.

        Narrow and wide smoothing can share the rim's error, or both hide a spike. So only a plain fit, with little
        mass on the rim or moved by smoothing, does without agreeing with coarser subcells.
        """
        size = truths.shape[1]
        (tail, wide_tail), (cdf, wide_cdf) = (out[row : row + 2].clip(0, 1) for row in (smoothing.TAIL, smoothing.CDF))
        allowed = np.minimum(_TAIL[size], _RELATIVE_TAIL * np.maximum(tail, _SMALLEST_TAIL))

        def distance(other_tail: Floats, other_cdf: Floats) -> Floats:
            return np.asarray(
                np.maximum(abs(tail - other_tail) / allowed, abs(cdf - other_cdf) / _TAIL[1] * (size == 1))
            )

        errors = distance(wide_tail, wide_cdf) + out[smoothing.DOUBT] / allowed
        on_rim = out[smoothing.RIM_VARIANCE if size == 1 else smoothing.RIM_MASS] / _ON_RIM[size]
        errors[(out[smoothing.OMITTED] > _MOST_OMITTED) | ~np.isfinite(on_rim)] = np.inf
        if coarser is None:
            is_plain = (out[smoothing.RIM_MASS] < allowed) & (out[smoothing.MOVED] < _MOVED[size])
            changes = surprises = np.where(is_plain, 0, np.inf)
            is_vanishing = np.zeros(len(tail), dtype=bool)
        else:
            changes = distance(coarser.tail, coarser.cdf)
            # At a spike the error falls so slowly that it is larger than the change.
            changes, surprises = changes * (3 if size == 1 else 1), changes - 2 * coarser.errors
            is_vanishing = image.beyond_span(truths) & (tail < np.minimum(0.75 * coarser.tail, 0.05))
        # Moments that rest on the faintest cells rest also on those beyond the lattice.
        is_faint = out[smoothing.FAINT_VARIANCE] > _MOST_FAINT
        unit, on_rim = np.where(is_faint, np.nan, image.unit), np.where(is_faint, 0, on_rim)
        mean, sd = image.origin + unit * (out[smoothing.CENTRE] + out[smoothing.MEAN]), unit * out[smoothing.SD]
        rests_on_rim = image.on_rim(truths) & (tail > _RELATIVE_TAIL * _SMALLEST_TAIL)
        checks = (out[smoothing.UNDEFINED], errors, changes, surprises, on_rim, rests_on_rim, is_vanishing)
        return cls(tail, cdf, mean, sd, *checks)

    @property
    def is_settled(self) -> Booleans:
        return np.asarray((self.errors < 1) & (self.changes < 1) & (self.on_rim < 1))

    def at_last_resort(self) -> Self:
        """With the final verdict in ``errors``. A variance that stays on the rim diverges, as at a pole."""
        errors = np.maximum(self.errors, self.surprises) / _LAST_RESORT
        mean, sd = np.where(self.on_rim < 3 * _LAST_RESORT, [self.mean, self.sd], np.nan)
        tail, errors = np.where(self.is_vanishing, 0, [self.tail, errors])
        return replace(self, tail=tail, errors=errors, mean=mean, sd=sd)

    def take(self, chosen: Booleans) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[chosen] for field in fields(self)})

    def put(self, fits: Fits, region: Region, rows: Integers) -> None:
        fits.tail[rows, fits.regions.index(region)] = self.tail
        for name in ("cdf", "mean", "sd") if len(region) == 1 else ():
            getattr(fits, name)[rows, fits.parameters.index(region[0])] = getattr(self, name)
