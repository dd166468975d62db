"""A stored run as the analysis sees it: its prior, its fixed values, its posterior, and what it supports."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from covertrack.analysis.levels import PUBLISHED_LEVELS
from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.errors import InputError
from covertrack.tracker.expressions import Expression
from covertrack.tracker.inference.joint_normal import JointNormal
from covertrack.tracker.inference.priors import Distribution, Normal, distribution_of
from covertrack.tracker.records.emulation import emulator_obstacle
from covertrack.tracker.records.fits import Region
from covertrack.tracker.records.measurements import Assessment
from covertrack.tracker.records.posterior import Posterior, has_many_pairs
from covertrack.tracker.records.ranges import joined
from covertrack.tracker.records.runs import Run
from covertrack.tracker.records.simulations import Simulations
from covertrack.tracker.store.arrays import load_posterior
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.fits import StoredFits, fitted_numbers, load_fits
from covertrack.tracker.store.runs import RunLike
from covertrack.tracker.store.simulations import load_simulations, set_of

RunsLike = RunLike | Iterable[RunLike]
CREDIBILITY_FIELDS = ("tail", "resolution")
_MOST_OUTLIERS_TOLD = 3
_VALUES_PER_BLOCK = 2**21
# The metrics that hold the truths of derived parameters, where all simulations share them.
DERIVED_TRUTH = "truth/"
_MODEL_TABLES = ("priors", "correlated_priors", "fixed", "constraints")
_SIMULATION_TABLES = ("simulations", "truth", "systematic", "noise")


@dataclass(frozen=True, kw_only=True)
class StoredRun(Run):
    """A run, and the store that holds it. Its methods read the store each time.

    Attributes
    ----------
    is_recorded
        Whether the store holds its ``assessment``, and so a measurement by today's rules.
    shrinks
        Whether the user asked for levels to be lowered where contours over-cover.
    """

    store: Store = field(repr=False, compare=False)
    assessment: Assessment = field(default_factory=Assessment)
    is_recorded: bool = False
    shrinks: bool = False

    @classmethod
    def of(cls, store: Store, run: Run) -> Self:
        return cls(**{each.name: getattr(run, each.name) for each in fields(Run)}, store=store)

    @property
    def is_measurable(self) -> bool:
        return bool(self.n and self.regions)

    @cached_property
    def has_many_marginals(self) -> bool:
        return has_many_pairs(self.regions)

    @cached_property
    def extras(self) -> tuple[Region, ...]:
        """The derived parameters that are measured alone, beside the marginals of others."""
        paired = {name for region in self.regions if len(region) > 1 for name in region}
        alone = tuple((name,) for name in self.derived if name not in paired)
        return alone if len(alone) < len(self.regions) else ()

    @property
    def is_one_figure(self) -> bool:
        """Whether its first marginal holds all that it measures, but for its `extras`."""
        return len(self.regions) - len(self.extras) <= 3

    @property
    def whole_truth(self) -> dict[str, float]:
        """Its one truth, if it has one, with that of the derived parameters."""
        derived = {name: self.metrics[key] for name in self.derived if (key := DERIVED_TRUTH + name) in self.metrics}
        return self.truth | derived if self.truth else {}

    @property
    def has_one_calibration(self) -> bool:
        """Whether one corrected level can serve all its simulations. Over chosen truths it would serve none."""
        return self.truths in ("fixed", "prior")

    @property
    def has_priors(self) -> bool:
        """Whether the priors and the likelihood of its fits are on record, which they are if covertrack made them."""
        return self.source not in ("pipeline", "chains", "arrays")

    @property
    def has_our_noise(self) -> bool:
        """Whether covertrack drew its simulations, which are then independent."""
        return bool(self.specification) and not {"simulations.file", "simulations.simulator"} & self.settings.keys()

    @property
    def is_sampled(self) -> bool:
        return self.source != "lattice"

    @property
    def fixed(self) -> dict[str, float]:
        return {key.removeprefix("fixed."): value for key, value in self.settings.items() if key.startswith("fixed.")}

    @property
    def priors(self) -> dict[str, Distribution]:
        """Those in its experiment file. A pipeline has its own as well, and an ingested run has no file.

        Each of the `correlated` ones is given as its marginal.
        """
        tables: dict[str, dict[str, Any]] = {}
        for key, value in self.settings.items():
            if key.startswith("priors."):
                name, _, inner = key.removeprefix("priors.").rpartition(".")
                tables.setdefault(name, {})[inner] = value
        priors = {name: distribution_of(table) for name, table in tables.items()}
        priors |= {name: Normal(*each) for name, each in self.correlated.marginals.items()}
        return {name: priors[name] for name in self.parameters if name in priors}

    @property
    def correlated(self) -> JointNormal:
        """The prior of the free parameters that have theirs from ``correlated_priors``."""
        names, mean, covariance = (self.settings.get(f"correlated_priors.{each.name}") for each in fields(JointNormal))
        return (
            JointNormal(tuple(names), np.array(mean), np.array(covariance)).given(self.fixed)
            if names
            else JointNormal()
        )

    @property
    def constraints(self) -> tuple[Expression, ...]:
        return tuple(map(Expression, self.settings.get("constraints") or ()))

    @property
    def model(self) -> tuple[Any, ...]:
        """Equal for two runs that differ at most in their likelihoods and simulations."""
        correlation = self.correlated.correlation_among(self.parameters)
        return self.priors, None if correlation is None else correlation.tolist(), self.fixed, self.constraints

    @property
    def likelihood_settings(self) -> dict[str, Any]:
        others = (*_MODEL_TABLES, *_SIMULATION_TABLES, "measure", "derived")
        return {key: value for key, value in self.settings.items() if key.partition(".")[0] not in others}

    @property
    def likelihood_scale(self) -> str | None:
        """Equal for runs whose likelihoods are normalised alike; None where that is unknown."""
        if (function := self.settings.get("likelihood.function")) is None:
            return "a density of the data" if self.has_priors else None
        # A function that is not in a file is known only by its name.
        return self.inputs.get(function, f"{function} in {self.experiment}")

    def at_worst(self, region: Region, level: float) -> float | None:
        """A marginal's lowest coverage over the truths, where they vary, it was mapped and the level is published."""
        if not self.assessment.at_worst or level not in PUBLISHED_LEVELS:
            return None
        own = self.assessment.at_worst[self.regions.index(region)]
        return own[PUBLISHED_LEVELS.index(level)] if own else None

    def prior_bounds(self, names: Sequence[str]) -> Floats:
        """Shape (k, 2); infinite where the prior has no limit or is not known."""
        limits = {name: (each.low, each.high) for name, each in self.priors.items()}
        return np.array([limits.get(name, (-np.inf, np.inf)) for name in names], dtype=float).reshape(-1, 2)

    def prior_allows(self, names: Sequence[str], points: Floats, constant: Mapping[str, float]) -> Booleans:
        """Of points (n, k), beside the values of other parameters."""
        low, high = self.prior_bounds(names).T
        allowed = np.asarray(((points >= low) & (points <= high)).all(axis=1))
        values = {**constant, **dict(zip(names, points.T, strict=True)), **self.fixed}
        for expression in self.constraints:
            if set(expression.names) <= values.keys():
                allowed &= expression(values)
        return allowed

    def posterior(self) -> Posterior | None:
        if (posterior := load_posterior(self.store, self)) is None or posterior.deferred is None:
            return posterior
        from covertrack.tracker.inference.samples.summary import with_deferred

        return with_deferred(posterior)

    def required_posterior(self) -> Posterior:
        if (posterior := self.posterior()) is None:
            raise InputError(
                f"{self.title} has no posterior of observed data. "
                "Give data.observed in its file, or --observed to `ingest`."
            )
        return posterior

    def require_fits(self) -> None:
        self.region_of()
        if not self.n:
            fix = "Add a [simulations] table to its file" if self.truths == "none" else "Run its file again"
            raise InputError(f"{self.title} has no fitted simulations, so there is no coverage to measure. {fix}.")

    def require_sound_mocks(self) -> None:
        if self.assessment.obstacle:
            raise InputError(f"{self.title}: {self.assessment.obstacle}")

    def fits(self, names: Sequence[str] = CREDIBILITY_FIELDS) -> StoredFits:
        """Some fields of the fits whose coverage is to be measured."""
        self.require_fits()
        return load_fits(self.store, self, names)

    def simulation_numbers(self) -> Integers:
        """Those that it has fitted."""
        spans = joined(fitted_numbers(self.store, self))
        return np.concatenate([np.arange(span.start, span.stop) for span in spans])

    def simulation_blocks(self) -> Iterator[Simulations]:
        """Those that it has fitted, a few megabytes at a time."""
        assert self.simulation_set_id is not None
        step = max(1, _VALUES_PER_BLOCK // set_of(self.store, self).n_data)
        for span in joined(fitted_numbers(self.store, self)):
            for start in span[::step]:
                yield load_simulations(self.store, self.simulation_set_id, range(start, min(start + step, span.stop)))


def cautions_about(runs: Iterable[StoredRun | None]) -> list[str]:
    """What leads any result about these runs' observed data."""
    known = [run for run in runs if run is not None]
    outliers = [f"{run.title}: {run.assessment.outlier}" for run in known if run.assessment.outlier]
    if (others := len(outliers) - _MOST_OUTLIERS_TOLD) > 1:
        outliers[_MOST_OUTLIERS_TOLD:] = [f"The observed data are an outlier in {others} more runs too."]
    doubted = [f"{run.title}: {obstacle}" for run in known if (obstacle := emulator_obstacle(run.metrics))]
    return (
        doubted[:_MOST_OUTLIERS_TOLD]
        + outliers
        + [f"{run.title} is superseded: its inputs have changed." for run in known if not run.current]
    )
