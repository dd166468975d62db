import pickle
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.path import Path
from scipy import stats

import covertrack
from covertrack.analysis.coverage.assessment import stored_run
from covertrack.analysis.coverage.map_check import held_out
from covertrack.analysis.coverage.measuring import measure
from covertrack.analysis.coverage.run_maps import RunMaps
from covertrack.analysis.coverage.varied_truths import VariedTruths
from covertrack.analysis.figures.every_truth import FINDING_FIGURES
from covertrack.analysis.output.plotting import Drawing
from covertrack.tracker.errors import InputError
from covertrack.tracker.experiment.planning import plan_run
from covertrack.tracker.records.fits import Fits
from covertrack.tracker.records.measurements import NEYMAN_CHECK, Assessment
from covertrack.tracker.running.spreading import placed_source
from covertrack.tracker.store.arrays import load_bundle
from covertrack.tracker.store.findings import load_findings
from covertrack.tracker.store.opening import open_store
from support.biased_prior import PRIOR_MEAN, exact_coverage
from support.experiments import PAPER_SCENARIOS, assert_covers, two_means

RUN = "means/prior"


def example_3(count, truths="spread", scenarios=PAPER_SCENARIOS[2:], **changes):
    return two_means(scenarios=scenarios, simulations={"count": count, "truths": truths}, **changes)


OBSERVED_MEANS = example_3(1)["data"]["observed"].reshape(2, -1).mean(axis=1)
PEAK = (5 * OBSERVED_MEANS + PRIOR_MEAN[:2]) / 6


@pytest.fixture(scope="module")
def spread(tmp_path_factory):
    store = tmp_path_factory.mktemp("spread") / "spread.db"
    return store, covertrack.run(example_3(60_000), mirror=False, store=store)


def test_example_3_covers_within_two_points_at_twenty_new_truths(spread):
    truths = np.array([(p0, p1) for p0 in np.linspace(0.7, 1.4, 4) for p1 in np.linspace(-0.3, 0.5, 5)])
    for truth in truths:
        at = dict(zip(("p0", "p1"), truth, strict=True))
        for row in covertrack.coverage(RUN, params=list(at), levels=[0.68, 0.95], at=at, store=spread[0]).rows():
            assert abs(exact_coverage(row["corrected_level"], truth) - row["level"]) < 0.02
            assert abs(exact_coverage(row["level"], truth) - row["coverage"]) < 0.02
            assert row["guaranteed_level"] >= row["corrected_level"]


def test_the_regions_are_those_of_the_closed_form(spread):
    regions = covertrack.calibrate(RUN, store=spread[0])
    assert not regions.cautions
    for region in regions.of_kind("neyman"):
        axes = [("p0", "p1").index(name) for name in region.parameters]
        (edge,) = region.outline.parts
        threshold = 72 * ((edge - PEAK[axes]) ** 2).sum(axis=1)
        covered = stats.ncx2.cdf(threshold, len(axes), 2 * ((edge - PRIOR_MEAN[axes]) ** 2).sum(axis=1))
        assert region.level - 0.02 < covered.min()
        assert covered.max() < region.level + 0.025
    nominal, single, neyman = (Path(each.outline.parts[0]) for each in regions.contours[:3])
    assert neyman.contains_point(OBSERVED_MEANS)
    assert not nominal.contains_point(OBSERVED_MEANS)
    # One level for all truths draws a circle about the peak, too far towards the prior on both sides.
    assert neyman.vertices[:, 1].max() < single.vertices[:, 1].max()
    assert neyman.vertices[:, 1].min() < single.vertices[:, 1].min()


def test_a_run_leads_with_its_neyman_region_and_never_pools_a_level(spread):
    assert str(spread[1]).startswith(f"{RUN}: calibrated at every truth")
    pooled = covertrack.coverage(RUN, store=spread[0]).rows()
    assert {row["corrected_level"] for row in pooled} == {row["guaranteed_level"] for row in pooled} == {None}


def test_the_check_is_stored(spread):
    (stored,) = load_findings(open_store(spread[0]), NEYMAN_CHECK)
    for row in stored.finding.values["rows"]:
        assert row["passed"]
        assert_covers(row["coverage"], row["level"], row["n"], 0.005)
    assert FINDING_FIGURES[NEYMAN_CHECK](stored.finding)["check"].axes
    store = open_store(spread[0])
    assert set(dict(Drawing().maps_of(stored_run(RUN, store)))) == {"neyman", "map"}


def test_the_map_names_its_worst_case(spread, cli):
    found = cli("map", RUN, "--levels", "0.68", "--store", str(spread[0]), "--format", "json").json
    worst, allowed, best = found["extremes"]
    assert worst["coverage"] < allowed["coverage"] < 0.1 < 0.68 < best["coverage"]
    exact = exact_coverage(0.68, [list(row["truth"].values()) for row in found["map"]])
    assert np.mean([row["lower"] <= each <= row["upper"] for row, each in zip(found["map"], exact, strict=True)]) > 0.85


def test_coverage_at_a_truth_has_the_usual_rows_and_does_not_extrapolate(spread, cli):
    common = ("coverage", RUN, "--store", str(spread[0]), "--format", "json")
    plain, at = cli(*common).json, cli(*common, "--at", "p0=0.5,p1=-0.5").json
    assert [(row["parameters"], row["level"], *row) for row in at] == [
        (row["parameters"], row["level"], *row) for row in plain
    ]
    assert abs(exact_coverage(at[68]["corrected_level"], [0.5, -0.5]) - 0.68) < 0.05
    for point, message in [("p0=4,p1=0", "not extrapolate"), ("p0=1", "depends on p1"), ("p0=1,p1=0,q=1", "'q'")]:
        refused = cli(*common, "--at", point)
        assert refused.status == 2
        assert message in refused.err


def test_vertices_export(spread, cli):
    lines = cli("calibrate", RUN, "--params", "p1", "--store", str(spread[0]), "--format", "csv").out.splitlines()
    assert [line.split(",")[1] for line in lines[1:7:2]] == ["nominal", "single-truth", "neyman"]


def test_truths_depend_only_on_the_experiment_and_their_number():
    few, many = (plan_run(example_3(count, scenarios=PAPER_SCENARIOS), "prior") for count in (10, 5000))
    other = plan_run(example_3(10, scenarios=PAPER_SCENARIOS[::-1]), "correct")
    assert few.plan.identity == many.plan.identity
    assert few.simulation_set == other.simulation_set
    truths = placed_source(many).truths.at(range(700))
    for planned in (few, other):
        np.testing.assert_array_equal(placed_source(planned).truths.at(range(300, 310)), truths[300:310])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(placed_source(few).truths)).at(range(700)), truths)


def test_new_observed_data_make_new_simulations():
    moved = example_3(10)
    moved["data"]["observed"] = moved["data"]["observed"] + 1
    assert plan_run(moved).simulation_set != plan_run(example_3(10)).simulation_set


def test_truths_surround_every_scenarios_posterior_within_its_prior():
    far = {"name": "far", "priors": {"p0": {"uniform": [4, 4.1]}}}
    truths = placed_source(plan_run(example_3(1, scenarios=[{"name": "a"}, far]))).truths.at(range(8000))
    near = truths[truths[:, 0] < 3]
    assert 0.45 < len(near) / len(truths) < 0.55
    assert (abs(truths[truths[:, 0] >= 3, 0] - 4.05) <= 0.05).all()
    assert (np.linalg.norm(near - OBSERVED_MEANS, axis=1) > 6 * 0.02**0.5).mean() > 0.01


def test_spread_is_the_default_and_without_data_fills_the_prior():
    parameters = {name: {"prior": {"uniform": [-1, 2]}} for name in ("p0", "p1")}
    planned = plan_run(two_means(observed=False, parameters=parameters))
    assert planned.plan.truths == "spread"
    assert stats.kstest(placed_source(planned).truths.at(range(2000))[:, 0], "uniform", (-1, 3)).pvalue > 0.01


def test_extending_a_run_gives_the_same_regions():
    covertrack.run(example_3(300), workers=1)
    covertrack.run(example_3(900), workers=2)
    covertrack.run(example_3(900), workers=1, store="other.db")
    assert covertrack.calibrate(RUN).to_json() == covertrack.calibrate(RUN, store="other.db").to_json()


def test_a_fixed_truth_answers_only_for_itself():
    covertrack.run(example_3(100, "fixed"))
    assert covertrack.coverage(RUN, at={"p0": 1, "p1": 0}).rows() == covertrack.coverage(RUN).rows()
    with pytest.raises(InputError, match="simulated only at"):
        covertrack.coverage(RUN, at={"p0": 1.01, "p1": 0})
    with pytest.raises(InputError, match="one truth"):
        covertrack.calibrate(RUN)


def test_a_short_list_is_counted_at_each_truth_and_not_interpolated():
    points = [{"p0": 1, "p1": 0}, {"p0": 1.45, "p1": 1.35}]
    covertrack.run(example_3(2000, points))
    for point in points:
        row = covertrack.coverage(RUN, at=point, levels=[0.68]).rows()[0]
        assert row["n"] == 1000
        assert_covers(row["coverage"], exact_coverage(0.68, list(point.values())), 1000)
    assert covertrack.coverage_map(RUN).to_json()["extremes"][0]["truth"] == points[0]
    with pytest.raises(InputError, match="Its truths are: p0 = 1, p1 = 0; "):
        covertrack.coverage(RUN, at={"p0": 1.2, "p1": 0.6})


def test_a_grid_of_truths_is_interpolated_and_its_edge_is_reported():
    grid = [{"p0": p0, "p1": p1} for p0 in np.linspace(0.8, 1.2, 4) for p1 in np.linspace(-0.2, 0.2, 4)]
    assert "runs past the simulated truths" in str(covertrack.run(example_3(4000, grid)))
    row = covertrack.coverage(RUN, at={"p0": 1, "p1": 0}, levels=[0.68]).rows()[0]
    assert_covers(row["coverage"], 0.2578, row["n"])
    with pytest.raises(InputError, match="not extrapolate"):
        covertrack.coverage(RUN, at={"p0": 1.21, "p1": 0})


def test_a_region_that_no_level_corrects_is_called_open():
    covertrack.run(example_3(500, scenarios=[{"name": "prior", "covariance_scale": 0.05}]))
    regions = covertrack.calibrate(RUN)
    assert "which is not the one to publish, is open" in regions.summary()
    assert "at least area" in str(regions)
    assert regions.to_json()["regions"][1]["open"]


def test_a_nested_model_is_calibrated_at_its_fixed_value():
    covertrack.run(example_3(2000, scenarios=[{"name": "free"}, {"name": "nested", "fixed": {"p1": 0}}]))
    regions = covertrack.calibrate("means/nested")
    assert "fixed values of p1" in regions.summary()
    ends = regions.of_kind("neyman")[0].outline.parts[0].ravel()
    np.testing.assert_allclose(ends, OBSERVED_MEANS[0] + 0.1406 * np.array([-1, 1]), atol=0.015)


def test_ingested_mocks_with_their_own_truths_get_a_region():
    rng = np.random.default_rng(0)
    truths = rng.uniform(-3, 3, (300, 1))
    chains = [mean + 0.35 * rng.standard_normal((400, 1)) for mean in truths + 0.5 * rng.standard_normal((300, 1))]
    observed = 0.35 * rng.standard_normal((4000, 1))
    covertrack.ingest_samples("mocks/a", chains, truths, names=["$x<"], observed=observed, workers=1)
    (ends,) = covertrack.calibrate("mocks/a", levels=[0.68]).of_kind("neyman")[0].outline.parts
    np.testing.assert_allclose(ends.ravel(), [-0.5, 0.5], atol=0.1)


def test_a_pipeline_that_never_repeats_itself_is_spread_around_and_resumes():
    def pipeline(data, _):
        return data.reshape(2, -1).mean(axis=1) + 0.02**0.5 * np.random.default_rng().standard_normal((2000, 2))

    first, second = (
        plan_run(example_3(5, scenarios=[{"name": "own"}], pipeline={"function": pipeline})) for _ in range(2)
    )
    np.testing.assert_allclose(placed_source(first).truths.at(range(1000)).mean(axis=0), OBSERVED_MEANS, atol=0.1)
    assert first.plan.identity == second.plan.identity


class TestOnMadeUpFits:
    """A stored run, whose credibilities the tests replace."""

    N = 2000

    @pytest.fixture
    def run(self):
        return replace(covertrack.run(example_3(self.N)).runs[0], assessment=Assessment())

    def varied(self, run):
        return VariedTruths.load(stored_run(run, None), np.arange(self.N))

    def verdict(self, run, varied, credibilities):
        fits = Fits.blank(run.parameters, run.regions, self.N)
        fits.tail[:] = 1 - credibilities
        return measure(run, fits, np.array([0.68]), varied=varied).verdict

    def test_gaps_that_cancel_when_pooled_are_found_and_false_alarms_stay_rare(self, run):
        rng, varied = np.random.default_rng(0), self.varied(run)
        right = varied.points[:, :1] > np.median(varied.points[:, 0])
        uniform = rng.random((self.N, 3))
        cancelling = np.where(right, np.sqrt(uniform), 1 - np.sqrt(uniform))
        assert self.verdict(run, None, cancelling) == "covers"
        assert self.verdict(run, varied, cancelling) == "too narrow"
        assert sum(self.verdict(run, varied, rng.random((self.N, 3))) != "covers" for _ in range(40)) <= 2

    def test_a_run_whose_map_falls_to_58_per_cent_somewhere_is_not_said_to_cover(self, run):
        varied, uniform = self.varied(run), np.random.default_rng(0).random((self.N, 3))
        for lowest, verdict in ((0.64, "covers"), (0.55, "undecided")):
            mapped = replace(run, assessment=Assessment(at_worst=[[lowest, 0.95]] * 3))
            assert self.verdict(mapped, varied, uniform) == verdict

    def test_the_check_can_fail_and_its_simulations_do_not_shape_the_map(self, run):
        store, varied, maps, checks = open_store(None), self.varied(run), [], []
        values = np.random.default_rng(0).random((3, self.N))
        for power in (1, 0.2):
            spoiled = np.where(held_out(varied.numbers), values**power, values)
            fits = Fits.blank(run.parameters, run.regions, self.N)
            fits.tail[:], fits.sd[:] = 1 - spoiled.T, 1
            RunMaps(stored_run(run, store), (fits, varied)).record()
            maps.append(dict(load_bundle(store, run, "coverage_map").arrays))
            checks.append("FAILED" in covertrack.calibrate(run).summary())
        np.testing.assert_equal(*maps)
        assert checks == [False, True]


def test_short_chains_of_a_correct_pipeline_raise_no_alarm():
    run = covertrack.run(example_3(10, "fixed")).runs[0]
    fits = Fits.blank(run.parameters, run.regions, 5000)
    fits.tail[:], fits.resolution[:] = np.random.default_rng(0).random(fits.tail.shape), 0.01
    assert measure(run, fits).verdict == "covers"


def test_every_way_to_the_regions_gives_the_same_ones(spread):
    store, asked = spread[0], {"params": ["p1"], "levels": [0.68, 0.9, 0.95]}
    regions = covertrack.calibrate(RUN, store=store, **asked).to_json()["regions"]
    assert covertrack.contours(RUN, store=store, **asked).to_json() == regions
    exported = [row for row in covertrack.table(RUN, "intervals", store=store).rows() if row["parameter"] == "p1"]
    assert [(row["kind"], [[row["lower"], row["upper"]]]) for row in exported] == [
        (row["kind"], row["parts"]) for row in regions
    ]
    assert {row["kind"] for row in regions} == {"nominal", "single-truth", "neyman", "recentred"}


def test_a_region_that_is_open_says_so_wherever_it_goes():
    covertrack.run(example_3(60))
    asked = {"params": ["p0"], "levels": [0.68, 0.99]}
    found = covertrack.contours(RUN, **asked)
    assert [(row["kind"], row["level"]) for row in found.to_json() if row["open"]] == [
        ("neyman", 0.99),
        ("recentred", 0.99),
    ]
    assert "at least" in str(found)
    assert "open" in covertrack.table(RUN, "contours").to_pandas()


def test_few_simulations_name_no_worst_truth():
    experiment = {
        "name": "few",
        "data": {"covariance": [[1.0]], "observed": [0.3]},
        "model": {"kind": "linear", "design": [[1.0]]},
        "parameters": {"a": {"prior": {"uniform": [-50, 50]}}},
    }
    for count, is_named in ((80, False), (2000, True)):
        covertrack.run(experiment | {"simulations": {"count": count}}, mirror=False, workers=1)
        assert ("at worst" in covertrack.coverage("few").summary()) == is_named
