"""Preparing a chain from elsewhere, and its evidence where the prior's normalisation is known."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from covertrack.tracker.errors import FitError, InputError, suggestion
from covertrack.tracker.inference.derivatives import weighted_moments
from covertrack.tracker.records.posterior import Samples

_log = logging.getLogger(__name__)

Limits = Mapping[str, Sequence[float]]


def with_limits(samples: Samples, uniform: Limits, source: str) -> Samples:
    """With the edges of the uniform priors that the user gave, which density estimates must respect."""
    bounds = dict(samples.bounds)
    for name in uniform.keys() & samples.names:
        low, high = bounds[name] = (float(uniform[name][0]), float(uniform[name][1]))
        values = samples.values[samples.weights > 0, samples.names.index(name)]
        if not low <= values.min() < values.max() <= high < math.inf:
            raise InputError(
                f"{source} has {name} from {values.min():g} to {values.max():g}, which a uniform prior from "
                f"{low:g} to {high:g} cannot give. Give the prior that it was run with."
            )
    return replace(samples, bounds=bounds)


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


def with_evidence(samples: Samples, chain_format: str, source: str, uniform: Limits | None = None) -> Samples:
    """With an estimate of ln Z, unless it has one. Where none can be trusted, the reason is logged.

    Cobaya and CosmoSIS record normalised priors. Any other chain needs ``uniform`` limits for every sampled
    parameter, and its log density is then taken to be ln L.
    """
    from covertrack.tracker.inference.samples.evidence import estimate_evidence

    if samples.evidence is not None:
        return samples
    try:
        normalised = samples if _has_normalised_prior(samples, chain_format) else _under(samples, uniform or {})
        return replace(normalised, evidence=estimate_evidence(normalised))
    except FitError as error:
        _log.warning("%s: %s", source, error)
        return samples


def has_external_priors(samples: Samples) -> bool:
    """Cobaya gives each, such as w0 + wa < 0, a column of its own, and does not normalise it."""
    return any(name.startswith("minuslogprior__") and name != "minuslogprior__0" for name in samples.names)


def _has_normalised_prior(samples: Samples, chain_format: str) -> bool:
    if samples.log_likelihood is None or samples.log_posterior is None or not samples.bounds:
        return False
    if chain_format == "Cobaya":
        if has_external_priors(samples):
            raise FitError("Its external priors are not normalised, so it gives no evidence.")
        return "minuslogprior" in samples.names
    return chain_format == "CosmoSIS"


def _under(samples: Samples, uniform: Limits) -> Samples:
    sampled = [name for name in samples.names if name not in samples.derived]
    if missing := [name for name in sampled if name not in uniform]:
        raise FitError(
            "It does not record a normalised prior, so it gives no evidence. If its priors are all uniform, give "
            f"their limits, as in --uniform {','.join(f'{name}=LOW:HIGH' for name in missing[:3])}."
        )
    log_likelihood = samples.log_posterior if samples.log_likelihood is None else samples.log_likelihood
    if log_likelihood is None:
        raise FitError("It does not hold its likelihood, so it gives no evidence.")
    log_volume = np.log([uniform[name][1] - uniform[name][0] for name in sampled]).sum()
    return replace(samples, log_likelihood=log_likelihood, log_posterior=log_likelihood - log_volume)
