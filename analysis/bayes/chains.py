"""Preparing a chain from elsewhere, and its evidence where the prior's normalisation is known."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import FitError, InputError, suggestion
from covertrack.tracker.expressions import Expression
from covertrack.tracker.inference.derivatives import weighted_moments
from covertrack.tracker.inference.priors import Constraints, Distribution, Prior, cut_to, distribution_of
from covertrack.tracker.records.posterior import Evidence, RecordedPrior, Samples
from covertrack.tracker.streams import even_points

_log = logging.getLogger(__name__)

Limits = Mapping[str, Sequence[float]]
# In ln prior: what rounding in a chain's file can explain.
_LARGEST_SCATTER = 0.05


def spelt_as(samples: Samples, names: Iterable[str], source: str) -> Samples:
    """With the user's short names for its columns."""
    if set(names := list(names)) <= set(samples.names):
        return samples
    from covertrack.tracker.readers.chains.reading import respelt

    return respelt(samples, names, source)


def with_limits(samples: Samples, uniform: Limits, source: str) -> Samples:
    """With the uniform priors that the user gave, whose edges density estimates must respect."""
    samples = spelt_as(samples, uniform, source)
    bounds, tables = dict(samples.bounds), dict(samples.prior.tables)
    for name in uniform.keys() & samples.names:
        low, high = bounds[name] = (float(uniform[name][0]), float(uniform[name][1]))
        values = samples.values[samples.weights > 0, samples.names.index(name)]
        if not low <= values.min() < values.max() <= high < math.inf:
            raise InputError(
                f"{source} has {name} from {values.min():g} to {values.max():g}, which a uniform prior from "
                f"{low:g} to {high:g} cannot give. Give the prior that it was run with."
            )
        recorded = tables.setdefault(name, {"uniform": [low, high]})
        if not np.allclose(recorded.get("uniform", np.nan), [low, high], rtol=0, atol=1e-3 * (high - low)):
            described = ", ".join(f"{key} = {value}" for key, value in recorded.items())
            raise InputError(f"{source} records another prior for {name}: {described}. Leave it out of --uniform.")
    return replace(samples, bounds=bounds, prior=replace(samples.prior, tables=tables))


def distribution_in(prior: RecordedPrior, bounds: Limits, name: str) -> Distribution:
    try:
        return cut_to(distribution_of(prior.tables[name]), *bounds.get(name, (-math.inf, math.inf)))
    except ValueError as error:
        raise InputError(f"The prior that the chain records for {name} cannot be used: {error}.") from error


def _log_share_allowed(prior: RecordedPrior, bounds: Limits) -> float:
    """Of the prior, by its cuts."""
    cuts = tuple(map(Expression, prior.cuts))
    if not (names := tuple(dict.fromkeys(name for cut in cuts for name in cut.names))):
        return 0.0
    whole = Prior(names, tuple(distribution_in(prior, bounds, name) for name in names))
    share = Constraints(cuts, names, {})(whole.from_unit_cube(even_points(2**18, len(names)))).mean()
    if share < 1e-3:
        raise FitError("Its external priors leave too little of the others to be normalised, so it gives no evidence.")
    return math.log(share)


def evidence_within_cuts(prior: RecordedPrior, bounds: Limits) -> Evidence | None:
    """The sampler's ln Z, with the prior renormalised over what its cuts allow."""
    if (found := prior.uncut_evidence) is None:
        return None
    log_evidence = found.log_evidence - _log_share_allowed(prior, bounds)
    return Evidence(log_evidence, found.error, f"{found.origin}, with its external priors normalised")


def laplace_of(samples: Samples) -> float:
    """From the highest sample and the samples' covariance. ``log_posterior`` must have a normalised prior."""
    assert samples.log_posterior is not None
    kept = samples.weights > 0
    values = samples.values[kept][:, [name not in samples.derived for name in samples.names]]
    covariance = weighted_moments(values, samples.weights[kept])[1]
    return float(samples.log_posterior[kept].max() + 0.5 * np.linalg.slogdet(2 * math.pi * covariance)[1])


def check_known(uniform: Limits, names: Sequence[str]) -> None:
    for name in uniform.keys() - set(names):
        raise InputError(f"--uniform: there is no parameter '{name}'. {suggestion(name, names)}")


def with_evidence(samples: Samples, source: str, uniform: Limits | None = None) -> Samples:
    """With an estimate of ln Z, unless it has one. Where none can be trusted, the reason is logged.

    The samples have been through `with_limits`, if ``uniform`` is given.
    """
    from covertrack.tracker.inference.samples.evidence import estimate_evidence

    if samples.evidence is not None:
        return samples
    try:
        normalised = _normalised(samples, uniform or {})
        stated = evidence_within_cuts(samples.prior, samples.bounds)
        return replace(normalised, evidence=stated or estimate_evidence(normalised))
    except FitError as error:
        _log.warning("%s: %s", source, error)
        return samples


def records_its_prior(samples: Samples) -> bool:
    """Whether its evidence needs nothing from the user."""
    known = samples.log_likelihood is not None and not _without_prior(samples)
    return known or (samples.prior.in_density and samples.log_posterior is not None)


def _without_prior(samples: Samples) -> list[str]:
    return [name for name in samples.names if name not in samples.derived and name not in samples.prior.tables]


def _normalised(samples: Samples, uniform: Limits) -> Samples:
    """With a log posterior that holds the normalised prior, once."""
    prior, sampled = samples.prior, [name for name in samples.names if name not in samples.derived]
    if prior.obstacle:
        raise FitError(f"{prior.obstacle}, so it gives no evidence.")
    if prior.in_density and samples.log_posterior is not None:
        return replace(samples, log_posterior=samples.log_posterior - _log_share_allowed(prior, samples.bounds))
    # A lone density is taken for ln L only on the user's word.
    is_vouched = samples.log_likelihood is not None
    if missing := _without_prior(samples) if is_vouched else [name for name in sampled if name not in uniform]:
        raise FitError(
            "It does not record a normalised prior, so it gives no evidence. If its priors are all uniform, give "
            f"their limits, as in --uniform {','.join(f'{name}=LOW:HIGH' for name in missing[:3])}."
        )
    log_likelihood = samples.log_posterior if samples.log_likelihood is None else samples.log_likelihood
    if log_likelihood is None:
        raise FitError("It does not hold its likelihood, so it gives no evidence.")
    with np.errstate(all="ignore"):
        columns = samples.columns
        log_prior = sum(distribution_in(prior, samples.bounds, name).log_density(columns[name]) for name in sampled)
        log_posterior = log_likelihood + log_prior - _log_share_allowed(prior, samples.bounds)
    _check_same_shape(samples, log_posterior)
    return replace(samples, log_likelihood=log_likelihood, log_posterior=log_posterior)


def _check_same_shape(samples: Samples, log_posterior: Floats) -> None:
    if samples.log_posterior is not None:
        kept = samples.weights > 0
        offsets = (log_posterior[kept] - samples.log_posterior[kept])[:, None]
        if not weighted_moments(offsets, samples.weights[kept])[1].item() < _LARGEST_SCATTER**2:
            raise FitError("Its own columns show that it had other priors than these, so it gives no evidence.")
