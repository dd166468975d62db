"""What planned runs need of an emulator: the data sets that they fit, and the truths at which they simulate."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.emulation.design import Need
from covertrack.tracker.emulation.posteriors import Demand, Truths
from covertrack.tracker.experiment.makers import are_few
from covertrack.tracker.experiment.nuisances import with_centres
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.experiment.simulating import Drawn, FromSimulator
from covertrack.tracker.experiment.truths import NOT_OF_THE_FIT, TruthPlan, prior_identity
from covertrack.tracker.inference.derived import outputs_in
from covertrack.tracker.inference.problem import GaussianLikelihood
from covertrack.tracker.records.simulations import Simulations
from covertrack.tracker.streams import BLOCK

_OF_A_SIMULATOR, _TRUTHS = 16, 8 * BLOCK


def names_of_needs(planned: PlannedRun) -> list[str]:
    """Equal for runs that an emulator serves equally well."""
    setup, scenario = planned.setup, planned.scenario
    fit = [
        [setup.fingerprint, setup.experiment.model, setup.experiment.data, sorted(measured_outputs(planned))],
        [prior_identity(setup, scenario, scenario.fixed), scenario.model_copy(update=NOT_OF_THE_FIT)],
    ]
    data = [planned.observed, planned.simulation_set and planned.simulation_set.identity]
    return [setup.contents.identity(fit, each) for each in data if each is not None]


def measured_outputs(planned: PlannedRun) -> set[str]:
    return {name for rule in planned.measures.derived.rules.values() for name in outputs_in(rule)}


def strictness_of(planned: PlannedRun, colouring: Floats) -> float:
    """By how much its fits magnify an error's chi2 under the true covariance, whose Cholesky factor this is."""
    fit = planned.assumptions
    if not isinstance(fit.observed_likelihood, GaussianLikelihood):
        return 0.0
    return float(np.sum((fit.observed_likelihood.whitener @ colouring[fit.kept]) ** 2) / len(colouring))


def simulates_by_emulator(planned: PlannedRun) -> bool:
    return isinstance(planned.source, Drawn) and not are_few(planned.source.truths)


@dataclass(frozen=True)
class Needs:
    """``placed`` are truths by identity, where the plan leaves them open. ``whitener`` is that of the true noise."""

    placed: dict[str, TruthPlan]
    whitener: Floats
    _simulated: dict[str, Simulations] = field(default_factory=dict)

    def truths_of(self, planned: PlannedRun) -> TruthPlan:
        assert planned.source is not None
        truths = planned.source.truths
        return (
            self.placed[truths.identity] if truths.mode == "spread" and planned.setup.observed is not None else truths
        )

    def of(self, planned: PlannedRun, rng: np.random.Generator) -> Iterator[Need]:
        fit, setup = planned.assumptions, planned.setup
        if simulates_by_emulator(planned) and planned.scenario.simulate_with is None:
            yield Truths(self.truths_of(planned).at(range(_TRUTHS)), self.whitener)
        if not isinstance(likelihood := fit.observed_likelihood, GaussianLikelihood):
            return
        demand = Demand(fit.prior, fit.complete.template, fit.kept, likelihood.whitener, np.empty(0), np.empty(0))
        if planned.observed is not None:
            assert setup.slow is not None
            centre = dict(zip(setup.parameters, setup.slow.tangent.start, strict=True)) | with_centres(setup, {})
            hint = np.array([[centre[name] for name in setup.parameters]])
            yield replace(demand, data=planned.observed[None, fit.kept], hints=hint)
        if planned.source is not None and len((mocks := self._mocks(planned, rng)).data):
            yield replace(demand, data=mocks.data[:, fit.kept], hints=mocks.truths)

    def _mocks(self, planned: PlannedRun, rng: np.random.Generator) -> Simulations:
        assert planned.source is not None and planned.simulation_set is not None
        source = replace(planned.source, truths=self.truths_of(planned))
        if isinstance(source, FromSimulator):
            if (key := planned.simulation_set.identity) not in self._simulated:
                self._simulated[key] = source(range(_OF_A_SIMULATOR))
            made = self._simulated[key]
        else:
            first = BLOCK * int(rng.integers(_TRUTHS // BLOCK)) * isinstance(source, Drawn)
            made = (
                replace(source, is_strict=False)(range(first, first + BLOCK))
                if isinstance(source, Drawn)
                else source(range(BLOCK))
            )
        usable = np.isfinite(made.data).all(axis=1)
        return Simulations(0, made.data[usable], made.truths[usable])
