from pathlib import Path

import numpy as np
import pytest

import covertrack
from covertrack.tracker.errors import InputError
from covertrack.tracker.store.opening import open_store
from covertrack.tracker.store.runs import find_run
from covertrack.tracker.store.simulations import load_truths
from support.experiments import two_means


def run_with(header):
    Path("truths.csv").write_text(f"{header}\n1,2,3\n4,5,6\n")
    parameters = {name: {"prior": {"uniform": [-9, 11]}, "truth": 1} for name in ("sigma8", "w0")}
    simulations = {"count": 2, "truths": {"file": "truths.csv"}}
    covertrack.run(two_means(observed=False, parameters=parameters, simulations=simulations), mirror=False)


@pytest.mark.parametrize(("header", "meant"), [("sim,w0,sigma_8", "sigma8"), ("sim,w,sigma8", "w0")])
def test_a_misspelt_column_of_truths_is_refused(header, meant):
    with pytest.raises(InputError, match=f"not a parameter. Did you mean '{meant}'"):
        run_with(header)


@pytest.mark.parametrize(("header", "sigma8"), [("sim,W0,S8", [1, 1]), ("sigma8_fit,w0,sigma8", [3, 6])])
def test_other_columns_are_ignored(header, sigma8):
    run_with(header)
    store = open_store(None)
    truths = load_truths(store, find_run(store, 1), np.arange(2))
    np.testing.assert_array_equal([truths["sigma8"], truths["w0"]], [sigma8, [2, 5]])
