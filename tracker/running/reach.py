"""Watching each fit, so that an emulator is never used silently where it was not trained."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from covertrack.tracker.emulation.emulator import Emulator
from covertrack.tracker.errors import FitError
from covertrack.tracker.experiment.assumptions import Completion
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.experiment.spread import fair_sample
from covertrack.tracker.inference.problem import GaussianLikelihood
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.records.posterior import Samples
from covertrack.tracker.running.needs import strictness_of

# An emulator's doubt is some three times its error, and a best fit often lies on an edge of its posterior.
_AT_A_BEST_FIT, _IN_A_POSTERIOR, _SHARE_BEYOND = 5.0, 1.5, 0.03
_SAMPLED = 1000
_BEYOND = "the posterior lies where the emulator was not trained"


@dataclass(frozen=True)
class Reach:
    emulator: Emulator
    complete: Completion
    is_trusted: bool
    strictness: float

    @classmethod
    def of(cls, planned: PlannedRun) -> Self | None:
        emulation, fit = planned.setup.emulation, planned.assumptions
        if emulation is None or not isinstance(fit.likelihood, GaussianLikelihood):
            return None
        assert planned.setup.covariance is not None
        strictness = strictness_of(planned, np.linalg.cholesky(planned.setup.covariance).astype(float))
        return cls(emulation.emulator, fit.complete, emulation.accuracy.is_trusted, strictness)

    def fail_beyond(self, fits: Fits) -> None:
        """A run whose emulator failed its check has no verdict anyway."""
        rows = np.flatnonzero(~fits.failed & self.is_trusted)
        doubts = self.strictness * self.emulator.doubt(self.complete(fits.best[rows, : len(self.complete.free)]))
        for row in rows[doubts > _AT_A_BEST_FIT].tolist():
            fits.fail(row, _BEYOND)

    def require_within(self, samples: Samples) -> None:
        theta = samples.values[fair_sample(samples.weights, _SAMPLED), : len(self.complete.free)]
        if (
            share := np.mean(self.strictness * self.emulator.doubt(self.complete(theta)) > _IN_A_POSTERIOR)
        ) > _SHARE_BEYOND:
            raise FitError(f"{share:.0%} of {_BEYOND}")
