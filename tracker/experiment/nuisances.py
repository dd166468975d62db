"""The parameters that are not measured, and the draws that stand in for their truths."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.scenarios import Scenario
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.inference.derived import Derived
from covertrack.tracker.inference.measures import inputs_of
from covertrack.tracker.inference.priors import Normal, Prior
from covertrack.tracker.streams import stream

_MOST_REDRAWS = 3000
# Beside the greatest. An emulated S8 depends a little on every nuisance.
_SLIGHT_EFFECT = 0.1


@dataclass(frozen=True)
class DrawnNuisances:
    """The parameters that are not ``known`` come from the ``prior`` of all, given those that are."""

    prior: Prior
    known: Booleans
    seed: int

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(compress(self.prior.parameters, ~self.known))

    def put_into(self, truths: Floats, first: int) -> Floats:
        """The truths (n, n_parameters) of the block of simulations that starts at ``first``, with these drawn."""
        truths, rows, rng = truths.copy(), np.arange(len(truths)), stream(self.seed, "nuisances", first)
        for _ in range(_MOST_REDRAWS):
            truths[rows] = self.prior.filled(truths[rows], self.known, rng)
            if not len(rows := rows[~self._allows(truths[rows])]):
                return truths
        raise InputError(
            f"none of {_MOST_REDRAWS:,} draws of {', '.join(self.names)} lies within the constraints and the model's "
            "range, beside the other truths. Move those, or give these a truth."
        )

    def _allows(self, truths: Floats) -> Booleans:
        """A scenario with a wider prior may have put the known ones outside this one."""
        low, high = self.prior.bounds.T
        inside = np.asarray((((truths >= low) & (truths <= high)) | self.known).all(axis=1))
        return inside & self.prior.constraint(truths) if self.prior.constraint else inside


def unmeasured(setup: Setup) -> list[str]:
    """Those marked as nuisances, and with ``measure`` all that it neither names nor chiefly derives anything from."""
    marked = [name for name, each in setup.experiment.parameters.items() if each.nuisance]
    if not (named := setup.experiment.measure):
        return marked
    needed, derived = set(named), Derived(setup.derived).only(name for name in named if name in setup.derived)
    for inputs in inputs_of(setup.prior_of(None), derived).values():
        others = {name: effect for name, effect in inputs.items() if name not in (*named, *marked)}
        needed |= {name for name, effect in others.items() if effect > _SLIGHT_EFFECT * max(others.values())}
    return [name for name in setup.parameters if name not in needed]


def drawable(setup: Setup, scenario: Scenario | None) -> list[str]:
    """The parameters that need no truth: the unmeasured ones that have a normal prior."""
    normal = [name for name, prior in setup.priors_of(scenario).items() if isinstance(prior.distribution(), Normal)]
    tied = [name for each in setup.prior_factors for name in each.uses]
    return [name for name in unmeasured(setup) if name in normal and name not in tied] if normal else []


def given_truths(setup: Setup) -> dict[str, float]:
    return {name: each.truth for name, each in setup.experiment.parameters.items() if each.truth is not None}


def with_centres(setup: Setup, at: Mapping[str, float]) -> dict[str, float]:
    """These values, the truths of other parameters, and for those that would be drawn, the middle of their draws."""
    known = given_truths(setup) | dict(at)
    if setup.reference.keys() - known.keys():
        centred = drawable(setup, None)
        known = {name: value for name, value in setup.reference.items() if name not in centred} | known
    if len(known) == len(setup.parameters) or not (drawn := set(drawable(setup, None)) - known.keys()):
        return known
    prior = setup.prior_of(Scenario(name="centres", fixed=known))
    middle = prior.quantiles(np.full(len(prior.parameters), 0.5)).tolist()
    return known | {name: value for name, value in zip(prior.parameters, middle, strict=True) if name in drawn}
