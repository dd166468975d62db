"""With many parameters people are shown the worst marginals, and programs get all."""

from math import comb
from pathlib import Path

import numpy as np
import pytest

import covertrack
from covertrack.analysis.jobs.sync import mirror_of
from support.mirrors import mlflow_rows
from support.survey import Survey

SIZE = 10
N_MARGINALS = comb(SIZE, 2) + SIZE + 1


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Only p7 is off its label."""
    experiment, path = Survey(SIZE).experiment(48), tmp_path_factory.mktemp("many") / "covertrack.db"
    experiment["parameters"]["p0"]["prior"] = {"uniform": [-9, 9]}
    experiment["parameters"]["p7"]["prior"] = {"normal": [0.6, 0.2]}
    covertrack.run(experiment, store=path, workers=1)
    return path


@pytest.mark.parametrize(
    ("command", "most_lines"), [("coverage", 40), ("compare", 30), ("contours", 75), ("diagnose", 70), ("show", 110)]
)
def test_commands_give_the_worst_and_say_so(command, most_lines, store, cli):
    lines = cli(command, "survey", "--store", store).out.splitlines()
    assert len(lines) < most_lines
    assert any(line.startswith(("p7 ", "survey/default  p7")) for line in lines)
    assert any("the worst" in line for line in lines)


def test_programs_and_those_who_ask_get_all(store, cli):
    asked = ("coverage", "survey", "--levels", "0.68", "--store", store)
    assert len(cli(*asked, "--format", "json").json) == N_MARGINALS + 1
    assert len(cli(*asked, "--format", "csv").out.splitlines()) == N_MARGINALS + 2
    assert len(cli(*asked, "--all").out.splitlines()) > N_MARGINALS


def test_contours_for_programs_are_all(cli):
    covertrack.run(Survey(6).experiment(0, simulations=None), workers=1)
    regions = cli("contours", "survey", "--levels", "0.68", "--format", "json").json
    assert len({tuple(each["parameters"]) for each in regions}) == comb(6, 2) + 7
    assert "the first 7 of 22 marginals" in cli("contours", "survey").out


def test_any_pair_is_drawn_from_the_stored_samples(store):
    survey, region = Survey(SIZE), ["p3", "p8"]
    covariance = np.linalg.inv(survey.fisher + np.diag(np.eye(SIZE)[7] / 0.2**2))[np.ix_([3, 8], [3, 8])]
    nominal = covertrack.contours("survey", params=region, levels=[0.68], store=store).contours[0]
    assert nominal.outline.size == pytest.approx(-2 * np.log(0.32) * np.pi * np.linalg.det(covariance) ** 0.5, rel=0.05)
    ((size,),) = (
        row.values() for row in covertrack.sql("SELECT sum(length(arrays)) FROM run_arrays", store=store).rows()
    )
    assert size < 2 * covertrack.posterior("survey", store=store).samples.values.nbytes + 2**21


def test_the_report_and_the_mirror_stay_short(store, monkeypatch):
    covertrack.report("survey", output="report.html", store=store)
    page = Path("report.html").read_text()
    assert f"the worst 7 of {N_MARGINALS} marginals" in page
    assert page.count("<tr") < 300
    monkeypatch.delenv("COVERTRACK_MIRROR")
    covertrack.sync(store=store)
    keys = [key for (key,) in mlflow_rows(mirror_of(store), "SELECT DISTINCT key FROM metrics")]
    assert "calibration/p7" in keys
    assert sum(key.startswith("calibration/") for key in keys) == 8
    assert len(keys) < 50
    mirrored = mlflow_rows(mirror_of(store), "SELECT value FROM metrics WHERE key = 'calibration/S' AND step = 6800")
    assert mirrored == [
        (covertrack.coverage("survey", params=["S"], levels=[0.68], store=store).rows()[0]["coverage"],)
    ]
    assert "derived" in {file.stem for file in mirror_of(store).folder.rglob("*.png")}
