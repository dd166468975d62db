import numpy as np
import pytest
from scipy import stats

import covertrack
from support.many_parameters import rms

DESIGN = 5 * np.random.default_rng(2).standard_normal((20, 4))


@pytest.mark.parametrize(("scale", "count"), [(1, 30), (0.02, 3)])
def test_four_parameters_with_scattered_truths_keep_the_lattices_accuracy(scale, count):
    experiment = {
        "name": "four",
        "data": {"covariance": np.eye(20)},
        "model": {"kind": "linear", "design": DESIGN},
        "parameters": {f"p{i}": {"prior": {"normal": [0, 3]}} for i in range(4)},
        "simulations": {"count": count, "truths": "prior"},
        "scenarios": [{"name": "a", "covariance_scale": scale}],
    }
    covertrack.run(experiment, mirror=False, workers=1)
    simulations, fits = covertrack.simulations("four/a"), covertrack.fits("four/a").fits
    precision = DESIGN.T @ DESIGN / scale + np.eye(4) / 9
    offsets = np.linalg.solve(precision, DESIGN.T @ simulations.data.T / scale).T - simulations.truths
    joint = stats.chi2.sf(np.vecdot(offsets @ precision, offsets), 4)
    alone = stats.chi2.sf(offsets**2 / np.linalg.inv(precision).diagonal(), 1)
    assert rms(np.column_stack([fits.tail[:, 0] - joint, fits.tail[:, -4:] - alone])) < 0.005
    # Truths beyond the samples go to the lattice, which counts no samples and reaches much further.
    is_sampled = np.isfinite(fits.effective_samples)
    assert is_sampled.mean() > 0.9 if scale == 1 else not is_sampled.any()
