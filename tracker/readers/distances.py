"""BAO measurements and supernova Hubble diagrams, in the formats that surveys publish."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from covertrack.tracker import limits
from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.covariance import check_covariance
from covertrack.tracker.readers.supernova_errors import check_included, check_left_out
from covertrack.tracker.readers.tables import (
    TextTable,
    read_arrays,
    read_covariance,
    read_square_matrix,
    read_table,
)

# Radiation is left out of the expansion, which rules out the CMB's acoustic scale.
HIGHEST_REDSHIFT = 10.0

_REDSHIFT_COLUMNS = ("zHD", "zcmb", "z", "redshift")
_MAGNITUDE_COLUMNS = ("m_b_corr", "mu", "mb")
# Pantheon, Union and DES-Y5 leave these errors out of the covariance file; Pantheon+ includes its own.
_SEPARATE_ERRORS = ("dmb", "MUERR_FINAL")
_PANTHEON_PLUS_ERRORS = ("m_b_corr_err_DIAG", "MU_SH0ES_ERR_DIAG")
_ERROR_COLUMNS = (*_SEPARATE_ERRORS, *_PANTHEON_PLUS_ERRORS, "muerr", "mu_err", "dmu")
_PANTHEON_PLUS_CUT = 0.01
# Which columns are numbers.
_BAO_LAYOUTS = ([True, True, False], [True, True, True, False])


@dataclass(frozen=True)
class Bao:
    """Measurements in file order. ``places`` names each one's file and line."""

    redshifts: Floats
    values: Floats
    quantities: tuple[str, ...]
    places: tuple[str, ...]
    covariance: Floats


@dataclass(frozen=True)
class Supernovae:
    """Standardised magnitudes, or distance moduli, with any common offset."""

    redshifts: Floats
    heliocentric: Floats
    magnitudes: Floats
    covariance: Floats


def read_bao(mean: Path, covariance: Path | None = None, skip: Collection[str] = ()) -> Bao:
    """Rows of ``z value [error] quantity``. Leaving out the quantities in ``skip`` marginalises them."""
    table = read_table(mean)
    redshift, value, error, quantity = _bao_columns(table)
    limits.DATA_POINTS.check(len(table), mean)
    if covariance is not None:
        matrix = read_covariance(covariance, len(table))
    elif error is not None:
        matrix = check_covariance(np.diag(_errors(table, error) ** 2), f"The errors in {mean}")
    else:
        raise InputError(f"{mean} has no column of errors. Give its covariance file as `covariance`.")
    quantities = table.text(quantity)
    skipped = {name.lower() for name in skip}
    kept = [row for row, quantity in enumerate(quantities) if quantity.lower() not in skipped]
    if not kept:
        raise InputError(f"`skip` leaves no row of {mean}.")
    return Bao(
        _redshifts(table, redshift, kept),
        table.numbers(value)[kept],
        tuple(quantities[row] for row in kept),
        tuple(f"{mean}, line {table.lines[row]}" for row in kept),
        matrix[np.ix_(kept, kept)],
    )


def _bao_columns(table: TextTable) -> tuple[int | str, int | str, int | str | None, int | str]:
    """Those of the redshift, value, error and quantity: by name where the header has them, or else by place."""
    if all(name in table for name in ("z", "value", "quantity")):
        return "z", "value", "error" if "error" in table else None, "quantity"
    if [table.is_numeric(column + 1) for column in range(table.width)] not in _BAO_LAYOUTS:
        raise InputError(
            f"{table.path}, line {table.lines[0]}: a BAO row is 'z value quantity' or 'z value error quantity', "
            "such as '0.51 13.59 DM_over_rs'. For another order, name those columns in a header."
        )
    return 1, 2, 3 if table.width == 4 else None, table.width


def read_supernovae(
    path: Path,
    covariance: Path | None = None,
    precision: Path | None = None,
    z_min: float | None = None,
    add_errors: bool | None = None,
) -> Supernovae:
    """A Union3, Pantheon, Pantheon+ or DES table, with the total covariance of the rows above ``z_min``.

    Parameters
    ----------
    z_min
        By default only Pantheon+ is cut, at 0.01 as in its own analysis.
    add_errors
        Whether the table's errors add to the matrix's diagonal; by default, as its release prescribes.
    """
    table = read_table(path)
    limits.DATA_POINTS.check(len(table), path)
    redshift = _column(table, _REDSHIFT_COLUMNS, "redshifts")
    magnitude = _column(table, _MAGNITUDE_COLUMNS, "magnitudes")
    if magnitude == "mb" and "x1" in table and table.numbers("x1").any():
        raise InputError(
            f"{path} has light-curve stretches (x1), so its magnitudes are not yet standardised. "
            "Give a table of corrected magnitudes, in a column named mu or m_b_corr."
        )
    if z_min is None:
        z_min = _PANTHEON_PLUS_CUT if magnitude == "m_b_corr" else -np.inf
    kept = np.flatnonzero(table.numbers(redshift) > z_min).tolist()
    if len(kept) < 2:
        raise InputError(f"{path} has fewer than two supernovae to fit. Check the table and `z_min`.")
    matrix = _total_covariance(table, covariance, precision, add_errors)
    return Supernovae(
        _redshifts(table, redshift, kept),
        _redshifts(table, "zhel" if "zhel" in table else redshift, kept),
        table.numbers(magnitude)[kept],
        matrix[np.ix_(kept, kept)],
    )


def _total_covariance(
    table: TextTable, covariance: Path | None, precision: Path | None, add_errors: bool | None
) -> Floats:
    column = next((name for name in _ERROR_COLUMNS if name in table), None)
    source = precision or covariance
    if source is None:
        return _errors_alone(table)
    if precision is not None:
        matrix = np.linalg.inv(check_covariance(_square(precision, table), precision)).astype(float)
    elif source.suffix == ".npz":
        raise InputError(f"{source}: DES publishes inverse covariances as .npz. Give it as `precision`.")
    else:
        matrix = _square(source, table)
        if add_errors is None and (add_errors := _errors_are_separate(table, column)):
            check_left_out(table, _table_errors(table), matrix, source)
    if add_errors:
        return check_covariance(matrix + np.diag(_table_errors(table) ** 2), source)
    matrix = check_covariance(matrix, source)
    if column is not None:
        # Nearer by, Pantheon+ has errors from peculiar velocities in its table that its matrix leaves out.
        distant = table.numbers(_column(table, _REDSHIFT_COLUMNS, "redshifts")) > _PANTHEON_PLUS_CUT
        check_included(table, _errors(table, column), matrix, distant, source)
    return matrix


def _errors_alone(table: TextTable) -> Floats:
    if any(name in table for name in _PANTHEON_PLUS_ERRORS):
        raise InputError(
            f"{table.path} is a Pantheon+ table, whose errors are for plots only: a fit to them is biased. "
            "Give Pantheon+SH0ES_STAT+SYS.cov as `covariance`."
        )
    return check_covariance(np.diag(_table_errors(table) ** 2), f"The errors in {table.path}")


def _table_errors(table: TextTable) -> Floats:
    return _errors(table, _column(table, _ERROR_COLUMNS, "errors"))


def _errors_are_separate(table: TextTable, column: str | None) -> bool:
    if column not in (*_SEPARATE_ERRORS, *_PANTHEON_PLUS_ERRORS, None):
        raise InputError(
            f"{table.path} has errors in '{column}', which its covariance may or may not include. Set "
            "`add_errors = true` if the covariance holds only systematics, or `add_errors = false`."
        )
    return column in _SEPARATE_ERRORS


def _square(path: Path, table: TextTable) -> Floats:
    size = len(table)
    matrix = _unpack(path, size) if path.suffix == ".npz" else read_square_matrix(path)
    if len(matrix) != size:
        raise InputError(
            f"{path} is a {len(matrix)} x {len(matrix)} matrix, but {table.path} has {size} rows. "
            "Use the files of one release, uncut; `z_min` cuts both."
        )
    return matrix


def _unpack(path: Path, size: int) -> Floats:
    """DES-Dovekie's layout: the size, then the upper triangle by rows."""
    upper = np.triu_indices(size)
    packed = [values for values in read_arrays(path).values() if values.shape == upper[0].shape]
    if len(packed) != 1:
        raise InputError(
            f"{path} should hold one array of {len(upper[0]):,} numbers: the upper triangle for "
            f"{size} supernovae. Use the files of one release."
        )
    matrix = np.empty((size, size))
    matrix[upper] = matrix.T[upper] = packed[0]
    return matrix


def _column(table: TextTable, choices: tuple[str, ...], holds: str) -> str:
    for name in choices:
        if name in table:
            return name
    raise InputError(f"{table.path} has no column of {holds}. Its header must name one of: {', '.join(choices)}.")


def _errors(table: TextTable, column: int | str) -> Floats:
    errors = table.numbers(column)
    if (errors < 0).any():
        row = int(np.argmax(errors < 0))
        raise InputError(f"{table.path}, line {table.lines[row]}: the error {errors[row]:g} is negative.")
    return errors


def _redshifts(table: TextTable, column: int | str, rows: list[int]) -> Floats:
    redshifts = table.numbers(column)
    for row in rows:
        if not 0 < redshifts[row] <= HIGHEST_REDSHIFT:
            raise InputError(
                f"{table.path}, line {table.lines[row]}: the redshift {redshifts[row]:g} must be above 0 and "
                f"at most {HIGHEST_REDSHIFT:g}, since the model has no radiation. Remove the row."
            )
    return redshifts[rows]
