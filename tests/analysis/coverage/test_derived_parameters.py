"""Every question about a derived parameter, on every source of posteriors, against the closed forms of a line."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import covertrack
from covertrack import InputError
from covertrack.tracker.experiment.planning import plan_run
from support.experiments import assert_covers
from support.survey import Survey

TRUTH, TRUE_S = 0.1, 0.15
# Parameters, simulations, and the rms error of a credibility.
SOURCES = {
    "lattice": (2, 1000, 0.005),
    "sampler": (8, 48, 0.015),
    "pipeline": (3, 24, 0.03),
    "chains": (3, 24, 0.03),
}
# A lambda reaches a worker by value, which cannot import this module.
S_AS_FUNCTION = {"S": {"function": lambda theta: theta[:, 0] + 0.5 * theta[:, 1]}}


@dataclass
class Fitted:
    source: str
    survey: Survey
    experiment: dict
    data: np.ndarray
    store: Path

    @property
    def error(self):
        return SOURCES[self.source][2]

    @property
    def centre(self):
        return self.survey.means(self.survey.observed) @ self.survey.weights["S"]

    @property
    def sd(self):
        return np.sqrt(self.survey.weights["S"] @ self.survey.covariance @ self.survey.weights["S"])

    def exact(self, *region):
        return self.survey.credibilities(region, self.data, self.survey.axes(region).sum(axis=1) * TRUTH)


@pytest.fixture(scope="module", params=SOURCES)
def fitted(request, tmp_path_factory):
    size, count, _ = SOURCES[source := request.param]
    survey, store = Survey(size), tmp_path_factory.mktemp(source) / "covertrack.db"
    experiment = survey.experiment(count, measure=["S", "p0"])
    if source == "chains":
        rng = np.random.default_rng(0)
        data = TRUTH * survey.design.sum(axis=1) + rng.standard_normal((count, size + 5))
        *mocks, observed = (survey.pipeline(each, rng) for each in (*data, survey.observed))
        options = {"names": survey.names, "derived": experiment["derived"], "params": ["p0", "S"], "workers": 1}
        covertrack.ingest_samples("survey/default", mocks, [TRUTH] * size, observed=observed, store=store, **options)
        return Fitted(source, survey, experiment, data, store)
    if source == "pipeline":
        experiment |= {"pipeline": {"function": survey.pipeline}, "derived": S_AS_FUNCTION}
    covertrack.run(experiment, store=store, workers=1)
    return Fitted(source, survey, experiment, covertrack.simulations("survey", store=store).data, store)


@pytest.fixture
def ask(cli, fitted):
    return lambda *words: cli(*words, "--store", fitted.store, "--format", "json").json


def test_each_credibility_is_exported_and_in_sql(fitted, ask):
    table = covertrack.table("survey", "fits", store=fitted.store).to_pandas()
    for region in (("S",), ("p0", "S")):
        errors = 1 - table[f"tail_{','.join(region)}"] - fitted.exact(*region)
        assert np.sqrt(np.mean(errors**2)) < fitted.error
    assert table["truth_S"].to_numpy() == pytest.approx(TRUE_S)
    assert table["sd_S"].mean() == pytest.approx(fitted.sd, rel=0.02)
    rows = ask("sql", "SELECT tail, mean FROM marginals WHERE parameters = 'S' ORDER BY simulation")
    assert [[row["tail"], row["mean"]] for row in rows] == table[["tail_S", "mean_S"]].to_numpy().tolist()


def test_coverage_and_corrected_intervals(fitted, ask):
    exact, wanted = np.sort(fitted.exact("S")), ("--params", "S", "--levels", "0.68")
    (row,) = ask("coverage", "survey", *wanted)
    assert np.mean(exact < 0.68 - 2 * fitted.error) <= row["coverage"] <= np.mean(exact < 0.68 + 2 * fitted.error)
    needed = max(exact[int(np.ceil((len(exact) + 1) * 0.68)) - 1], 0.68)
    assert row["corrected_level"] == pytest.approx(needed, abs=2 * fitted.error)
    assert ask("compare", "survey", *wanted)[0]["coverage"] == row["coverage"]
    equal_tailed = covertrack.diagnose("survey", levels=[0.68], store=fitted.store).equal_tailed
    assert equal_tailed[-1].parameters == ("S",)
    assert equal_tailed[-1].coverage == pytest.approx([row["coverage"]], abs=4 * fitted.error)

    regions = {each["kind"]: each for each in ask("contours", "survey", *wanted)}
    for kind, level in (("nominal", 0.68), ("corrected", row["corrected_level"])):
        ends = stats.norm.interval(level, fitted.centre, fitted.sd)
        assert np.ravel(regions[kind]["parts"]) == pytest.approx(ends, abs=5 * fitted.error * fitted.sd)


def test_it_is_told_drawn_and_reported(fitted, cli):
    for command in ("coverage", "compare", "show"):
        assert "The 68% interval of S covers" in cli(command, "survey", "--store", fitted.store).out
    (figure,) = (each for name, each in covertrack.figures("survey", store=fitted.store).items() if "contours" in name)
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("p0", "S")
    covertrack.export("survey", what=["intervals"], output="intervals.csv", store=fitted.store)
    with open("intervals.csv") as file:
        assert {row["parameter"] for row in csv.DictReader(file)} == {"p0", "S"}
    if fitted.source == "sampler":
        covertrack.report("survey", output="report.html", store=fitted.store)
        assert "The 68% interval of S covers" in Path("report.html").read_text()


@pytest.mark.parametrize("fitted", ["lattice", "sampler"], indirect=True)
def test_a_tension_is_simulated_where_the_derived_parameter_has_that_value(fitted):
    survey, value, n = fitted.survey, round(fitted.centre + 1.5 * fitted.sd, 3), len(fitted.data)
    found = covertrack.tension(fitted.experiment, {"S": value}, workers=1)
    slopes = survey.covariance @ survey.weights["S"] / fitted.sd**2
    truth = survey.means(survey.observed) + slopes * (value - fitted.centre)
    assert [found.truth[name] for name in (*survey.names, "S")] == pytest.approx([*truth, value], abs=1e-3)
    nominal = survey.credibilities(["S"], survey.observed, np.array([[value]])).item()
    assert found.nominal_p == pytest.approx(1 - nominal, abs=2 * fitted.error)
    assert_covers(found.p, np.mean(survey.fresh_credibilities(["S"], np.tile(truth, (20_000, 1))) > nominal), n)
    assert max(covertrack.rerun("survey", count=16, workers=1, store=fitted.store).differences.values()) == 0


@pytest.mark.parametrize("fitted", ["pipeline"], indirect=True)
def test_a_pipeline_needs_the_whole_point_of_a_tension(fitted):
    with pytest.raises(InputError, match="add --params S"):
        covertrack.tension(fitted.experiment, {"S": 0.5})
    found = covertrack.tension(fitted.experiment, {"p0": 0.4, "p1": 0.2, "p2": 0}, params=["S"], count=8, workers=1)
    assert found.nominal_p == pytest.approx(2 * stats.norm.sf(abs(0.5 - fitted.centre) / fitted.sd), abs=0.04)


@pytest.mark.parametrize(("size", "count", "measure"), [(2, 8000, None), (5, 600, ["S"])], ids=["lattice", "sampler"])
def test_neyman_intervals_cover_at_every_value(size, count, measure):
    survey = Survey(size)
    covertrack.run(survey.experiment(count, survey.listed(survey.scattered(count)), measure=measure), workers=1)
    regions = covertrack.calibrate("survey", params=["S"], levels=[0.68]).contours
    (ends,) = (np.ravel(each.outline.parts) for each in regions if each.kind == "neyman")
    for end, level in zip(ends, survey.credibilities(["S"], survey.observed, ends[:, None]), strict=True):
        # No level is lowered, and the other parameters take their worst values.
        assert survey.coverage(["S"], level, {"S": end}) > 0.68 - 0.04
    for value in (-0.2, 0.3):
        (row,) = covertrack.coverage("survey", params=["S"], levels=[0.68], at={"S": value}).rows()
        assert_covers(row["coverage"], survey.coverage(["S"], 0.68, {"S": value}), row["n"])
        assert row["n"] > count / 20


def test_one_that_changes_only_in_steps_is_not_measured_wherever_they_lie():
    steps = {f"above{place}": f"p0 > {value}" for place, value in enumerate(np.linspace(0, 1, 40))}
    steps["whole"] = {"function": lambda theta: np.floor(5 * theta[:, 1])}
    assert plan_run(Survey(2).experiment(10, derived=steps)).measured == ("p0", "p1")


def test_by_default_it_is_measured_alone():
    (run,) = covertrack.run(Survey(2).experiment(100, derived=S_AS_FUNCTION), workers=1).runs
    assert run.regions == (("p0", "p1"), ("p0",), ("p1",), ("S",))
    with pytest.raises(InputError, match="measures S and p0 only alone"):
        covertrack.contours(run, params=["S", "p0"])
