"""A model that is the user's own function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError
from covertrack.tracker.models.base import BuiltModel, Ranges, SlowSettings
from covertrack.tracker.user_code import (
    ONE_CALL_AT_A_TIME,
    UserFunction,
    check_loads,
    describe_failure,
    function_digest,
    function_name,
)


@dataclass(frozen=True)
class PythonModel:
    function: Callable[[Floats], Any]
    parameters: tuple[str, ...]

    def predict(self, theta: Floats) -> Floats:
        name = function_name(self.function)
        try:
            with ONE_CALL_AT_A_TIME:
                # A copy, since the function may change its argument.
                prediction = np.array(self.function(theta.copy()), dtype=float)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(
                f"The model {name} raised {describe_failure(error)}. It gets an array of shape "
                f"(n, {len(self.parameters)}), with columns {', '.join(self.parameters)}, anywhere in the prior."
            ) from error
        if prediction.ndim != 2 or len(prediction) != len(theta):
            raise InputError(
                f"The model {name} returned shape {prediction.shape} for {len(theta)} points. "
                f"Return one row for each point: ({len(theta)}, n_data)."
            )
        undefined = np.isnan(prediction).any(axis=1)
        if undefined.any():
            point = zip(self.parameters, theta[undefined][0], strict=True)
            raise InputError(
                f"The model {name} returned NaN at {', '.join(f'{key} = {value:g}' for key, value in point)}. "
                "Narrow the priors, add a constraint, or return infinity where the parameters are unphysical."
            )
        return prediction


class PythonSettings(SlowSettings):
    """``function`` maps (n, n_parameters) to (n, n_data), with the parameters in the file's order."""

    kind: Literal["python"]
    function: UserFunction

    def build(self, ranges: Ranges) -> BuiltModel:
        model = PythonModel(self.function, tuple(ranges))
        if not self.emulate:
            return BuiltModel(model)
        from covertrack.tracker.models.slow.model import SlowModel

        check_loads(self.function)
        slow = SlowModel.of(model, ranges, self._version)
        return BuiltModel(slow, identity=slow.identity)

    def _version(self) -> str:
        """Of its code, and of the files that it has read."""
        return digest(function_digest(self.function), sorted(self.function.ledger.activity.inputs.values()))
