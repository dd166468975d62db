"""Distances, growth and the matter power spectrum of one cosmology, from pyccl and CAMB."""

import atexit
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import metadata
from typing import Any

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError, import_extra
from covertrack.tracker.models.shear.cache import Arrays, cached
from covertrack.tracker.models.shear.settings import Cosmology, Transfer

# Raise this whenever a change would alter a cached array.
METHOD_VERSION = 1

_HUBBLE_DISTANCE = 2997.92458  # c / (100 km/s/Mpc), in Mpc
# pyccl extrapolates the spectrum, and ends its own integrals here (in 1/Mpc).
_LARGEST_WAVENUMBER = 1e3
# C1 x the critical density, in the non-linear alignment model (Bridle & King 2007).
_ALIGNMENT_NORMALISATION = 0.0138768


@dataclass(frozen=True)
class LineOfSight:
    """One cosmology at some redshifts, each an array of shape (n_z,).

    Attributes
    ----------
    distance, stretch : the comoving distance in Mpc, and its derivative by redshift.
    lensing : the lensing kernel of infinitely distant sources, over the distance.
    alignment : the intrinsic shear per unit of overdensity, for an amplitude of 1.
    power : (n_z, n_ell), the non-linear spectrum at k = (ell + 1/2) / distance.
    """

    distance: Floats
    stretch: Floats
    lensing: Floats
    alignment: Floats
    power: Floats


@cache
def library_versions() -> tuple[str, ...]:
    """They decide the numbers, so they name the cache's files. Asking does not load the libraries."""
    versions = []
    for name in ("pyccl", "camb"):
        try:
            versions.append(metadata.version(name))
        except metadata.PackageNotFoundError:
            versions.append("absent")
    return tuple(versions)


def line_of_sight(cosmology: Cosmology, transfer: Transfer, z: Floats, ell: Floats) -> LineOfSight:
    """Everything that Limber's integral needs, with Takahashi's halofit."""
    ccl = import_extra("pyccl", "shear")
    failures = (ccl.CCLError, *([import_extra("camb", "shear").CAMBError] if transfer == "camb" else []))
    a = 1 / (1 + z)
    # The linear spectrum's amplitude and tilt are put in afterwards, which saves calls of CAMB.
    shape = Cosmology(**cosmology.model_dump(exclude={"sigma8", "n_s", "a_ia", "eta_ia"}))
    try:
        background, linear = _linear_spectrum(shape, transfer)
        spectrum = _nonlinear_spectrum(background, linear, cosmology, a.min())
        distance = background.comoving_radial_distance(a)
        wavenumbers = (ell + 0.5) / distance[:, None]
        capped = np.minimum(wavenumbers, 3 * _LARGEST_WAVENUMBER)
        power = np.array([spectrum(k, each) for k, each in zip(capped, a, strict=True)])
    except failures as error:
        place = ", ".join(f"{name} = {value:.4g}" for name, value in cosmology if not name.endswith("_ia"))
        raise InputError(
            f"There is no power spectrum at {place}. Narrow the priors. "
            f"The library said: {' '.join(str(error).split())}"
        ) from error
    hubble_distance = _HUBBLE_DISTANCE / cosmology.h
    return LineOfSight(
        distance=distance,
        stretch=hubble_distance / background.h_over_h0(a),
        lensing=1.5 * cosmology.omega_m / (a * hubble_distance**2),
        alignment=-_ALIGNMENT_NORMALISATION * cosmology.omega_m / background.growth_factor(a),
        power=power * np.exp(-((wavenumbers / _LARGEST_WAVENUMBER) ** 4)),
    )


def pyccl_cosmology(cosmology: Cosmology, transfer: Transfer) -> Any:
    """The same cosmology as pyccl's object. The PPF scheme lets w cross -1."""
    return import_extra("pyccl", "shear").Cosmology(
        Omega_c=cosmology.omega_m - cosmology.omega_b,
        Omega_b=cosmology.omega_b,
        **cosmology.model_dump(include={"h", "n_s", "sigma8", "w0", "wa"}),
        transfer_function="boltzmann_camb" if transfer == "camb" else transfer,
        extra_parameters={"camb": {"dark_energy_model": "ppf"}},
    )


@lru_cache(maxsize=256)
def _linear_spectrum(shape: Cosmology, transfer: Transfer) -> tuple[Any, Arrays]:
    background = pyccl_cosmology(shape, transfer)

    def compute() -> Arrays:
        a, log_k, power = background.get_linear_power().get_spline_arrays()
        # A fitting formula comes on far more wavenumbers than it needs, and halofit pays for each.
        step = max(1, len(log_k) // 300)
        return {"a": a, "log_k": log_k[::step], "log_power": np.log(power[:, ::step])}

    return background, cached("spectra", (METHOD_VERSION, shape, transfer, library_versions()), compute)


# pyccl's objects complain if they outlive its module.
atexit.register(_linear_spectrum.cache_clear)


def _nonlinear_spectrum(background: Any, linear: Arrays, cosmology: Cosmology, earliest: float) -> Any:
    ccl = import_extra("pyccl", "shear")
    first = max(0, int(np.searchsorted(linear["a"], earliest)) - 2)
    axes = {"a_arr": linear["a"][first:], "lk_arr": linear["log_k"]}
    tilted = linear["log_power"][first:] + (cosmology.n_s - background["n_s"]) * linear["log_k"]
    sigma8 = ccl.sigma8(background, p_of_k_a=ccl.Pk2D(**axes, pk_arr=tilted))
    background.compute_distances()
    return ccl.Pk2D(**axes, pk_arr=tilted + 2 * np.log(cosmology.sigma8 / sigma8)).apply_halofit(background)
