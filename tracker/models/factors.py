"""Models whose many predictions are combinations of a few fixed vectors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.models.base import Model


@dataclass(frozen=True)
class Factors:
    """``predict(theta)`` is ``coefficients(theta) @ basis``, of shapes (n, m) and (m, n_data)."""

    coefficients: Callable[[Floats], Floats]
    basis: Floats

    def restricted(self, complete: Callable[[Floats], Floats], kept: Integers | slice) -> "Factors":
        """For some of the parameters, which ``complete`` makes whole, and some of the data points."""
        return Factors(lambda theta: self.coefficients(complete(theta)), self.basis[:, kept])

    def chi2_against(self, data: Floats, whitener: Floats) -> Callable[[Floats], Floats]:
        """The exact chi2 as a function of the parameters, at a cost that does not grow with the data."""
        directions, triangle = np.linalg.qr(whitener @ self.basis.T)
        whitened = whitener @ data
        target = directions.T @ whitened
        beyond = np.sum((whitened - directions @ target) ** 2)

        def chi2(theta: Floats) -> Floats:
            residuals = self.coefficients(theta) @ triangle.T - target
            return np.asarray(beyond + np.einsum("ij,ij->i", residuals, residuals))

        return chi2


def factors_of(model: Model) -> Factors | None:
    """A model offers them as its attribute ``factors``."""
    return getattr(model, "factors", None)
