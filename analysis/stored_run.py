"""A stored run as the analysis sees it: its prior, its fixed values, its posterior, and what it supports."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.expressions import Expression
from covertrack.tracker.inference.priors import DISTRIBUTIONS, Distribution
from covertrack.tracker.records.posterior import Posterior
from covertrack.tracker.records.runs import Run
from covertrack.tracker.store.arrays import load_posterior
from covertrack.tracker.store.connection import Store
from covertrack.tracker.store.fits import StoredFits, load_fits
from covertrack.tracker.store.opening import StoreLike, open_store
from covertrack.tracker.store.runs import RunLike, find_run, find_runs

RunsLike = RunLike | Iterable[RunLike]
CREDIBILITY_FIELDS = ("tail", "resolution")
_MODEL_TABLES = ("priors", "fixed", "constraints")
_SIMULATION_TABLES = ("simulations", "truth", "systematic", "noise")


@dataclass(frozen=True, kw_only=True)
class StoredRun(Run):
    """A run, and the store that holds it. Its methods read the store each time."""

    store: Store = field(repr=False, compare=False)

    @classmethod
    def of(cls, store: Store, run: Run) -> Self:
        return cls(**{each.name: getattr(run, each.name) for each in fields(Run)}, store=store)

    @property
    def is_measurable(self) -> bool:
        return bool(self.n and self.regions)

    @property
    def has_one_calibration(self) -> bool:
        """Whether one corrected level can serve all its simulations. Over chosen truths it would serve none."""
        return self.truths in ("fixed", "prior")

    @property
    def has_priors(self) -> bool:
        """Whether the priors and the likelihood of its fits are on record, which they are if covertrack made them."""
        return self.source not in ("pipeline", "chains", "arrays")

    @property
    def is_sampled(self) -> bool:
        return self.source != "lattice"

    @property
    def fixed(self) -> dict[str, float]:
        return {key.removeprefix("fixed."): value for key, value in self.settings.items() if key.startswith("fixed.")}

    @property
    def priors(self) -> dict[str, Distribution]:
        """Those in its experiment file. A pipeline has its own as well, and an ingested run has no file."""
        return {
            name: distribution(*numbers)
            for name in self.parameters
            for kind, distribution in DISTRIBUTIONS.items()
            if (numbers := self.settings.get(f"priors.{name}.{kind}"))
        }

    @property
    def constraints(self) -> tuple[Expression, ...]:
        return tuple(map(Expression, self.settings.get("constraints") or ()))

    @property
    def model(self) -> tuple[Any, ...]:
        """Equal for two runs that differ at most in their likelihoods and simulations."""
        return self.priors, self.fixed, self.constraints

    @property
    def likelihood_settings(self) -> dict[str, Any]:
        others = (*_MODEL_TABLES, *_SIMULATION_TABLES)
        return {key: value for key, value in self.settings.items() if key.partition(".")[0] not in others}

    @property
    def likelihood_scale(self) -> str | None:
        """Equal for runs whose likelihoods are normalised alike; None where that is unknown."""
        if (function := self.settings.get("likelihood.function")) is None:
            return "a density of the data" if self.has_priors else None
        # A function that is not in a file is known only by its name.
        return self.inputs.get(function, f"{function} in {self.experiment}")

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
        return load_posterior(self.store, self)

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

    def fits(self, names: Sequence[str] = CREDIBILITY_FIELDS) -> StoredFits:
        """Some fields of the fits whose coverage is to be measured."""
        self.require_fits()
        return load_fits(self.store, self, names)


def stored_run(run: RunLike, store: StoreLike) -> StoredRun:
    return StoredRun.of(opened := open_store(store), find_run(opened, run))


def stored_runs(runs: RunsLike, store: StoreLike) -> list[StoredRun]:
    opened = open_store(store)
    return [StoredRun.of(opened, run) for run in find_runs(opened, runs)]
