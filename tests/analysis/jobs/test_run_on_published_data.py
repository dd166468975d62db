"""The authors' own simulations, and the real KiDS-450 data."""

import numpy as np
import pytest

import covertrack
from support.experiments import PAPER_SCENARIOS, assert_covers


def test_the_authors_simulations_give_the_authors_coverage(published):
    folder = published / "paper-examples"
    covertrack.run(
        {
            "name": "paper",
            "data": {"observed": folder / "DataVector.txt", "covariance": folder / "CorrectCovmat.txt"},
            "model": {"kind": "linear", "design": np.repeat(np.eye(2), 50, axis=0)},
            "parameters": {
                "p0": {"prior": {"uniform": [-0.4, 1.8]}, "truth": 1},
                "p1": {"prior": {"uniform": [-0.9, 1.4]}, "truth": 0},
            },
            "simulations": {"file": folder / "Simulations.txt"},
            "scenarios": PAPER_SCENARIOS,
        }
    )
    levels, *theirs = np.loadtxt(folder / "authors_coverage.csv", delimiter=",", skiprows=1).T
    for number, expected in enumerate(theirs, start=1):
        rows = covertrack.coverage(number, params=["p0", "p1"], levels=levels).rows()
        assert [row["coverage"] for row in rows] == pytest.approx(expected, abs=0.01)


def test_kids450_gives_the_reference_coverage(published):
    folder, n = published / "kids450", 40_000
    comparison = covertrack.run(
        {
            "name": "kids",
            "data": {
                "observed": {"file": folder / "kidsdata" / "xipmcut_kids_blind1.dat", "column": 2},
                "covariance": folder / "kidsdata" / "xipmcutcov_kids_analytic_inc_m_blind1.dat",
            },
            "model": {"kind": "table", "file": folder / "theory_table.npz"},
            "parameters": {
                "omega_m": {"prior": {"uniform": [0.09, 0.65]}, "truth": 0.2},
                "sigma8": {"prior": {"uniform": [0.37, 1.1]}, "truth": 0.838},
            },
            "derived": {"S8": "sigma8 * (omega_m / 0.3)^0.5"},
            "simulations": {"count": n},
            "scenarios": [{"name": "correct"}, {"name": "biased", "bias": folder / "bias_factors.txt"}],
        }
    )
    rows = comparison.to_pandas()
    assert_covers(rows.coverage, [0.664, 0.889, 0.944, 0.384, 0.609, 0.703], n)
    assert (1 - rows.corrected_level[3:]).tolist() == pytest.approx([0.061, 0.0037, 0.0007], rel=0.15)
    observed = covertrack.show("kids/correct").to_json()["observed"]
    omega_m, sigma8, s8 = observed["parameters"]
    assert (omega_m["best"], sigma8["best"]) == pytest.approx((0.239, 0.802), abs=0.003)
    assert observed["chi2"] == pytest.approx(172.7, abs=0.06)
    assert (s8["mean"], s8["sd"]) == pytest.approx((0.697, 0.034), abs=0.001)
