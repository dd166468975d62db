"""Which parameters and marginals a scenario measures."""

import numpy as np

from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.inference.derived import Derived
from covertrack.tracker.inference.measures import Measures, probes
from covertrack.tracker.inference.priors import Prior


def measures_of(setup: Setup, prior: Prior, derived: Derived) -> Measures:
    """Those that ``measure`` names. By default, each parameter that is no nuisance, and each derived one alone."""
    experiment, named = setup.experiment, setup.experiment.measure
    paired = named or [name for name, each in experiment.parameters.items() if not each.nuisance]
    if not prior.parameters:
        return Measures((), ())
    wanted = derived.only(name for name in derived.rules if not named or name in named).computed_by(None)
    values = wanted(dict(zip(prior.parameters, probes(prior).T, strict=True))) if wanted.rules else {}
    alone = [name for name, each in values.items() if np.isfinite(each).all()]
    if named and (undefined := [name for name in values if name not in alone]):
        raise InputError(
            f"measure: {undefined[0]} is not a finite number everywhere in the prior. "
            "Narrow the priors, or add a constraint."
        )
    if experiment.pipeline and not named:
        # A pipeline need not return its nuisance parameters.
        alone = [name for name in alone if set(derived.rules[name].names) <= set(paired)]
    measures = Measures.of(prior, derived, paired, alone, joint=experiment.pipeline is None)
    for name, each in values.items():
        if named and name not in measures.measured and not np.allclose(each, each[0], rtol=1e-9, atol=0):
            raise InputError(f"measure: {name} changes only in steps, so it has no intervals. Leave it out.")
    return measures
