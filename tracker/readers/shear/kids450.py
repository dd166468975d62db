"""The ``kidsdata`` folder of KiDS-450 (Hildebrandt et al. 2017; Joudaki et al. 2017)."""

import re
from contextlib import suppress
from itertools import combinations_with_replacement, product
from pathlib import Path

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.readers.shear.survey import RedshiftBin, ShearSurvey
from covertrack.tracker.readers.tables import read_covariance, read_matrix, read_vector

DATA = "xipmcut_kids_blind1.dat"
COVARIANCE = "xipmcutcov_kids_analytic_inc_m_blind1.dat"
SELECTION = "xipm_kids4tom_selectsj.dat"
BOOTSTRAPS = "hendriknz"

_N_BINS = 4
# The edges and centres of nine logarithmic bins, in turn.
_MARKS = np.geomspace(0.5, 300, 19)
_ANGLES = _MARKS[1::2]


def read_kids450(folder: Path) -> ShearSurvey:
    """The release, with the mean of its bootstraps as n(z)."""
    for name in (DATA, COVARIANCE, SELECTION, BOOTSTRAPS):
        if not (folder / name).exists():
            raise InputError(
                f"{folder} has no {name}. A release is KiDS-450's kidsdata folder "
                "(covertrack fetch kids450), a two-point FITS file or a SACC file."
            )
    uncut = list(product(combinations_with_replacement(range(_N_BINS), 2), (False, True), _ANGLES))
    selection = read_vector(folder / SELECTION, 2)
    observed = read_vector(folder / DATA, 2)
    if len(selection) != len(uncut) or not np.isin(selection, (0, 1)).all():
        raise InputError(f"{folder / SELECTION}: column 2 must hold {len(uncut)} values, each 0 or 1.")
    if selection.sum() != len(observed):
        raise InputError(
            f"{folder / SELECTION} keeps {selection.sum():.0f} points, but {DATA} has {len(observed)}. "
            "Restore the release's files, and choose scales with the model's cuts."
        )
    pairs, is_minus, angles = (np.array(column)[selection == 1] for column in zip(*uncut, strict=True))
    bins = tuple(_read_bin(folder / BOOTSTRAPS, number) for number in range(1, _N_BINS + 1))
    covariance = read_covariance(folder / COVARIANCE, len(observed))
    edges = np.outer(angles, _MARKS[[0, 2]] / _MARKS[1])
    return ShearSurvey(is_minus, pairs, angles, edges, covariance, observed, bins)


def _read_bin(folder: Path, number: int) -> RedshiftBin:
    pattern = re.compile(rf"nz_z{number}_kids_boot(\d+)\.dat")
    found = {int(match[1]): path for path in folder.iterdir() if (match := pattern.fullmatch(path.name))}
    missing = min(set(range(len(found) + 1)) - set(found))
    if not found or missing < len(found):
        raise InputError(f"{folder} has no nz_z{number}_kids_boot{missing}.dat. Unpack the release again.")
    tables = _read_alike([found[index] for index in range(len(found))])
    z: Floats = tables[0][:, 0]
    for index, table in enumerate(tables):
        if table.shape != (len(z), 2) or (table[:, 0] != z).any():
            raise InputError(f"{found[index]} must have two columns, z and n(z), at the redshifts of {found[0].name}.")
    bootstraps = np.array(tables)[:, :, 1]
    return RedshiftBin(z, bootstraps.mean(axis=0), bootstraps).checked(f"{folder}, bin {number}").closed()


def _read_alike(paths: list[Path]) -> list[Floats]:
    """Many small tables. Files as released are parsed in one call, which is ten times quicker."""
    texts = [path.read_bytes() for path in paths]
    lengths = {text.count(b"\n") for text in texts}
    with suppress(ValueError):
        rows = np.loadtxt(b"".join(texts).splitlines(), ndmin=2)
        if len(lengths) == 1 and len(rows) == len(paths) * lengths.pop() and np.isfinite(rows).all():
            return np.split(rows, len(paths))
    return [read_matrix(path) for path in paths]
