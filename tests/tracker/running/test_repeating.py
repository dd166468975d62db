"""Running a file again resumes or extends it; an edited input makes a new run."""

import importlib.util
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import covertrack
from covertrack.tracker.records.fits import ARRAYS
from covertrack.tracker.records.ranges import in_blocks, missing
from covertrack.tracker.user_code import function_digest
from support.experiments import two_means


def assert_same_run(run, store, other):
    ours, theirs = covertrack.fits(run, store=store).fits, covertrack.fits(run, store=other).fits
    for name in ARRAYS:
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), name)
    data = [covertrack.simulations(run, store=each).data for each in (store, other)]
    np.testing.assert_array_equal(*data)


@pytest.mark.parametrize("scenario", [{}, {"bias": {"sigma": 0.2, "redraw": True}, "noise": {"student_t": 6}}])
def test_extending_and_workers_change_no_bit(scenario):
    scenarios = [{"name": "it"} | scenario]
    covertrack.run(two_means(8300, scenarios, 10), workers=1, store="whole.db")
    for count in (1, 25, 4200, 8300):
        covertrack.run(two_means(count, scenarios, 10), workers=3, store="grown.db")
    assert_same_run(1, "whole.db", "grown.db")
    sizes = covertrack.sql("SELECT n FROM measurements ORDER BY id", store="grown.db").rows()
    assert [row["n"] for row in sizes] == [1, 25, 4200, 8300]


def test_asking_for_fewer_loses_none():
    covertrack.run(two_means(50))
    (run,) = covertrack.run(two_means(10)).runs
    assert (run.id, run.n, run.state) == (1, 50, "complete")


def test_a_new_scenario_shares_the_simulations_and_leaves_the_others_alone():
    covertrack.run(two_means(30))
    wider = {"name": "wider", "priors": {"p0": {"uniform": [-50, 50]}}}
    runs = covertrack.run(two_means(30, [wider, {"name": "correct"}])).runs
    assert [(run.id, run.simulation_set_id) for run in runs] == [(2, 1), (1, 1)]
    assert [run.scenario for run in covertrack.compare("means").runs] == ["wider", "correct"]


@pytest.fixture
def own_model():
    file = covertrack.init("python", "project")
    file.write_text(file.read_text().replace("count = 10000", "count = 20"))
    theory = file.with_name("theory.py")
    theory.write_text("import scale\n" + theory.read_text().replace("return ", "return scale.get() * "))
    file.with_name("scale.py").write_text("def get():\n    return float(open('scale.txt').read())\n")
    Path("scale.txt").write_text("1.0")
    return file


def run_id(file):
    return covertrack.run(file, scenarios=["correct"]).runs[0].id


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("project/experiment.toml", "seed = 1", "seed = 2"),
        ("project/experiment.toml", "[0, 5]", "[0, 4]"),
        ("project/covariance.txt", "0.01 ", "0.02 "),
        ("project/observed.txt", "0.", "1."),
        ("project/theory.py", "0, 5, 20", "0, 4, 20"),
        ("project/scale.py", "return ", "return 0.9 * "),
        ("scale.txt", "1.0", "1.1"),
    ],
)
def test_an_edit_makes_a_new_run_and_keeps_the_old(own_model, name, old, new):
    assert run_id(own_model) == 1
    original = Path(name).read_text()
    Path(name).write_text(original.replace(old, new, 1))
    assert run_id(own_model) == 2
    assert covertrack.show("decay/correct").run.id == 2
    assert covertrack.posterior(1).summary.log_evidence != covertrack.posterior(2).summary.log_evidence or "seed" in old
    Path(name).write_text(original)
    assert run_id(own_model) == 1
    assert [(run.current, run.n) for run in covertrack.runs()] == [(True, 20), (False, 20)]


def test_moving_the_inputs_makes_no_new_run(own_model):
    assert run_id(own_model) == 1
    shutil.move("project", "elsewhere")
    assert run_id(Path("elsewhere") / own_model.name) == 1


def test_a_model_loads_where_its_bytecode_cannot_be_removed(own_model):
    # A folder in its place refuses even root, which permissions would not.
    Path(importlib.util.cache_from_source(own_model.with_name("theory.py"))).mkdir(parents=True)
    assert run_id(own_model) == 1


def test_a_record_runs_no_code_unless_trusted_nor_with_edited_inputs(own_model):
    run_id(own_model)
    with pytest.raises(covertrack.InputError, match="--trust-code"):
        covertrack.rerun(1)
    assert covertrack.rerun(1, trust_code=True, into="copy.db").n == 20
    assert_same_run(1, None, "copy.db")
    observed = own_model.with_name("observed.txt")
    observed.write_text(observed.read_text().replace("0.", "1.", 1))
    with pytest.raises(covertrack.InputError, match=r"observed\.txt changed"):
        covertrack.rerun(1, trust_code=True)


def test_a_function_in_memory_is_known_by_what_it_holds():
    def scaled(factor):
        design = factor * np.repeat(np.eye(2), 5, axis=0)
        return two_means(5, n_data=10, model={"kind": "python", "function": lambda theta: theta @ design.T})

    assert [covertrack.run(scaled(factor)).runs[0].id for factor in (1, 2, 1)] == [1, 2, 1]


def test_editing_the_function_inside_a_partial_is_noticed(tmp_path, monkeypatch):
    file = tmp_path / "wrapped_likelihood.py"
    file.write_text("def log_likelihood(theta, data, scale):\n    return scale\n")
    monkeypatch.syspath_prepend(tmp_path)
    function = partial(importlib.import_module(file.stem).log_likelihood, scale=2)
    before = function_digest(function)
    file.write_text(file.read_text().replace("return ", "return -"))
    assert function_digest(function) != before


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 9))), st.integers(0, 60), st.integers(1, 16))
def test_tasks_cover_exactly_what_is_missing(spans, count, block):
    done = [range(start, start + length) for start, length in spans]
    tasks = list(in_blocks([*missing(done, count), range(3, 3)], block))
    assert [number for task in tasks for number in task] == sorted(set(range(count)).difference(*done))
    assert all(task[0] // block == task[-1] // block for task in tasks)
