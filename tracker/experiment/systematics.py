"""What a scenario adds to its simulations, or takes off the observed data."""

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.points import chosen, references_chosen
from covertrack.tracker.experiment.scenarios import Observed, Systematic
from covertrack.tracker.experiment.setup import Setup
from covertrack.tracker.readers.numbers import vector_of


def systematic_vector(setup: Setup, systematic: Systematic, n_data: int, given: Floats | None = None) -> Floats:
    """``given`` stands for a file."""
    if systematic.file is not None:
        given = vector_of(systematic.file, "systematic", n_data, systematic.column)
    points, columns = systematic.points or tuple(range(1, n_data + 1)), setup.columns
    if given is not None:
        shares = chosen(points, columns, n_data).astype(float)
    else:
        given = np.full(n_data, systematic.offset)
        # An offset of the measurement that others are taken from moves those the other way.
        shares = chosen(points, columns, n_data) - references_chosen(points, columns, n_data).astype(float)
    if not shares.any():
        raise InputError(
            "the systematic moves no data point. Check its points: angles are in arcmin, "
            "and an offset common to all supernovae cancels."
        )
    return np.asarray(systematic.scale * given * shares)


def other_observed(setup: Setup, settings: Observed, contamination: Floats | None) -> Floats:
    """``contamination`` is that of the scenario which it names."""
    if (observed := setup.observed) is None:
        raise InputError("'observed' changes the experiment's observed data, and it has none. Give data.observed.")
    if settings.file is not None:
        observed = vector_of(settings.file, "observed", len(observed), settings.column)
    if settings.subtract is None:
        return observed
    return observed - systematic_vector(setup, settings.subtract, len(observed), contamination)
