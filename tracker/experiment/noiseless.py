"""A scenario's data without their noise."""

from collections.abc import Mapping

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.nuisances import with_centres
from covertrack.tracker.experiment.scenarios import Scenario
from covertrack.tracker.experiment.schema import SimulationSettings, TruthSettings
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.experiment.simulating import Drawn, FromFile, Source
from covertrack.tracker.experiment.truths import truths_of
from covertrack.tracker.records.ranges import in_blocks

_MOST_REALISATIONS = 256
_MOST_SIMULATED = 1000


def at_one_truth(setup: Setup, scenario: Scenario, at: Mapping[str, float]) -> Setup:
    """The experiment with every truth fixed: ``at``, or as given, or else at the middle of its draws."""
    simulations = setup.experiment.simulations or SimulationSettings(count=1)
    truths = truths_of(setup, scenario) if simulations.truths or simulations.file is not None else None
    if simulations.file is not None:
        if at or not truths or truths.mode != "fixed":
            raise InputError("the mean of simulations from a file is noiseless only at their own, single truth.")
        return setup
    known: dict[str, float] = {}
    if truths and truths.mode == "fixed":
        listed = zip(setup.parameters, truths.at(range(1))[0].tolist(), strict=True)
        known = {name: value for name, value in listed if name not in truths.drawn}
    held = next((each.fixed for each in setup.experiment.scenarios if each.name == simulations.model), {})
    point = with_centres(setup, known | dict(at) | held | scenario.truth)
    for name in (each for each in setup.parameters if each not in point):
        raise InputError(f"noiseless data need one truth, and {name} has none. Give it one; `shifts` also takes --at.")
    return setup.changed(simulations=simulations.model_copy(update={"truths": TruthSettings(points=(point,))}))


def noiseless_data(source: Source, count: int) -> tuple[Floats, int]:
    """The expected data vector of a source with one truth, and how many noisy ones it is the mean of, if any."""
    if isinstance(source, Drawn):
        n = min(source.variation.count, _MOST_REALISATIONS) if source.variation else 1
        return source.mean(range(n)).mean(axis=0), 0
    count = count if isinstance(source, FromFile) else min(count or _MOST_SIMULATED, _MOST_SIMULATED)
    total, n = np.zeros(1), 0
    for made in map(source, in_blocks([range(count)], _MOST_SIMULATED)):
        if len(made.failures) == count:
            raise InputError(f"every simulation failed: {made.failures[0]}.")
        total, n = total + np.nansum(made.data, axis=0), n + len(made) - len(made.failures)
    return total / n, n
