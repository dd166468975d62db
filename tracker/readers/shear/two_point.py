"""The two-point FITS format of DES, KiDS and HSC (github.com/joezuntz/2point)."""

import logging
import math
import re
from collections.abc import Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.readers.shear.survey import RedshiftBin, ShearSurvey

# An astropy HDU. Astropy is an extra, and has no type hints.
Extension = Any

_PLUS, _MINUS = "G+R", "G-R"
_BY_NAME = {"xip": _PLUS, "xiplus": _PLUS, "xi+": _PLUS, "xim": _MINUS, "ximinus": _MINUS, "xi-": _MINUS}
_ARCMIN = {"arcsec": 1 / 60, "arcmin": 1.0, "deg": 60.0, "rad": 10800 / math.pi}
_EDGES = ("ANGLEMIN", "ANGLEMAX")
_REALISATION = re.compile(r"(.+)_reali[sz]ation_\d+", re.IGNORECASE)

_log = logging.getLogger(__name__)


def read_two_point(path: Path, extensions: Sequence[Extension], nz: str | None) -> ShearSurvey:
    """The file's xi+ and xi-, in the order of its covariance."""
    statistics = [each for each in extensions if each.header.get("2PTDATA") or _quantity(each)]
    shear = [each for each in statistics if _quantity(each)]
    others = [each for each in statistics if not _quantity(each)]
    report_unmodelled(path, [each.name for each in others], has_shear=bool(shear))
    table = _redshift_table(path, extensions, shear, others, nz)
    covariance = _covariance_image(path, extensions)
    rows = {each.name: _covariance_rows(path, covariance, each) for each in shear}
    if len(rows) < len(shear):
        raise InputError(f"{path} has two statistics of the same name. Remove one.")
    shear.sort(key=lambda each: rows[each.name][0])
    kept = np.concatenate([rows[each.name] for each in shear])
    pairs = np.concatenate([_pairs(path, each) for each in shear])
    return ShearSurvey(
        is_minus=np.concatenate([np.full(len(each.data), _quantity(each) == _MINUS) for each in shear]),
        pairs=pairs - 1,
        angles=np.concatenate([angles_of(path, each) for each in shear]),
        edges=np.concatenate([_edges(path, each) for each in shear]),
        covariance=np.array(covariance.data[np.ix_(kept, kept)], dtype=float),
        observed=np.concatenate([column_of(path, each, "VALUE") for each in shear]),
        bins=_bins(path, extensions, table, int(pairs.max())),
    )


def report_unmodelled(path: Path, statistics: Sequence[str], has_shear: bool) -> None:
    """Say which of a file's statistics are left out, and refuse a file that has no others."""
    names = ", ".join(statistics)
    if not has_shear:
        raise InputError(
            f"{path} holds {names or 'no two-point statistic'}, but the shear model predicts xi+ and xi- "
            'only. Use the survey\'s real-space file, or give your own theory with kind = "python".'
        )
    if statistics:
        _log.warning(
            '%s: fitting xi+ and xi- only. To fit %s too, give your own theory with kind = "python".',
            path.name,
            names,
        )


def _quantity(extension: Extension) -> str | None:
    """Which of xi+ and xi- a table holds, if either."""
    if not column_names(extension):
        return None
    if named := _BY_NAME.get(extension.name.lower().replace("_", "")):
        return named
    first, second = (str(extension.header.get(key)).upper() for key in ("QUANT1", "QUANT2"))
    return first if first == second and first in (_PLUS, _MINUS) else None


def column_names(extension: Extension) -> list[str]:
    header = extension.header
    return [str(header.get(f"TTYPE{n + 1}")).upper() for n in range(header.get("TFIELDS", 0))]


def column_of(path: Path, extension: Extension, name: str) -> Floats:
    if name not in column_names(extension):
        raise InputError(
            f"{path}, extension {extension.name}, needs a column {name}. It has {', '.join(column_names(extension))}."
        )
    return np.array(extension.data[name], dtype=float).reshape(len(extension.data))


def _pairs(path: Path, extension: Extension) -> Integers:
    pairs = np.column_stack([column_of(path, extension, name) for name in ("BIN1", "BIN2")])
    if not ((pairs >= 1) & (pairs < 1000) & (pairs == pairs.round())).all():
        raise InputError(f"{path}, extension {extension.name}: BIN1 and BIN2 must count the bins from 1.")
    return np.sort(pairs, axis=1).astype(np.int64)


def _edges(path: Path, extension: Extension) -> Floats:
    if not set(_EDGES) <= set(column_names(extension)):
        return np.full((len(extension.data), 2), np.nan)
    return np.column_stack([angles_of(path, extension, name) for name in _EDGES])


def angles_of(path: Path, extension: Extension, column: str = "ANG") -> Floats:
    """In arcmin. A column with no unit has that of ANG."""
    angles = column_of(path, extension, column)
    card, shared = (f"TUNIT{column_names(extension).index(name) + 1}" for name in (column, "ANG"))
    unit = str(extension.header.get(card) or extension.header.get(shared, "")).strip().lower()
    for name, arcmin in _ARCMIN.items():
        if unit.startswith(name):
            return angles * arcmin
    raise InputError(
        f"{path}, extension {extension.name}: the unit of {column} is {repr(unit) if unit else 'not given'}. "
        f"Set {card} in its header to one of {', '.join(_ARCMIN)}."
    )


def _covariance_image(path: Path, extensions: Sequence[Extension]) -> Extension:
    found = [each for each in extensions if each.name.upper() == "COVMAT"]
    found = found or [each for each in extensions if each.header.get("COVDATA")]
    if len(found) != 1:
        raise InputError(f"{path} has {len(found)} covariances. It needs one, in an extension named COVMAT.")
    shape = np.shape(found[0].data)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InputError(f"{path}, extension {found[0].name}, must be a square image, but has shape {shape}.")
    return found[0]


def _covariance_rows(path: Path, covariance: Extension, statistic: Extension) -> Integers:
    header, size = covariance.header, len(covariance.data)
    blocks = takewhile(lambda n: f"NAME_{n}" in header, count())
    starts = {str(header[f"NAME_{n}"]).lower(): int(header[f"STRT_{n}"]) for n in blocks}
    if statistic.name.lower() not in starts:
        raise InputError(
            f"{path}: the header of {covariance.name} does not say where {statistic.name} starts. "
            f"Give it a NAME_n and STRT_n card; it names {', '.join(starts) or 'nothing'}."
        )
    start = starts[statistic.name.lower()]
    end = min([size, *(other for other in starts.values() if other > start)])
    if start < 0 or not 0 < end - start == len(statistic.data):
        raise InputError(
            f"{path}: {statistic.name} has {len(statistic.data)} rows, but its block of {covariance.name} "
            f"has {end - start}. Use the uncut file, and choose scales with the model's cuts."
        )
    return np.arange(start, end)


def _kernels(statistics: Sequence[Extension]) -> set[str]:
    names = (each.header.get(key) for each in statistics for key in ("KERNEL_1", "KERNEL_2"))
    return {str(name).lower() for name in names if name}


def _redshift_table(
    path: Path,
    extensions: Sequence[Extension],
    shear: Sequence[Extension],
    others: Sequence[Extension],
    nz: str | None,
) -> Extension:
    tables = {each.name.lower(): each for each in extensions if "Z_MID" in column_names(each)}
    sources = _kernels(shear)
    if len(sources & set(tables)) > 1:
        raise InputError(
            f"{path} correlates the galaxies of {' and '.join(sorted(sources))}, but the shear model takes "
            "one sample. Put all their bins in one n(z) table."
        )
    names = [name for name in tables if not _REALISATION.fullmatch(name)]
    if nz is not None:
        if nz.lower() not in tables:
            raise InputError(f"{path} has no n(z) table '{nz}'. {suggestion(nz, names)}")
        return tables[nz.lower()]
    lenses = (_kernels(others) | {"nz_lens"}) - sources
    names = [name for name in names if name not in lenses]
    if not names:
        raise InputError(
            f"{path} has no n(z) of the source galaxies. Use the survey's file that includes it, or add a "
            "table NZ_SOURCE with columns Z_MID, BIN1, BIN2 and so on."
        )
    if len(names) > 1:
        likely = next((name for name in names if name in sources), names[0])
        raise InputError(
            f'{path} has several n(z) tables: {", ".join(names)}. Choose one under [model], as in nz = "{likely}".'
        )
    return tables[names[0]]


def _bins(path: Path, extensions: Sequence[Extension], table: Extension, n_bins: int) -> tuple[RedshiftBin, ...]:
    """Each bin's n(z). Tables named as DES names its realisations serve as bootstraps."""
    z = column_of(path, table, "Z_MID")
    realisations = [
        each
        for each in extensions
        if (match := _REALISATION.fullmatch(each.name)) and match[1].lower() == table.name.lower()
    ]
    grids = [column_of(path, each, "Z_MID") for each in realisations]
    bins = []
    for name in (f"BIN{number + 1}" for number in range(n_bins)):
        drawn = [
            np.interp(z, grid, column_of(path, each, name), left=0, right=0)
            for grid, each in zip(grids, realisations, strict=True)
        ]
        found = RedshiftBin(z, column_of(path, table, name), np.array(drawn) if drawn else None)
        bins.append(found.checked(f"{path}, extension {table.name}, column {name}").closed())
    return tuple(bins)
