"""The ``distances`` model's table of the experiment file: BAO, supernovae, or both."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, NonNegativeFloat, PositiveFloat, model_validator

from covertrack.tracker.models.base import BuiltModel, ModelSettings, Ranges
from covertrack.tracker.settings import InputPath, Settings


class BaoSettings(Settings):
    """One BAO release.

    Attributes
    ----------
    rs_fid
        The release reports r_d / rs_fid where others report r_d, as BOSS DR12 does.
    skip
        Quantities to leave out, such as ``f_sigma8``.
    """

    mean: InputPath
    covariance: InputPath | None = None
    rs_fid: PositiveFloat = 1.0
    skip: tuple[str, ...] = ()


class SupernovaSettings(Settings):
    """One supernova release. See `covertrack.tracker.readers.distances.read_supernovae`."""

    table: InputPath
    covariance: InputPath | None = None
    precision: InputPath | None = None
    z_min: NonNegativeFloat | None = None
    add_errors: bool | None = None

    @model_validator(mode="after")
    def _one_matrix(self) -> Self:
        if self.covariance and self.precision:
            raise ValueError("give `covariance` or `precision`, not both")
        return self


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
        from covertrack.tracker.models.distances_data import build_distances

        return build_distances(self, tuple(ranges))
