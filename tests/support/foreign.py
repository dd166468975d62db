"""Small real Cobaya and CosmoSIS pipelines of one linear model, whose answers have closed forms."""

import sys
from pathlib import Path

import numpy as np
import yaml

X = np.linspace(0, 1, 12)
DESIGN = np.column_stack([np.ones(12), X, np.sin(9 * X)])
COVARIANCE = 0.01 * 0.4 ** abs(np.arange(12)[:, None] - np.arange(12))
OBSERVED = DESIGN @ [1.0, 2.0, 0.1] + np.linalg.cholesky(COVARIANCE) @ np.random.default_rng(4).standard_normal(12)
PRECISION = DESIGN.T @ np.linalg.solve(COVARIANCE, DESIGN)

# The theory is slow in a and b. It logs each such call.
COBAYA_CODE = """\
import time
import numpy as np
from cobaya.likelihood import Likelihood
from cobaya.theory import Theory

X = np.linspace(0, 1, 12)


class Line(Theory):
    params = {"a": None, "b": None}
    bump = 0.0

    def get_can_provide_params(self):
        return ["total"]

    def calculate(self, state, want_derived=True, **values):
        with open("calls.log", "a") as log:
            print(values["a"], values["b"], self.bump, file=log)
        print("noise on standard output")
        time.sleep(0.012)
        state["line"] = values["a"] + values["b"] * X + self.bump * X**2
        state["derived"] = {"total": values["a"] + values["b"]}

    def get_line(self):
        return self.current_state["line"]


class Wavy(Likelihood):
    params = {"c": None}
    tail = 0.0

    def initialize(self):
        self.data_vector, self.covariance = np.load("observed.npy"), np.load("covariance.npy")
        self.data_columns = {"redshift": X}

    def get_requirements(self):
        return {"line": None}

    def theory_vector(self, c):
        return self.provider.get_line() + c * np.sin(9 * X)

    def logp(self, c, **_):
        residual = self.data_vector - self.theory_vector(c)
        chi2 = residual @ np.linalg.solve(self.covariance, residual)
        return 3 - (self.tail * np.log1p(chi2 / self.tail) if self.tail else chi2) / 2
"""


def quick_python():
    """An interpreter in which Cobaya does not spend seconds on compiling its own functions."""
    script = Path("python.sh")
    script.write_text(f'#!/bin/sh\nNUMBA_DISABLE_JIT=1 exec "{sys.executable}" "$@"\n')
    script.chmod(0o755)
    return script.name


def save_data(folder):
    np.save(Path(folder, "observed.npy"), OBSERVED)
    np.save(Path(folder, "covariance.npy"), COVARIANCE)


def cobaya_input(folder=".", name="line.yaml", **changes):
    """``changes`` are added to its blocks."""
    Path(folder).mkdir(exist_ok=True)
    save_data(folder)
    Path(folder, "line_code.py").write_text(COBAYA_CODE)
    info = {
        "theory": {"line_code.Line": None},
        "likelihood": {"line_code.Wavy": None},
        "params": {
            "a": {"prior": {"min": -2, "max": 4}, "ref": 1, "latex": r"\alpha"},
            "b": {"prior": {"min": -3, "max": 7}, "ref": {"dist": "norm", "loc": 2, "scale": 0.1}},
            "c": {"prior": {"dist": "norm", "loc": 0, "scale": 0.1}},
            "total": {"latex": "T"},
        },
        "sampler": {"mcmc": None},
    }
    info |= {key: info.get(key, {}) | table for key, table in changes.items()}
    Path(folder, name).write_text(yaml.safe_dump(info, sort_keys=False))
    return Path(folder, name)


def posterior(*further, data=OBSERVED):
    """Mean and covariance of (a, b, c) with c's prior, and ``further`` Gaussians: (direction, centre, sd)."""
    precision, pull = PRECISION.copy(), DESIGN.T @ np.linalg.solve(COVARIANCE, data)
    for direction, centre, sd in [([0, 0, 1], 0, 0.1), *further]:
        precision += np.outer(direction, direction) / sd**2
        pull += np.multiply(direction, centre) / sd**2
    return np.linalg.solve(precision, pull), np.linalg.inv(precision)


def assert_moments(summary, name, direction, mean, covariance, within=0.04):
    place, sd = summary.parameters.index(name), np.sqrt(direction @ covariance @ direction)
    assert abs(summary.mean[0, place] - mean @ direction) < within * sd
    assert abs(summary.sd[0, place] / sd - 1) < within
