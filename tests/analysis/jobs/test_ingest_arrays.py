"""Runs from samples in memory."""

import numpy as np
import pytest
from scipy import stats

import covertrack
from covertrack.tracker.errors import InputError
from support.mock_chains import TRUTH, draw_data, exact_samples, exact_tail

DATA = draw_data(200)


def test_arrays_in_either_layout_give_the_same_run():
    rng = np.random.default_rng(0)
    samples = np.array([exact_samples(each, 2000, rng) for each in DATA[:5]], dtype=np.float32)
    truths = np.tile([1.0, 0.0], (5, 1))
    covertrack.ingest_samples("x/list", list(samples), TRUTH, observed=samples[0])
    np.testing.assert_allclose(covertrack.fits("x/list").fits.tail[:, 0], exact_tail(DATA[:5]), atol=0.05)
    covertrack.ingest_samples("x/sbi", samples.swapaxes(0, 1), truths, names=["a", "b"])
    covertrack.ingest_samples("x/named", [{"b": each[:, 1], "a": each[:, 0]} for each in samples], TRUTH)
    for run in ("x/sbi", "x/named"):
        np.testing.assert_array_equal(covertrack.fits(run).fits.tail, covertrack.fits("x/list").fits.tail)
    assert covertrack.ingest_samples("x/sbi", samples[3:], truths[3:], names=["a", "b"]).known == 2


@pytest.mark.parametrize("ignores_the_data", [False, True])
def test_arrays_with_corrected_truths_replace_their_earlier_selves(ignores_the_data):
    rng = np.random.default_rng(0)
    samples, truths = rng.standard_normal((5, 300, 2)), rng.standard_normal((5, 2))
    if ignores_the_data:
        samples[1:4] = samples[0]
    samples[4] = 0
    assert covertrack.ingest_samples("x/y", samples, truths).run.n == 5
    truths[2:] += 0.5
    result = covertrack.ingest_samples("x/y", samples, truths)
    assert (result.run.n, result.run.n_failed, result.replaced) == (5, 1, 3)
    np.testing.assert_allclose(
        covertrack.fits("x/y").fits.cdf[:4], (samples[:4] < truths[:4, None]).mean(axis=1), atol=0.02
    )
    assert covertrack.ingest_samples("x/y", samples + 1, truths).run.n == 10


def test_names_may_be_an_array_as_a_data_frames_columns_are():
    samples = list(np.random.default_rng(0).standard_normal((2, 300, 2)))
    assert covertrack.ingest_samples("x/y", samples, [0, 0], names=np.array(["a", "b"])).run.parameters == ("a", "b")


def test_arrays_with_weights_and_log_posteriors():
    values = np.random.default_rng(0).standard_normal((2, 8000, 3)) * 1.5
    heights = -(values**2).sum(axis=2) / 2
    options = {"weights": np.exp(heights * (1 - 1.5**-2)), "log_posteriors": heights, "mock_axis": 0}
    covertrack.ingest_samples("x/y", values, [1, 1, 1], log_posteriors_at_truths=[-1.5, -1.5], **options)
    np.testing.assert_allclose(
        covertrack.fits("x/y").fits.tail[:, :2], [[stats.chi2.sf(3, 3), np.exp(-1)]] * 2, atol=0.04
    )


@pytest.mark.parametrize(
    ("shape", "truths", "options", "message"),
    [
        ((30, 30, 2), np.zeros((30, 2)), {}, "mock_axis=1"),
        ((5, 30, 2), np.zeros(2), {}, "mock_axis=0"),
        ((5, 30, 2), np.zeros((4, 2)), {}, "5 mocks, and truths of 4"),
        ((5, 30, 3), np.zeros((5, 2)), {}, r"Mock 0: The samples have shape \(30, 3\)"),
        ((30, 2), np.zeros(2), {}, "three axes"),
        ((5, 30, 2), np.full((5, 2), np.nan), {}, "not a finite number"),
        ((5, 30, 2), np.zeros((5, 2)), {"weights": np.ones((5, 29))}, "weights have shape"),
        ((5, 30, 2), np.zeros((5, 2)), {"names": ["a", "a"]}, "different names"),
        ((5, 30, 2), np.zeros((5, 2)), {"from_prior": True}, "same truth"),
    ],
)
def test_arrays_that_could_be_misread_are_refused(shape, truths, options, message):
    with pytest.raises(InputError, match=message):
        covertrack.ingest_samples("x/y", np.ones(shape), truths, **options)


def test_samples_in_memory_give_bayes_factors_as_chains_do():
    rng = np.random.default_rng(0)
    mocks, observed = rng.normal(size=(3, 500, 3)), rng.normal([1, 0, 0], size=(20_000, 3))
    heights = -0.5 * ((observed - [1, 0, 0]) ** 2).sum(axis=1)
    asked = {"names": list("abc"), "observed": observed, "observed_log_posteriors": heights}
    assert covertrack.ingest_samples("x/y", list(mocks), {"a": 0}, **asked).run.parameters == ("a",)
    ratio = covertrack.savage_dickey("x/y", at={"a": 0}, uniform={"a": (-10, 10)}).to_json()
    assert ratio["log_bayes_factor"] == pytest.approx(0.5 + np.log(np.sqrt(2 * np.pi) / 20), abs=0.1)
    (row,) = covertrack.evidence("x/y", uniform=dict.fromkeys("abc", (-10, 10))).rows()
    assert row["log_evidence"] == pytest.approx(3 * np.log(np.sqrt(2 * np.pi) / 20), abs=0.03)
