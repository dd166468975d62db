from dataclasses import replace

import numpy as np
import pytest
from scipy import signal, stats

from covertrack.tracker.errors import FitError
from covertrack.tracker.inference.samples.evidence import estimate_evidence
from covertrack.tracker.records.posterior import Samples
from support.shapes import SHAPES

# The integral of each shape's density, over 2 pi.
VOLUMES = {
    "Gaussian": 0.75**0.5,
    "curved": 0.5,
    "cut in the tail": 0.75**0.5 * stats.norm.sf(1.5),
    "cut on a slant": 0.91**0.5 * stats.norm.cdf(0.2 / 1.07**0.5),
    "heavy-tailed": 1,
    "two peaks": 1,
}


def chain_of(name, n=4000):
    samples = SHAPES[name].samples(n, np.random.default_rng(2), declared=False)
    return replace(samples, log_posterior=SHAPES[name].log_density(*samples.values.T) - 1000)


@pytest.mark.parametrize("name", VOLUMES)
def test_evidence_is_right_within_its_error(name):
    evidence = estimate_evidence(chain_of(name))
    assert evidence.error < 0.04
    assert evidence.log_evidence == pytest.approx(np.log(2 * np.pi * VOLUMES[name]) - 1000, abs=3.5 * evidence.error)


def test_a_correlated_weighted_chain_of_ten_parameters_with_a_derived_one():
    rng = np.random.default_rng(1)
    values = signal.lfilter([0.6], [1, -0.8], rng.standard_normal((20_000, 10)), axis=0)[50:]
    height, weights = -(values**2).sum(axis=1) / 2, rng.geometric(0.4, len(values)) * 1.0
    columns = np.column_stack([values, values[:, 0] + values[:, 1]])
    samples = Samples(tuple("abcdefghijk"), columns, weights, None, height, (len(values),), derived=("k",))
    evidence = estimate_evidence(samples)
    assert evidence.log_evidence == pytest.approx(5 * np.log(2 * np.pi), abs=3.5 * evidence.error)
    with pytest.raises(FitError, match="follows from the others"):
        estimate_evidence(replace(samples, derived=()))


@pytest.mark.parametrize("name", ["thin, curved and turned", "two far peaks"])
def test_it_refuses_a_posterior_that_its_target_does_not_fit(name):
    with pytest.raises(FitError, match="cannot be estimated reliably"):
        estimate_evidence(chain_of(name))


def test_it_refuses_a_short_chain_and_one_with_no_log_posterior():
    with pytest.raises(FitError, match="needs 140 effective samples"):
        estimate_evidence(chain_of("Gaussian", 50))
    with pytest.raises(FitError, match="does not hold its log posterior"):
        estimate_evidence(replace(chain_of("Gaussian"), log_posterior=None))
