"""A kind of model from another package."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

import covertrack
from support.experiments import assert_covers

PACKAGE = """
from dataclasses import dataclass
from typing import Literal

import covertrack


@dataclass(frozen=True)
class Ruler:
    readings: int
    offset: float = 0.0

    def predict(self, theta):
        return theta.repeat(self.readings, axis=1) + self.offset


class Wear(covertrack.ModelChange):
    offset: float

    def applied(self, model, realisation, seed):
        return Ruler(model.readings, self.offset)


class RulerSettings(covertrack.ModelSettings):
    scenario_keys = {"wear": Wear}
    kind: Literal["ruler"]
    readings: int = 4

    def build(self, ranges):
        return covertrack.BuiltModel(Ruler(self.readings))
"""


@pytest.fixture
def ruler(monkeypatch):
    Path("ruler_models.py").write_text(PACKAGE)
    (about := Path("ruler_models-1.dist-info")).mkdir()
    (about / "METADATA").write_text("Name: ruler-models\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[covertrack.models]\nruler = ruler_models\nbent = no_such_module\n")
    monkeypatch.syspath_prepend(Path.cwd())
    return {
        "name": "length",
        "data": {"covariance": np.eye(4)},
        "model": {"kind": "ruler"},
        "parameters": {"x": {"prior": {"uniform": [-9, 9]}, "truth": 0}},
        "simulations": {"count": 3000},
    }


def test_an_entry_point_adds_a_kind_with_its_own_scenario_key(ruler):
    scenarios = [
        {"name": "new"},
        {"name": "worn", "sweep": {"wear.offset": [0.25, 0.5]}},
        {"name": "assumed", "wear": {"offset": 0.5, "where": "theory"}},
    ]
    compared = covertrack.run(ruler | {"scenarios": scenarios})
    half, shifts = norm.ppf(0.84), np.array([0, 0.5, 1, 1])
    measured = [row["coverage"] for row in compared.rows() if row["level"] == 0.68]
    assert_covers(measured, norm.cdf(half - shifts) - norm.cdf(-half - shifts), 3000)
    assert [run.simulation_set_id for run in compared.runs] == [1, 2, 3, 1]
    assert [run.scenario for run in covertrack.runs(where="wear.offset = 0.25")] == ["worn-0.25"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"kind": "ruller"}}, "Did you mean 'ruler'"),
        ({"model": {"kind": "bent"}}, "did not load from no_such_module"),
        ({"model": {"kind": "ruler", "readings": "many"}}, r"\[model\].readings"),
        ({"scenarios": [{"name": "a", "wear": {"ofset": 1}}]}, "scenario 'a', wear: unknown key 'ofset'"),
        ({"scenarios": [{"name": "a", "redshifts": {}}]}, "'redshifts' needs the shear model"),
    ],
)
def test_its_mistakes_are_named_as_ours_are(ruler, changes, message):
    with pytest.raises(covertrack.InputError, match=message):
        covertrack.run(ruler | changes)
