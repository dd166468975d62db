"""The user's own simulator, likelihood and pipeline, from the experiment file to stored fits."""

import gc
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from scipy import stats

import covertrack
from covertrack.tracker.errors import InputError
from covertrack.tracker.inference.measures import Measures
from covertrack.tracker.inference.pipelines.engine import FunctionPipeline, PipelineEngine
from covertrack.tracker.inference.problem import DataSets
from covertrack.tracker.store.arrays import load_posterior
from covertrack.tracker.store.fits import load_fits
from covertrack.tracker.store.opening import open_store
from covertrack.tracker.store.runs import find_run
from covertrack.tracker.store.simulations import load_simulations

PARAMETERS = {name: {"prior": {"uniform": [-9, 9]}, "truth": 0} for name in "ab"}
# The first value of each simulation says what the pipeline does with it.
FUNCTION = """
import time

def fit(data, rng):
    if data[0] == 1: raise RuntimeError("no minimum")
    if data[0] == 2: time.sleep(600)
    return data[1:] + rng.standard_normal((4000, 2))
"""
SCRIPT = """
import pathlib, random, subprocess, sys
action, a, b = map(float, open(sys.argv[1]))
if action == 1: sys.exit("no minimum")
if action == 2:
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    pathlib.Path("child").write_text(str(child.pid))
    child.wait()
if action == 3: sys.exit()
random.seed(sys.argv[3])
rows = [f"{random.gauss(b, 1)},{random.gauss(a, 1)}" for _ in range(4000)]
pathlib.Path(sys.argv[2], "chain.csv").write_text("\\n".join(["b,a", *rows, ""]))
"""


def experiment(pipeline, actions=(0,), **more):
    simulations = {"file": [[action, 1, 0.5] for action in actions], "timeout": 3}
    return {"name": "own", "parameters": PARAMETERS, "pipeline": pipeline, "simulations": simulations} | more


def stored():
    store = open_store(None)
    run = find_run(store, "own")
    return store, run, load_fits(store, run).fits


def test_a_function_that_raises_or_hangs_fails_alone():
    Path("analysis.py").write_text(FUNCTION)
    covertrack.run(experiment({"function": "analysis.py:fit"}, [0, 1, 2, 0], data={"observed": [0, 3, 4]}), workers=1)
    store, run, fits = stored()
    assert fits.failures.keys() == {1, 2}
    assert "RuntimeError: no minimum (analysis.py, line 5)" in fits.failures[1]
    assert "timeout" in fits.failures[2]
    np.testing.assert_allclose(fits.tail[[0, 3], 0], np.exp(-0.625), atol=0.05)
    np.testing.assert_allclose(load_posterior(store, run).summary.mean[0], [3, 4], atol=0.06)


def test_a_command_that_fails_hangs_or_writes_nothing_fails_alone_and_leaves_nothing(tmp_path, monkeypatch):
    folder, scratch = tmp_path / "an experiment; $(x)", tmp_path / "scratch"
    folder.mkdir()
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    (folder / "fit.py").write_text(SCRIPT)
    (folder / "own.toml").write_text(f"""
        name = "own"
        parameters.a = {{ prior.uniform = [-9, 9], truth = 0 }}
        parameters.b = {{ prior.uniform = [-9, 9], truth = 0 }}
        simulations = {{ file = [[0, 1, 0.5], [1, 0, 0], [3, 0, 0], [2, 0, 0]], timeout = 3 }}
        pipeline.command = ["{sys.executable}", "fit.py", "{{data}}", "{{output}}", "{{seed}}"]
    """)
    covertrack.run(folder / "own.toml", workers=1)
    _, run, fits = stored()
    np.testing.assert_allclose(fits.mean[0], [1, 0.5], atol=0.06)
    assert fits.failures[1] == "the pipeline exited with status 1: no minimum"
    assert "left no usable chain" in fits.failures[2]
    assert "timeout" in fits.failures[3]
    assert str(folder / "fit.py") in run.inputs
    assert _has_ended(int((folder / "child").read_text()))
    gc.collect()
    assert not list(scratch.glob("covertrack-pipeline-*"))


@pytest.mark.parametrize(
    ("argument", "file", "more"),
    [("--config=fit.yaml", "fit.yaml", {}), ("config", "config", {}), ("-v", "priors.ini", {"inputs": ["priors.ini"]})],
)
def test_editing_a_file_that_the_command_reads_makes_a_new_run(argument, file, more):
    Path("fit.py").write_text(f"{SCRIPT}assert sys.argv[4] == {argument!r}")
    own = experiment({"command": [sys.executable, "fit.py", "{data}", "{output}", "{seed}", argument], **more})
    for text, number in (("steps: 1", 1), ("steps: 1", 1), ("steps: 2", 2)):
        Path(file).write_text(text)
        covertrack.run(own, workers=1, mirror=False)
        _, run, _ = stored()
        assert (run.id, run.n, run.n_failed) == (number, 1, 0)


def _has_ended(process_id):
    for _ in range(100):
        try:
            if psutil.Process(process_id).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


def test_weights_named_columns_and_nuisance_parameters():
    def fit(data, rng):
        b = rng.uniform(-6, 6, 20_000)
        return {"b": b}, np.exp(-((b - data[0]) ** 2) / 2)

    engine = PipelineEngine(FunctionPipeline(fit, ("a", "b")), Measures(("a", "b"), (("b",),)), np.ones(2))
    fits = engine.fit(DataSets(np.ones((1, 1)), np.arange(1), np.zeros((1, 2))))
    np.testing.assert_allclose(fits.cdf[0], [np.nan, stats.norm.cdf(-1)], atol=0.02)


def test_samples_of_the_wrong_shape_stop_the_run():
    pipeline = FunctionPipeline(lambda data, rng: rng.random((2, 100)), ("a", "b"))
    with pytest.raises(InputError, match=r"shape \(2, 100\).*each of a, b"):
        pipeline(np.zeros(1), 0)


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ({}, "either function or command"),
        ({"command": "python fit.py {data} {output}"}, "No shell"),
        ({"command": [sys.executable, "{data}"]}, "no argument holds {output}"),
        ({"command": ["no-such-program", "{data}", "{output}"]}, "not a program"),
        ({"function": print, "burn_in": 30}, "burn_in"),
    ],
)
def test_a_wrong_pipeline_table_is_refused(pipeline, message):
    with pytest.raises(InputError, match=message):
        covertrack.run(experiment(pipeline))


def test_a_simulator_and_a_poisson_likelihood_give_the_gamma_posterior():
    Path("counts.py").write_text(
        "import numpy as np\n"
        "def simulate(theta, rng):\n"
        "    counts = rng.poisson(theta[0], 4)\n"
        "    if counts[0] == 0: raise ValueError('empty field')\n"
        "    return counts\n"
        "def log_likelihood(theta, data):\n"
        "    return data.sum() * np.log(theta[:, 0]) - len(data) * theta[:, 0]\n"
    )
    own = {
        "name": "own",
        "parameters": {"rate": {"prior": {"uniform": [0.001, 30]}, "truth": 2}},
        "likelihood": {"function": "counts.py:log_likelihood"},
        "simulations": {"count": 30, "simulator": "counts.py:simulate"},
    }
    covertrack.run(own, workers=1)
    store, run, fits = stored()
    assert 0 < len(fits.failures) < 12
    assert all("empty field" in reason for reason in fits.failures.values())
    totals = load_simulations(store, run.simulation_set_id, range(30)).data[~fits.failed].sum(axis=1)
    np.testing.assert_allclose(fits.cdf[~fits.failed, 0], stats.gamma.cdf(2, totals + 1, scale=1 / 4), atol=0.005)


@pytest.mark.parametrize("kind", ["function", "command"])
def test_burn_in_is_found_unless_it_is_given(kind):
    Path("analysis.py").write_text(
        "import sys, numpy as np\n"
        "def fit(data, rng):\n"
        "    return data[1:] + rng.standard_normal((4000, 2)) + 10 * (np.arange(4000) < 400)[:, None]\n"
        "if __name__ == '__main__':\n"
        "    np.save(sys.argv[2] + '/chain', fit(np.loadtxt(sys.argv[1]), np.random.default_rng(0)))\n"
    )
    pipeline = {"function": "analysis.py:fit", "command": [sys.executable, "analysis.py", "{data}", "{output}"]}
    for number, (given, shift) in enumerate([({}, 0), ({"burn_in": 0}, None), ({"burn_in": 0.09}, 0.11)], 1):
        covertrack.run(experiment({kind: pipeline[kind]} | given), workers=1)
        _, run, fits = stored()
        assert run.id == number
        if shift is None:
            assert "effective sample size" in fits.failures[0] or "R-hat" in fits.failures[0]
        else:
            np.testing.assert_allclose(fits.mean[0], np.array([1, 0.5]) + shift, atol=0.06)
