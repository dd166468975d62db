"""A survey given by its errors alone."""

from collections.abc import Sequence

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, check_between


def covariance_from(numbers: Sequence[float], names: Sequence[str], survey: str) -> Floats:
    """From the error of each named parameter and then, for two, perhaps their correlation."""
    errors, correlation = np.array(numbers[: len(names)], dtype=float), list(numbers[len(names) :])
    if not names or len(errors) < len(names) or len(correlation) > (len(names) == 2):
        extra = ", and then perhaps their correlation" if len(names) == 2 else ""
        raise InputError(f"For {survey}, give an error for each of the parameters ({', '.join(names)}){extra}.")
    check_between(f"error of {survey}", errors)
    check_between(f"correlation of {survey}", correlation or [0], -0.999999, 0.999999)
    return np.asarray(np.outer(errors, errors) * np.where(np.eye(len(names)), 1, sum(correlation)))
