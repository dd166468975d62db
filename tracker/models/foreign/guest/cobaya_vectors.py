"""The data vector, covariance and prediction of Cobaya's Gaussian likelihoods. Each family keeps them its own way."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .parts import Block, not_gaussian

# From the likelihood's input parameters, once Cobaya has evaluated the point.
Predictor = Callable[[dict[str, float]], Any]


def vector_of(name: str, like: Any) -> tuple[Block, Predictor]:
    if hasattr(like, "theory_vector"):
        return _own(name, like)
    for family in type(like).__mro__:
        if family.__module__.startswith("cobaya.") and family.__name__ in _FAMILIES:
            return _FAMILIES[family.__name__](name, like)
    raise not_gaussian(name, "gives no data vector (if it is Gaussian, add theory_vector, data_vector and covariance)")


def _own(name: str, like: Any) -> tuple[Block, Predictor]:
    columns = {key: np.asarray(values).tolist() for key, values in getattr(like, "data_columns", {}).items()}
    return Block(name, like.data_vector, like.covariance, columns), lambda values: like.theory_vector(**values)


def _des(name: str, like: Any) -> tuple[Block, Predictor]:
    kinds, first, second, angles = np.array(like.used_items).T
    columns = {
        "statistic": [like.data_types[kind] for kind in kinds],
        "bin1": (first + 1).tolist(),
        "bin2": (second + 1).tolist(),
        "angle": like.theta_bins[angles].tolist(),
    }

    def predict(values: dict[str, float]) -> Any:
        def power(field: str) -> Any:
            return like.provider.get_Pk_interpolator((field, field), extrap_kmax=3000 * like.acc)

        def bins(stem: str, count: int) -> list[float | None]:
            return [values.get(f"DES_{stem}{number + 1}") for number in range(count)]

        theory = like.get_theory(
            power("delta_tot"),
            power("Weyl") if like.use_Weyl else None,
            bin_bias=bins("b", 5),
            wl_photoz_errors=bins("DzS", 4),
            lens_photoz_errors=bins("DzL", 5),
            shear_calibration_parameters=bins("m", 4),
            intrinsic_alignment_A=values.get("DES_AIA"),
            intrinsic_alignment_alpha=values.get("DES_alphaIA"),
            intrinsic_alignment_z0=values.get("DES_z0IA"),
        )
        return like.make_vector(theory)

    return Block(name, like.data_vector, like.covmat, columns), predict


def _bao(name: str, like: Any) -> tuple[Block, Predictor]:
    if like.grid_file or like.prob_dist:
        raise not_gaussian(name, "is a table of probabilities")
    points = like.data[["z", "observable"]].values.tolist()
    columns = {"statistic": like.data["observable"].tolist(), "redshift": like.data["z"].tolist()}
    block = Block(name, like.data["value"], like.cov, columns)
    return block, lambda _: np.hstack([like.theory_fun(*each) for each in points])


def _supernovae(name: str, like: Any) -> tuple[Block, Predictor]:
    if like.alphabeta_covmat or like.twoscriptmfit:
        raise not_gaussian(name, "has a covariance that depends on the light curves' parameters")
    if "mag" in like.covs:
        covariance = like.covs["mag"] + np.diag(np.broadcast_to(like.pre_vars, like.mag.shape))
    else:
        covariance = _with_offset_measured(like.invcov) if not like.use_abs_mag else np.linalg.inv(like.invcov)

    def predict(values: dict[str, float]) -> Any:
        distances = like.provider.get_angular_diameter_distance(like.zcmb)
        moduli = 5 * np.log10((1 + like.zhel) * (1 + like.zcmb) * distances) + 25
        if hasattr(like, "is_calibrator"):
            moduli = np.where(like.is_calibrator, like.ceph_dist, moduli)
        return moduli + (like.provider.get_param("Mb") if like.use_abs_mag else 0)

    return Block(name, like.mag, covariance, {"redshift": like.zcmb.tolist()}, not like.use_abs_mag), predict


def _with_offset_measured(precision: Any) -> Any:
    """A covariance that gives this precision matrix, once a common offset is marginalised."""
    return np.linalg.inv(precision + precision.diagonal().mean() / len(precision))


def _planck_lite(name: str, like: Any) -> tuple[Block, Predictor]:
    bands = [(("tt", "te", "ee")[kind], each) for kind, used in enumerate(like.used_bins) for each in used]
    spans = [(spectrum, slice(like.blmin[each], like.blmax[each] + 1)) for spectrum, each in bands]
    columns = {"statistic": [band[0].upper() for band in bands], "multipole": [like.lav[band[1]] for band in bands]}

    def predict(values: dict[str, float]) -> Any:
        spectra = like.provider.get_Cl(ell_factor=True)
        binned = [spectra[spectrum][span] @ like.weights[span] for spectrum, span in spans]
        return np.array(binned) / values[like.calibration_param] ** 2

    return Block(name, like.X_data, like.cov, columns), predict


def _of_parameters(name: str, like: Any, mean: Any, covariance: Any) -> tuple[Block, Predictor]:
    names = list(like.input_params)
    return Block(name, mean, covariance, {"statistic": names}), lambda values: [values[each] for each in names]


def _mixture(name: str, like: Any) -> tuple[Block, Predictor]:
    if len(like.means) > 1:
        raise not_gaussian(name, "is a mixture of several Gaussians")
    return _of_parameters(name, like, like.means[0], like.covs[0])


def _measurement(name: str, like: Any, of: str) -> tuple[Block, Predictor]:
    block = Block(name, getattr(like, f"{of}_mean"), getattr(like, f"{of}_std") ** 2, {"statistic": [of]})
    return block, lambda _: [like.provider.get_param(of)]


_FAMILIES: dict[str, Callable[[str, Any], tuple[Block, Predictor]]] = {
    "DES": _des,
    "BAO": _bao,
    "SN": _supernovae,
    "PlanckPlikLite": _planck_lite,
    "Gaussian": lambda name, like: _of_parameters(name, like, like.mean, like.cov),
    "GaussianMixture": _mixture,
    "H0": lambda name, like: _measurement(name, like, "H0"),
    "Mb": lambda name, like: _measurement(name, like, "Mb"),
}
