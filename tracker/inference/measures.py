"""What a fit reports: which parameters, sampled or derived, and which of their marginals."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.derived import Derived
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.records.fits import Fits, Region
from covertrack.tracker.streams import stream

_PROBES = 24
_STEP = 1e-3
# The sine of the angle between two gradients, below which a pair lies on a curve and has no area.
_PARALLEL = 1e-3


@dataclass(frozen=True)
class Measures:
    """The moments of each ``free`` and ``derived`` parameter, and the truth's credibility in ``regions``."""

    free: tuple[str, ...]
    regions: tuple[Region, ...]
    derived: Derived = field(default_factory=Derived)

    @classmethod
    def of(cls, prior: Prior, derived: Derived, paired: Sequence[str], alone: Sequence[str], joint: bool) -> Self:
        """The ``paired`` parameters in each pair, and these and the others ``alone``.

        A derived one that is constant has no interval, and two that follow from each other have no contour.
        """
        free, wanted = prior.parameters, {*paired, *alone}
        slopes = _slopes(prior, derived.only(name for name in derived.rules if name in wanted))
        singles = [name for name, slope in slopes.items() if name in wanted and slope.any()]
        pairs = combinations([name for name in singles if name in paired], 2)
        whole = [free] if joint and len(free) > 2 and set(free) <= set(paired) else []
        areas = [pair for pair in pairs if set(pair) <= set(free) or _span_an_area(*(slopes[name] for name in pair))]
        regions = (*whole, *areas, *((name,) for name in singles))
        return cls(free, regions, derived.only(name for name in singles if name not in free))

    @property
    def parameters(self) -> tuple[str, ...]:
        return (*self.free, *self.derived.rules)

    @property
    def measured(self) -> tuple[str, ...]:
        return tuple(region[0] for region in self.regions if len(region) == 1)

    def derive(self, theta: Floats) -> Floats:
        """From points (n, n_free) to (n, n_derived)."""
        return self.derived.at(self.free, theta)

    def blank(self, n: int) -> Fits:
        return Fits.blank(self.free, self.regions, n, tuple(self.derived.rules))


def probes(prior: Prior) -> Floats:
    """A few points of the prior, always the same."""
    return prior.draw(_PROBES, stream(0, "probes"))


def inputs_of(prior: Prior, derived: Derived) -> dict[str, dict[str, float]]:
    """The free parameters that each derived one is seen to depend on, and their mean effects, to one scale."""
    slopes = _slopes(prior, derived)
    effects = {name: zip(prior.parameters, abs(slopes[name]).mean(axis=0), strict=True) for name in derived.rules}
    return {name: {key: float(size) for key, size in each if size} for name, each in effects.items()}


def _slopes(prior: Prior, derived: Derived) -> dict[str, Floats]:
    """Each parameter's change in a short step along each axis, from each probe: (n_probes, n_free)."""
    size, derived = len(prior.parameters), derived.computed_by(None)
    slopes = {name: np.tile(axis, (_PROBES, 1)) for name, axis in zip(prior.parameters, np.eye(size), strict=True)}
    if not (derived.rules and size):
        return slopes
    steps = np.vstack([np.zeros(size), np.diag(_STEP * prior.widths)])
    ahead, behind = (probes(prior)[:, None] + sign * steps for sign in (1, -1))
    usable = prior.allows(ahead) & prior.allows(behind)
    values = np.zeros((2, *usable.shape, len(derived.rules)))
    for side, points in zip(values, (ahead, behind), strict=True):
        side[usable] = derived.at(prior.parameters, points[usable])
    with np.errstate(invalid="ignore"):
        changes = np.nan_to_num(values[0] - values[1], posinf=0, neginf=0)[:, 1:]
        # A change on one side alone is a step that the probe happened to straddle.
        changes *= (np.abs(values[..., 1:, :] - values[..., :1, :]) > 1e-13 * np.abs(values[..., :1, :])).all(axis=0)
    return slopes | dict(zip(derived.rules, np.moveaxis(changes, -1, 0), strict=True))


def _span_an_area(first: Floats, second: Floats) -> bool:
    lengths = np.vecdot(first, first) * np.vecdot(second, second)
    return bool((np.vecdot(first, second) ** 2 < (1 - _PARALLEL**2) * lengths).any())
