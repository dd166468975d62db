import os
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import covertrack
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.planning import plan_run, setup_of
from support import foreign


def slow_calls(folder="."):
    return Path(folder, "calls.log").read_text().splitlines()


def model(path="line.yaml", **keys):
    table = {"kind": "cobaya", "input": str(path), "python": foreign.quick_python()} | keys
    return {"name": "line", "model": table, "simulations": False}


def observed(name="line/default"):
    return covertrack.show(name).posterior.summary


def test_an_input_is_calibrated_as_the_closed_forms_say_and_no_call_is_made_again(cli):
    path = foreign.cobaya_input("inputs")
    foreign.cobaya_input("inputs", "bumpy.yaml", theory={"line_code.Line": {"bump": 0.2}})
    assert cli("init", "cobaya", path).status == 0
    text = Path("experiment.toml").read_text().replace('# "a".truth = 1', '"a".truth = 1.1')
    text = text.replace("count = 10000", "count = 3000").replace('measure = ["a", "b"]', 'measure = ["a", "total"]')
    Path("experiment.toml").write_text(text + '[[scenarios]]\nname = "bumpy"\nsimulate_with = "inputs/bumpy.yaml"\n')
    assert cli("run", "experiment.toml", "--format", "json").json

    run, (mean, covariance) = covertrack.show("line/baseline").run, foreign.posterior()
    for name, direction in (("a", [1, 0, 0]), ("total", [1, 1, 0])):
        foreign.assert_moments(observed("line/baseline"), name, direction, mean, covariance)
    assert run.labels == {"a": r"$\alpha$", "total": "$T$"}
    assert (run.truth, run.drawn, run.metrics["truth/total"]) == ({"a": 1.1, "b": 2}, ("c",), 3.1)
    assert run.metrics["emulator_error_99"] < 1e-4 and "fresh calls" in run.notes[0]
    # The nuisance is drawn from its prior and the rest are flat, so coverage is exact.
    assert abs(run.metrics["coverage_68"] - 0.68) < 4 * np.sqrt(0.68 * 0.32 / 3000)
    shift = (foreign.posterior(data=foreign.OBSERVED + 0.2 * foreign.X**2)[0] - mean)[0] / np.sqrt(covariance[0, 0])
    bumpy = covertrack.show("line/bumpy").run.metrics
    assert bumpy["offset_sigma/a"] - run.metrics["offset_sigma/a"] == pytest.approx(shift, abs=0.01)

    made = slow_calls("inputs")
    own = [line for line in made if line.endswith(" 0.0")]
    assert len(own) < run.metrics["emulator_slow_calls"] + 10 < 160
    assert "slow)" in run.notes[0]
    assert cli("run", "experiment.toml").status == 0
    # One call of each input shows that it is unchanged.
    assert len(slow_calls("inputs")) == len(made) + 2
    assert "--trust-code" in cli("rerun", "line/baseline").err


def test_three_lines_calibrate_in_the_middle_of_the_observed_posterior():
    foreign.cobaya_input(params={"a": {"prior": {"min": -2, "max": 4}, "ref": 3}})
    experiment = {"name": "line", "model": model()["model"]}
    (run,), (mean, covariance) = covertrack.run(experiment).runs, foreign.posterior()
    assert (run.n, run.verdict, run.drawn) == (10_000, "covers", ("c",))
    assert abs((list(run.truth.values()) - mean[:2]) / np.sqrt(covariance.diagonal()[:2])).max() < 0.15
    assert covertrack.rerun(run, count=100, trust_code=True).is_exact


def test_external_priors_and_held_likelihoods_shape_the_posterior():
    foreign.cobaya_input(
        params={
            "root": {"derived": "lambda a: np.sqrt(a - 1)"},
            "gap": {"value": "lambda a, b: b - a", "derived": False, "drop": True},
        },
        prior={
            "tight": "lambda a, c: stats.norm.logpdf(a + c, 1.1, 0.05)",
            "wall": "lambda gap: 0 if gap < 9 else -np.inf",
        },
        likelihood={
            "steep": {"external": "lambda b: -0.5 * ((b - 1.9) / 0.1) ** 2"},
            "gaussian": {"input_params": ["a"], "mean": [1.0], "cov": [[0.01]]},
        },
    )
    with pytest.raises(InputError, match=r"'steep' gives no data vector.*as_prior = \[\"steep\"\].*\[pipeline\]"):
        covertrack.run(model())
    experiment = model(as_prior=["steep"])
    covertrack.run(experiment)
    mean, covariance = foreign.posterior(([1, 0, 1], 1.1, 0.05), ([0, 1, 0], 1.9, 0.1), ([1, 0, 0], 1.0, 0.1))
    for name, direction in zip("abc", np.eye(3), strict=True):
        foreign.assert_moments(observed(), name, direction, mean, covariance)
    assert covertrack.show("line/default").run.settings["constraints"] == ["b - a < 9"]
    assert "does not reproduce root" in covertrack.show("line/default").run.notes[0]
    with pytest.raises(InputError, match="external prior"):
        covertrack.savage_dickey("line/default", at={"c": 0})


def test_truths_from_the_prior_follow_an_external_one_which_is_normalised():
    foreign.cobaya_input(prior={"tight": "lambda a, b: -abs(float(a)) * 0 - 0.5 * ((a - b) / 0.0005) ** 2"})
    prior = plan_run(model()).assumptions.prior
    drawn = prior.draw(1500, np.random.default_rng(0))
    assert stats.kstest((drawn[:, 0] - drawn[:, 1]) / 0.0005, "norm").pvalue > 0.001
    # Nearly all of the ridge lies inside b's range, at every a.
    peak = stats.norm.pdf(0, scale=0.0005) * stats.norm.pdf(0, scale=0.1) / 6
    assert np.exp(prior.log_density(np.array([[1.0, 1, 0]]))) == pytest.approx(peak, rel=0.02)


def test_a_likelihood_that_only_seems_gaussian_is_refused_by_name():
    foreign.cobaya_input(likelihood={"line_code.Wavy": {"tail": 20.0}})
    with pytest.raises(InputError, match=r"'line_code.Wavy' is not Gaussian"):
        covertrack.run(model())


def test_faults_of_the_setting_are_named():
    foreign.cobaya_input()
    with pytest.raises(InputError, match=r"does not vary 'bb'. Did you mean 'b'"):
        setup_of(model() | {"parameters": {"bb": {"truth": 1}}})
    os.symlink(os.path.realpath(sys.executable), "bare")
    with pytest.raises(InputError, match=r"bare does not have|No module named"):
        setup_of(model(python="bare"))
    Path("line_code.py").write_text("import os\nprint('Fortran STOP', flush=True)\nos._exit(0)")
    with pytest.raises(InputError, match=r"could not be loaded.*Fortran STOP"):
        setup_of(model())
