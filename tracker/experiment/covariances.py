"""The covariance that a scenario's fit assumes."""

from pathlib import Path

import numpy as np

from covertrack.tracker.arrays import Booleans, Floats, Integers
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.points import REFERENCE, Columns, Selection, chosen, members, references_chosen
from covertrack.tracker.experiment.scenarios import Bias, Scenario
from covertrack.tracker.inference.likelihoods import wishart_factor
from covertrack.tracker.readers.numbers import covariance_of, matrix_of, origin_of, vector_of
from covertrack.tracker.streams import stream

_FREE_OFFSET_VARIANCE = 1e4


def assumed_covariance(scenario: Scenario, true: Floats | None, n_data: int) -> Floats:
    """Before B, the data cut and estimation from mocks. The changes apply in the order written here."""
    if scenario.precision is not None:
        covariance = symmetric_inverse(covariance_of(scenario.precision, "precision", n_data))
    elif scenario.covariance is not None:
        covariance = covariance_of(scenario.covariance, "covariance", n_data)
    elif true is not None:
        covariance = true
    else:
        raise InputError("the fit needs a covariance. Add one under [data].")
    if scenario.diagonal:
        covariance = np.diag(np.diag(covariance))
    if scenario.correlation_shift:
        sd = np.sqrt(np.diag(covariance))
        covariance = _shifted(covariance, scenario.correlation_shift * np.outer(sd, sd), "correlation_shift")
    if scenario.precision_shift:
        shift = np.full_like(covariance, scenario.precision_shift)
        covariance = symmetric_inverse(_shifted(symmetric_inverse(covariance), shift, "precision_shift"))
    return covariance * scenario.covariance_scale


def _shifted(matrix: Floats, shift: Floats, key: str) -> Floats:
    shifted: Floats = matrix + shift - np.diag(np.diag(shift))
    try:
        np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        raise InputError(f"{key} leaves a matrix that is not positive definite. Use a smaller shift.") from None
    return shifted


def symmetric_inverse(matrix: Floats) -> Floats:
    # Unit diagonal first, since data of very different sizes would cost precision.
    scale = np.outer(*[np.diag(matrix) ** -0.5] * 2)
    inverse = np.linalg.inv(matrix * scale) * scale
    return np.asarray((inverse + inverse.T) / 2, dtype=float)


def bias_factors(bias: Bias, n_data: int, seed: int) -> Floats:
    """B's diagonal, or B itself where a file holds it whole. Every sigma scales the same draw."""
    if bias.file is None:
        assert bias.sigma is not None
        return 1 + bias.sigma * stream(seed, "bias", bias.draw).standard_normal(n_data)
    is_whole = bias.column is None and n_data > 1 and _shape(bias.file) == (n_data, n_data)
    factors = matrix_of(bias.file) if is_whole else vector_of(bias.file, "bias", n_data, bias.column)
    if np.linalg.matrix_rank(factors) < n_data if is_whole else not factors.all():
        raise InputError(f"{origin_of(bias.file, 'bias')}: B is singular. To leave data points out, use drop.")
    return factors


def _shape(source: Path | Floats) -> tuple[int, ...]:
    try:
        return matrix_of(source).shape
    except InputError:
        # A table with a column of text is no matrix, and `vector_of` has the better message.
        return ()


def biased(covariance: Floats, factors: Floats) -> Floats:
    """The inverse of B^T C^-1 B (Sellentin & Starck 2019, eq. 3.3)."""
    if factors.ndim == 1:
        return covariance / np.outer(factors, factors)
    product = np.linalg.solve(factors, np.linalg.solve(factors, covariance).T)
    return np.asarray((product + product.T) / 2, dtype=float)


def kept_points(scenario: Scenario, columns: Columns, n_data: int) -> tuple[Integers, Booleans]:
    """The positions of the points that the fit uses, and which of those are taken from a measurement that is cut."""
    kept, has_reference = np.ones((2, n_data), dtype=bool)
    if scenario.keep is not None:
        kept = chosen(scenario.keep, columns, n_data)
        if all(isinstance(each, Selection) and each.label is None for each in members(scenario.keep)):
            has_reference = references_chosen(scenario.keep, columns, n_data)
    if scenario.drop is not None:
        kept &= ~chosen(scenario.drop, columns, n_data)
        has_reference &= ~references_chosen(scenario.drop, columns, n_data)
    if not kept.any():
        raise InputError("the data cut leaves no data. Keep at least one point.")
    return np.flatnonzero(kept), (~has_reference & np.isfinite(columns.get(REFERENCE, np.nan)))[kept]


def with_free_offset(covariance: Floats, sharing: Booleans) -> Floats:
    """Marginalised over an offset that some points share, with a prior far wider than their errors."""
    widest = np.diagonal(covariance)[sharing].max(initial=0)
    return np.asarray(covariance + _FREE_OFFSET_VARIANCE * widest * np.outer(sharing, sharing))


def sample_covariance(covariance: Floats, n_mocks: int, rng: np.random.Generator) -> Floats:
    """The sample covariance of Gaussian mocks."""
    normals = rng.standard_normal(covariance.shape)
    root = np.linalg.cholesky(covariance) @ wishart_factor(len(covariance), n_mocks - 1, rng, normals)
    return np.asarray(root @ root.T / (n_mocks - 1), dtype=float)
