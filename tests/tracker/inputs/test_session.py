"""Callables, in a Python session that outlasts edits of their files."""

import importlib
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import covertrack
from covertrack.tracker.experiment.identity import Contents
from covertrack.tracker.inputs.callables import parts_of, pickle_digest
from support.own_code import assert_coverage, error_bars, listed, one_mean, run, write

CACHING = """
import functools
import numpy as np
SCALE = 1.0
slope = functools.cache(lambda: float(np.loadtxt("slope.txt")))
def predict(theta): return SCALE * slope() * theta
def log_likelihood(theta, data): return -0.5 * ((predict(theta)[:, 0] - data[0])) ** 2
"""


@pytest.fixture
def imported(monkeypatch, tmp_path):
    def load(text):
        write("helper.py", text)
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module("helper")

    yield load
    sys.modules.pop("helper", None)


def with_model(function, **more):
    return one_mean(model={"kind": "python", "function": function}, **more)


def test_a_module_that_a_pipeline_imports_is_an_input_and_workers_run_its_file(imported):
    helper = imported("ERROR_BAR = 1.0\ndef error_bar(): return ERROR_BAR")
    experiment = one_mean(60, pipeline={"function": lambda data, rng: rng.normal(data[0], helper.error_bar(), 500)})
    first = run(experiment)
    assert_coverage(first, 1)
    write("helper.py", "ERROR_BAR = 0.1\ndef error_bar(): return ERROR_BAR")
    second = run(experiment)
    assert_coverage(second, 0.1)
    assert (second.id, second.simulation_set_id, listed(second)) == (2, 1, {"helper.py"})
    assert run(experiment, store="fresh.db").identity == second.identity != first.identity


def test_a_constant_that_the_session_assigns_reaches_the_workers(imported):
    helper = imported("ERROR_BAR = 1.0\ndef fit(data, rng): return rng.normal(data[0], ERROR_BAR, 2000)")
    helper.ERROR_BAR = 0.5
    stored = run(one_mean(2, pipeline={"function": helper.fit}))
    np.testing.assert_allclose(error_bars(stored), 0.5, rtol=0.07)
    assert listed(stored) == {"helper.py", "helper.ERROR_BAR in the session"}


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(("file", "old", "new"), [("slope.txt", "1", "2"), ("helper.py", "1.0", "2.0")])
def test_an_edit_takes_effect_despite_a_cache_and_without_a_reload(imported, named, file, old, new):
    write("slope.txt", 1)
    helper = imported(CACHING)
    helper.slope()
    experiment = with_model("helper.py:predict" if named else helper.predict)
    assert [run(experiment).id for _ in range(2)] == [1, 1]
    write(file, Path(file).read_text().replace(old, new))
    edited = run(experiment)
    assert (edited.id, "slope.txt" in listed(edited)) == (2, True)
    np.testing.assert_allclose(error_bars(edited), 0.5, rtol=1e-3)
    write(file, Path(file).read_text().replace(new, old))
    assert (run(experiment).id, helper.predict(1), sys.modules["helper"]) == (1, 1, helper)


def test_what_no_import_would_give_runs_as_the_session_holds_it_and_is_marked(imported, caplog):
    write("slope.txt", 1)
    helper = imported(CACHING)
    helper.slope()
    write("slope.txt", 2)
    held = run(one_mean(4, likelihood={"function": helper.log_likelihood}))
    np.testing.assert_allclose(error_bars(held), 1, rtol=1e-3)
    assert "<function log_likelihood> as the session holds it" in listed(held)
    assert "reload its module" in caplog.text
    reloaded = run(one_mean(4, likelihood={"function": importlib.reload(helper).log_likelihood}))
    np.testing.assert_allclose(error_bars(reloaded), 0.5, rtol=1e-3)
    assert (reloaded.id, listed(reloaded)) == (2, {"helper.py", "slope.txt"})


def test_a_script_that_keeps_what_it_read_is_said_to(caplog):
    kept = {}

    def predict(theta):
        return (kept or kept.update(slope=float(np.loadtxt("slope.txt"))) or kept)["slope"] * theta

    for slope in (1, 2):
        write("slope.txt", slope)
        assert run(with_model(predict)).id == 1
    assert "still holds what" in caplog.text


def test_a_module_that_runs_its_experiment_on_import_runs_it_once(imported):
    imported(
        """
        from support.own_code import one_mean, run
        def predict(theta): return 2 * theta
        run(one_mean(model={"kind": "python", "function": predict}))
        """
    )
    assert [(each.state, each.n) for each in covertrack.runs()] == [("complete", 20)]


SCRIPT = """
import dataclasses, enum, functools, pathlib
TABLE, NAMES = pathlib.Path(__file__).with_name("table.txt"), {"x", "y", "z"}
class Kind(enum.Enum):
    FLAT = 1
@dataclasses.dataclass
class Model:
    scale: float
    def __call__(self, theta):
        return self.scale * theta * offset() * len(NAMES) * Kind(1).value + isinstance(self, Model)
@functools.cache
def offset(): return 5 * float(TABLE.read_text())
function = functools.partial(Model(2.0))
"""


def digest_of_script(path, text, monkeypatch):
    write(path, text)
    contents = runpy.run_path(str(Path(path).absolute()), run_name="__main__")
    monkeypatch.setattr(sys.modules["__main__"], "__file__", contents["__file__"], raising=False)
    return parts_of(contents["function"]).digest


def test_a_script_is_known_by_its_code_and_values_and_not_by_its_place(monkeypatch):
    original = digest_of_script("here/script.py", SCRIPT, monkeypatch)
    assert digest_of_script("there/renamed.py", f"# A remark.\n{SCRIPT}unused = 1", monkeypatch) == original
    for old, new in (
        ("2.0", "3.0"),
        ("5 *", "6 *"),
        ("table", "other"),
        ('"z"', '"w"'),
        ("= 1", "= 2"),
        ("+ is", "- is"),
    ):
        assert digest_of_script("here/script.py", SCRIPT.replace(old, new), monkeypatch) != original, old


def test_a_run_whose_callable_was_known_by_its_pickle_resumes(monkeypatch):
    experiment = with_model(lambda theta: 2 * theta)
    with monkeypatch.context() as patch:
        patch.setattr(Contents.__init__, "__defaults__", (lambda function: pickle_digest(function.given),))
        former = run(experiment)
    resumed = run(experiment | {"simulations": {"count": 30}})
    assert (resumed.id, resumed.identity, resumed.n) == (1, former.identity, 30)
    assert run(experiment, store="fresh.db").identity != former.identity
