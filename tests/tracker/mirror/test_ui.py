import socket
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import requests

from covertrack.tracker.errors import InputError
from covertrack.tracker.mirror.client import Mirror
from covertrack.tracker.mirror.ui import serve
from support.mirrors import entry


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The interface on a mirror that was written elsewhere and then moved."""
    old = tmp_path_factory.mktemp("old")
    (old / "calibration.png").write_bytes(b"picture")
    Mirror(old / "s.db").publish([entry(files=[old / "calibration.png"])])
    with serve(Mirror(old.rename(tmp_path_factory.mktemp("moved") / "new 50%") / "s.db"), port=0) as site:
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


def test_a_moved_mirror_serves_its_figures_and_keeps_pages_to_itself(site):
    (run,) = requests.post(f"{site.home}ajax-api/2.0/mlflow/runs/search", json={"experiment_ids": ["1"]}).json()["runs"]
    figure = requests.get(f"{site.home}get-artifact?run_id={run['info']['run_id']}&path=calibration.png")
    assert figure.content == b"picture"
    assert requests.get(site.home).headers["Content-Security-Policy"].startswith("default-src 'self'")
