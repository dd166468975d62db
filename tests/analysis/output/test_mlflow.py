import re
import subprocess
import sys
from pathlib import Path

import pytest

import covertrack
from covertrack.analysis.jobs.sync import mirror_of
from covertrack.tracker.records.measurements import Finding
from covertrack.tracker.store.findings import save_finding
from covertrack.tracker.store.opening import open_store
from support.mirrors import mlflow_rows
from support.showcase import AWKWARD, TWO_SCENARIOS, browser_page, needs_chromium, run_awkward, unit_gaussian


@pytest.fixture(autouse=True)
def _mirrored(monkeypatch):
    monkeypatch.delenv("COVERTRACK_MIRROR")


def mirrored():
    """The files of each MLflow run, by its name."""
    mirror = mirror_of(None)
    return {
        name: sorted(file.stem for file in (mirror.folder / "artifacts" / run_id).rglob("*.png"))
        for name, run_id in mlflow_rows(mirror, "SELECT name, run_uuid FROM runs")
    }


def test_a_run_brings_along_what_it_superseded_and_new_findings():
    covertrack.run(unit_gaussian("a", TWO_SCENARIOS[:1]))
    assert mirrored() == {"correct": ["calibration", "contours"]}
    covertrack.bound_table()
    covertrack.run(unit_gaussian("a", TWO_SCENARIOS[:1], simulations={"count": 500, "truths": "spread"}))
    found = mirrored()
    assert found.pop("correct (superseded run 1)") == ["calibration", "contours"]
    assert found.pop("correct") == ["calibration", "contours", "map", "neyman"]
    assert {name: len(files) for name, files in found.items()} == {"bound-table 1": 1, "neyman check 2": 1}
    assert covertrack.sync().rows() == [{"runs": 0, "findings": 0}]

    covertrack.run(unit_gaussian("a", TWO_SCENARIOS[:1]))
    assert {"correct", "correct (superseded run 2)"} == {name for name in mirrored() if name.startswith("correct")}


def test_sync_follows_a_replaced_store_and_keeps_settings_exact():
    covertrack.run(unit_gaussian("a", count=0))
    Path("covertrack.db").unlink()
    covertrack.run(unit_gaussian("a", [{"name": "other", "covariance_scale": 1.0000001}], count=0), mirror=False)
    assert covertrack.sync().rows() == [{"runs": 1, "findings": 0}]
    assert mirrored() == {"other": ["contours"]}
    assert mlflow_rows(mirror_of(None), "SELECT value FROM params WHERE key = 'covariance_scale'") == [("1.0000001",)]


def test_a_finding_that_cannot_be_drawn_stops_no_run(caplog):
    save_finding(open_store(None, create=True), Finding("bayes-factors", "Damaged.", {}, {}))
    covertrack.run(unit_gaussian("a", TWO_SCENARIOS[:1], count=0))
    assert mirrored() == {"correct": ["contours"], "bayes-factors 1": []}
    assert "could not be drawn" in caplog.text


@pytest.fixture
def links():
    """Those that `covertrack ui` prints, by their word."""
    run_awkward()
    covertrack.delete([1, 3])
    command = [sys.executable, "-m", "covertrack", "ui", "--no-browser", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline() == f"{AWKWARD[0]}\n"
            yield dict(server.stdout.readline().split() for _ in range(2))
        finally:
            server.terminate()


@needs_chromium
def test_a_reader_sorts_the_runs_opens_a_figure_and_sees_three_curves_overlaid(links):
    from playwright.sync_api import expect

    by_coverage = [AWKWARD[1], AWKWARD[3], AWKWARD[4]]
    with browser_page() as (page, requested):
        page.goto(links["runs:"])
        page.get_by_role("columnheader", name="coverage_68").get_by_text("coverage_68").click()
        expect(page).to_have_url(re.compile("orderByKey=metrics"))
        for row, name in enumerate(by_coverage):
            expect(page.locator(f'[row-index="{row}"] a[href*="/runs/"]')).to_have_text(name)
        expect(page.get_by_text(AWKWARD[0], exact=True).first).to_be_visible()

        page.get_by_role("link", name=AWKWARD[4]).click()
        expect(page.get_by_text(r"The 68% contour of =1+1, $\Omega$ covers")).to_be_visible()
        expect(page.locator("p", has_text=" ".join(AWKWARD))).to_have_count(1)
        expect(page.locator("b", has_text=re.compile("^x$"))).to_have_count(0)
        for name in AWKWARD:
            expect(page.get_by_role("status").filter(has_text=f": {name}").first).to_be_visible()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("contours.png").click()
        page.wait_for_function("[...document.images].some(image => image.naturalWidth > 600)")

        page.goto(links["curves:"])
        chart = page.get_by_test_id("experiment-view-compare-runs-card").filter(has_text="calibration/joint")
        lines = chart.locator(".scatterlayer path.js-line")
        expect(lines.nth(2)).to_be_attached()
        assert len({each.get_attribute("d") for each in lines.all()}) == 3
        assert len({each.evaluate("line => line.style.stroke") for each in lines.all()}) == 3
        expect(chart).to_be_in_viewport()
        for name in by_coverage:
            expect(chart).to_contain_text(f"{name} (calibration/joint)")
    home = links["runs:"].partition("#")[0]
    assert [each for each in requested if not each.startswith((home, "blob:", "data:"))] == []
