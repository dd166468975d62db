"""What every model provides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from covertrack.tracker.arrays import Floats
from covertrack.tracker.settings import Settings

Ranges = Mapping[str, tuple[float, float]]


class Model(Protocol):
    """A picklable map from parameters to the expected data vector."""

    def predict(self, theta: Floats) -> Floats:
        """Predictions of shape (n, n_data) at points of shape (n, n_parameters).

        A row that is not finite marks an unphysical point, where the likelihood is zero.
        """
        ...


@dataclass(frozen=True)
class BuiltModel:
    """A model, with whatever its input files say about the data.

    Attributes
    ----------
    domain : where the model can be evaluated, for the parameters that are limited.
    derived : expressions for the parameters that this model derives, by name.
    labels : a description of each data point.
    """

    model: Model
    observed: Floats | None = None
    covariance: Floats | None = None
    domain: Ranges = field(default_factory=dict)
    derived: Mapping[str, str] = field(default_factory=dict)
    labels: tuple[str, ...] = ()


class ModelSettings(Settings):
    """The ``[model]`` table of one kind."""

    def build(self, ranges: Ranges) -> BuiltModel:
        """The model whose columns are the keys of ``ranges``, in order.

        Each range spans every prior and truth of the experiment; a normal prior counts to six sd.
        """
        raise NotImplementedError
