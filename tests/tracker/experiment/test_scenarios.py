"""Each kind of bias, against what algebra says it does."""

import numpy as np
import pytest
from scipy import stats

import covertrack
from covertrack.tracker.experiment.covariances import sample_covariance
from covertrack.tracker.experiment.loading import load_experiment
from covertrack.tracker.experiment.planning import plan_run
from covertrack.tracker.store.arrays import load_bundle
from covertrack.tracker.store.opening import open_store
from support.experiments import assert_covers, two_means

SIZE = 8
STEPS = np.arange(SIZE)
TRUE = 0.6 ** abs(STEPS[:, None] - STEPS)
OTHER = TRUE + np.diag(STEPS / 4)
OFF_DIAGONAL = 1 - np.eye(SIZE)
FACTORS = 1 + 0.3 * np.cos(2 * STEPS)
WHOLE_B = np.diag(FACTORS) + 0.1 * np.eye(SIZE, k=1)
DESIGN = np.repeat(np.eye(2), SIZE // 2, axis=0)
LIMIT = -2 * np.log(0.32)


def correlated(count, **scenario):
    experiment = two_means(count, [{"name": "it"} | scenario], SIZE)
    experiment["data"]["covariance"] = TRUE
    return experiment


def coverage_at_68(experiment):
    return covertrack.run(experiment).rows()[0]["coverage"]


def padded(block, kept):
    precision = np.zeros((SIZE, SIZE))
    precision[np.ix_(kept, kept)] = np.linalg.inv(block[np.ix_(kept, kept)])
    return precision


inv = np.linalg.inv


@pytest.mark.parametrize(
    ("scenario", "precision"),
    [
        ({"covariance": OTHER}, inv(OTHER)),
        ({"precision": OTHER}, OTHER),
        ({"diagonal": True}, np.eye(SIZE)),
        ({"covariance_scale": 0.5}, 2 * inv(TRUE)),
        ({"correlation_shift": 0.1}, inv(TRUE + 0.1 * OFF_DIAGONAL)),
        ({"precision_shift": 0.05}, inv(TRUE) + 0.05 * OFF_DIAGONAL),
        ({"bias": FACTORS}, np.outer(FACTORS, FACTORS) * inv(TRUE)),
        ({"bias": WHOLE_B}, WHOLE_B.T @ inv(TRUE) @ WHOLE_B),
        ({"keep": "1-3, 7"}, padded(TRUE, [0, 1, 2, 6])),
        ({"precision": inv(OTHER), "covariance_scale": 2, "drop": [2, "5-6"]}, padded(2 * OTHER, [0, 2, 3, 6, 7])),
    ],
)
def test_the_fit_assumes_the_right_precision(scenario, precision):
    covertrack.run(correlated(100, **scenario))
    fisher = DESIGN.T @ precision @ DESIGN
    offsets = covertrack.simulations(1).data @ precision @ DESIGN @ inv(fisher) - [1, 0]
    exact = np.exp(-0.5 * np.einsum("ni,ij,nj->n", offsets, fisher, offsets))
    assert np.sqrt(np.mean((covertrack.fits(1).fits.tail[:, 0] - exact) ** 2)) < 0.005


def test_simulations_have_the_true_mean_and_covariance_whatever_their_noise():
    for noise in ({}, {"student_t": 12}, {"skew": -1.0}):
        source = plan_run(correlated(1, noise=noise, systematic={"file": FACTORS, "scale": 2})).source
        data = source(range(50_000)).data
        np.testing.assert_allclose(data.mean(axis=0), DESIGN[:, 0] + 2 * FACTORS, atol=4 / np.sqrt(50_000))
        np.testing.assert_allclose(np.cov(data.T), TRUE, atol=0.035)
        assert stats.skew(data[:, 0]) == pytest.approx(noise.get("skew", 0), abs=0.08)


def test_heavy_tailed_noise_gives_an_f_distribution():
    assert_covers(coverage_at_68(correlated(4000, noise={"student_t": 4})), stats.f.cdf(LIMIT, 2, 4), 4000)


def test_a_verdict_that_the_headline_level_belies_says_where_it_comes_from():
    summary = covertrack.run(correlated(4000, noise={"student_t": 4})).summary()
    assert "too narrow at other levels or in another marginal. The 68% interval of p0 covers 7" in summary


def test_a_systematic_gives_a_noncentral_chi_square():
    shift = np.array([0.8, -0.5])
    expected = stats.ncx2.cdf(LIMIT, 2, shift @ DESIGN.T @ inv(TRUE) @ DESIGN @ shift)
    assert_covers(coverage_at_68(correlated(4000, systematic=DESIGN @ shift)), expected, 4000)


def brute_force_coverage(precisions, rng, threshold=lambda chi2: LIMIT):
    noise = rng.multivariate_normal(np.zeros(SIZE), TRUE, len(precisions))[..., None]
    fisher, score = DESIGN.T @ precisions @ DESIGN, DESIGN.T @ precisions @ noise
    improvement = (score * np.linalg.solve(fisher, score)).sum(axis=(1, 2))
    return np.mean(improvement < threshold((noise * (precisions @ noise)).sum(axis=(1, 2)) - improvement))


def test_a_bias_for_each_simulation():
    rng = np.random.default_rng(1)
    factors = rng.normal(1, 0.3, (60_000, SIZE))
    expected = brute_force_coverage(factors[:, :, None] * inv(TRUE) * factors[:, None], rng)
    assert_covers(coverage_at_68(correlated(3000, bias={"sigma": 0.3, "redraw": True})), expected, 3000, 0.008)


@pytest.mark.parametrize("form", ["gaussian", "hartlap", "t"])
def test_a_covariance_estimated_from_mocks(form):
    rng, mocks = np.random.default_rng(1), 20
    precisions = inv(stats.wishart(mocks - 1, TRUE / (mocks - 1)).rvs(60_000, rng))
    threshold = {
        "gaussian": lambda chi2: LIMIT,
        "hartlap": lambda chi2: LIMIT * (mocks - 1) / (mocks - SIZE - 2),
        "t": lambda chi2: (mocks - 1 + chi2) * (0.32 ** (-2 / (mocks - 2)) - 1),
    }[form]
    measured = coverage_at_68(correlated(2000, estimated={"mocks": mocks, "likelihood": form}))
    assert_covers(measured, brute_force_coverage(precisions, rng, threshold), 2000, 0.008)


def test_sample_covariances_are_wishart():
    rng = np.random.default_rng(1)
    draws = np.array([sample_covariance(TRUE, 12, rng) for _ in range(4000)])
    np.testing.assert_allclose(draws.mean(axis=0), TRUE, atol=0.03)
    np.testing.assert_allclose(draws.var(axis=0), stats.wishart(11, TRUE / 11).var(), rtol=0.15)


def test_the_observed_fit_uses_the_stored_bias_and_no_estimate():
    (run,) = covertrack.run(correlated(None, bias={"sigma": 0.2}, estimated={"mocks": 30, "redraw": False})).runs
    drawn = load_bundle(open_store(), run, "inputs").arrays
    precision = inv(TRUE) * np.outer(drawn["bias_factors"], drawn["bias_factors"])
    expected = np.linalg.solve(DESIGN.T @ precision @ DESIGN, DESIGN.T @ precision @ drawn["observed"])
    assert covertrack.posterior(run).summary.best[0] == pytest.approx(expected, abs=1e-3)
    assert drawn["bias_factors"].std() > 0.05
    assert not np.allclose(drawn["simulations_covariance"], inv(precision), rtol=0.05)


def test_a_wrongly_fixed_parameter_biases_the_other():
    fisher = DESIGN.T @ inv(TRUE) @ DESIGN
    offset = 2 * fisher[0, 1] / np.sqrt(fisher[0, 0])
    expected = np.ptp(stats.norm.cdf(stats.norm.ppf([0.16, 0.84]), offset))
    assert_covers(coverage_at_68(correlated(4000, fixed={"p1": 2})), expected, 4000)


def test_a_model_with_nothing_free_has_only_evidences():
    covertrack.run(correlated(20, fixed={"p0": 1, "p1": 0}))
    residuals = covertrack.simulations(1).data - DESIGN[:, 0]
    expected = -0.5 * np.einsum("ni,ij,nj->n", residuals, inv(TRUE), residuals)
    np.testing.assert_allclose(covertrack.fits(1).fits.log_evidence, expected, atol=1e-4)
    assert "20 of 20" in str(covertrack.show(1))


def test_any_exact_posterior_covers_when_truths_come_from_its_prior():
    experiment = correlated(3000) | {"simulations": {"count": 3000, "truths": "prior"}, "constraints": ["p0 > p1"]}
    experiment["parameters"] = {"p0": {"prior": {"log_uniform": [0.2, 3]}}, "p1": {"prior": {"normal": [0, 0.7]}}}
    (run,) = covertrack.run(experiment).runs
    assert run.truths_from_fitted_prior
    assert (run.verdict, run.n_failed) == ("covers", 0)


def test_one_scenario_can_make_everyones_simulations():
    scenarios = [{"name": "free"}, {"name": "null", "fixed": {"p1": 0.5}}]
    free, null = covertrack.run(two_means(scenarios=scenarios, simulations={"count": 10, "model": "null"})).runs
    assert free.simulation_set_id == null.simulation_set_id
    assert (covertrack.simulations(free).truths == [1, 0.5]).all()


def test_a_sweep_expands_into_every_combination():
    swept = {"name": "s", "diagonal": True, "sweep": {"bias": {"sigma": [0.1, 0.25]}, "estimated.mocks": [200, 300]}}
    scenarios = load_experiment(two_means(scenarios=[swept])).scenarios
    assert [(each.name, each.bias.sigma, each.estimated.mocks, each.diagonal) for each in scenarios] == [
        ("s-0.1-200", 0.1, 200, True),
        ("s-0.1-300", 0.1, 300, True),
        ("s-0.25-200", 0.25, 200, True),
        ("s-0.25-300", 0.25, 300, True),
    ]


def test_a_nuisance_parameter_is_fitted_but_not_measured():
    experiment = correlated(50)
    experiment["parameters"]["p0"]["nuisance"] = True
    (run,) = covertrack.run(experiment).runs
    assert (run.parameters, run.regions) == (("p0", "p1"), (("p1",),))
