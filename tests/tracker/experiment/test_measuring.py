"""Which marginals `measure` asks for."""

import numpy as np
import pytest

import covertrack
from covertrack.tracker.experiment.planning import plan_run


def planned(**tables):
    parameters = {name: {"prior": {"uniform": [1, 3]}, "truth": 2, "nuisance": name == "n"} for name in "abn"}
    return plan_run(
        {
            "name": "measured",
            "data": {"covariance": np.eye(3)},
            "model": {"kind": "linear", "design": np.eye(3)},
            "parameters": parameters,
            "derived": {"s": "a * b", "t": "2 * a"},
            "simulations": {"count": 5},
        }
        | tables
    )


@pytest.mark.parametrize(
    ("tables", "regions"),
    [
        ({}, "ab a b s t"),
        ({"measure": ["s", "a"]}, "as a s"),
        ({"measure": ["n"]}, "n"),
        ({"measure": ["a", "b", "n"]}, "abn ab an bn a b n"),
        ({"measure": ["a", "t"]}, "a t"),
        ({"scenarios": [{"name": "held", "fixed": {"a": 2}}]}, "b s"),
        ({"derived": {"undefined": "log(a - 2)"}}, "ab a b"),
    ],
)
def test_the_marginals(tables, regions):
    assert ["".join(region) for region in planned(**tables).plan.regions] == regions.split()


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"measure": ["S"]}, "no parameter 'S'"),
        ({"measure": []}, "measure"),
        ({"measure": "a"}, "measure"),
        ({"measure": ["d"], "derived": {"d": "log(a - 2)"}}, "not a finite number everywhere"),
        ({"measure": ["d"], "derived": {"d": lambda theta: np.floor(theta[:, 0])}}, "only in steps"),
        ({"measure": ["d"], "derived": {"d": lambda theta: theta}}, "Return one value each"),
        ({"measure": ["a"], "scenarios": [{"name": "held", "fixed": {"a": 2}}]}, "none of the parameters to measure"),
        ({"derived": {"a": "b"}}, "already a parameter"),
    ],
)
def test_what_cannot_be_measured_is_refused(tables, message):
    with pytest.raises(covertrack.InputError, match=message):
        planned(**tables)


def test_other_marginals_make_another_run_of_the_same_simulations():
    default, paired, reordered, all_paired = (
        planned(measure=names) for names in (None, ["s", "a"], ["a", "s"], ["a", "b", "s", "t"])
    )
    assert paired.plan.identity == reordered.plan.identity
    assert default.measured == all_paired.measured
    assert len({each.plan.identity for each in (default, paired, all_paired)}) == 3
    assert default.simulation_set == paired.simulation_set
