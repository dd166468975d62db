"""Observed data that the simulations do not resemble, and a fit of them that no seed changes."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import covertrack

X = np.linspace(-1, 1, 20)
DESIGN = np.column_stack([np.ones(20), X])
NOISE = np.random.default_rng(1).standard_normal(20)


def line(observed, count=500, seed=0, **scenario):
    return {
        "name": "line",
        "seed": seed,
        "data": {"observed": observed, "covariance": np.eye(20)},
        "model": {"kind": "linear", "design": DESIGN},
        "parameters": {name: {"prior": {"uniform": [-20, 20]}, "truth": 0} for name in "ab"},
        "simulations": {"count": count} if count else None,
        "scenarios": [{"name": "flat", "fixed": {"b": 0}} | scenario, {"name": "sloped"} | scenario],
    }


@pytest.mark.parametrize("count", [0, 4000])
def test_the_p_value_is_that_of_chi2(count):
    covertrack.run(line(1.2 * NOISE, count))
    exact = stats.chi2.sf(np.linalg.lstsq(DESIGN, 1.2 * NOISE)[1].item(), 18)
    shown = covertrack.show("line/sloped").to_json()
    assert shown["metrics"]["observed_p_value"] == pytest.approx(exact, abs=0.03 if count else 1e-5)
    assert shown["assessment"]["outlier"] == ""


@pytest.mark.parametrize("count", [0, 6, 500])
def test_a_misfit_leads_every_output_and_is_not_corrected(count):
    results = [
        covertrack.run(line(10 * NOISE, count)),
        covertrack.contours("line/sloped"),
        covertrack.compare_models("line"),
        covertrack.savage_dickey("line/sloped", at={"b": np.linalg.lstsq(DESIGN, 10 * NOISE)[0][1]}),
    ]
    for result in results:
        assert "The model does not fit the observed data" in result.summary().splitlines()[0]
        assert not any(word in result.summary() for word in (": covers", "cover as labelled", " draw ", "sigma"))
    assert {each.kind for each in results[1].contours} == {"nominal"}
    page = Path(covertrack.report("line")).read_text()
    assert page.index("does not fit the observed data") < page.index('class="answer"')


def test_a_null_model_that_alone_misfits_keeps_its_sigma():
    covertrack.run(line(NOISE + 4 * X, 0))
    lines = covertrack.compare_models("line").summary().splitlines()
    assert [line.partition(":")[0] for line in lines] == ["line/flat", "Strong evidence for line/sloped over line/flat"]
    assert lines[1].endswith("sigma.")


@pytest.mark.parametrize("count", [0, 500])
def test_noiseless_data_are_said_to_fit_too_well(count):
    assert "fit too well" in covertrack.run(line(np.zeros(20), count)).summary().splitlines()[0]


@pytest.mark.parametrize(("centre", "sd", "cause"), [(50, 1, "best fit of"), (0, 0.3, "width of"), (2, 1, None)])
def test_an_observed_chain_from_elsewhere(centre, sd, cause):
    rng = np.random.default_rng(0)
    mocks = list(rng.standard_normal((30, 1, 1)) + rng.standard_normal((30, 600, 1)))
    found = covertrack.ingest_samples("x/y", mocks, [0], observed=centre + sd * rng.standard_normal((4000, 1)))
    kinds = {each.kind for each in covertrack.contours("x/y").contours}
    assert ("corrected" in kinds, "unlike the simulations" in found.summary()) == (cause is None, cause is not None)
    assert cause is None or (cause in found.summary() and found.run.metrics["observed_p_value"] == 0)


@pytest.mark.parametrize(
    "scenario", [{"likelihood": "hartlap"}, {"likelihood": "hartlap", "redraw": False}, {"likelihood": "t"}, None]
)
def test_the_observed_fit_does_not_depend_on_the_seed(scenario):
    keys = {"estimated": {"mocks": 40} | scenario} if scenario else {"bias": {"sigma": 0.2, "redraw": True}}
    found = []
    for seed in range(2):
        covertrack.run(line(NOISE + 0.5 * X, 0, seed, **keys))
        found.append(covertrack.compare_models("line").rows()[1]["log_bayes_factor"])
    assert found[0] == found[1]
    slopes, y = np.linspace(-20, 20, 8001), NOISE + 0.5 * X
    chi2 = ((y - y.mean() - slopes[:, None] * X) ** 2).sum(axis=1)
    if scenario and scenario["likelihood"] == "t":
        # The level is integrated out in closed form.
        log_l = -39 / 2 * np.log1p(chi2 / 39)
    else:
        log_l = -0.5 * chi2 * (18 / 39 if scenario else 1)
    assert found[0] == pytest.approx(np.log(np.exp(log_l - log_l[4000]).mean()), abs=0.01)


def test_a_finding_is_superseded_with_its_run():
    covertrack.run(line(NOISE, 0))
    before = covertrack.compare_models("line").rows()[1]["log_bayes_factor"]
    edited = line(NOISE, 0)
    edited["scenarios"][1]["priors"] = {"b": {"uniform": [-2, 2]}}
    covertrack.run(edited)
    (row,) = covertrack.findings().rows()
    assert (row["current"], row["title"].split(":")[0]) == (False, "Superseded")
    page = Path(covertrack.report("line")).read_text()
    assert (f"{before:+.2f}" in page, f"{before + np.log(10):+.2f}" in page) == (False, True)
    assert not any("finding" in name for name in covertrack.figures("line"))
    (figure,) = covertrack.figures(findings=[1]).values()
    assert "superseded" in [each.get_text() for each in figure.texts]
    assert "is superseded" in covertrack.compare_models([1, 2]).summary()
