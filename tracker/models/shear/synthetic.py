"""A made-up survey, with the Gaussian covariance of Joachimi, Schneider & Eifler (2008)."""

import math
from itertools import combinations_with_replacement, pairwise, product

import numpy as np

from covertrack.tracker.arrays import Floats, Integers
from covertrack.tracker.models.shear.cache import cached
from covertrack.tracker.models.shear.projection import ARCMIN, MULTIPOLES, Kernels, RedshiftGrid
from covertrack.tracker.models.shear.redshifts import Sources
from covertrack.tracker.models.shear.settings import Cosmology, SyntheticSurvey, Transfer
from covertrack.tracker.models.shear.spectra import METHOD_VERSION, library_versions, line_of_sight
from covertrack.tracker.readers.shear.survey import RedshiftBin, ShearSurvey

# The median of z^2 exp(-z^1.5).
_SMAIL_MEDIAN = 1.412


def synthetic_survey(settings: SyntheticSurvey, cosmology: Cosmology, transfer: Transfer) -> ShearSurvey:
    """Points run through bin pairs, then xi+ and xi-, then angles. Nothing is observed."""
    bins = _redshift_bins(settings)
    pairs = np.array(list(combinations_with_replacement(range(settings.n_bins), 2)))
    edges = np.geomspace(*settings.angles, settings.n_angles + 1)
    points = product(pairs, (False, True), pairwise(edges))
    pair_of_point, is_minus, ends = map(np.array, zip(*points, strict=True))

    def compute() -> dict[str, Floats]:
        spectra = _spectra(bins, cosmology, transfer)
        return {"covariance": _gaussian_covariance(settings, pairs, edges * ARCMIN, spectra)}

    arrays = cached("surveys", (METHOD_VERSION, library_versions(), settings, cosmology, transfer), compute)
    return ShearSurvey(is_minus, pair_of_point, np.sqrt(ends.prod(axis=1)), ends, arrays["covariance"], None, bins)


def _redshift_bins(settings: SyntheticSurvey) -> tuple[RedshiftBin, ...]:
    """Smail's distribution, cut into equal parts, with edges blurred by photometric errors."""
    z = np.linspace(0, 4.5 * settings.median_redshift, 151)
    density = z**2 * np.exp(-((_SMAIL_MEDIAN * z / settings.median_redshift) ** 1.5))
    below = (density.cumsum() - density / 2) / density.sum()
    edges = np.interp(np.arange(1, settings.n_bins) / settings.n_bins, below, z)
    distances = (edges[:, None] - z) / (math.sqrt(2) * settings.redshift_scatter * (1 + z))
    seen_below = np.reshape([(1 + math.erf(each)) / 2 for each in distances.flat], distances.shape)
    return tuple(RedshiftBin(z, density * part) for part in np.diff(seen_below, axis=0, prepend=0, append=1))


def _spectra(bins: tuple[RedshiftBin, ...], cosmology: Cosmology, transfer: Transfer) -> Floats:
    """C(ell) at ``MULTIPOLES``, of shape (n_bins, n_bins, n_ell), from lensing alone."""
    grid = RedshiftGrid.up_to(bins[0].z[-1], 14)
    each_multipole = np.eye(len(MULTIPOLES))
    kernels = Kernels.of(line_of_sight(cosmology, transfer, grid.z, MULTIPOLES), grid, each_multipole)
    efficiency = kernels.efficiency(np.array([Sources(each).shares(grid) for each in bins]))[0]
    return np.asarray((efficiency[:, None] * efficiency) @ kernels.correlation[0])


def _gaussian_covariance(settings: SyntheticSurvey, pairs: Integers, edges: Floats, spectra: Floats) -> Floats:
    from scipy.special import j1, jv

    area = settings.area * (60 * ARCMIN) ** 2
    noise = np.eye(settings.n_bins) * settings.shape_noise**2 * settings.n_bins * ARCMIN**2 / settings.density
    fine = np.geomspace(MULTIPOLES[0], MULTIPOLES[-1], 50 * (len(MULTIPOLES) - 1) + 1)
    x = edges[:, None] * fine
    # J0 and J4, each averaged over the annulus of an angular bin.
    primitives = np.array([x * j1(x), (x - 8 / x) * j1(x) - 8 * jv(2, x)])
    windows = (2 * np.diff(primitives, axis=1) / np.diff(x**2, axis=0)).reshape(-1, len(fine))
    # Spectra are smooth where the windows oscillate, so each multipole takes a weight from its neighbourhood.
    weights = np.empty((len(MULTIPOLES), len(windows), len(windows)))
    for place in range(len(MULTIPOLES)):
        near = slice(max(0, 50 * (place - 1)), 50 * (place + 1))
        hat = 1 - abs(np.arange(len(fine))[near] / 50 - place)
        weighted = windows[:, near] * hat * fine[near] ** 2 * math.log(fine[1] / fine[0])
        weights[place] = weighted @ windows[:, near].T / (2 * math.pi * area)

    def paired(power: Floats) -> Floats:
        (i, j), (k, m) = pairs.T[:, :, None], pairs.T[:, None]
        return np.asarray(power[i, k] * power[j, m] + power[i, m] * power[j, k])

    blocks = np.tensordot(paired(spectra + noise[..., None]) - paired(noise)[..., None], weights, 1)
    # Noise alone, of E and B modes together, has a closed form.
    per_pair_of_galaxies = np.tile(2 / (math.pi * area * np.diff(edges**2)), 2)
    blocks += paired(noise)[..., None, None] * np.diag(per_pair_of_galaxies)
    return blocks.transpose(0, 2, 1, 3).reshape(len(pairs) * len(windows), -1)
