"""The quick routes within a density estimate, beside the plain ones."""

import numpy as np
import pytest
from scipy.linalg import cholesky_banded

from covertrack.tracker.inference.samples.logspline import inverse_within_band
from covertrack.tracker.inference.samples.support import Support


@pytest.mark.parametrize(("size", "width"), [(27, 4), (64, 4), (99, 4), (169, 43), (529, 73)])
def test_the_band_of_an_inverse(size, width):
    lower = np.triu(np.tril(np.random.default_rng(size).standard_normal((size, size))), 1 - width)
    matrix = lower @ lower.T + np.eye(size)
    band = np.array([np.pad(np.diag(matrix, -offset), (0, offset)) for offset in range(width)])
    found = inverse_within_band(cholesky_banded(band, lower=True))
    np.testing.assert_allclose(found[lower != 0], np.linalg.inv(matrix)[lower != 0], atol=1e-12)


@pytest.mark.parametrize("shift", [0, 1.5, 20])
@pytest.mark.parametrize("n", [30, 5000, 40_000])
def test_passing_over_inner_points_changes_no_corner_and_no_edge(n, shift):
    rng = np.random.default_rng(n)
    points, counts = np.array([rng.uniform(-2, 2, n), rng.standard_normal(n) + shift]), rng.random(n)
    support = Support.inside(points)
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    corners = points[:, (np.column_stack([np.cos(angles), np.sin(angles)]) @ points).argmax(axis=1)]
    assert support.holds(corners).all()
    assert len(support.offsets) == np.unique(corners, axis=1).shape[1]
    crowds = (support.normals @ points > support.offsets[:, None] - 0.35) @ counts
    np.testing.assert_array_equal(support.is_abrupt(points, counts), crowds > 12)
