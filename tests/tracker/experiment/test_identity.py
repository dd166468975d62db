"""A run's identity outlasts new keys."""

from pathlib import Path

import pytest

from covertrack.tracker.experiment.identity import Contents
from covertrack.tracker.experiment.loading import load_experiment
from covertrack.tracker.experiment.scenarios import Scenario

EVERY_TABLE = {
    "name": "all",
    "bias": {"sigma": 0.1},
    "estimated": {"mocks": 50},
    "systematic": [1.0, 2.0],
    "noise": {},
    "priors": {"a": {"normal": [0, 1]}},
}
SHEAR = {"kind": "shear", "survey": {}, "cuts": [{"keep": [1, 9]}]}
DISTANCES = {"kind": "distances", "bao": {"mean": "bao.txt"}, "supernovae": {"table": "bao.txt"}}


def identity(model, scenario):
    Path("bao.txt").write_text("1 2 3\n")
    parameters = {"a": {"prior": {"uniform": [0, 1]}}}
    loaded = load_experiment({"name": "x", "model": model, "parameters": parameters, "scenarios": [scenario]})
    return Contents().identity(loaded.model, loaded.scenarios, loaded.data)


@pytest.mark.parametrize(
    ("model", "scenario", "released"),
    [
        ({"kind": "linear", "design": [[1.0]]}, EVERY_TABLE, "88f79431ac83fa9d"),
        (SHEAR, {"name": "z", "redshifts": {}}, "6370351157330328"),
        (DISTANCES, {"name": "plain"}, "6694d5840efe0e8c"),
        ({"kind": "distances", "supernovae": {"table": "bao.txt"}}, {"name": "plain"}, "99df9d65699ac239"),
    ],
)
def test_settings_keep_the_identities_that_format_0001_gave_them(model, scenario, released):
    assert identity(model, scenario).startswith(released)


def test_a_new_key_counts_only_when_it_is_set():
    later = type("Scenario", (Scenario,), {"__annotations__": {"tolerance": float}, "tolerance": 0.3})
    before, unset, given = map(Contents().identity, (Scenario(name="a"), later(name="a"), later(name="a", tolerance=1)))
    assert before == unset != given
