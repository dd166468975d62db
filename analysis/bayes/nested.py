"""A model that holds some of another's parameters at null values: its prior, and the Savage-Dickey ratio."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from covertrack.analysis.bayes.chains import Limits, distribution_in, spelt_as
from covertrack.analysis.bayes.observed import ObservedFit, one_fit, run_ids, sources_of
from covertrack.analysis.results.result import Result
from covertrack.analysis.results.tables import cell_text
from covertrack.analysis.stats.marginals import density_at, lattice_log_density
from covertrack.analysis.stats.odds import odds, odds_text, strength, verdict
from covertrack.analysis.stored_run import cautions_about
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError, InputError
from covertrack.tracker.expressions import Expression
from covertrack.tracker.inference.joint_normal import JointNormal
from covertrack.tracker.inference.priors import (
    Constraints,
    Distribution,
    LogUniform,
    Normal,
    Prior,
    Uniform,
    cut_to,
    share_kept,
)
from covertrack.tracker.inference.scipy_prior import Scipy
from covertrack.tracker.records.density import Density
from covertrack.tracker.store.opening import StoreLike
from covertrack.tracker.store.runs import RunLike

_log = logging.getLogger(__name__)

_SMALLEST_ERROR = 0.01
_FEWEST_SAMPLES_BEYOND = 5
# A lattice stops where the posterior is negligible, so its outermost cells are no measure of the density.
_SMALLEST_LATTICE_TAIL = 1e-5
# A lattice that is this unsure has met a feature narrower than its cells, and may be far more wrong.
_LARGEST_LATTICE_ERROR = 0.04
_SLIGHT_CUT = 1e-3
_COMPARE = "Fit the null model too, and use `covertrack bayes compare`."


def scaled(prior: Distribution, centre: float, factor: float) -> Distribution:
    """A prior stretched about a null value; in the logarithm, if it is log-uniform."""
    if isinstance(prior, Normal):
        return Normal(centre + factor * (prior.mean - centre), factor * prior.sd)
    if isinstance(prior, Uniform):
        return Uniform(centre + factor * (prior.low - centre), centre + factor * (prior.high - centre))
    if isinstance(prior, Scipy):
        place, size = prior.arguments.get("loc", 0.0), prior.arguments.get("scale", 1.0)
        return Scipy.of(
            prior.name, {**prior.arguments, "loc": centre + factor * (place - centre), "scale": factor * size}
        )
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
    correlated: JointNormal

    def prior(self, scale: float = 1.0) -> Prior:
        names = self.posterior.parameters
        stretched = [scaled(*each, scale) for each in zip(self.priors, self.null_value, strict=True)]
        # A prior with no end was cut where the model ends.
        distributions = tuple(cut_to(each, *ends) for each, ends in zip(stretched, self.posterior.bounds, strict=True))
        constraint = Constraints(self.constraints, names, self.fit.fixed) if self.constraints else None
        return Prior(names, distributions, constraint, self.correlated.correlation_among(names))

    @property
    def log_b01(self) -> float:
        """The log of posterior over prior density at the null value: positive favours the null."""
        return self._log_posterior[0] - float(self.prior().log_density(self.null_value[None])[0])

    @property
    def error(self) -> float:
        return math.hypot(self._log_posterior[1], _SMALLEST_ERROR)

    @cached_property
    def _log_posterior(self) -> tuple[float, float]:
        """ln density at the null value, and its error."""
        try:
            return self._from_lattice() if self.posterior.counted_tails is None else self._from_samples()
        except FitError as error:
            raise InputError(f"{self.fit.name}: {error} {_COMPARE}") from error

    def _from_lattice(self) -> tuple[float, float]:
        self._check_within(_SMALLEST_LATTICE_TAIL)
        log_density, error = lattice_log_density(self.posterior, self.null_value)
        if error > _LARGEST_LATTICE_ERROR:
            raise FitError("The posterior changes too sharply at the null value for the lattice to give its density.")
        return log_density, error

    def _from_samples(self) -> tuple[float, float]:
        from covertrack.tracker.inference.samples.columns import Columns
        from covertrack.tracker.inference.samples.point_density import log_density_at

        samples, prior = self.fit.samples, self.prior()
        columns = Columns(samples, prior.parameters, self.null_value)
        for name, axis in zip(prior.parameters, columns.axes, strict=True):
            if axis.values is not None:
                raise FitError(f"'{name}' takes only a few values, so it has no density to set against its prior's.")
        self._check_within(_FEWEST_SAMPLES_BEYOND / columns.counts.sum())
        points = np.array([axis.restored(row) for axis, row in zip(columns.axes, columns.points, strict=True)])
        is_chain = bool(samples.chain_lengths)
        return log_density_at(self.null_value, points, columns.counts, is_chain, prior.bounds, prior.allows)

    def _check_within(self, smallest_tail: float) -> None:
        """Refuse a null value so far out that the posterior's density there is a guess."""
        posterior = self.posterior
        height = density_at(posterior, self.null_value[None])[0] * (posterior.values * posterior.volumes).sum()
        if not height or posterior.tails[posterior.values <= height * (1 + 1e-9)].max(initial=0) < smallest_tail:
            raise FitError(
                f"The null value lies outside all but {smallest_tail:.1g} of the posterior, too far out to measure "
                "the density there."
            )


def nesting_of(fit: ObservedFit, at: Mapping[str, float], uniform: Limits | None, constraint: str | None) -> Nesting:
    if not 1 <= len(at) <= 2:
        raise InputError("Give the null values of one or two parameters, as in --at w0=-1,wa=0.")
    if not fit.has_priors:
        names_used = [*(Expression(constraint).names if constraint else ()), *at]
        fit = replace(fit, samples=spelt_as(fit.samples, names_used, fit.name))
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
    null_value = np.array([at[name] for name in names], dtype=float)
    nesting = Nesting(fit, posterior, null_value, priors, constraints, _correlated_prior(fit, at))
    is_positive = all(at[name] > 0 for name, prior in zip(names, priors, strict=True) if isinstance(prior, LogUniform))
    if not (is_positive and nesting.prior().allows(nesting.null_value[None])[0]):
        raise InputError(f"The prior of {fit.name} does not allow {cell_text(dict(at))}. Choose a value inside it.")
    for name, prior in zip(names, priors, strict=True):
        if isinstance(prior, Scipy) and (prior.poles or prior.log_density(np.array([at[name]]))[0] == -np.inf):
            raise InputError(
                f"The {prior.name} prior of {name} {'diverges' if prior.poles else 'is zero at the null value'}, so "
                f"densities cannot be set against it. {_COMPARE}"
            )
    return nesting


def _correlated_prior(fit: ObservedFit, at: Mapping[str, float]) -> JointNormal:
    """The tested parameters' marginals are normal only if nothing cuts those that they are correlated with."""
    if not (fit.run and fit.has_priors):
        return JointNormal()
    joint = fit.run.correlated
    constrained = {name for each in fit.run.constraints for name in each.names}
    for name in joint.tied_to(at):
        ends = fit.samples.bounds.get(name, (-math.inf, math.inf))
        kept = min(share_kept(Normal(*each.marginals[name], *ends)) for each in (joint, joint.given(at)))
        if name in constrained or kept < 1 - _SLIGHT_CUT:
            raise InputError(
                f"The tested parameters have a correlated prior with {name}, which a constraint or the model's range "
                f"cuts. {_COMPARE}"
            )
    return joint


def _constraints_of(fit: ObservedFit, given: str | None) -> list[Expression]:
    recorded = list(map(Expression, fit.samples.prior.cuts))
    if given is None:
        if obstacle := fit.samples.prior.obstacle:
            _log.warning("%s: %s. If that cuts the tested parameters, give --constraint.", fit.name, obstacle)
        return list(fit.run.constraints) if fit.run and fit.has_priors else recorded
    if fit.has_priors:
        raise InputError(f"{fit.name} has its own constraints. Leave out --constraint.")
    samples = fit.samples
    allowed = Expression(given)({name: each[samples.weights > 0] for name, each in samples.columns.items()})
    if allowed.dtype != bool or not allowed.all():
        raise InputError(f"'{given}' is not an inequality that every sample of {fit.name} meets.")
    return [*recorded, Expression(given)]


def _prior_of(fit: ObservedFit, name: str, uniform: Limits) -> Distribution:
    if fit.run and fit.has_priors:
        if name not in fit.run.priors:
            raise InputError(f"{name} is derived in {fit.name}, so it has no prior of its own. Test a sampled one.")
        if name in fit.run.settings.get("external_priors", ()):
            raise InputError(f"{name} has an external prior in {fit.name}. Fix it in a scenario, and use `bayes`.")
        if name in uniform:
            raise InputError(f"{fit.name} has its own prior for {name}. Leave out --uniform.")
        return fit.run.priors[name]
    if name not in fit.samples.prior.tables:
        raise InputError(f"{fit.name} does not record a prior for {name}. Give it, as in --uniform {name}=-3:1.")
    return distribution_in(fit.samples.prior, fit.samples.bounds, name)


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
    log_b, error = -nesting.log_b01, nesting.error
    words = verdict(log_b, fit.name, cell_text(dict(at)))
    words += f": ln B = {log_b:+.2f} +- {error:.2f}, odds of {odds_text(log_b)} for {fit.name}."
    return Result(
        kind="savage-dickey",
        words="\n".join([*cautions_about([fit.run]), words[0].upper() + words[1:]]),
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
