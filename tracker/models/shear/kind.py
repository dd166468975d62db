"""``[model] kind = "shear"``."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from covertrack.tracker.models.base import BuiltModel, ModelChange, ModelSettings, Ranges
from covertrack.tracker.models.shear.settings import RedshiftSettings, ShearInputs


class ShearSettings(ShearInputs, ModelSettings):
    scenario_keys: ClassVar[Mapping[str, type[ModelChange]]] = {"redshifts": RedshiftSettings}
    kind: Literal["shear"]

    def build(self, ranges: Ranges) -> BuiltModel:
        from covertrack.tracker.models.shear.build import build_shear

        return build_shear(self, ranges)
