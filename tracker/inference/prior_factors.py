"""Terms of a prior that are any function of several parameters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.inference.optimiser import Optimiser

# Of the prior's width.
_STEP = 1e-4


@dataclass(frozen=True)
class Factor:
    """A ``function`` from all the experiment's parameters to a ln density.

    Attributes
    ----------
    template : the fixed values, and NaN for the free parameters.
    axes : the free parameters that it depends on.
    is_data : whether it is a likelihood that no mock changes. That is neither normalised nor drawn from.
    """

    function: Callable[[Floats], Floats]
    template: Floats
    axes: Integers
    is_data: bool

    def __call__(self, theta: Floats) -> Floats:
        whole = np.tile(self.template, (len(theta), 1))
        whole[:, np.isnan(self.template)] = theta
        return np.fmax(self.function(whole), -np.inf) if len(theta) else np.empty(0)

    def slopes(self, theta: Floats, bounds: Floats, widths: Floats) -> tuple[Floats, Floats]:
        """The gradient and minus the Hessian along its axes, which are zero beside a wall."""

        def along_axes(points: Floats, others: Floats) -> Floats:
            others[:, self.axes] = points
            return self(others)

        optimiser = Optimiser(along_axes, bounds[self.axes].T, widths[self.axes])
        return optimiser.slopes(theta[:, self.axes], _STEP * widths[self.axes], theta)
