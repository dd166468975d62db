"""Emulated Python models against the same models called directly."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import covertrack
from covertrack.tracker.emulation.kernel import Kernel
from covertrack.tracker.errors import CovertrackError, FitError, InputError
from covertrack.tracker.experiment.loading import load_experiment
from covertrack.tracker.experiment.planning import PlannedRun
from covertrack.tracker.running.emulating import ready_run, ready_runs
from covertrack.tracker.running.fitting import fit_observed

T = np.linspace(0, 5, 20)
CODE = """\
import os, time
import numpy as np

T = np.linspace(0, 5, 20)


def predict(theta):
    a, rate = theta[:, :1], theta[:, 1:]
    if len(theta) == 1:
        with open(os.environ["CALLS"], "a") as log:
            print(*theta[0], file=log)
    prediction = a * np.exp(-rate * T)
    {}
    return prediction
"""


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COVERTRACK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CALLS", str(tmp_path / "calls.log"))


def decay(line="", name="decay", count=None, **model):
    Path(f"{name}.py").write_text(CODE.format(line))
    noise = 0.25 * np.random.default_rng(1).standard_normal(20)
    return {
        "name": name,
        "model": {"kind": "python", "function": f"{name}.py:predict", "emulate": True} | model,
        "data": {"observed": 2 * np.exp(-0.5 * T) + noise, "covariance": 0.0625 * np.eye(20)},
        "parameters": {
            "a": {"prior": {"uniform": [0.1, 5]}, "truth": 2},
            "rate": {"prior": {"uniform": [0.01, 3]}, "truth": 0.5},
        },
    } | ({"simulations": {"count": count}} if count else {})


def calls():
    return Path("calls.log").read_text().splitlines()


def shown(experiment):
    covertrack.run(experiment, workers=1)
    return covertrack.show(f"{experiment['name']}/{experiment.get('scenarios', [{'name': 'default'}])[-1]['name']}")


def assert_same_posterior(first, second, within):
    first, second = first.posterior.summary, second.posterior.summary
    assert abs((first.mean - second.mean) / second.sd).max() < within
    assert abs(first.sd / second.sd - 1).max() < within


def test_each_mock_is_fitted_as_by_the_model_itself_and_more_questions_repeat_no_call():
    emulated = shown(experiment := decay(count=500))
    made = calls()
    assert len(set(made)) + 1 == len(made) < 200
    experiment["parameters"]["a"]["truth"] = 3.5
    experiment["scenarios"] = [{"name": "default"}, {"name": "cut", "keep": "1-6"}]
    assert shown(experiment).run.metrics["emulator_error_99"] < 0.05
    # But for the start, which shows the model's noise, and then that it is unchanged.
    assert len(calls()) - len(set(calls())) == 2

    exact = shown(decay(name="exact", count=500, emulate=False))
    assert_same_posterior(emulated, exact, 0.01)
    assert abs(emulated.run.fits().fits.tail - exact.run.fits().fits.tail).max() < 0.02


def test_an_edit_keeps_the_calls_only_if_the_answers_stay():
    before = shown(decay())
    n = len(calls())
    shown(decay("# A remark."))
    assert len(calls()) - n < 0.8 * n
    after = shown(decay("prediction = prediction + 0.5 * (a - 2.5549) * (rate - 1.50799)"))
    exact = shown(decay("prediction = prediction + 0.5 * (a - 2.5549) * (rate - 1.50799)", "exact", emulate=False))
    assert_same_posterior(after, exact, 0.02)
    assert after.run.id != before.run.id


def test_a_file_that_the_model_reads_is_an_input_and_slight_noise_loses_no_call():
    line = f"prediction = prediction + np.loadtxt({str(Path('k.txt').resolve())!r}) * (2.4 - a).clip(0) ** 4"
    experiment = decay(line + " + 1e-5 * np.random.default_rng().random(20)")
    Path("k.txt").write_text("0")
    first, n = shown(experiment), len(calls())
    assert (shown(experiment).run.id, len(calls())) == (first.run.id, n + 1)
    Path("k.txt").write_text("0.5")
    assert_same_posterior(shown(experiment), shown(decay(line, "exact", emulate=False)), 0.03)


def test_a_posterior_far_from_a_normal_priors_mean_is_reached():
    far = {"a": {"prior": {"normal": [-8, 1]}}, "rate": {"prior": {"uniform": [0.01, 3]}}}
    assert_same_posterior(
        *(shown(decay(name=f"m{each}", emulate=each) | {"parameters": far}) for each in (True, False)), 0.02
    )


def test_the_strictest_scenario_of_a_sweep_is_always_checked():
    experiment = decay("prediction = prediction + 0.003 * np.sin(1e5 * a * rate * (1 + T))", max_calls=120)
    scales = [*np.linspace(1, 2, 8), 0.001, *np.linspace(3, 4, 8)]
    with pytest.raises(CovertrackError, match="past the limits"):
        next(ready_runs(experiment | {"scenarios": [{"name": "s", "sweep": {"covariance_scale": scales}}]}))


def test_a_failed_call_marks_an_unphysical_point():
    failing = shown(decay("if (a + 2 * rate > 3.1).any(): raise ValueError('no solution')"))
    exact = shown(decay(name="exact", emulate=False) | {"constraints": ["a + 2 * rate < 3.1"]})
    free = shown(decay(name="free", emulate=False))
    assert abs((free.posterior.summary.mean - exact.posterior.summary.mean) / exact.posterior.summary.sd).max() > 0.4
    assert_same_posterior(failing, exact, 0.06)


def test_a_model_that_cannot_be_emulated_gets_no_verdict():
    experiment = decay("prediction = prediction + 0.05 * np.sin(1e5 * a * rate * (1 + T))", count=200, max_calls=150)
    run = shown(experiment).run
    assert run.verdict == "undecided" and "emulator's error is too large" in run.assessment.obstacle
    assert run.metrics["emulator_error_median"] == pytest.approx(20 * 0.05**2 / 2 / 0.0625, rel=0.5)
    assert "max_calls" in run.notes[0] and len(calls()) <= 153
    with pytest.raises(CovertrackError, match="past the limits"):
        covertrack.shifts(experiment)


def test_a_fit_beyond_the_training_is_refused():
    planned = ready_run(decay())
    wider = {"priors": {"a": {"uniform": [0.1, 50]}}, "name": "wider"}
    other = load_experiment(decay() | {"scenarios": [wider]}).scenarios[0]
    planned.setup.observed = 10 * planned.setup.observed
    with pytest.raises(FitError, match="where the emulator was not trained"):
        fit_observed(PlannedRun(planned.setup, other))


def test_a_killed_training_repeats_no_finished_call():
    Path("slow.py").write_text(CODE.format("time.sleep(0.02)"))
    np.savetxt("observed.txt", decay()["data"]["observed"])
    np.savetxt("covariance.txt", 0.0625 * np.eye(20))
    Path("slow.toml").write_text(
        'model = { kind = "python", function = "slow.py:predict", emulate = true }\n'
        'data = { observed = "observed.txt", covariance = "covariance.txt" }\n'
        "parameters = { a.prior.uniform = [0.1, 5], rate.prior.uniform = [0.01, 3] }\n"
    )
    process = subprocess.Popen([sys.executable, "-m", "covertrack", "run", "slow.toml"])
    while process.poll() is None and (not os.path.exists("calls.log") or len(calls()) < 35):
        time.sleep(0.02)
    process.send_signal(signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    covertrack.run("slow.toml", workers=1)
    assert len(calls()) - len(set(calls())) <= 2 + 2 * 10


def points(theta, name="points.npz", **more):
    np.savez(
        name, names=["rate", "a"], parameters=theta[:, ::-1], theory=theta[:, :1] * np.exp(-theta[:, 1:] * T), **more
    )
    return {"kind": "points", "file": name}


def test_stored_points_serve_as_a_model_and_so_does_a_chain():
    theta = np.random.default_rng(0).uniform([0.5, 0.05], [4, 1.5], (300, 2))
    experiment = decay(count=300) | {
        "model": points(theta, area=theta[:, 0] / theta[:, 1], rough=np.sin(1e4 * theta[:, 0]))
    }
    stored = shown(experiment)
    assert "does not reproduce rough" in stored.run.notes[0]
    exact = shown(decay(name="exact", count=300, emulate=False) | {"derived": {"area": "a / rate"}})
    assert_same_posterior(stored, exact, 0.01)
    assert stored.run.verdict == exact.run.verdict
    assert covertrack.predict(experiment).prediction == pytest.approx(2 * np.exp(-0.5 * T), abs=1e-3)

    names = ["weight", "minuslogpost", "a", "rate", *(f"theory_{each}" for each in range(20))]
    table = np.column_stack([np.ones((300, 2)), theta, theta[:, :1] * np.exp(-theta[:, 1:] * T)])
    np.savetxt("chain.txt", table, header=" ".join(names))
    chain = shown(decay(name="chain") | {"model": {"kind": "points", "file": "chain.txt"}})
    assert chain.posterior.summary.mean[0] == pytest.approx(exact.posterior.summary.mean[0, :2], rel=1e-3)


def test_stored_points_say_where_more_are_needed():
    theta = np.random.default_rng(0).uniform([0.5, 0.6], [4, 1.5], (300, 2))
    run = shown(decay(count=100) | {"model": points(theta)}).run
    assert run.verdict == "undecided" and "More theory vectors are needed at rate from 0.3" in run.notes[0]
    wanted = np.loadtxt(run.notes[0].rpartition(" in ")[2].rstrip("."), delimiter=",", skiprows=1)
    assert shown(decay(count=100) | {"model": points(np.vstack([theta, wanted]))}).run.metrics["emulator_is_trusted"]


def test_points_that_vary_another_parameter_are_refused():
    experiment = decay() | {"model": points(np.random.default_rng(0).random((50, 2)))}
    del experiment["parameters"]["rate"]
    with pytest.raises(InputError, match="varies rate too"):
        covertrack.run(experiment)


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_the_kernels_gradient_is_that_of_its_cost(seed, size):
    rng = np.random.default_rng(seed)
    theta, values, slack = rng.uniform(1, 3, (25, size)), rng.standard_normal((25, 3)), rng.uniform(1, 9, 25)
    kernel = Kernel(
        np.full(size, 2.0), np.ones(size), np.ones(size, bool), rng.random(size), rng.random((size, size)), 0.3, 0.01
    )
    direction, step = rng.standard_normal(2 + size + size**2), 1e-5
    ahead, behind = (kernel.moved(sign * step * direction).cost(theta, values, slack)[0] for sign in (1, -1))
    assert (ahead - behind) / (2 * step) == pytest.approx(
        kernel.cost(theta, values, slack)[1] @ direction, rel=1e-3, abs=1e-6
    )
