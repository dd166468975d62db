"""A model that holds some of another's parameters at null values: its prior, and the Savage-Dickey ratio."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from covertrack.analysis.bayes.chains import Limits, has_external_priors
from covertrack.analysis.bayes.observed import ObservedFit, density_of, one_fit, run_ids, sources_of
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import cell_text
from covertrack.analysis.stats.marginals import density_at
from covertrack.analysis.stats.odds import odds, odds_text, strength, verdict
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.expressions import Expression
from covertrack.tracker.inference.priors import Constraints, Distribution, LogUniform, Normal, Prior, Uniform
from covertrack.tracker.records.density import Density
from covertrack.tracker.store.opening import StoreLike
from covertrack.tracker.store.runs import RunLike

_log = logging.getLogger(__name__)

_N_BATCHES = 4
_FEWEST_SAMPLES_BEYOND = 5
# A lattice stops where the posterior is negligible, so its outermost cells are no measure of the density.
_SMALLEST_LATTICE_TAIL = 1e-5


def scaled(prior: Distribution, centre: float, factor: float) -> Distribution:
    """A prior stretched about a null value; in the logarithm, if it is log-uniform."""
    if isinstance(prior, Normal):
        return Normal(centre + factor * (prior.mean - centre), factor * prior.sd)
    if isinstance(prior, Uniform):
        return Uniform(centre + factor * (prior.low - centre), centre + factor * (prior.high - centre))
    if factor * math.log(prior.high / prior.low) > 300:
        raise InputError(f"the log-uniform prior cannot be stretched {factor:g} times")
    return LogUniform(centre * (prior.low / centre) ** factor, centre * (prior.high / centre) ** factor)


@dataclass(frozen=True)
class Nesting:
    """The one or two parameters that a null model fixes, in the order of their marginal ``posterior``."""

    fit: ObservedFit
    posterior: Density
    null_value: Floats
    priors: tuple[Distribution, ...]
    constraints: tuple[Expression, ...]

    def prior(self, scale: float = 1.0) -> Prior:
        names = self.posterior.parameters
        stretched = [scaled(*each, scale) for each in zip(self.priors, self.null_value, strict=True)]
        # A normal prior was cut where the model ends.
        distributions = tuple(
            replace(each, low=low, high=high) if isinstance(each, Normal) else each
            for each, (low, high) in zip(stretched, self.posterior.bounds, strict=True)
        )
        constraint = Constraints(self.constraints, names, self.fit.fixed) if self.constraints else None
        return Prior(names, distributions, constraint)

    def log_b01(self, posterior: Density | None = None, order: Literal[1, 3] = 3) -> float:
        """The log of posterior over prior density at the null value: positive favours the null."""
        point = self.null_value[None]
        with np.errstate(divide="ignore"):
            density = np.log(density_at(posterior or self.posterior, point, order)[0])
        return float(density - self.prior().log_density(point)[0])

    @property
    def is_gridded(self) -> bool:
        return self.posterior.counted_tails is None

    def check_resolved(self) -> None:
        """Refuse a null value so far out that the posterior's density there is a guess."""
        from covertrack.tracker.markov.health import effective_samples

        posterior, samples = self.posterior, self.fit.samples
        height = density_at(posterior, self.null_value[None])[0] * (posterior.values * posterior.volumes).sum()
        tail = posterior.tails[posterior.values <= height * (1 + 1e-9)].max(initial=0)
        smallest = _SMALLEST_LATTICE_TAIL
        if not self.is_gridded:
            columns = samples.values[:, [samples.names.index(name) for name in posterior.parameters]]
            smallest = _FEWEST_SAMPLES_BEYOND / effective_samples(columns.T, samples.weights, samples.chain_lengths)
        if tail < smallest:
            raise InputError(
                f"The null value lies outside all but {smallest:.1g} of the posterior of {self.fit.name}, too far "
                "out to measure the density there. Fit the null model too, and use `covertrack bayes compare`."
            )


def nesting_of(fit: ObservedFit, at: Mapping[str, float], uniform: Limits | None, constraint: str | None) -> Nesting:
    if not 1 <= len(at) <= 2:
        raise InputError("Give the null values of one or two parameters, as in --at w0=-1,wa=0.")
    posterior = fit.density(list(at))
    names = posterior.parameters
    constraints = tuple(each for each in _constraints_of(fit, constraint) if set(each.names) & set(names))
    for each in constraints:
        if others := set(each.names) - {*names, *fit.fixed}:
            raise InputError(
                f"The constraint '{each.text}' ties the tested parameters to {', '.join(sorted(others))}, so their "
                "priors are not independent. Test them together, or fit both models and use `covertrack bayes compare`."
            )
    priors = tuple(_prior_of(fit, name, uniform or {}) for name in names)
    nesting = Nesting(fit, posterior, np.array([at[name] for name in names], dtype=float), priors, constraints)
    is_positive = all(at[name] > 0 for name, prior in zip(names, priors, strict=True) if isinstance(prior, LogUniform))
    if not (is_positive and nesting.prior().allows(nesting.null_value[None])[0]):
        raise InputError(f"The prior of {fit.name} does not allow {cell_text(dict(at))}. Choose a value inside it.")
    nesting.check_resolved()
    return nesting


def _constraints_of(fit: ObservedFit, given: str | None) -> list[Expression]:
    if given is None:
        if has_external_priors(fit.samples):
            _log.warning("%s has external priors. If one cuts the tested parameters, give --constraint.", fit.name)
        return list(fit.run.constraints) if fit.run and fit.has_priors else []
    if fit.has_priors:
        raise InputError(f"{fit.name} has its own constraints. Leave out --constraint.")
    samples = fit.samples
    allowed = Expression(given)({name: each[samples.weights > 0] for name, each in samples.columns.items()})
    if allowed.dtype != bool or not allowed.all():
        raise InputError(f"'{given}' is not an inequality that every sample of {fit.name} meets.")
    return [Expression(given)]


def _prior_of(fit: ObservedFit, name: str, uniform: Limits) -> Distribution:
    if fit.run and fit.has_priors:
        if name not in fit.run.priors:
            raise InputError(f"{name} is derived in {fit.name}, so it has no prior of its own. Test a sampled one.")
        if name in uniform:
            raise InputError(f"{fit.name} has its own prior for {name}. Leave out --uniform.")
        return fit.run.priors[name]
    if name not in uniform:
        raise InputError(f"{fit.name} does not record a prior for {name}. Give it, as in --uniform {name}=-3:1.")
    return Uniform(*fit.samples.bounds[name])


def savage_dickey(
    run: RunLike | None = None,
    *,
    at: Mapping[str, float],
    chain: Path | str | None = None,
    burn_in: float | None = None,
    uniform: Limits | None = None,
    constraint: str | None = None,
    store: StoreLike = None,
) -> Result:
    """The Bayes factor of a fit against the nested model that fixes one or two of its parameters.

    It needs no evidence, so it serves any Markov chain. A positive ln B favours leaving them free.

    Parameters
    ----------
    at : the null values.
    uniform : the limits of each tested parameter's uniform prior, where the fit does not record it.
    constraint : an inequality that cut that prior, such as "w0 + wa < 0".
    """
    fit = one_fit(run, store, chain, burn_in, uniform)
    nesting = nesting_of(fit, at, uniform, constraint)
    log_b, error = -nesting.log_b01(), _error(nesting)
    words = verdict(log_b, fit.name, cell_text(dict(at)))
    return Result(
        kind="savage-dickey",
        words=f"{words[0].upper()}{words[1:]}: ln B = {log_b:+.2f} +- {error:.2f}, odds of {odds_text(log_b)} "
        f"for {fit.name}.",
        method="Savage-Dickey density ratio",
        inputs={
            "fits": sources_of([fit]),
            "at": dict(at),
            "burn_in": burn_in,
            "uniform": dict(uniform or {}),
            "constraint": constraint,
        },
        whole={
            "run": fit.name,
            "log_bayes_factor": log_b,
            "log_bayes_factor_error": error,
            "odds": odds(log_b),
            "strength": strength(log_b),
        },
        shown=[],
        metrics={"log_bayes_factor": log_b},
        run_ids=run_ids([fit]),
    ).saved(store)


def _error(nesting: Nesting) -> float:
    """From the grid's coarseness, or from the scatter between parts of the samples."""
    if nesting.is_gridded:
        return math.hypot(nesting.log_b01() - nesting.log_b01(order=1), 0.01)
    samples = nesting.fit.samples
    rows = np.arange(len(samples.weights))
    batch = rows * _N_BATCHES // len(rows) if samples.chain_lengths else rows % _N_BATCHES
    estimates = []
    for part in (batch == number for number in range(_N_BATCHES)):
        own = replace(samples, values=samples.values[part], weights=samples.weights[part], chain_lengths=())
        own = replace(own, log_likelihood=None, log_posterior=None)
        estimates.append(nesting.log_b01(density_of(own, nesting.posterior.parameters)))
    # Four parts can agree by chance, so the scatter is not trusted below a few per cent.
    return math.hypot(float(np.std(np.exp(np.array(estimates) - nesting.log_b01()), ddof=1)) / 2, 0.03)
