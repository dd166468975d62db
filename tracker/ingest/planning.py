"""The record of an ingested run."""

from typing import Any

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.digests import digest
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.parameters import checked_name
from covertrack.tracker.ingest.measured import Measured
from covertrack.tracker.records.fits import Region, standard_regions
from covertrack.tracker.records.runs import RunPlan, Source, Truths

# Raise this whenever a change would alter a mock's summary, so that old and new ones never mix.
METHOD_VERSION = 1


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
    settings = {key: value for key, value in settings.items() if value} | {"truths": mode}
    settings |= {f"derived.{key}": str(each) for key, each in measured.derived.rules.items()}
    settings |= {f"truth.{key}": value for key, value in (truth or {}).items()}
    return RunPlan(
        experiment=experiment,
        scenario=scenario,
        identity=digest(METHOD_VERSION, experiment, scenario, source, regions, settings),
        source=source,
        parameters=measured.parameters,
        regions=regions,
        truths=mode,
        truth=truth,
        truths_from_fitted_prior=from_prior,
        settings=settings,
    )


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
