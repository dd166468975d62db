"""The ways to compute a posterior, and the choice among them. Each loads its numerics when it is first used."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.pipelines.settings import PipelineSettings
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.problem import NO_MEANS, CustomLikelihood, DataSets, Fitter, Likelihood, Means
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.records.ranges import SLOW_BLOCK, quick_block
from covertrack.tracker.records.runs import Source

if TYPE_CHECKING:
    from covertrack.tracker.inference.pipelines.engine import PipelineEngine


@dataclass(frozen=True)
class Problem:
    """What is to be fitted: by a likelihood, or else by the user's pipeline."""

    prior: Prior
    measures: Measures
    likelihood: Likelihood | None
    pipeline: PipelineSettings | None = None


@dataclass(frozen=True)
class Engine:
    """One way to fit one problem.

    Attributes
    ----------
    name
        How the store records it.
    uses_pilots
        Whether it adapts to a run's first simulations.
    """

    problem: Problem
    name: ClassVar[Source]
    uses_pilots: ClassVar[bool] = False

    @property
    def revision(self) -> int:
        """Raise it whenever a change would alter this engine's numbers, so that old and new fits never mix."""
        return 0

    @property
    def can_fit(self) -> bool:
        raise NotImplementedError

    def assuming(self, likelihood: Likelihood | None) -> Self:
        return replace(self, problem=replace(self.problem, likelihood=likelihood))

    def fitter(self, pilots: DataSets | None, means: Means = NO_MEANS) -> Fitter:
        raise NotImplementedError

    def fit_observed(self, data_set: DataSets, hints: Floats) -> Posterior:
        """``hints`` are points worth searching from, of shape (n, n_free)."""
        raise NotImplementedError

    def best_fit(self, data_set: DataSets) -> Floats:
        """Roughly, at far less than the cost of a fit."""
        raise FitError("this engine has no likelihood to climb")

    def block(self, n_data: int) -> int | None:
        """How many simulations are best fitted together, or None for one by one."""
        return None


class _Lattice(Engine):
    name, uses_pilots = "lattice", True

    @property
    def revision(self) -> int:
        return int(self._may_sample)

    @property
    def _may_sample(self) -> bool:
        """With fewer parameters, even a lattice for each mock is quicker than the sampler at its accuracy."""
        return len(self.problem.prior.parameters) == 4

    @property
    def can_fit(self) -> bool:
        prior = self.problem.prior
        is_smooth = not (prior.is_abrupt or (prior.factors and prior.parameters))
        return self.problem.likelihood is not None and len(prior.parameters) <= 4 and is_smooth

    def fitter(self, pilots: DataSets | None, means: Means = NO_MEANS) -> Fitter:
        from covertrack.tracker.inference.lattice.engine import LatticeEngine

        problem = self.problem
        assert problem.likelihood is not None and pilots is not None
        lattice = LatticeEngine(problem.prior, problem.likelihood, problem.measures, pilots)
        if lattice.is_shared or not self._may_sample:
            return lattice
        from covertrack.tracker.inference.lattice_backed import quicker_of
        from covertrack.tracker.inference.monte_carlo.engine import SamplerEngine

        return quicker_of(SamplerEngine(problem.prior, problem.likelihood, problem.measures), lattice, pilots, means)

    def fit_observed(self, data_set: DataSets, hints: Floats) -> Posterior:
        from covertrack.tracker.inference.lattice.engine import fit_observed

        assert self.problem.likelihood is not None
        return fit_observed(self.problem.prior, self.problem.likelihood, self.problem.measures, data_set, hints)

    def best_fit(self, data_set: DataSets) -> Floats:
        from covertrack.tracker.inference.lattice.engine import best_fit

        assert self.problem.likelihood is not None
        return best_fit(self.problem.prior, self.problem.likelihood, data_set)

    def block(self, n_data: int) -> int | None:
        if isinstance(self.problem.likelihood, CustomLikelihood):
            return None
        return quick_block(n_data) if len(self.problem.prior.parameters) <= 2 else SLOW_BLOCK


class _MonteCarlo(Engine):
    name, uses_pilots = "sampler", True

    @property
    def revision(self) -> int:
        return 2

    @property
    def can_fit(self) -> bool:
        return self.problem.likelihood is not None

    def fitter(self, pilots: DataSets | None, means: Means = NO_MEANS) -> Fitter:
        from covertrack.tracker.inference.monte_carlo.engine import SamplerEngine

        problem = self.problem
        assert problem.likelihood is not None and pilots is not None
        return SamplerEngine(problem.prior, problem.likelihood, problem.measures).prepared(pilots, means)

    def fit_observed(self, data_set: DataSets, hints: Floats) -> Posterior:
        from covertrack.tracker.inference.monte_carlo.observed import fit_observed

        problem = self.problem
        assert problem.likelihood is not None
        return fit_observed(problem.prior, problem.likelihood, problem.measures, data_set, hints)

    def best_fit(self, data_set: DataSets) -> Floats:
        from covertrack.tracker.inference.monte_carlo.observed import summits_of

        assert self.problem.likelihood is not None
        return np.asarray(summits_of(self.problem.prior, self.problem.likelihood, data_set)[0].points[0])

    def block(self, n_data: int) -> int | None:
        return None if isinstance(self.problem.likelihood, CustomLikelihood) else SLOW_BLOCK


class _Pipeline(Engine):
    name = "pipeline"

    @property
    def revision(self) -> int:
        return 2

    @property
    def can_fit(self) -> bool:
        return self.problem.pipeline is not None

    def fitter(self, pilots: DataSets | None, means: Means = NO_MEANS) -> "PipelineEngine":
        from covertrack.tracker.inference.pipelines.engine import PipelineEngine

        assert self.problem.pipeline is not None
        return PipelineEngine.of(self.problem.pipeline, self.problem.prior, self.problem.measures)

    def fit_observed(self, data_set: DataSets, hints: Floats) -> Posterior:
        return self.fitter(None).fit_observed(data_set)


def engine_for(problem: Problem) -> Engine:
    """The first that can fit it."""
    return next(engine for kind in (_Pipeline, _Lattice, _MonteCarlo) if (engine := kind(problem)).can_fit)
