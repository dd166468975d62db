"""DESI DR2 and Union3 against an independent quadrature of every model."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

import covertrack

EXAMPLE = Path(__file__).parents[3] / "examples" / "distances" / "models.toml"
SCENARIOS = {"LCDM": "lcdm", "wCDM": "wcdm", "w0waCDM_cut": "w0wa", "oLCDM": "curved", "w0waCDM": "uncut"}


@pytest.fixture(scope="module", params=["BAO", "BAO+SN"])
def fitted(request, published, tmp_path_factory):
    folder, store = published / "distances", tmp_path_factory.mktemp("desi") / "desi.db"
    experiment = tomllib.loads(EXAMPLE.read_text().replace('"data/', f'"{folder}/'))
    experiment["scenarios"].append({"name": "uncut", "fixed": {"omega_k": 0}})
    if request.param == "BAO":
        del experiment["model"]["supernovae"]
    covertrack.run(experiment, workers=1, store=store)
    return store, json.loads((folder / "expected.json").read_text())["results"][request.param]


@pytest.mark.parametrize("model", SCENARIOS)
def test_posterior_evidence_and_complexity(fitted, model):
    store, expected, run = fitted[0], fitted[1][model], f"desi/{SCENARIOS[model]}"
    summary = covertrack.posterior(run, store=store).summary
    mean, sd, best = (np.array(list(expected[key].values())) for key in ("mean", "sd", "best_fit"))
    assert summary.chi2[0] == pytest.approx(expected["chi2_min"], abs=0.002)
    assert summary.mean[0] / sd == pytest.approx(mean / sd, abs=0.02)
    assert summary.best[0] / sd == pytest.approx(best / sd, abs=0.02)
    assert summary.sd[0] == pytest.approx(sd, rel=0.02)
    (survey,) = covertrack.fisher(run, store=store).to_json()["surveys"]
    assert np.array(survey["correlation"]) == pytest.approx(np.array(expected["correlation"]), abs=0.02)
    (row,) = covertrack.evidence(run, store=store).rows()
    assert row["log_evidence"] == pytest.approx(expected["lnZ"], abs=0.01)
    found = [row[key] for key in ("kl_divergence", "complexity_at_best_fit", "complexity_at_mean")]
    keys = ("KL_nats", "complexity_at_best_fit", "complexity_at_posterior_mean")
    assert found == pytest.approx([expected[key] for key in keys], abs=0.03)


def test_bayes_factors_and_significances(fitted):
    store, results = fitted
    rows = covertrack.compare_models("desi", store=store).rows()
    for row, model in list(zip(rows, SCENARIOS, strict=True))[1:]:
        expected = results[model]
        assert row["log_bayes_factor"] == pytest.approx(expected["lnB_vs_LCDM"], abs=0.01)
        assert (row["sigma"], row["bound"]) == pytest.approx(
            (expected["sigma"], expected["bayes_factor_upper_bound"]), rel=2e-3
        )
    ratio = covertrack.savage_dickey("desi/w0wa", at={"w0": -1, "wa": 0}, store=store).to_json()
    assert ratio["log_bayes_factor"] == pytest.approx(
        rows[2]["log_bayes_factor"], abs=3 * ratio["log_bayes_factor_error"]
    )
