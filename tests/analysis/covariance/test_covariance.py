"""Sections 3.1 to 3.4, on linear models whose answers have closed forms, and on the KiDS-450 table."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import covertrack
from covertrack.analysis.stats import biasing
from covertrack.analysis.stats.best_fits import Chi2Surface
from covertrack.analysis.stats.bias_marginal import average_over_bias
from covertrack.analysis.stats.forcing import forcing_factors
from covertrack.tracker.errors import FitError, InputError
from covertrack.tracker.inference.priors import Prior, Uniform

N = 12
X = np.linspace(-1, 1, N)
COVARIANCE = 0.6 ** abs(np.subtract.outer(np.arange(N), np.arange(N))) * np.outer(1 + X**2, 1 + X**2)
PRECISION = np.linalg.inv(COVARIANCE)
OBSERVED = np.random.default_rng(5).multivariate_normal(np.ones(N), COVARIANCE)
FACTORS = 1 + 0.25 * np.random.default_rng(6).standard_normal(N)


def polynomial(k=2, scenarios=(), **changes):
    return {
        "name": "line",
        "data": {"observed": OBSERVED, "covariance": COVARIANCE},
        "model": {"kind": "linear", "design": np.vander(X, k, increasing=True)},
        "parameters": {name: {"prior": {"uniform": [-30, 30]}, "truth": 1} for name in "abc"[:k]},
        "scenarios": [{"name": "correct"}, *scenarios],
    } | changes


def estimator(precision, k=2):
    design = np.vander(X, k, increasing=True)
    return np.linalg.solve(design.T @ precision @ design, design.T @ precision)


def best_of(fit):
    return [fit["best"]["a"], fit["best"]["b"]]


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_the_biasing_matrix_turns_one_precision_into_the_other(seed, size):
    rng = np.random.default_rng(seed)
    true, assumed = np.eye(size) + 0.2 * rng.uniform(-1, 1, (2, size, size))
    bias = biasing.biasing_matrix(true, assumed)
    np.testing.assert_allclose(bias.T @ true.T @ true @ bias, assumed.T @ assumed, atol=1e-7)
    factors = rng.uniform(0.5, 2, size)
    np.testing.assert_allclose(biasing.biasing_matrix(true, true * factors), np.diag(factors))


def test_r_holds_off_the_diagonal_only():
    first, second = np.random.default_rng(0).normal(1, 0.25, (2, 400_000))
    np.testing.assert_allclose(biasing.relative_scatter(0.25), [np.std(first * second), np.std(first**2)], rtol=0.005)


@pytest.mark.parametrize(
    ("sigma", "off_diagonal", "diagonal"), [(0.05, 0.0708, 0.1001), (0.1, 0.1418, 0.2005), (0.25, 0.3590, 0.5078)]
)
def test_the_relative_scatter_at_the_papers_three_sigmas(sigma, off_diagonal, diagonal):
    assert biasing.relative_scatter(sigma) == pytest.approx((off_diagonal, diagonal), abs=5e-5)


def test_relative_differences_follow_their_definition():
    precision = PRECISION + 0.1
    biased = precision * np.outer(FACTORS, FACTORS)
    expected = abs(np.linalg.inv(biased) / np.linalg.inv(precision) - 1), abs(biased / precision - 1)
    np.testing.assert_allclose(biasing.relative_differences(FACTORS), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("scenario", "precision"),
    [
        ({"bias": FACTORS * np.where(X > 0.9, -1, 1)}, None),
        ({"diagonal": True}, np.diag(1 / COVARIANCE.diagonal())),
    ],
)
def test_equivalent_data_match_chi2_at_one_point_only(scenario, precision):
    if precision is None:
        precision = PRECISION * np.outer(scenario["bias"], scenario["bias"])
    answer = covertrack.covariance_shift(polynomial(scenarios=[{"name": "other", **scenario}]))
    correct, assumed, equivalent, _, converse = answer.to_json()["fits"]
    np.testing.assert_allclose(best_of(correct), estimator(PRECISION) @ OBSERVED, atol=1e-4)
    np.testing.assert_allclose(best_of(assumed), estimator(precision) @ OBSERVED, atol=1e-4)
    assert equivalent["chi2_at_first"] == pytest.approx(correct["chi2"])
    assert converse["chi2_at_first"] == pytest.approx(assumed["chi2_at_first"])
    assert not np.allclose(best_of(converse), best_of(assumed), atol=0.01)
    residual = OBSERVED - [row["preferred_mean"] for row in answer.rows()]
    assert residual @ precision @ residual == pytest.approx(correct["chi2"])


def test_the_true_scatter_is_that_of_simulated_best_fits():
    experiment = polynomial(
        scenarios=[{"name": "diagonal", "diagonal": True}], simulations={"count": 4000}, derived={"sum": "a + b"}
    )
    covertrack.run(experiment, scenarios=["diagonal"], workers=1)
    a, b, total = covertrack.fisher_scatter(experiment).rows()
    assumed = np.diag(1 / COVARIANCE.diagonal())
    shift = (estimator(assumed) - estimator(PRECISION)).sum(axis=0)
    assert total["shift_sd"] == pytest.approx(np.sqrt(shift @ COVARIANCE @ shift), rel=1e-4)
    assert a["forecast_sd"] == pytest.approx(assumed.trace() ** -0.5)
    for row in (a, b):
        assert row["actual_sd"] == pytest.approx(row["simulated_sd"], rel=0.045)
        assert row["actual_sd"] > row["correct_sd"] > row["forecast_sd"]


def test_eq_3_15_matches_chi2_but_only_the_nearest_b_moves_the_best_fit(cli):
    Path("x.txt").write_text("1 2 6")
    np.savetxt("c.txt", np.eye(3))
    np.savetxt("design.txt", np.ones(3))
    text = 'name = "three"\ndata = { observed = "x.txt", covariance = "c.txt" }\n'
    text += 'model = { kind = "linear", design = "design.txt" }\nparameters.m.prior.uniform = [-9, 9]\n'
    Path("three.toml").write_text(text)
    command = ("covariance", "force", "three.toml", "--target", "m=4", "--save", "b.txt", "--format", "json")
    found = cli(*command, "--plot", "figures").json
    _, matching, nearest = found["fits"]
    assert [(row["point"], row["b_matching"]) for row in found["rows"]][2] == (1, pytest.approx(2 / 3, abs=1e-4))
    assert (matching["best"]["m"], matching["chi2"]) == pytest.approx((4.90566, 11.5849), abs=1e-3)
    assert (nearest["best"]["m"], nearest["chi2"], matching["chi2_at_target"]) == pytest.approx((4, 14, 14), abs=1e-4)
    # The two conditions are linear in b^2, so they leave a line to search.
    first = np.linspace(0, 14 / 15, 10**5)[:-1]
    second = (14 - 15 * first) / 8
    line = np.sqrt([first, second, 1.5 * first + second])
    np.testing.assert_allclose(np.loadtxt("b.txt"), line[:, ((line - 1) ** 2).sum(axis=0).argmin()], atol=1e-3)
    assert len(list(Path("figures").iterdir())) == 2
    assert cli(*command).status == 2
    covertrack.force_best_fit("three.toml", {"m": 4}, save="b.npy")
    np.testing.assert_allclose(np.load("b.npy"), np.loadtxt("b.txt"))
    assert "No diagonal B" in cli(*command[:4], "m=7").out


def test_forcing_removes_a_rival_minimum():
    def predict(theta):
        return 1.5 * np.cos(theta) * np.cos(3 * X) + 0.3 * np.sin(theta) * X + 0.05 * theta

    data = predict(np.array([[1.2]]))[0] + 0.3 * np.random.default_rng(3).standard_normal(N)
    surface = Chi2Surface(predict, Prior(("phase",), (Uniform(-3, 3),)), data, np.eye(N) / 0.3)
    grid, best = np.linspace(-3, 3, 6001)[:, None], surface.minima()
    assert best.points[0, 0] > 0
    chi2 = surface.chi2_of(surface.residuals(grid) * forcing_factors(surface, np.array([-1.2]), best.chi2[0]))
    assert (grid[chi2.argmin(), 0], chi2.min()) == pytest.approx((-1.2, best.chi2[0]), abs=1e-3)


def test_best_fits_stop_at_the_edge_of_the_prior():
    prior = Prior(("a", "b"), (Uniform(3, 9), Uniform(-9, 9)))
    surface = Chi2Surface(lambda theta: theta @ [np.ones(N), X], prior, OBSERVED, np.linalg.cholesky(PRECISION).T)
    scales = np.array([np.ones(N), FACTORS])
    for found, each in zip(surface.best_fits(scales).points, scales, strict=True):
        weights = X @ (PRECISION * np.outer(each, each))
        np.testing.assert_allclose(found, [3, weights @ (OBSERVED - 3) / (weights @ X)], atol=1e-4)


@pytest.mark.parametrize("sigma", [0.05, 0.25, 0.45])
def test_the_average_over_b_matches_quadrature(sigma):
    residuals, precision = np.array([[1.0, -2.0], [6.0, 0.0], [3.0, 3.0]]), np.array([[2, -1.2], [-1.2, 1]])
    axis = 1 + sigma * np.linspace(-8, 8, 601)
    b = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    weights = abs(b.prod(axis=1)) * stats.norm.pdf(b, 1, sigma).prod(axis=1) * (axis[1] - axis[0]) ** 2
    exact = [np.log(weights @ np.exp(-((b * r) @ precision * (b * r)).sum(axis=1) / 2)) for r in residuals]
    found = average_over_bias(residuals, precision, sigma, np.random.default_rng(0))
    assert (found.effective_samples > 500).all()
    np.testing.assert_array_less(abs(found.log_likelihood - exact), 4 * found.error + 2e-3)


def test_too_few_effective_samples_are_refused():
    with pytest.raises(FitError, match="smaller sigma"):
        average_over_bias(np.ones((1, 150)), np.eye(150), 5.0, np.random.default_rng(0))


@pytest.mark.parametrize("k", [1, 2, 3])
def test_the_marginalised_posterior_is_a_mixture_of_gaussians(k):
    b, design = np.random.default_rng(0).normal(1, 0.2, (60_000, N)), np.vander(X, k, increasing=True)
    scaled = b[:, :, None] * design
    fisher, pull = scaled.transpose(0, 2, 1) @ PRECISION @ scaled, ((b * OBSERVED) @ PRECISION)[:, None] @ scaled
    inverse = np.linalg.inv(fisher)
    means = (pull @ inverse)[:, 0]
    chi2 = ((b * OBSERVED) @ PRECISION * (b * OBSERVED)).sum(axis=1) - (means * pull[:, 0]).sum(axis=1)
    weights = abs(b.prod(axis=1)) * np.exp(-chi2 / 2) / np.sqrt(np.linalg.det(fisher))
    mean = np.average(means, axis=0, weights=weights)
    sd = np.sqrt(np.average(np.einsum("nii->ni", inverse) + (means - mean) ** 2, axis=0, weights=weights))
    answer = covertrack.marginalise_bias(polynomial(k), 0.2)
    np.testing.assert_allclose([row["sd"] for row in answer.rows()], sd, rtol=0.025)
    np.testing.assert_allclose([row["mean"] for row in answer.rows()], mean, atol=0.025 * sd.max())
    assert list(answer.figures()) == ["marginalised-posterior"]


def test_the_sweep_has_the_coverage_and_the_scatter_of_its_draws():
    scenarios = [{"name": "biased", "sweep": {"bias.sigma": [0.1, 0.3], "bias.draw": [0, 1]}}]
    experiment = polynomial(1, scenarios, simulations={"count": 3000})
    answer = covertrack.bias_sweep(experiment, best_fits=400, workers=1)
    rows = [row for row in answer.rows() if row["level"] == 0.68]
    assert [(row["sigma"], row["draws"]) for row in rows] == [(0, 1), (0.1, 2), (0.3, 2)]
    ratios = [covertrack.fisher_scatter(experiment, scenario=f"biased-0.3-{n}").rows()[0]["ratio"] for n in (0, 1)]
    expected = np.mean(2 * stats.norm.cdf(stats.norm.ppf(0.84) / np.array(ratios)) - 1)
    assert rows[2]["coverage"] == pytest.approx(expected, abs=0.035)
    size = stats.norm.ppf((1 + rows[2]["corrected_level"]) / 2) / stats.norm.ppf(0.84)
    assert rows[2]["corrected_size"] == pytest.approx(size, rel=0.01)
    draws = np.random.default_rng(0).normal(1, 0.3, (2000, N))
    scatter = np.std([estimator(PRECISION * np.outer(b, b), 1) @ OBSERVED for b in draws])
    assert rows[2]["best_fit_scatter"]["a"] == pytest.approx(scatter, rel=0.15)
    assert rows[2]["fewest_effective_samples"] > 500
    assert list(answer.figures()) == ["bias-sweep", "debiased-posterior"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: covertrack.covariance_shift(polynomial()), "Every scenario assumes the true"),
        (lambda: covertrack.bias_sweep(polynomial()), "draws no B"),
        (lambda: covertrack.bias_sweep(polynomial(2, [{"name": "b", "bias": {"sigma": 0.1}}])), "no .simulations."),
        (lambda: covertrack.force_best_fit(polynomial(), {"a": 99}), "outside the prior"),
        (lambda: covertrack.force_best_fit(polynomial(), {"z": 1}), "no parameter 'z'"),
        (lambda: covertrack.marginalise_bias(polynomial(), -1), "sigma is -1"),
        (lambda: covertrack.redshift_errors(polynomial()), "needs the shear model"),
    ],
)
def test_a_question_that_does_not_apply_says_why(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_kids450_can_be_forced_to_prefer_planck(published):
    folder = published / "kids450"
    experiment = {
        "name": "kids450",
        "data": {
            "observed": {"file": folder / "kidsdata/xipmcut_kids_blind1.dat", "column": 2},
            "covariance": folder / "kidsdata/xipmcutcov_kids_analytic_inc_m_blind1.dat",
        },
        "model": {"kind": "table", "file": folder / "theory_table.npz"},
        "parameters": {"omega_m": {"prior": {"uniform": [0.09, 0.65]}}, "sigma8": {"prior": {"uniform": [0.37, 1.1]}}},
    }
    planck = {"omega_m": 0.308, "sigma8": 0.83}
    _, matching, nearest = covertrack.force_best_fit(experiment, planck).to_json()["fits"]
    assert nearest["best"] == pytest.approx(planck, abs=0.002)
    assert (nearest["chi2"], matching["chi2"]) == pytest.approx((172.7, 164.4), abs=0.15)
    assert nearest["rms_from_1"] == pytest.approx(0.21, abs=0.005)
    found = covertrack.marginalise_bias(experiment, 0.25, at=planck).to_json()
    assert found["log_likelihood"] == pytest.approx(-102.85, abs=0.1)
