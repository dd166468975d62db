"""What every model provides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, get_args

from numpy.typing import NDArray

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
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
    columns : what is known of each data point, for cuts: ``likelihood``, ``statistic``, ``bin1`` and ``bin2`` from 1,
        ``angle`` in arcmin, ``multipole`` or ``redshift``. Where one does not apply it is empty text, or NaN.
    data_file : the two-point FITS or SACC file of the data, of which `simulate` writes copies.
    """

    model: Model
    observed: Floats | None = None
    covariance: Floats | None = None
    domain: Ranges = field(default_factory=dict)
    derived: Mapping[str, str] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    data_file: Path | None = None


class ModelChange(Settings):
    """The table under a scenario key that one kind of model adds.

    It changes the model that makes the simulations, or the one that their fits assume, as ``where`` says.
    """

    where: Literal["simulations", "theory"] = "simulations"

    def count(self, model: Any) -> int:
        """How many realisations it has. The simulations take them in turn."""
        return 1

    def applied(self, model: Any, realisation: int, seed: int) -> Model:
        raise NotImplementedError


class ModelSettings(Settings):
    """The ``[model]`` table of one kind. A subclass registers itself under the one value of its field ``kind``."""

    scenario_keys: ClassVar[Mapping[str, type[ModelChange]]] = {}
    kinds: ClassVar[dict[str, type["ModelSettings"]]] = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        for kind in get_args(cls.model_fields["kind"].annotation) if "kind" in cls.model_fields else ():
            if ModelSettings.kinds.setdefault(kind, cls).__qualname__ != cls.__qualname__:
                raise InputError(f"Two packages add the kind of model '{kind}'. Uninstall one.")
            ModelSettings.kinds[kind] = cls

    def build(self, ranges: Ranges) -> BuiltModel:
        """The model whose columns are the keys of ``ranges``, in order.

        Each range spans every prior and truth of the experiment; a normal prior counts to six sd.
        """
        raise NotImplementedError
