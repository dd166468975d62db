"""The half of a scenario that says what the fit assumes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import FitError, InputError
from covertrack.tracker.experiment import covariances
from covertrack.tracker.experiment.scenarios import Scenario
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.experiment.variations import Variation, variation_of
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.problem import CustomLikelihood, DataSets, GaussianLikelihood, Likelihood
from covertrack.tracker.models.base import Model
from covertrack.tracker.models.factors import Factors, factors_of
from covertrack.tracker.records.simulations import Simulations
from covertrack.tracker.streams import drawn, stream
from covertrack.tracker.user_code import check_loads, describe_failure, function_name

_GAUSSIAN_KEYS = (
    *("covariance", "precision", "diagonal", "correlation_shift", "precision_shift", "covariance_scale"),
    *("bias", "estimated", "keep", "drop"),
)
# Seeds pass through float64, which holds whole numbers up to here.
_SEED_RANGE = 2**53


@dataclass(frozen=True)
class Completion:
    """Puts the fixed values back among the free parameters."""

    parameters: tuple[str, ...]
    template: Floats
    free: Integers

    @classmethod
    def of(cls, parameters: tuple[str, ...], fixed: Mapping[str, float]) -> "Completion":
        template = np.array([fixed.get(name, np.nan) for name in parameters])
        return cls(parameters, template, np.flatnonzero(np.isnan(template)))

    def __call__(self, theta: Floats) -> Floats:
        whole = np.tile(self.template, (len(theta), 1))
        whole[:, self.free] = theta
        return whole


@dataclass(frozen=True)
class RestrictedModel:
    """A model of the free parameters, for the data points that are kept."""

    model: Model
    complete: Completion
    kept: Integers | slice

    def predict(self, theta: Floats) -> Floats:
        return self.model.predict(self.complete(theta))[:, self.kept]

    @property
    def factors(self) -> Factors | None:
        whole = factors_of(self.model)
        return whole and whole.restricted(self.complete, self.kept)


@dataclass(frozen=True)
class _UsersLogLikelihood:
    function: Callable[[Floats, Floats], Any]
    complete: Completion

    def __call__(self, theta: Floats, data: Floats) -> Floats:
        name = function_name(self.function)
        try:
            values = np.array(self.function(self.complete(theta), data.copy()), dtype=float)
        except (Exception, SystemExit) as error:
            raise FitError(f"the likelihood raised {describe_failure(error)}") from error
        if values.shape != (len(theta),):
            raise InputError(f"{name} returned shape {values.shape} for {len(theta)} points. Return one ln L each.")
        if np.isnan(values).any() or np.isposinf(values).any():
            raise FitError("the likelihood returned NaN or +inf. Return -inf where it is zero")
        return values


@dataclass(frozen=True)
class Assumptions:
    """A prior and a likelihood, and how simulations are handed to them.

    Attributes
    ----------
    likelihood
        That of the simulations; absent where the user's pipeline does the fitting.
    observed_likelihood
        The same with the supplied covariance, where the simulations draw noisy copies of it.
    cuts_reference
        Whether the cut takes the measurement that other points are differences from.
    redrawn_sigma
        The sd of a B that each simulation draws for itself.
    draws
        A B or an estimated covariance that all simulations share.
    other_observed
        What the scenario fits in place of the experiment's observed data.
    """

    seed: int
    prior: Prior
    complete: Completion
    likelihood: Likelihood | None = None
    observed_likelihood: Likelihood | None = None
    kept: Integers | slice = field(default_factory=lambda: slice(None))
    cuts_reference: bool = False
    redrawn_sigma: float | None = None
    variation: Variation | None = None
    with_references: bool = False
    draws: Mapping[str, Floats] = field(default_factory=dict)
    other_observed: Floats | None = None

    @property
    def is_cut(self) -> bool:
        return self.cuts_reference or not isinstance(self.kept, slice)

    def identity_of(self, observed: Floats) -> str:
        """Equal for fits of the same measurements."""
        return digest(observed[self.kept], *["less the reference"] * self.cuts_reference)

    def data_sets(self, simulations: Simulations) -> DataSets:
        numbers, n_data = simulations.numbers, simulations.data.shape[1]
        seeds = drawn(self.seed, "fits", numbers, lambda rng, n: np.floor(rng.random(n) * _SEED_RANGE))
        scales = references = None
        if self.redrawn_sigma is not None:
            unit = drawn(self.seed, "redrawn bias", numbers, lambda rng, n: rng.standard_normal((n, n_data)))
            scales = 1 + self.redrawn_sigma * unit[:, self.kept]
        if self.with_references:
            references = drawn(self.seed, "references", numbers, lambda rng, n: self.prior.draw(n, rng))
        truths = simulations.truths[:, self.complete.free]
        return DataSets(simulations.data[:, self.kept], seeds.astype(np.int64), truths, scales, references)

    def observed_data_set(self, observed: Floats) -> DataSets:
        observed = observed if self.other_observed is None else self.other_observed
        return DataSets(observed[None, self.kept], stream(self.seed, "observed").integers(_SEED_RANGE, size=1))

    def likelihood_of(self, simulation: int) -> Likelihood | None:
        """It differs between simulations only where each assumes its own realisation of the model."""
        if self.variation is None or not isinstance(self.likelihood, GaussianLikelihood):
            return self.likelihood
        model = RestrictedModel(self.variation.model_for(simulation), self.complete, self.kept)
        return replace(self.likelihood, model=model)


def assumptions_of(setup: Setup, scenario: Scenario) -> Assumptions:
    experiment = setup.experiment
    complete = Completion.of(setup.parameters, scenario.fixed)
    basis = Assumptions(experiment.seed, setup.prior_of(scenario), complete)
    if experiment.pipeline is not None:
        _refuse(scenario.changes(*_GAUSSIAN_KEYS, "priors", "constraints", "fixed"), scenario, "[pipeline]")
        return basis
    if experiment.likelihood is not None:
        _refuse(scenario.changes(*_GAUSSIAN_KEYS), scenario, "[likelihood]")
        check_loads(experiment.likelihood.function)
        likelihood = CustomLikelihood(_UsersLogLikelihood(experiment.likelihood.function, complete))
        return replace(basis, likelihood=likelihood, observed_likelihood=likelihood)
    return _gaussian(setup, scenario, basis)


def _refuse(keys: list[str], scenario: Scenario, table: str) -> None:
    if keys := [*keys, *scenario.model_changes("theory")]:
        raise InputError(f"'{keys[0]}' cannot change what your own {table} assumes. Change that in its code.")


def _gaussian(setup: Setup, scenario: Scenario, basis: Assumptions) -> Assumptions:
    assert setup.n_data is not None
    positions, adrift = covariances.kept_points(scenario, setup.columns, setup.n_data)
    kept = positions if len(positions) < setup.n_data else slice(None)
    variation = variation_of(setup, scenario, "theory")
    # A shift with no noise is one wrong theory, which the observed fit assumes too.
    shared = variation.model_for(0) if variation and variation.count == 1 else None
    model = RestrictedModel(shared or setup.model, basis.complete, kept)

    draws = {}
    covariance = covariances.assumed_covariance(scenario, setup.covariance, setup.n_data)
    if scenario.bias is not None and not scenario.bias.redraw:
        draws["bias_factors"] = covariances.bias_factors(scenario.bias, setup.n_data, basis.seed)
        covariance = covariances.biased(covariance, draws["bias_factors"])
    covariance = covariance[kept][:, kept]
    if adrift.any():
        covariance = covariances.with_free_offset(covariance, adrift)
    likelihood = observed_likelihood = GaussianLikelihood(model, covariance)
    if (estimated := scenario.estimated) is not None:
        fewest = len(positions) + (3 if estimated.likelihood == "hartlap" else 1)
        if estimated.mocks < fewest:
            raise InputError(
                f"{estimated.mocks} mocks are too few for {len(positions)} data points. Use {fewest} or more."
            )
        observed_likelihood = replace(likelihood, n_mocks=estimated.mocks, form=estimated.likelihood)
        if estimated.redraw:
            likelihood = replace(observed_likelihood, redraw=True)
        else:
            rng = stream(basis.seed, "estimated covariance", estimated.draw)
            draws["simulations_covariance"] = covariances.sample_covariance(likelihood.covariance, estimated.mocks, rng)
            likelihood = replace(observed_likelihood, covariance=draws["simulations_covariance"])
    return replace(
        basis,
        likelihood=likelihood,
        observed_likelihood=observed_likelihood,
        kept=kept,
        cuts_reference=bool(adrift.any()),
        redrawn_sigma=scenario.bias.sigma if scenario.bias and scenario.bias.redraw else None,
        variation=None if shared else variation,
        draws=draws,
    )
