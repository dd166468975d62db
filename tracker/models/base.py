"""What every model provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, get_args

from numpy.typing import NDArray
from pydantic import PositiveInt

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
class PriorFactor:
    """A further ln prior of points (n, n_parameters), with its terms' ``names`` and the parameters it ``uses``."""

    names: tuple[str, ...]
    function: Callable[[Floats], Floats]
    uses: tuple[str, ...]
    is_data: bool = False


@dataclass(frozen=True)
class Supplied:
    """What a model's own input, ``origin``, gives the experiment. ``aliases`` are other names of its parameters."""

    origin: str
    parameters: Mapping[str, Mapping[str, Any]]
    constraints: tuple[str, ...]
    aliases: Mapping[str, str]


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
    identity : a digest that changes with its answers, where it is too slow to be probed.
    reference : the truths of parameters that are given none.
    external : the input's priors on several parameters together.
    data_file : the two-point FITS or SACC file of the data, of which `simulate` writes copies.
    """

    model: Model
    observed: Floats | None = None
    covariance: Floats | None = None
    domain: Ranges = field(default_factory=dict)
    derived: Mapping[str, str] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    identity: str | None = None
    reference: Mapping[str, float] = field(default_factory=dict)
    derived_labels: Mapping[str, str] = field(default_factory=dict)
    external: PriorFactor | None = None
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

    def build_changeable(self, ranges: Ranges) -> BuiltModel:
        """The same, for an experiment that uses the model's own scenario keys."""
        return self.build(ranges)

    def supplied(self) -> Supplied | None:
        """Where the model's input has the parameters and their priors."""
        return None

    def build_from(self, other: Path) -> BuiltModel:
        """The same kind of model from another input."""
        raise InputError("'simulate_with' needs a cobaya or cosmosis model. Or give the difference as a 'systematic'.")


class SlowSettings(ModelSettings):
    """Of a model that may be fitted through an emulator, which stops training at ``max_calls`` slow calls."""

    emulate: bool | None = False
    max_calls: PositiveInt = 1500
