"""Stored evidences against brute-force quadrature that shares no code with covertrack's model or engines.

Runs examples/distances/false_discoveries.toml, then checks the first simulations and those with the largest ln B.

    python -m benchmarks.evidence_quadrature [N_SIMULATIONS]
"""

import sys
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.special import logsumexp

import covertrack
from benchmarks.harness import PUBLISHED_DATA, scratch

EXAMPLES = Path(__file__).parents[1] / "examples" / "distances"
FOLDER = PUBLISHED_DATA / "distances"


def example(name: str) -> dict:
    """An example's experiment, reading the published files where they lie."""
    experiment = tomllib.loads((EXAMPLES / name).read_text())
    for release in ("bao", "supernovae"):
        files = experiment["model"][release]
        files.update({key: str(FOLDER / Path(path).name) for key, path in files.items()})
    return experiment


class Quadrature:
    """ln Z of data vectors that hold the BAO points, then each magnitude less the first."""

    def __init__(self) -> None:
        rows = np.loadtxt(FOLDER / "desi_dr2_bao_mean.txt", dtype=str, skiprows=1)
        self.z_bao, self.quantities = rows[:, 0].astype(float), rows[:, 2]
        self.z_sn, magnitudes = np.loadtxt(FOLDER / "union3_lcparam.txt", usecols=(1, 4)).T
        self.observed = np.r_[rows[:, 1].astype(float), magnitudes[1:] - magnitudes[0]]
        self.bao_precision = np.linalg.inv(np.loadtxt(FOLDER / "desi_dr2_bao_cov.txt"))
        precision = np.linalg.inv(np.loadtxt(FOLDER / "union3_cov.txt", skiprows=1).reshape(len(self.z_sn), -1))
        self.sn_precision = precision - np.outer(precision.sum(0), precision.sum(0)) / precision.sum()

    def _predict(self, omega_m: np.ndarray, w0: np.ndarray, wa: float) -> tuple[np.ndarray, np.ndarray]:
        """BAO quantities times h r_d, and magnitudes, by three-point Gauss rules between the redshifts."""

        def inverse_e(z: np.ndarray) -> np.ndarray:
            dark = (1 + z) ** (3 * (1 + w0[:, None] + wa)) * np.exp(-3 * wa * z / (1 + z))
            return ((omega_m[:, None, None] * ((1 + z) ** 3 - dark) + dark) ** -0.5).reshape(-1, len(z))

        ends, index = np.unique(np.r_[0, self.z_bao, self.z_sn], return_inverse=True)
        nodes, weights = np.polynomial.legendre.leggauss(3)
        half = np.diff(ends)[:, None] / 2
        values = inverse_e((ends[:-1, None] + half * (1 + nodes)).ravel()).reshape(-1, len(half), 3)
        distance = np.cumsum((values * half) @ weights, axis=1)[:, index[1:] - 1]
        dm, dh = distance[:, : len(self.z_bao)], inverse_e(self.z_bao)
        kinds = [self.quantities == name for name in ("DM_over_rs", "DH_over_rs")]
        bao = 2997.92458 * np.select(kinds, [dm, dh], np.cbrt(self.z_bao * dm**2 * dh))
        return bao, 5 * np.log10((1 + self.z_sn) * distance[:, len(self.z_bao) :])

    def _slabs(self, model: str) -> Iterator[tuple[np.ndarray, np.ndarray, float, float]]:
        """Midpoints in omega_m and w0 at Gauss points in wa, with the log of each cell's prior mass."""
        omega_m = 0.01 + 0.98 * (np.arange(160) + 0.5) / 160
        if model == "lcdm":
            yield omega_m, np.array([-1.0]), 0.0, -np.log(160)
            return
        for node, weight in zip(*np.polynomial.legendre.leggauss(60), strict=True):
            wa = -0.5 + 2.5 * node
            span = min(1, -wa) + 3
            yield omega_m, -3 + span * (np.arange(140) + 0.5) / 140, wa, np.log(2.5 * weight * span / 140 / 160 / 15.5)

    def log_evidences(self, data: np.ndarray, model: str, covariance_scale: float = 1.0) -> np.ndarray:
        bao_data, sn_data = data[:, : len(self.z_bao)], np.insert(data[:, len(self.z_bao) :], 0, 0, axis=1)
        p_bao, p_sn = self.bao_precision / covariance_scale, self.sn_precision / covariance_scale
        own = ((bao_data @ p_bao) * bao_data).sum(1) + ((sn_data @ p_sn) * sn_data).sum(1)
        slabs = []
        for omega_m, w0, wa, log_mass in self._slabs(model):
            bao, sn = self._predict(omega_m, w0, wa)
            # chi2 is quadratic in u = 1 / h_rd, and the prior adds 1 / u^2, which is expanded about the peak.
            a, b = ((bao @ p_bao) * bao).sum(1)[:, None], bao @ p_bao @ bao_data.T
            chi2 = own - b * b / a + ((sn @ p_sn) * sn).sum(1)[:, None] - 2 * sn @ p_sn @ sn_data.T
            over_h_rd = np.sqrt(2 * np.pi / a) * (a / b) ** 2 * (1 + 3 * a / b**2) / 990
            slabs.append(log_mass + logsumexp(-chi2 / 2, b=over_h_rd, axis=0))
        return logsumexp(slabs, axis=0)


def main(count: int = 10_000) -> float:
    """Returns the seconds from starting the run to its answer. Exits if an evidence is off by 0.02."""
    experiment, quadrature = example("false_discoveries.toml"), Quadrature()
    experiment["simulations"]["count"] = count
    with scratch():
        started = time.perf_counter()
        covertrack.run(experiment, mirror=False)
        answer = covertrack.calibrate_bayes_factors("null-test")
        seconds = time.perf_counter() - started
        print(f"{answer}\n\nRun and answer: {seconds:.0f} s\n", file=sys.stderr)
        data = covertrack.simulations("null-test/lcdm").data
        stored = {each["name"]: covertrack.fits(f"null-test/{each['name']}").fits for each in experiment["scenarios"]}
    log_b = stored["w0wa"].log_evidence - stored["lcdm"].log_evidence
    rows = np.union1d(np.arange(min(count, 100)), np.argsort(np.nan_to_num(log_b, nan=-np.inf))[-20:])
    for name, fits in stored.items():
        exact = quadrature.log_evidences(data[rows], name.removesuffix("-small"), 0.8 if "small" in name else 1)
        misses = np.abs(fits.log_evidence[rows] - exact)
        rms, worst, failed = np.nanmean(misses**2) ** 0.5, np.nanmax(misses), len(fits.failures)
        print(f"{name}: ln Z is off by {rms:.4f} rms and {worst:.4f} at most; {failed} fits failed", file=sys.stderr)
        if worst > 0.02:
            sys.exit(f"The evidences of {name} disagree with the quadrature.")
    return seconds


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
