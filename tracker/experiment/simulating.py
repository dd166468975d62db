"""The half of a scenario that says how the data are made."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.makers import maker_of
from covertrack.tracker.experiment.scenarios import Noise, Scenario
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.experiment.systematics import systematic_vector
from covertrack.tracker.experiment.truths import ListedTruths, TruthPlan
from covertrack.tracker.experiment.variations import Variation, variation_of
from covertrack.tracker.models.base import Model
from covertrack.tracker.readers.numbers import origin_of
from covertrack.tracker.records.simulations import Simulations
from covertrack.tracker.streams import by_block, stream
from covertrack.tracker.user_code import check_loads, describe_failure, function_name


@dataclass(frozen=True)
class Drawn:
    """The model's prediction at the truth, plus noise of the true covariance.

    An unphysical truth is an error if it ``is_strict``, and otherwise gives NaN.
    """

    truths: TruthPlan
    offset: Floats | float
    seed: int
    model: Model
    covariance: Floats
    noise: Noise
    variation: Variation | None
    is_strict: bool = True
    _fixed_means: dict[int, Floats] = field(default_factory=dict, init=False)

    def __call__(self, numbers: range) -> Simulations:
        return Simulations(numbers.start, by_block(numbers, self._block), self.truths.at(numbers))

    @cached_property
    def _colouring(self) -> Floats:
        return np.ascontiguousarray(np.linalg.cholesky(self.covariance).T, dtype=float)

    def _block(self, numbers: range) -> Floats:
        rng = stream(self.seed, "noise", numbers.start)
        data = unit_noise(self.noise, rng, (len(numbers), len(self.covariance))) @ self._colouring
        if not self.has_one_truth:
            data += self.mean(numbers)
        elif self.variation is None:
            data += self._fixed_mean(0)
        else:
            data += np.concatenate([self._fixed_mean(number % self.variation.count) for number in numbers])
        return data

    @cached_property
    def has_one_truth(self) -> bool:
        return self.truths.mode == "fixed" and not self.truths.drawn

    def _fixed_mean(self, realisation: int) -> Floats:
        if realisation not in self._fixed_means:
            self._fixed_means[realisation] = self.mean(range(realisation, realisation + 1))
        return self._fixed_means[realisation]

    def mean(self, numbers: range) -> Floats:
        """These simulations without their noise."""
        truths = self.truths.at(numbers)
        if self.variation is None:
            mean = self.model.predict(truths)
        else:
            models = map(self.variation.model_for, numbers)
            mean = np.concatenate([model.predict(truth[None]) for model, truth in zip(models, truths, strict=True)])
        for truth in truths[~np.isfinite(mean).all(axis=1)][: self.is_strict]:
            raise InputError(f"The model is unphysical at the truth {truth}. Exclude it by a prior or a constraint.")
        return mean + self.offset


def unit_noise(noise: Noise, rng: np.random.Generator, shape: tuple[int, int]) -> Floats:
    """Uncorrelated noise of mean zero and unit variance."""
    if noise.skew:
        order = 4 / noise.skew**2
        values = (rng.standard_gamma(order, shape) - order) / math.copysign(math.sqrt(order), noise.skew)
    else:
        values = rng.standard_normal(shape)
    if noise.student_t is not None:
        # One factor for the whole vector: tails drawn point by point would average away in the fit.
        values *= np.sqrt((noise.student_t - 2) / rng.chisquare(noise.student_t, (shape[0], 1)))
    return values


@dataclass(frozen=True)
class FromFile:
    truths: TruthPlan
    offset: Floats | float
    rows: Floats
    origin: str

    def __call__(self, numbers: range) -> Simulations:
        data = np.asarray(self.rows[numbers.start : numbers.stop], dtype=float) + self.offset
        return Simulations(numbers.start, data, self.truths.at(numbers[: len(data)]))


@dataclass(frozen=True)
class FromSimulator:
    """The user's function, called once for each simulation with a generator of its own."""

    truths: TruthPlan
    offset: Floats | float
    seed: int
    function: Callable[[Floats, np.random.Generator], Any]
    n_data: int

    def __call__(self, numbers: range) -> Simulations:
        return Simulations.join([self._one(number, self.truths.at(range(number, number + 1))) for number in numbers])

    def again(self, stored: list[Simulations]) -> Simulations:
        """Single simulations at their stored truths, which spares placing them."""
        return Simulations.join([self._one(each.first, each.truths) for each in stored])

    def _one(self, number: int, truth: Floats) -> Simulations:
        try:
            data = _simulate(self.function, truth[0], self.seed, number)
        except (Exception, SystemExit) as error:
            return self._failed_at(number, truth, f"the simulator raised {describe_failure(error)}")
        if data.shape != (self.n_data,):
            raise InputError(
                f"The simulator {function_name(self.function)} returned shape {data.shape}. "
                f"Return one vector of {self.n_data} data points."
            )
        if not np.isfinite(data).all():
            return self._failed_at(number, truth, "the simulator returned NaN or infinity")
        return Simulations(number, data[None] + self.offset, truth)

    def failed(self, number: int, reason: str) -> Simulations:
        return self._failed_at(number, self.truths.at(range(number, number + 1)), reason)

    def _failed_at(self, number: int, truth: Floats, reason: str) -> Simulations:
        return Simulations(number, np.full((1, self.n_data), np.nan), truth, {number: reason})


def _simulate(function: Callable[..., Any], truth: Floats, seed: int, number: int) -> Floats:
    return np.array(function(truth.copy(), stream(seed, "simulator", number)), dtype=float, ndmin=1)


Source = Drawn | FromFile | FromSimulator


def source_of(setup: Setup, scenario: Scenario, truths: TruthPlan) -> Source:
    simulations, seed = setup.experiment.simulations, setup.experiment.seed
    assert simulations is not None
    variation = variation_of(setup, scenario, "simulations")
    if simulations.file is None and simulations.simulator is None:
        if setup.built is None or setup.covariance is None:
            raise InputError("drawing simulations needs a [model] and data.covariance. Or give a file or a simulator.")
        offset = _systematic(setup, scenario, len(setup.covariance))
        model = maker_of(setup, scenario, truths)
        return Drawn(truths, offset, seed, model, setup.covariance, scenario.noise or Noise(), variation)
    of_drawing = ["noise", "simulate_with", *["truth"] * (simulations.file is not None)]
    for key in [*scenario.changes(*of_drawing), *scenario.model_changes("simulations")]:
        raise InputError(f"'{key}' cannot change simulations that you supply. Remove the key.")
    if simulations.simulator is not None:
        check_loads(simulations.simulator)
        n_data = setup.n_data or _probe_size(simulations.simulator, truths, seed)
        return FromSimulator(truths, _systematic(setup, scenario, n_data), seed, simulations.simulator, n_data)
    assert simulations.file is not None
    source = _from_file(setup, simulations.file, truths, scenario)
    if (simulations.count or 0) > len(source.rows):
        raise InputError(f"count is {simulations.count}, but {source.origin} has only {len(source.rows)} rows.")
    return source


def _systematic(setup: Setup, scenario: Scenario, n_data: int) -> Floats | float:
    return 0.0 if scenario.systematic is None else systematic_vector(setup, scenario.systematic, n_data)


def _probe_size(function: Callable[..., Any], truths: TruthPlan, seed: int) -> int:
    """The length of the first vector that the simulator makes."""
    for number, truth in enumerate(truths.at(range(5))):
        try:
            return _simulate(function, truth, seed, number).size
        except (Exception, SystemExit) as error:
            failure = describe_failure(error)
    raise InputError(f"the simulator {function_name(function)} raised {failure} on each of five tries.")


def _from_file(setup: Setup, file: Path | Floats, truths: TruthPlan, scenario: Scenario) -> FromFile:
    origin = origin_of(file, "simulations.file")
    rows = setup.simulation_rows
    if rows.ndim != 2 or rows.shape[1] != setup.n_data:
        raise InputError(f"{origin} has shape {rows.shape}. Give one simulation of {setup.n_data} values to a row.")
    if isinstance(truths, ListedTruths) and len(truths.points) not in (1, len(rows)):
        raise InputError(f"{origin} has {len(rows)} simulations, but there are {len(truths.points)} truths.")
    return FromFile(truths, _systematic(setup, scenario, rows.shape[1]), rows, origin)
