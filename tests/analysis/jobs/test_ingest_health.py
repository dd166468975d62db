"""Burn-in, autocorrelation, divergences and notes, from the files to the run."""

from pathlib import Path

import h5py
import numpy as np
import pytest

import covertrack
from covertrack.tracker.errors import InputError
from covertrack.tracker.ingest import planning
from support.markov import ensemble, log_density, settled_chains
from support.mock_chains import write_getdist

TRUTH = {"a": 0.0, "b": 0.0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def write_table(path, values, header="a,b"):
    Path(path).parent.mkdir(exist_ok=True)
    np.savetxt(path, values, delimiter=",", header=header, comments="")


def write_stan(path, values, n_divergent=0, warm_up=1000):
    flags = np.arange(len(values)) < n_divergent
    top = f"# model = m\n# num_warmup = {warm_up}\n# save_warmup = 0\nlp__,divergent__,a,b"
    write_table(path, np.column_stack([log_density(values), flags, values]), top)


def write_arviz(path, values, n_divergent=0, **attributes):
    Path(path).parent.mkdir(exist_ok=True)
    a, b = values.T.reshape(2, 2, -1)
    with h5py.File(path, "w") as file:
        file.update({"posterior/chain": [0, 1], "posterior/draw": np.arange(a.shape[1])})
        file.update({"posterior/a": a, "posterior/b": b})
        file["sample_stats/diverging"] = (np.arange(a.size) < n_divergent).reshape(a.shape)
        file["posterior"].attrs.update(attributes)


def test_every_way_in_drops_the_same_burn_in(cli):
    values = ensemble(10, 1e-3).reshape(-1, 2)
    write_table("mocks/mock.csv", values)
    write_table("real.csv", values + 1e-9)
    kept = covertrack.read_chain("mocks/mock.csv")
    mean, sd = kept.values.mean(axis=0), kept.values.std(axis=0)
    np.testing.assert_allclose([mean, sd], [[0, 0], [1, 1]], atol=0.15)
    shown = cli("chain", "real.csv", "--format", "json").json
    assert (shown["rows"], shown["parameters"][0]["sd"]) == (len(kept.weights), pytest.approx(sd[0]))
    assert 300 < shown["independent_samples"] < 800
    covertrack.ingest("x/files", "mocks", truth=TRUTH, observed="real.csv")
    covertrack.ingest_samples("x/arrays", [values], TRUTH, observed=values)
    for run in ("x/files", "x/arrays"):
        np.testing.assert_allclose([covertrack.fits(run).fits.sd[0], covertrack.posterior(run).summary.sd[0]], [sd] * 2)
    np.testing.assert_allclose(covertrack.diagnose_samples([values], TRUTH).health.fits.sd[0], sd)
    ratio = covertrack.savage_dickey(chain="real.csv", at={"a": 0}, uniform={"a": (-20, 20)}).to_json()
    assert ratio["log_bayes_factor"] == pytest.approx(np.log(np.sqrt(2 * np.pi) / 40), abs=0.15)


def test_zero_keeps_all_and_makes_another_run():
    values = ensemble(10, 1e-3).reshape(-1, 2)
    write_table("mocks/mock.csv", values)
    for name, ingest in {
        "x/files": lambda **options: covertrack.ingest("x/files", "mocks", truth=TRUTH, **options),
        "x/arrays": lambda **options: covertrack.ingest_samples("x/arrays", [values], TRUTH, **options),
    }.items():
        found, whole = ingest().run, ingest(burn_in=0).run
        assert whole.id == found.id + 1 == ingest(burn_in=0.0).run.id
        assert ("burn_in" in found.settings, whole.settings["burn_in"]) == (False, 0)
        np.testing.assert_allclose(covertrack.fits(name).fits.sd[0], values.std(axis=0))
    fits = covertrack.diagnose_samples([values], TRUTH, burn_in=0.5).health.fits
    np.testing.assert_allclose(fits.sd[0], values[len(values) // 2 :].std(axis=0))
    with pytest.raises(InputError, match=r"write 0\.3"):
        covertrack.diagnose_samples([values], TRUTH, burn_in=30)
    with pytest.raises(InputError, match="nested"):
        covertrack.ingest_samples("x/y", [values], TRUTH, weights=[np.exp(log_density(values))], burn_in=0.3)


def test_a_chain_that_never_settles_fails_everywhere(cli, caplog):
    write_table("mocks/mock.csv", ensemble(0, 1e-9, steps=50).reshape(-1, 2))
    assert "never settles" in cli("chain", "mocks", "--format", "json").json["failure"]
    assert "never settles" in caplog.text
    assert (
        "never settles" in cli("bayes", "savage-dickey", "--chain", "mocks", "--at", "a=0", "--uniform", "a=-9:9").err
    )
    covertrack.ingest("x/y", "mocks", truth=TRUTH)
    assert "never settles" in covertrack.fits("x/y").fits.failures[0]


def test_a_slow_chain_in_a_plain_table_fails_and_one_sorted_by_another_column_does_not(rng):
    write_table("mocks/slow.csv", settled_chains(rng, 3000, correlation=0.999)[:, 0])
    values = rng.standard_normal((3000, 3)) @ [[1, 0, 1], [0, 1, 0], [0, 0, 1]]
    write_table("mocks/sorted.csv", values[np.argsort(values[:, 2])], "a,b,c")
    covertrack.ingest("x/y", "mocks", truth=TRUTH)
    fits = covertrack.fits("x/y").fits
    assert "effective sample size" in fits.failures[0]
    assert fits.effective_samples[1] == pytest.approx(3000)


def test_what_is_marked_as_burnt_in_is_not_cut_again(rng):
    values = rng.standard_normal((4000, 2))
    values[:3] = 6
    for marked in (True, False):
        write_stan("stan.csv", values, warm_up=1000 * marked)
        write_arviz("arviz.nc", values, **{"tuning_steps": 1000} if marked else {})
        write_getdist("getdist", values)
        Path("getdist.properties.ini").write_text(f"burn_removed={'FT'[marked]}\n")
        for name in ("stan.csv", "arviz.nc", "getdist"):
            samples = covertrack.read_chain(name)
            assert (len(samples.weights) == 4000, samples.failure) == (marked, "")
        assert len(covertrack.read_chain("getdist", burn_in=0.5).weights) == (4000 if marked else 2000)
    values[:200] += 6
    write_stan("stan.csv", values)
    assert "still burning in" in covertrack.read_chain("stan.csv").failure


@pytest.mark.parametrize(("write", "suffix"), [(write_stan, "csv"), (write_arviz, "nc")])
def test_divergences_flag_a_mock_and_many_fail_it(rng, write, suffix):
    for name, count in zip("abcd", (0, 1, 50, 51), strict=True):
        write(f"mocks/{name}.{suffix}", rng.standard_normal((1000, 2)), count)
    result = covertrack.ingest("x/y", "mocks", truth=TRUTH)
    rows = covertrack.health("x/y").rows()
    assert ["divergent transitions" in row["flags"] for row in rows] == [False, True, True, True]
    assert [row["failure"] is None for row in rows] == [True, True, True, False]
    assert "5.1% of the chain's transitions diverged" in rows[3]["failure"]
    assert "Noted for 3 of the mocks, such as b: 1 of 1,000 transitions diverged." in result.summary()


def test_every_kind_of_note_is_shown_once_with_the_mocks_that_have_it(rng):
    for number, name in enumerate(["alpha", "beta", "my gamma", "mock3", "mock4", "mock5"]):
        values = rng.standard_normal((500 + number, 2))
        values[:9] += 30 * (number < 5)
        write_getdist(root := f"mocks/{name}", values)
        text = Path(f"{root}_1.txt").read_text()
        Path(f"{root}_1.txt").write_text(text + "some stray words\n" * 20 * (number < 4) + "1 0 0.5" * (number < 3))
        if number < 2:
            Path(f"{root}_2.txt").write_text("")
    lines = covertrack.ingest("x/y", "mocks", truth=TRUTH).summary().splitlines()
    for words, count in {"Burn-in": 5, "is text": 4, "no line end": 3, "holds no samples": 2}.items():
        (line,) = (line for line in lines if words in line)
        assert line.startswith(f"Noted for {count} of the mocks")


def test_mocks_of_another_version_stay_apart_and_say_why(rng, monkeypatch, caplog):
    for number in range(3):
        write_getdist(f"mocks/mock{number}", rng.standard_normal((300, 2)))
    with monkeypatch.context() as patch:
        patch.setattr(planning, "METHOD_VERSION", planning.METHOD_VERSION - 1)
        covertrack.ingest("x/y", "mocks", truth=TRUTH)
    result = covertrack.ingest("x/y", "mocks/mock0", truth=TRUTH, observed="mocks/mock2")
    assert (result.run.id, result.run.n) == (2, 1)
    assert "another version" in caplog.text and "other settings" not in caplog.text
    caplog.clear()
    covertrack.ingest("x/y", "mocks", truth=TRUTH, burn_in=0.1)
    assert "other settings" in caplog.text and "another version" not in caplog.text
