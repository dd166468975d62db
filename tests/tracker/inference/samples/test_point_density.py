"""The density at a point, and whether its error is honest over repeats."""

import numpy as np
import pytest
from scipy import stats

from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.samples.point_density import log_density_at
from support.point_densities import CASES, estimates
from support.shapes import rms


@pytest.fixture(scope="module")
def repeats():
    return {name: estimates(case, 12 // len(case.at), 8000, 0.5) for name, case in CASES.items()}


def test_errors_match_the_scatter_and_bias(repeats):
    pulls = np.abs(np.concatenate([np.divide(*each) for each in repeats.values()]))
    assert np.mean(pulls < 2) > 0.9 and np.mean(pulls < 1) < 0.85
    assert pulls.max() < 4.5


@pytest.mark.parametrize(
    ("name", "largest"), [("peak", 0.025), ("tail", 0.08), ("edge", 0.08), ("tail of two", 0.1), ("corner", 0.12)]
)
def test_ordinary_posteriors_are_precise_and_never_refused(repeats, name, largest):
    offsets, errors = repeats[name]
    assert len(offsets) == 12 // len(CASES[name].at)
    assert max(rms(offsets), np.median(errors)) < largest


def at_zero(values, weights=None, is_chain=False):
    weights = np.ones(len(values)) if weights is None else weights
    bounds = np.array([[-np.inf, np.inf]])
    return log_density_at(np.zeros(1), values[None], weights, is_chain, bounds, lambda at: np.full(len(at), True))


def test_weights_are_used_and_copies_add_nothing():
    rng = np.random.default_rng(0)
    values = rng.uniform(-5, 7, 4000)
    weights = stats.norm.pdf(values - 1)
    value, error = at_zero(values, weights)
    assert value == pytest.approx(stats.norm.logpdf(1), abs=3 * error)
    assert at_zero(np.tile(values, 5), np.tile(weights, 5)) == pytest.approx((value, error), rel=0.05)


def test_a_point_that_holds_weight_has_no_density():
    rng = np.random.default_rng(0)
    with pytest.raises(FitError, match="too sharply"):
        at_zero(rng.standard_normal(5000) * (rng.random(5000) < 0.9), is_chain=True)
