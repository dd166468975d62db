"""A small made-up shear survey, and writers of the formats that releases come in."""

from functools import cache
from itertools import combinations_with_replacement, product

import numpy as np
import pytest

from covertrack.tracker.models.shear.build import survey_of
from covertrack.tracker.models.shear.kind import ShearSettings
from covertrack.tracker.models.shear.settings import Cosmology
from covertrack.tracker.models.shear.spectra import pyccl_cosmology

fits = pytest.importorskip("astropy.io.fits", reason="needs the extra 'shear'")
pyccl = pytest.importorskip("pyccl", reason="needs the extra 'shear'")

QUICK = {"kind": "shear", "transfer": "eisenstein_hu"}
SURVEY = {"area": 500, "n_bins": 2, "n_angles": 5, "angles": [2, 200]}
Z = np.arange(0.025, 2, 0.05)
DENSITIES = np.array([np.exp(-0.5 * ((Z - mean) / 0.15) ** 2) for mean in (0.4, 0.6, 0.8, 1.0)])


@cache
def small_survey():
    """Its 30 points run through bin pairs, then xi+ and xi-, then angles."""
    return survey_of(ShearSettings(**QUICK, survey=SURVEY))


def pyccl_spectra(survey, ell, transfer="eisenstein_hu", shift=0.0, pivot=0.62, **values):
    point = Cosmology(**values)
    cosmology, tracers = pyccl_cosmology(point, transfer), []
    for each, moved in zip(survey.bins, np.broadcast_to(shift, len(survey.bins)), strict=True):
        z = np.linspace(0, each.z[-1] + moved, 500)
        density = np.interp(z - moved, each.z, each.density, left=0)
        alignment = point.a_ia * ((1 + z) / (1 + pivot)) ** point.eta_ia
        tracers.append(pyccl.WeakLensingTracer(cosmology, dndz=(z, density), ia_bias=(z, alignment)))
    pairs = set(map(tuple, survey.pairs.tolist()))
    return cosmology, {(i, j): pyccl.angular_cl(cosmology, tracers[i], tracers[j], ell) for i, j in pairs}


def pyccl_xi(survey, **keys):
    """Averaged over 40 rings of equal area in each angular bin."""
    ell = np.geomspace(1, 6e4, 150)
    cosmology, spectra = pyccl_spectra(survey, ell, **keys)
    xi, degrees = np.empty(len(survey.angles)), np.sqrt(np.linspace(*survey.edges.T**2, 81)[1::2]) / 60
    for pair, spectrum in spectra.items():
        for minus, kind in ((False, "GG+"), (True, "GG-")):
            rows = (survey.pairs == pair).all(axis=1) & (survey.is_minus == minus)
            found = pyccl.correlation(cosmology, ell=ell, C_ell=spectrum, theta=degrees[:, rows].ravel(), type=kind)
            xi[rows] = found.reshape(40, -1).mean(axis=0)
    return xi


def chi2(difference, covariance):
    return difference @ np.linalg.solve(covariance, difference)


def nz_table(name, densities=DENSITIES[:2]):
    columns = {"Z_MID": Z} | {f"BIN{number + 1}": each for number, each in enumerate(densities)}
    return _table(name, columns, NZDATA=True)


def _table(name, columns, unit=None, **cards):
    made = [fits.Column(key, "D", unit if key == "ANG" else None, array=each) for key, each in columns.items()]
    return fits.BinTableHDU.from_columns(made, fits.Header(cards), name=name)


def two_point(values, names=("xip", "xim"), order=None, unit="arcmin", per_arcmin=1.0, clustering=False):
    """The small survey as the extensions of a FITS file, and the order in which they hold its points."""
    survey = small_survey()
    order = np.arange(30) if order is None else order
    parts = [order[survey.is_minus[order] == minus] for minus in (False, True)]
    tables = []
    for name, quantity, rows in zip(names, ("G+R", "G-R"), parts, strict=True):
        columns = {"BIN1": survey.pairs[rows, 1] + 1, "BIN2": survey.pairs[rows, 0] + 1, "VALUE": values[rows]}
        cards = {"2PTDATA": True, "QUANT1": quantity, "QUANT2": quantity, "KERNEL_1": "nz_source"}
        tables.append(_table(name, columns | {"ANG": survey.angles[rows] * per_arcmin}, unit, **cards))
    order, start = np.concatenate(parts), 3 * clustering
    covariance = np.eye(30 + start)
    covariance[start:, start:] = survey.covariance[np.ix_(order, order)]
    blocks = {"NAME_0": names[0], "STRT_0": start, "NAME_1": names[1], "STRT_1": start + 15}
    if clustering:
        cards = {"2PTDATA": True, "QUANT1": "GPR", "QUANT2": "G+R", "KERNEL_1": "nz_red", "KERNEL_2": "nz_source"}
        tables += [_table("gammat", {"VALUE": np.ones(3)}, **cards), nz_table("nz_red", DENSITIES[2:])]
        blocks |= {"NAME_2": "gammat", "STRT_2": 0}
    image = fits.ImageHDU(covariance, fits.Header(blocks), name="COVMAT")
    return fits.HDUList([fits.PrimaryHDU(), image, *reversed(tables), nz_table("nz_source")]), order


def small_sacc(values, order):
    """The small survey's points in some order, after one of clustering, and the covariance to add."""
    content, survey, names = pytest.importorskip("sacc").Sacc(), small_survey(), ("near", "far")
    content.add_tracer("NZ", "far", Z, DENSITIES[1])
    content.add_tracer("NZ", "near", Z, DENSITIES[0])
    content.add_data_point("galaxy_density_xi", ("far", "far"), 1.0, theta=5.0)
    for point in order:
        kind = "galaxy_shear_xi_minus" if survey.is_minus[point] else "galaxy_shear_xi_plus"
        tracers = tuple(names[each] for each in survey.pairs[point, ::-1])
        content.add_data_point(kind, tracers, values[point], theta=survey.angles[point])
    covariance = np.eye(31)
    covariance[1:, 1:] = survey.covariance[np.ix_(order, order)]
    return content, covariance


def write_kids450(folder, n_bootstraps=6):
    """A folder laid out as KiDS-450's, which keeps every third point. Returns the kept points and the bootstraps."""
    (folder / "hendriknz").mkdir(parents=True)
    angles = (0.71336, 1.45210, 2.95582, 6.01675, 12.24745, 24.93039, 50.74726, 103.29898, 210.27107)
    points = list(product(combinations_with_replacement(range(4), 2), (False, True), angles))[::3]
    np.savetxt(folder / "xipm_kids4tom_selectsj.dat", np.c_[1:181, np.arange(180) % 3 == 0], "%d")
    np.savetxt(folder / "xipmcut_kids_blind1.dat", np.c_[1:61, 1e-7 * np.arange(60), np.zeros((60, 2))])
    triplets = [(i + 1, j + 1, 1e-10 * (i == j)) for i, j in product(range(60), repeat=2)]
    np.savetxt(folder / "xipmcutcov_kids_analytic_inc_m_blind1.dat", triplets, "%d %d %g")
    bootstraps = DENSITIES[:, None] * np.random.default_rng(0).uniform(0.6, 1.4, (4, n_bootstraps, len(Z)))
    for number, index in np.ndindex(4, n_bootstraps):
        np.savetxt(folder / f"hendriknz/nz_z{number + 1}_kids_boot{index}.dat", np.c_[Z, bootstraps[number, index]])
    return points, bootstraps
