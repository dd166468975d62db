import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import covertrack
from covertrack.tracker.errors import InputError
from support.experiments import two_means
from support.own_code import one_mean, run, write


def truths_in(folder):
    return np.genfromtxt(f"{folder}/truths.csv", delimiter=",", names=True)


@pytest.mark.parametrize("truths", ["fixed", "prior", "spread"])
def test_the_mocks_are_those_that_run_fits(truths):
    scenarios = [{"name": "plain"}, {"name": "skewed", "noise": {"skew": 1}, "systematic": np.arange(4.0)}]
    experiment = two_means(n_data=4, scenarios=scenarios, simulations={"count": 260, "truths": truths})
    mocks = covertrack.simulate(experiment, "mocks", scenario="skewed", workers=2)
    assert not Path("covertrack.db").exists()
    stored = covertrack.simulations(run(experiment, scenarios=["skewed"]))
    np.testing.assert_array_equal([np.loadtxt(f"mocks/mock_{number:04}.txt") for number in range(260)], stored.data)
    np.testing.assert_array_equal(truths_in("mocks").tolist(), np.c_[:260, stored.truths])
    assert ("--from-prior" in mocks.summary()) == (truths == "prior")


def test_chains_of_the_mocks_are_ingested_by_the_printed_command(cli):
    write(
        "line.toml",
        """
        derived.twice = "2 * a"
        data.covariance = [[1.0]]
        model = { kind = "linear", design = [[1.0, 0.0]] }
        parameters.a.prior.uniform = [-30, 30]
        parameters.b.prior.uniform = [-1, 1]
        simulations = { count = 1000, truths = "prior" }
        scenarios = [{ name = "held", fixed = { b = 0 } }]
        """,
    )
    outcome = cli("simulate", "line.toml", "-o", "my mocks", "--count", 12)
    assert "Wrote 12 mocks of line/held" in outcome.out
    Path("CHAINS").mkdir()
    data, rng = [np.loadtxt(path) for path in sorted(Path("my mocks").glob("mock_*"))], np.random.default_rng(0)
    for number, value in enumerate(data):
        np.savetxt(f"CHAINS/y3_chain{number}.csv", value + rng.standard_normal(400), header="a", comments="")
    assert cli(*shlex.split(outcome.out.partition("Then: covertrack")[2]), "--workers", 1).status == 0
    fits = covertrack.fits("line/held-chains").fits
    expected = np.sort(data - truths_in("my mocks")["a"])
    offsets = fits.mean[:, 0] - covertrack.simulations("line/held-chains").truths[:, 0]
    np.testing.assert_allclose(np.sort(offsets), expected, atol=0.25)


def test_a_measured_derived_parameter_has_its_truths():
    experiment = two_means(n_data=4, derived={"sum": "p0 + p1"}, measure=["sum"])
    mocks = covertrack.simulate(experiment | {"simulations": {"count": 5, "truths": "prior"}}, "mocks")
    truths = truths_in("mocks")
    np.testing.assert_array_equal(truths["sum"], truths["p0"] + truths["p1"])
    assert "--params sum" in mocks.summary()


def test_a_mock_that_the_simulator_cannot_make_keeps_its_row():
    write("own.py", "def make(truth, rng):\n    x = rng.normal(truth)\n    assert x > -0.5\n    return x")
    experiment = one_mean(12, "own.py:make")
    mocks = covertrack.simulate(experiment, "mocks", workers=1)
    stored = covertrack.simulations(run(experiment))
    assert mocks.failures.keys() == stored.failures.keys() != set()
    assert {number: np.loadtxt(path) for number, path in mocks.files.items()} == {
        number: value for number, value in enumerate(stored.data[:, 0]) if np.isfinite(value)
    }
    assert len(list(Path("mocks").glob("mock_*"))) + len(mocks.failures) == len(truths_in("mocks")) == 12
    assert "could not be made" in mocks.summary()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"simulations": None}, {}, r"no \[simulations\]"),
        ({"simulations": {"precision": 0.1}}, {}, "how many mocks"),
        ({"simulations": {"file": np.zeros((3, 4))}}, {"count": 4}, "only 3 rows"),
        ({}, {"scenario": "corect"}, "Did you mean 'correct'"),
        ({}, {"template": "absent.fits"}, "no file absent.fits"),
        ({}, {"template": "absent.fits", "text": True}, "not both"),
    ],
)
def test_bad_requests_write_nothing(changes, options, message):
    with pytest.raises(InputError, match=message):
        covertrack.simulate(two_means(n_data=4) | changes, "mocks", **options)
    assert not Path("mocks").exists()


def test_earlier_mocks_are_kept_and_the_disk_is_not_filled(monkeypatch):
    before = covertrack.simulate(two_means(2, n_data=4), "mocks").files[0].read_text()
    with pytest.raises(InputError, match="already holds"):
        covertrack.simulate(two_means(2, n_data=4, seed=5), "mocks")
    assert Path("mocks/mock_0000.txt").read_text() == before
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(InputError, match="GB free"):
        covertrack.simulate(two_means(2, n_data=4), "others")
