"""A model that is linear in its parameters."""

from dataclasses import dataclass
from typing import Literal

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.models.base import BuiltModel, ModelSettings, Ranges
from covertrack.tracker.readers.numbers import matrix_of, origin_of
from covertrack.tracker.settings import Numbers


@dataclass(frozen=True)
class LinearModel:
    design: Floats

    def predict(self, theta: Floats) -> Floats:
        return theta @ self.design.T


class LinearSettings(ModelSettings):
    """``design`` has a row for each data point and a column for each parameter."""

    kind: Literal["linear"]
    design: Numbers

    def build(self, ranges: Ranges) -> BuiltModel:
        design = matrix_of(self.design)
        if len(ranges) == 1 and len(design) == 1:
            design = design.T
        if design.shape[1] != len(ranges):
            raise InputError(
                f"{origin_of(self.design, 'model.design')} has {design.shape[1]} columns, but the experiment has "
                f"{len(ranges)} parameters. Give one row for each data point and one column for each parameter."
            )
        return BuiltModel(LinearModel(design))
