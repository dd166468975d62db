"""The numbers of docs/paper-section-3.md, and the emulator against pyccl. About three minutes."""

import os
import tomllib

import numpy as np

import covertrack
from benchmarks.harness import PUBLISHED_DATA, scratch
from benchmarks.pyccl_shear import pyccl_xi
from benchmarks.shear import EXAMPLES, KIDS450, RANGES
from covertrack.tracker.models.shear.build import survey_of
from covertrack.tracker.models.shear.kind import ShearSettings
from covertrack.tracker.models.shear.settings import Cosmology
from covertrack.tracker.models.shear.spectra import pyccl_cosmology

KIDS1000 = PUBLISHED_DATA / "kids1000" / "xipm_kids1000.fits"
PLANCK = {"omega_m": 0.308, "sigma8": 0.83}


def kids450(name, count, scenarios):
    experiment = tomllib.loads((EXAMPLES / "covariance.toml").read_text())
    experiment["model"]["release"] = KIDS450
    return experiment | {"name": name, "simulations": {"count": count}, "scenarios": [{"name": "correct"}, *scenarios]}


def against_pyccl(releases=(KIDS450, KIDS1000)):
    for release in releases:
        settings = ShearSettings(kind="shear", release=release)
        built, survey = settings.build(RANGES), survey_of(settings)
        print(f"{release.name}: {len(built.model.terms)} nodes, and an error of {built.model.error:.1g} where checked")
        for omega_m, sigma8 in ((0.2, 0.838), (0.308, 0.83), (0.3, 0.75), (0.13, 1.05), (0.6, 0.5)):
            ours = built.model.predict(np.array([[omega_m, sigma8]]))[0]
            direct = pyccl_xi(pyccl_cosmology(Cosmology(omega_m=omega_m, sigma8=sigma8), "camb"), survey)
            chi2, error = (
                each @ np.linalg.solve(built.covariance, each) for each in (ours - built.observed, ours - direct)
            )
            print(f"{release.name} at ({omega_m}, {sigma8}): chi2 {chi2:.2f}; from pyccl's prediction {error:.4f}")


def with_nuisances():
    """KiDS-1000 with 14 parameters, at points drawn from priors about twice as wide as the survey's."""
    settings, bins = ShearSettings(kind="shear", release=KIDS1000), range(1, 6)
    of_bins = {f"{stem}_{number}": (-0.12, 0.12) for stem in ("dz", "m") for number in bins}
    built = settings.build(RANGES | {"a_ia": (-6, 6), "eta_ia": (-5, 5)} | of_bins)
    survey, rng = survey_of(settings), np.random.default_rng(0)
    print(f"With nuisances: {len(built.model.terms)} nodes, and an error of {built.model.error:.1g} where checked")
    for omega_m, sigma8, a_ia, eta_ia in ((0.2, 0.9, 1, 3), (0.3, 0.75, -1, -3), (0.45, 0.6, 2, 1)):
        shifts, m = rng.normal(0, 0.02, (2, len(bins)))
        ours = built.model.predict(np.r_[omega_m, sigma8, a_ia, eta_ia, shifts, m][None])[0]
        cosmology = pyccl_cosmology(Cosmology(omega_m=omega_m, sigma8=sigma8), "camb")
        direct = pyccl_xi(cosmology, survey, a_ia, eta_ia=eta_ia, shifts=shifts) * (1 + m)[survey.pairs].prod(axis=1)
        error = (ours - direct) @ np.linalg.solve(built.covariance, ours - direct)
        print(f"At ({omega_m}, {sigma8}, {a_ia}, {eta_ia}): from pyccl's prediction {error:.4f}")


def main():
    os.environ["COVERTRACK_MIRROR"] = "off"
    against_pyccl()
    with_nuisances()
    others = [
        {"name": "given", "bias": PUBLISHED_DATA / "kids450" / "bias_factors.txt"},
        {"name": "bootstrap", "redshifts": {"noise": "bootstrap"}},
        *({"name": f"at-{m}", "truth": {"omega_m": m, "sigma8": s}} for m, s in ((0.13, 1), (0.3, 0.7), (0.6, 0.45))),
    ]
    table = kids450("table", 100_000, others)
    print(covertrack.run(table), covertrack.covariance_shift(table), covertrack.fisher_scatter(table), sep="\n\n")
    print(covertrack.force_best_fit(table, PLANCK), covertrack.marginalise_bias(table, 0.25), sep="\n\n")
    for point in ({"omega_m": 0.239, "sigma8": 0.802}, PLANCK):
        print(point, covertrack.marginalise_bias(table, 0.25, at=point).summary())
    sweep = {"name": "biased", "sweep": {"bias.sigma": [0.05, 0.1, 0.25], "bias.draw": list(range(30))}}
    print(covertrack.bias_sweep(kids450("sweep", 10_000, [sweep])))


if __name__ == "__main__":
    with scratch():
        main()
