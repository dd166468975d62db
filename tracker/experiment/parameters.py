"""The ``[parameters]`` tables."""

from dataclasses import astuple
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from covertrack.tracker.inference.priors import DISTRIBUTIONS, Distribution
from covertrack.tracker.settings import Settings

_NORMAL_REACH = 6
_LONGEST_NAME = 200


def checked_name(name: str) -> str:
    if not name.strip() or not name.isprintable() or len(name) > _LONGEST_NAME:
        raise ValueError(f"a name is one line of 1 to {_LONGEST_NAME} printable characters")
    return name


Name = Annotated[str, AfterValidator(checked_name)]


class PriorSettings(Settings):
    """One of ``uniform = [low, high]``, ``normal = [mean, sd]`` and ``log_uniform = [low, high]``."""

    uniform: tuple[float, float] | None = None
    normal: tuple[float, float] | None = None
    log_uniform: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _one_proper_prior(self) -> Self:
        if sum(kind is not None for kind in (self.uniform, self.normal, self.log_uniform)) != 1:
            raise ValueError("give exactly one of uniform, normal and log_uniform")
        low, high = self.reach
        if not low < high:
            raise ValueError("the sd must be above zero" if self.normal else "write [low, high], with low < high")
        if self.log_uniform and low <= 0:
            raise ValueError("a log-uniform prior must start above zero")
        return self

    @property
    def reach(self) -> tuple[float, float]:
        """The range that holds all of the prior that matters."""
        if self.normal:
            mean, sd = self.normal
            return mean - _NORMAL_REACH * sd, mean + _NORMAL_REACH * sd
        limits = self.uniform or self.log_uniform
        assert limits is not None
        return limits

    @classmethod
    def of(cls, distribution: Distribution) -> Self:
        kind = next(name for name, each in DISTRIBUTIONS.items() if each is type(distribution))
        return cls.model_validate({kind: astuple(distribution)[:2]})

    def distribution(self) -> Distribution:
        return next(DISTRIBUTIONS[kind](*numbers) for kind, numbers in self if numbers)


class ParameterSettings(Settings):
    """``label`` is how figures write it. A ``nuisance`` parameter is fitted, but its coverage is not measured."""

    prior: PriorSettings
    truth: float | None = None
    label: Name | None = None
    nuisance: bool = False
