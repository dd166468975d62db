"""The ``distances`` model's table of the experiment file: BAO, supernovae, or both."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from covertrack.tracker.models.base import BuiltModel, ModelSettings, Ranges
from covertrack.tracker.models.distances.data import BaoSettings, SupernovaSettings, build_distances


def _as_list(releases: Any) -> Any:
    return releases if isinstance(releases, list | tuple) else [releases]


class DistancesSettings(ModelSettings):
    """``bao`` is one release, or a list of independent ones."""

    kind: Literal["distances"]
    bao: Annotated[tuple[BaoSettings, ...], BeforeValidator(_as_list)] = ()
    supernovae: SupernovaSettings | None = None

    @model_validator(mode="after")
    def _has_data(self) -> Self:
        if not self.bao and self.supernovae is None:
            raise ValueError("give `bao = { mean, covariance }`, `supernovae = { table, covariance }` or both")
        return self

    def build(self, ranges: Ranges) -> BuiltModel:
        return build_distances(self.bao, self.supernovae, tuple(ranges))
