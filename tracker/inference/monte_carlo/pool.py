"""Points and predictions made once, and reweighted for each mock."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.inference.likelihoods import log_likelihood_of_chi2
from covertrack.tracker.inference.monte_carlo.draws import Draws, thinned
from covertrack.tracker.inference.monte_carlo.proposal import Proposal, Singles
from covertrack.tracker.inference.monte_carlo.window import Quadratic
from covertrack.tracker.inference.problem import GaussianLikelihood

# Mocks to one matrix product. It always has this shape, so that no mock's last digits depend on the others.
GROUP = 16
BATCH = 2**14
_BY_ROW = ("theta", "derived", "log_density", "log_ratio")
_FAINTEST = -40.0
# Light points are thinned out until at most so many are left for each effective sample, which loses a few of those.
_POINTS_KEPT, _THINNING_LOSS = 2.2, 1.25


@dataclass(frozen=True)
class Pool:
    """Batches of points from a proposal, less those that could matter to no mock.

    Attributes
    ----------
    theta, derived : (n, n_parameters) and (n, n_derived)
    log_density, log_ratio : (n,)
        ln of the proposal's density, and of the prior's over that.
    coefficients : (r, n)
        Of the predictions, along the window's directions.
    ends
        The row at which each batch ends.
    """

    proposal: Proposal
    theta: Floats
    derived: Floats
    log_density: Floats
    log_ratio: Singles
    coefficients: Singles
    ends: tuple[int, ...]

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _BY_ROW}
        ends = np.cumsum(np.concatenate([np.diff([0, *part.ends]) for part in parts])).tolist()
        return cls(
            parts[0].proposal, coefficients=np.hstack([part.coefficients for part in parts]), ends=tuple(ends), **arrays
        )

    def first(self, n_batches: int) -> Self:
        rows = slice(self.ends[n_batches - 1])
        arrays = {name: getattr(self, name)[rows] for name in _BY_ROW}
        return replace(self, coefficients=self.coefficients[:, rows], ends=self.ends[:n_batches], **arrays)

    def squares(self, square: Floats) -> Singles:
        """c @ square @ c at each point."""
        single, step = square.astype(np.float32), 2**14
        parts = (self.coefficients[:, start : start + step] for start in range(0, len(self.theta), step))
        return np.concatenate([np.einsum("rn,rn->n", single @ part, part) for part in parts])

    def products(self, mocks: Sequence[Quadratic]) -> Singles:
        """The part of chi2 that joins the data to the predictions, for a group of mocks: (n_mocks, n)."""
        linear = np.zeros((GROUP, len(self.coefficients)), dtype=np.float32)
        linear[: len(mocks)] = [-2 * mock.linear for mock in mocks]
        return (linear @ self.coefficients)[: len(mocks)]


@dataclass(frozen=True)
class Reweighting:
    """A pool as one mock sees it. Its chi2 is ``constant + products + squares``."""

    pool: Pool
    likelihood: GaussianLikelihood
    constant: float
    products: Singles
    squares: Singles
    log_density_at_truth: Floats

    def worth(self, n_batches: int) -> float:
        """The effective samples in each batch, judged by the first few."""
        weights = self._weights(n_batches)[0]
        return float(weights.sum() ** 2 / (weights @ weights)) / n_batches

    def draws(self, wanted: int, offset: float) -> Draws:
        """From as many batches as give the ``wanted`` effective samples, if there are enough."""
        most = len(self.pool.ends)
        n_batches = min(math.ceil(_THINNING_LOSS * wanted / self.worth(min(2, most))), most)
        draws = self._draws(n_batches, wanted, offset)
        return draws if n_batches == most or draws.is_enough else self._draws(most, wanted, offset)

    def _draws(self, n_batches: int, wanted: int, offset: float) -> Draws:
        pool = self.pool
        weights, highest = self._weights(n_batches)
        least = float(weights.sum()) / (_POINTS_KEPT * wanted)
        rows = thinned(weights, least, offset)
        exact = np.log(weights[rows], dtype=float) + highest
        log_weights = np.maximum(exact, highest + math.log(least))
        theta, derived = pool.theta.take(rows, axis=0), pool.derived.take(rows, axis=0)
        return Draws(theta, exact + pool.log_density[rows], log_weights, n_batches * BATCH, derived)

    def _weights(self, n_batches: int) -> tuple[Singles, float]:
        """Over the heaviest, and its logarithm."""
        rows = slice(self.pool.ends[n_batches - 1])
        chi2: Any = self.products[rows] + self.squares[rows]
        chi2 += self.constant
        weights = log_likelihood_of_chi2(self.likelihood, chi2)
        weights += self.pool.log_ratio[rows]
        highest = float(weights.max())
        weights -= highest
        return np.exp(np.maximum(weights, _FAINTEST, out=weights), out=weights), highest
