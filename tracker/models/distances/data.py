"""Joins BAO and supernova releases into one data vector, with the model that predicts it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, PositiveFloat, model_validator

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, suggestion
from covertrack.tracker.models.base import BuiltModel
from covertrack.tracker.models.distances.theory import PARAMETERS, SPEED_OF_LIGHT, Distances
from covertrack.tracker.readers.distances import read_bao, read_supernovae
from covertrack.tracker.settings import InputPath, Settings

# Each quantity is a product of powers of D_M / r_d, D_H / r_d, z, 1 + z and c.
_QUANTITIES = {
    "DM_over_rs": (1, 0, 0, 0, 0),
    "DH_over_rs": (0, 1, 0, 0, 0),
    "DA_over_rs": (1, 0, 0, -1, 0),
    "DV_over_rs": (2 / 3, 1 / 3, 1 / 3, 0, 0),
    "rs_over_DV": (-2 / 3, -1 / 3, -1 / 3, 0, 0),
    "Hz_rs": (0, -1, 0, 0, 1),
    "F_AP": (1, -1, 0, 0, 0),
    "DM_over_DH": (1, -1, 0, 0, 0),
}
_TYPICAL = {"omega_m": 0.3, "h_rd": 100.0}
# A measurement this many times off a typical universe is in other units.
_IMPLAUSIBLE = 20.0


class BaoSettings(Settings):
    """One BAO release.

    Attributes
    ----------
    rs_fid
        The release reports r_d / rs_fid where others report r_d, as BOSS DR12 does.
    skip
        Quantities to leave out, such as ``f_sigma8``.
    """

    mean: InputPath
    covariance: InputPath | None = None
    rs_fid: PositiveFloat = 1.0
    skip: tuple[str, ...] = ()


class SupernovaSettings(Settings):
    """One supernova release. See `covertrack.tracker.readers.distances.read_supernovae`."""

    table: InputPath
    covariance: InputPath | None = None
    precision: InputPath | None = None
    z_min: NonNegativeFloat | None = None
    add_errors: bool | None = None

    @model_validator(mode="after")
    def _one_matrix(self) -> Self:
        if self.covariance and self.precision:
            raise ValueError("give `covariance` or `precision`, not both")
        return self


@dataclass(frozen=True)
class _BaoRelease:
    observed: Floats
    covariance: Floats
    labels: list[str]
    quantities: list[str]
    redshifts: Floats
    powers: Floats
    factors: Floats


@dataclass(frozen=True)
class _Differences:
    """Supernova magnitudes less the nearest one's. The redshifts start with that reference."""

    observed: Floats = field(default_factory=lambda: np.empty(0))
    covariance: Floats = field(default_factory=lambda: np.empty((0, 0)))
    labels: list[str] = field(default_factory=list)
    redshifts: Floats = field(default_factory=lambda: np.empty(0))
    heliocentric: Floats = field(default_factory=lambda: np.empty(0))


def build_distances(
    bao: Sequence[BaoSettings], sample: SupernovaSettings | None, parameters: Sequence[str]
) -> BuiltModel:
    _check_parameters(parameters, needs_ruler=bool(bao))
    releases = [_bao_release(each) for each in bao]
    supernovae = _differences(sample) if sample else _Differences()
    model = Distances(
        parameters,
        np.concatenate([np.empty(0), *(each.redshifts for each in releases)]),
        np.concatenate([np.empty((0, 2)), *(each.powers for each in releases)]),
        np.concatenate([np.empty(0), *(each.factors for each in releases)]),
        supernovae.redshifts,
        supernovae.heliocentric,
    )
    parts: list[_BaoRelease | _Differences] = [*releases, supernovae]
    observed = np.concatenate([part.observed for part in parts])
    covariance, start = np.zeros((len(observed), len(observed))), 0
    for part in parts:
        rows = slice(start, start + len(part.observed))
        covariance[rows, rows], start = part.covariance, rows.stop
    return BuiltModel(
        model,
        observed,
        covariance,
        domain={name: (0.0, math.inf) for name in _TYPICAL if name in parameters},
        labels=tuple(label for part in parts for label in part.labels),
        columns=_columns(releases, supernovae),
    )


def _columns(releases: Sequence[_BaoRelease], supernovae: _Differences) -> dict[str, NDArray[Any]]:
    """A difference of magnitudes has the redshift of its farther supernova."""
    quantities = [name for each in releases for name in each.quantities]
    n_differences = len(supernovae.observed)
    return {
        "likelihood": np.array(["bao"] * len(quantities) + ["supernovae"] * n_differences),
        "statistic": np.array(quantities + ["magnitude"] * n_differences),
        "redshift": np.concatenate([*(each.redshifts for each in releases), supernovae.redshifts[1:]]),
    }


def _check_parameters(parameters: Sequence[str], needs_ruler: bool) -> None:
    for name in parameters:
        if name not in PARAMETERS:
            raise InputError(f"The distances model has no parameter '{name}'. {suggestion(name, PARAMETERS)}")
    for name in ("omega_m", "h_rd") if needs_ruler else ("omega_m",):
        if name not in parameters:
            raise InputError(
                f"The distances model needs '{name}', which LCDM does not fix. Add [parameters.{name}] with "
                "a prior; a scenario can then hold it with `fixed`."
            )


def _bao_release(settings: BaoSettings) -> _BaoRelease:
    bao = read_bao(settings.mean, settings.covariance, settings.skip)
    names = [_quantity(*row) for row in zip(bao.quantities, bao.places, strict=True)]
    powers = np.array([_QUANTITIES[name] for name in names], dtype=float)
    z = bao.redshifts
    factors = z ** powers[:, 2] * (1 + z) ** powers[:, 3] * SPEED_OF_LIGHT ** powers[:, 4]
    factors *= settings.rs_fid ** powers[:, :2].sum(axis=1)

    model = Distances(tuple(_TYPICAL), z, powers[:, :2], factors, np.empty(0), np.empty(0))
    typical = model.predict(np.array([list(_TYPICAL.values())]))[0]
    for place, name, value, expected in zip(bao.places, names, bao.values, typical, strict=True):
        if not 1 / _IMPLAUSIBLE < value / expected < _IMPLAUSIBLE:
            raise InputError(
                f"{place}: {name} is {value:g}, where about {expected:.3g} is expected. If the release is "
                "scaled by a fiducial sound horizon, give it as `rs_fid` (147.78 for BOSS DR12)."
            )
    labels = [f"{name} at z = {redshift:g}" for name, redshift in zip(names, z, strict=True)]
    return _BaoRelease(bao.values, bao.covariance, labels, names, z, powers[:, :2], factors)


def _quantity(written: str, place: str) -> str:
    """The standard name of a quantity written as ``bao_DM_over_rs``, ``DM_over_rd`` or ``D_M/r_d``."""

    def plain(name: str) -> str:
        return re.sub(r"^bao|_", "", name.lower().replace("/", "over")).replace("rd", "rs")

    for name in _QUANTITIES:
        if plain(name) == plain(written):
            return name
    raise InputError(
        f"{place}: the distances model does not predict '{written}'. It knows {', '.join(_QUANTITIES)}. "
        f'To leave these rows out, add skip = ["{written}"].'
    )


def _differences(settings: SupernovaSettings) -> _Differences:
    """The Gaussian of the differences is exactly the likelihood integrated over a flat offset prior."""
    read = read_supernovae(settings.table, settings.covariance, settings.precision, settings.z_min, settings.add_errors)
    nearest = int(np.argmin(read.redshifts))
    others = np.delete(np.arange(len(read.redshifts)), nearest)
    with_nearest = read.covariance[nearest, others]
    covariance = read.covariance[np.ix_(others, others)] + read.covariance[nearest, nearest]
    covariance -= with_nearest + with_nearest[:, None]
    order = [nearest, *others]
    return _Differences(
        read.magnitudes[others] - read.magnitudes[nearest],
        covariance,
        [f"m(z = {z:g}) - m(z = {read.redshifts[nearest]:g})" for z in read.redshifts[others]],
        read.redshifts[order],
        read.heliocentric[order],
    )
