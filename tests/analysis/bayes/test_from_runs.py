"""Bayes factors and forecasts from stored runs of a straight line, where all of them have closed forms."""

import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import covertrack
from covertrack import InputError
from covertrack.analysis.stats.odds import BAND_EDGES, BANDS
from covertrack.analysis.stats.predictive_odds import GaussianOutlook

N, PRIOR_SD, SLOPE = 2000, 3.0, 2.6
X = np.linspace(-1, 1, 12) / np.linalg.norm(np.linspace(-1, 1, 12))
# Orthonormal columns: each parameter is measured on its own, with unit error.
DESIGN = np.column_stack([np.full(12, 12**-0.5), X])
NOISE = np.random.default_rng(1).standard_normal(12)
RESIDUAL = NOISE - DESIGN @ DESIGN.T @ NOISE
OBSERVED = DESIGN @ [1.0, SLOPE] + RESIDUAL
FLAT = {"fixed": {"slope": 0}}


def line(scenarios, **changes):
    return {
        "name": "line",
        "data": {"observed": OBSERVED, "covariance": np.eye(12)},
        "model": {"kind": "linear", "design": DESIGN},
        "parameters": {
            "level": {"prior": {"normal": [0, 10]}, "truth": 1},
            "slope": {"prior": {"normal": [0, PRIOR_SD]}, "truth": 0},
        },
        "scenarios": [{"name": name} | keys for name, keys in scenarios.items()],
    } | changes


def log_evidence(slope_sd, scale=1.0):
    """With the likelihood's normalisation."""
    covariance = scale * np.eye(12) + DESIGN @ np.diag([100, slope_sd**2]) @ DESIGN.T
    return stats.multivariate_normal(cov=covariance).logpdf(OBSERVED)


LOG_B = log_evidence(PRIOR_SD) - log_evidence(0)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("line") / "line.db"
    variants = {"": {}, "-small": {"covariance_scale": 0.8}, "-tilted": {"truth": {"slope": 3}}}
    scenarios = {
        name + suffix: own | keys for suffix, keys in variants.items() for name, own in (("flat", FLAT), ("sloped", {}))
    }
    covertrack.run(line(scenarios, simulations={"count": N}), workers=1, store=path)
    others = {"cut": {"drop": 3}, "boxed": {"priors": {"slope": {"uniform": [0, 3]}}}}
    covertrack.run(line(others, name="other"), workers=1, store=path)
    return path


def test_bayes_factors_include_the_likelihoods_normalisation(cli, store):
    rows = cli("bayes", "compare", "line", "--store", store, "--format", "json").json
    expected = [log_evidence(sd, scale) for scale in (1, 0.8) for sd in (0, PRIOR_SD)]
    assert [row["log_bayes_factor"] for row in rows[:4]] == pytest.approx(np.array(expected) - expected[0], abs=0.005)
    assert rows[1]["log_evidence"] == pytest.approx(expected[1] + 6 * math.log(2 * math.pi), abs=0.005)
    assert rows[1]["verdict"] == "weak evidence for line/sloped over line/flat"
    assert (rows[1]["delta_chi2"], rows[1]["sigma"]) == pytest.approx((SLOPE**2, SLOPE), abs=1e-3)
    assert rows[3]["sigma"] is None


def test_the_verdict_and_probabilities_follow_the_order_and_the_weights(store):
    answer = covertrack.compare_models(["line/sloped", "line/flat"], prior_weights=[1, 9], store=store)
    assert answer.summary().startswith("Weak evidence for line/sloped over line/flat: ln B = -")
    assert answer.rows()[0]["probability"] == pytest.approx(1 / (1 + 9 * math.exp(-LOG_B)), abs=2e-3)
    assert list(answer.figures()) == ["bayes-factors"]


def test_no_sigma_is_claimed_for_a_null_on_the_priors_edge(store):
    row = covertrack.compare_models(["line/flat", "other/boxed"], store=store).rows()[1]
    exact = (stats.norm.cdf(3 - SLOPE) - stats.norm.cdf(-SLOPE)) / 3 / stats.norm.pdf(SLOPE)
    assert (row["odds"], row["sigma"]) == (pytest.approx(exact, rel=0.01), None)
    ratio = covertrack.savage_dickey("other/boxed", at={"slope": 0}, store=store).to_json()
    assert ratio["log_bayes_factor"] == pytest.approx(math.log(exact), abs=2 * ratio["log_bayes_factor_error"])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (("bayes", "compare", "line/flat", "other/cut"), "different data"),
        (("bayes", "compare", "line/flat", "other/cut", "--same-likelihood"), "different data"),
        (("bayes", "compare", "line/flat"), "needs two models"),
        (("bayes", "compare", "line", "--prior-weights", "1,2"), "6 models but 2 prior weights"),
        (("bayes", "average", "line/flat", "line/sloped", "--params", "slop"), "no parameter 'slop'"),
        (("bayes", "calibrate", "other"), "no simulations"),
        (("bayes", "calibrate", "line/flat", "line/sloped-tilted"), "No other model"),
        (("bayes", "savage-dickey", "line/flat", "--at", "slope=0"), "holds slope fixed"),
        (("bayes", "savage-dickey", "other/boxed", "--at", "slope=-1"), "does not allow"),
        (("bayes", "savage-dickey", "line/sloped", "--at", "slope=-6"), "too far out"),
        (("forecast", "ppod", "other/boxed", "--at", "slope=0", "--survey", "a=1", "--prior-scales", 2), "cuts the"),
        (("forecast", "fisher", "line/flat", "--params", "slope"), "no free parameter 'slope'"),
    ],
)
def test_refusals(cli, store, command, message):
    outcome = cli(*command, "--store", store)
    assert outcome.status == 2
    assert message in outcome.err


def test_own_likelihoods_compare_only_with_themselves():
    source = f"((theta @ np.array({DESIGN.T.tolist()}) - data) ** 2).sum(1)"
    Path("own.py").write_text(f"import numpy as np\ndef log_l(theta, data):\n    return -{source} / 2")
    own = line({"flat": FLAT, "sloped": {}}, name="own", model=None, likelihood={"function": "own.py:log_l"})
    covertrack.run(own | {"data": {"observed": OBSERVED}}, workers=1)
    covertrack.run(line({"flat": FLAT}), workers=1)
    assert covertrack.compare_models("own").rows()[1]["log_bayes_factor"] == pytest.approx(LOG_B, abs=0.005)
    with pytest.raises(InputError, match="unknown constant"):
        covertrack.compare_models(["line/flat", "own/sloped"])
    errors = [row["sd"] for row in covertrack.fisher(own | {"data": {"observed": OBSERVED}}).rows()]
    assert errors == pytest.approx([1.01**-0.5, (1 + PRIOR_SD**-2) ** -0.5], rel=1e-4)


def test_criteria_information_and_complexity(store):
    (row,) = covertrack.evidence("line/sloped", store=store).rows()
    estimate, prior = np.array([1, SLOPE]), np.array([100, PRIOR_SD**2])
    variance = prior / (1 + prior)
    least, at_mean = RESIDUAL @ RESIDUAL, RESIDUAL @ RESIDUAL + ((estimate * (1 - variance)) ** 2).sum()
    expected = {
        "laplace": log_evidence(PRIOR_SD) + 6 * math.log(2 * math.pi),
        "aic": least + 4,
        "bic": least + 2 * math.log(12),
        "dic": at_mean + 2 * variance.sum(),
        "information": math.log(10 * PRIOR_SD),
        "kl_divergence": (np.log(prior / variance) + (variance + (variance * estimate) ** 2) / prior - 1).sum() / 2,
        "complexity_at_mean": variance.sum(),
    }
    assert {key: row[key] for key in expected} == pytest.approx(expected, abs=0.01)


def test_model_averaging(store):
    answer = covertrack.average_models(["line/flat", "line/sloped"], store=store)
    slope, weight = answer.rows()[1], 1 / (1 + math.exp(-LOG_B))
    mean, variance = 0.9 * SLOPE, 0.9
    assert (slope["mean"], slope["chance_fixed"]) == pytest.approx((weight * mean, 1 - weight), abs=0.005)
    assert slope["sd"] ** 2 == pytest.approx(weight * (variance + mean**2) - (weight * mean) ** 2, rel=0.01)
    assert slope["upper_95"] == pytest.approx(stats.norm.isf(0.025 / weight, mean, variance**0.5), abs=0.01)
    assert len(answer.figures()["model-average"].axes) == 2


def test_savage_dickey_agrees_with_the_evidences(cli, store):
    found = cli("bayes", "savage-dickey", "line/sloped", "--at", "slope=0", "--store", store, "--format", "json").json
    assert found["log_bayes_factor"] == pytest.approx(LOG_B, abs=0.01)
    both = covertrack.savage_dickey("line/sloped", at={"slope": 0, "level": 0}, store=store).to_json()
    assert both["log_bayes_factor"] == pytest.approx(
        log_evidence(PRIOR_SD) - stats.norm.logpdf(OBSERVED).sum(), abs=0.02
    )


def ratio_at_zero(likelihood, low):
    """Of x and y, whose priors run from ``low`` to 10."""
    source = "import numpy as np\nfrom scipy.stats import norm\ndef log_l(theta, data):\n    x, y = theta.T\n"
    Path("own.py").write_text(f"{source}    return np.log({likelihood} + 1e-300)")
    parameters = {name: {"prior": {"uniform": [low, 10]}} for name in "xy"}
    own = line({"free": {}}, model=None, likelihood={"function": "own.py:log_l"}, parameters=parameters)
    covertrack.run(own, workers=1)
    return covertrack.savage_dickey("line/free", at={"x": 0, "y": 0}).to_json()


@pytest.mark.parametrize(
    ("likelihood", "low", "density"),
    [
        ("norm.pdf(x - 2.5) * norm.pdf(y - 2.5)", 0, (stats.norm.pdf(2.5) / stats.norm.cdf(2.5)) ** 2),
        (
            "(0.97 * norm.pdf(x - 1) + 0.03 * norm.pdf(x, 0, 0.2)) * norm.pdf(y - 1)",
            -7,
            (0.97 * stats.norm.pdf(1) + 0.15 * stats.norm.pdf(0)) * stats.norm.pdf(1),
        ),
    ],
    ids=["steep corner", "narrow ridge"],
)
def test_savage_dickey_of_a_lattice_where_the_density_changes_fast(likelihood, low, density):
    found = ratio_at_zero(likelihood, low)
    exact = -math.log(density * (10 - low) ** 2)
    assert found["log_bayes_factor"] == pytest.approx(exact, abs=2 * found["log_bayes_factor_error"])


def test_savage_dickey_refuses_a_spike_that_the_lattice_barely_resolves():
    with pytest.raises(InputError, match="too sharply"):
        ratio_at_zero("(norm.pdf(x - 1) + 0.03 * norm.pdf(x, 0, 0.01)) * norm.pdf(y - 1)", -7)


def test_log_bayes_factor_against_prior_width():
    experiment = line({"flat": FLAT, "sloped": {}}, simulations={"count": 10})
    answer = covertrack.prior_width(experiment, "flat", "sloped", scales=[10, 0.01, 1])
    expected = [log_evidence(scale * PRIOR_SD) - log_evidence(0) for scale in (0.01, 1, 10)]
    assert [row["log_bayes_factor"] for row in answer.rows()] == pytest.approx(expected, abs=0.005)
    assert list(answer.figures()) == ["prior-width"]
    with pytest.raises(InputError, match="simpler scenario first"):
        covertrack.prior_width(line({"flat": FLAT, "sloped": {}}), "sloped", "flat")


def chance_of_reaching(log_b, scale=1.0, slope=0.0):
    ratio = scale / PRIOR_SD**2
    reach = math.sqrt(2 * scale * (1 + ratio) * (log_b + math.log1p(1 / ratio) / 2))
    return stats.norm.sf(reach - slope) + stats.norm.sf(reach + slope)


def test_false_discoveries_power_and_the_effect_of_a_bias(store):
    answer = covertrack.calibrate_bayes_factors("line", store=store)
    cases = {"line/sloped": {}, "line/sloped-small": {"scale": 0.8}, "line/sloped-tilted": {"slope": 3}}
    rows = {(row["alternative"], row["threshold"]): row for row in answer.rows()}
    for (name, _), row in rows.items():
        expected = chance_of_reaching(row["log_bayes_factor"], **cases[name])
        assert row["rate"] == pytest.approx(expected, abs=4 * math.sqrt(expected * (1 - expected) / N) + 1 / N)
        assert row["measures"] == ("power" if "tilted" in name else "false discoveries")
    assert rows["line/sloped", "observed"]["log_bayes_factor"] == pytest.approx(LOG_B, abs=0.005)
    assert rows["line/sloped", "5% false discoveries"]["count"] == N // 20
    biased = rows["line/sloped-small", "weak"]
    assert biased["change"] == pytest.approx(biased["rate"] - rows["line/sloped", "weak"]["rate"])
    assert biased["change"] > 3 * biased["change_error"]
    assert answer.summary().startswith("If line/flat is true, line/sloped reaches the observed ln B")
    assert list(answer.figures()) == ["calibrated-bayes-factors"]


def test_models_that_differ_in_priors_are_told_apart_by_who_made_the_simulations():
    priors = {"narrow": {"priors": {"slope": {"normal": [0, 0.5]}}}, "wide": {}}
    covertrack.run(line(priors, simulations={"count": 30, "model": "wide", "truths": "prior"}), workers=1)
    assert covertrack.calibrate_bayes_factors("line").rows()[0]["measures"] == "power"
    reversed_order = covertrack.calibrate_bayes_factors(["line/wide", "line/narrow"])
    assert reversed_order.rows()[0]["measures"] == "false discoveries"


@pytest.mark.parametrize("combined", [False, True])
def test_future_odds_from_a_run_agree_with_the_closed_form(store, combined):
    surveys = {"poor": 2.0, "good": 0.02, "again": line({"sloped": {}})}
    answer = covertrack.future_odds(
        "line/sloped", at={"slope": 0}, surveys=surveys, prior_scales=[1, 0.5, 4], combined=combined, store=store
    )
    assert [row["survey"] for row in answer.rows()[:3]] == ["good", "again", "poor"]
    for row in answer.rows():
        error = 1.0 if row["survey"] == "again" else surveys[row["survey"]]
        exact = GaussianOutlook(SLOPE, 1, PRIOR_SD * row["prior_scale"], error, combined)
        assert row["log_b01_today"] == pytest.approx(exact.log_bayes_factor_today, abs=0.01)
        assert np.cumsum([row[band] for band in BANDS])[:-1] == pytest.approx(exact.chance_below(BAND_EDGES), abs=0.02)


def test_fisher_matrices_of_a_model_and_of_its_posterior(store):
    answer = covertrack.fisher([line({"flat": FLAT, "sloped": {}}), "line/sloped"], store=store)
    model, posterior = answer.to_json()["surveys"]
    precision = np.diag([1.01, 1 + PRIOR_SD**-2])
    assert np.array(model["fisher"]) == pytest.approx(precision, abs=1e-7)
    assert np.array(posterior["fisher"]) == pytest.approx(precision, abs=0.005)
    assert model["figure_of_merit"] == pytest.approx(math.sqrt(np.linalg.det(precision)))
    assert model["complexity"] == pytest.approx(np.trace(np.linalg.inv(precision)))
    assert list(answer.figures()) == ["fisher"]


def test_a_degenerate_model_has_no_fisher_errors():
    box = {"prior": {"uniform": [-5, 5]}, "truth": 0}
    twice = line({"both": {}}, model={"kind": "linear", "design": DESIGN[:, [0, 0]]}, parameters={"a": box, "b": box})
    with pytest.raises(InputError, match="combination of a, b"):
        covertrack.fisher(twice)


@pytest.mark.parametrize("threshold", ["observed", "strong"])
def test_a_false_discovery_rate_is_a_valid_p_value_with_a_range_of_sigmas(store, threshold):
    answer = covertrack.calibrate_bayes_factors(["line/flat", "line/sloped"], store=store)
    (row,) = (row for row in answer.rows() if row["threshold"] == threshold)
    assert row["p"] == (row["count"] + 1) / (N + 1)
    assert row["sigma_lower"] == pytest.approx(
        stats.norm.isf(stats.beta.ppf(0.975, row["count"] + 1, N - row["count"]) / 2)
    )
    if row["count"]:
        assert row["sigma_lower"] < row["sigma"] == pytest.approx(stats.norm.isf(row["p"] / 2))
        assert row["sigma"] < row["sigma_upper"]
    else:
        assert (row["sigma"], row["sigma_upper"]) == (None, None)
