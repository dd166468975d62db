"""A run continues only while the user's code reads the same files and gives the same answers."""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import covertrack
from covertrack.analysis.covariance.study import Study
from covertrack.tracker.running import checking, runner
from support.faults import assert_sound
from support.own_code import assert_coverage, data_of, error_bars, listed, one_mean, run, write

CODE = """
import os, pathlib
import numpy as np

def setting(name):
    return float(os.environ.get(name, 1)) * float(pathlib.Path(__file__).with_name(name).read_text())

def simulate(theta, rng):
    return theta + setting("NOISE") * rng.standard_normal(1)

def simulate_with_outliers(theta, rng):
    return theta + (setting("OUTLIER") if rng.random() < 0.004 else 0) + rng.standard_normal(1)

def simulate_unseeded(theta, _):
    return simulate(theta, np.random.default_rng())

def log_likelihood(theta, data):
    return -0.5 * ((data[0] - theta[:, 0]) / setting("ERROR")) ** 2

def fit(data, rng):
    with open("calls", "a") as log:
        log.write(".")
    if "OUTAGE" in os.environ:
        raise OSError("No space left on device")
    return rng.normal(data[0], setting("ERROR"), 2000)

def fit_unseeded(data, _):
    return fit(data, np.random.default_rng())
"""
# It reads its error bar where nothing can see it. Its third call may stand for someone who edits that file meanwhile.
COMMAND = """
import os, pathlib, random, sys
with open("calls.log", "a") as log:
    log.write(".")
open("last-seed.txt", "w").write(sys.argv[3])
file = pathlib.Path(sys.argv[4].removeprefix("@"))
if "EDIT" in os.environ and os.path.getsize("calls.log") == 3:
    file.write_text("0.5")
random.seed(sys.argv[3])
mean, error_bar = float(open(sys.argv[1]).read()), float(file.read_text())
pathlib.Path(sys.argv[2], "chain.txt").write_text("".join(f"{random.gauss(mean, error_bar)}\\n" for _ in range(2000)))
"""


@pytest.fixture(autouse=True)
def _code():
    write("own.py", CODE)
    write("fit.py", COMMAND)
    for name in ("NOISE", "ERROR", "OUTLIER"):
        write(name, 1)


@pytest.fixture
def all_is_dear(monkeypatch):
    monkeypatch.setattr(checking, "SECONDS_IF_CHEAP", 0)


def with_pipeline(count, function="fit", **more):
    return one_mean(count, pipeline={"function": f"own.py:{function}"}, **more)


def with_command(count, argument="@ERROR"):
    return one_mean(
        count, pipeline={"command": [sys.executable, "-S", "fit.py", "{data}", "{output}", "{seed}", argument]}
    )


def test_an_edit_of_what_the_simulator_reads_makes_new_simulations_and_undoing_it_finds_the_old(caplog):
    first = run(one_mean(500, "own.py:simulate"))
    write("NOISE", 3)
    second = run(one_mean(1000, "own.py:simulate"))
    assert_coverage(second, 1 / 3)
    np.testing.assert_allclose(data_of(second)[:500], 3 * data_of(first))
    assert listed(second) == {"own.py:simulate", "NOISE"}
    assert "NOISE has changed after run 1" in caplog.text
    with pytest.raises(covertrack.InputError, match="NOISE changed since"):
        covertrack.rerun(1, trust_code=True)
    write("NOISE", 1)
    assert run(one_mean(500, "own.py:simulate")).id == 1
    assert [each.current for each in covertrack.runs()] == [True, False]
    assert_sound()


@pytest.mark.parametrize("by_file", [True, False])
def test_a_change_to_the_likelihood_keeps_the_simulations(monkeypatch, by_file):
    experiment = one_mean(20, "own.py:simulate", likelihood={"function": "own.py:log_likelihood"})
    run(experiment)
    write("ERROR", 0.5) if by_file else monkeypatch.setenv("ERROR", "0.5")
    second = run(experiment)
    np.testing.assert_allclose(error_bars(second), 0.5, rtol=1e-3)
    assert (second.id, second.simulation_set_id) == (2, 1)


def test_spread_truths_follow_the_likelihood_that_placed_them(monkeypatch):
    more = {"data": {"observed": [3.0], "covariance": [[1.0]]}, "likelihood": {"function": "own.py:log_likelihood"}}
    experiment = one_mean(30, simulations={"truths": "spread"}, **more)
    run(experiment)
    monkeypatch.setenv("ERROR", "0.1")
    assert abs(covertrack.simulations(run(experiment)).truths - 3).max() < 1


def test_a_file_that_few_simulations_read_counts_after_a_move_and_after_their_run_is_deleted():
    write("project/OUTLIER", 10)
    shutil.copy("own.py", "project")
    simulator, other = "project/own.py:simulate_with_outliers", {"scenarios": [{"name": "other"}]}
    assert "OUTLIER" not in listed(run(one_mean(16, simulator)))
    outliers = data_of(longer := run(one_mean(1000, simulator, **other))) > 6
    assert 0 < outliers.sum() == outliers[16:-16].sum()
    covertrack.delete(longer)
    shutil.move("project", "moved")
    experiment = one_mean(1000, simulator.replace("project", "moved"))
    assert run(experiment).id == 1
    write("moved/OUTLIER", 20)
    assert (data_of(run(experiment))[outliers] > 16).all()


def test_other_answers_make_a_new_run_but_other_rounding_does_not(monkeypatch, caplog):
    first = run(one_mean(20, "own.py:simulate"))
    monkeypatch.setenv("NOISE", str(1 + 1e-12))
    assert run(one_mean(30, "own.py:simulate")).id == 1
    monkeypatch.setenv("NOISE", "1.01")
    shared = run(one_mean(20, "own.py:simulate", scenarios=[{"name": "other"}]))
    np.testing.assert_allclose(data_of(shared), 1.01 * data_of(first)[:20])
    precise = run(one_mean(20, "own.py:simulate"), precision=0.1)
    assert (precise.id, precise.simulation_set_id) == (3, shared.simulation_set_id)
    assert "the simulator's answers have changed" in caplog.text


@pytest.mark.parametrize(
    ("experiment", "variable"),
    [(one_mean(400, "own.py:simulate_unseeded"), "NOISE"), (with_pipeline(4, "fit_unseeded"), "ERROR")],
)
def test_code_that_ignores_its_generator_resumes_until_it_changes(monkeypatch, experiment, variable):
    assert [run(experiment).id for _ in range(2)] == [1, 1]
    monkeypatch.setenv(variable, "4")
    assert run(experiment).id == 2


def test_a_tension_never_extends_simulations_of_other_code(monkeypatch):
    experiment = one_mean(20, "own.py:simulate", data={"observed": [3.0], "covariance": [[1.0]]})
    covertrack.tension(experiment, {"a": 0}, workers=1)
    monkeypatch.setenv("NOISE", "3")
    tension = covertrack.tension(experiment, {"a": 0}, count=1000, workers=1)
    assert (tension.run.id, tension.p) == (2, pytest.approx(0.317, abs=0.06))


def test_a_dear_pipeline_is_repeated_only_when_its_surroundings_have_changed(all_is_dear, monkeypatch):
    monkeypatch.setattr(checking, "_SECONDS_FOR_TWO_FITS", 0)

    def run_and_calls(count):
        write("calls.log", "")
        return run(with_command(count)).id, len(Path("calls.log").read_text())

    assert run_and_calls(2) == (1, 2)
    write("slurm-7.out", "done")
    monkeypatch.setenv("SLURM_JOB_ID", "8")
    assert run_and_calls(3) == (1, 1)
    write("notes.txt", "harmless")
    assert run_and_calls(3) == (1, 1)
    write("ERROR", 0.99)
    # The new run finds last-seed.txt already there, and takes one repeat to learn that it is output.
    assert run_and_calls(3) == (2, 2 + 3 + 1)
    np.testing.assert_allclose(error_bars(covertrack.show(2).run), 0.99 * error_bars(covertrack.show(1).run))
    write("ERROR", 1)
    assert run_and_calls(3) == (1, 0)


def test_a_passing_failure_neither_replaces_a_run_nor_adds_to_it(monkeypatch):
    run(with_pipeline(2))
    monkeypatch.setenv("OUTAGE", "1")
    with pytest.raises(covertrack.CovertrackError, match=r"could not be checked.*No space left"):
        run(with_pipeline(4))
    assert [(each.n, each.state, listed(covertrack.show(each).run)) for each in covertrack.runs()] == [
        (2, "complete", {"own.py:fit", "ERROR"})
    ]


@pytest.mark.parametrize("argument", ["ERROR", "@ERROR"])
def test_an_edit_in_mid_run_stops_it_and_nothing_new_is_kept(all_is_dear, monkeypatch, argument):
    run(with_command(1, argument))
    write("calls.log", "")
    monkeypatch.setenv("EDIT", "1")
    with pytest.raises(covertrack.CovertrackError, match="ERROR has changed while"):
        run(with_command(6, argument))
    assert (error_bars(covertrack.show(1).run) > 0.9).all()


def test_a_change_in_mid_run_that_nothing_could_show_is_found_at_the_end(monkeypatch, tmp_path_factory):
    write(far := tmp_path_factory.mktemp("far") / "ERROR", 1)
    monkeypatch.setenv("EDIT", "1")
    with pytest.raises(covertrack.CovertrackError, match="may mix two versions"):
        run(with_command(4, f"@{far}"))
    write(far, 1)
    again = run(with_command(4, f"@{far}"))
    assert (again.id, (error_bars(again) > 0.9).all()) == (2, True)


@pytest.mark.parametrize(
    ("reading", "message"),
    [
        ("open('ERROR').read()", "ERROR has changed while"),
        ("subprocess.check_output(['cat', 'ERROR'])", "no longer gives the answers"),
    ],
)
def test_a_model_that_changes_in_mid_run_adds_nothing_more(monkeypatch, reading, message):
    write("slope.py", f"import subprocess\ndef predict(theta): return float({reading}) * theta")
    model = {"kind": "python", "function": "slope.py:predict"}
    experiment = one_mean(30_000, simulations={"truths": "prior"}, model=model)
    commit = runner.simulations.add_simulations

    def commit_and_edit(*arguments):
        commit(*arguments)
        write("edited", 2)
        Path("edited").replace("ERROR")

    with monkeypatch.context() as patch, pytest.raises(covertrack.CovertrackError, match=message):
        patch.setattr(runner, "_BYTES_IN_FLIGHT", 0)
        patch.setattr(runner.simulations, "add_simulations", commit_and_edit)
        run(experiment)
    write("ERROR", 1)
    made = covertrack.simulations(resumed := run(experiment))
    assert (resumed.id, abs(made.data - made.truths).max() < 6) == (1, True)


def test_a_module_that_a_commands_script_imports_is_an_input():
    write("fit.py", f"import neighbour{COMMAND}")
    write("neighbour.py", "")
    assert listed(run(with_command(1))) >= {"fit.py", "neighbour.py"}
    write("neighbour.py", "# Only the fits of some data might change.")
    assert run(with_command(1)).id == 2


def test_a_finding_rests_on_the_run_of_the_files_that_it_read():
    write("slope.py", "def predict(theta): return float(open('ERROR').read()) * theta")
    experiment = one_mean(model={"kind": "python", "function": "slope.py:predict"})
    for spelling in ("1", "1.0"):
        write("ERROR", spelling)
        stored = run(experiment)
        assert Study.unbiased(experiment, None).run_in(None).id == stored.id
    assert stored.id == 2


def test_a_file_of_simulations_that_is_rewritten_in_mid_run_stops_it():
    np.save("mocks.npy", np.zeros((9000, 1)))

    def predict(theta):
        if Path("covertrack.db").exists() and len(theta) > 8:
            np.load("mocks.npy", "r+")[:] = 1
        return theta

    with pytest.raises(covertrack.CovertrackError, match=r"mocks\.npy has changed while"):
        run(one_mean(9000, simulations={"file": "mocks.npy"}, model={"kind": "python", "function": predict}))


def test_a_file_that_always_changes_is_named_as_the_cause(caplog):
    write("clock.py", "def predict(theta):\n    open('clock').read()\n    return theta")
    for time in range(3):
        write("clock", time)
        run(one_mean(model={"kind": "python", "function": "clock.py:predict"}))
    assert "clock has changed after run 2. No run can resume while that file keeps changing" in caplog.text


@pytest.mark.parametrize(
    "tables", [{"likelihood": {"function": "own.py:log_likelihood"}}, {"pipeline": {"function": "own.py:fit"}}]
)
def test_a_run_without_traces_is_checked_by_its_fits(tables):
    run(one_mean(3, **tables))
    with closing(sqlite3.connect("covertrack.db")) as connection, connection:
        assert connection.execute("DELETE FROM run_arrays WHERE name LIKE 'trace of %'").rowcount == 1
    shutil.copy("covertrack.db", "copy.db")
    assert run(one_mean(4, **tables)).id == 1
    write("ERROR", 0.95)
    assert run(one_mean(4, **tables), store="copy.db").id == 2


@pytest.mark.parametrize(
    ("experiment", "name", "by_file"),
    [
        (one_mean(40, "own.py:simulate"), "NOISE", True),
        (one_mean(4, likelihood={"function": "own.py:log_likelihood"}), "ERROR", False),
        (with_pipeline(4), "ERROR", False),
    ],
)
def test_parts_merge_only_if_the_same_code_made_them(monkeypatch, experiment, name, by_file):
    for part in (1, 2):
        covertrack.run_part(experiment, part, 2, workers=1, store=f"{part}.db")
    write(name, 1.02) if by_file else monkeypatch.setenv(name, "1.02")
    covertrack.run_part(experiment, 2, 2, workers=1, store="other.db")
    count = experiment["simulations"]["count"]
    for _ in range(2):
        (conflict,) = covertrack.merge(["1.db", "other.db", "2.db"]).conflicts
        assert "other inputs, so it is kept as run 2" in conflict
        assert [(each.n, each.state) for each in covertrack.runs()] == [(count, "complete"), (count // 2, "partial")]
    assert_sound()
