import html
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import covertrack
from support.showcase import AWKWARD, TWO_SCENARIOS, browser_page, needs_chromium, unit_gaussian


def sections(runs, store=None):
    """The words of each section."""
    page = covertrack.report(runs, store=store).read_text()
    found = re.findall(r'<section id="(.+?)">(.*?)</section>', page, flags=re.DOTALL)
    return {name: " ".join(html.unescape(re.sub(r"<[^>]*>", " ", text)).split()) for name, text in found}


def test_an_experiment_is_reported_verdicts_first_and_the_store_is_only_read(store):
    before = store.read_bytes()
    report = sections("unit", store)
    assert list(report) == [
        *("verdicts", "calibration", "sweeps", "contours", "bayes-factors", "differences", "runs", "provenance")
    ]
    assert "Of 4 runs, the contours are too narrow in 2, too wide in 1 and consistent" in report["verdicts"]
    assert "at the truth a = 1, b = 1" in report["verdicts"]
    assert "scaled-0.5 covariance_scale 0.5 1.0" in report["differences"]
    # As many data as parameters, and a wide flat prior: the evidence is the prior's density, whatever the noise.
    assert re.findall(r"ln B = [-+](\d\.\d)", report["bayes-factors"]) == ["0.0"] * 3
    assert store.read_bytes() == before


def test_runs_of_every_kind_stand_in_one_report(store):
    report = sections(["observed/correct", "unfinished/correct", "ingested", "spread/overconfident", "listed"], store)
    assert re.search(r"unfinished/correct is unfinished \(partial\), with \d+ of 600", report["verdicts"])
    assert "not measured in 1" in report["verdicts"]
    assert "on average over the truths" in report["verdicts"]
    assert "ingested/chains 1 12" in report["failures"]
    assert "Check on fresh simulations" in report["every-truth"]


def test_observed_data_alone_claim_no_correction(store):
    report = sections("observed", store)
    assert "coverage is not measured" in report["verdicts"]
    assert "calibration" not in report
    assert "corrected" not in report["contours"]


def test_the_report_needs_no_input_file_and_shows_an_edit_and_findings():
    experiment = unit_gaussian("a", TWO_SCENARIOS[:1])
    experiment["data"]["observed"] = Path("inputs/observed.txt")
    Path("inputs").mkdir()
    for value in ("1.5", "2.5"):
        Path("inputs/observed.txt").write_text(value)
        covertrack.run(experiment)
    shutil.rmtree("inputs")
    covertrack.savage_dickey(2, at={"a": 0})
    report = sections([1, 2])
    assert re.search(r"Set against correct \(run 1\) .* correct content of \S+observed.txt", report["differences"])
    assert "bayes-factors" not in report
    assert "Finding 1" in report["findings"]


def test_only_an_html_file_is_written(cli, store):
    outcome = cli("report", "unit", "-o", store, "--store", store)
    assert (outcome.status, store.read_bytes()[:6]) == (2, b"SQLite")
    assert cli("report", "observed/correct", "-o", "new/r.html", "--store", store).out == "new/r.html\n"


@needs_chromium
def test_a_reader_browses_the_report(store):
    from playwright.sync_api import expect

    title = "</title><script>alert(1)</script>"
    address = covertrack.report(AWKWARD[0], title=title, store=store).absolute().as_uri()
    with browser_page() as (page, requested):
        complaints = []
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address)
        assert page.title() == title
        expect(page.locator("b, script")).to_have_count(0)
        expect(page.locator("#verdicts tbody td:first-child")).to_have_text(list(AWKWARD))
        expect(page.locator("#verdicts .verdict.too-narrow").first).to_be_in_viewport()

        page.get_by_role("link", name="Each run").click()
        last = page.locator("#runs > details").last
        expect(last.locator("img").first).to_be_hidden()
        last.locator("summary").click()
        expect(last.locator("img").first).to_be_visible()
        expect(last.get_by_text(" ".join(AWKWARD), exact=True)).to_be_visible()
        for name in AWKWARD:
            expect(last.get_by_role("row", name=f"{name} {name}", exact=True)).to_be_visible()
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")

        with page.expect_download() as download:
            page.locator("#verdicts").get_by_role("link", name="CSV").click()
        expected = covertrack.compare(AWKWARD[0], levels=[0.68, 0.95], store=store).to_pandas()
        assert pd.read_csv(download.value.path()).coverage.tolist() == pytest.approx(expected.coverage.tolist())

        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert complaints == []
    assert [each for each in requested if not each.startswith("data:")] == [address]


def test_findings_that_made_their_own_fits_are_reported_with_their_scenario():
    experiment = unit_gaussian("a", [{"name": "null", "fixed": {"a": 0}}, {"name": "free"}, {"name": "other"}])
    covertrack.run(experiment)
    covertrack.tension(experiment, {"a": -1}, scenario="free")
    covertrack.prior_width(experiment, "null", "free", scales=[0.5, 1])
    findings = sections("unit/free")["findings"]
    assert "Tension" in findings
    assert "Prior Width" in findings
    assert "findings" not in sections("unit/other")
