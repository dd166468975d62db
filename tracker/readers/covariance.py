"""The ways a covariance is laid out in a file, and what makes one valid."""

import math

import numpy as np

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.arrays import check_finite

# As a correlation. Printing five digits, or inverting in single precision, stays below this.
ASYMMETRY_FROM_ROUNDING = 2e-4


def check_covariance(matrix: Floats, name: object) -> Floats:
    """Refuse a matrix that is no covariance, and return it exactly symmetric.

    Every test is made on the correlations, so the units do not matter.
    """
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise InputError(f"{name} has shape {matrix.shape}, but a covariance must be square.")
    limits.DATA_POINTS.check(len(matrix), name)
    check_finite(matrix, name)
    variances = np.diagonal(matrix)
    if (variances <= 0).any():
        row = int(np.argmax(variances <= 0))
        raise InputError(
            f"{name} is not positive definite: diagonal entry {row + 1}, counted from 1, is "
            f"{variances[row]:g}. Every variance must be above zero."
        )
    scales = 1 / np.sqrt(variances)
    correlation = matrix * scales * scales[:, None]
    asymmetry = np.abs(correlation - correlation.T)
    if asymmetry.max() > ASYMMETRY_FROM_ROUNDING:
        i, j = np.unravel_index(np.argmax(asymmetry), matrix.shape)
        raise InputError(
            f"{name} is not symmetric: entry ({i + 1}, {j + 1}), counted from 1, is {matrix[i, j]:g} but "
            f"({j + 1}, {i + 1}) is {matrix[j, i]:g}. Check how the matrix was written."
        )
    if not _is_positive_definite(correlation):
        raise InputError(
            f"{name} is not positive definite, from row {_first_bad_row(correlation)} on (counted from 1). "
            "Look for repeated data points, too few printed digits, or fewer simulations than data points."
        )
    return (matrix + matrix.T) / 2


def _is_positive_definite(correlation: Floats) -> bool:
    try:
        pivots = np.diagonal(np.linalg.cholesky(correlation)) ** 2
    except np.linalg.LinAlgError:
        return False
    # Rounding can leave a singular matrix with a pivot just above zero.
    return bool(pivots.min() > 4 * len(correlation) * np.finfo(float).eps)


def _first_bad_row(correlation: Floats) -> int:
    good, bad = 1, len(correlation)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if _is_positive_definite(correlation[:middle, :middle]) else (good, middle)
    return bad


def square_matrix(rows: Floats, size: int | None, name: object) -> Floats:
    """The matrix that a file's rows spell: dense, `i j value`, or one number a line."""
    n_rows, width = rows.shape
    if width == 3 and _are_indices(rows[:, :2]) and (n_rows != 3 or _are_triples(rows, size, name)):
        return _from_triples(rows, name)
    if n_rows == width:
        return rows
    if 1 in rows.shape:
        return _from_list(rows.ravel(), name)
    raise InputError(
        f"{name} has {n_rows} rows of {width} numbers. A covariance is a square table, rows of "
        "'i j value' with whole i and j, or its size followed by one number a line."
    )


def _are_indices(pairs: Floats) -> bool:
    return bool((pairs >= 0).all() and (pairs == np.floor(pairs)).all())


def _are_triples(rows: Floats, size: int | None, name: object) -> bool:
    """Decide for three rows of three that start with whole numbers.

    As `i j value` they must list a diagonal of three or a triangle of two, and only the triangle can
    also be a valid dense matrix.
    """
    first = min(rows[:, :2].min(), 1)
    listed = sorted(np.sort(rows[:, :2] - first, axis=1).tolist())
    if listed != [[0, 0], [0, 1], [1, 1]]:
        return bool(listed == [[0, 0], [1, 1], [2, 2]])
    if size is None and np.array_equal(rows, rows.T):
        raise InputError(f"{name} could be a 3 x 3 matrix, or rows of 'i j value'. Save it as a .npy file.")
    return size != 3 or not np.array_equal(rows, rows.T)


def _from_triples(rows: Floats, name: object) -> Floats:
    first = min(int(rows[:, :2].min()), 1)
    size = int(rows[:, :2].max()) + 1 - first
    limits.DATA_POINTS.check(size, name)
    i, j = (rows[:, :2].astype(np.int64) - first).T
    values = rows[:, 2]
    absent = np.flatnonzero(np.bincount(i[i == j], minlength=size) == 0) + first
    if absent.size:
        raise InputError(f"{name} has no row '{absent[0]} {absent[0]} value'. Every variance is needed.")
    matrix = np.zeros((size, size))
    matrix[i, j] = values
    if (clashes := np.flatnonzero(matrix[i, j] != values)).size:
        k = clashes[0]
        raise InputError(f"{name} gives two values for '{i[k] + first} {j[k] + first}'. Keep one.")
    if (i <= j).all() or (i >= j).all():
        matrix[j, i] = values
    return matrix


def _from_list(values: Floats, name: object) -> Floats:
    size = math.isqrt(len(values) - 1)
    if values[0] == size and size**2 == len(values) - 1:
        return values[1:].reshape(size, size)
    raise InputError(
        f"{name} is a list of {len(values):,} numbers that starts with {values[0]:g}. Such a covariance "
        "starts with its size N, and N x N numbers follow. For variances alone, write rows of 'i i variance'."
    )
