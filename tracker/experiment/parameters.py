"""The ``[parameters]`` and ``[[correlated_priors]]`` tables."""

from dataclasses import astuple
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, ConfigDict, Field, model_validator

from covertrack.tracker.errors import InputError
from covertrack.tracker.inference.joint_normal import JointNormal
from covertrack.tracker.inference.priors import DISTRIBUTIONS, Distribution, Normal, distribution_of
from covertrack.tracker.inference.scipy_prior import Scipy
from covertrack.tracker.readers.numbers import covariance_of, matrix_of
from covertrack.tracker.settings import Numbers, Settings

_NORMAL_REACH = 6
# A normal distribution has about this much beyond its reach.
_BEYOND_REACH = 1e-9
_LONGEST_NAME = 200


def checked_name(name: str) -> str:
    if not name.strip() or not name.isprintable() or len(name) > _LONGEST_NAME:
        raise ValueError(f"a name is one line of 1 to {_LONGEST_NAME} printable characters")
    return name


Name = Annotated[str, AfterValidator(checked_name)]


class PriorSettings(Settings):
    """One of ``uniform = [low, high]``, ``normal = [mean, sd]``, ``log_uniform = [low, high]`` and ``scipy = NAME``.

    The last has that distribution's arguments as further keys.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float] = Field(init=False)

    uniform: tuple[float, float] | None = None
    normal: tuple[float, float] | None = None
    log_uniform: tuple[float, float] | None = None
    scipy: str | None = None

    @classmethod
    def takes_other_keys(cls, table: dict[str, Any]) -> bool:
        return table.get("scipy") is not None

    @model_validator(mode="after")
    def _one_proper_prior(self) -> Self:
        if len(self.changes(*type(self).model_fields)) != 1:
            raise ValueError("give exactly one of uniform, normal, log_uniform and scipy")
        low, high = self.reach
        if not low < high:
            raise ValueError("the sd must be above zero" if self.normal else "write [low, high], with low < high")
        if self.log_uniform and low <= 0:
            raise ValueError("a log-uniform prior must start above zero")
        return self

    @property
    def reach(self) -> tuple[float, float]:
        """The range that holds all of the prior that matters."""
        whole = self.distribution()
        if isinstance(whole, Normal):
            return whole.mean - _NORMAL_REACH * whole.sd, whole.mean + _NORMAL_REACH * whole.sd
        ends = np.array([whole.low, whole.high])
        if np.isinf(ends).any():
            ends = np.where(np.isinf(ends), whole.quantile(np.array([_BEYOND_REACH, 1 - _BEYOND_REACH])), ends)
        return float(ends[0]), float(ends[1])

    @classmethod
    def of(cls, distribution: Distribution) -> Self:
        if isinstance(distribution, Scipy):
            return cls.model_validate({"scipy": distribution.name, **distribution.arguments})
        kind = next(name for name, each in DISTRIBUTIONS.items() if each is type(distribution))
        return cls.model_validate({kind: astuple(distribution)[:2]})

    def distribution(self) -> Distribution:
        return distribution_of({key: value for key, value in self if value is not None})


class CorrelatedPriorSettings(Settings):
    """A normal prior on several ``parameters`` together."""

    parameters: tuple[str, ...] = Field(min_length=1)
    mean: Numbers
    covariance: Numbers

    def distribution(self) -> JointNormal:
        size, mean = len(self.parameters), matrix_of(self.mean).ravel()
        try:
            if len(mean) != size:
                raise InputError(f"mean has {len(mean)} values. Give one for each of the {size} parameters.")
            return JointNormal(self.parameters, mean, covariance_of(self.covariance, "covariance", size))
        except InputError as error:
            raise InputError(f"the correlated prior of {', '.join(self.parameters)}: {error}") from error


class ParameterSettings(Settings):
    """``label`` is how figures write it. A ``nuisance`` parameter is fitted, but its coverage is not measured.

    It has no ``prior`` if it is one of a correlated prior's.
    """

    prior: PriorSettings | None = None
    truth: float | None = None
    label: Name | None = None
    nuisance: bool = False
