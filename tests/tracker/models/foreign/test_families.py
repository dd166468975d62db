"""Cobaya's own likelihoods on made-up data. Every call also checks our ln L against Cobaya's."""

from pathlib import Path

import numpy as np
import pytest
import yaml

import covertrack
from covertrack.tracker.experiment.planning import setup_of
from covertrack.tracker.readers.cobaya_walls import constraint_of
from support import foreign

THEORY = """\
import numpy as np
from cobaya.theory import Theory


class Toy(Theory):
    params = {"H0": None, "q": None}

    def get_can_provide_params(self):
        return ["rdrag"]

    def calculate(self, state, want_derived=True, **values):
        state.update(values, derived={"rdrag": 147.0})

    def get_angular_diameter_distance(self, z):
        z = np.atleast_1d(z)
        return 3e5 / self.current_state["H0"] * z / (1 + self.current_state["q"] * z)

    def get_Cl(self, ell_factor=False):
        ell = np.arange(60.0)
        return {"tt": self.current_state["H0"] * ell ** self.current_state["q"], "ee": ell}
"""
Z = np.array([0.05, 0.2, 0.5, 1.0])


def write(name, text):
    Path(name).write_text(text)


def test_bao_supernovae_planck_lite_and_h0_give_their_vectors():
    write("toy.py", THEORY)
    write("bao.txt", "0.5 13.0 DM_over_rs\n1.0 10.5 DA_over_rs\n")
    np.savetxt("bao.cov", [[0.04, 0.01], [0.01, 0.09]])
    magnitudes = 5 * np.log10((1 + Z) ** 2 * 3e5 / 70 * Z / (1 + Z)) + 25 - 19.3
    write("sn.txt", "#name zcmb mb\n" + "".join(f"0 {z} {m}\n" for z, m in zip(Z, magnitudes, strict=True)))
    np.savetxt("sn.cov", (0.01 * np.eye(4) + 0.002).ravel())
    write("sn.dataset", "data_file = sn.txt\nmag_covmat_file = sn.cov\n")
    for name, values in {"low": [0, 10], "high": [9, 19], "weights": np.full(20, 0.1), "cov": np.eye(6)}.items():
        np.savetxt(f"plik.{name}", values)
    np.savetxt("plik.data", np.ones((6, 3)))
    sizes = "nbintt=2\nnbinte=2\nnbinee=2\nlmax=59\nbin_lmin_offset=30\nuse_cl=tt ee\ncov_file_binary=none\n"
    write(
        "plik.dataset",
        sizes + "data=plik.data\nblmin=plik.low\nblmax=plik.high\nweights=plik.weights\ncov_file=plik.cov\n",
    )
    here = str(Path.cwd())
    for folder in ("bao_data", "sn_data", "planck_2018_pliklite_native"):
        Path("data", folder).mkdir(parents=True)
        write(f"data/{folder}/version.dat", "v99")
    info = {
        "packages_path": here,
        "theory": {"toy.Toy": None},
        "likelihood": {
            "bao.generic": {"path": here, "measurements_file": "bao.txt", "cov_file": "bao.cov"},
            "sn.union3": {"path": here, "dataset_file": "sn.dataset"},
            "planck_2018_highl_plik.TTTEEE_lite_native": {
                "path": here,
                "dataset_file": "plik.dataset",
                "dataset_params": {"use_cl": "tt ee"},
            },
            "H0.riess2020": None,
        },
        "params": {"H0": {"prior": {"min": 50, "max": 90}}, "q": {"prior": {"dist": "loguniform", "a": 0.5, "b": 2}}},
    }
    write("all.yaml", yaml.safe_dump(info, sort_keys=False))
    setup = setup_of(
        {"name": "all", "model": {"kind": "cobaya", "input": "all.yaml", "python": foreign.quick_python()}}
    )

    assert setup.parameters == ("H0", "q", "A_planck", "sn_union3_offset")
    assert [each.nuisance for each in setup.experiment.parameters.values()] == [False, False, True, True]
    assert setup.reference["sn_union3_offset"] == pytest.approx(-19.3, abs=0.01)
    assert setup.built.labels[1:3] == ("bao.generic DA_over_rs z 1", "sn.union3 z 0.05")
    predicted = setup.model.predict(np.array([[70, 1, 1.01, -19.3]]))[0]
    ell = np.arange(30, 50.0)
    bands = (ell * 0.2 * np.pi / ell / (ell + 1)).reshape(2, 10).sum(axis=1) / 1.01**2
    distances = 3e5 / 70 / 147 * np.array([0.5, 0.5])
    assert predicted == pytest.approx([*distances, *magnitudes, *(70 * bands), *bands, 70])
    assert setup.covariance[2:6, 2:6] == pytest.approx(0.01 * np.eye(4) + 0.002)


@pytest.mark.parametrize(
    ("text", "constraint"),
    [
        ("lambda w, wa: 0 if w + wa < 0 else -np.inf", "w + wa < 0"),
        ("lambda w, wa: -np.inf if w > 1 or wa <= w else 0.", "(w > 1 or wa <= w) < 1"),
        ("lambda total, m: 0 if np.sqrt(total) > m * 2 else -np.inf", "sqrt(w - wa) > 0.06 * 2"),
        ("lambda w: -w**2", None),
        ("lambda w: 0 if w < 0 else -1", None),
        ("lambda w: 0 if max(w, 1) < 2 else -np.inf", None),
        ("import_module('mine').prior", None),
    ],
)
def test_only_priors_that_are_walls_become_constraints(text, constraint):
    assert constraint_of(text, ["w", "wa"], {"total": "lambda w, wa: w - wa", "m": 0.06}) == constraint


def test_desi_with_camb_is_read_whole(published):
    model = {"kind": "cobaya", "input": published / "cobaya" / "desi_cmb.yaml", "python": foreign.quick_python()}
    setup = setup_of({"name": "desi", "model": model})
    assert setup.experiment.constraints == ("w + wa < 0",) and setup.n_data == 13 + 22 + 3
    assert covertrack.predict(setup.experiment).derived["omegam"] == pytest.approx(0.30, abs=0.01)


def test_des_gives_cobayas_chi2(published):
    model = {"kind": "cobaya", "input": published / "cobaya" / "des_y1_shear.yaml", "python": foreign.quick_python()}
    point = {"As_1e9": 2.19, "omega_m": 0.3, "H0": 69, "DES_AIA": 1, "DES_alphaIA": 0}
    predicted = covertrack.predict({"name": "des", "model": model}, point)
    assert predicted.chi2 == pytest.approx(234.51, abs=0.03) and predicted.derived["S8"] == pytest.approx(
        0.8283, abs=1e-4
    )
    assert predicted.observed == pytest.approx(np.load(published / "cobaya" / "des_y1_shear_observed.npy"))
