"""What Cobaya's and CosmoSIS's pipelines both tell of themselves."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np


class Refusal(Exception):
    """The pipeline cannot be used as it is. Any other error marks one point as unphysical."""


def not_gaussian(name: str, why: str) -> Refusal:
    return Refusal(
        f"the likelihood '{name}' {why}, so there is no way to draw mocks of it. To hold it fixed, as part of the "
        f'prior, add as_prior = ["{name}"] under [model]. Or run your own sampler on each mock, with [pipeline]'
    )


@dataclass
class Parameter:
    """``prior`` is a table of the experiment file. ``start`` is a likely value, and ``step`` a small change.

    ``is_slow`` is None where only timing can tell.
    """

    name: str
    prior: dict[str, Any]
    start: float
    step: float
    label: str | None = None
    nuisance: bool = False
    alias: str | None = None
    limits: tuple[float, float] | None = None
    is_slow: bool | None = None


@dataclass
class Block:
    """One Gaussian likelihood's data. It may marginalise an ``offset`` that is common to all its points."""

    name: str
    data: Any
    covariance: Any
    columns: dict[str, Any] = field(default_factory=dict)
    offset: bool = False

    def __post_init__(self) -> None:
        self.data = np.atleast_1d(np.array(self.data, dtype=float))
        self.covariance = np.atleast_2d(np.array(self.covariance, dtype=float))
        if self.data.ndim != 1 or self.covariance.shape != 2 * self.data.shape:
            raise Refusal(
                f"the likelihood '{self.name}' has data of shape {self.data.shape} and a covariance of shape "
                f"{self.covariance.shape}. They must be a vector and its square matrix"
            )
        try:
            self._whitener = np.linalg.inv(np.linalg.cholesky(self.covariance))
        except np.linalg.LinAlgError:
            raise not_gaussian(self.name, "has a covariance that is not positive definite") from None

    def fit(self, theory: Any) -> tuple[float, float]:
        """The chi2 of a prediction, and the offset that gives it."""
        if np.shape(theory) != self.data.shape:
            raise Refusal(f"the likelihood '{self.name}' predicts {np.size(theory)} values for {len(self.data)} data")
        residual, ones = self._whitener @ (self.data - theory), self._whitener.sum(axis=1)
        offset = float(residual @ ones / (ones @ ones)) if self.offset else 0.0
        return float(np.sum((residual - offset * ones) ** 2)), offset


@dataclass
class Answer:
    """A prediction for each block, ln L for every likelihood by name, and the derived parameters."""

    theories: list[Any]
    log_likelihoods: dict[str, float]
    derived: dict[str, float]


class Pipeline(Protocol):
    """Its ``blocks`` need be known only after its first answer."""

    parameters: list[Parameter]
    blocks: list[Block]

    def answer(self, point: list[float], is_one_of_many: bool) -> Answer: ...

    def draw(self, rng: np.random.Generator) -> list[float]:
        """From the prior."""
        ...

    def about(self) -> dict[str, Any]:
        """Its ``labels`` of derived parameters, ``versions``, ``code`` files, and whatever else it alone has."""
        ...
