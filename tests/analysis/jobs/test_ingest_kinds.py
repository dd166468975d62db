"""An angle, an amplitude and an integer, from the mocks' samples to every form of the observed regions."""

import numpy as np
import pytest
from scipy import stats

import covertrack

NAMES, K = ["phi", "m", "k"], np.arange(-8, 9)


def chances(centre):
    return stats.norm.pdf(K - centre) / stats.norm.pdf(K - centre).sum()


def posterior(data, n, rng):
    phi, m = (
        20 * rng.normal(data[0], 1, n) % 360,
        stats.truncnorm.rvs(-data[1], np.inf, data[1], 1, n, random_state=rng),
    )
    return np.column_stack([phi, m, rng.choice(K, n, p=chances(data[2]))])


@pytest.fixture(scope="module")
def mocks(tmp_path_factory):
    rng, store = np.random.default_rng(0), tmp_path_factory.mktemp("kinds") / "kinds.db"
    data = rng.standard_normal((60, 3))
    samples, observed = [posterior(each, 1500, rng) for each in data], posterior([0.4, -0.5, 0.3], 20_000, rng)
    covertrack.ingest_samples("kinds/a", samples, [0, 0, 0], names=NAMES, observed=observed, workers=1, store=store)
    return data, store


def test_coverage_is_that_of_the_exact_posteriors(mocks):
    (phi, m, k), store = mocks[0].T, mocks[1]
    exact = {
        "phi": stats.chi2.cdf(phi**2, 1),
        "m": 2 - 1 / stats.norm.cdf(m),
        "k": np.array([each[each > each[K == 0]].sum() for each in map(chances, k)]),
    }
    rows = covertrack.coverage("kinds/a", levels=[0.68, 0.9], store=store).rows()
    singles = [row for row in rows if len(row["parameters"]) == 1]
    expected = [np.mean(exact[row["parameters"][0]] <= row["level"]) for row in singles]
    assert [row["coverage"] for row in singles] == pytest.approx(expected, abs=0.055)
    assert len(singles) == 6


def test_regions_are_written_exported_and_drawn(mocks, cli, tmp_path):
    store = mocks[1]
    shown = cli("show", "kinds/a", "--store", store).out
    assert "  0 and 1  " in shown
    ends = {name: [] for name in NAMES}
    for row in covertrack.table("kinds/a", "intervals", store=store).rows():
        if (row["kind"], row["level"]) == ("nominal", 0.9):
            ends[row["parameter"]] += [row["lower"], row["upper"]]
    assert ends["phi"] == [0, pytest.approx(40.9, abs=1), pytest.approx(335.1, abs=1), 360]
    assert ends["m"] == [0, pytest.approx(stats.truncnorm.ppf(0.9, 0.5, np.inf, -0.5), abs=0.04)]
    assert ends["k"] == [-1, -1, 0, 0, 1, 1, 2, 2]
    assert "length" in cli("contours", "kinds/a", "--params", "m,k", "--store", store).out
    assert any("contours" in path.name for path in covertrack.plot("kinds/a", tmp_path, store=store))


def test_a_parameter_that_never_moves_is_counted_and_flagged():
    rng = np.random.default_rng(0)
    samples = [np.column_stack([np.ones(500), rng.normal(each, 1, 500)]) for each in rng.standard_normal(30)]
    found = covertrack.ingest_samples(
        "kinds/b", samples, [1, 0], names=["k", "x"], observed=samples[0] + [0, 0.1], workers=1
    )
    assert "one value in every sample: 30" in found.summary()
    assert {row["coverage"] for row in found.rows() if list(row["parameters"]) == ["k"] and row["level"]} == {1}
