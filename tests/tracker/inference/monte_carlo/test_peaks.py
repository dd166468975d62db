"""Narrow peaks that hold the mass, beside broad or countless ones that do not."""

import numpy as np
import pytest
from scipy.special import logsumexp

import covertrack
from covertrack.tracker.inference.monte_carlo import peaks

TIMES = np.sort(np.random.default_rng(8).uniform(0, 1, 50))


def decoy(theta, data):
    def normal(mean, sd):
        return -(((theta - mean) / sd) ** 2).sum(axis=1) / 2 - 5 * np.log(sd * np.sqrt(2 * np.pi))

    return np.logaddexp(np.log(0.01) + normal(-4, 1.2), np.log(0.99) + normal(data, 0.25))


def test_a_narrow_peak_is_found_beside_a_broad_one():
    experiment = {
        "name": "decoy",
        "data": {"observed": np.full(5, 4.0)},
        "likelihood": {"function": decoy},
        "parameters": {f"p{i}": {"prior": {"uniform": [-12, 12]}, "nuisance": i > 0} for i in range(5)},
    }
    covertrack.run(experiment, mirror=False, workers=1)
    (row,) = covertrack.contours("decoy", levels=[0.68]).to_json()
    # The narrow peak has 99% of the mass.
    np.testing.assert_allclose(row["parts"], [[4 - 0.252, 4 + 0.252]], atol=0.015)
    assert covertrack.compare_models("decoy").rows()[0]["log_evidence"] == pytest.approx(-5 * np.log(24), abs=0.05)


def waves(frequencies):
    phases = 2 * np.pi * frequencies[:, None] * TIMES
    return np.stack([np.ones_like(phases), TIMES + 0 * phases, np.sin(phases), np.cos(phases)], axis=-1)


def periodic(data, highest):
    return {
        "name": "periodic",
        "data": {"observed": data, "covariance": np.eye(len(TIMES))},
        "model": {"kind": "python", "function": lambda theta: np.vecdot(waves(theta[:, 4]), theta[:, None, :4])},
        "parameters": {name: {"prior": {"normal": [0, 2]}, "nuisance": True} for name in "abcd"}
        | {"f": {"prior": {"uniform": [1, highest]}}},
    }


@pytest.mark.parametrize("amplitude", [0.0, 1.4])
def test_each_of_a_hundred_frequencies_is_weighed(amplitude):
    data = amplitude * np.sin(2 * np.pi * 23.6 * TIMES) + np.random.default_rng(9).standard_normal(len(TIMES))
    design = waves(np.linspace(1, 150, 10_000))
    precisions, pulls = design.swapaxes(1, 2) @ design + np.eye(4) / 4, data @ design
    gains = np.vecdot(pulls, np.linalg.solve(precisions, pulls[..., None])[..., 0])
    exact = logsumexp((gains - data @ data - np.linalg.slogdet(4 * precisions)[1]) / 2) - np.log(len(design))
    covertrack.run(periodic(data, 150), mirror=False, workers=1)
    assert covertrack.compare_models("periodic").rows()[0]["log_evidence"] == pytest.approx(exact, abs=0.05)


def test_a_search_that_keeps_finding_peaks_fails(monkeypatch):
    monkeypatch.setattr(peaks, "_MOST_STARTS", 256)
    with pytest.raises(covertrack.FitError, match="some may have been missed"):
        covertrack.run(periodic(np.zeros(len(TIMES)), 5000), mirror=False, workers=1)
