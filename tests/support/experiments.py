"""Small experiments with known answers, as dictionaries for `covertrack.run`."""

import numpy as np
from scipy import stats

PAPER_SCENARIOS = [
    {"name": "correct"},
    {"name": "approximate", "precision_shift": 0.01},
    {"name": "prior", "priors": {"p0": {"normal": [1.45, 0.1**0.5]}, "p1": {"normal": [1.35, 0.1**0.5]}}},
]


def two_means(count=200, scenarios=({"name": "correct"},), n_data=100, observed=True, **changes):
    """The paper's examples: unit noise, with the mean p0 = 1 in the first half and p1 = 0 in the second."""
    design = np.repeat(np.eye(2), n_data // 2, axis=0)
    data = {"covariance": np.eye(n_data)}
    if observed:
        data["observed"] = design[:, 0] + np.random.default_rng(3).standard_normal(n_data)
    return {
        "name": "means",
        "seed": 1,
        "data": data,
        "model": {"kind": "linear", "design": design},
        "parameters": {
            "p0": {"prior": {"uniform": [-9, 11]}, "truth": 1},
            "p1": {"prior": {"uniform": [-10, 10]}, "truth": 0},
        },
        "simulations": {"count": count} if count else None,
        "scenarios": list(scenarios),
    } | changes


def paper_coverage(scenario, levels, truth=(1, 0)):
    """The joint coverage of the paper's three examples in closed form."""
    threshold = -2 * np.log1p(-np.asarray(levels, dtype=float))
    if scenario == "correct":
        return np.asarray(levels)
    if scenario == "prior":
        return stats.ncx2.cdf(1.2 * threshold, 2, 2 * np.sum((np.array([1.45, 1.35]) - truth) ** 2))
    angle = np.linspace(0, np.pi, 64, endpoint=False)
    variance = 1.99 * np.cos(angle) ** 2 + 0.99 * np.sin(angle) ** 2
    return 1 - np.exp(-threshold[..., None] / (2 * variance)).mean(axis=-1)


def assert_covers(measured, expected, n, engine_error=0.003):
    """Within four binomial sd."""
    expected = np.asarray(expected)
    tolerance = 4 * np.sqrt(expected * (1 - expected) / n) + engine_error
    np.testing.assert_array_less(np.abs(np.asarray(measured) - expected), tolerance)
