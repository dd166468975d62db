"""Whether a supernova table's errors and its covariance can belong together."""

from statistics import correlation

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.tables import TextTable

# The roots of Pantheon+'s diagonal are 0.7 of its table's errors, so agreement cannot be asked for.
_SMALLEST_RATIO = 0.5
_LEAST_RANK_CORRELATION = 0.75
# Leaves room for errors that are printed with two digits.
_NEARLY_ALL = 0.9


def check_included(table: TextTable, errors: Floats, matrix: Floats, rows: Booleans, name: object) -> None:
    """Refuse a total covariance whose diagonal contradicts the errors in these rows."""
    lines, errors, sd = np.array(table.lines)[rows], errors[rows], np.sqrt(np.diagonal(matrix)[rows])
    if not errors.any():
        return
    typical_error, typical_sd = np.median(errors), np.median(sd)
    if typical_sd < _SMALLEST_RATIO * typical_error:
        raise InputError(
            f"{name} gives a typical error of {typical_sd:.2g}, but {table.path} has {typical_error:.2g}. Give the "
            "total covariance, or set `add_errors = true` if this one holds only systematics."
        )
    advice = "The rows must be in the matrix's order. Use the release's table, unsorted."
    if typical_sd >= _NEARLY_ALL * typical_error:
        for row in np.flatnonzero(sd < _NEARLY_ALL**2 * errors)[:1]:
            raise InputError(
                f"{table.path}, line {lines[row]}: the error is {errors[row]:.3g}, but {name} gives that row "
                f"only {sd[row]:.3g}. {advice}"
            )
    elif (
        errors.min() < _NEARLY_ALL * errors.max() and (found := _rank_correlation(errors, sd)) < _LEAST_RANK_CORRELATION
    ):
        raise InputError(
            f"The errors in {table.path} do not follow the diagonal of {name}: their rank correlation is "
            f"{found:.2f}. {advice}"
        )


def check_left_out(table: TextTable, errors: Floats, matrix: Floats, name: object) -> None:
    """Refuse a matrix of systematics that holds the errors already: it stays a covariance when they are taken out."""
    variances = _NEARLY_ALL * errors**2
    if not errors.all() or (np.diagonal(matrix) < variances).any():
        return
    if np.linalg.eigvalsh(matrix - np.diag(variances))[0] >= 0:
        raise InputError(
            f"{name} seems to hold the errors of {table.path} already, which would then count twice. "
            "Set `add_errors = false`, or `add_errors = true` if it holds only systematics."
        )


def _rank_correlation(first: Floats, second: Floats) -> float:
    if not np.ptp(second):
        return 0.0
    return correlation(*(np.searchsorted(np.sort(each), each).tolist() for each in (first, second)))
