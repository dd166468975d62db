"""Made-up BAO and supernova releases, and their distances by adaptive quadrature."""

import cmath
import math
from pathlib import Path

import numpy as np
from scipy.integrate import quad

C = 299792.458
BAO_ROWS = [(0.3, "DV_over_rs")] + [(z, q) for z in (0.5, 0.9, 1.4, 2.3) for q in ("DM_over_rs", "DH_over_rs")]
TRUTH = {"omega_m": 0.3, "h_rd": 101.0}


def expansion(z, omega_m, w0=-1.0, wa=0.0, omega_k=0.0, **_):
    dark = (1 + z) ** (3 * (1 + w0 + wa)) * math.exp(-3 * wa * z / (1 + z))
    return math.sqrt(omega_m * (1 + z) ** 3 + omega_k * (1 + z) ** 2 + (1 - omega_m - omega_k) * dark)


def transverse(z, **point):
    comoving = quad(lambda x: 1 / expansion(x, **point), 0, z, epsabs=1e-13, epsrel=1e-12)[0]
    root = cmath.sqrt(point.get("omega_k", 0))
    return (cmath.sinh(root * comoving) / root).real if root else comoving


def bao_value(z, quantity, **point):
    dm = C / 100 / point["h_rd"] * transverse(z, **point)
    dh = C / 100 / point["h_rd"] / expansion(z, **point)
    dv = (z * dm * dm * dh) ** (1 / 3)
    return {
        "DM_over_rs": dm,
        "DH_over_rs": dh,
        "DV_over_rs": dv,
        "rs_over_DV": 1 / dv,
        "DA_over_rs": dm / (1 + z),
        "Hz_rs": C / dh,
        "F_AP": dm / dh,
    }[quantity]


def magnitudes(redshifts, heliocentric, **point):
    return 5 * np.log10((1 + np.asarray(heliocentric)) * [transverse(z, **point) for z in redshifts])


def write_bao(stem="bao", rows=BAO_ROWS, error=0.015, seed=0, **point):
    """Write a release with fractional errors, and return its settings."""
    values = np.array([bao_value(*row, **(TRUTH | point)) for row in rows])
    np.savetxt(f"{stem}_cov.txt", np.diag((error * values) ** 2))
    values *= 1 + error * np.random.default_rng(seed).standard_normal(len(rows))
    lines = [f"{z} {value:.8f} {quantity}" for (z, quantity), value in zip(rows, values, strict=True)]
    Path(f"{stem}_mean.txt").write_text("\n".join(["# [z] [value at z] [quantity]", *lines]))
    return {"mean": f"{stem}_mean.txt", "covariance": f"{stem}_cov.txt"}
