"""The model that makes a scenario's simulations, which may be exact where the fit's is emulated, or another's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.emulation.emulator import Emulator
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.scenarios import Scenario
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.experiment.truths import ListedTruths, TruthPlan
from covertrack.tracker.models.base import Model
from covertrack.tracker.models.slow.model import SlowModel

_MOST_EXACT_TRUTHS = 64


@dataclass(frozen=True)
class OtherInput:
    """Another input's model, asked in the experiment's parameters. Those that it alone varies stay at their start.

    ``outputs`` are its columns of the experiment's derived parameters, or None if it lacks some.
    """

    model: SlowModel | Emulator
    template: Floats
    places: Integers
    outputs: Integers | None

    def own(self, theta: Floats) -> Floats:
        points = np.tile(self.template, (len(theta), 1))
        points[:, self.places] = theta
        return points

    def predict(self, theta: Floats) -> Floats:
        return self.model.predict(self.own(theta))

    def extras(self, theta: Floats) -> Floats:
        return self.model.extras(self.own(theta))[:, self.outputs]


def are_few(truths: TruthPlan) -> bool:
    """Whether a slow model can be called at each."""
    return (
        isinstance(truths, ListedTruths)
        and not truths.drawn
        and len(np.unique(truths.points, axis=0)) <= _MOST_EXACT_TRUTHS
    )


def maker_of(setup: Setup, scenario: Scenario, truths: TruthPlan) -> Model:
    if (path := scenario.simulate_with) is None:
        return setup.slow if isinstance(setup.slow, SlowModel) and are_few(truths) else setup.model
    built, main = setup.other_input(path), setup.built
    other = built.model
    assert isinstance(other, SlowModel) and main is not None and setup.slow is not None
    if built.labels != main.labels:
        raise InputError(f"simulate_with: {path.name} has other data points. Keep its likelihoods and cuts the same.")
    for name in (each for each in setup.parameters if each not in other.parameters):
        raise InputError(f"simulate_with: {path.name} does not vary {name}, so it cannot take its truth. Let it vary.")
    has_outputs = set(setup.slow.outputs) <= set(other.outputs)
    return OtherInput(
        setup.other_emulations[path].emulator if path in setup.other_emulations and not are_few(truths) else other,
        np.array([built.reference[name] for name in other.parameters]),
        np.array([other.parameters.index(name) for name in setup.parameters]),
        np.array([*map(other.outputs.index, setup.slow.outputs), -1]) if has_outputs else None,
    )


def extras_of_truths(setup: Setup, scenario: Scenario, truths: TruthPlan) -> Callable[[Floats], Floats] | None:
    """What the simulations' own slow model derives at their truths; None where the fit's model must say."""
    if not isinstance(setup.slow, SlowModel):
        return None
    held = np.full(len(setup.parameters), np.nan)
    drawn = np.isin(setup.parameters, truths.drawn)
    if isinstance(truths, ListedTruths) and drawn.any() and not setup.slow.tangent.slopes[drawn, :-1].any():
        # Through an emulator, a derived truth would waver with nuisances that do not enter it.
        held[drawn] = setup.slow.tangent.start[drawn]
        truths = ListedTruths(np.where(drawn, held, truths.points))
    maker = maker_of(setup, scenario, truths)
    if not (isinstance(maker, SlowModel) or (isinstance(maker, OtherInput) and maker.outputs is not None)):
        return None
    if setup.slow.outputs and are_few(truths):
        # Here, so that no worker has to call the model.
        maker.extras(truths.at(range(_MOST_EXACT_TRUTHS)))
    return partial(_extras_at, maker, held)


def _extras_at(maker: SlowModel | OtherInput, held: Floats, theta: Floats) -> Floats:
    return maker.extras(np.where(np.isnan(held), theta, held))
