"""SACC files, in FITS or HDF5, through the ``sacc`` library. Their angles are in arcmin."""

import io
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, import_extra
from covertrack.tracker.readers.arrays import starts_with
from covertrack.tracker.readers.shear.survey import RedshiftBin, ShearSurvey
from covertrack.tracker.readers.shear.two_point import report_unmodelled

IS_MINUS = {"galaxy_shear_xi_plus": False, "galaxy_shear_xi_minus": True, "xi_plus_re": False, "xi_minus_re": True}


def read_sacc(path: Path) -> ShearSurvey:
    """The file's xi+ and xi-, in its own order. Bins are numbered by their mean redshift."""
    content = load_sacc(path)
    rows = [row for row, point in enumerate(content.data) if point.data_type in IS_MINUS]
    report_unmodelled(path, sorted(set(content.get_data_types()) - set(IS_MINUS)), has_shear=bool(rows))
    if not content.has_covariance():
        raise InputError(f"{path} has no covariance. Add one with sacc's add_covariance.")
    points = [content.data[row] for row in rows]
    bins = by_mean_redshift(path, content, {name for point in points for name in point.tracers})
    order = list(bins)
    return ShearSurvey(
        is_minus=np.array([IS_MINUS[point.data_type] for point in points]),
        pairs=np.sort([[order.index(name) for name in point.tracers] for point in points], axis=1),
        angles=np.array([point.get_tag("theta") for point in points], dtype=float),
        edges=np.array([_edges(point) for point in points], dtype=float),
        covariance=np.array(content.covariance.dense[np.ix_(rows, rows)], dtype=float),
        observed=values_of(content)[rows],
        bins=tuple(bins.values()),
    )


def is_hdf5(path: Path) -> bool:
    return starts_with(path, b"\x89HDF")


def load_sacc(path: Path) -> Any:
    if is_hdf5(path):
        import_extra("h5py", "chains")
    # The library prints a notice about files from before its version 1.
    with redirect_stdout(io.StringIO()):
        return import_extra("sacc", "shear").Sacc.load(str(path))


def values_of(content: Any) -> Floats:
    """The library reads NaN as a masked value."""
    return np.array([np.ma.filled(point.value, np.nan) for point in content.data], dtype=float)


def by_mean_redshift(path: Path, content: Any, tracers: set[str]) -> dict[str, RedshiftBin]:
    bins = {name: _bin(path, content, name) for name in sorted(tracers)}
    return dict(sorted(bins.items(), key=lambda each: each[1].mean))


def _edges(point: Any) -> tuple[float | None, float | None]:
    if isinstance(window := point.get_tag("window"), import_extra("sacc", "shear").TopHatWindow):
        return window.min, window.max
    return point.get_tag("theta_min"), point.get_tag("theta_max")


def _bin(path: Path, content: Any, name: str) -> RedshiftBin:
    tracer = content.tracers.get(name)
    if not hasattr(tracer, "nz"):
        raise InputError(f"{path}: the tracer '{name}' has no n(z). Add it as an NZ tracer.")
    found = RedshiftBin(np.array(tracer.z, dtype=float), np.array(tracer.nz, dtype=float))
    return found.checked(f"{path}, tracer '{name}'")
