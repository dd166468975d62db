"""What the analysis finds, as it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.records.fits import Region


@dataclass(frozen=True)
class Curve:
    """The calibration of one marginal. Every array has one entry for each level.

    Attributes
    ----------
    covered
        Simulations whose contour holds the truth. Failed fits count as misses.
    lower, upper
        The Clopper-Pearson interval of the coverage.
    corrected, guaranteed
        The credibility to draw so as to cover the level; NaN where there is none.
    """

    parameters: Region
    n: int
    n_failed: int
    levels: Floats
    covered: Integers
    lower: Floats
    upper: Floats
    corrected: Floats
    guaranteed: Floats

    @property
    def coverage(self) -> Floats:
        return self.covered / self.n


@dataclass(frozen=True)
class Measurement:
    """A run's calibration, from the fits that it held at the time.

    Attributes
    ----------
    verdict, explanation
        One judgement of all curves together, and its reason in words.
    """

    curves: tuple[Curve, ...]
    confidence: float
    verdict: str
    explanation: str


@dataclass(frozen=True)
class Assessment:
    """What must be said of a run beside its curves. Each text is empty where there is nothing to say.

    Attributes
    ----------
    obstacle
        Why its mocks can give no verdict and no correction.
    outlier
        How the observed data differ from the simulations.
    misfits, is_correctable
        Whether the model fails to fit those data, and whether the simulations may still correct their regions.
    remarks
        On the cause of a verdict, and on what the posteriors learn.
    at_worst
        Where truths vary: each marginal's lowest coverage, at the published levels.
    """

    obstacle: str = ""
    outlier: str = ""
    misfits: bool = False
    is_correctable: bool = True
    remarks: Sequence[str] = ()
    at_worst: Sequence[Sequence[float]] = ()


# For each marginal and simulation, the position of the first level that holds the truth.
FirstHits = NDArray[np.uint8]


@dataclass(frozen=True)
class Finding:
    """Any other result: a Bayes factor, a forecast, a check. The same kind, runs and inputs stand once.

    Attributes
    ----------
    inputs, values
        Plain JSON data. Say the method and the error in ``values``.
    metrics
        The few numbers to sort by and show in MLflow.
    """

    kind: str
    title: str
    inputs: dict[str, Any]
    values: dict[str, Any]
    metrics: dict[str, float] = field(default_factory=dict)
    run_ids: tuple[int, ...] = ()


# The kind of finding that says how Neyman regions fared on fresh simulations.
NEYMAN_CHECK = "neyman check"
SHIFTS = "shifts"
# What leads a finding whose runs an edit has replaced.
SUPERSEDED = "Superseded: the inputs of a run that this rests on have changed."
