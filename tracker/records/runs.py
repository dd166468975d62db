"""A run: one scenario of an experiment, fitted to one set of simulations."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.records.fits import Region

State = Literal["running", "interrupted", "failed", "partial", "complete"]
Source = Literal["lattice", "sampler", "pipeline", "chains", "arrays"]
Truths = Literal["none", "fixed", "prior", "spread", "list"]
# The setting ``truth.NAME`` of a parameter that each simulation draws for itself, beside others that have truths.
DRAWN = "drawn from its prior"


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """All that is known of a run before it starts.

    Attributes
    ----------
    identity
        A digest of everything that its numbers depend on. An edited input changes it.
    position
        The scenario's place in its file. Runs are compared with the first.
    parameters, regions
        The free parameters, and the marginals that are measured, the widest first.
    truths, truth
        How the truths vary, and where they are fixed, the values of those that are not `drawn`.
    truths_from_fitted_prior
        Whether SBC and TARP apply.
    settings
        Every setting in force, under dotted keys such as ``bias.sigma``.
    specification
        The experiment file's content with its defaults filled in, from which the run can be repeated.
    inputs
        SHA-256 of each input file, by path.
    observed_identity
        A digest of the observed data as fitted. Evidences compare only where it is the same.
    labels
        How figures write each parameter, where the user said.
    notes
        What a reader of the results should know.
    """

    experiment: str
    scenario: str
    identity: str
    source: Source
    parameters: tuple[str, ...]
    regions: tuple[Region, ...]
    truths: Truths
    position: int = 0
    truth: dict[str, float] | None = None
    truths_from_fitted_prior: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    specification: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    observed_identity: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.experiment}/{self.scenario}"

    @property
    def measured(self) -> tuple[str, ...]:
        return tuple(region[0] for region in self.regions if len(region) == 1)

    @property
    def derived(self) -> tuple[str, ...]:
        """The measured parameters that are not free in its fits, but follow from those that are."""
        return tuple(name for name in self.measured if name not in self.parameters)

    @property
    def drawn(self) -> tuple[str, ...]:
        """The unmeasured parameters that have no truth. Their scatter is part of the noise."""
        return tuple(key.removeprefix("truth.") for key, value in self.settings.items() if value == DRAWN)

    @property
    def widest_drawn(self) -> Region:
        return next((each for each in self.regions if len(each) <= 2), None) or self.region_of()

    def region_of(self, parameters: Sequence[str] | None = None) -> Region:
        """Its marginal of these parameters, in any order; by default its widest."""
        if not self.regions:
            raise InputError(f"{self.name} has no free parameter, so it has no contours.")
        if parameters is None:
            return self.regions[0]
        wanted = {parameters} if isinstance(parameters, str) else set(parameters)
        for region in self.regions:
            if set(region) == wanted:
                return region
        for name in sorted(wanted - set(self.measured)):
            raise InputError(f"{self.name} does not measure '{name}'. {suggestion(name, self.measured)}")
        if len(wanted) == 2:
            raise InputError(
                f"{self.name} measures {' and '.join(parameters)} only alone. For their contour, list both in "
                "`measure` and run it again. Two that follow from each other have none."
            )
        raise InputError(f"{self.name} has no marginal of {len(wanted)} parameters. Name one or two.")


@dataclass(frozen=True, kw_only=True)
class Run(RunPlan):
    """A stored run.

    Attributes
    ----------
    current
        Whether its name refers to it. A run that an edit has superseded is reached by its ``id``.
    n, n_failed, n_requested
        Fits stored, those among them that failed, and how many were asked for.
    error
        Why it stopped, if its state is "failed".
    verdict
        That of its coverage measurement, once all its fits have been measured.
    """

    id: int
    state: State
    current: bool
    simulation_set_id: int | None
    n: int
    n_failed: int
    n_requested: int
    created: str
    versions: dict[str, str]
    error: str | None
    verdict: str | None
    note: str
    tags: dict[str, str]
    metrics: dict[str, float]

    @property
    def title(self) -> str:
        """A name that tells it from the run that superseded it."""
        return self.name if self.current else f"{self.name} (run {self.id})"
