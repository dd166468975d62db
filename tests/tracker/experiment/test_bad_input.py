"""Bad input gets one message and exit status 2, and leaves no run behind."""

from pathlib import Path

import numpy as np
import pytest

import covertrack

GOOD = """
name = "e"
[data]
observed = "observed.txt"
covariance = "covariance.txt"
[model]
kind = "linear"
design = "design.txt"
[parameters.a]
prior = { uniform = [0, 2] }
truth = 1
[simulations]
count = 10
[[scenarios]]
name = "first"
[[scenarios]]
name = "second"
"""
LINEAR = 'kind = "linear"\ndesign = "design.txt"'
PYTHON = 'kind = "python"\nfunction = "theory.py:predict"'
TABLE = 'kind = "table"\nfile = "table.npz"'
SECOND = 'name = "second"'


@pytest.fixture(autouse=True)
def _inputs(_own_folder):
    Path("observed.txt").write_text("1\n1\n")
    Path("covariance.txt").write_text("1 0\n0 1\n")
    Path("design.txt").write_text("1\n1\n")
    np.savez("table.npz", a=[0, 1.5], theory=[[0, 0], [1.5, 1.5]])


def assert_refused(cli, text, message):
    Path("e.toml").write_text(text)
    outcome = cli("run", "e.toml")
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert len(outcome.err.splitlines()) == 1
    assert not Path("covertrack.db").exists() or not covertrack.runs().runs


def test_the_file_that_the_others_spoil_is_good_also_as_windows_saves_it(cli):
    Path("e.toml").write_text(GOOD, encoding="utf-8-sig", newline="\r\n")
    assert cli("run", "e.toml").status == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("covariance =", "covarience =", "data: unknown key 'covarience'. Did you mean 'covariance'?"),
        ("[simulations]", "[Simulation]", "Did you mean 'simulations'?"),
        ("design =", "desing =", "Did you mean 'design'?"),
        ('"linear"', '"liner"', "Did you mean 'linear'?"),
        ("uniform", "unifrom", "parameters.a.prior: unknown key 'unifrom'. Did you mean 'uniform'?"),
        ("[0, 2]", "[2, 0]", "low < high"),
        ("[0, 2]", "[0]", "too few values"),
        ("uniform = [0", "log_uniform = [0", "above zero"),
        ("truth = 1", "truth = 3", "the truth a = 3 is outside its prior, 0 to 2"),
        ("truth = 1", "truth = nan", "parameters.a.truth: should be a finite number"),
        ("count = 10", "count = -1", "simulations.count: should be greater than 0"),
        ("count = 10", "count = true", "'count' is no switch"),
        ("count = 10", "count = 10_000_000_000", "past the limit"),
        ("count = 10", 'count = 10\ntruths = "sprad"', "'spread'"),
        ("count = 10", 'count = 10\nfile = "covariance.txt"', "only 2 rows"),
        ("observed.txt", "missing.txt", "missing.txt does not exist"),
        ('name = "e"', "name = e", "line 2"),
        ('name = "e"', 'name = "e"\nconstraints = ["a + 1"]', "no inequality"),
        (SECOND, 'name = "first"', "two scenarios are named 'first'"),
        (SECOND, f"{SECOND}\nbias.sigmas = 1", "scenario 'second', bias: unknown key 'sigmas'. Did you mean 'sigma'?"),
        (SECOND, f"{SECOND}\nfixed.A = 1", "there is no parameter 'A'. Did you mean 'a'?"),
        (SECOND, f"{SECOND}\npriors.a.uniform = [1.5, 2]", "scenario 'second': the truth a = 1 is outside its prior"),
        (SECOND, f"{SECOND}\nprecision_shift = 2", "not positive definite"),
        (SECOND, f"{SECOND}\nestimated.mocks = 2", "Use 3 or more"),
        (SECOND, f"{SECOND}\nkeep = [3]", "there are only 2"),
        (SECOND, f"{SECOND}\nkeep = 1.5", "'1.5' is no data point"),
        (SECOND, f"{SECOND}\nbias = [1, 0]", "B is singular"),
        (SECOND, f"{SECOND}\nsystematic = [1, 0, 0]", "has 3 values"),
        (SECOND, f"{SECOND}\nsweep.covariance_scale = 2", "a list of values"),
        (SECOND, f"{SECOND}\nsweep.covariance_scale = [1, -1]", "scenario 'second--1', covariance_scale"),
        (SECOND, f'{SECOND}\nredshifts.noise = "poisson"', "needs the shear model"),
        (LINEAR, TABLE, "the model covers only 0 to 1.5"),
    ],
)
def test_a_fault_in_the_experiment_file(cli, old, new, message):
    assert old in GOOD
    assert_refused(cli, GOOD.replace(old, new), message)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("covariance.txt", "1 0.5\n0 1\n"),
        ("covariance.txt", "1 2\n2 1\n"),
        ("covariance.txt", "1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n"),
        ("observed.txt", "1\nnan\n"),
        ("observed.txt", "1\n1\n1\n"),
        ("design.txt", "1 1\n1 1\n"),
    ],
)
def test_a_fault_in_an_input_file(cli, file, content):
    Path(file).write_text(content)
    assert_refused(cli, GOOD, file)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def predict(t):\n    return 1 / 0", "ZeroDivisionError: division by zero (theory.py, line 2)"),
        ("def predict(t):\n    assert (t < 1.99).all()\n    return t * [1, 1]", "AssertionError"),
        ("def predict(t):\n    return t * [1, float('nan')]", "returned NaN at a ="),
        ("def predict(t):\n    return [1, 1]", "Return one row for each point"),
        ("def predicts(t):\n    pass", "Did you mean 'predicts'?"),
        ("def predict(t)", "theory.py, line 1"),
        ("import not_installed", "could not be loaded: ModuleNotFoundError"),
    ],
)
def test_a_fault_in_the_users_model(cli, code, message):
    Path("theory.py").write_text(code)
    assert_refused(cli, GOOD.replace(LINEAR, PYTHON), message)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["coverage", "e/frist"], "Did you mean 'e/first'?"),
        (["coverage", "e"], "has 2 runs"),
        (["coverage", "1", "--levels", "68"], "write 0.68"),
        (["coverage", "1", "--levels", "x"], "not a number"),
        (["coverage", "1", "--confidence", "95"], "write 0.95"),
        (["coverage", "1", "--params", "b"], "does not measure 'b'"),
        (["compare", "e", "--levels", "0.683"], "Use 0.68"),
        (["runs", "--where", "coverage68 < 1"], "Did you mean 'coverage_68'?"),
        (["runs", "--store", "other.db"], "There is no store"),
        (["runs", "--store", "e.toml"], "not a covertrack store"),
        (["predict", "e.toml", "--at", "a"], "NAME=VALUE"),
        (["run", "e.toml", "--workers", "0"], "workers"),
        (["run", "e.toml", "--scenario", "secnd"], "Did you mean 'second'?"),
        (["sql", "SELEC 1"], "syntax error"),
    ],
)
def test_a_fault_on_the_command_line(cli, arguments, message):
    Path("e.toml").write_text(GOOD)
    covertrack.run("e.toml")
    outcome = cli(*arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
