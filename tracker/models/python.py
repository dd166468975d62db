"""A model that is the user's own function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError
from covertrack.tracker.models.base import BuiltModel, Ranges, SlowSettings
from covertrack.tracker.streams import even_points
from covertrack.tracker.user_code import (
    ONE_CALL_AT_A_TIME,
    UserFunction,
    check_loads,
    describe_failure,
    function_digest,
    function_name,
)

_MOST_STARTS = 40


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

    def row(self, point: Floats, is_one_of_many: bool) -> Floats | str:
        """As a slow model answers: any failure marks the point as unphysical."""
        try:
            prediction = self.predict(point[None])[0]
        except InputError as error:
            return str(error)
        return np.append(prediction, 0) if np.isfinite(prediction).all() else "it returned infinity"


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
        low, high = np.array(list(ranges.values())).T
        starts = low + (high - low) * np.vstack([np.full(len(low), 0.501), even_points(_MOST_STARTS, len(low))])
        version = digest(function_digest(self.function))
        slow = SlowModel.opened(model.row, tuple(ranges), (), version=version, starts=starts, steps=(high - low) / 100)
        return BuiltModel(slow, identity=slow.identity)
