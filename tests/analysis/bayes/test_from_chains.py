"""Evidences of Markov chains written by other programs."""

import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

N = 8000
LIMITS = ("--uniform", "a=-10:10,b=-8:8")


def write_chain(root, names, approach=0):
    """A GetDist chain of unit Gaussians about 1.5, whose ln L is -chi2 / 2."""
    values = np.random.default_rng(len(names)).standard_normal((N, len(names)))
    values[:approach] += 5
    np.savetxt(f"{root}.txt", np.column_stack([np.ones(N), (values**2).sum(axis=1) / 2, values + 1.5]))
    Path(f"{root}.paramnames").write_text("\n".join(names))
    return "--chain", root


def test_evidence_needs_the_priors_and_ignores_the_approach(cli):
    chain = write_chain("both", ["a", "b"], approach=200)
    assert cli("bayes", "evidence", *chain, "--format", "json").json[0]["log_evidence"] is None
    (row,) = cli("bayes", "evidence", *chain, *LIMITS, "--n-data", 30, "--format", "json").json
    exact = math.log(2 * math.pi / 320)
    assert row["log_evidence"] == pytest.approx(exact, abs=4 * row["log_evidence_error"])
    assert (row["laplace"], row["kl_divergence"]) == pytest.approx((exact, -1 - exact), abs=0.06)
    assert (row["dic"], row["dic_point"]) == (pytest.approx(4, abs=0.2), "best fit")
    assert row["bic"] == pytest.approx(2 * math.log(30), abs=0.01)


def test_chains_compare_only_when_vouched_for(cli):
    command = ("bayes", "compare", *write_chain("one", ["a"]), *write_chain("both", ["a", "b"]), *LIMITS)
    assert "--same-likelihood" in cli(*command).err
    row = cli(*command, "--same-likelihood", "--format", "json").json[1]
    exact = math.log(math.sqrt(2 * math.pi) / 16)
    assert row["log_bayes_factor"] == pytest.approx(exact, abs=4 * row["log_bayes_factor_error"])


def test_savage_dickey_from_a_chain(cli):
    command = ("bayes", "savage-dickey", *write_chain("both", ["a", "b"]))
    assert "--uniform b=" in cli(*command, "--at", "b=0").err
    assert "cannot give" in cli(*command, "--at", "b=0", "--uniform", "b=-1:1").err
    assert "too far out" in cli(*command, "--at", "b=-3", *LIMITS).err
    found = cli(*command, "--at", "b=0,a=1", *LIMITS, "--format", "json").json
    exact = -math.log(320) - stats.norm.logpdf([1.5, 0.5]).sum()
    assert found["log_bayes_factor"] == pytest.approx(exact, abs=3 * found["log_bayes_factor_error"])
    assert found["log_bayes_factor_error"] < 0.1
    cut = cli(*command, "--at", "b=0,a=1", *LIMITS, "--constraint", "b > -4", "--format", "json").json
    assert cut["log_bayes_factor"] - found["log_bayes_factor"] == pytest.approx(-math.log(0.75), abs=1e-3)
    assert "every sample" in cli(*command, "--at", "b=1", *LIMITS, "--constraint", "b > 0").err


def test_savage_dickey_and_its_forecast_at_a_spike(cli):
    rng = np.random.default_rng(0)
    r = np.abs(np.where(rng.random(20_000) < 0.05, rng.normal(0, 0.02, 20_000), rng.normal(3, 1, 20_000)))
    np.savetxt("c.csv", np.column_stack([r, r > 1]), delimiter=",", header="r,k", comments="")
    given = ("--chain", "c.csv", "--at", "r=0", "--uniform", "r=0:10", "--format", "json")
    found = cli("bayes", "savage-dickey", *given).json
    exact = -math.log(20 * (0.05 * stats.norm.pdf(0, 0, 0.02) + 0.95 * stats.norm.pdf(3)))
    assert found["log_bayes_factor"] == pytest.approx(exact, abs=2.5 * found["log_bayes_factor_error"])
    assert found["log_bayes_factor_error"] < 0.3
    (row,) = cli("forecast", "ppod", *given, "--survey", "next=0.5").json
    assert row["log_b01_today"] == -found["log_bayes_factor"]
    assert "only a few values" in cli("bayes", "savage-dickey", *given[:2], "--at", "k=0", "--uniform", "k=0:1").err


def test_cobayas_normalised_prior_is_used(cli, published):
    (row,) = cli("bayes", "evidence", "--chain", published / "chains/cobaya/two_chains", "--format", "json").json
    assert row["log_evidence"] == pytest.approx(-math.log(400), abs=0.05)
