"""Copies of a SACC file."""

from pathlib import Path
from typing import Any

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.mock_files.matching import GAMMA_T, W_THETA, XI_MINUS, XI_PLUS, Row
from covertrack.tracker.readers.shear.sacc_file import IS_MINUS, by_mean_redshift, is_hdf5, load_sacc, values_of

_KINDS = {name: XI_MINUS if is_minus else XI_PLUS for name, is_minus in IS_MINUS.items()} | {
    "galaxy_shearDensity_xi_t": GAMMA_T,
    "galaxy_density_xi": W_THETA,
    "xi_00": W_THETA,
}


class SaccTemplate:
    """Sources and lenses are each numbered by mean redshift. The lens comes first, as in two-point FITS files."""

    def __init__(self, path: Path) -> None:
        self._content, self._is_hdf5 = load_sacc(path), is_hdf5(path)
        self.suffix = Path(path.name.removesuffix(".gz")).suffix
        self.values = values_of(self._content)
        self.rows = _rows(path, self._content)

    def write(self, values: Floats, path: Path) -> None:
        self._content.mean = values
        (self._content.save_hdf5 if self._is_hdf5 else self._content.save_fits)(str(path))


def _rows(path: Path, content: Any) -> list[Row]:
    kinds = [_KINDS.get(point.data_type) for point in content.data]

    def tracers(*chosen: str) -> list[tuple[str, ...]]:
        return [tuple(point.tracers) for point, kind in zip(content.data, kinds, strict=True) if kind in chosen]

    sources, lenses = ({name for pair in tracers(*each) for name in pair} for each in ((XI_PLUS, XI_MINUS), (W_THETA,)))
    # SACC's name for this statistic puts the source first, but files come in both orders.
    lens_first = {
        pair: pair if pair[0] in lenses - sources or pair[1] in sources - lenses else pair[::-1]
        for pair in tracers(GAMMA_T)
    }
    of_shear = by_mean_redshift(path, content, sources)
    all_sources = by_mean_redshift(path, content, sources | {source for _, source in lens_first.values()})
    all_lenses = by_mean_redshift(path, content, lenses | {lens for lens, _ in lens_first.values()})
    orders = {XI_PLUS: (of_shear,) * 2, XI_MINUS: (of_shear,) * 2, GAMMA_T: (all_lenses, all_sources)}
    rows = []
    for point, kind in zip(content.data, kinds, strict=True):
        if kind is None:
            rows.append(Row(point.data_type, None, (), np.nan))
            continue
        names = lens_first[tuple(point.tracers)] if kind == GAMMA_T else point.tracers
        sides = zip(orders.get(kind, (all_lenses,) * 2), names, strict=True)
        bins = tuple(list(order).index(name) + 1 for order, name in sides)
        rows.append(Row(point.data_type, kind, bins, float(point.get_tag("theta", np.nan))))
    return rows
