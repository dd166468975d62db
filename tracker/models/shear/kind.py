"""``[model] kind = "shear"``."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from covertrack.tracker.errors import InputError
from covertrack.tracker.models.base import BuiltModel, ModelChange, Ranges, SlowSettings
from covertrack.tracker.models.shear.settings import RedshiftSettings, ShearInputs


class ShearSettings(ShearInputs, SlowSettings):
    """``emulate`` chooses between the general emulator and the model's own interpolation; by default, the quicker."""

    scenario_keys: ClassVar[Mapping[str, type[ModelChange]]] = {"redshifts": RedshiftSettings}
    kind: Literal["shear"]
    emulate: bool | None = None

    def build(self, ranges: Ranges) -> BuiltModel:
        from covertrack.tracker.models.shear.build import build_shear

        return build_shear(self, ranges, self.emulate)

    def build_changeable(self, ranges: Ranges) -> BuiltModel:
        if self.emulate:
            raise InputError("'redshifts' needs the model's own interpolation. Remove emulate, or fit dz_1, dz_2, ...")
        return self.model_copy(update={"emulate": False}).build(ranges)
