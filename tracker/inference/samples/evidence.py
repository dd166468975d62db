"""ln Z of a Markov chain, by the re-targeted harmonic mean (Gelfand & Dey 1994; Geweke 1999).

For any normalised target t that lies inside the posterior, the posterior mean of t / (L x prior) is 1 / Z.
Each half of the chain is averaged against a target learnt from the other half. A target that strays
where the chain has not been would bias ln Z silently, so the reweighted samples must reproduce it.
"""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.samples.support import Support
from covertrack.tracker.markov.health import effective_samples, variance_of_sum
from covertrack.tracker.records.posterior import Evidence, Samples

_SHARES = (0.9, 0.5, 0.2)
_DRAWS = 40_000
_SLABS = 6
_LARGEST_ERROR = 0.07
_LARGEST_PULL = 4.0


def estimate_evidence(samples: Samples) -> Evidence:
    """The integral of ``exp(samples.log_posterior)`` over the sampled parameters, with its error.

    It is ln Z if that column is ln(L x normalised prior). Raises FitError where it cannot be trusted.
    """
    if samples.log_posterior is None:
        raise FitError("The chain does not hold its log posterior, so its evidence cannot be estimated.")
    kept = samples.weights > 0
    values = samples.values[kept][:, [name not in samples.derived for name in samples.names]].T
    weights, log_posterior = samples.weights[kept], samples.log_posterior[kept]
    if not (kept.any() and np.isfinite(values).all() and np.isfinite(log_posterior).all()):
        raise FitError("The chain is empty, or holds values that are not finite.")
    values, weights = values[np.ptp(values, axis=1) > 0], weights / weights.max()
    effective = effective_samples(values, weights, samples.chain_lengths)
    if effective < (needed := 100 + 20 * len(values)):
        raise FitError(f"The evidence needs {needed} effective samples, and the chain has {effective:.0f}.")

    # Samples that are no time series may be sorted, as nested samples are.
    index = np.arange(len(weights))
    first = index * 8 // len(index) % 2 == 0 if samples.chain_lengths else index % 2 == 0
    rng = np.random.default_rng(0)
    estimates = []
    for curved in (False, True):
        targets = [_Target.learn(values[:, half], weights[half], curved, rng) for half in (~first, first)]
        estimates += [_estimate(targets, share, first, values, weights, log_posterior) for share in _SHARES]
    error, log_evidence = min(estimates)
    if error > _LARGEST_ERROR:
        raise FitError(
            "The evidence of this chain cannot be estimated reliably: its posterior is too far from Gaussian "
            "for its length. Run a longer chain, or a nested sampler."
        )
    return Evidence(log_evidence, error, "truncated harmonic mean of held-out samples")


@dataclass(frozen=True)
class _Target:
    """A Gaussian, bent by the squares of earlier parameters and cut at the chain's hard edges.

    Attributes
    ----------
    draws : (k, m)
        Standard normal points, of ``_DRAWS`` in all, that fall within the edges.
    """

    mean: Floats
    factor: Floats
    bends: Floats
    residual_factor: Floats
    edges: list[tuple[list[int], Support]]
    draws: Floats

    @classmethod
    def learn(cls, values: Floats, weights: Floats, curved: bool, rng: np.random.Generator) -> Self:
        weights = weights / weights.sum()
        mean = (values @ weights)[:, None]
        factor = _cholesky(values - mean, weights)
        white = np.linalg.solve(factor, values - mean)
        effective = effective_samples(values, weights, (len(weights),))
        bends = _bends(white, weights, effective) if curved else np.zeros(factor.shape)
        residual_factor = _cholesky(white - bends @ (white**2 - 1), weights)

        draws = rng.standard_normal((len(values), _DRAWS))
        bent = residual_factor @ draws
        for axis in range(1, len(values)):
            bent[axis] += bends[axis, :axis] @ (bent[:axis] ** 2 - 1)
        units = np.linalg.norm(factor, axis=1, keepdims=True)
        edges = _edges((values - mean) / units, weights * effective)
        return cls(mean, factor, bends, residual_factor, edges, draws[:, _within(edges, factor @ bent / units)])

    def standardise(self, values: Floats) -> tuple[Floats, Floats]:
        """The standard normal coordinates of points, and the ln density there before any cut in radius."""
        white = np.linalg.solve(self.factor, values - self.mean)
        normal = np.linalg.solve(self.residual_factor, white - self.bends @ (white**2 - 1))
        scale = np.log(np.diag(self.factor) * np.diag(self.residual_factor) * math.sqrt(2 * math.pi)).sum()
        inside = _within(self.edges, (values - self.mean) / np.linalg.norm(self.factor, axis=1, keepdims=True))
        return normal, np.where(inside, -(normal**2).sum(axis=0) / 2 - scale, -np.inf)


def _cholesky(offsets: Floats, weights: Floats) -> Floats:
    covariance = offsets * weights @ offsets.T
    units = np.sqrt(np.diag(covariance))
    if not units.all() or np.linalg.eigvalsh(covariance / np.outer(units, units))[0] < 1e-9:
        raise FitError("One of the chain's parameters follows from the others. Mark it as derived.")
    return np.asarray(np.linalg.cholesky(covariance), dtype=float)


def _bends(white: Floats, weights: Floats, effective: float) -> Floats:
    """Each coordinate's significant regression on the squares of those before it."""
    bends = np.zeros((len(white), len(white)))
    for axis in range(1, len(white)):
        features = np.vstack([white[:axis] ** 2 - 1, white[:axis]])
        slopes = np.linalg.lstsq(features * weights @ features.T, features * weights @ white[axis])[0][:axis]
        bends[axis, :axis] = slopes * (slopes**2 > 6 / effective)
    return bends


def _edges(scaled: Floats, counts: Floats) -> list[tuple[list[int], Support]]:
    """The range of each parameter, and the hard edges of each pair."""
    edges = [(list(range(len(scaled))), Support.box(scaled))]
    for pair in map(list, combinations(range(len(scaled)), 2)):
        sides = Support.inside(scaled[pair]).abrupt_sides(scaled[pair], counts)
        # The box has the edges along the axes already, and cuts less.
        slanted = np.abs(sides.normals).min(axis=1) > 0.05
        edges.append((pair, Support(sides.normals[slanted], sides.offsets[slanted])))
    return [(rows, support) for rows, support in edges if len(support.offsets)]


def _within(edges: list[tuple[list[int], Support]], scaled: Floats) -> Booleans:
    return np.asarray(np.all([support.holds(scaled[rows]) for rows, support in edges], axis=0))


def _estimate(
    targets: list[_Target], share: float, first: Booleans, values: Floats, weights: Floats, log_posterior: Floats
) -> tuple[float, float]:
    """The error and ln Z from the inner ``share`` of each target. The error is infinite if a check fails."""
    log_ratios = np.empty(len(weights))
    slabs = np.empty((len(values) + 1, len(weights)), dtype=np.int8)
    volume_variance = 0.0
    for target, half in zip(targets, (first, ~first), strict=True):
        if target.draws.shape[1] * share < 500:
            return math.inf, math.nan
        draws = _with_squared_radius(target.draws)
        limit = np.quantile(draws[-1], share)
        draws = draws[:, draws[-1] <= limit]
        volume = draws.shape[1] / _DRAWS
        volume_variance += (1 - volume) / draws.shape[1] / 4
        normal, log_density = target.standardise(values[:, half])
        normal = _with_squared_radius(normal)
        log_ratios[half] = np.where(normal[-1] <= limit, log_density - log_posterior[half], -np.inf)
        log_ratios[half] -= math.log(volume)
        cuts = np.sort(draws)[:, np.arange(1, _SLABS) * draws.shape[1] // _SLABS]
        slabs[:, half] = [np.searchsorted(*each) for each in zip(cuts, normal, strict=True)]
    if (largest := log_ratios.max()) == -math.inf:
        return math.inf, math.nan
    terms = weights * np.exp(log_ratios - largest)
    shares = terms / terms.sum()
    if not all(_holds_its_part(shares, row == slab) for row in slabs for slab in range(_SLABS)):
        return math.inf, math.nan
    variance = _variance(shares - weights / weights.sum()) + volume_variance
    return math.sqrt(variance), -largest - math.log(terms.sum() / weights.sum())


def _with_squared_radius(normal: Floats) -> Floats:
    return np.vstack([normal, (normal**2).sum(axis=0)])


def _holds_its_part(shares: Floats, in_slab: Booleans) -> bool:
    """Whether reweighted samples put as much in one of the target's equal slabs as the target does."""
    found = float(shares @ in_slab)
    error = math.sqrt(_variance(shares * (in_slab - found))) + 0.03 / _SLABS
    return abs(found - 1 / _SLABS) < min(_LARGEST_PULL * error, 0.7 / _SLABS)


def _variance(series: Floats) -> float:
    return max(variance_of_sum(series), float(series @ series))
