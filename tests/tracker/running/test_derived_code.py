"""A derived function is the user's code, like a model."""

from pathlib import Path

import numpy as np
import pytest

import covertrack
from support.own_code import listed, one_mean, run, write

CODE = """
import os, pathlib
with open("imports", "a") as log:
    log.write(f"{os.getpid()}\\n")

def predict(theta):
    return theta

def scaled(theta):
    return theta[:, 0] * float(os.environ.get("FACTOR", 1)) * float(pathlib.Path("FACTOR").read_text())
"""
PYTHON_MODEL = {"model": {"kind": "python", "function": "own.py:predict"}}


@pytest.fixture(autouse=True)
def _code():
    write("own.py", CODE)
    write("FACTOR", 2)


def experiment(count=20, **tables):
    return one_mean(count, derived={"d": {"function": "own.py:scaled"}}, **tables)


def error_bar(stored):
    return np.mean(covertrack.fits(stored).fits.sd[:, 1])


@pytest.mark.parametrize(("tables", "edit"), [({}, "code"), (PYTHON_MODEL, "file"), ({}, "environment")])
def test_a_change_makes_a_new_run(tables, edit, monkeypatch):
    first = run(experiment(**tables))
    assert {"own.py:scaled", "FACTOR"} <= listed(first)
    assert run(experiment(30, **tables)).id == first.id
    if edit == "file":
        write("FACTOR", 6)
    elif edit == "code":
        write("own.py", CODE.replace("theta[:, 0]", "3 * theta[:, 0]"))
    else:
        monkeypatch.setenv("FACTOR", "3")
    second = run(experiment(**tables))
    assert second.id != first.id
    assert [error_bar(first), error_bar(second)] == pytest.approx([2, 6], rel=0.01)


def test_a_process_imports_the_file_once_for_the_model_and_the_function():
    stored = run(experiment(40, simulations={"truths": "prior"}, **PYTHON_MODEL), workers=2)
    processes = Path("imports").read_text().split()
    assert stored.n == 40
    assert len(processes) == len(set(processes))
