"""Recentred regions, and what a paper needs of any region, from stored runs."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import covertrack
from covertrack.analysis.coverage import recentred
from covertrack.analysis.coverage.getdist_chain import write_chain
from covertrack.analysis.stats.outlines import Contour, Outline
from covertrack.tracker.errors import InputError
from support.experiments import two_means
from support.getdist_areas import getdist_sizes

AREA, HALF = np.pi * 0.02 * stats.chi2.ppf(0.68, 2), 0.02**0.5 * stats.norm.ppf(0.84)
DATA_MEANS = two_means()["data"]["observed"].reshape(2, -1).mean(axis=1)
PRIOR_MEAN = np.array([1.45, 1.35])


def with_prior(sd, count):
    priors = {name: {"normal": [mean, sd]} for name, mean in zip(("p0", "p1"), PRIOR_MEAN, strict=True)}
    simulations = {"count": count, "truths": "spread"}
    return two_means(scenarios=[{"name": "prior", "priors": priors}], simulations=simulations, derived={"S": "p0 + p1"})


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("recentred") / "store.db"
    covertrack.run(with_prior(0.1**0.5, 4000), mirror=False, workers=1, store=path)
    return path


def published(result):
    return {(each.parameters, each.level): each for each in result.published}


def save_chain(path, data_means, scale=1, n=4000):
    """Of example 3's posterior."""
    mean = (5 * np.array(data_means) + PRIOR_MEAN) / 6
    points = mean + scale * np.random.default_rng(0).standard_normal((n, 2)) / 60**0.5
    np.savetxt(path, points, header="p0 p1")


def test_example_3_gets_the_unbiased_ellipse(store):
    found = covertrack.contours("means", levels=[0.68], store=store)
    joint, derived = published(found)[("p0", "p1"), 0.68], published(found)[("S",), 0.68]
    assert (joint.kind, derived.kind) == ("recentred", "recentred")
    assert joint.outline.size == pytest.approx(AREA, rel=0.07)
    np.testing.assert_allclose(np.linalg.norm(joint.outline.parts[0] - DATA_MEANS, axis=1), 0.2135, atol=0.02)
    np.testing.assert_allclose(np.ravel(derived.outline.parts), DATA_MEANS.sum() + np.array([-0.2, 0.2]), atol=0.02)
    peak = (5 * DATA_MEANS + PRIOR_MEAN) / 6
    mass = stats.ncx2.cdf(60 * AREA / np.pi, 2, 60 * ((peak - DATA_MEANS) ** 2).sum())
    assert joint.credibility == pytest.approx(mass, abs=0.04)
    assert "away from the posterior" in found.summary()
    assert [row["passed"] for row in found.check.values["rows"] if row["kind"] == "recentred"] == [True] * 8
    for row in found.to_json():
        assert row["publish"] == (published(found)[tuple(row["parameters"]), 0.68].kind == row["kind"])


def test_truths_reach_the_data_however_far_the_prior_pulls():
    covertrack.run(with_prior(0.1, 2000) | {"derived": {}}, mirror=False, workers=1)
    (joint,) = covertrack.contours("means", params=["p0", "p1"], levels=[0.68]).published
    assert (joint.kind, joint.open) == ("recentred", False)
    assert joint.outline.size == pytest.approx(AREA, rel=0.1)
    assert "recentred region of p0, p1 runs past" not in str(covertrack.contours("means", levels=[0.68]))


def test_a_test_that_is_fitted_again_equals_the_stored_one(store, monkeypatch):
    asked = {"params": ["p1"], "levels": [0.68], "store": store}
    with monkeypatch.context() as patch:
        patch.setattr("covertrack.analysis.coverage.run_maps.fit_recentred", None)
        stored = covertrack.contours("means", **asked).to_json()
    monkeypatch.setattr(recentred, "_METHOD", 0)
    assert covertrack.contours("means", **asked).to_json() == stored


def test_a_test_that_fails_its_check_is_not_published(store, monkeypatch):
    load = recentred.load_recentred
    monkeypatch.setattr(
        "covertrack.analysis.coverage.run_maps.load_recentred", lambda *given: replace(load(*given), passed=False)
    )
    assert {each.kind for each in covertrack.contours("means", params=["p1"], store=store).published} == {"neyman"}


def test_ingested_mocks_are_recentred_but_not_narrowed_where_a_truth_may_be_held():
    rng = np.random.default_rng(0)
    truths = rng.uniform(-4, 4, 400)
    means = truths + 1.5 + 0.5 * rng.standard_normal(400)
    chains = [rng.normal([mean, 0], 1, (300, 2)) for mean in means]
    observed = rng.normal([1.5, 0], 1, (3000, 2))
    covertrack.ingest_samples("mocks/a", chains, {"x": truths}, names=["x", "y"], observed=observed, workers=1)
    kept, shrunk = (covertrack.contours("mocks/a", levels=[0.68], shrink=each) for each in (False, True))
    for found, half in ((kept, 1), (shrunk, 0.5)):
        (interval,) = found.published
        assert interval.kind == "recentred"
        np.testing.assert_allclose(np.ravel(interval.outline.parts), [-half, half], atol=0.15)
    assert "truths of y are not known to vary" in kept.summary()


def test_a_periodic_parameter_is_not_recentred_since_its_region_would_stop_at_the_seam():
    rng = np.random.default_rng(0)
    truths = rng.uniform(0, 2 * np.pi, 150)
    means = np.r_[0.1, truths + 0.4 + 0.3 * rng.standard_normal(150)]
    observed, *chains = rng.normal(means[:, None, None], 0.3, (151, 500, 1)) % (2 * np.pi)
    covertrack.ingest_samples("mocks/a", chains, {"phi": truths}, names=["phi"], observed=observed, workers=1)
    found = covertrack.contours("mocks/a", levels=[0.95])
    (interval,) = found.published
    assert (interval.kind, len(interval.outline.parts), found.of_kind("recentred")) == ("neyman", 2, [])


def test_another_posterior_gets_the_stored_calibration(store, cli):
    save_chain("other.txt", [0.8, 0.2])
    common = ("contours", "means", "--levels", 0.68, "--store", store, "--format", "json")
    own, other = cli(*common).json, cli(*common, "--observed", "other.txt").json
    assert [(row["kind"], row["publish"]) for row in other] == [(row["kind"], row["publish"]) for row in own]
    ends = {tuple(row["parameters"]): row["parts"][0] for row in other if row["kind"] == "recentred"}
    np.testing.assert_allclose(ends["p1",], [0.2 - HALF, 0.2 + HALF], atol=0.02)
    np.testing.assert_allclose(ends["S",], [0.8, 1.2], atol=0.03)
    assert cli(*common).json == own


def test_a_posterior_of_another_analysis_is_not_corrected(store, cli):
    save_chain("wide.txt", [0.8, 0.2], scale=2)
    found = covertrack.contours("means", params=["p1"], observed="wide.txt", store=store)
    assert "unlike the simulations" in found.summary()
    assert {each.kind for each in found.contours} == {"nominal"}
    with pytest.raises(InputError, match="no corrected"):
        found.to_getdist("chain")
    np.savetxt("short.txt", np.random.default_rng(0).random((500, 2)), header="p0 q")
    for more, message in (("short.txt", "p1"), ("absent.txt", "absent")):
        refused = cli("contours", "means", "--store", store, "--observed", more)
        assert (refused.status, message in refused.err) == (2, True)


def test_one_truth_corrects_another_posterior_and_quotes_it(cli):
    experiment = two_means(2000, [{"name": "narrow", "covariance_scale": 0.25}])
    experiment["parameters"]["p1"]["label"] = r"$\mu_1$"
    covertrack.run(experiment, mirror=False, workers=1)
    samples = dict(
        zip(("p0", "p1"), [[1], [0.1]] + 0.005**0.5 * np.random.default_rng(0).normal(size=(2, 8000)), strict=True)
    )
    found = covertrack.contours("means", params=["p1"], levels=[0.68], observed=samples)
    (row,) = (row for row in found.to_json() if row["publish"])
    numbers = re.fullmatch(r"p1 = (0\.\d\d)\^\{\+(0\.\d\d)\}_\{-(0\.\d\d)\}", row["text"]).groups()
    np.testing.assert_allclose(np.array(numbers, dtype=float), [0.1, HALF, HALF], atol=0.02)
    assert row["latex"] == rf"$\mu_1{row['text'][2:]}$"
    assert row["latex"] in found.to_latex()
    assert r"$\mu_1 = " in covertrack.table("means", "intervals").to_latex()
    with pytest.raises(InputError, match="limits of its prior"):
        covertrack.contours("means", observed={**samples, "p1": samples["p1"] + 10})


@pytest.mark.parametrize("params", ["p0,p1", "S"])
def test_getdist_draws_the_regions_to_publish(store, cli, params):
    found = cli("contours", "means", "--params", params, "--getdist", "out/a", "--store", store, "--format", "json")
    sizes = [row["size"] for row in found.json if row["publish"] and row["level"] != 0.9]
    np.testing.assert_allclose(getdist_sizes("out/a"), sizes, rtol=0.03)


def bent(radius, level):
    """A curved region that a limit cuts off."""
    angles = np.linspace(0, 2 * np.pi, 300)
    x = np.maximum(radius * np.cos(angles), -1)
    outline = Outline((np.column_stack([x, 0.4 * radius * np.sin(angles) + 0.2 * x**2]),))
    return Contour(
        ("a b", "c*"), "neyman", level, level, outline, publish=True, bounds=((-1, np.inf), (-np.inf, np.inf))
    )


def test_getdist_draws_a_curved_region_at_a_limit():
    regions = [bent(1.5, 0.68), bent(2.2, 0.95)]
    write_chain(regions, {}, Path("bent"))
    np.testing.assert_allclose(getdist_sizes("bent"), [each.outline.size for each in regions], rtol=0.03)


def test_a_chain_is_refused_where_it_would_mislead_or_overwrite():
    inner, outer = bent(1.5, 0.68), bent(2.2, 0.95)
    Path("mine.txt").write_text("1 0 1 1\n")
    Path("split_1.txt").write_text("1 0 1 1\n")
    cramped = [
        replace(each, parameters=("a",), outline=Outline((np.reshape(ends, (2, 1)),)), bounds=((0.09, 0.65),))
        for each, ends in ((inner, [0.21, 0.53]), (outer, [0.124, 0.65]))
    ]
    for regions, root, message in [
        (cramped, "a", "fill the prior"),
        ([inner, outer], "mine", "another chain"),
        ([inner, outer], "split", "another chain"),
        ([inner, replace(outer, open=True)], "a", "is open"),
        ([inner], "a", "--levels"),
        ([inner, replace(outer, parameters=("a", "b"))], "a", "--params"),
        ([inner, bent(1.6, 0.95)], "a", "too near in size"),
    ]:
        with pytest.raises(InputError, match=message):
            write_chain(regions, {}, Path(root))
    assert Path("mine.txt").read_text() == "1 0 1 1\n"
    assert not Path("a.txt").exists()
