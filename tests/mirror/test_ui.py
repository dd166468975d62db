import re
import shutil
import socket
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import requests
from PIL import Image

from covertrack.tracker.errors import InputError
from covertrack.tracker.mirror.client import Mirror
from covertrack.tracker.mirror.ui import serve
from support.mirrors import entry

POWERS = {"correct": 1, "<b>x</b>": 2, "theta[0]": 0.5}
DESCRIPTION = r"<b>x</b> =1+1 a_b% *c* $\Omega$ ![d](e.png)"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The interface on a mirror that was written elsewhere and then moved."""
    old = tmp_path_factory.mktemp("old")
    Image.new("RGB", (321, 200), "red").save(old / "calibration.png")
    Mirror(old / "s.db").publish(
        entry(name, power, files=[old / "calibration.png"], description=DESCRIPTION) for name, power in POWERS.items()
    )
    with serve(Mirror(old.rename(old.with_name("new 50%")) / "s.db"), port=0) as site:
        yield site
    assert site.process.poll() is not None


def test_nothing_is_served_without_the_token(site):
    route = "ajax-api/2.0/mlflow/experiments/search?max_results=9"
    assert "survey" in requests.get(site.home + route).text
    for prefix in ("", "0" * 32 + "/", "é/"):
        for path in ("", route, "static-files/favicon.ico"):
            assert requests.get(f"http://127.0.0.1:{site.port}/{prefix}{path}").status_code == 403
    deletion = f"http://127.0.0.1:{site.port}/ajax-api/2.0/mlflow/experiments/delete"
    assert requests.post(deletion, json={"experiment_id": "1"}).status_code == 403


@pytest.mark.parametrize(
    "route",
    [
        "3.0/mlflow/assistant/message",
        "3.0/mlflow/scorer/invoke",
        "3.0/jobs/",
        "2.0/mlflow/webhooks",
        "2.0/mlflow/experiments/create",
        "2.0/mlflow/model-versions/create",
        "2.0/mlflow/upload-artifact",
    ],
)
def test_routes_that_run_commands_or_reach_other_files_are_off(site, route):
    answer = requests.post(f"{site.home}ajax-api/{route}", json={})
    assert (answer.status_code, answer.text) == (404, "covertrack turns this part of MLflow off.")


def test_one_process_listens_on_one_loopback_port_and_hides_its_token(site):
    server = psutil.Process(site.process.pid)
    sockets = server.net_connections("all")
    assert {tuple(connection.laddr) for connection in sockets} == {("127.0.0.1", site.port)}
    assert server.children() == []
    token = urlsplit(site.home).path.strip("/")
    assert token not in str([server.cmdline(), server.environ()])


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="Choose another"):
        serve(Mirror(Path("s.db")), taken.getsockname()[1]).__enter__()


@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs Chromium")
def test_a_browser_sorts_the_runs_shows_a_figure_and_overlays_the_curves(site):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        # No name resolves, so neither the page nor the browser can reach past this machine.
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline).new_page()
        page.set_default_timeout(60_000)
        requested = []
        page.on("request", lambda request: requested.append(request.url))

        page.goto(site.first_page)
        page.get_by_role("columnheader", name="coverage_68").get_by_text("coverage_68").click()
        expect(page).to_have_url(re.compile("orderByKey=metrics"))
        for row, name in enumerate(["theta[0]", "correct", "<b>x</b>"]):
            expect(page.locator(f'[row-index="{row}"] a[href*="/runs/"]')).to_have_text(name)

        page.get_by_role("link", name="correct").click()
        expect(page.get_by_text(DESCRIPTION)).to_be_visible()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("calibration.png").click()
        page.wait_for_function("[...document.images].some(image => image.naturalWidth == 321)")

        page.goto(site.experiments[0].curves)
        # MLflow draws a faint copy under each curve.
        expect(page.locator('path.js-line[style*="stroke-opacity: 1;"]')).to_have_count(3)
    assert [url for url in requested if not url.startswith((site.home, "blob:", "data:"))] == []
