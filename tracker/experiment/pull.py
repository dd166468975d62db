"""Where the data alone point, when a prior pulls their posterior far from there. A recentred region lies there."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.experiment.spread import Surroundings, rounding_unit
from covertrack.tracker.inference.derivatives import weighted_moments
from covertrack.tracker.inference.priors import LogUniform, Prior
from covertrack.tracker.records.posterior import Samples

# In posterior standard deviations. The truths around the posterior are dense enough this far out.
_FAR = 4.5
# Where the data give less than this share of the precision, the samples' noise would hide it.
_LEAST_SHARE = 0.04
# The bulk of the data's own posterior is taken to reach this many of its standard deviations.
_REACH = 1.5
_SIGNIFICANT_BITS = 8


def without_the_pull(samples: Samples, prior: Prior, measured: Sequence[str]) -> Samples | None:
    """The posterior moved and widened as if the measured parameters had flat priors. None if it stays near.

    Both are taken to be Gaussian, which is enough to place truths.
    """
    axes = [axis for axis, name in enumerate(prior.parameters) if name in samples.names]
    names = tuple(prior.parameters[axis] for axis in axes)
    values, weights = (
        np.column_stack([samples.columns[name] for name in names]),
        samples.weights / samples.weights.sum(),
    )
    mean, covariance = weighted_moments(values, weights)
    centre = prior.quantiles(np.full((1, len(prior.parameters)), 0.5))
    centre[0, axes] = mean
    gradient, curvature = (each[0] for each in prior.slopes(centre))
    pulls = np.array([name in measured for name in names])
    pulls &= [not isinstance(prior.distributions[axis], LogUniform) for axis in axes]
    variances, rotation = np.linalg.eigh(covariance)
    if not (pulls.any() and variances.min() > 0 and np.isfinite(curvature).all() and np.isfinite(gradient).all()):
        return None
    factor = rotation * np.sqrt(variances)
    own = pulls[:, None] * factor
    from_prior, directions = np.linalg.eigh(own.T @ curvature[np.ix_(axes, axes)] @ own)
    shares = np.where(1 - from_prior > _LEAST_SHARE, 1 - from_prior.clip(0), np.inf)
    shift, stretch = -(gradient[axes] @ own @ directions) / shares, np.maximum(shares**-0.5, 1)
    if np.linalg.norm(shift) + _REACH * stretch.max() < _FAR:
        return None
    basis = factor @ directions
    # Rounded, so that the last digits of a fit do not move the truths.
    unit = rounding_unit(np.sqrt(np.diag(covariance)), _SIGNIFICANT_BITS)
    moved = (mean + basis @ shift) / unit
    moved = moved.round() * unit + (np.linalg.solve(basis, (values - mean).T).T * stretch) @ basis.T
    low, high = prior.bounds[axes].T
    kept = ((moved > low) & (moved < high)).all(axis=1)
    return Samples(names, moved[kept], weights[kept]) if weights[kept].sum() > 0.05 else None


@dataclass(frozen=True)
class Both:
    """Half the truths from each of two surroundings."""

    first: Surroundings
    second: Surroundings

    def propose(self, n: int, rng: np.random.Generator) -> Floats:
        return rng.permutation(np.vstack([self.first.propose(n // 2, rng), self.second.propose(n - n // 2, rng)]))
