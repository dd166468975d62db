import numpy as np
import pytest
from scipy import stats

import covertrack
from covertrack.analysis.stats.ranks import LEVELS, rank_curve
from support.experiments import assert_covers, two_means


def mocks(n, n_samples=200, size=2, width=1.0, shift=0.0, seed=0):
    """A standard normal prior and unit noise, in sbi's layout."""
    rng = np.random.default_rng(seed)
    truths = rng.standard_normal((n, size))
    means = (truths + rng.standard_normal((n, size))) / 2
    return means + shift + width * 0.5**0.5 * rng.standard_normal((n_samples, n, size)), truths


def test_sbc_ranks_are_a_direct_count_with_and_without_weights():
    samples, truths = mocks(30)
    weights = np.random.default_rng(1).random(samples.shape[:2])
    for given, used in ((None, np.ones_like(weights)), (weights, weights)):
        ranks = [test.ranks for test in covertrack.diagnose_samples(samples, truths, weights=given).sbc]
        counted = ((samples < truths) * used[..., None]).sum(axis=0) / used.sum(axis=0)[:, None]
        np.testing.assert_allclose(np.transpose(ranks), counted, atol=1e-12)


def test_tarp_agrees_with_the_tarp_package():
    tarp = pytest.importorskip("tarp")
    samples, truths = mocks(300, n_samples=251, size=3, width=0.6)
    references = np.random.default_rng(1).standard_normal(truths.shape)
    theirs, levels = tarp.get_tarp_coverage(samples, truths, references, num_alpha_bins=20, seed=0)
    ours = covertrack.diagnose_samples(samples, truths, references=references).tarp
    np.testing.assert_allclose([(ours.ranks < level).mean() for level in levels[1:-1]], theirs[1:-1], atol=1e-12)
    np.testing.assert_allclose(np.interp(levels[1:-1], LEVELS, ours.curve.ecdf), theirs[1:-1], atol=0.015)


@pytest.mark.parametrize("n", [9, 25])
def test_few_simulations_give_a_full_curve_and_inputs_are_untouched(n):
    samples, truths = mocks(n)
    samples.flags.writeable = truths.flags.writeable = False
    first, second = (covertrack.diagnose_samples(samples, truths, from_prior=True).tarp.curve for _ in range(2))
    assert first.ecdf.shape == (101,)
    assert (first.ecdf[0], first.ecdf[-1]) == (0, 1)
    assert (first.upper > first.lower)[1:-1].all()
    np.testing.assert_array_equal(first.ecdf, second.ecdf)


def test_one_truth_for_all_gives_finite_ranks_and_no_verdict():
    diagnosis = covertrack.diagnose_samples(mocks(40)[0], [0.0, 0.0], mock_axis=1)
    assert len(np.unique(diagnosis.tarp.ranks)) > 20
    assert [test.verdict for test in diagnosis.tests] == [None] * 3
    assert "no verdict" in diagnosis.summary()


@pytest.mark.parametrize("n", [9, 200, 50_000])
def test_the_band_is_left_by_uniform_ranks_at_its_stated_rate(n):
    band = rank_curve(np.linspace(0, 1, n), 0.05)
    ecdfs = np.random.default_rng(0).multinomial(n, np.diff(LEVELS), 10_000).cumsum(axis=1) / n
    left = ((ecdfs < band.lower[1:]) | (ecdfs > band.upper[1:])).any(axis=1).mean()
    assert (0.03 if n < 20 else 0.04) < left < 0.058


@pytest.mark.parametrize(
    ("fault", "verdict"), [({"n_samples": 25}, "passes"), ({"width": 0.6}, "fails"), ({"width": 1.8}, "fails")]
)
def test_verdicts(fault, verdict):
    diagnosis = covertrack.diagnose_samples(*mocks(800, **fault), from_prior=True)
    assert [test.verdict for test in diagnosis.tests] == [verdict] * 3
    expected = 2 * stats.norm.cdf(fault.get("width", 1) * stats.norm.ppf(0.84)) - 1
    assert_covers(diagnosis.equal_tailed[0].coverage[0], expected, 800, engine_error=0.02)


def test_failed_fits_that_could_change_a_verdict_leave_it_undecided():
    samples, truths = mocks(150)
    samples[:, :40] = np.nan
    diagnosis = covertrack.diagnose_samples(samples, truths, from_prior=True)
    assert {test.verdict for test in diagnosis.tests} == {"undecided"}
    assert "failed: 40" in diagnosis.summary()


def test_a_stored_run_of_arrays_gives_the_same_diagnosis_and_its_figures(cli):
    samples, truths = mocks(40, n_samples=150, shift=0.7)
    covertrack.ingest_samples("x/y", samples, truths, names=["$a$", "b"], from_prior=True)
    stored = cli("diagnose", "x/y", "--format", "json").json
    direct = covertrack.diagnose_samples(samples, truths, names=["$a$", "b"], from_prior=True)
    assert stored["sbc"] == direct.to_json()["sbc"]
    assert stored["sbc"][0]["verdict"] == "fails"
    assert stored["flags"]["under 200 effective samples"] == 40
    assert len(cli("diagnose", "x/y", "--mocks", "--format", "csv").out.splitlines()) == 41
    assert "Not uniform: SBC of $a$" in cli("diagnose", "x/y").out
    figures = covertrack.diagnosis_figures(direct)
    np.testing.assert_array_equal(figures["tarp"].axes[0].lines[-1].get_ydata(), direct.tarp.curve.ecdf - LEVELS)
    assert len(figures["sbc"].axes) == 2


def test_the_built_in_engines_runs_are_diagnosed_too():
    scenarios = [{"name": "correct"}, {"name": "narrow", "covariance_scale": 0.4}]
    parameters = {name: {"prior": {"normal": [0, 0.3]}} for name in ("p0", "p1")}
    covertrack.run(two_means(0, scenarios, parameters=parameters, simulations={"count": 1000, "truths": "prior"}))
    assert {test.verdict for test in covertrack.diagnose("means/correct").tests} == {"passes"}
    assert {test.verdict for test in covertrack.diagnose("means/narrow").tests} == {"fails"}
