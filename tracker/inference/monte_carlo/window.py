"""One wide posterior that holds those of all the mocks, and the few directions that its predictions span."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.inference.likelihoods import BoundGaussian, model_batches
from covertrack.tracker.inference.monte_carlo.least_squares import LeastSquares
from covertrack.tracker.inference.priors import Prior
from covertrack.tracker.inference.problem import DataSets, GaussianLikelihood

_WIDENING = 3.0
# The rms of what the directions leave out, in units of the noise. It is about the error of ln L.
_LEFT_OUT = 0.012
_MOST_DIRECTIONS = 96
_CHECKED = 96


def window_of(prior: Prior, likelihood: GaussianLikelihood, pilots: DataSets) -> BoundGaussian:
    """The likelihood of the pilots' mean, with three times the sum of the assumed covariance and the pilots' own.

    For right errors and one truth that is L^(1/6). Their scatter is taken only where the model can follow it.
    """
    assert pilots.truths is not None
    centre, whitener = pilots.data.mean(axis=0), likelihood.whitener
    plain = BoundGaussian(GaussianLikelihood(likelihood.model, likelihood.covariance), centre, whitener)
    truths = np.unique(pilots.truths[prior.allows(pilots.truths)], axis=0)[:: len(pilots) // 32 + 1]
    moves = [np.zeros((1, len(centre)))]
    if len(truths):
        residuals, slopes = LeastSquares(prior, plain).slopes(truths[:: len(truths) // 2 + 1])
        moves += [*(slopes * prior.widths[:, None] / 4), plain.residuals(truths) - residuals[0]]
    table = np.vstack(moves)
    _, sizes, directions = np.linalg.svd(table[np.isfinite(table).all(axis=1)], full_matrices=False)
    directions = directions[: max(np.count_nonzero(sizes > 1), 1)]
    scatter = (pilots.data - centre) @ (directions @ whitener).T
    variances, rotation = np.linalg.eigh(scatter.T @ scatter / len(scatter))
    # Few pilots in many directions give some variances far from one by chance.
    chance = (1 + (len(directions) / len(pilots)) ** 0.5) ** 2
    directions, variances = rotation.T @ directions, np.where(variances > chance, variances, 1)
    narrowing = np.sqrt(2 / (1 + variances)) - 1
    return BoundGaussian(
        plain.likelihood,
        centre,
        (whitener + (directions.T * narrowing) @ (directions @ whitener)) / np.sqrt(2 * _WIDENING),
    )


@dataclass(frozen=True)
class Quadratic:
    """chi2 of one data set as ``constant - 2 linear @ c + c @ square @ c``, and the rms error of its ln L."""

    constant: float
    linear: Floats
    square: Floats
    error: float

    def chi2(self, coefficients: Floats) -> Floats:
        return np.asarray(self.constant + np.vecdot(coefficients @ self.square - 2 * self.linear, coefficients))


@dataclass(frozen=True)
class Directions:
    """Predictions are close to ``centre + c @ basis``, where c is ``(prediction - centre) @ projector``.

    Attributes
    ----------
    checked, left_out : (m, r) and (m, n_data)
        The c of some predictions that did not shape the basis, and what it misses of them.
    """

    centre: Floats
    basis: Floats
    projector: Floats
    checked: Floats
    left_out: Floats

    @classmethod
    def of(cls, predictions: Floats, whitener: Floats) -> Self:
        centre = predictions.mean(axis=0)
        shaping, checked = predictions[_CHECKED:] - centre, predictions[:_CHECKED] - centre
        mixtures, sizes, directions = np.linalg.svd(shaping @ whitener.T, full_matrices=False)
        remainders = np.cumsum(sizes[::-1] ** 2)[::-1] / len(shaping)
        rank = int(np.clip(np.count_nonzero(remainders > _LEFT_OUT**2), 1, _MOST_DIRECTIONS))
        basis, projector = (
            mixtures[:, :rank].T @ shaping / sizes[:rank, None].clip(1e-300),
            (directions[:rank] @ whitener).T,
        )
        return cls(centre, basis, projector, checked @ projector, checked - checked @ projector @ basis)

    def coefficients(self, likelihood: GaussianLikelihood, theta: Floats) -> Floats:
        """Not finite where the model is unphysical."""
        found = np.empty((len(theta), len(self.basis)))
        for rows in model_batches(len(theta), len(self.centre)):
            with np.errstate(invalid="ignore", over="ignore"):
                found[rows] = (likelihood.model.predict(theta[rows]) - self.centre) @ self.projector
        return found

    def whitened(self, whitener: Floats, kept: Integers | slice = slice(None)) -> "Whitened":
        """As a likelihood of some of the data points sees them."""
        basis = self.basis[:, kept] @ whitener.T
        left_out = self.left_out[:, kept] @ whitener.T
        offsets = np.vecdot(left_out, self.checked @ basis + left_out / 2)
        return Whitened(self.centre[kept], whitener, basis, basis @ basis.T, left_out, offsets)


@dataclass(frozen=True)
class Whitened:
    centre: Floats
    whitener: Floats
    basis: Floats
    square: Floats
    left_out: Floats
    offsets: Floats

    def quadratic(self, data: Floats) -> Quadratic:
        white = self.whitener @ (data - self.centre)
        errors = self.left_out @ white - self.offsets
        return Quadratic(float(white @ white), self.basis @ white, self.square, float(np.sqrt(np.mean(errors**2))))
