"""The record of an ingested run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.parameters import checked_name
from covertrack.tracker.ingest.measured import Measured
from covertrack.tracker.records.fits import Region, standard_regions
from covertrack.tracker.records.runs import Run, RunPlan, Source, Truths

# Raise this whenever a change would alter a mock's summary, so that old and new ones never mix.
METHOD_VERSION = 3


def plan_of(
    name: str,
    source: Source,
    measured: Measured,
    truths: Floats,
    from_prior: bool,
    joint: Region,
    settings: dict[str, Any],
) -> RunPlan:
    """``truths`` are all that are known, and ``joint`` names the joint posterior if it is measured."""
    experiment, scenario = _split(name)
    mode = truth_mode(truths, from_prior)
    truth = dict(zip(measured.parameters, truths[0].tolist(), strict=True)) if mode == "fixed" else None
    # The joint posterior of one or two parameters is among the marginals already.
    regions = (*([joint] if len(joint) > 2 else []), *standard_regions(measured.parameters, joint=False))
    settings = {key: value for key, value in settings.items() if value not in (None, [])} | {"truths": mode}
    settings |= {f"derived.{key}": str(each) for key, each in measured.derived.rules.items()}
    settings |= {f"truth.{key}": value for key, value in (truth or {}).items()}
    return RunPlan(
        experiment=experiment,
        scenario=scenario,
        identity=_identity(experiment, scenario, source, regions, settings),
        source=source,
        parameters=measured.parameters,
        regions=regions,
        truths=mode,
        truth=truth,
        truths_from_fitted_prior=from_prior,
        settings=settings,
    )


def _identity(
    experiment: str, scenario: str, source: Source, regions: Sequence[Region], settings: dict[str, Any]
) -> str:
    return digest(METHOD_VERSION, experiment, scenario, source, regions, settings)


def is_of_another_method(run: Run) -> bool:
    """Whether another version of covertrack ingested it, as its identity then does not follow from its settings."""
    settings = {key: value for key, value in run.settings.items() if key != "observed"}
    identity = _identity(run.experiment, run.scenario, run.source, run.regions, settings)
    return run.source in ("chains", "arrays") and not run.identity.startswith(identity)


def truth_mode(truths: Floats, from_prior: bool) -> Truths:
    varies = bool(np.ptp(truths, axis=0).any())
    if from_prior and not varies and len(truths) > 1:
        raise InputError("Every mock has the same truth, so the truths were not drawn from the prior.")
    return "prior" if from_prior else "list" if varies else "fixed"


def _split(name: str) -> tuple[str, str]:
    experiment, _, scenario = name.partition("/")
    try:
        names = checked_name(experiment), checked_name(scenario or "default")
    except ValueError as error:
        raise InputError(f"Name the run as EXPERIMENT/SCENARIO: {error}.") from error
    if experiment.isdecimal():
        raise InputError(f"'{experiment}' would be taken for a run's number. Name the run as EXPERIMENT/SCENARIO.")
    return names
