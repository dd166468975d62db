"""Samples from the arrays that users hold in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.markov.settling import without_burn_in
from covertrack.tracker.records.posterior import Samples


def numbers(values: Any, what: str) -> Floats:
    """Anything that NumPy can read as real numbers, a tensor included."""
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} cannot be read as an array of numbers: {error}") from error


def samples_from(values: Any, names: Sequence[str], weights: Any = None, log_posterior: Any = None) -> Samples:
    """From an array of shape (n, n_names), or from a dictionary or data frame with a column for each name."""
    if isinstance(values, Samples):
        return values
    if isinstance(values, Mapping) or hasattr(values, "columns"):
        names = [name for name in names if name in values]
        columns = [numbers(values[name], f"The samples of '{name}'").ravel() for name in names]
        if len({len(column) for column in columns}) != 1:
            raise InputError("The samples must hold columns of one length, named as the parameters are.")
        values = np.column_stack(columns)
    table = numbers(values, "The samples")
    table = table[:, None] if table.ndim == 1 and len(names) == 1 else table
    if table.shape[1:] != (len(names),):
        raise InputError(
            f"The samples have shape {table.shape}. Give one row for each sample and "
            f"one column for each of {', '.join(names)}."
        )
    weights = np.ones(len(table)) if weights is None else _per_sample(weights, "weights", len(table))
    heights = None if log_posterior is None else _per_sample(log_posterior, "log posteriors", len(table))
    return Samples(tuple(names), table, weights, log_posterior=heights)


def settled_samples(
    values: Any, names: Sequence[str], weights: Any, log_posterior: Any, burn_in: float | None
) -> Samples:
    """As `samples_from`, without burn-in. That of a chain which `read_chain` gave is not looked for again."""
    samples = samples_from(values, names, weights, log_posterior)
    return samples if samples is values and not burn_in else without_burn_in(samples, burn_in)


def _per_sample(values: Any, what: str, n: int) -> Floats:
    column = numbers(values, f"The {what}")
    if column.shape != (n,):
        raise InputError(f"There are {n} samples, but their {what} have shape {column.shape}. Give one for each.")
    return column
