"""BAO distances and supernova magnitudes in a universe of matter, curvature and w0-wa dark energy."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.polynomial import chebyshev

from covertrack.tracker.arrays import Floats
from covertrack.tracker.models.factors import Factors

SPEED_OF_LIGHT = 299792.458  # km/s
LCDM = {"w0": -1.0, "wa": 0.0, "omega_k": 0.0}
PARAMETERS = ("omega_m", "h_rd", *LCDM)

# Points evaluated together: few enough that every intermediate array stays in the processor's cache.
_BLOCK = 512


class Distances:
    """Predicts the BAO measurements, then each supernova's magnitude less the reference supernova's.

    1/E is sampled at Chebyshev points in ln(1 + z), so that every distance is one row of a matrix product.
    The magnitudes of a large sample are interpolated from as few redshifts, so predictions are
    combinations of the few dozen rows of a basis, however many supernovae there are.

    Parameters
    ----------
    bao_redshifts, bao_powers, bao_factors : (n_bao,), (n_bao, 2) and (n_bao,)
        Each measurement is factor x (D_M / r_d)^power[0] x (D_H / r_d)^power[1].
    redshifts, heliocentric : (n_supernovae,)
        The first supernova is the reference.
    """

    def __init__(
        self,
        parameters: Sequence[str],
        bao_redshifts: Floats,
        bao_powers: Floats,
        bao_factors: Floats,
        redshifts: Floats,
        heliocentric: Floats,
    ) -> None:
        self._columns = {name: column for column, name in enumerate(parameters)}
        self._n_bao = len(bao_redshifts)
        nodes = _chebyshev_points(0.0, math.log1p(np.concatenate([bao_redshifts, redshifts]).max()))
        anchors, magnitudes = _magnitude_basis(redshifts, heliocentric)

        # Rows of E: the integration nodes, then the BAO redshifts.
        x = np.concatenate([nodes, np.log1p(bao_redshifts)])
        self._n_nodes = len(nodes)
        self._dark_exponents = 3 * np.column_stack([x, x, x + np.expm1(-x)])
        self._dilution = np.column_stack([np.exp(3 * x), np.exp(2 * x)])
        self._integrals = _integration_matrix(nodes, np.concatenate([np.log1p(bao_redshifts), anchors]))
        self._integrals *= np.exp(nodes)

        # ln(prediction), from ln S and ln E at the BAO redshifts, ln h_rd and 1.
        transverse, radial = bao_powers.T
        lengths = transverse + radial
        constant = np.log(bao_factors) + lengths * math.log(SPEED_OF_LIGHT / 100)
        self._log_bao = np.column_stack([np.diag(-radial), -lengths, constant, np.diag(transverse)])

        self._basis: Floats = np.zeros((self._n_bao + len(magnitudes), self._n_bao + magnitudes.shape[1]))
        self._basis[: self._n_bao, : self._n_bao] = np.eye(self._n_bao)
        self._basis[self._n_bao :, self._n_bao :] = magnitudes

    @property
    def factors(self) -> Factors:
        return Factors(partial(self._combine, basis=np.eye(len(self._basis))), self._basis)

    def predict(self, theta: Floats) -> Floats:
        return self._combine(theta, self._basis)

    def _combine(self, theta: Floats, basis: Floats) -> Floats:
        combined = np.empty((len(theta), basis.shape[1]))
        with np.errstate(all="ignore"):
            for start in range(0, len(theta), _BLOCK):
                rows = slice(start, start + _BLOCK)
                np.matmul(self._coefficients(theta[rows]).T, basis, out=combined[rows])
        return combined

    def _coefficients(self, theta: Floats) -> Floats:
        """Rows: the BAO predictions, ln S at the supernovae's anchors, then ones. NaN where unphysical."""
        n_bao = self._n_bao
        defaults = LCDM | {"h_rd": 1.0}
        omega_m, h_rd, w0, wa, omega_k = (
            theta[:, self._columns[name]] if name in self._columns else np.full(len(theta), defaults[name])
            for name in PARAMETERS
        )
        ones = np.ones(len(theta))
        expansion = np.exp(self._dark_exponents @ np.array([ones, w0, wa]))
        expansion *= 1 - omega_m - omega_k
        expansion += self._dilution @ np.array([omega_m, omega_k])
        np.sqrt(expansion, out=expansion)

        distances = self._integrals @ np.reciprocal(expansion[: self._n_nodes])
        if "omega_k" in self._columns:
            distances = _transverse(distances, omega_k)
        logs = np.log(np.vstack([expansion[self._n_nodes :], h_rd, math.e * ones, distances]))
        bao = np.exp(self._log_bao @ logs[: 2 * n_bao + 2])
        return np.vstack([bao, logs[2 * n_bao + 2 :], ones])


def _transverse(comoving: Floats, omega_k: Floats) -> Floats:
    """The sinh or sin form, with one column per point; NaN beyond a closed universe's antipode."""
    root = np.sqrt(np.maximum(np.abs(omega_k), 1e-100))
    angle = comoving * root
    # sin from the half-angle tangent, because NumPy vectorises tan but not sin in double precision.
    tangent = np.tan(angle / 2)
    closed = np.where(angle < math.pi, 2 * tangent / (1 + tangent * tangent), np.nan)
    return np.asarray(np.where(omega_k < 0, closed, np.sinh(angle)) / root)


def _chebyshev_points(low: float, high: float) -> Floats:
    """Enough points in ln(1 + z), ends included, for the sharpest change from dark energy to matter."""
    n = math.ceil(10 + 20 * (high - low))
    return np.asarray(low + (high - low) * (1 + chebyshev.chebpts2(n)) / 2, dtype=float)


def _to_unit(x: Floats, nodes: Floats) -> Floats:
    return np.asarray(2 * (x - nodes[0]) / (nodes[-1] - nodes[0]) - 1)


def _fit(nodes: Floats) -> Floats:
    """The matrix from values at the nodes to Chebyshev coefficients."""
    return np.asarray(np.linalg.inv(chebyshev.chebvander(_to_unit(nodes, nodes), len(nodes) - 1)))


def _integration_matrix(nodes: Floats, limits: Floats) -> Floats:
    """The matrix from values at the nodes to integrals from the first node to each limit."""
    integral = chebyshev.chebint(_fit(nodes), lbnd=-1, scl=(nodes[-1] - nodes[0]) / 2)
    return np.asarray(chebyshev.chebvander(_to_unit(limits, nodes), len(nodes)) @ integral)


def _magnitude_basis(redshifts: Floats, heliocentric: Floats) -> tuple[Floats, Floats]:
    """Anchors in ln(1 + z), and the matrix from (ln S at the anchors, 1) to differences of magnitudes."""
    if not len(redshifts):
        return np.empty(0), np.empty((1, 0))
    x = np.log1p(redshifts)
    anchors, index = np.unique(x, return_inverse=True)
    if len(anchors) <= len(nodes := _chebyshev_points(x.min(), x.max())):
        weights = np.eye(len(anchors))[index]
    else:
        anchors = nodes
        weights = chebyshev.chebvander(_to_unit(x, nodes), len(nodes) - 1) @ _fit(nodes)
    # What is interpolated is ln(S / x), which is smooth down to z = 0.
    constant = np.log((1 + heliocentric) * x) - weights @ np.log(anchors)
    magnitudes = 5 / math.log(10) * np.column_stack([weights, constant])
    return anchors, (magnitudes[1:] - magnitudes[0]).T
