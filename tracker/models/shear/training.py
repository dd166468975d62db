"""Choosing the emulator's nodes, until it agrees with direct calculations at other points."""

import logging
from dataclasses import dataclass, field, fields

import numpy as np

from covertrack.tracker.arrays import Floats
from covertrack.tracker.errors import InputError
from covertrack.tracker.models.shear.cache import Arrays
from covertrack.tracker.models.shear.interpolation import Term, basis, nodes_of, promising_terms
from covertrack.tracker.models.shear.model import ExactShear, ShearModel
from covertrack.tracker.models.shear.projection import Kernels
from covertrack.tracker.streams import even_points

# Errors are the chi2 of the difference between the emulated and the direct prediction.
LARGEST_ERROR = 0.05
MOST_NODES = 2500
# The points checked are few, so the aim leaves a wide margin.
_AIM, _AIM_WHILE_CHEAP, _CHEAP_NODES = 0.005, 1e-4, 80
_CHECKS_PER_AXIS, _WINDOWS_PER_CHECK = 5, 4
_THRESHOLDS = 0.1 / 3.0 ** np.arange(14)

_log = logging.getLogger(__name__)


class Direct:
    """Predictions with no interpolation, whitened, at the two ends of the alignment amplitude's range."""

    def __init__(self, exact: ExactShear, covariance: Floats):
        self.exact, self.space = exact, exact.space.for_training()
        self.whitener = np.linalg.inv(np.linalg.cholesky(covariance))
        self.powers = np.vander(np.unique(self.space.range_of("a_ia")), 3, increasing=True)

    def __call__(self, point: Floats) -> tuple[Kernels, Floats]:
        kernels = self.exact.kernels_of(self.space.cosmology_at(point))
        terms = self.exact.layout.correlate(kernels, self.exact.shares, aligned=True)[0]
        return kernels, self.powers @ terms @ self.whitener.T


@dataclass
class _Fit:
    direct: Direct
    sizes: dict[Term, float] = field(default_factory=dict)
    coefficients: list[Floats] = field(default_factory=list)
    kernels: list[Kernels] = field(default_factory=list)

    def predict(self, cube: Floats) -> Floats:
        weights = basis(np.array(list(self.sizes), dtype=np.int64), cube) * self.direct.space.trend(cube)[:, None]
        return np.tensordot(weights, self.coefficients, 1)

    def add(self, term: Term) -> None:
        node = nodes_of(np.array([term], dtype=np.int64))
        kernels, exact = self.direct(node[0])
        missing = exact - (self.predict(node)[0] if self.sizes else 0)
        self.coefficients.append(missing / self.direct.space.trend(node))
        self.sizes[term] = float(_chi2(self.coefficients[-1]))
        self.kernels.append(kernels)

    def grow(self, threshold: float) -> None:
        while terms := promising_terms(self.sizes, threshold)[: max(0, MOST_NODES - len(self.sizes))]:
            for term in terms:
                self.add(term)


def _chi2(whitened: Floats) -> Floats:
    return np.asarray((whitened**2).sum(axis=-1).max(axis=-1))


def train(direct: Direct, observed: Floats | None) -> Arrays:
    """The terms, the kernels at their nodes and at the check points, and the largest error among those.

    Errors grow with the signal. Where that is far above both the observed signal and the one in the middle
    of the priors, no posterior of the data has mass, so an error there counts relative to its signal.
    """
    dimensions = len(direct.space.axes)
    _log.info("Computing power spectra for the shear emulator. They are cached, so this happens once.")
    # Denser near the faces, where a polynomial errs most.
    checks = np.cos(np.pi * even_points(max(1, _CHECKS_PER_AXIS * dimensions), dimensions))
    at_checks = [direct(point) for point in checks]
    exact = np.array([whitened for _, whitened in at_checks])
    fit = _Fit(direct)
    fit.add((0,) * dimensions)
    observed_signal = 0.0 if observed is None else float(_chi2((direct.whitener @ observed)[None])) - len(observed)
    large_signal = 2 * max(observed_signal, *fit.sizes.values(), 1)
    error, n_nodes = _refine(fit, checks, exact, np.maximum(1, _chi2(exact) / large_signal))
    if not error < LARGEST_ERROR / 2:
        raise InputError(
            f"the shear emulator errs by chi2 = {error:.2g} at best, with up to {len(fit.sizes):,} power spectra, and "
            f"must stay well below {LARGEST_ERROR}. Narrow the priors: halofit is erratic at low omega_m with "
            "high sigma8, and so is growth as w0 + wa nears 0."
        )
    _log.info("The emulator rests on %d spectra, and errs by chi2 = %.1g at most where checked.", n_nodes, error)
    terms = np.array(list(fit.sizes)[:n_nodes], dtype=np.int64)
    from_nodes = np.linalg.inv(basis(terms, nodes_of(terms))) / direct.space.trend(nodes_of(terms))
    found = {"terms": terms, "from_nodes": from_nodes, "mixing": direct.exact.layout.mixing, "checks": checks}
    found |= {f"checked_{name}": each for name, each in vars(Kernels.join([each for each, _ in at_checks])).items()}
    numbers = {"error": np.array(error), "large_signal": np.array(large_signal)}
    return found | numbers | vars(Kernels.join(fit.kernels[:n_nodes]))


def error_with_windows(model: ShearModel, trained: Arrays, covariance: Floats) -> float:
    """The error at the same check points, where shifts and the alignments' slope vary over their ranges too."""
    low, high = np.reshape(list(model.space.domain.values()), (-1, 2)).T
    rows = np.arange(len(trained["checks"])).repeat(_WINDOWS_PER_CHECK)
    theta = low + (high - low) * (1 + np.cos(np.pi * even_points(len(rows), len(low)))) / 2
    kernels = Kernels(*(trained[f"checked_{each.name}"][rows] for each in fields(Kernels)))
    exact, emulated = (model.xi_from(each, theta) for each in (kernels, model.kernels_at(trained["checks"][rows])))
    signal, errors = ((each.T * np.linalg.solve(covariance, each.T)).sum(axis=0) for each in (exact, emulated - exact))
    error = float((errors / np.maximum(1, signal / trained["large_signal"])).max())
    if not error < LARGEST_ERROR / 2:
        raise InputError(
            f"with these ranges of the shifts and alignments, the shear emulator errs by chi2 = {error:.2g}, and must "
            f"stay well below {LARGEST_ERROR}. Narrow their priors, or those of the cosmology."
        )
    return error


def _refine(fit: _Fit, checks: Floats, exact: Floats, discount: Floats) -> tuple[float, int]:
    """The least error reached, and with how many nodes. Where spectra are not smooth, more nodes do harm."""
    history = []
    for threshold in _THRESHOLDS:
        fit.grow(threshold)
        errors, n_nodes = _chi2(fit.predict(checks) - exact), len(fit.sizes)
        history.append((float(np.nan_to_num(errors / discount, nan=np.inf).max()), n_nodes))
        if errors.max() < _AIM_WHILE_CHEAP or n_nodes >= MOST_NODES:
            break
        if n_nodes > _CHEAP_NODES:
            if min(history)[0] < _AIM or n_nodes > 1.8 * min(history)[1]:
                break
            _log.info("With %d spectra its error is chi2 = %.2g. Refining.", n_nodes, history[-1][0])
    return min(history)
