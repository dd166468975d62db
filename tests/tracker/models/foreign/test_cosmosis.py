import os
from pathlib import Path

import numpy as np
import pytest

import covertrack
from covertrack.tracker.errors import InputError
from support import foreign

PYTHON = os.environ.get("COVERTRACK_COSMOSIS_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="set COVERTRACK_COSMOSIS_PYTHON to an interpreter with CosmoSIS")

FILES = {
    "inputs/params.ini": """\
[runtime]
sampler = emcee
[pipeline]
modules = line wavy steep
values = inputs/values.ini
priors = inputs/priors.ini
extra_output = cosmological_parameters/total
%include inputs/modules.ini
""",
    "inputs/modules.ini": "".join(f"[{name}]\nfile = {name}.py\n" for name in ("line", "wavy", "steep")),
    "inputs/values.ini": "[cosmological_parameters]\nomega_m = -2.0 1.0 4.0\nb = -3.0 2.0 7.0\n"
    "h0 = 0.7\n[waves]\nc = -1.0 0.0 1.0\n",
    "inputs/priors.ini": "[waves]\nc = gaussian 0.0 0.1\n",
    "line.py": """\
import time
import numpy as np

def setup(options):
    return {}

def execute(block, config):
    a, b = block["cosmological_parameters", "omega_m"], block["cosmological_parameters", "b"]
    time.sleep(0.03)
    block["line", "y"] = a + b * np.linspace(0, 1, 12)
    block["cosmological_parameters", "total"] = a + b
    return int(a > 3)
""",
    "wavy.py": """\
import numpy as np
from cosmosis.gaussian_likelihood import GaussianLikelihood

class Wavy(GaussianLikelihood):
    like_name = "wavy"

    def build_data(self):
        return None, np.load("observed.npy")

    def build_covariance(self):
        return np.load("covariance.npy")

    def extract_theory_points(self, block):
        return block["line", "y"] + block["waves", "c"] * np.sin(9 * np.linspace(0, 1, 12))

setup, execute, cleanup = Wavy.build_module()
""",
    "steep.py": """\
def setup(options):
    return {}

def execute(block, config):
    block["likelihoods", "steep_like"] = -0.5 * ((block["cosmological_parameters", "b"] - 1.9) / 0.1) ** 2
    return 0
""",
}


@pytest.fixture
def model():
    Path("inputs").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    foreign.save_data(".")
    return {"kind": "cosmosis", "input": "inputs/params.ini", "python": PYTHON}


def test_an_ini_is_calibrated_in_its_own_interpreter_as_the_closed_forms_say(model):
    ini = Path("inputs/params.ini")
    ini.write_text(ini.read_text().replace(" steep", ""))
    experiment = {
        "name": "line",
        "model": model,
        "measure": ["omega_m", "half"],
        "derived": {"half": "total / 2"},
        "parameters": {"cosmological_parameters--omega_m": {"truth": 1.2}},
        "simulations": {"count": 2000},
    }
    covertrack.run(experiment)
    shown = covertrack.show("line/default")
    for name, direction in (("omega_m", [1, 0, 0]), ("half", [0.5, 0.5, 0])):
        foreign.assert_moments(shown.posterior.summary, name, direction, *foreign.posterior())
    assert shown.run.truth == {"omega_m": 1.2, "b": 2} and shown.run.labels["omega_m"] == r"$\Omega_m$"
    assert "slow)" in shown.run.notes[0]
    assert abs(shown.run.metrics["coverage_68"] - 0.68) < 4 * np.sqrt(0.68 * 0.32 / 2000)


def test_a_likelihood_without_a_vector_is_refused_or_held(model):
    with pytest.raises(InputError, match="'steep' leaves no steep_theory"):
        covertrack.run({"name": "line", "model": model})
    covertrack.run({"name": "line", "model": model | {"as_prior": ["steep"]}, "simulations": False})
    summary = covertrack.show("line/default").posterior.summary
    foreign.assert_moments(summary, "b", [0, 1, 0], *foreign.posterior(([0, 1, 0], 1.9, 0.1)))
